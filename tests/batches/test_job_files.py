import pytest

import autotune
from autotune.batches.job_files import read_jobs
from tests import kernels

JOBS = """[defaults]
target = "cpu"
trials = 2

[[job]]
BLUR
sizes = [{ N = 8 }, { N = 13 }, { N = 21 }]
"""


def test_a_job_that_fails_does_not_stop_the_others_and_a_second_run_adds_nothing(job_file):
    for _ in range(2):
        results = autotune.batch(job_file(JOBS))
        assert [result.status for result in results] == ["done", "failed", "done"]
        assert "an unlucky size" in results[1].reason
        assert results[2].best.exact
        assert list(autotune.trials()["number"]) == [0, 1, 0, 1]
    provenance = autotune.trials()["provenance"][0]
    assert {"device", "driver", "compiler", "flags", "autotune", "seed"} <= provenance.keys()


@pytest.mark.parametrize(
    "saved",
    [JOBS.replace("\n", "\r\n"), "\ufeff" + JOBS, JOBS.replace("cpu", "CPU") + 'sampler = "TPE"'],
    ids=["crlf", "bom", "case"],
)
def test_files_as_people_save_them(job_file, saved):
    jobs, _ = read_jobs(job_file(saved))
    assert [(job.label, job.target_name, job.trials) for job in jobs] == [
        (f"blur N={n}", "cpu", 2) for n in (8, 13, 21)
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOBS + "trails = 3", "jobs.toml:8: job 1: unknown key `trails`: did you mean `trials`"),
        (JOBS.replace("defaults", "default"), "jobs.toml:1: unknown key `default`"),
        (JOBS + '[[job]]\nkernel = "lost.py"', "jobs.toml:8: job 2: cannot read .*lost.py"),
        (JOBS + "[[job]]\ntrials = 1", "job 2: `kernel` must be given"),
        (JOBS.replace("N = 21", "M = 21"), "job 1: unknown size `M`"),
        (JOBS.replace("21", '"21"'), "the size `N` must be a number"),
        (JOBS.replace("cpu", "cuad"), "did you mean `cuda`"),
        (JOBS.replace("[[job]]", "[job]"), r"a table of its own, \[\[job\]\]"),
        (JOBS + "timeout = -1", "`timeout` must be a positive number"),
        (JOBS + "seed = ", "not valid TOML"),
    ],
)
def test_the_whole_file_is_checked_before_any_work(job_file, database, text, message):
    with pytest.raises(autotune.AutotuneError, match=message):
        autotune.batch(job_file(text))
    assert not database.exists()


def test_utf_16_is_named(job_file):
    with pytest.raises(autotune.AutotuneError, match="save it as UTF-8"):
        read_jobs(job_file(JOBS, "utf-16"))


def test_a_device_that_is_not_there_fails_its_job_at_once():
    (result,) = autotune.batch(
        [autotune.Job(kernels.scale, kernels.pair(), target="cpu", device="H900")]
    )
    assert (result.status, result.reason[:22]) == ("failed", "no device is a `H900`:")


def test_budgets_of_time_hold_over_runs_and_over_jobs():
    jobs = [
        autotune.Job(kernels.multiply, kernels.triple(n), target="cpu", timeout=1) for n in (30, 40)
    ]
    assert [result.status for result in autotune.batch(jobs, timeout=0.2)] == ["done", "skipped"]
    autotune.batch(jobs)
    stored = len(autotune.trials())
    assert [result.status for result in autotune.batch(jobs)] == ["done", "done"]
    assert len(autotune.trials()) == stored
