"""C's arithmetic on symbolic numbers.

An integer computed from sizes and loop indices alone stays a 64-bit index whatever its C type,
provided that this cannot change its value. The analyses can then read it.
"""

from __future__ import annotations

import math

import numpy as np

from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import checked_cast, truth
from autotune.frontends.core.values import Scalar
from autotune.ir.dtypes import BOOL, FLOATS, INDEX, SIGNED, integer_range, itemsize
from autotune.ir.expr import MATH_FUNCTIONS, Const, Expr, Op, cast, const, loads, op, rewrite
from autotune.ir.linear import SIZE_LIMIT
from autotune.ir.simplify import simplify

ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div"}
ON_INTEGERS = {"%": "mod", "&": "bitand", "|": "bitor", "^": "bitxor", "<<": "shl", ">>": "shr"}
COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne"}
_BINARY_MATH = ("pow", "atan2", "hypot", "copysign", "fmod", "fmin", "fmax")
# The functions of <math.h> by their names for doubles, with the number of their arguments.
MATH = {
    **dict.fromkeys((*MATH_FUNCTIONS, "fabs", "round", "nearbyint"), 1),
    **dict.fromkeys(_BINARY_MATH, 2),
    "fma": 3,
}
PREDICATES = ("isnan", "isinf", "isinf_sign", "isfinite")
_ON_FLOATS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}


def evaluated(expr: Expr) -> Expr:
    """Fold a constant expression, with the rounding arithmetic that `simplify` leaves alone."""

    def folded(part: Expr) -> Expr:
        values = [arg.value for arg in part.args if isinstance(arg, Const)]
        if (
            isinstance(part, Op)
            and part.op in _ON_FLOATS
            and part.dtype in FLOATS
            and len(values) == 2
        ):
            with np.errstate(all="ignore"):
                return const(_ON_FLOATS[part.op](values[0], values[1]).item(), part.dtype)
        return simplify(part)

    return rewrite(expr, folded)


def number(builder: Builder, expr: Expr) -> Scalar:
    expr = builder.simplify(expr)
    is_literal = isinstance(expr, Const) and expr.dtype == INDEX
    return Scalar.of(expr.value) if isinstance(expr, Const) and is_literal else Scalar.typed(expr)


def _is_index(expr: Expr) -> bool:
    return expr.dtype == INDEX and not loads(expr)


def _as(builder: Builder, dtype: str, index: Expr) -> Expr:
    """Convert an index to `dtype`, leaving out the cast if the value is sure to fit."""
    low, high = integer_range(dtype)
    tests = [op("le", low, index)] * (low > -SIZE_LIMIT) + [op("le", index, high)] * (
        high < SIZE_LIMIT
    )
    return index if all(map(builder.decide, tests)) else cast(index, dtype)


def recast(dtype: str, builder: Builder, value: Scalar) -> Scalar:
    """Cast to or from int64, in which a `size_t` variable is stored so that it can hold indices."""
    return (
        value
        if _is_index(value.expr) or not loads(value.expr)
        else number(builder, cast(value.expr, dtype))
    )


def convert(source: str, dtype: str, builder: Builder, value: Scalar) -> Scalar:
    expr = value.expr
    if dtype == BOOL:
        return number(builder, truth(value))
    if source in FLOATS:
        return number(builder, checked_cast(builder, expr, dtype))
    if dtype in FLOATS or not _is_index(expr):
        return number(builder, cast(expr, dtype))
    (least, most), (low, high) = integer_range(source), integer_range(dtype)
    return number(builder, expr if low <= least and most <= high else _as(builder, dtype, expr))


def binary(symbol: str, dtype: str, builder: Builder, left: Scalar, right: Scalar) -> Scalar:
    """Apply an operator to operands that have been converted to `dtype`."""
    exact = dtype not in FLOATS and _is_index(left.expr) and _is_index(right.expr)
    exact &= symbol not in ("&", "|", "^", "<<", ">>")
    a, b = (builder.simplify(x.expr if exact else cast(x.expr, dtype)) for x in (left, right))
    if symbol in COMPARISONS:
        return number(builder, op(COMPARISONS[symbol], a, b))
    if symbol in ("/", "%") and dtype not in FLOATS:
        return number(builder, _divided(builder, a, b)[symbol == "%"])
    result = builder.simplify(op((ARITHMETIC | ON_INTEGERS)[symbol], a, b))
    if isinstance(result, Const) and dtype not in FLOATS and abs(result.value) < SIZE_LIMIT:
        return number(builder, _as(builder, dtype, Const(int(result.value))))
    # Signed overflow is undefined in C, so only unsigned results need to wrap.
    return number(builder, _as(builder, dtype, result) if exact and dtype not in SIGNED else result)


def _divided(builder: Builder, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Return the quotient, rounded towards zero, and the remainder."""
    zero = const(0, a.dtype)
    b = builder.check_range("outside", b, 0, 0, "division by zero")
    natural = (
        _is_index(a) and builder.decide(op("le", zero, a)) and builder.decide(op("lt", zero, b))
    )
    if natural or a.dtype not in SIGNED:
        return op("floordiv", a, b), op("mod", a, b)
    a, b = builder.snapshot("dividend", a), builder.snapshot("divisor", b)
    opposite = op("ne", op("lt", a, zero), op("lt", b, zero))
    rounded_down = op("bitand", opposite, op("ne", op("mod", a, b), zero))
    quotient = op("add", op("floordiv", a, b), cast(rounded_down, a.dtype))
    return quotient, op("sub", a, op("mul", quotient, b))


def unary(symbol: str, dtype: str, builder: Builder, value: Scalar) -> Scalar:
    if symbol == "-" and dtype not in FLOATS:
        return binary("-", dtype, builder, Scalar.of(0), value)
    name = {"-": "neg", "~": "invert", "abs": "abs"}[symbol]
    return number(builder, op(name, cast(value.expr, dtype)))


def mathematical(name: str, builder: Builder, *values: Scalar) -> Scalar:
    x, *more = (value.expr for value in values)
    infinity = const(math.inf, x.dtype)
    result: Expr
    match name:
        case "pow" if more == [const(2, x.dtype)]:
            result = op("square", x)
        case "round":
            under_half = const(0.5 - 2.0 ** -(25 if itemsize(x.dtype) == 4 else 54), x.dtype)
            result = op("trunc", op("add", x, op("copysign", under_half, x)))
        case "fma" if not builder.strict_fp:
            result = op("add", op("mul", x, more[0]), more[1])
        case "isnan":
            result = op("ne", x, x)
        case "isfinite":
            result = op("lt", op("abs", x), infinity)
        case "isinf" | "isinf_sign":
            signs = (
                cast(op("eq", x, end), "int32") for end in (infinity, const(-math.inf, x.dtype))
            )
            result = op("sub", *signs)
        case _:
            result = op({"fabs": "abs", "nearbyint": "rint"}.get(name, name), x, *more)
    return number(builder, result)
