"""Accumulators, packed operands, padded tiles and private temporaries."""

import numpy as np
import pytest

from autotune.transformations import (
    ArrayPrivatization,
    LocalAccumulation,
    LoopFusion,
    LoopInterchange,
    LoopTiling,
    LoopUnrolling,
    Packing,
    TilePadding,
    Vectorization,
)
from tests import kernels
from tests.support import program_of, random, refused, scheduled

TILES = (
    LoopInterchange(("i", "j", "k")),
    LoopTiling(("i", "j"), (3, 8)),
    LoopInterchange(("k", "i.i", "j.i")),
    Vectorization("j.i", 8),
    LoopUnrolling("i.i", 3),
)
PACKED = (*TILES, LocalAccumulation("k"), Packing("i.o", "j.i"), Packing("j.o", "i.i"))


@pytest.mark.parametrize("shape", [(12, 16, 5), (13, 19, 11), (1, 2, 1)])
def test_a_register_tile(shape):
    built = scheduled(
        kernels.multiply, kernels.triple(*shape), *PACKED, TilePadding("i.i"), TilePadding("j.i")
    )
    assert "vector_size" in built.source


def test_infinities_in_the_padding_do_not_leak():
    C, A, B = kernels.triple()
    A[-1, 0], B[0, -1] = np.inf, -np.inf
    scheduled(kernels.multiply, (C, A, B), *PACKED, TilePadding("i.i"), TilePadding("j.i"))


def test_padding_needs_buffers():
    refused(
        kernels.multiply, kernels.triple(), *TILES, TilePadding("j.i"), reason="more than packed"
    )


def test_padding_must_not_add_terms():
    def upper(C, A, B):
        for i in range(C.shape[0]):
            for j in range(C.shape[1]):
                for k in range(i, A.shape[1]):
                    C[i, j] += A[i, k] * B[k, j]

    scheduled(upper, kernels.triple(), *PACKED, TilePadding("j.i"))
    refused(upper, kernels.triple(), *PACKED, TilePadding("i.i"), reason="would change the result")


def test_what_the_loop_writes_is_not_packed():
    def in_place(A):
        for t in range(2):
            for i in range(A.shape[0]):
                for j in range(A.shape[1]):
                    A[i, j] = A[0, j] + t

    refused(in_place, (random(4, 4),), Packing("t", "i"), reason="reuses nothing")


def test_an_accumulator_that_is_read_stays_in_memory():
    def feedback(y, x):
        for i in range(x.shape[0]):
            y[0] += x[i] * y[0]

    refused(
        feedback, (np.ones(1), random(5)), LocalAccumulation("i"), reason="is (read|updated) after"
    )


def test_a_fused_temporary_becomes_a_scalar():
    def chain(z, x, lag):
        t = np.zeros_like(x)
        for i in range(1, x.shape[0]):
            t[i] = x[i] + 1
        for j in range(1, x.shape[0]):
            z[j] = t[j] * t[j - lag]

    def direct(z, x):
        t = np.empty_like(x)
        for i in range(x.shape[0]):
            t[i] = x[i] + 1
        for j in range(x.shape[0]):
            z[j] = t[j] * t[j]

    steps = LoopFusion("i", "j"), ArrayPrivatization("i", "t")
    args = np.zeros(9), random(9)
    scheduled(direct, args, *steps)
    assert program_of(direct, args, *steps).containers["t"].shape == ()
    refused(chain, (*args, 1), ArrayPrivatization("i", "t"), reason="used outside")
