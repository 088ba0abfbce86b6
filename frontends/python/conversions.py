"""Conversions between numbers, failing where Python or NumPy would."""

from __future__ import annotations

import math

from autotune.frontends.builder import Builder
from autotune.frontends.python.values import Array, Kinds, Scalar, Value, describe, storage
from autotune.ir.dtypes import BOOL, FLOATS, INDEX, INTEGERS, UNSIGNED, integer_range
from autotune.ir.expr import Const, Expr, cast, const, op

_EXACT_IN_FLOAT64 = 2**53


def scalar(builder: Builder, value: Value) -> Scalar:
    if isinstance(value, Array) and not value.shape:
        return Scalar.typed(value.at(()))
    if not isinstance(value, Scalar):
        raise builder.refuse(
            f"a number is needed here, not {describe(value)}",
            "Write the operation as a loop over single elements",
        )
    return value


def truth(value: Scalar) -> Expr:
    expr = value.expr
    return expr if expr.dtype == BOOL else op("ne", expr, const(0, expr.dtype))


def narrowed(builder: Builder, value: Expr, dtype: str) -> Expr:
    """`value` as `dtype`. A number that an integer type cannot hold is an error."""
    if dtype in INTEGERS and value.dtype != dtype:
        low, high = integer_range(dtype)
        problem = f"the value does not fit in {dtype}"
        if value.dtype in FLOATS:
            limits = math.nextafter(low - 1, 0), math.nextafter(high + 1, 0)
            value = builder.bounded("strictly", cast(value, "float64"), *limits, problem)
        else:
            least, most = integer_range(value.dtype)
            value = builder.bounded("within", value, max(low, least), min(high, most), problem)
    return builder.simplify(cast(value, dtype))


def stored(builder: Builder, value: Scalar, dtype: str) -> Expr:
    """What `array[i] = value` stores: only NumPy's integers wrap, and only into unsigned arrays."""
    wraps = dtype in UNSIGNED and value.expr.dtype in INTEGERS
    if wraps and not all(kind.weak for kind in value.kinds):
        return cast(value.expr, dtype)
    return narrowed(builder, value.expr, dtype)


def preserved(builder: Builder, value: Expr, dtype: str) -> Expr:
    """`value` in the storage of a variable that also holds other types."""
    if dtype in FLOATS and value.dtype in ("int64", "uint64") and not isinstance(value, Const):
        low = max(-_EXACT_IN_FLOAT64, integer_range(value.dtype)[0])
        problem = "an integer this large cannot share a variable with other types"
        value = builder.bounded("within", value, low, _EXACT_IN_FLOAT64, problem)
    return builder.simplify(cast(value, dtype))


def united(builder: Builder, *values: Scalar) -> tuple[list[Expr], Kinds]:
    """Values of which one will be picked, in one storage."""
    kinds = frozenset(kind for value in values for kind in value.kinds)
    return [preserved(builder, value.expr, storage(kinds)) for value in values], kinds


def index(builder: Builder, value: Value) -> Expr:
    """A subscript, extent or loop bound."""
    number = scalar(builder, value)
    if number.expr.dtype in FLOATS:
        raise builder.refuse("an integer is needed here, not a float", "Use `//` or `int()`")
    return narrowed(builder, number.expr, INDEX)
