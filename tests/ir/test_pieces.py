"""isl's scheduler proposes an order only for nests that can be tiled in it."""

import numpy as np
import pytest

from autotune.ir.dependences import context
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.pieces import pieces_of, proposed_times
from tests.support import program_of


def unrelated(x, y, n):
    for _ in range(1):
        for i in range(n):
            x[0] = x[0] / 2 + i
        for j in range(n):
            y[0] = y[0] / 2 + j


def with_an_empty_loop(x, y, n):
    for i in range(n):
        x[i + 1] = x[i] / 2
        for j in range(i):
            for k in range(i, j):
                y[k] = x[j]


def shifted_by_a_size(x, y, n):
    for _ in range(n):
        for i in range(n):
            x[i] = y[i] / 2
        for j in range(n, 2 * n):
            y[j - n] = x[j - n] + 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (unrelated, "cannot be tiled together"),
        (with_an_empty_loop, "a part of it never runs"),
        (shifted_by_a_size, "depends on the sizes"),
    ],
)
def test_no_order_is_proposed(function, reason):
    program = program_of(function, (np.zeros(10), np.zeros(10), 4))
    with pytest.raises(IllegalScheduleError, match=reason):
        proposed_times(pieces_of(program.body[-1]), context(program, ()))
