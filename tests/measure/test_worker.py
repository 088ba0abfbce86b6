"""Candidates that lie, crash or hang, made by editing generated code."""

from dataclasses import replace

import numpy as np
import pytest

from autotune.kernels.api import prepare
from autotune.kernels.variants import compile_schedule, default_schedule
from autotune.measure import comparison
from autotune.measure.comparison import Expectation
from autotune.measure.pools import local_pool
from autotune.measure.ratios import Ratio
from autotune.measure.workload import Status
from autotune.search.workloads import load
from autotune.targets.executable import compile_artifact
from autotune.targets.gpu import comparing
from autotune.targets.gpu.libraries import library_of
from autotune.targets.machine import find_target
from autotune.transformations import GpuOffload, Normalization, Schedule, Vectorization
from tests import kernels
from tests.support import random


def binary_for(call, schedule, pool):
    return compile_schedule(call.program, schedule, pool.target).binary


@pytest.fixture
def pool():
    with local_pool(find_target("cpu")) as opened:
        yield opened


def loaded(pool, function, args):
    _, call = prepare(function, args)
    baseline = binary_for(call, Schedule(), pool)
    load(call, baseline, pool, 60)
    return call, baseline


def edited(binary, old, new, part="host_source"):
    text = getattr(binary.artifact, part)
    assert old in text
    return compile_artifact(replace(binary.artifact, **{part: text.replace(old, new, 1)}))


def test_a_crash_or_a_hang_costs_one_candidate(pool):
    _, good = loaded(pool, kernels.scale, kernels.pair())
    crashing = edited(good, "int fault = 0;", "int fault = *(volatile int *)0;")
    hanging = edited(good, "int fault = 0;", "volatile int fault = 0; while (!fault);")
    crash, hang, after = (
        pool.timer.measure(b, 1.0, 0.5 if b is hanging else 60) for b in (crashing, hanging, good)
    )
    assert (crash.status, hang.status, after.status) == (
        Status.CRASHED,
        Status.TIMED_OUT,
        Status.OK,
    )
    assert "SIGSEGV" in crash.reason
    assert [m.status for m in pool.timer.retime([good, crashing], 0, 60)] == [
        Status.OK,
        Status.CRASHED,
    ]


def test_right_answers_left_in_the_output_do_not_hide_missing_stores(pool):
    B, A = kernels.pair()
    kernels.scale(B, A)
    _, good = loaded(pool, kernels.scale, (B, A))
    assert pool.timer.measure(good, 1.0, 60).status is Status.OK
    lazy = pool.timer.measure(edited(good, "j_ < 37LL", "j_ < 36LL"), 1.0, 60)
    assert lazy.status is Status.WRONG
    assert lazy.reason.startswith("B[0, 36] is")


def test_every_run_starts_from_the_callers_data(pool):
    def explode(x):
        for i in range(x.shape[0]):
            x[i] *= 1e200

    _, good = loaded(pool, explode, (random(9),))
    for _ in range(2):
        measured = pool.timer.measure(good, 1.0, 60)
        assert measured.status is Status.OK
        assert len(measured.samples) >= 3


def test_a_reordered_sum_passes_even_when_it_cancels_but_a_short_one_does_not(pool):
    x = np.random.default_rng(0).standard_normal(2000).astype(np.float32)
    call, good = loaded(pool, kernels.total, (x - x.mean(),))
    reordered = binary_for(call, Schedule((Normalization(), Vectorization("i", 16))), pool)
    assert pool.timer.check(reordered, 60).status is Status.OK
    assert pool.timer.check(edited(good, "i_ = 0LL", "i_ = 1LL"), 60).status is Status.WRONG


def test_a_race_pairs_each_sample_and_prunes_by_the_rivals_present_time(pool):
    _, good = loaded(pool, kernels.scale, kernels.pair())
    slow = edited(good, "int fault = 0;", "int usleep(unsigned); int fault = usleep(60000);")
    assert pool.timer.measure(slow, 1.0, 60, good).status is Status.PRUNED
    won = pool.timer.measure(good, 1e-12, 60, slow)
    assert (won.status, len(won.samples)) == (Status.OK, len(won.rival.samples))
    assert Ratio.of(won.samples, won.rival.samples).wins


def test_empty_and_read_only_arrays_reach_the_child(pool):
    def shifted(x, y):
        return x + y[0]

    (y := random(7)).flags.writeable = False
    _, good = loaded(pool, shifted, (np.ones((0, 3)), y))
    assert pool.timer.check(good, 60).status is Status.OK


def test_a_hopeless_candidate_is_cut_short(pool):
    _, good = loaded(pool, kernels.scale, kernels.pair())
    slow = edited(good, "int fault = 0;", "int usleep(unsigned); int fault = usleep(100000);")
    measured = pool.timer.measure(slow, 1e-6, 60)
    assert (measured.status, len(measured.samples)) == (Status.PRUNED, 1)


def test_a_device_error_gets_a_new_process():
    with local_pool(find_target("cuda", emulate=True)) as pool:
        call, _ = loaded(pool, kernels.scale, kernels.pair())
        good = binary_for(call, Schedule((GpuOffload("i"),)), pool)
        before = pool.timer._child.process.pid
        faulty = pool.timer.measure(edited(good, "j_ < 37", "j_ < 38", "device_source"), 1.0, 60)
        assert faulty.status is Status.CRASHED
        assert pool.timer.measure(good, 1.0, 60).status is Status.OK
        assert pool.timer._child.process.pid != before


@pytest.mark.parametrize(
    ("expected", "found", "depth", "agrees"),
    [
        (np.array([2**60]), np.array([2**60 + 1]), 9, False),
        (np.array([np.nan, 1]), np.array([np.nan, 1]), 1, True),
        (np.array([np.nan, 1]), np.array([1, np.nan]), 1, False),
        (np.array([np.inf]), np.array([-np.inf]), 1, False),
        (np.array([np.inf]), np.array([1e308]), 1, False),
        (np.float32([1]), np.float32([1.00001]), 1, False),
        (np.float32([1]), np.float32([1.00001]), 10000, True),
        (np.float64([1]), np.float64([1.00001]), 10000, False),
        (np.array([1e-30]), np.array([2e-30]), 10000, False),
        (np.array([1.0]), np.array([np.nextafter(1, 2)]), 0, False),
    ],
)
def test_tolerance_follows_dtype_length_and_magnitude(expected, found, depth, agrees, gpu):
    expectation = Expectation("A", expected, depth)
    assert (expectation.mismatch(found) == "") == agrees
    assert expectation._holds_on_device(on_device(gpu, found)) == agrees


def on_device(gpu, array):
    array = gpu.array(array)
    return library_of(array).view(array)


def test_a_large_array_comes_to_the_host_only_if_it_differs(gpu, monkeypatch):
    monkeypatch.setattr(comparison, "LEAST_DEVICE_BYTES", 0)
    expected = np.ones((9, 77))
    expectation, found = Expectation("A", expected, 1), expected.copy()
    found[8, 76] += 1e-12
    assert expectation.mismatch(on_device(gpu, found)).startswith("A[8, 76] is 1.000000000001")
    expectation.allow_for(expected + 1e-12)
    monkeypatch.delattr(comparison, "on_host")
    assert not expectation.mismatch(on_device(gpu, found))


def test_the_comparison_compiles(compiled_dialect):
    assert comparing._module(find_target(compiled_dialect)).content.startswith(b"\x7fELF")


def test_an_element_that_drifts_little_by_chance_gets_the_allowance_of_its_like():
    expectation, drift = Expectation("A", np.ones(5), 1), np.array([0, 1, 1, 1, 1]) * 1e-12
    expectation.allow_for(1 + drift)
    assert not expectation.mismatch(np.ones(5) + 1e-12)
    assert expectation.mismatch(np.ones(5) + 1e-10)


def test_a_reordered_solver_passes_on_an_ill_conditioned_matrix_but_a_flawed_one_does_not(pool):
    def factorise(A):
        return np.linalg.cholesky(A)

    lower = np.tril(1 - np.arange(300) / 300 * np.ones((300, 1)), -1) + np.eye(300)
    call, good = loaded(pool, factorise, (lower @ lower.T,))
    reordered = binary_for(call, default_schedule(call.program, pool.target), pool)
    assert pool.timer.check(reordered, 60).status is Status.OK
    assert pool.timer.check(edited(good, "sqrt(", "1.000001 * sqrt("), 60).status is Status.WRONG


def orthogonalise(A, R):
    for k in range(A.shape[1]):
        R[k, k] = np.sqrt(np.sum(A[:, k] ** 2))
        A[:, k] /= R[k, k]
        for j in range(k + 1, A.shape[1]):
            R[k, j] = np.sum(A[:, k] * A[:, j])
            A[:, j] -= R[k, j] * A[:, k]


def test_columns_past_the_rank_of_a_matrix_may_differ_but_those_before_may_not(pool):
    random = np.random.default_rng(0).standard_normal
    A = random((400, 200)) @ random((200, 300))
    call, good = loaded(pool, orthogonalise, (A, np.zeros((300, 300))))
    reordered = binary_for(call, default_schedule(call.program, pool.target), pool)
    assert pool.timer.check(reordered, 60).status is Status.OK
    assert pool.timer.check(edited(good, "sqrt(", "1.000001 * sqrt("), 60).status is Status.WRONG


def test_drift_in_large_elements_does_not_excuse_small_ones():
    expected = np.array([1, 1, 1, 1e6])
    expectation = Expectation("A", expected, 1)
    expectation.allow_for(expected * 1.001)
    assert not expectation.mismatch(expected * 1.002)
    assert expectation.mismatch(expected + 0.1)


def test_a_jump_under_nudged_inputs_widens_nothing():
    expectation = Expectation("A", np.ones(3), 1)
    expectation.allow_for_nudge(np.array([2, 1, np.nan]))
    assert expectation.mismatch(np.ones(3) + 1e-13)
    expectation.allow_for_nudge(np.array([2, 1 + 1e-13, 1]))
    assert not expectation.mismatch(np.ones(3) + 1e-13)


def two_nests(x, y):
    for i in range(len(x)):
        x[i] += 1
    for j in range(len(y)):
        y[j] *= 2


def test_each_nest_has_its_own_share_of_the_time(pool):
    _, good = loaded(pool, two_nests, (random(9), random(7)))
    slow = edited(good, "timestamp(1);", "timestamp(1); int usleep(unsigned); usleep(50000);")
    measured = pool.timer.measure(slow, 1.0, 60)
    assert list(measured.nest_seconds) == ["i", "j"]
    assert 0 < measured.nest_seconds["i"] < 0.05 <= measured.nest_seconds["j"]


def test_a_workload_that_was_set_aside_is_the_reference_again(pool):
    _, first = loaded(pool, kernels.scale, kernels.pair())
    pool.timer.set_aside()
    _, second = loaded(pool, two_nests, (random(9), random(7)))
    assert pool.timer.check(second, 60).status is Status.OK
    pool.timer.take_back()
    assert pool.timer.check(first, 60).status is Status.OK
    assert pool.timer.check(edited(first, "j_ < 37LL", "j_ < 36LL"), 60).status is Status.WRONG
