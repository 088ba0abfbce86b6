"""Tiling, interchange, distribution and fusion: the four that share one proof."""

import numpy as np
import pytest

from autotune.transformations import (
    LoopDistribution,
    LoopFusion,
    LoopInterchange,
    LoopTiling,
)
from tests import kernels
from tests.support import random, refused, scheduled, text_of


def lower_triangle(A):
    for i in range(A.shape[0]):
        for j in range(i + 1):
            A[i, j] += i - j


@pytest.mark.parametrize("sizes", [(1, 1, 1), (4, 3, 5), (64, 64, 64)])
def test_tiles_of_any_size(sizes):
    scheduled(kernels.multiply, kernels.triple(), LoopTiling(("i", "j", "k"), sizes))


def test_triangular_bounds_are_derived():
    args = (random(11, 11),)
    scheduled(lower_triangle, args, LoopTiling(("i", "j"), (4, 3)), LoopInterchange(("j.o", "i.o")))
    assert text_of(lower_triangle, args, LoopInterchange(("j", "i"))) == (
        "for j in range(0, A.shape[0]):\n"
        "  for i in range(j, A.shape[0]):\n"
        "    A[i, j] = A[i, j] + float64(i - j)\n"
    )


def test_a_dependence_forbids_interchange_and_tiling():
    args = (random(6, 6),)
    reason = r"`A\[i - 1, j \+ 1\]` is read after `A\[i, j\]` is written"
    refused(
        kernels.skewed,
        args,
        LoopInterchange(("j", "i")),
        reason=f"{reason}: loop `j` cannot go outside `i`",
    )
    refused(kernels.skewed, args, LoopTiling(("i", "j"), (2, 2)), reason=reason)
    scheduled(kernels.skewed, args, LoopTiling(("j",), (2,)))


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (LoopTiling(("i",), (0,)), "between 1 and"),
        (LoopTiling(("i", "k"), (4,)), "one tile size"),
        (LoopTiling(("i", "j"), (4, 4)), "not directly inside"),
        (LoopInterchange(("i", "i")), "named twice"),
        (LoopInterchange(("ii", "k")), "unknown loop `ii`: did you mean `i`"),
    ],
)
def test_malformed_steps(step, reason):
    refused(kernels.multiply, kernels.triple(), step, reason=f"step 2, .*{reason}")


def test_distribution_orders_the_pieces_by_their_dependences():
    def lagging(x, y):
        for i in range(1, x.shape[0]):
            y[i] = x[i - 1] * 2
            x[i] = i

    args = random(9), random(9)
    scheduled(lagging, args, LoopDistribution("i"))
    assert (
        text_of(lagging, args, LoopDistribution("i")).splitlines()[1] == "  x[i.1] = float64(i.1)"
    )


def test_a_cycle_cannot_be_distributed():
    def coupled(x, y):
        for i in range(1, x.shape[0]):
            y[i] = x[i - 1] * 2
            x[i] = y[i] + 1

    refused(
        coupled, (random(9), random(9)), LoopDistribution("i"), reason=r"`x\[i - 1\]` is read after"
    )


def test_fusion_needs_a_shift_when_the_consumer_looks_ahead():
    def smooth(z, y, x):
        for i in range(x.shape[0]):
            y[i] = x[i] * 2
        for j in range(1, x.shape[0] - 1):
            z[j] = y[j - 1] + y[j + 1]

    args = np.zeros(12), np.zeros(12), random(12)
    refused(smooth, args, LoopFusion("i", "j"), reason=r"`y\[j \+ 1\]` is read after")
    scheduled(smooth, args, LoopFusion("i", "j", shift=1))


def test_a_reduction_is_not_fused_with_a_consumer_that_overwrites_its_input():
    def normalise(x):
        total = 0.0
        for i in range(x.shape[0]):
            total += x[i]
        for j in range(x.shape[0]):
            x[j] /= total

    refused(
        normalise, (random(9),), LoopFusion("i", "j"), reason="`total` is read after it is updated"
    )
