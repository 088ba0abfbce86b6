"""Operators and ufuncs on whole arrays. They build a formula, and storing it emits the loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from autotune.frontends.core.arithmetic import UFUNCS, rounded_product
from autotune.frontends.core.arrays.assignment import assign, require_writable
from autotune.frontends.core.arrays.indexing import subscripted
from autotune.frontends.core.arrays.memory import (
    as_array,
    cheap_to_reuse,
    loop_nest,
    materialize,
    snapshot_number,
    store_element,
)
from autotune.frontends.core.arrays.shapes import (
    broadcast,
    checked_broadcast,
    common_shape,
    is_broadcast,
)
from autotune.frontends.core.arrays.views import part_of, with_unit_axes
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.complex_numbers import apply_to_numbers, common_dtype
from autotune.frontends.core.conversions import (
    converted,
    dtype_named,
    fixed_flag,
    fixed_integer,
    parse_float,
    scalar,
    truth,
)
from autotune.frontends.core.table import Handler, handles
from autotune.frontends.core.values import (
    NONE,
    Array,
    Complex,
    Numeric,
    Scalar,
    Static,
    StoredList,
    Value,
    containers_in,
    number_from,
    parts_of,
)
from autotune.ir.dtypes import ARGUMENT_DTYPES, BOOL, FLOATS
from autotune.ir.expr import Const, Op, const, op, symbols

_ZERO, _YES = Scalar.of(0), Scalar.of(True)
# NumPy's `**` takes these short cuts for arrays of floats.
_POWERS = {0.5: "sqrt", -1: "reciprocal", 1: "positive"}


def map_elements(
    builder: Builder, function: Callable[..., Numeric], operands: Sequence[Value]
) -> Value:
    """Apply a function of numbers to every element, with broadcasting."""
    given = [
        operand if isinstance(operand, Scalar | Complex) else as_array(builder, operand, True)
        for operand in operands
    ]
    given = [o.element if isinstance(o, Array) and not o.shape else o for o in given]
    arrays = [operand for operand in given if isinstance(operand, Array)]
    if not arrays:
        return function(*given)
    if len({array.mask_key for array in arrays}) > 1:
        given = [as_array(builder, o) if isinstance(o, Array) else o for o in given]
        arrays = [operand for operand in given if isinstance(operand, Array)]
    shape = common_shape(builder, [array.shape for array in arrays])

    def element(operand: Numeric | Array) -> Numeric:
        if not isinstance(operand, Array):
            return snapshot_number(builder, "operand", operand)
        pairs = zip(operand.shape[::-1], shape[::-1], strict=False)
        if operand.rank < len(shape) or any(is_broadcast(builder, *pair) for pair in pairs):
            operand = cheap_to_reuse(builder, operand)
        return broadcast(builder, operand, shape).element

    return replace(arrays[0].with_parts(parts_of(function(*map(element, given)))), shape=shape)


def apply(builder: Builder, name: str, operands: Sequence[Value], python: bool = False) -> Value:
    """Apply the ufunc `name` to arrays or numbers, or with `python` the matching operator."""
    on_arrays = any(isinstance(operand, Array) for operand in operands)
    on_arrays |= any(isinstance(o, Scalar) and not o.weak for o in operands) and any(
        isinstance(o, tuple | StoredList) and name != "multiply" for o in operands
    )
    if python and not on_arrays and any(isinstance(o, tuple | StoredList) for o in operands):
        raise builder.refuse("this operator does not work on tuples", "Use np.array")
    match name, operands:
        case "power", [Array(dtype=dtype) as base, Scalar(Const(exponent), weak=True)]:
            if python and dtype in FLOATS and exponent in _POWERS:
                name, operands = _POWERS[exponent], [base]
            elif python and dtype == BOOL and repr(exponent) == "2":
                name, operands = "square", [base]
    if name == "power" and on_arrays:
        return map_elements(builder, partial(_power, builder), operands)
    python &= not on_arrays
    return map_elements(
        builder, lambda *numbers: apply_to_numbers(builder, name, numbers, python), operands
    )


def _power(builder: Builder, base: Numeric, exponent: Numeric) -> Numeric:
    """If all elements share the exponent 0.5, NumPy takes a square root, which differs at -0.0 and -inf."""
    result = apply_to_numbers(builder, "power", [base, exponent], False)
    if not isinstance(result, Scalar) or not isinstance(result.expr, Op) or result.expr.op != "pow":
        return result
    x, power = result.expr.args
    if parts_of(exponent)[0].dtype not in FLOATS or any(name[0] == "?" for name in symbols(power)):
        return result
    if isinstance(power, Const):
        return replace(result, expr=op("sqrt", x)) if power.value == 0.5 else result
    is_root = op("eq", power, const(0.5, power.dtype))
    return replace(result, expr=op("select", is_root, op("sqrt", x), result.expr))


def _ufunc(ufunc: np.ufunc, builder: Builder, *values: Value) -> Value:
    if len(values) not in (ufunc.nin, ufunc.nin + 1):
        raise builder.refuse(f"`{ufunc.__name__}` takes {ufunc.nin} operands", "Mend the call")
    result = apply(builder, ufunc.__name__, values[: ufunc.nin])
    return write_to_out(builder, values[-1], result) if len(values) > ufunc.nin else result


def write_to_out(builder: Builder, out: Value, result: Value) -> Value:
    """Store the result in `out` if that is given, and return what the NumPy call would."""
    if out == NONE:
        return result
    target = as_array(builder, out[0] if isinstance(out, tuple) and len(out) == 1 else out)
    assign(builder, target, result, same_kind=True)
    return target


def require_plain_out(builder: Builder, out: Value, result: Value) -> None:
    """Unlike a ufunc, a reduction does not broadcast into `out`, and computes in its dtype."""
    target, source = as_array(builder, out), as_array(builder, result)
    wider = target.dtype != source.dtype and np.can_cast(source.dtype, target.dtype)
    if wider or target.rank != source.rank:
        raise builder.refuse(
            f"`out` must be {source.dtype} of rank {source.rank} here",
            "Convert the operand first, or assign the result",
        )


for _name in UFUNCS:
    handles(getattr(np, _name))(partial(_ufunc, getattr(np, _name)))


@handles(method="conj")
@handles(method="conjugate")
def _conjugate(builder: Builder, a: Value) -> Value:
    """For a real array the method returns the array itself, whereas the function copies it."""
    return (
        a if len(as_array(builder, a, masked=True).parts) == 1 else apply(builder, "conjugate", [a])
    )


def ufunc_name(builder: Builder, ufunc: Value) -> str:
    assert isinstance(ufunc, Static)
    if ufunc.value.__name__ not in UFUNCS or ufunc.value.nin != 2:
        raise builder.refuse(f"`{ufunc.value.__name__}` is not supported here", "Write it as loops")
    return str(ufunc.value.__name__)


@handles(np.ufunc.outer)
def _outer(builder: Builder, ufunc: Value, a: Value, b: Value) -> Value:
    left, right = as_array(builder, a), as_array(builder, b)
    column = with_unit_axes(left, range(left.rank, left.rank + right.rank))
    return apply(builder, ufunc_name(builder, ufunc), [column, right])


@handles(np.ufunc.at)
def _at(builder: Builder, ufunc: Value, a: Value, indices: Value, b: Value) -> Value:
    """An index that occurs twice is updated twice, which `a[indices] += b` does not do."""
    target = as_array(
        builder, subscripted(builder, materialize(builder, as_array(builder, a)), indices)
    )
    source = as_array(builder, b)
    if any(target.base in containers_in(value) for value in (indices, b)):
        raise builder.refuse("the indices or values are part of the array", "Pass a copy of them")
    source = checked_broadcast(builder, source, target.shape)
    require_writable(builder, target)
    builder.record_store(target.base)
    with loop_nest(builder, target.base, source.shape) as places:
        cell = target.at(places)
        operand = b if isinstance(b, Scalar | Complex) else source.at(places).element
        total = apply_to_numbers(
            builder, ufunc_name(builder, ufunc), [cell.element, operand], False
        )
        store_element(builder, cell, converted(builder, total, target.dtype))
    return NONE


def as_dtype(builder: Builder, value: Value, dtype: str) -> Value:
    return map_elements(builder, lambda x: number_from(converted(builder, x, dtype)), [value])


@handles(np.astype, method="astype")
def _astype(builder: Builder, x: Value, dtype: Value, *, copy: Value = _YES) -> Value:
    if not fixed_flag(builder, copy, "`copy`") and as_array(builder, x, True).dtype == dtype_named(
        builder, dtype
    ):
        return x
    return as_dtype(builder, x, dtype_named(builder, dtype))


def _scalar_type(dtype: str, builder: Builder, x: Value = _ZERO, /) -> Value:
    if isinstance(x, Array) and x.shape and x.dtype == dtype:
        return x
    return as_dtype(builder, parse_float(builder, x), dtype)


def conversion_to(kind: object) -> Handler | None:
    """The handler of a scalar type such as `np.float32`. They are told by name, to spare an import."""
    if isinstance(kind, type) and issubclass(kind, np.generic) and kind.__name__ in ARGUMENT_DTYPES:
        return partial(_scalar_type, kind.__name__)
    return None


@handles(np.clip, method="clip")
def _clip(
    builder: Builder,
    a: Value,
    a_min: Value = NONE,
    a_max: Value = NONE,
    *,
    min: Value = NONE,
    max: Value = NONE,
) -> Value:
    bounds = ("maximum", a_min), ("maximum", min), ("minimum", a_max), ("minimum", max)
    # ml_dtypes has no `clip` of its own, so NumPy takes that of float32.
    is_bfloat16 = as_array(builder, a, masked=True).dtype == "bfloat16"
    if is_bfloat16 and sum(bound != NONE for _, bound in bounds) > 1:
        a = as_dtype(builder, a, "float32")
    for name, bound in bounds:
        a = a if bound == NONE else apply(builder, name, [a, bound])
    return a.as_copy() if isinstance(a, Array) else a


@handles(np.where)
def _where(builder: Builder, condition: Value, x: Value, y: Value, /) -> Value:
    """Of numbers alone, NumPy makes an array of rank 0. A loop or branch can carry only the number."""
    chosen = where(builder, condition, x, y)
    return chosen if builder.path else as_array(builder, chosen, masked=True)


def where(builder: Builder, condition: Value, x: Value, y: Value, /) -> Value:
    def pick(test: Numeric, *arms: Numeric) -> Numeric:
        yes, no = (converted(builder, arm, common_dtype(arms)) for arm in arms)
        holds = truth(scalar(builder, test))
        return number_from([op("select", holds, *pair) for pair in zip(yes, no, strict=True)])

    return map_elements(builder, pick, [condition, x, y])


@handles(np.round, np.around, method="round")
def _round(builder: Builder, a: Value, decimals: Value = _ZERO) -> Value:
    digits = fixed_integer(builder, decimals, "the number of decimals")

    def rounded(number: Numeric) -> Numeric:
        x = scalar(builder, number).expr
        if x.dtype not in FLOATS and digits >= 0:
            return Scalar.typed(x)
        if x.dtype not in FLOATS:
            raise builder.refuse("integers cannot be rounded here", "Convert to float first")
        scale = const(10.0 ** abs(digits), x.dtype)
        there, back = ("mul", "div") if digits > 0 else ("div", "mul")
        return Scalar.typed(op(back, op("rint", op(there, x, scale)), scale))

    return map_elements(builder, rounded, [a])


@handles(np.angle)
def _angle(builder: Builder, z: Value) -> Value:
    parts = (part_of(imaginary, builder, z) for imaginary in (True, False))
    return apply(builder, "arctan2", list(parts))


def c_function(name: str, x: Any) -> Any:
    """For our definitions of SciPy's functions: one of C's, such as `erf`, of floats."""
    return np.vectorize(getattr(math, name.removeprefix("t")))(x)


@handles(c_function)
def _c_function(builder: Builder, name: Static, x: Value) -> Value:
    return map_elements(builder, lambda n: Scalar.typed(op(name.value, *parts_of(n))), [x])


def multiply_apart(a: Any, b: Any) -> Any:
    """For our definitions of NumPy's functions: `a * b`, rounded before anything is added to it."""
    return a * b


@handles(multiply_apart)
def _multiply_apart(builder: Builder, a: Value, b: Value) -> Value:
    def product(*factors: Numeric) -> Numeric:
        dtype = np.result_type(common_dtype(factors), 1.0).name
        return Scalar.typed(rounded_product(*(converted(builder, x, dtype)[0] for x in factors)))

    return map_elements(builder, product, [a, b])
