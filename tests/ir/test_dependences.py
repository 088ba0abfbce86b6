import numpy as np
import pytest

from autotune.ir.dependences import classify
from autotune.ir.nodes import Loop
from autotune.ir.tree import walk_paths
from autotune.transformations import Normalization
from tests import kernels
from tests.support import program_of, random


def evens_from_odds(x):
    for i in range(x.shape[0] // 2):
        x[2 * i] = x[2 * i + 1]


def mirror_triangle(A):
    for i in range(A.shape[0]):
        for j in range(i):
            A[i, j] = A[j, i]


def substitution(x, L):
    for i in range(x.shape[0]):
        for j in range(i):
            x[i] -= L[i, j] * x[j]


def permute(out, order):
    for i in range(order.shape[0]):
        out[order[i]] = i


def running_total(out, x):
    total = 0.0
    for i in range(x.shape[0]):
        total += x[i]
        out[i] = total


def count_large(x):
    count = 0
    for i in range(x.shape[0]):
        if x[i] > 1:
            count += 1
    return count


def along_diagonals(out, A):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            out[i + j] = A[i, j]


def in_pairs(out, x):
    for i in range(x.shape[0]):
        out[i // 2] = x[i]


@pytest.mark.parametrize(
    ("function", "args", "expected"),
    [
        (kernels.multiply, kernels.triple(), {"i": "map", "k": "reduce", "j": "map"}),
        (kernels.skewed, (random(5, 5),), {"i": "for", "j": "map"}),
        (kernels.prefix_sum, (random(5),), {"i": "for"}),
        (kernels.scatter, (np.zeros(3), np.zeros(5, int)), {"i": "reduce"}),
        (evens_from_odds, (random(8),), {"i": "map"}),
        (mirror_triangle, (random(5, 5),), {"i": "map", "j": "map"}),
        (substitution, (random(5), random(5, 5)), {"i": "for", "j": "reduce"}),
        (permute, (random(5), np.arange(5)), {"i": "for"}),
        (running_total, (random(5), random(5)), {"i": "for"}),
        (along_diagonals, (random(9), random(5, 5)), {"i": "for", "j": "map"}),
        (in_pairs, (random(5), random(5)), {"i": "for"}),
        (count_large, (random(5),), {"i": "reduce"}),
    ],
)
def test_kinds_of_loops(function, args, expected):
    program = program_of(function, args, Normalization())
    loops = [(s, path) for s, path in walk_paths(program.body) if isinstance(s, Loop)]
    assert {loop.name: classify(program, loop, path).kind for loop, path in loops} == expected
