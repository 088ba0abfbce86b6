"""The built-in, `math` and NumPy functions that a kernel may call.

Each entry takes the builder and then the function's own parameters.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from autotune.frontends.builder import Builder
from autotune.frontends.python import arrays
from autotune.frontends.python.arithmetic import UFUNCS, operate
from autotune.frontends.python.conversions import index, narrowed, scalar, stored, truth, united
from autotune.frontends.python.values import (
    NONE,
    Array,
    Scalar,
    Sequenced,
    Static,
    Value,
    describe,
    storage,
)
from autotune.ir.dtypes import DTYPES, FLOATS, INDEX
from autotune.ir.expr import MATH_FUNCTIONS, ONE, ZERO, Const, Expr, cast, fold, op
from autotune.ir.linear import SIZE_LIMIT, interval

Handler: TypeAlias = Callable[..., Value]

ZERO_VALUE = Scalar.of(0)

_LARGEST = sys.float_info.max
_POSITIVE = ("within", math.ulp(0), math.inf)
_FINITE = ("within", -_LARGEST, _LARGEST)
_SINH_LIMIT = 710.475860073944
# Where `math` raises and NumPy would give NaN or infinity.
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
    if isinstance(x, Static) and isinstance(x.value, str):
        return Scalar.of(float(x.value))
    value = builder.simplify(cast(scalar(builder, x).expr, "float64"))
    return Scalar.of(value.value) if isinstance(value, Const) else Scalar.typed(value, weak=True)


def _int(builder: Builder, x: Value, /) -> Scalar:
    return Scalar.typed(narrowed(builder, scalar(builder, x).expr, INDEX), weak=True)


def _math(name: str, builder: Builder, *values: Value) -> Scalar:
    args = [_float(builder, value).expr for value in values]
    if name == "log" and len(args) == 2:
        return operate(builder, "divide", [_math(name, builder, value) for value in values])
    if len(args) != (2 if name in ("atan2", "hypot", "copysign", "fmod", "pow") else 1):
        raise builder.refuse(f"`{name}` with {len(args)} arguments is not supported", "Nest calls")
    for test, low, high in _DOMAINS.get(name, ()):
        args[0] = builder.bounded(test, args[0], low, high, f"outside the domain of `math.{name}`")
    if name == "fmod":
        args[1] = builder.bounded("outside", args[1], 0, 0, "division by zero")
    return Scalar.typed(op(name, *args), weak=True)


def _rounded(name: str, builder: Builder, x: Value, /) -> Scalar:
    value = scalar(builder, x).expr
    return _int(builder, Scalar.typed(op(name, value) if value.dtype in FLOATS else value))


def _predicate(name: str, builder: Builder, x: Value, /) -> Scalar:
    return Scalar.typed(operate(builder, name, [_float(builder, x)], python=False).expr, weak=True)


def _ufunc(ufunc: np.ufunc, builder: Builder, *values: Value) -> Scalar:
    if len(values) != ufunc.nin:
        raise builder.refuse(f"`{ufunc.__name__}` takes {ufunc.nin} operands", "Assign its result")
    return operate(builder, ufunc.__name__, [scalar(builder, v) for v in values], python=False)


def _operator(name: str, builder: Builder, *values: Value) -> Scalar:
    return operate(builder, name, [scalar(builder, value) for value in values])


def _extreme(name: str, builder: Builder, first: Value, *rest: Value) -> Scalar:
    items = first if isinstance(first, tuple) and first and not rest else (first, *rest)
    exprs, kinds = united(builder, *(scalar(builder, item) for item in items))
    return Scalar(builder.simplify(fold(name, exprs)), kinds)


def _as_dtype(dtype: str, builder: Builder, x: Value = ZERO_VALUE, /) -> Scalar:
    value = _float(builder, x) if isinstance(x, Static) else scalar(builder, x)
    if value.weak or value.expr.dtype in FLOATS:
        return Scalar.typed(narrowed(builder, value.expr, dtype))
    return Scalar.typed(builder.simplify(cast(value.expr, dtype)))


def _clip(builder: Builder, a: Value, a_min: Value, a_max: Value) -> Value:
    for ufunc, limit in ((np.maximum, a_min), (np.minimum, a_max)):
        a = a if limit == NONE else _ufunc(ufunc, builder, a, limit)
    return a


def _where(builder: Builder, condition: Value, x: Value, y: Value, /) -> Scalar:
    dtype = _ufunc(np.maximum, builder, x, y).expr.dtype
    arms = [cast(scalar(builder, arm).expr, dtype) for arm in (x, y)]
    return Scalar.typed(op("select", truth(scalar(builder, condition)), *arms))


def _range(builder: Builder, first: Value, second: Value = NONE, third: Value = NONE, /) -> Value:
    start, stop = (ZERO_VALUE, first) if second == NONE else (first, second)
    low, high = (builder.hold(n, index(builder, v)) for n, v in (("start", start), ("stop", stop)))
    step = ONE if third == NONE else index(builder, third)
    step = builder.hold("step", builder.bounded("outside", step, 0, 0, "the step is zero"))
    if step == ONE and max(map(abs, interval(low, builder.ranges))) <= 4 * SIZE_LIMIT:
        return Sequenced(low, high, lambda n: Scalar.typed(n, weak=True))
    upward = op("floordiv", op("add", op("sub", high, low), op("sub", step, 1)), step)
    downward = op("floordiv", op("sub", op("sub", low, high), op("add", step, 1)), op("neg", step))
    count = op("select", op("lt", 0, step), upward, downward)
    return Sequenced(
        ZERO,
        builder.simplify(count),
        lambda n: Scalar.typed(builder.simplify(op("add", low, op("mul", step, n))), weak=True),
    )


def sequenced(builder: Builder, value: Value) -> Sequenced:
    if isinstance(value, Array) and value.shape:

        def row(n: Expr) -> Value:
            view = Array(value.container, value.shape[1:], lambda rest: value.place([n, *rest]))
            return arrays.element_or_view(view)

        return Sequenced(ZERO, value.shape[0], row)
    if not isinstance(value, Sequenced):
        raise builder.refuse(f"cannot loop over {describe(value)}", "Loop over a range or an array")
    return value


def _zip(builder: Builder, first: Value, *rest: Value, strict: Value = NONE) -> Value:
    parts = [sequenced(builder, value) for value in (first, *rest)]
    counts = [op("max", op("sub", part.stop, part.start), 0) for part in parts]
    if strict not in (NONE, Scalar.of(False)):
        for count in counts[1:]:
            gap = op("sub", count, counts[0])
            builder.hold("gap", builder.bounded("within", gap, 0, 0, "the lengths differ"))
    return Sequenced(
        ZERO,
        builder.simplify(fold("min", counts)),
        lambda n: tuple(part.item(builder.simplify(op("add", part.start, n))) for part in parts),
    )


def _enumerate(builder: Builder, iterable: Value, start: Value = ZERO_VALUE) -> Value:
    first = _int(builder, start)
    first = Scalar(builder.hold("first", first.expr), first.kinds)
    if isinstance(iterable, tuple):
        return tuple(
            (operate(builder, "add", [first, Scalar.of(n)]), item)
            for n, item in enumerate(iterable)
        )
    items = sequenced(builder, iterable)

    def item(n: Expr) -> Value:
        position = Scalar.typed(op("sub", n, items.start), weak=True)
        return operate(builder, "add", [first, position]), items.item(n)

    return Sequenced(items.start, items.stop, item)


def _reversed(builder: Builder, iterable: Value, /) -> Value:
    if isinstance(iterable, tuple):
        return iterable[::-1]
    items = sequenced(builder, iterable)
    count, last = op("sub", items.stop, items.start), op("sub", items.stop, 1)
    return Sequenced(ZERO, count, lambda n: items.item(builder.simplify(op("sub", last, n))))


def _len(builder: Builder, value: Value, /) -> Scalar:
    if isinstance(value, tuple):
        return Scalar.of(len(value))
    items = sequenced(builder, value)
    count = builder.simplify(op("max", op("sub", items.stop, items.start), 0))
    return Scalar.typed(count, weak=True)


def _new(content: Value, builder: Builder, shape: Value, dtype: Value = NONE) -> Array:
    array = arrays.allocate(builder, shape, arrays.dtype_of(builder, dtype))
    if content != NONE:
        value = builder.hold("fill", stored(builder, scalar(builder, content), array.dtype))
        arrays.fill(builder, array, lambda _: value)
    return array


def _new_like(content: Value, builder: Builder, a: Value, dtype: Value = NONE) -> Array:
    if not isinstance(a, Array):
        raise builder.refuse(f"an array is needed here, not {describe(a)}", "Give a shape instead")
    dtype = Static(a.dtype) if dtype == NONE else dtype
    return _new(content, builder, arrays.attribute(builder, a, "shape"), dtype)


def _full(builder: Builder, shape: Value, fill_value: Value, dtype: Value = NONE) -> Array:
    inferred = Static(storage(scalar(builder, fill_value).kinds))
    return _new(fill_value, builder, shape, inferred if dtype == NONE else dtype)


FUNCTIONS: dict[Any, Handler] = {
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
    math.radians: lambda builder, x: _float(
        builder, _ufunc(np.radians, builder, _float(builder, x))
    ),
    math.degrees: lambda builder, x: _float(
        builder, _ufunc(np.degrees, builder, _float(builder, x))
    ),
    **{getattr(np, name): partial(_ufunc, getattr(np, name)) for name in UFUNCS},
    **{np.dtype(dtype).type: partial(_as_dtype, dtype) for dtype in DTYPES},
    np.clip: _clip,
    np.where: _where,
    np.empty: partial(_new, NONE),
    np.zeros: partial(_new, ZERO_VALUE),
    np.ones: partial(_new, Scalar.of(1)),
    np.full: _full,
    np.empty_like: partial(_new_like, NONE),
    np.zeros_like: partial(_new_like, ZERO_VALUE),
    np.ones_like: partial(_new_like, Scalar.of(1)),
    np.full_like: lambda builder, a, fill_value, dtype=NONE: _new_like(
        fill_value, builder, a, dtype
    ),
}
