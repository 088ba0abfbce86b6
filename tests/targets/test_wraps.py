"""Subscripts that wrap round, and the loops that scatter through them."""

import numpy as np
import pytest

import autotune
from autotune.ir.errors import OutOfRangeError
from autotune.transformations import LoopSinking, LoopTiling
from benchmarks.lattice_boltzmann import inputs, with_loops, with_rolls
from tests.support import assert_agrees, random, refused, scheduled

EXTREME = np.iinfo(np.int64)


def default(function, args):
    return autotune.build(function, args, target="cpu")


def shifted(out, x, shifts):
    n = len(x)
    for k in range(len(shifts)):
        for i in range(n):
            out[k, (i + shifts[k]) % n] = x[(i - shifts[k]) % n] + x[(i + 1) % n] * x[i - 3]


def rolled(out, x, shifts):
    for k in range(len(shifts)):
        out[k] = np.roll(np.roll(x, shifts[k]), -2) + np.roll(x, 5)[::-1] + np.roll(x[::-1], 7)


@pytest.mark.parametrize("function", [shifted, rolled])
def test_any_shift_runs_in_stretches(function):
    shifts = [0, 1, -1, 17, 36, 37, -37, 1000]
    # Sums that overflow wrap round in the middle of the row.
    shifts += [EXTREME.max - 9, EXTREME.min + 9, 2**62 - 9] * (function is shifted)
    args = np.zeros((len(shifts), 37)), random(37), np.array(shifts)
    built = default(function, args)
    assert "_shift" in built.source and "check_index" not in built.source
    assert_agrees(built, function, args)


def test_a_periodic_stencil_has_no_remainder_left_in_its_inner_loop():
    def smooth(out, A):
        n, m = A.shape
        for i in range(n):
            for j in range(m):
                out[i, j] = A[(i - 1) % n, j] + A[i, (j - 1) % m] + A[(i + 1) % n, (j + 1) % m]

    args = np.zeros((5, 21)), random(5, 21)
    built = default(smooth, args)
    (store,) = (line for line in built.source.splitlines() if "out_[" in line)
    assert "mod" not in store and "%" not in store
    assert_agrees(built, smooth, args)


def test_a_shift_that_the_loop_changes_is_read_in_each_iteration():
    def drifting(out, x, shift):
        for i in range(len(x)):
            out[i] = x[(i + shift[0]) % len(x)]
            shift[0] += 2

    args = np.zeros(40), random(40), np.array([3])
    assert_agrees(default(drifting, args), drifting, args)


def test_a_period_from_data_may_be_negative_or_too_long():
    def periodic(out, x, period):
        for i in range(len(out)):
            out[i] = x[(i + 3) % period[0]]

    built = default(periodic, (np.zeros(50), random(20), np.array([20], "int8")))
    for period in (20, 1, -7):
        assert_agrees(built, periodic, (np.zeros(50), random(20), np.array([period], "int8")))
    with pytest.raises(OutOfRangeError):
        built(np.zeros(50), random(20), np.array([21], "int8"))


def test_a_remainder_that_exceeds_the_axis_is_still_checked():
    def gathered(out, x, at):
        for i in range(len(out)):
            out[i] = x[(i + at[0]) % 21]

    with pytest.raises(OutOfRangeError):
        autotune.kernel(gathered, target="cpu")(np.zeros(50), random(20), np.array([1]))


def test_a_sequential_loop_sinks_only_if_its_stores_keep_their_order():
    def by_rows(out, x, at):
        for i in range(len(x)):
            value = x[i] + 1
            for k in range(3):
                out[k, at[k, i]] = value

    def into_one_row(out, x, at):
        for i in range(len(x)):
            value = x[i] + 1
            for k in range(3):
                out[0, at[k, i]] = value

    args = np.zeros((3, 4)), random(21), random(3, 21, dtype="int64") % 4
    steps = LoopTiling(("i",), (8,)), LoopSinking("i.i")
    scheduled(by_rows, args, *steps)
    refused(into_one_row, args, *steps, reason="inner loops: .* in an earlier iteration")


def test_scratch_arrays_become_private_unless_they_carry_something():
    def smoothed(out, x):
        window, carried = np.empty(3), np.zeros(3)
        for i in range(len(out)):
            for k in range(3):
                window[k] = x[(i + k) % len(x)]
            out[i] = window[0] * window[2] - window[1]
        for i in range(len(out)):
            for k in range(3):
                carried[k] += x[i] * k
            out[i] += carried[1] * carried[2]

    args = np.zeros(50), random(50)
    built = default(smoothed, args)
    assert str(built.schedule).count("ArrayPrivatization") == 1
    assert_agrees(built, smoothed, args)


@pytest.mark.parametrize("function", [with_rolls, with_loops])
def test_lattice_boltzmann(function):
    args = inputs(size=35, steps=2)
    built = default(function, args)
    assert "_shift" in built.source
    assert_agrees(built, function, args)


def offsets(x, out, starts, stride):
    for row in range(len(starts)):
        first = int(starts[row])
        for n in range(out.shape[1]):
            at = first + n * stride
            out[row, n] = x[at] + x[at - first]


def test_checks_are_left_out_only_where_both_ends_of_a_loop_pass():
    x, out = np.arange(100.0), np.zeros((3, 20))
    built = autotune.build(offsets, (x, out, np.array([0, 5, 61]), 2))
    assert built.source.count("for (long long n") > 1
    for starts in ([0, 5, 61], [-10, -100, 3]):
        assert_agrees(built, offsets, (x, out, np.array(starts), 2))
    for starts in ([0, 62, 0], [0, -101, 0], [0, 2**63 - 9, 0]):
        with pytest.raises(autotune.AutotuneError, match=r"out of range|64 bits"):
            built(x, out, np.array(starts), 2)
