"""isl's limits and lock. The time limit relies on islpy's internals, so nothing of that is mocked."""

import ctypes
import time

import islpy as isl
import pytest

import autotune
from autotune.cli import main
from autotune.ir import isl_context
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.isl_context import limited, parse_set
from autotune.ir.polyhedra import Formula
from tests.support import random


def test_the_pointer_that_we_read_is_that_of_our_context():
    read = ctypes.CDLL(isl._isl.__file__).isl_ctx_get_max_operations
    with limited(123_456):
        assert read(ctypes.c_void_p(isl_context._abort_event().argument)) == 123_456


def endless():
    points, began = (
        parse_set("{ [a, b] : 0 <= a, b < 99 and (a + 2b) mod 7 = 1 }"),
        time.monotonic(),
    )
    while time.monotonic() < began + 60:
        points.lexmin().is_empty()


def endless_reading():
    """Here islpy does not raise its own error, but a TypeError."""
    count, began = parse_set("{ [a] : 0 <= a < 9 }").count_val(), time.monotonic()
    while time.monotonic() < began + 60:
        count.to_python()


@pytest.mark.parametrize("work", [endless, endless_reading])
@pytest.mark.parametrize(
    ("limits", "reason"), [((10_000,), "too intricate to analyse$"), ((0, 0.2), "within the limit")]
)
def test_a_limit_stops_isl_and_leaves_it_usable(limits, reason, work):
    with pytest.raises(IllegalScheduleError, match=reason), limited(*limits):
        work()
    assert parse_set("{ [a] : 0 <= a < 5 }").count_val().to_python() == 5
    assert isl.DEFAULT_CONTEXT.get_max_operations() == 0


def test_an_error_within_the_limits_is_not_blamed_on_them():
    with pytest.raises(isl.Error, match="syntax"), limited(10_000, 60):
        parse_set("{ [a] : a < }")


def test_isl_is_entered_only_under_its_lock(monkeypatch):
    def sweeps(A, y):
        for _t in range(9):
            for i in range(1, A.shape[0]):
                for j in range(1, A.shape[1]):
                    A[i, j] = (A[i - 1, j] + A[i, j - 1]) / 7
        y[1:] = y[:-1]
        y[1:] = 0
        return y[: len(A)] @ A

    text, held = Formula.text, set()
    monkeypatch.setattr(
        Formula, "text", lambda *a: held.add(isl_context._LOCK._is_owned()) or text(*a)
    )
    args = random(41, 43), random(41)
    autotune.tune(sweeps, args, target="cpu", trials=2)
    autotune.sample(sweeps, args, target="cuda", count=4, blas=True, seed=0)
    monkeypatch.setattr(
        "sys.argv", ["autotune", "explain", "examples/stencil.py", "--size", "N=33"]
    )
    with pytest.raises(SystemExit):
        main()
    assert held == {True}
