"""From a set of iterations back to loops: isl derives the bounds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from autotune.ir.dtypes import INDEX
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import Expr, Op, Sym, can_fail, fold, op, operands_of, symbols
from autotune.ir.isl_context import IslSet
from autotune.ir.linear import Linear, inequalities, is_affine, linear
from autotune.ir.nodes import Body, Container, If, Loop, Statement
from autotune.ir.polyhedra import parameter_inequalities, points, without_parameters
from autotune.ir.simplify import non_negative, simplify, substitute
from autotune.ir.tree import guarded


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


@dataclass(frozen=True)
class Nest:
    """Loops without a body, and the conditions that their bounds could not express."""

    loops: tuple[Loop, ...]
    conditions: tuple[Expr, ...]

    def around(self, body: Body, private: tuple[Container, ...] = ()) -> Body:
        body = guarded(self.conditions, body)
        for loop in reversed(self.loops):
            body, private = (replace(loop, body=body, locals=private),), ()
        return body


def derive(
    names: Sequence[str],
    forms: Iterable[Linear],
    outer: Iterable[Statement],
    dropped: Sequence[str] = (),
) -> Nest:
    """Loops over `names`, in that order, that visit the points where all forms are non-negative.

    With `dropped` indices, they visit the points for which some value of those would do.
    """
    indices = {*names, *dropped}
    stand_ins: dict[Expr, Sym] = {}

    def is_convex(form: Linear) -> bool:
        return all(isinstance(a, Sym) or symbols(a).isdisjoint(indices) for a in form.terms)

    def convex_set(convex: Iterable[Linear]) -> IslSet:
        conditions = []
        for form in convex:
            terms: dict[Expr, int] = {
                a if isinstance(a, Sym) else stand_ins.setdefault(a, Sym(f"?{len(stand_ins)}")): c
                for a, c in form.terms.items()
            }
            conditions.append(op("le", 0, Linear(terms, form.constant).expr()))
        return points((), *conditions)

    def beyond(wanted: IslSet, known: IslSet) -> list[Linear]:
        atoms = {symbol.name: atom for atom, symbol in stand_ins.items()}
        pieces = wanted.remove_divs().gist(known).get_basic_sets()
        return parameter_inequalities(pieces[0], atoms) if pieces else [Linear({}, -1)]

    forms = list(forms)
    if any(can_fail(form.expr()) for form in forms):
        raise IllegalScheduleError("a loop bound may fail, so it must be evaluated where it is")
    domain = without_parameters(convex_set(filter(is_convex, forms)), dropped)
    known = convex_set(filter(is_convex, constraints(outer)))
    loops = []
    for depth, name in enumerate(names):
        shadow = without_parameters(domain, names[depth + 1 :])
        bounds = [form for form in beyond(shadow, known) if Sym(name) in form.terms]
        if shadow.intersect(known).is_empty():
            bounds = [linear(Sym(name)), linear(Sym(name)) * -1 - 1]
        loops.append(bounded_by(name, bounds))
        known = known.intersect(convex_set(bounds))
    irregular = [f for f in forms if not is_convex(f) and symbols(f.expr()).isdisjoint(dropped)]
    rest = [] if known.is_empty() else beyond(domain, known)
    return Nest(tuple(loops), tuple(non_negative(form) for form in rest + irregular))


def bounded_by(name: str, forms: Sequence[Linear]) -> Loop:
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
