"""A timeout holds whatever the baseline or the compiler takes."""

import math
import os
import time
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pytest

import autotune
from autotune.cli.output import record_text
from autotune.ir.errors import OutOfTime
from autotune.ir.expr import op
from autotune.ir.nodes import Loop
from autotune.ir.tree import find_all, with_replaced
from autotune.kernels.api import prepare
from autotune.kernels.variants import compile_schedule
from autotune.measure.pools import local_pool
from autotune.measure.worker import Worker
from autotune.measure.workload import Measurement, Status
from autotune.search import references
from autotune.search.reductions import smaller_calls, work
from autotune.search.timing import Timing
from autotune.search.workloads import load
from autotune.targets.machine import find_target
from autotune.transformations import Schedule, Transformation
from tests import kernels
from tests.support import assert_agrees, random


def test_a_compiler_that_hangs_is_killed_and_nothing_is_stored(tmp_path, monkeypatch):
    wrapper = tmp_path / "cc"
    wrapper.write_text(
        f'#!/bin/sh\n[ -f kernel.c ] || exec gcc "$@"\necho $$ >> {tmp_path}/ids\nexec sleep 100\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", str(wrapper))
    with pytest.warns(RuntimeWarning, match="nothing of `scale` was timed within the timeout"):
        result = autotune.tune(kernels.scale, kernels.pair(), target="cpu", timeout=0.5)
    assert (result.best.origin, len(result.trials)) == ("unmeasured", 0)
    assert math.isnan(result.speedup)
    assert autotune.lookup(kernels.scale, kernels.pair(), target="cpu") is None
    ids = (tmp_path / "ids").read_text().split() if (tmp_path / "ids").exists() else []
    patience = time.monotonic() + 20
    while any(os.path.exists(f"/proc/{each}") for each in ids):
        assert time.monotonic() < patience


def test_a_trial_that_the_deadline_cuts_off_is_not_a_failure(monkeypatch):
    measure = Worker.measure

    def out_of_time_in_a_race(worker, binary, best, deadline, rival):
        worker.allow(0 if rival else math.inf)
        return measure(worker, binary, best, deadline, rival)

    monkeypatch.setattr(Worker, "measure", out_of_time_in_a_race)
    result = autotune.tune(kernels.scale, kernels.pair(), target="cpu", trials=2, timeout=600)
    assert list(result.trials["status"]) == ["ok"]
    assert result.gain >= 1


def endless(x, steps):
    for _ in range(steps):
        x[0] = x[0] * 0.5 + 1


def test_a_run_is_stopped_at_the_deadline_though_its_own_limit_is_later():
    _, call = prepare(endless, (random(1), 10**13))
    with local_pool(find_target("cpu")) as pool:
        baseline = compile_schedule(call.program, Schedule(), pool.target).binary
        pool.timer.allow(0.7)
        with pytest.raises(OutOfTime):
            load(call, baseline, pool, 100)


@pytest.fixture
def slow_loops(monkeypatch):
    """Loops of over 10,000 operations count as too slow."""
    monkeypatch.setattr(references, "_FASTEST_RATE", 1e3)
    monkeypatch.setattr(references, "_SLOWEST_RATE", 1e3)


@pytest.mark.parametrize("options", [{"target": "cpu"}, {"target": "cuda", "emulate": True}])
def test_slow_loops_run_at_a_reduced_size_only(slow_loops, monkeypatch, options):
    loaded, args = [], kernels.triple(40, 11, 13)

    def noting(call, binary, *rest):
        as_written = compile_schedule(call.program, Schedule(), binary.artifact.target).binary
        loaded.append((call.sizes["C.shape[0]"], binary.artifact == as_written.artifact))
        return load(call, binary, *rest)

    monkeypatch.setattr("autotune.search.timing.load", noting)
    result = autotune.tune(kernels.multiply, args, trials=1, objective="device", seed=0, **options)
    assert loaded == [(16, True), (40, False)]
    assert list(result.trials["status"]) == ["ok"]
    assert result.baseline_is_estimate
    assert "emulate" in options or "is an estimate" in record_text("k", result.best)
    assert "(an estimate)" in autotune.report()
    built = autotune.build(kernels.multiply, args, schedule=result.best.schedule, **options)
    assert_agrees(built, kernels.multiply, args)


def blur(y, x, weights):
    for i in range(len(y)):
        for k in range(len(weights)):
            y[i] += weights[k] * x[i + k]


def test_reduced_sizes_keep_their_distances_and_small_ones_stay():
    _, call = prepare(blur, (np.zeros(1001), x := random(1005), random(5)))
    smaller = next(smaller_calls(call, work(call) / 10))
    rows, padded, taps = (len(smaller.arguments.arrays[n]) for n in ("y", "x", "weights"))
    assert (rows <= 100, rows % 8, padded - rows, taps) == (True, 1001 % 8, 4, 5)
    assert np.array_equal(smaller.arguments.arrays["x"], x[:padded])


@pytest.mark.parametrize("declared", ["A[n][n]", "A[200][200]"])
def test_a_c_function_is_reduced_within_the_shapes_that_it_declares(tmp_path, declared):
    (file := tmp_path / "twice.c").write_text(
        f"void twice(int n, double {declared}) {{"
        "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) A[i][j] *= 2; }"
    )
    _, call = prepare(autotune.load_c(file), (200, A := random(200, 200)))
    smaller = next(smaller_calls(call, work(call) / 10))
    n = smaller.sizes["n"]
    assert n < 64
    assert np.array_equal(smaller.arguments.arrays["A"][:n, :n], A[:n, :n])


@dataclass(frozen=True)
class Truncation(Transformation):
    """A faulty step, which loses the rows past the 20th."""

    def apply(self, program):
        loop = find_all(program.body, Loop)[0]
        return with_replaced(program, loop, replace(loop, stop=op("min", loop.stop, 20)))


def test_a_rule_that_is_wrong_only_at_full_size_is_caught(slow_loops):
    args, rules = kernels.triple(40, 11, 13), [lambda draft: draft.add(Truncation())]
    with suppress(autotune.AutotuneError):
        autotune.tune(kernels.multiply, args, target="cpu", trials=1, rules=rules)
    assert list(autotune.trials()["status"]) == ["wrong"]
    assert_agrees(autotune.kernel(kernels.multiply, target="cpu"), kernels.multiply, args)


def test_a_default_that_fails_at_a_reduced_size_does_not_stand_in(slow_loops, monkeypatch):
    verdicts = [Measurement(Status.OK), Measurement(Status.WRONG)]
    monkeypatch.setattr(Timing, "check", lambda *_: verdicts.pop())
    result = autotune.tune(kernels.multiply, kernels.triple(40, 11, 13), target="cpu", trials=1)
    assert not result.baseline_is_estimate
