"""Code that was written for Numba."""

import numpy as np
import pytest

import autotune
from tests.support import assert_agrees, random

numba = pytest.importorskip("numba")


@numba.njit(inline="always")
def gap(a, b):
    return (a - b) ** 2


@numba.vectorize(["float64(float64)"])
def ramp(x):
    if x < 1:
        return 0
    return x


@numba.njit(parallel=True, fastmath=True)
def row_errors(x, y):
    out = np.zeros(x.shape[0], dtype=np.float32)
    for i in numba.prange(x.shape[0]):
        for j in range(x.shape[1]):
            out[i] += numba.float32(gap(x[i, j], y[j]))
    return ramp(out)


@numba.njit(parallel=True)
def not_parallel(x):
    for i in numba.prange(1, len(x)):
        x[i] += x[i - 1]


def test_it_runs_unchanged():
    assert_agrees(autotune.kernel(row_errors), row_errors.py_func, (random(9, 4), random(4)))


def test_prange_is_not_taken_on_trust():
    args = (random(100_000),)
    for schedule in autotune.sample(not_parallel, args, count=3, seed=0):
        assert_agrees(
            autotune.build(not_parallel, args, schedule=schedule), not_parallel.py_func, args
        )
