"""Conversions between numbers, which fail where Python or NumPy would."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autotune.frontends.core.builder import Builder
from autotune.frontends.core.values import (
    NONE,
    Array,
    Complex,
    NumberTypes,
    Numeric,
    Scalar,
    Static,
    Value,
    describe,
    parts_of,
    storage_dtype,
)
from autotune.ir.dtypes import (
    ARGUMENT_DTYPES,
    BOOL,
    COMPLEX_PARTS,
    FLOATS,
    INDEX,
    INTEGERS,
    UNSIGNED,
    integer_range,
)
from autotune.ir.expr import ZERO, Const, Expr, cast, const, op

_EXACT_IN_FLOAT64 = 2**53


def numeric(builder: Builder, value: Value) -> Numeric:
    if isinstance(value, Array) and not value.shape:
        return value.element
    if not isinstance(value, Scalar | Complex):
        raise builder.refuse(
            f"a number is needed here, not {describe(value)}",
            "Pick one element, or use NumPy's function for whole arrays",
        )
    return value


def scalar(builder: Builder, value: Value) -> Scalar:
    number = numeric(builder, value)
    if isinstance(number, Complex):
        raise builder.refuse("a real number is needed here", "Take `.real` or `abs()` of it")
    return number


def parse_float(builder: Builder, value: Value) -> Value:
    """Convert a string such as "inf" to a float. Return any other value unchanged."""
    if not isinstance(value, Static) or not isinstance(value.value, str):
        return value
    try:
        return Scalar.of(float(value.value))
    except ValueError:
        raise builder.refuse(f"{value.value!r} is not a number", "Check its spelling") from None


def truth(value: Scalar) -> Expr:
    expr = value.expr
    return expr if expr.dtype == BOOL else op("ne", expr, const(0, expr.dtype))


def checked_cast(builder: Builder, value: Expr, dtype: str) -> Expr:
    """Cast to `dtype`. The call raises if that is an integer type which cannot hold the value."""
    if dtype in INTEGERS and value.dtype != dtype:
        low, high = integer_range(dtype)
        problem = f"the value does not fit in {dtype}"
        if value.dtype in FLOATS:
            limits = math.nextafter(low - 1, 0), math.nextafter(high + 1, 0)
            value = builder.check_range("strictly", cast(value, "float64"), *limits, problem)
        else:
            least, most = integer_range(value.dtype)
            value = builder.check_range("within", value, max(low, least), min(high, most), problem)
    return builder.simplify(cast(value, dtype))


def cast_for_store(builder: Builder, value: Scalar, dtype: str) -> Expr:
    """Cast as `array[i] = value` does. Only NumPy integers wrap, and only into unsigned arrays."""
    wraps = dtype in UNSIGNED and value.expr.dtype in INTEGERS
    if wraps and not all(t.weak for t in value.types):
        return cast(value.expr, dtype)
    return checked_cast(builder, value.expr, dtype)


def exact_cast(builder: Builder, value: Expr, dtype: str) -> Expr:
    """Cast for a variable that holds several types. The call raises if an integer is too large."""
    if dtype in FLOATS and value.dtype in ("int64", "uint64") and not isinstance(value, Const):
        low = max(-_EXACT_IN_FLOAT64, integer_range(value.dtype)[0])
        problem = "an integer this large cannot share a variable with other types"
        value = builder.check_range("within", value, low, _EXACT_IN_FLOAT64, problem)
    return builder.simplify(cast(value, dtype))


def unify(builder: Builder, *values: Scalar) -> tuple[list[Expr], NumberTypes]:
    """Cast alternative values to one dtype. Also return all the types that they may have."""
    types = frozenset(t for value in values for t in value.types)
    return [exact_cast(builder, value.expr, storage_dtype(types)) for value in values], types


def index(builder: Builder, value: Value) -> Expr:
    """Convert a value to an integer for use as a subscript, an extent or a loop bound."""
    number = scalar(builder, value)
    if number.expr.dtype in FLOATS:
        raise builder.refuse("an integer is needed here, not a float", "Use `//` or `int()`")
    return builder.as_sizes(checked_cast(builder, number.expr, INDEX))


def fixed_integer(builder: Builder, value: Value, what: str) -> int:
    """Return an integer that must be known while lifting, such as an axis."""
    number = index(builder, value)
    if not builder.assumptions.knows(number):
        raise builder.refuse_varying(
            f"{what} must be a constant or an argument", "Use a branch for each"
        )
    return builder.assumptions.value(number)


def fixed_flag(builder: Builder, value: Value, what: str) -> bool:
    flag = builder.simplify(truth(scalar(builder, value)))
    if isinstance(flag, Const):
        return bool(flag.value)
    if not builder.lessons.is_flexible or (decided := builder.decide(flag)) is None:
        raise builder.refuse_varying(f"{what} must not depend on the data", "Write True or False")
    return decided


def converted(builder: Builder, number: Numeric, dtype: str) -> tuple[Expr, ...]:
    """Convert as `astype` does, and return the parts. Only NumPy's integers may wrap around."""
    if dtype in COMPLEX_PARTS:
        real, imag = (*parts_of(number), ZERO)[:2]
        return tuple(builder.simplify(cast(part, COMPLEX_PARTS[dtype])) for part in (real, imag))
    value = scalar(builder, number)
    if value.weak or value.expr.dtype in FLOATS:
        return (checked_cast(builder, value.expr, dtype),)
    return (builder.simplify(cast(value.expr, dtype)),)


def numpy_type(kind: Any) -> Any:
    """NumPy's type for one of Numba's, such as `numba.float64`. Anything else stays as it is."""
    if not type(kind).__module__.startswith("numba.core.types.scalars"):
        return kind
    return np.dtype("bool" if kind.name.startswith("bool") else kind.name).type


def dtype_named(builder: Builder, value: Value, default: str = "float64") -> str:
    if value == NONE:
        return default
    try:
        dtype = np.dtype(numpy_type(value.value) if isinstance(value, Static) else object)
        name = dtype.name if dtype.isnative else ""
    except TypeError:
        name = ""
    if name not in ARGUMENT_DTYPES:
        raise builder.refuse(
            "this dtype is not supported", f"Use one of {', '.join(ARGUMENT_DTYPES)}"
        )
    return name
