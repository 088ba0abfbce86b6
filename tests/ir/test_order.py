"""Steps that prove nothing: the verifier must tell the harmless from those that break a dependence."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import autotune
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import Sym, op
from autotune.ir.nodes import Assign
from autotune.ir.simplify import substitute
from autotune.ir.tree import locate, map_statements, substitute_in, with_replaced
from autotune.transformations import (
    GpuOffload,
    LoopFusion,
    LoopInterchange,
    LoopTiling,
    Schedule,
    Transformation,
)
from autotune.transformations.base import LoopName
from autotune.transformations.schedule import _outcome
from tests import kernels
from tests.support import random, refused, scheduled, text_of


@dataclass(frozen=True)
class Reversed(Transformation):
    """`how` it rewrites the body: with our helper, field by field, or as new statements."""

    loop: LoopName
    how: str = "helper"

    def apply(self, program):
        loop, _ = locate(program, self.loop)
        values = {
            loop.name: op("sub", op("add", loop.start, op("sub", loop.stop, 1)), Sym(loop.name))
        }

        def by_hand(s):
            if not isinstance(s, Assign):
                return [s]
            target, value = substitute(s.target, values), substitute(s.value, values)
            new = Assign(target, value, s.combine)
            return [new if self.how == "new" else replace(s, target=target, value=value)]

        body = (
            substitute_in(loop.body, values)
            if self.how == "helper"
            else map_statements(loop.body, by_hand)
        )
        return with_replaced(program, loop, replace(loop, body=body))


@dataclass(frozen=True)
class Swapped(Transformation):
    loop: LoopName

    def apply(self, program):
        outer, _ = locate(program, self.loop)
        (inner,) = outer.body
        return with_replaced(
            program, outer, replace(inner, body=(replace(outer, body=inner.body),))
        )


@dataclass(frozen=True)
class LastFirst(Transformation):
    loop: LoopName

    def apply(self, program):
        loop, _ = locate(program, self.loop)
        return with_replaced(program, loop, replace(loop, body=loop.body[::-1]))


@dataclass(frozen=True)
class Fissioned(Transformation):
    loop: LoopName

    def apply(self, program):
        loop, _ = locate(program, self.loop)
        name = f"{loop.name}.2"
        second = replace(loop, name=name, body=substitute_in(loop.body[1:], {loop.name: Sym(name)}))
        return with_replaced(program, loop, replace(loop, body=loop.body[:1]), second)


@dataclass(frozen=True)
class Shifted(Transformation):
    loop: LoopName

    def apply(self, program):
        loop, _ = locate(program, self.loop)
        values = {loop.name: op("sub", Sym(loop.name), 3)}
        body = tuple(
            replace(s, target=substitute(s.target, values), value=substitute(s.value, values))
            for s in loop.body
        )
        return with_replaced(
            program,
            loop,
            replace(loop, start=op("add", loop.start, 3), stop=op("add", loop.stop, 3), body=body),
        )


@dataclass(frozen=True)
class FirstMovedOut(Transformation):
    loop: LoopName
    down: bool

    def apply(self, program):
        loop, _ = locate(program, self.loop)
        parts = loop.body[0], replace(loop, body=loop.body[1:])
        return with_replaced(program, loop, *parts[:: -1 if self.down else 1])


def chained(x, y):
    for i in range(1, len(x)):
        x[i] = y[i - 1] / 2
        y[i] = x[i] - 1 / 3


def apart(x, y):
    for i in range(len(x)):
        x[i] = x[i] / 2
        y[i] = y[i] / 3


def under_a_condition(x, y):
    for i in range(1, len(x)):
        if x[i - 1] > 1:
            y[i] = 2
        x[i] = 0


def sparse_rows(x, starts):
    for row in range(len(starts) - 1):
        for i in range(starts[row], starts[row + 1]):
            x[0] = x[0] / 2 + i


def over_time(x, y):
    for t in range(3):
        for i in range(1, len(x) - 1):
            y[i] = x[i - 1] + x[i + 1]
        for j in range(len(x)):
            x[j] = y[j] / (t + 2)


def guarded_by_itself(x):
    for i in range(1, len(x)):
        if x[i - 1] > 0.1:
            x[i] = 0


def catching_up(x):
    for i in range(1, len(x)):
        while x[i] < x[i - 1] + 3:
            x[i] += 1


def on_a_temporary(x):
    t = x.copy()
    for k in range(1, 4):
        t[2 * k] = t[2 * k - 2] / 2 + k
    x[:] = t


def along_diagonals(x):
    for i in range(3):
        for j in range(1, 5):
            x[i + j] = x[i + j - 1] / 2


def partly_indexed(x, y):
    for i in range(len(x)):
        y[0] = y[0] / 2 + i
        y[1] = y[0] / 3


def invariant(x, y):
    for i in range(len(x)):
        y[0] = 5.0
        x[i] = x[i] / 2 + y[0]


def feedback(x, y):
    for i in range(len(x)):
        y[0] = x[0] / 3
        x[0] = y[0] / 2 - i


def until_full(x):
    total = 0.0
    for i in range(len(x)):
        if total < 3:
            total += x[i]
    return total


PAIR = random(9), random(9, seed=1)
BROKEN = {
    "a condition on what it guards": (guarded_by_itself, (random(9),), Reversed("i")),
    "the condition of a while loop": (catching_up, (random(9),), Reversed("i")),
    "by hand on a temporary": (on_a_temporary, (random(9),), Reversed("k", "fields")),
    "by hand in a sum of indices": (along_diagonals, (random(9),), Reversed("j", "new")),
    "hoisting what the loop changes": (feedback, PAIR, FirstMovedOut("i", False)),
    "by hand under a condition": (until_full, (random(9),), Reversed("i", "new")),
    "sinking": (invariant, PAIR, FirstMovedOut("i", True)),
    "reversal": (kernels.prefix_sum, (random(9),), Reversed("i")),
    "reversal field by field": (kernels.prefix_sum, (random(9),), Reversed("i", "fields")),
    "reversal by new statements": (kernels.prefix_sum, (random(9),), Reversed("i", "new")),
    "reversal within a tile": (
        kernels.prefix_sum,
        (random(9),),
        LoopTiling(("i",), (3,)),
        Reversed("i.i"),
    ),
    "reversal of a condition": (under_a_condition, PAIR, Reversed("i")),
    "reversal between bounds from data": (
        sparse_rows,
        (random(1), np.array([0, 3, 7])),
        Reversed("i"),
    ),
    "reversal of time": (over_time, PAIR, Reversed("t")),
    "interchange": (kernels.skewed, (random(9, 9),), Swapped("i")),
    "statements": (chained, PAIR, LastFirst("i")),
    "nests": (over_time, PAIR, LastFirst("t")),
    "distribution": (chained, PAIR, Fissioned("i")),
}
HARMLESS = {
    "shifting by hand": (partly_indexed, PAIR, Shifted("i")),
    "hoisting": (invariant, PAIR, FirstMovedOut("i", False)),
    "reversal": (kernels.skewed, (random(9, 9),), Reversed("j")),
    "reversal field by field": (kernels.skewed, (random(9, 9),), Reversed("j", "fields")),
    "reversal by new statements": (kernels.skewed, (random(9, 9),), Reversed("j", "new")),
    "reversal twice over": (kernels.scale, kernels.pair(), Reversed("i"), Reversed("i", "new")),
    "reversal of a sum": (kernels.total, (random(9),), Reversed("i")),
    "reversal within a step of time": (over_time, PAIR, Reversed("i", "new")),
    "interchange": (kernels.multiply, kernels.triple(), Swapped("i"), LoopTiling(("i",), (4,))),
    "statements": (apart, PAIR, LastFirst("i")),
    "distribution": (apart, PAIR, Fissioned("i")),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_step_that_breaks_a_dependence_is_refused(case):
    refused(*BROKEN[case], reason="a dependence is broken: as written, `.*` is")


@pytest.mark.parametrize("case", HARMLESS)
def test_a_step_that_keeps_them_runs(case):
    scheduled(*HARMLESS[case])


def test_a_guard_that_fusion_adds_keeps_a_condition_from_being_read():
    def f(x, y):
        for i in range(1, 9):
            x[i - 1] = y[i] / 2
        for j in range(8, 9):
            if x[j] > 0:
                y[j] = 0

    assert "and 0.0 < x[i]" in text_of(f, PAIR, LoopFusion("i", "j"))
    scheduled(f, PAIR, LoopFusion("i", "j"))


def test_a_step_of_the_users_may_follow_an_offload():
    def three(x, y, z):
        for i in range(len(x)):
            x[i] = x[i] / 2
        for j in range(len(y)):
            y[j] = y[j] / 3
        for k in range(len(z)):
            z[k] = z[k] / 5

    steps = LoopTiling(("i",), (4,)), GpuOffload("j"), Reversed("k")
    scheduled(three, (*PAIR, random(5)), *steps, target="cuda")


def test_the_reason_names_the_step_and_both_accesses():
    with pytest.raises(IllegalScheduleError) as caught:
        autotune.build(
            kernels.skewed, (random(9, 9),), target="cpu", schedule=Schedule((Swapped("i"),))
        )
    assert str(caught.value) == (
        "step 1, Swapped(i): a dependence is broken: as written, `A[i - 1, j + 1]` is read after "
        "`A[i, j]` is written, and the new order turns that around"
    )


def test_our_own_steps_are_not_trusted_either(monkeypatch, request):
    request.addfinalizer(_outcome.cache_clear)
    _outcome.cache_clear()
    monkeypatch.setattr("autotune.transformations.bands.broken_dependence", lambda *_: None)
    for step in (LoopInterchange(("j", "i")), LoopTiling(("i", "j"), (4, 4))):
        refused(kernels.skewed, (random(11, 11),), step, reason="a dependence is broken")
