"""Experiments keep runs apart, and `only` is held to the knobs that there are."""

import json
import math
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

import autotune
from autotune.batches.job_files import read_jobs
from autotune.ir.errors import OutOfTime, UsageError
from autotune.kernels.api import aim
from autotune.search.restrictions import require_known_patterns
from autotune.search.timing import Timing
from autotune.search_spaces.space import Space
from examples import matmul
from tests import kernels
from tests.support import random

ARGS = kernels.pair()


def tune(**options):
    return autotune.tune(kernels.scale, ARGS, target="cpu", seed=0, **options)


def test_each_experiment_has_its_own_budget_and_a_lookup_takes_the_best(database, tmp_path):
    def store(assignments, experiment):
        with closing(sqlite3.connect(database)) as connection, connection:
            connection.execute(
                f"UPDATE autotune_studies SET {assignments} WHERE experiment = ?", [experiment]
            )

    tune(trials=1)
    store("""best_seconds = 1e-12, best_moves = '{"i:jam": 2}'""", "")
    other = tune(trials=2, sampler="neighbour", experiment="other")
    assert list(other.trials["experiment"]) == ["other"] * 2
    assert list(autotune.trials()["number"]) == [0, 0, 1]
    # It has its own result, and did not start from the first one's.
    assert other.best.experiment == "other"
    first, second = other.trials["knobs"]
    assert second != first | {"i:jam": 4 * first["i:jam"]}
    assert autotune.lookup(kernels.scale, ARGS, target="cpu").experiment == ""
    store("best_seconds = 9", "")
    assert autotune.lookup(kernels.scale, ARGS, target="cpu") == other.best

    (file := tmp_path / "records.json").write_text(autotune.export_records())
    assert json.loads(file.read_text())["version"] == 2
    assert autotune.import_records(file, tmp_path / "shipped.db")["added"] == 2
    assert (
        autotune.lookup(kernels.scale, ARGS, target="cpu", db=tmp_path / "shipped.db") == other.best
    )
    assert "[other]" in autotune.report()
    assert len(set(autotune.to_optuna(f"sqlite:///{tmp_path}/optuna.db"))) == 2


def test_a_job_file_names_experiments(tmp_path):
    file = tmp_path / "jobs.toml"
    file.write_text(f'[[job]]\nkernel = "{matmul.__file__}"\nexperiment = "a"\n')
    assert [(job.experiment, job.label) for job in read_jobs(file)[0]] == [("a", "matmul [a]")]


@pytest.mark.parametrize("name", [3, "a\0", "a" * 101])
def test_an_experiment_needs_a_name_that_can_be_stored(name):
    with pytest.raises(UsageError, match="`experiment` must be text of up to 100"):
        tune(experiment=name)


def test_a_pattern_that_matches_no_knob_is_an_error_that_lists_them(database):
    with pytest.raises(UsageError, match=r"`\*:unrol` of `only` matches no knob.*i:unroll"):
        autotune.tune(kernels.prefix_sum, (random(9),), target="cpu", only={"*:unrol": [1]})
    assert not database.exists()


def test_a_knob_that_exists_only_under_other_choices_is_known():
    def nested(draft):
        if draft.wants("outer", False) and draft.choose("middle", "abcde", "a") == "d":
            draft.choose("inner", (1, 2), 1)

    _, call, target = aim(kernels.prefix_sum, (random(9),), "cpu")
    space = Space(call.program, target.cpu, only=(("inner", (2,)), ("outer", (False,))))
    require_known_patterns(replace(space, rules=(nested,)), math.inf)
    with pytest.raises(UsageError, match="`inner`"):
        require_known_patterns(space, math.inf)


def test_a_resumed_study_times_the_default_of_its_present_space():
    default = autotune.build(kernels.scale, ARGS, target="cpu").schedule
    tune(trials=1, only={"i:jam": [2]})
    result = tune(trials=2)
    first, second = result.trials["schedule"]
    assert first != second == default.to_json()
    assert result.default_seconds == pytest.approx(result.trials["seconds"][1])


def test_a_final_round_that_is_cut_off_leaves_an_earlier_best(database, monkeypatch):
    def out_of_time(*_):
        raise OutOfTime

    tune(trials=1)
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE autotune_studies SET best_seconds = 1e-12, settled = 0")
    monkeypatch.setattr(Timing, "by_turns", out_of_time)
    assert tune(trials=1).best.seconds == 1e-12
