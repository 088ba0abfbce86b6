"""Features, the Gaussian process, and what a search learns from other studies."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import optuna
import pytest
from scipy.optimize import check_grad
from threadpoolctl import threadpool_info, threadpool_limits

import autotune
from autotune.ir.limits import CpuLimits
from autotune.kernels.api import aim
from autotune.results.database import Database
from autotune.results.history import Archive, History
from autotune.results.records import StudyKey, Trial
from autotune.results.studies import Study
from autotune.search import candidates
from autotune.search.guided import GuidedStrategy
from autotune.search.learning.experience import Experience
from autotune.search.learning.features import features_of
from autotune.search.learning.gaussian_process import Axis, GaussianProcess
from autotune.search.strategies import Outcome, Preview, Proposal
from autotune.search_spaces.knobs import Knob
from autotune.search_spaces.space import Space
from autotune.transformations import (
    LoopInterchange,
    LoopTiling,
    Multithreading,
    Schedule,
    Vectorization,
)
from tests import kernels
from tests.support import random

CPU = CpuLimits(cores=4, vector_bytes=32, vector_registers=16, l1_bytes=1 << 15, l2_bytes=1 << 20)


def counts(function, args, *steps):
    _, call, target = aim(function, args, "cpu")
    features = features_of(Schedule(steps).replay(call.program), replace(target, cpu=CPU))
    return {name: 2**value - 1 for name, value in features.items()}


def transpose(B, A):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            B[i, j] = A[j, i]


def test_features_count_strides_vectors_and_threads():
    args = kernels.pair(200, 64)
    plain = counts(kernels.scale, args)
    assert plain["operations"] == pytest.approx(3 * 200 * 64, rel=0.01)
    assert plain["bytes past L1"] == pytest.approx(2 * 8 * 200 * 64, rel=0.01)
    assert "line strides" not in plain
    across = counts(kernels.scale, args, LoopInterchange(("j", "i")))
    assert across["line strides"] == pytest.approx(2 * 200 * 64, rel=0.01)
    wide = counts(kernels.scale, args, Vectorization("j", 4), Multithreading("i"))
    for name in ("instructions", "memory instructions", "operations of a CPU thread"):
        assert wide[name] == pytest.approx(plain[name] / 4, rel=0.02)


def test_features_show_what_tiles_keep_in_a_cache():
    args = kernels.pair(1024, 1024)
    plain, tiled = (
        counts(transpose, args),
        counts(transpose, args, LoopTiling(("i", "j"), (16, 16))),
    )
    assert tiled["bytes past L1"] == pytest.approx(2 * args[0].nbytes, rel=0.01)
    assert plain["bytes past L1"] > 4 * tiled["bytes past L1"]
    assert plain["bytes past L2"] == tiled["bytes past L2"]


def test_features_hold_no_names():
    def renamed(out, given):
        for row in range(given.shape[0]):
            for column in range(given.shape[1]):
                out[row, column] = 2 * given[row, column] + 1

    assert counts(renamed, kernels.pair()) == counts(kernels.scale, kernels.pair())


def test_gpu_features_show_coalescing_and_the_compilers_report():
    def default(function):
        _, call, target = aim(function, kernels.pair(512, 512), "cuda")
        space = Space(call.program, target.cpu, target.gpu, only=(("*stage*", (False,)),))
        return candidates.drawn(space, target, {}).features

    along, across = default(kernels.scale), default(transpose)
    assert along["reported registers"] > 0 < along["resident warps"]
    assert along["sectors"] < across["sectors"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_features_cope_with_empty_arrays_and_with_subscripts_from_data(target):
    for function, args in (
        (kernels.scale, kernels.pair(0, 3)),
        (kernels.scatter, (np.zeros(9), np.arange(9))),
    ):
        _, call, aimed = aim(function, args, target)
        space = Space(call.program, aimed.cpu, aimed.gpu)
        features = candidates.previewed(space, aimed, {}).features
        assert np.isfinite(list(features.values())).all()
    assert features["operations"] > 0


def test_the_gradient_that_fits_the_process():
    axes = {name: Axis(random(9, seed=n), 1.5, 0.2, 0.3) for n, name in enumerate("abc")}
    surprise = GaussianProcess(axes, random(9, seed=5), {})._surprise
    assert check_grad(lambda x: surprise(x)[0], lambda x: surprise(x)[1], random(8)) < 1e-3


KNOBS = [Knob(f"i:{name}", (1, 2, 4, 8, 16, 32), 1) for name in "abcde"]


def values_after(moves):
    return {knob.name: knob.value_after(moves.get(knob.key)) for knob in KNOBS}


def previews(moves, decisive="i:c"):
    return [Preview(KNOBS, v, {"lanes": float(v[decisive])}) for v in map(values_after, moves)]


def study_of(decisive, seed):
    """A kernel whose time falls with its lanes, which one of its knobs sets."""
    steps = np.random.default_rng(seed).integers(6, size=(40, 5)).tolist()
    moves = [{}, *({knob.key: n for knob, n in zip(KNOBS, row, strict=True)} for row in steps)]
    return [
        Outcome(KNOBS, each.knobs, each.features["lanes"] ** -0.3, features=each.features)
        for each in previews(moves, decisive)
    ]


def lanes_tried(experience, look, seed, count):
    strategy, lanes = GuidedStrategy(seed, experience=experience, look=look), []
    for _ in range(count):
        (proposal,) = strategy.propose(1)
        (seen,) = previews([proposal.moves])
        lanes.append(seen.features["lanes"])
        strategy.observe(
            Outcome(KNOBS, seen.knobs, lanes[-1] ** -0.3, proposal, features=seen.features)
        )
    return lanes


def first_tries(experience, look):
    return np.mean([np.log2(lanes_tried(experience, look, seed, 2)[1]) for seed in range(8)])


def test_other_kernels_teach_which_knobs_matter_even_without_features():
    old = [[replace(o, features={}) for o in study_of("i:c", seed)] for seed in range(2)]
    assert first_tries(Experience(unrelated=lambda: old), previews) >= 4
    assert first_tries(Experience(), previews) < 4


def test_other_kernels_teach_which_features_matter_whichever_knob_sets_them():
    others = [study_of(f"i:{name}", seed) for seed, name in enumerate("abde")]
    experience = Experience(unrelated=lambda: others)
    assert first_tries(experience, previews) > first_tries(experience, None)


def test_a_search_recovers_from_a_cost_model_that_misleads():
    wrong = [[replace(o, seconds=1 / o.seconds) for o in study_of("i:c", n)] for n in range(2)]
    assert max(lanes_tried(Experience(unrelated=lambda: wrong), previews, 0, 25)) == 32


def test_proposals_that_are_made_together_differ_and_use_one_thread():
    def look(moves):
        threads.update(p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas")
        return previews(moves)

    threads, experience = set(), Experience(unrelated=lambda: [study_of("i:c", n) for n in (0, 1)])
    strategy = GuidedStrategy(0, experience=experience, look=look)
    strategy.observe(Outcome(KNOBS, values_after({}), 1.0, Proposal({})))
    with threadpool_limits(2):
        assert len({json.dumps(p.moves, sort_keys=True) for p in strategy.propose(6)}) == 6
    assert threads == {1}


def test_which_stored_studies_a_search_learns_from(database):
    own, db = StudyKey("f", "cuda", "card", "device", (9,), "s"), Database(database)
    other = replace(own, fingerprint="g", structure="t")
    keys = {
        "itself": own,
        "another experiment": replace(own, experiment="x"),
        "the emulator": replace(own, device="emulated sm_90"),
        "a CPU": replace(other, target="cpu"),
        "far sizes": replace(own, sizes=(999,)),
        "another card": replace(own, target="hip", device="other"),
        "another kernel": other,
        "damaged": replace(other, sizes=(1,)),
    }
    for name, key in keys.items():
        study, knob = Study(db, key, "k", ["n"]), Knob(name, tuple(range(5)), 0)
        study.begin({}, 0)
        for n in knob.options:
            facts = {
                "digest": str(n),
                "knobs": {name: n - (name == "damaged")},
                "offered": [knob.to_stored()],
            }
            study.add(Trial(n, "ok", Schedule(), 1.0 + n, **facts), 9)
    experience = Experience.stored(history := History(Archive(db), own), seconds=99)
    assert [list(p.table.knobs) for p in experience.priors] == [["another card"], ["far sizes"]]
    assert [list(study[0].knobs) for study in experience._read_unrelated()] == [["another kernel"]]
    assert not Experience.stored(history, seconds=3)._read_unrelated()


def test_tune_stores_features_and_follows_the_trials_of_another_device(database):
    def tuned(trials):
        return autotune.tune(
            kernels.scale, kernels.pair(), target="cpu", trials=trials, seed=0
        ).trials

    first = tuned(6)
    assert all(features["operations"] > 0 for features in first["features"])
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE autotune_studies SET device = 'other', best_moves = NULL")
        connection.execute("UPDATE autotune_trials SET seconds = IIF(number = 5, 1, 99)")
    wanted = first["knobs"][5].items() - first["knobs"][0].items()
    assert any(knobs.items() >= wanted for knobs in tuned(3)["knobs"])


def test_the_cost_models_library_waits_until_there_is_something_to_learn():
    script = (
        "import sys, autotune; assert 'scipy' not in sys.modules; "
        "autotune.tune; assert 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_guided_sampler_copes_with_any_distribution_and_with_pruned_trials():
    def objective(trial):
        even, wide = trial.suggest_int("even", 2, 20, step=2), trial.suggest_int("wide", 5, 10**9)
        trial.suggest_float("rate", 0, 1)
        if trial.suggest_categorical("way", [None, 0.5, "x"]) == "x":
            raise optuna.TrialPruned
        return -abs(even - 14) - 1 / wide

    study = optuna.create_study(direction="maximize", sampler=autotune.GuidedSampler(0))
    study.optimize(objective, n_trials=60)
    assert study.best_params["even"] == 14
