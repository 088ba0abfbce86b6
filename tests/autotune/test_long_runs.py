"""Excerpts stand in for long runs, and nests are tuned apart."""

import copy
from dataclasses import replace

import numpy as np

import autotune
from autotune.kernels.api import prepare
from autotune.kernels.variants import compile_schedule, run
from autotune.measure.worker import Worker
from autotune.search import loop
from autotune.search.excerpts import excerpt
from autotune.search.samplers import make_strategy
from autotune.search.strategies import Outcome
from autotune.search_spaces.choosers import MovesChooser
from autotune.search_spaces.space import Space
from autotune.targets.artifact import generate
from autotune.targets.machine import find_target
from autotune.transformations import Schedule
from tests.support import assert_agrees, assert_same, random


def diffuse(x, y, steps):
    for _ in range(steps):
        y[1:-1] = (x[:-2] + x[2:]) / 2
        x[1:-1] = y[1:-1]


def through_a_temporary(x):
    sums = np.empty(len(x))
    for i in range(len(x)):
        sums[i] = x[:i].sum()
    return sums[::-1] * 2


def three_nests(A, B, C):
    A[:] = A * 2
    B[:] = B + 1
    C[:] = C * C


def test_an_excerpt_is_the_first_steps_on_the_same_arrays():
    x, y = random(50), random(50, seed=1)
    expected = copy.deepcopy((x, y))
    short = excerpt(prepare(diffuse, (x, y, 1000))[1], 0.001)
    run(compile_schedule(short.program, Schedule(), find_target("cpu")), short)
    diffuse(*expected, 32)
    assert_same((x, y), expected)


def test_there_is_no_excerpt_of_few_steps_or_of_a_loop_that_fills_a_temporary():
    assert excerpt(prepare(diffuse, (random(50), random(50), 40))[1], 0.1) is None
    assert excerpt(prepare(through_a_temporary, (random(999),))[1], 0.1) is None


def test_a_long_run_is_ranked_on_an_excerpt_and_only_whole_runs_are_stored(monkeypatch):
    for name in ("_LONG_SECONDS", "_EXCERPT_SECONDS", "_BUILD_SECONDS"):
        monkeypatch.setattr(loop, name, 1e-9)
    measure, is_excerpt = Worker.measure, []

    def noting(worker, binary, *limits):
        is_excerpt.append(bool(worker._aside))
        return measure(worker, binary, *limits)

    monkeypatch.setattr(Worker, "measure", noting)
    args = random(50), random(50, seed=1), 1000
    result = autotune.tune(diffuse, args, target="cpu", timeout=600, patience=3, seed=0)
    assert any(is_excerpt)
    assert len(result.trials) == len(autotune.trials()) == is_excerpt.count(False)
    assert_agrees(autotune.kernel(diffuse, target="cpu"), diffuse, args)


def test_nests_that_are_tuned_apart_need_fewer_trials_than_tuned_together():
    target = find_target("cpu")
    program = prepare(three_nests, tuple(random(200, 200 + n) for n in range(3)))[1].program
    space = Space(program, replace(target.cpu, cores=2))

    def trials_needed(apart, seed):
        """In this model each nest is twice as fast with two of its knobs moved."""
        strategy = make_strategy("guided", seed)
        for count in range(1, 200):
            (proposal,) = strategy.propose(1)
            draft, seconds = space.draw(MovesChooser(proposal.moves)), {}
            for section in draft.sections:
                own = {key.partition(": ")[2] for key in section.knobs & draft.moves.keys()}
                seconds[section] = 2 - len(own & {"order", "tile"}) / 2
            offered, total = tuple(draft.offered.values()), sum(seconds.values())
            sections = seconds if apart else {}
            strategy.observe(Outcome(offered, draft.knobs, total, proposal, sections=sections))
            if total == 3:
                return count
        return 200

    assert sum(trials_needed(True, s) for s in range(3)) < sum(
        trials_needed(False, s) for s in range(3)
    )


def in_steps(A, B):
    for _ in range(5):
        B[1:] = A.sum() + B[1:]
        A[:] = 0.001 * B[:, :200]


def test_the_nests_of_a_time_loop_are_timed_apart():
    target, args = find_target("cpu"), tuple(random(200, 200 + n) for n in range(2))
    call = prepare(in_steps, args)[1]
    draft = Space(call.program, target.cpu).draw(MovesChooser({}))
    executable = compile_schedule(call.program, draft.schedule, target)
    with executable.timing_nests() as seconds:
        total = executable.run(call.arguments.arrays, call.arguments.sizes, None)
    owners = [[name in s.loops for s in draft.sections] for name in seconds]
    assert owners == np.eye(3).tolist()
    assert min(seconds.values()) > 0
    assert sum(seconds.values()) <= total


def test_every_timed_nest_belongs_to_one_section():
    target = find_target("cpu")
    program = prepare(three_nests, tuple(random(200, 200 + n) for n in range(3)))[1].program
    draft = Space(program, target.cpu).draw(MovesChooser({}))
    nests = generate(draft.schedule.replay(program), target).timed_nests
    assert [[name in s.loops for s in draft.sections] for name in nests] == np.eye(3).tolist()
    assert sorted(key for s in draft.sections for key in s.knobs) == sorted(
        knob.key for knob in draft.offered.values() if "compiler" not in knob.key
    )
