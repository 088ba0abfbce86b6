"""The built-in and `math` functions that a kernel may call."""

from __future__ import annotations

import math
import sys
from functools import partial

from autotune.frontends.core.arithmetic import apply_to_reals
from autotune.frontends.core.arrays import elementwise, memory, reductions
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import (
    checked_cast,
    converted,
    numeric,
    parse_float,
    scalar,
    truth,
    unify,
)
from autotune.frontends.core.sequences import consume
from autotune.frontends.core.table import FUNCTIONS
from autotune.frontends.core.values import (
    NONE,
    Array,
    Complex,
    Scalar,
    Value,
    describe,
)
from autotune.ir.dtypes import FLOATS, INDEX, INTEGERS, integer_range
from autotune.ir.expr import MATH_FUNCTIONS, Const, Expr, can_fail, cast, fold, op

ZERO_VALUE = Scalar.of(0)

# A longer formula would be too deep for Python to compare.
_LONGEST_SUM = 100
_LARGEST = sys.float_info.max
_POSITIVE = ("within", math.ulp(0), math.inf)
_FINITE = ("within", -_LARGEST, _LARGEST)
_SINH_LIMIT = 710.475860073944
# Outside these ranges `math` raises, whereas NumPy would give NaN or infinity.
_DOMAINS = {
    "sqrt": [("within", 0.0, math.inf)],
    "log": [_POSITIVE],
    "log2": [_POSITIVE],
    "log10": [_POSITIVE],
    "log1p": [("within", math.nextafter(-1, 0), math.inf)],
    "asin": [("within", -1.0, 1.0)],
    "acos": [("within", -1.0, 1.0)],
    "acosh": [("within", 1.0, math.inf)],
    "atanh": [("within", math.nextafter(-1, 0), math.nextafter(1, 0))],
    "sin": [_FINITE],
    "cos": [_FINITE],
    "tan": [_FINITE],
    "exp": [("outside", math.nextafter(math.log(_LARGEST), math.inf), _LARGEST)],
    "expm1": [("outside", math.nextafter(math.log(_LARGEST), math.inf), _LARGEST)],
    "exp2": [("outside", 1024.0, _LARGEST)],
    "sinh": [("outside", _SINH_LIMIT, _LARGEST), ("outside", -_LARGEST, -_SINH_LIMIT)],
    "cosh": [("outside", _SINH_LIMIT, _LARGEST), ("outside", -_LARGEST, -_SINH_LIMIT)],
    "tgamma": [("within", math.ulp(0), 171.6)],
    "lgamma": [_POSITIVE],
}


def _float(builder: Builder, x: Value, /) -> Scalar:
    value = builder.simplify(cast(scalar(builder, parse_float(builder, x)).expr, "float64"))
    return Scalar.of(value.value) if isinstance(value, Const) else Scalar.typed(value, weak=True)


def _int(builder: Builder, x: Value, /) -> Scalar:
    return Scalar.typed(checked_cast(builder, scalar(builder, x).expr, INDEX), weak=True)


def _math(name: str, builder: Builder, *values: Value) -> Scalar:
    args = [_float(builder, value).expr for value in values]
    if name == "log" and len(args) == 2:
        return apply_to_reals(builder, "divide", [_math(name, builder, value) for value in values])
    if len(args) != (2 if name in ("atan2", "hypot", "copysign", "fmod", "pow") else 1):
        raise builder.refuse(f"`{name}` with {len(args)} arguments is not supported", "Nest calls")
    for test, low, high in _DOMAINS.get(name, ()):
        args[0] = builder.check_range(
            test, args[0], low, high, f"outside the domain of `math.{name}`"
        )
    if name == "fmod":
        args[1] = builder.check_range("outside", args[1], 0, 0, "division by zero")
    return Scalar.typed(op(name, *args), weak=True)


def _rounded(name: str, builder: Builder, x: Value, /) -> Scalar:
    value = scalar(builder, x).expr
    return _int(builder, Scalar.typed(op(name, value) if value.dtype in FLOATS else value))


def _predicate(name: str, builder: Builder, x: Value, /) -> Scalar:
    return Scalar.typed(
        apply_to_reals(builder, name, [_float(builder, x)], python=False).expr, weak=True
    )


def _operator(name: str, builder: Builder, *values: Value) -> Value:
    return elementwise.apply(builder, name, values, python=True)


def _complex(builder: Builder, real: Value = ZERO_VALUE, imag: Value = NONE) -> Complex:
    first, second = converted(builder, numeric(builder, real), "complex128")
    if imag != NONE:
        first, second = _float(builder, real).expr, _float(builder, imag).expr
    return Complex(first, second, weak=True)


def _angle(name: str, builder: Builder, x: Value, /) -> Scalar:
    return _float(builder, elementwise.apply(builder, name, [_float(builder, x)]))


def _sum(builder: Builder, iterable: Value, /, start: Value = ZERO_VALUE) -> Value:
    if isinstance(iterable := consume(builder, iterable), Array) and iterable.shape:
        rows = memory.as_array(builder, _operator("add", builder, iterable, ZERO_VALUE))
        iterable = (memory.array_or_number(reductions.reduce_axes(builder, "add", rows, [0])),)
    if not isinstance(iterable, tuple):
        raise builder.refuse(f"cannot sum {describe(iterable)}", "Write it as a loop")
    for count, item in enumerate(iterable, start=1):
        start = _operator("add", builder, start, item)
        if count % _LONGEST_SUM == 0 and isinstance(start, Scalar | Complex):
            start = memory.snapshot_number(builder, "total", start)
    return start


def _extreme(name: str, builder: Builder, first: Value, *rest: Value) -> Scalar:
    first = consume(builder, first)
    items = first if isinstance(first, tuple) and first and not rest else (first, *rest)
    numbers = [scalar(builder, item) for item in items]
    # The result keeps the type of the winner, so an item that cannot win must not widen it.
    exprs, types = unify(
        builder, *(n for n in numbers if not any(_beats(name, o, n) for o in numbers))
    )
    return Scalar(builder.simplify(fold(name, exprs)), types)


def _beats(name: str, winner: Scalar, loser: Scalar) -> bool:
    """Whether the integers' types or constant values alone decide the `min` or `max`."""

    def span(number: Expr) -> tuple[float, float]:
        return (
            (number.value, number.value)
            if isinstance(number, Const)
            else integer_range(number.dtype)
        )

    if not {winner.expr.dtype, loser.expr.dtype} <= set(INTEGERS) or can_fail(loser.expr):
        return False
    lower, upper = (winner, loser) if name == "min" else (loser, winner)
    return span(lower.expr)[1] < span(upper.expr)[0]


FUNCTIONS |= {
    int: _int,
    float: _float,
    bool: lambda builder, x: Scalar.typed(truth(scalar(builder, x)), weak=True),
    abs: lambda builder, x: _operator("absolute", builder, x),
    pow: lambda builder, base, exp: _operator("power", builder, base, exp),
    divmod: lambda builder, a, b: tuple(
        _operator(name, builder, a, b) for name in ("floor_divide", "remainder")
    ),
    min: partial(_extreme, "min"),
    max: partial(_extreme, "max"),
    round: partial(_rounded, "rint"),
    **{getattr(math, n): partial(_math, n) for n in MATH_FUNCTIONS if hasattr(math, n)},
    **{getattr(math, n): partial(_rounded, n) for n in ("floor", "ceil", "trunc")},
    **{getattr(math, n): partial(_predicate, n) for n in ("isnan", "isinf", "isfinite")},
    math.gamma: partial(_math, "tgamma"),
    math.fabs: partial(_math, "abs"),
    math.pow: lambda builder, x, y: _operator(
        "power", builder, *(_float(builder, v) for v in (x, y))
    ),
    math.radians: partial(_angle, "radians"),
    math.degrees: partial(_angle, "degrees"),
    complex: _complex,
    sum: _sum,
}
