"""Loop bounds in code for any size."""

import pytest

import autotune
from autotune.ir.expr import operands_of
from autotune.ir.nodes import Loop
from autotune.ir.tree import find_all
from autotune.kernels.api import prepare
from autotune.kernels.variants import for_any_size
from autotune.targets.lowering import lower
from autotune.targets.machine import host
from autotune.transformations import Schedule
from tests.support import assert_agrees, random


def implied(A):
    n = len(A)
    for k in range(n):
        for i in range(k + 1):
            for j in range(max(i, k), min(n, k + 1)):
                A[i] += A[j]


def one_past(A):
    n = len(A)
    for k in range(n):
        for i in range(k + 2):
            for j in range(max(i, k), min(n, k + 2)):
                A[j] += i


def read_from_memory(A):
    for k in range(int(A[0])):
        A[0] = 1
        for j in range(min(int(A[0]), k + 1)):
            A[j + 1] += 1


@pytest.mark.parametrize(("function", "kept"), [(implied, 2), (one_past, 4)])
def test_only_what_the_outer_loops_imply_is_dropped(function, kept):
    program = prepare(autotune.kernel(function), (random(9),))[1].program
    lowered = lower(Schedule().replay(for_any_size(program)), host())
    loop = find_all(lowered.body, Loop)[-1]
    assert len(operands_of("max", loop.start) + operands_of("min", loop.stop)) == kept


@pytest.mark.parametrize("function", [implied, one_past, read_from_memory])
def test_every_size_gets_its_iterations(function):
    kernel = autotune.kernel(function, target="cpu")
    for size in (9, 4, 5, 6, 2, 13):
        assert_agrees(kernel, function, (random(size) + 3,))
