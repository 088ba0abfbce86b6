"""The built-in and `math` functions that a kernel may call."""

from __future__ import annotations

import math
import sys
from dataclasses import replace
from functools import partial

from autotune.frontends.core.arithmetic import apply_to_reals
from autotune.frontends.core.arrays import elementwise, memory, reductions
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import (
    checked_cast,
    converted,
    index,
    numeric,
    parse_float,
    scalar,
    truth,
    unify,
)
from autotune.frontends.core.table import FUNCTIONS
from autotune.frontends.core.values import (
    NONE,
    Array,
    Complex,
    Scalar,
    SymbolicIterator,
    SymbolicSequence,
    Value,
    axis_symbols,
    describe,
)
from autotune.ir.dtypes import FLOATS, INDEX, INTEGERS, integer_range
from autotune.ir.expr import MATH_FUNCTIONS, ONE, ZERO, Const, Expr, can_fail, cast, fold, op
from autotune.ir.linear import SIZE_LIMIT, interval

ZERO_VALUE = Scalar.of(0)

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
    for item in iterable:
        start = _operator("add", builder, start, item)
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


def _range(builder: Builder, first: Value, second: Value = NONE, third: Value = NONE, /) -> Value:
    start, stop = (ZERO_VALUE, first) if second == NONE else (first, second)
    low, high = (
        builder.snapshot(n, index(builder, v)) for n, v in (("start", start), ("stop", stop))
    )
    step = ONE if third == NONE else index(builder, third)
    step = builder.snapshot("step", builder.check_range("outside", step, 0, 0, "the step is zero"))
    if step == ONE and max(map(abs, interval(low, builder.ranges))) <= 4 * SIZE_LIMIT:
        return SymbolicSequence(low, high, lambda n: Scalar.typed(n, weak=True))
    upward = op("floordiv", op("add", op("sub", high, low), op("sub", step, 1)), step)
    downward = op("floordiv", op("sub", op("sub", low, high), op("add", step, 1)), op("neg", step))
    count = op("select", op("lt", 0, step), upward, downward)
    return SymbolicSequence(
        ZERO,
        builder.simplify(count),
        lambda n: Scalar.typed(builder.simplify(op("add", low, op("mul", step, n))), weak=True),
    )


def consume(builder: Builder, value: Value) -> Value:
    """Return an iterator's items and mark it as consumed. Return any other value unchanged."""
    if not isinstance(value, SymbolicIterator):
        return value
    if value.identity in builder.consumed_iterators or value.loop_depth != builder.loop_depth:
        raise builder.refuse(
            "an iterator can be run over only once", "Write `zip` or its like in the `for` itself"
        )
    builder.consumed_iterators |= {value.identity}
    return value.items


def as_sequence(builder: Builder, value: Value) -> SymbolicSequence:
    value = consume(builder, value)
    if isinstance(value, Array) and value.shape:
        array = memory.materialize(builder, memory.as_array(builder, value))

        def row(n: Expr) -> Value:
            return memory.array_or_number(
                array.reindexed(array.shape[1:], [n, *axis_symbols(array.rank - 1)])
            )

        return SymbolicSequence(ZERO, value.shape[0], row, (array,))
    if not isinstance(value, SymbolicSequence):
        raise builder.refuse(f"cannot loop over {describe(value)}", "Loop over a range or an array")
    return value


def _zip(builder: Builder, first: Value, *rest: Value, strict: Value = NONE) -> Value:
    parts = [as_sequence(builder, value) for value in (first, *rest)]
    counts = [op("max", op("sub", part.stop, part.start), 0) for part in parts]
    if strict not in (NONE, Scalar.of(False)):
        for count in counts[1:]:
            gap = op("sub", count, counts[0])
            builder.snapshot("gap", builder.check_range("within", gap, 0, 0, "the lengths differ"))

    def item(n: Expr) -> Value:
        return tuple(part.item(builder.simplify(op("add", part.start, n))) for part in parts)

    shortest = builder.simplify(fold("min", counts))
    return SymbolicIterator(
        SymbolicSequence(ZERO, shortest, item, tuple(parts)), builder.loop_depth
    )


def _enumerate(builder: Builder, iterable: Value, start: Value = ZERO_VALUE) -> Value:
    first = _int(builder, start)
    first = Scalar(builder.snapshot("first", first.expr), first.types)
    if isinstance(iterable := consume(builder, iterable), tuple):
        numbers = (
            apply_to_reals(builder, "add", [first, Scalar.of(n)]) for n in range(len(iterable))
        )
        return SymbolicIterator(tuple(zip(numbers, iterable, strict=True)), builder.loop_depth)
    items = as_sequence(builder, iterable)

    def item(n: Expr) -> Value:
        position = Scalar.typed(op("sub", n, items.start), weak=True)
        return apply_to_reals(builder, "add", [first, position]), items.item(n)

    return SymbolicIterator(replace(items, item=item), builder.loop_depth)


def _reversed(builder: Builder, iterable: Value, /) -> Value:
    if isinstance(iterable, tuple):
        return SymbolicIterator(iterable[::-1], builder.loop_depth)
    items = as_sequence(builder, iterable)
    count, last = op("sub", items.stop, items.start), op("sub", items.stop, 1)

    def item(n: Expr) -> Value:
        return items.item(builder.simplify(op("sub", last, n)))

    return SymbolicIterator(SymbolicSequence(ZERO, count, item, items.arrays), builder.loop_depth)


def _len(builder: Builder, value: Value, /) -> Scalar:
    if isinstance(value, tuple):
        return Scalar.of(len(value))
    if isinstance(value, Array) and value.shape:
        return Scalar.typed(memory.as_array(builder, value).shape[0], weak=True)
    items = as_sequence(builder, value)
    count = builder.simplify(op("max", op("sub", items.stop, items.start), 0))
    return Scalar.typed(count, weak=True)


FUNCTIONS |= {
    range: _range,
    len: _len,
    zip: _zip,
    enumerate: _enumerate,
    reversed: _reversed,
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
