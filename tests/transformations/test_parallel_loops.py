import numpy as np
import pytest

import autotune
from autotune.transformations import LoopTiling, LoopUnrolling, Multithreading, Vectorization
from tests import kernels
from tests.support import random, refused, scheduled


@pytest.mark.parametrize("chunk", [0, 3])
def test_a_map_on_threads_and_vectors(chunk):
    built = scheduled(
        kernels.scale, kernels.pair(), Multithreading("i", chunk), Vectorization("j", 4)
    )
    assert "omp parallel" in built.source
    assert "omp simd" in built.source


@pytest.mark.parametrize(
    "step", [Multithreading("i"), Vectorization("i", 16), LoopUnrolling("i", 4)], ids=str
)
@pytest.mark.parametrize("size", [1, 16, 103])
def test_reductions(step, size):
    scheduled(kernels.total, (random(size, dtype="float32"),), step)
    scheduled(kernels.total, (random(size, dtype="int8"),), step)


def test_an_empty_reduction_touches_nothing():
    scheduled(kernels.row_sums, (np.zeros(0), random(3, 0)), Vectorization("j", 4))


@pytest.mark.parametrize("bins", [7, 9000])
def test_threads_scatter_into_copies_of_their_own(bins):
    scheduled(
        kernels.scatter,
        (np.zeros(bins, np.int32), random(20000, dtype="int64") % 7),
        Multithreading("i"),
    )


def test_lanes_cannot_scatter():
    args = np.zeros(7), np.zeros(9, int)
    refused(kernels.scatter, args, Vectorization("i", 4), reason="not the same element")


@pytest.mark.parametrize("step", [Multithreading("i"), Vectorization("i", 4)], ids=str)
def test_a_recurrence_stays_sequential(step):
    refused(kernels.prefix_sum, (random(9),), step, reason=r"`x\[i - 1\]` is read after")


def test_threads_do_not_nest():
    refused(
        kernels.scale,
        kernels.pair(),
        Multithreading("i"),
        Multithreading("j"),
        reason="parallel already",
    )


def test_each_thread_has_its_own_large_temporary():
    def reverse_rows(A):
        for i in range(A.shape[0]):
            row = np.empty(A.shape[1])
            for j in range(A.shape[1]):
                row[j] = A[i, j]
            for j in range(A.shape[1]):
                A[i, j] = row[-1 - j]

    assert "*)allocate(" in scheduled(reverse_rows, (random(16, 3000),), Multithreading("i")).source


def test_a_fault_on_any_thread_or_lane_is_reported():
    def gather(out, x, order):
        for i in range(out.shape[0]):
            out[i] = x[order[i]]

    order = np.arange(64)
    steps = LoopTiling(("i",), (8,)), Multithreading("i.o"), Vectorization("i.i", 8)
    built = scheduled(gather, (np.zeros(64), random(64), order), *steps)
    order[-3] = 64
    with pytest.raises(autotune.AutotuneError, match="out of range"):
        built(np.zeros(64), random(64), order)
