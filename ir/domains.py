"""Iteration domains as linear inequalities: each form in a list is non-negative."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from autotune.ir.dtypes import INDEX
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import Expr, Op, Sym, fold, op, operands_of
from autotune.ir.linear import Linear, inequalities, is_affine, linear
from autotune.ir.nodes import If, Loop, Statement
from autotune.ir.simplify import simplify, substitute


def constraints(steps: Iterable[Statement]) -> list[Linear]:
    """The forms that loop bounds and affine guards keep non-negative."""
    forms: list[Linear] = []
    for step in steps:
        if isinstance(step, Loop):
            index = linear(Sym(step.name))
            forms += [index - linear(step.start), linear(step.stop) - index - 1]
        elif isinstance(step, If):
            for test in operands_of("and", step.condition):
                forms += _as_forms(test)
    return [simple for form in forms for simple in inequalities(form)]


def _as_forms(test: Expr) -> list[Linear]:
    negated = isinstance(test, Op) and test.op == "not"
    inner = test.args[0] if negated else test
    if isinstance(inner, Op) and is_affine(inner) and inner.args[0].dtype == INDEX:
        gap = linear(inner.args[1]) - linear(inner.args[0]) - (inner.op == "lt")
        if inner.op in ("lt", "le"):
            return [gap * -1 - 1 if negated else gap]
        if (inner.op == "eq") != negated:
            return [gap, gap * -1]
    return []


def substituted(forms: Iterable[Linear], values: Mapping[str, Expr]) -> list[Linear]:
    changed = (linear(simplify(substitute(form.expr(), values))) for form in forms)
    return [simple for form in changed for simple in inequalities(form)]


def bounded_by(name: str, forms: Sequence[Linear]) -> Loop:
    """A loop without a body, whose bounds are these forms solved for its index."""
    starts: list[Expr] = []
    stops: list[Expr] = []
    for form in forms:
        factor, rest = form.terms[Sym(name)], form.without(Sym(name))
        if factor > 0:
            starts.append(op("floordiv", (rest * -1 + factor - 1).expr(), factor))
        else:
            stops.append(op("floordiv", (rest - factor).expr(), -factor))
    if not starts or not stops:
        raise IllegalScheduleError(f"the bounds of loop `{name}` are not affine in the others")
    return Loop(name, simplify(fold("max", starts)), simplify(fold("min", stops)), ())
