"""Index expressions as sums of terms, and the intervals that they lie in."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TypeAlias

from autotune.ir.dtypes import FLOATS, INDEX, integer_range
from autotune.ir.expr import Check, Const, Expr, Op, Sym, op, symbols
from autotune.ir.immutable import node, remembered

Interval: TypeAlias = tuple[int, int]
Ranges: TypeAlias = Mapping[str, Interval]

# The largest size symbol. Front ends pass larger integers as data, so sums of sizes never overflow.
SIZE_LIMIT = 2**40


@node
class Linear:
    """`constant + sum(coefficient * atom)`; an atom is any expression that is not itself a sum."""

    terms: Mapping[Expr, int]
    constant: int = 0

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.terms, self.constant + other)
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            terms[atom] = terms.get(atom, 0) + coefficient
        return Linear({a: c for a, c in terms.items() if c}, self.constant + other.constant)

    def __mul__(self, factor: int) -> Linear:
        terms = {atom: c * factor for atom, c in self.terms.items() if factor}
        return Linear(terms, self.constant * factor)

    def __sub__(self, other: Linear | int) -> Linear:
        return self + other * -1

    def without(self, atom: Expr) -> Linear:
        return Linear({a: c for a, c in self.terms.items() if a != atom}, self.constant)

    def interval(self, ranges: Ranges) -> Interval:
        low = high = self.constant
        for atom, coefficient in self.terms.items():
            ends = [coefficient * end for end in interval(atom, ranges)]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def expr(self) -> Expr:
        total: Expr | None = None
        constant = self.constant
        for atom, c in sorted(self.terms.items(), key=_term_order):
            if total is None and c < 0:
                total, constant = Const(constant), 0
            term = atom if abs(c) == 1 else op("mul", abs(c), atom)
            total = term if total is None else op("add" if c > 0 else "sub", total, term)
        if total is None:
            return Const(constant)
        return op("add" if constant > 0 else "sub", total, abs(constant)) if constant else total


def _term_order(term: tuple[Expr, int]) -> tuple[bool, int, str]:
    atom, coefficient = term
    return coefficient < 0, -abs(coefficient), atom.name if isinstance(atom, Sym) else repr(atom)


def linear(expr: Expr) -> Linear:
    known: Linear | None = expr.__dict__.get("_linear")
    if known is None:
        known = _linear(expr)
        # Huge coefficients mean arithmetic that is meant to wrap, which a sum does not model.
        if any(abs(c) > SIZE_LIMIT for c in known.terms.values()) or abs(known.constant) >= 2**63:
            known = Linear({expr: 1})
        expr.__dict__["_linear"] = known
    return known


def _linear(expr: Expr) -> Linear:
    if expr.dtype == INDEX:
        match expr:
            case Const(value):
                return Linear({}, int(value))
            case Op("add", (left, right)):
                return linear(left) + linear(right)
            case Op("sub", (left, right)):
                return linear(left) - linear(right)
            case Op("neg", (value,)):
                return linear(value) * -1
            case Op("mul", (Const(factor), value)) | Op("mul", (value, Const(factor))):
                return linear(value) * int(factor)
    return Linear({expr: 1})


def coefficient(expr: Expr, name: str) -> int | None:
    """How far `expr` moves when the symbol grows by one; None where that is not constant."""
    form = linear(expr)
    if any(name in symbols(atom) for atom in form.terms if atom != Sym(name)):
        return None
    return form.terms.get(Sym(name), 0)


def interval(expr: Expr, ranges: Ranges) -> Interval:
    """Inclusive bounds on an integer expression."""
    whole = integer_range(expr.dtype)
    low, high = unwrapped_interval(expr, ranges) or whole
    return (low, high) if whole[0] <= low and high <= whole[1] else whole


def unwrapped_interval(expr: Expr, ranges: Ranges) -> Interval | None:
    """Bounds on the exact result of the outermost operation, before any wrap-around."""
    if isinstance(expr, Const):
        return int(expr.value), int(expr.value)
    if isinstance(expr, Sym):
        return ranges.get(expr.name, (-SIZE_LIMIT, SIZE_LIMIT))
    if not isinstance(expr, Op | Check) or any(a.dtype in FLOATS for a in expr.args):
        return None
    match expr.op, [interval(arg, ranges) for arg in expr.args]:
        case "add", [(a, b), (c, d)]:
            return a + c, b + d
        case "sub", [(a, b), (c, d)]:
            return a - d, b - c
        case "neg", [(a, b)]:
            return -b, -a
        case "mul", [left, right]:
            products = [x * y for x in left for y in right]
            return min(products), max(products)
        case "floordiv", [left, right] if right[0] > 0:
            quotients = [x // y for x in left for y in right]
            return min(quotients), max(quotients)
        case "mod", [_, (c, d)] if c > 0:
            return 0, d - 1
        case "bitand", [(a, b), (c, d)] if a >= 0 or c >= 0:
            return 0, min(high for low, high in ((a, b), (c, d)) if low >= 0)
        case "min" | "minimum", [(a, b), (c, d)]:
            return min(a, c), min(b, d)
        case "max" | "maximum", [(a, b), (c, d)]:
            return max(a, c), max(b, d)
        case "select", [_, (a, b), (c, d)]:
            return min(a, c), max(b, d)
        case "cast", [same] if expr.dtype != "bool":
            return same
        case "index", [_, (_, size)]:
            return 0, max(size - 1, 0)
    return None


def never_wraps(form: Linear, ranges: Ranges) -> bool:
    """Whether 64-bit arithmetic gives the exact value, so that the rules of algebra hold."""
    return max(map(abs, form.interval(ranges))) < 2**62


def inequalities(form: Linear) -> list[Linear]:
    """Simpler forms that are all non-negative exactly when `form` is."""
    for atom, c in form.terms.items():
        rest = form.without(atom)
        match atom:
            case Op("min" | "max", args) if (atom.op == "min") == (c > 0):
                return [f for arg in args for f in inequalities(rest + linear(arg) * c)]
            case Op("floordiv", (value, Const(divisor))) if divisor > 0 and abs(c) == 1:
                slack = 0 if c > 0 else int(divisor) - 1
                return inequalities(rest * int(divisor) + linear(value) * c + slack)
    common = math.gcd(*form.terms.values()) or 1
    return [Linear({a: c // common for a, c in form.terms.items()}, form.constant // common)]


@remembered
def is_affine(expr: Expr) -> bool:
    """Whether isl can state the index expression or condition exactly."""
    match expr:
        case Const() | Sym():
            return expr.dtype in (INDEX, "bool")
        case Op("floordiv" | "mod", (value, Const(divisor))):
            return expr.dtype == INDEX and divisor > 0 and is_affine(value)
        case Op("mul", (Const(factor), value)) | Op("mul", (value, Const(factor))):
            return expr.dtype == INDEX and abs(factor) <= SIZE_LIMIT and is_affine(value)
        case Op("add" | "sub" | "neg" | "min" | "max" | "select", args):
            return expr.dtype == INDEX and all(map(is_affine, args))
        case Op("lt" | "le" | "eq" | "ne", args):
            return args[0].dtype == INDEX and all(map(is_affine, args))
        case Op("and" | "or" | "not", args):
            return all(map(is_affine, args))
    return False
