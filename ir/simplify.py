"""Fold constants and bring index arithmetic into one canonical form."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache

from autotune.ir.dtypes import BOOL, FLOATS, INDEX, Number, integer_range, itemsize
from autotune.ir.expr import (
    FALSE,
    TRUE,
    Check,
    Const,
    Expr,
    Op,
    Sym,
    can_fail,
    cast,
    const,
    fold,
    op,
    operands_of,
    symbols,
    with_args,
)
from autotune.ir.linear import (
    Interval,
    Linear,
    Ranges,
    interval,
    linear,
    never_wraps,
    unwrapped_interval,
)
from autotune.ir.operators import OPERATORS


def simplify(expr: Expr, ranges: Ranges | None = None) -> Expr:
    if isinstance(expr, Const | Sym):
        return expr
    relevant = (
        frozenset((name, ranges[name]) for name in symbols(expr) if name in ranges)
        if ranges
        else frozenset()
    )
    return _simplified(expr, relevant)


@lru_cache(maxsize=32768)
def _simplified(expr: Expr, ranges: frozenset[tuple[str, Interval]]) -> Expr:
    """Cached, since every transformation and every check simplifies the same bounds again."""
    known = dict(ranges)
    expr = with_args(expr, [simplify(arg, known) for arg in expr.args])
    if isinstance(expr, Check):
        return _without_check(expr, known)
    return _simplify_op(expr, known) if isinstance(expr, Op) else expr


def substitute(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    if symbols(expr).isdisjoint(values):
        return expr
    if isinstance(expr, Sym):
        return values[expr.name]
    return with_args(expr, [substitute(arg, values) for arg in expr.args])


def evaluate(expr: Expr, sizes: Mapping[str, int]) -> int:
    """The value of an expression over sizes alone."""
    if isinstance(expr, Sym):
        return sizes[expr.name]
    value = simplify(substitute(expr, {name: Const(size) for name, size in sizes.items()}))
    if isinstance(value, Check):
        raise value.error()
    assert isinstance(value, Const), f"{expr} depends on more than sizes"
    return int(value.value)


def _simplify_op(expr: Op, ranges: Ranges) -> Expr:
    constants = [arg.value for arg in expr.args if isinstance(arg, Const)]
    if len(constants) == len(expr.args) and (folded := _fold(expr, constants)) is not None:
        return const(folded, expr.dtype)
    match expr:
        case Op("select", (Const(condition), then, otherwise)):
            return then if condition else otherwise
        case Op("and" | "or", (Const(known), other)):
            return other if known == (expr.op == "and") else expr.args[0]
        case Op("and" | "or", (other, Const(known))) if not can_fail(other):
            return other if known == (expr.op == "and") else expr.args[1]
        case Op("not", (Op("not", (inner,)),)):
            return inner
        case Op("cast", (Op("cast", (inner,), wide),)) if _holds(wide, inner.dtype):
            return simplify(cast(inner, expr.dtype), ranges)
    if can_fail(expr) or any(arg.dtype != INDEX for arg in expr.args):
        return expr
    match expr:
        case Op("add" | "sub" | "neg" | "mul"):
            return linear(expr).expr()
        case Op("floordiv" | "mod", (value, Const(divisor))) if divisor > 0:
            return _divide(expr.op, linear(value), int(divisor), ranges) or expr
        case Op("min" | "max"):
            return _prune(expr, ranges)
        case Op("lt" | "le" | "eq" | "ne", (left, right)):
            return _compare(expr, linear(right) - linear(left), ranges)
    return expr


def _fold(expr: Op, values: list[Number]) -> Number | None:
    row, on_floats = OPERATORS.get(expr.op), expr.args[0].dtype in FLOATS
    if on_floats and expr.op == "cast":
        exact = expr.dtype in (*FLOATS, BOOL) or _fits(values[0], expr.dtype)
        return values[0] if exact else None
    is_known = row and row.arity == len(values) and (row.is_exact or not on_floats)
    return row.fold(*values) if is_known and row and row.fold else None


def _holds(wide: str, dtype: str) -> bool:
    """Whether converting `dtype` to `wide` is lossless, and stays within integers or floats."""
    if wide in FLOATS or dtype in FLOATS:
        return wide in FLOATS and dtype in FLOATS and itemsize(wide) > itemsize(dtype)
    return all(_fits(end, wide) for end in integer_range(dtype))


def _fits(value: Number, dtype: str) -> bool:
    low, high = integer_range(dtype)
    return low <= value <= high


def _split(form: Linear, divisor: int) -> tuple[Linear, Linear]:
    """`form` as `divisor * quotient + remainder`."""
    whole = {a: c // divisor for a, c in form.terms.items() if c % divisor == 0}
    quotient = Linear(whole, form.constant // divisor if whole else 0)
    return quotient, form - quotient * divisor


def _divide(name: str, form: Linear, divisor: int, ranges: Ranges) -> Expr | None:
    if not never_wraps(form, ranges):
        return None
    quotient, remainder = _split(form, divisor)
    low, high = (end // divisor for end in remainder.interval(ranges))
    if low == high:
        return (quotient + low if name == "floordiv" else remainder - low * divisor).expr()
    rest = op(name, remainder.expr(), divisor)
    return (quotient + Linear({rest: 1})).expr() if name == "floordiv" else rest


def _prune(expr: Op, ranges: Ranges) -> Expr:
    sign = 1 if expr.op == "min" else -1

    def beats(winner: Expr, loser: Expr) -> bool:
        gap = (linear(loser) - linear(winner)) * sign
        exact = never_wraps(linear(winner), ranges) and never_wraps(linear(loser), ranges)
        return exact and gap.interval(ranges)[0] >= 0

    kept: list[Expr] = []
    for candidate in operands_of(expr.op, expr):
        if not any(beats(other, candidate) for other in kept):
            kept = [other for other in kept if not beats(candidate, other)] + [candidate]
    return fold(expr.op, kept)


def _compare(expr: Op, gap: Linear, ranges: Ranges) -> Expr:
    if not all(never_wraps(linear(arg), ranges) for arg in expr.args):
        return expr
    gap -= expr.op == "lt"
    low, high = gap.interval(ranges)
    if expr.op in ("eq", "ne"):
        decided = low > 0 or high < 0 or low == high
        return Const((low == high == 0) == (expr.op == "eq"), BOOL) if decided else expr
    if low >= 0 or high < 0:
        return TRUE if low >= 0 else FALSE
    # Drop `lane` from `4*i + lane < 4*n`, so that neighbouring accesses share one bounds check.
    for divisor in sorted({abs(c) for c in gap.terms.values()} - {1}, reverse=True):
        quotient, remainder = _split(gap, divisor)
        first, last = (end // divisor for end in remainder.interval(ranges))
        if remainder.terms and first == last:
            return non_negative(quotient + first)
    return expr


def non_negative(form: Linear) -> Expr:
    """The condition `form >= 0`, with no minus sign on either side."""
    left = Linear({a: -c for a, c in form.terms.items() if c < 0}, max(-form.constant, 0))
    return op("le", left.expr(), (form + left).expr())


def _without_check(check: Check, ranges: Ranges) -> Expr:
    """Replace a check that is sure to pass by the unchecked operation."""
    value = check.args[0]
    match check:
        case Check("add" | "sub" | "mul"):
            bounds = unwrapped_interval(check, ranges)
            if bounds and all(_fits(end, INDEX) for end in bounds):
                return _simplify_op(Op(check.op, check.args, INDEX), ranges)
        case Check("pow", (base, Const(exponent))) if exponent >= 0:
            if max(map(abs, interval(base, ranges))).bit_length() * exponent < 63:
                return _simplify_op(Op("pow", check.args, INDEX), ranges)
        case Check("within" | "strictly" | "outside", (_, Const(first), Const(last))):
            low: Number
            high: Number
            if isinstance(value, Const):
                low = high = value.value
            elif isinstance(value, Op) and value.op == "cast" and value.dtype in FLOATS:
                exact = value.args[0].dtype not in FLOATS
                low, high = interval(value.args[0], ranges) if exact else (math.nan, math.nan)
            elif value.dtype in FLOATS:
                return check
            else:
                low, high = interval(value, ranges)
            if check.op == "outside":
                return value if high < first or low > last else check
            return value if first <= low and high <= last else check
    return check
