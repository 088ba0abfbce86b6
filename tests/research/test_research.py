import csv
import io
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import optuna
import pandas as pd
import pytest

import autotune
from autotune.results.importance import knob_importance
from autotune.results.tables import trials_csv
from autotune.transformations import LoopTiling, LoopUnrolling, Normalization, Schedule
from tests import kernels

ARGS = kernels.triple(40, 50, 60)
HOSTILE = "=1+1<script>document.title='run'</script>"


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    db = tmp_path_factory.mktemp("tuned") / "results.db"
    autotune.tune(kernels.multiply, ARGS, target="cpu", trials=10, seed=0, db=db)
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute("UPDATE autotune_studies SET kernel = ?", [HOSTILE])
        connection.execute(
            "UPDATE autotune_trials SET status = 'crashed', seconds = NULL, reason = ? WHERE number = 9",
            [HOSTILE],
        )
    return db


def test_the_report_in_a_browser(tuned, tmp_path):
    browser = shutil.which("chromium")
    if not browser and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    # Whatever its flags say, Chromium probes a public address. It gets no network at all.
    offline = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*offline, "true"], capture_output=True).returncode:
        pytest.skip("this system does not allow a process without a network")
    page = tmp_path / "report.html"
    # The probe runs in the browser, and writes down how the page was laid out.
    probe = "<script>document.body.dataset.charts = [...document.querySelectorAll('svg')].filter(s => s.getBBox().width > 300).length</script>"
    page.write_text(autotune.report(tuned) + probe)
    flags = [
        "--headless",
        "--no-sandbox",
        f"--user-data-dir={tmp_path}/profile",
        "--dump-dom",
    ]
    shown = subprocess.run(
        [*offline, browser, *flags, page.as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert "<title>autotune report</title>" in shown
    assert shown.count("<script") == 1
    assert f'data-charts="{shown.count("<svg")}"' in shown
    for part in (
        "Speed-up",
        "Roofline",
        "Convergence",
        "Knob importance",
        "Failures by cause",
        "IR after",
        "autotune_run",
    ):
        assert part in shown


def test_trials_as_csv_keep_text_as_text(tuned):
    rows = list(csv.DictReader(io.StringIO(trials_csv(tuned))))
    assert len(rows) == 10
    assert rows[9]["kernel"] == rows[9]["reason"] == f"'{HOSTILE}"
    assert {"samples", "compile_seconds", "resources", "provenance", "knob:k:depth"} <= rows[
        0
    ].keys()


def test_studies_open_in_optuna(tuned, tmp_path):
    storage = f"sqlite:///{tmp_path}/optuna.db"
    for _ in range(2):
        (name,) = autotune.to_optuna(storage, tuned)
    study, trials = optuna.load_study(study_name=name, storage=storage), autotune.trials(tuned)
    assert (len(study.trials), study.best_value) == (10, trials["seconds"].min())
    assert study.trials[0].params["k:depth"] == trials["knobs"][0]["k:depth"]


@pytest.mark.parametrize("sampler", ["guided", lambda seed: optuna.samplers.RandomSampler(seed)])
def test_a_replay_visits_each_recorded_trial_once(tuned, sampler):
    trials = autotune.trials(tuned)
    curves = autotune.replay(trials, sampler, seeds=range(3))
    assert curves.equals(autotune.replay(trials, sampler, seeds=range(3)))
    for _, curve in curves.groupby("seed"):
        assert curve["seconds"].iloc[0] == trials["seconds"][0]
        assert sorted(curve["seconds"])[:9] == sorted(trials["seconds"][:9])
        assert curve["best_seconds"].iloc[-1] == trials["seconds"].min()


def test_the_guided_sampler_serves_any_study():
    def bowl(trial):
        steps = [trial.suggest_int(name, -6, 6) for name in "abc"]
        return sum((s - 2) ** 2 for s in steps) / 20 + (
            trial.suggest_categorical("d", ["x", "y"]) == "x"
        )

    study = optuna.create_study(sampler=autotune.GuidedSampler(0))
    study.optimize(bowl, n_trials=80)
    assert study.trials[0].params == {"a": 0, "b": 0, "c": 0, "d": "x"}
    assert study.best_value == 0


def test_knob_importance_finds_the_knob_that_matters_and_no_other():
    knobs = [{"tile": n % 2, "unroll": n // 2 % 3, "rare": n == 7} for n in range(60)]
    table = pd.DataFrame({"knobs": knobs, "seconds": [1.0 + k["tile"] for k in knobs]})
    assert knob_importance(table) == {"tile": pytest.approx(1, abs=0.01), "unroll": 0, "rare": 0}
    assert knob_importance(table[:8]) == {}
    one_outlier = table.assign(seconds=[1.0 + 99 * k["rare"] for k in knobs])
    assert knob_importance(one_outlier)["rare"] < 0.05


def test_ablation_drops_each_step_with_those_that_need_it():
    schedule = Schedule((Normalization(), LoopTiling(("j",), (4,)), LoopUnrolling("j.i", 4)))
    table = autotune.ablate(kernels.multiply, ARGS, schedule, target="cpu")
    assert list(table["also_dropped"]) == [0, 1, 0]
    assert (table["slowdown"] > 0).all()


def test_a_restricted_space_with_a_rule_of_the_users():
    def by_pairs(draft):
        draft.add(LoopTiling(("i",), (draft.choose("pairs", (2, 4, 8), 2),)))

    only = {"pairs": [4, 8], "*:threads": ["none"]}
    trials = autotune.tune(
        kernels.scale, kernels.pair(), target="cpu", trials=6, rules=[by_pairs], only=only
    ).trials
    assert {knobs["pairs"] for knobs in trials["knobs"]} <= {4, 8}
    assert not trials["schedule"].str.contains("Multithreading").any()


def test_a_search_stops_when_nothing_improves(monkeypatch):
    from autotune.measure.worker import Worker
    from autotune.measure.workload import Measurement, Status

    monkeypatch.setattr(Worker, "measure", lambda *_: Measurement(Status.OK, (1e-9,)))
    assert (
        len(autotune.tune(kernels.multiply, ARGS, target="cpu", timeout=100, patience=3).trials)
        == 4
    )
