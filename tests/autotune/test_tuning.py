import copy
import sqlite3
from contextlib import closing

import optuna
import pytest

import autotune
from autotune.measure.worker import Worker
from autotune.measure.workload import Measurement, Status
from autotune.transformations import GpuOffload, Schedule
from tests import kernels
from tests.support import assert_agrees, assert_same, random

ARGS = kernels.triple(40, 50, 60)


def tune(function=kernels.multiply, args=ARGS, **options):
    return autotune.tune(function, args, **{"target": "cpu", "seed": 0, **options})


@pytest.fixture
def preferring_the_default(monkeypatch):
    """Times that do not depend on the machine: the first trial wins the final round."""

    def retime(self, binaries, budget, deadline):
        return [
            Measurement(Status.OK, (1e-9 if "vector_size" in b.artifact.source else 1.0,))
            for b in binaries
        ]

    monkeypatch.setattr(Worker, "retime", retime)
    monkeypatch.setattr(Worker, "measure", lambda *_: Measurement(Status.OK, (1e-6,)))


def test_tune_resume_and_look_up(database):
    before = copy.deepcopy(ARGS)
    first = tune(trials=4)
    assert_same(ARGS, before)
    assert set(first.trials["status"]) <= {"ok", "pruned"}
    assert first.speedup == first.baseline_seconds / first.best.seconds
    assert first.gain == first.default_seconds / first.best.seconds >= 1
    assert (
        tune(trials=4).best == first.best == autotune.lookup(kernels.multiply, ARGS, target="cpu")
    )
    resumed = tune(trials=7).trials
    assert list(resumed["number"]) == list(range(7))
    assert list(resumed["schedule"][:4]) == list(first.trials["schedule"])
    schedules = map(Schedule.from_json, resumed["schedule"])
    assert (
        len(
            {
                autotune.build(kernels.multiply, ARGS, target="cpu", schedule=s).source
                for s in schedules
            }
        )
        == 7
    )
    assert len(autotune.trials(database)) == 7


def test_a_call_runs_the_stored_schedule_at_any_size(preferring_the_default):
    compiled, small = autotune.kernel(kernels.multiply, target="cpu"), kernels.triple(3, 2, 5)
    assert_agrees(compiled, kernels.multiply, small)
    before = compiled.explain(*small)
    best = tune(compiled, trials=1).best
    assert_agrees(compiled, kernels.multiply, small)
    assert not before.endswith(str(best.schedule))
    assert compiled.explain(*small).endswith(str(best.schedule))
    nearest = autotune.lookup(compiled, small)
    assert (best.exact, nearest.exact, nearest.sizes) == (True, False, best.sizes)


def test_records_belong_to_one_program_dtype_and_target(preferring_the_default):
    def renamed(out, left, right):
        # The same loops under other names.
        for row in range(out.shape[0]):
            for column in range(out.shape[1]):
                for inner in range(left.shape[1]):
                    out[row, column] += left[row, inner] * right[inner, column]

    best = tune(trials=1).best
    assert autotune.lookup(renamed, ARGS, target="cpu").schedule == best.schedule
    assert (
        autotune.lookup(kernels.multiply, kernels.triple(40, 50, 60, "float32"), target="cpu")
        is None
    )
    assert (
        autotune.lookup(autotune.kernel(kernels.multiply, strict_fp=True), ARGS, target="cpu")
        is None
    )
    assert autotune.lookup(kernels.multiply, ARGS, target="cuda") is None


def test_a_stored_schedule_is_proven_again(database):
    tune(trials=1)
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute(
            "UPDATE autotune_studies SET best_schedule = ?",
            [Schedule((GpuOffload("i"),)).to_json()],
        )
    assert autotune.lookup(kernels.multiply, ARGS, target="cpu") is None
    assert_agrees(autotune.kernel(kernels.multiply, target="cpu"), kernels.multiply, ARGS)


def test_a_lucky_timing_does_not_win(monkeypatch):
    def retime(self, binaries, budget, deadline):
        return [Measurement(Status.OK, (2.0 if n < 3 else 1.5,)) for n in range(len(binaries))]

    monkeypatch.setattr(Worker, "measure", lambda *_: Measurement(Status.OK, (1e-9,)))
    monkeypatch.setattr(Worker, "retime", retime)
    result = tune(trials=3)
    assert (result.best.schedule, result.best.seconds, result.speedup) == (Schedule(), 1.5, 1)
    assert list(result.trials["seconds"]) == [2.0] * 3


def test_nothing_compiles_while_a_cpu_candidate_is_timed(tmp_path, monkeypatch):
    wrapper = tmp_path / "cc"
    wrapper.write_text(
        f'#!/bin/sh\ntouch {tmp_path}/busy$$\nsleep 0.$(($$ % 3))\ngcc "$@"\nrm {tmp_path}/busy$$\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", str(wrapper))
    measure, seen = Worker.measure, []
    monkeypatch.setattr(
        Worker, "measure", lambda *a: seen.append(list(tmp_path.glob("busy*"))) or measure(*a)
    )
    tune(trials=5)
    assert seen == [[]] * 5


def test_failed_builds_are_recorded_and_the_search_goes_on(tmp_path, monkeypatch):
    wrapper = tmp_path / "cc"
    wrapper.write_text(
        '#!/bin/sh\ngrep -q vector_size kernel.c && { echo no vectors today; exit 1; }\nexec gcc "$@"\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", str(wrapper))
    trials = tune(trials=3).trials
    assert len(trials) == 3
    assert trials["status"][0] == "build_failed"
    assert "no vectors today" in trials["reason"][0]


@pytest.mark.parametrize(
    "sampler", ["random", "TPE", optuna.samplers.RandomSampler(1)], ids=["random", "tpe", "object"]
)
def test_samplers(sampler):
    assert (
        len(
            tune(
                kernels.scale, kernels.pair(), trials=12 if sampler == "TPE" else 3, sampler=sampler
            ).trials
        )
        >= 3
    )


def test_a_small_space_ends_early_and_a_timeout_ends_a_large_one():
    assert len(tune(kernels.prefix_sum, (random(9),), trials=50).trials) == 4
    assert len(tune(timeout=0.5).trials) < 60


def test_a_kernel_that_faults_is_not_tuned():
    with pytest.raises(IndexError, match="out of range"):
        tune(kernels.scatter, (random(3), random(9, dtype="int64")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "cdua"}, "did you mean `cuda`"),
        ({"sampler": "tep"}, "did you mean `tpe`"),
        ({"trials": -1}, "`trials` must be a whole number"),
        ({"timeout": 0}, "`timeout` must be a positive"),
        ({"db": 3}, "`db` must be a file path"),
        ({"args": ARGS[0]}, "`args` must be a tuple"),
    ],
)
def test_wrong_options(options, message, database):
    with pytest.raises(autotune.AutotuneError, match=message):
        tune(**options)
    assert not database.exists()
