"""IR expressions as isl sets. What isl cannot state exactly is over-approximated."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from autotune.ir.dtypes import INDEX
from autotune.ir.expr import Check, Const, Expr, Op, Sym, op, symbols
from autotune.ir.isl_context import IslMap, IslSet, islpy, parse_map, parse_set
from autotune.ir.linear import Linear, inequalities, is_affine, linear
from autotune.ir.nodes import If, Loop, Statement, While

_NAME = re.compile(r"\b[ve][0-9a-f]+\b")


def isl_name(name: str) -> str:
    return "v" + name.encode().hex()


def ir_name(name: str) -> str:
    return bytes.fromhex(name[1:]).decode()


class Formula:
    """A conjunction of constraints, built up as isl text.

    Symbols that are neither dimensions nor `hidden` become parameters. `exact` turns false once
    something had to be left unconstrained.
    """

    def __init__(self) -> None:
        self.exact = True
        self._clauses: list[str] = []
        self._names: dict[str, None] = {}
        self._hidden: list[str] = []
        # Each `select` is stated once, since isl multiplies out all their cases.
        self._choices: dict[Expr, str] = {}

    @property
    def parameters(self) -> list[str]:
        return [ir_name(name) for name in self._names if name not in self._hidden]

    def require(self, condition: Expr) -> None:
        alone = _alone(condition)
        if alone._hidden:  # the unknowns that it needs are numbered within one formula
            self._clauses.append(self._condition(condition, True))
            return
        self._clauses += alone._clauses
        self._names |= alone._names
        self.exact &= alone.exact

    def enter(self, steps: Iterable[Statement], hide: bool = False) -> None:
        """Constrain to the points at which the inside of these statements runs."""
        for step in steps:
            if isinstance(step, Loop):
                self.require(_within(step.name, step.start, step.stop))
                if hide:
                    self.hide(step.name)
            elif isinstance(step, If):
                self.require(step.condition)
            elif isinstance(step, While):
                self.exact = False

    def hide(self, name: str) -> None:
        self._hidden.append(isl_name(name))

    def assume(self, assumptions: Iterable[Expr]) -> None:
        """Add those assumptions that speak only of symbols already in use."""
        for assumption in assumptions:
            if is_affine(assumption) and all(
                isl_name(n) in self._names for n in symbols(assumption)
            ):
                self.require(assumption)

    def set(self, coordinates: Sequence[Expr] = ()) -> IslSet:
        return parse_set(self.text(coordinates))

    def map(self, source: Sequence[Expr], target: Sequence[Expr]) -> IslMap:
        return parse_map(self.text(source, target))

    def text(self, *tuples: Sequence[Expr]) -> str:
        """Hidden names are numbered, so that nests which differ only in names share all results."""
        spaces, links = [], []
        for side, coordinates in zip("st", tuples, strict=False):
            dims = [f"{side}{n}" for n in range(len(coordinates))]
            spaces.append(f"[{', '.join(dims)}]")
            links += [
                f"{d} = {self._sum(linear(e))}" for d, e in zip(dims, coordinates, strict=True)
            ]
        body = " and ".join(self._clauses + links) or "0 = 0"
        if self._hidden:
            numbered = {name: f"h{n}" for n, name in enumerate(self._hidden)}
            body = _NAME.sub(lambda name: numbered.get(name[0], name[0]), body)
            body = f"exists ({', '.join(numbered.values())} : {body})"
        params = ", ".join(map(isl_name, self.parameters))
        return f"[{params}] -> {{ {' -> '.join(spaces)} : {body} }}"

    def _fresh(self) -> str:
        self._hidden.append(f"e{len(self._hidden)}")
        return self._hidden[-1]

    def _sum(self, form: Linear) -> str:
        terms = [f"{c}*{self._atom(atom)}" for atom, c in form.terms.items()]
        return " + ".join([*terms, str(form.constant)])

    def _atom(self, atom: Expr) -> str:
        if isinstance(atom, Sym):
            self._names[isl_name(atom.name)] = None
            return isl_name(atom.name)
        if isinstance(atom, Check) and atom.op == "index" and all(map(is_affine, atom.args)):
            # Where it is not this, the call raises, and what it computed no longer matters.
            value, size = atom.args
            self.exact = False
            return self._atom(op("select", op("lt", value, 0), op("add", value, size), value))
        if atom.dtype == INDEX and is_affine(atom):
            match atom:
                case Op("floordiv", (value, Const(divisor))):
                    return f"floor(({self._sum(linear(value))})/{divisor})"
                case Op("mod", (value, Const(divisor))):
                    return f"(({self._sum(linear(value))}) mod {divisor})"
                case Op("min" | "max", (left, right)):
                    return f"{atom.op}({self._sum(linear(left))}, {self._sum(linear(right))})"
                case Op("select") if atom in self._choices:
                    return self._choices[atom]
                case Op("select", (condition, then, otherwise)):
                    chosen = self._choices[atom] = self._fresh()
                    arms = [
                        f"({self._condition(condition, holds)} and {chosen} = {self._sum(linear(e))})"
                        for holds, e in ((True, then), (False, otherwise))
                    ]
                    self._clauses.append(f"({' or '.join(arms)})")
                    return chosen
        self.exact = False
        return self._fresh()

    def _condition(self, condition: Expr, holds: bool) -> str:
        match condition:
            case Const(value):
                return "0 = 0" if bool(value) == holds else "0 = 1"
            case Op("not", (inner,)):
                return self._condition(inner, not holds)
            case Op("and" | "or", args):
                word = " and " if (condition.op == "and") == holds else " or "
                return f"({word.join(self._condition(arg, holds) for arg in args)})"
            case Op("lt" | "le", (left, right)) if left.dtype == INDEX:
                gap = linear(right) - linear(left) - (condition.op == "lt")
                forms = inequalities(gap if holds else gap * -1 - 1)
                return f"({' and '.join(self._inequality(form) for form in forms)})"
            case Op("eq" | "ne", (left, right)) if is_affine(condition):
                sign = "=" if (condition.op == "eq") == holds else "!="
                return f"{self._sum(linear(left) - linear(right))} {sign} 0"
        self.exact = False
        return "0 = 0"

    def _inequality(self, form: Linear) -> str:
        if all(map(is_affine, form.terms)):
            return f"{self._sum(form)} >= 0"
        self.exact = False
        return "0 = 0"


@lru_cache(maxsize=16384)
def _within(index: str, start: Expr, stop: Expr) -> Expr:
    return op("and", op("le", start, Sym(index)), op("lt", Sym(index), stop))


@lru_cache(maxsize=16384)
def _alone(condition: Expr) -> Formula:
    """Remembered, since the same loop bounds enter nearly every formula about a nest."""
    formula = Formula()
    formula._clauses.append(formula._condition(condition, True))
    return formula


def points(
    path: Iterable[Statement], *conditions: Expr, assumptions: Iterable[Expr] = ()
) -> IslSet:
    """The values of sizes and loop indices at which a path may be reached with the conditions."""
    formula = Formula()
    formula.enter(path)
    for condition in conditions:
        formula.require(condition)
    formula.assume(assumptions)
    return formula.set().params()


def at_sizes(isl_object: Any, sizes: Mapping[str, int]) -> Any:
    """A set or map with the sizes in place of its parameters."""
    isl = islpy()
    for name, size in sizes.items():
        if (position := isl_object.find_dim_by_name(isl.dim_type.param, isl_name(name))) >= 0:
            isl_object = isl_object.fix_val(isl.dim_type.param, position, size)
            isl_object = isl_object.project_out(isl.dim_type.param, position, 1)
    return isl_object


def parameter_inequalities(convex: Any) -> list[Linear]:
    """The forms that a convex set of parameters keeps non-negative. Strides are forgotten."""
    forms = []
    for constraint in convex.remove_divs().get_constraints():
        named = {n: v.to_python() for n, v in constraint.get_coefficients_by_name().items()}
        constant = named.pop(1, 0)
        terms: dict[Expr, int] = {Sym(ir_name(n)): c for n, c in named.items()}
        forms.append(Linear(terms, constant))
        if constraint.is_equality():
            forms.append(forms[-1] * -1)
    return forms


def without_parameters(convex: Any, names: Iterable[str]) -> Any:
    isl = islpy()
    for name in names:
        position = convex.find_dim_by_name(isl.dim_type.param, isl_name(name))
        if position >= 0:
            convex = convex.project_out(isl.dim_type.param, position, 1)
    return convex


def ordered_before(relation: IslMap) -> IslMap:
    """The pairs of a relation whose source comes lexicographically before their target."""
    return relation.intersect(islpy().Map.lex_lt(relation.get_space().domain()))
