"""Functions that create arrays, such as `zeros`, `arange`, `concatenate` and `triu`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from autotune.frontends.core.arithmetic import rounded_product
from autotune.frontends.core.arrays.assignment import assign
from autotune.frontends.core.arrays.capacities import upper_bound, with_room
from autotune.frontends.core.arrays.elementwise import as_dtype
from autotune.frontends.core.arrays.memory import (
    allocate,
    as_array,
    copied,
    fill,
    has_c_order,
    materialize,
)
from autotune.frontends.core.arrays.shapes import (
    axis_numbers,
    element_count,
    larger,
    matching_extent,
    shape_from,
)
from autotune.frontends.core.arrays.views import permuted, reshaped, with_unit_axes
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.complex_numbers import common_dtype
from autotune.frontends.core.conversions import (
    checked_cast,
    converted,
    dtype_named,
    fixed_flag,
    fixed_integer,
    numeric,
    scalar,
)
from autotune.frontends.core.table import handles
from autotune.frontends.core.values import (
    NONE,
    Array,
    ListValue,
    Scalar,
    Static,
    StoredList,
    Table,
    Value,
    axis_symbols,
)
from autotune.ir.dtypes import BOOL, FLOATS, HALVES, INDEX, INTEGERS, integer_range
from autotune.ir.expr import ZERO, Const, Expr, cast, const, op
from autotune.ir.linear import SIZE_LIMIT

_ZERO, _ONE, _YES, _FIFTY = map(Scalar.of, (0, 1, True, 50))
_C = Static("C")


def _extents(builder: Builder, shape: Value) -> list[Expr]:
    extents = shape_from(builder, shape)
    for extent in extents:
        if not builder.decide(op("le", 0, extent)):
            builder.require(op("le", 0, extent), "negative extent")
    return with_room(builder, [builder.simplify(larger(builder, e, ZERO)) for e in extents])


def _record_dtype(builder: Builder, dtype: Value) -> Any:
    """None unless it is the dtype of a record array, or the list of fields that spells one."""

    def spelled(part: Value) -> Any:
        if isinstance(part, tuple):
            return (list if isinstance(part, ListValue) else tuple)(map(spelled, part))
        return (
            part.value
            if isinstance(part, Static)
            else fixed_integer(builder, part, "a field's length")
        )

    if isinstance(dtype, ListValue):
        try:
            return np.dtype(spelled(dtype))
        except (TypeError, ValueError) as error:
            raise builder.refuse(f"this is no dtype ({error})", "Mend it") from None
    given = dtype.value if isinstance(dtype, Static) else None
    return given if isinstance(given, np.dtype) and given.names else None


def _new(
    content: Value, builder: Builder, shape: Value, dtype: Value = NONE, order: Value = _C
) -> Value:
    if record := _record_dtype(builder, dtype):
        extents = [Scalar.typed(extent) for extent in _extents(builder, shape)]
        columns = (
            as_array(
                builder,
                _new(
                    content, builder, (*extents, *map(Scalar.of, field.shape)), Static(field.base)
                ),
            )
            for field in map(record.__getitem__, record.names)
        )
        return Table(record.names, tuple(columns), len(extents), record)
    array = allocate(builder, _extents(builder, shape), dtype_named(builder, dtype))
    if order == _C:
        builder.contiguous.add(array.base)
    if content != NONE:
        assign(builder, array, content)
    return array


def _new_like(
    content: Value, builder: Builder, a: Value, dtype: Value = NONE, *, shape: Value = NONE
) -> Value:
    if isinstance(a, Table):
        own = tuple(map(Scalar.typed, a.columns[0].shape[: a.rank]))
        return _new(
            content,
            builder,
            own if shape == NONE else shape,
            Static(a.dtype) if dtype == NONE else dtype,
        )
    model = as_array(builder, a)
    extents = model.shape if shape == NONE else _extents(builder, shape)
    array = allocate(builder, extents, dtype_named(builder, dtype, model.dtype))
    if has_c_order(builder, model):
        builder.contiguous.add(array.base)
    if content != NONE:
        assign(builder, array, content)
    return array


handles(np.empty, np.ndarray)(partial(_new, NONE))
handles(np.zeros)(partial(_new, _ZERO))
handles(np.ones)(partial(_new, _ONE))
handles(np.empty_like)(partial(_new_like, NONE))
handles(np.zeros_like)(partial(_new_like, _ZERO))
handles(np.ones_like)(partial(_new_like, _ONE))


@handles(np.full)
def _full(builder: Builder, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    inferred = Static(as_array(builder, fill_value).dtype)
    return _new(fill_value, builder, shape, inferred if dtype == NONE else dtype)


@handles(np.full_like)
def _full_like(
    builder: Builder, a: Value, fill_value: Value, dtype: Value = NONE, *, shape: Value = NONE
) -> Value:
    return _new_like(fill_value, builder, a, dtype, shape=shape)


@handles(method="fill")
def _fill(builder: Builder, a: Value, value: Value) -> Value:
    assign(builder, as_array(builder, a), numeric(builder, value))
    return NONE


@handles(np.copyto)
def _copyto(builder: Builder, dst: Value, src: Value) -> Value:
    target = as_array(builder, dst)
    adapts = isinstance(src, Scalar) and src.weak and src.expr.dtype not in FLOATS
    assign(builder, target, src, same_kind=not adapts)
    return NONE


@handles(np.array, np.copy)
def _array(builder: Builder, object: Value, dtype: Value = NONE) -> Array:
    array = as_array(builder, object, masked=True)
    if isinstance(object, StoredList) and dtype == NONE:
        return array
    # Python's integers must fit in the dtype, whereas NumPy's wrap around.
    element = Scalar.typed(array.parts[0], weak=True) if _is_python(object) else array.element
    parts = converted(builder, element, dtype_named(builder, dtype, array.dtype))
    return array.with_parts(parts)


def _is_python(value: Value) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_python, value))
    return isinstance(value, Scalar) and value.weak


@handles(method="copy")
def _copy(builder: Builder, a: Value) -> Value:
    if isinstance(a, Table):
        return replace(a, columns=tuple(copied(builder, column) for column in a.columns))
    if not isinstance(a, Array) or a.mask is not None:
        return _array(builder, a) if isinstance(a, Array) else a
    copy = materialize(builder, a.as_copy())
    builder.contiguous.add(copy.base)
    return copy


@handles(np.asarray, np.asanyarray)
def _asarray(builder: Builder, a: Value, dtype: Value = NONE) -> Array:
    array = as_array(builder, a)
    same = dtype_named(builder, dtype, array.dtype) == array.dtype
    return array if same else _array(builder, array, dtype)


@handles(np.eye)
def _eye(
    builder: Builder, N: Value, M: Value = NONE, k: Value = _ZERO, dtype: Value = NONE
) -> Value:
    row, column = axis_symbols(2)
    on_diagonal = op("eq", op("add", row, shape_from(builder, k)[0]), column)
    flags = Array(tuple(_extents(builder, (N, N if M == NONE else M))), (on_diagonal,))
    return as_dtype(builder, flags, dtype_named(builder, dtype))


handles(np.identity)(lambda builder, n, dtype=NONE: _eye(builder, n, dtype=dtype))


def _triangle(upper: bool, builder: Builder, m: Value, k: Value = _ZERO) -> Value:
    array = as_array(builder, m)
    if array.rank < 2:
        raise builder.refuse("a triangle needs a matrix", "Broadcast it to one first")
    row, column = axis_symbols(array.rank)[-2:]
    ends = op("add", row, shape_from(builder, k)[0]), column
    inside = op("le", *(ends if upper else ends[::-1]))
    parts = (op("select", inside, part, const(0, part.dtype)) for part in array.parts)
    return Array(array.shape, tuple(parts))


handles(np.triu)(partial(_triangle, True))
handles(np.tril)(partial(_triangle, False))


@handles(np.arange)
def _arange(
    builder: Builder, start: Value, stop: Value = NONE, step: Value = _ONE, dtype: Value = NONE
) -> Value:
    given = [
        scalar(builder, v) for v in ((_ZERO, start, step) if stop == NONE else (start, stop, step))
    ]
    if not any(number.expr.dtype in FLOATS for number in given):
        low, high, _ = shape_from(builder, tuple(given))
        stride = fixed_integer(builder, step, "the step")
        if not stride:
            raise builder.refuse("the step is zero", "Give another")
        span = op("sub", high, low) if stride > 0 else op("sub", low, high)
        count = op("floordiv", op("add", larger(builder, span, ZERO), abs(stride) - 1), abs(stride))
        values = Array(
            (*with_room(builder, [builder.simplify(count)]),),
            (op("add", low, op("mul", stride, axis_symbols(1)[0])),),
        )
        final = dtype_named(
            builder, dtype, np.result_type(INDEX, *(n.expr.dtype for n in given)).name
        )
        if final in INTEGERS and not builder.decide(op("le", values.shape[0], 0)):
            builder.require(
                op("le", max(integer_range(final)[0], -SIZE_LIMIT), low),
                f"the start is below {final}",
            )
        return as_dtype(builder, values, final)
    known = [number.expr.value for number in given if isinstance(number.expr, Const)]
    if len(known) < 3 or not known[2] or not abs((known[1] - known[0]) / known[2]) < SIZE_LIMIT:
        return _counted_floats(builder, given, dtype)
    if dtype_named(builder, dtype) in (BOOL, *INTEGERS) and (known[0] % 1 or known[2] % 1):
        raise builder.refuse("`arange` of fractions gives floats here", "Convert with astype")
    length = Const(max(math.ceil((known[1] - known[0]) / known[2]), 0))
    final = dtype_named(builder, dtype)
    # NumPy finds the step from the first two elements, and goes on in their precision.
    working = "float32" if final in (*HALVES, "float32", "complex64") else "float64"
    rounding = final if final in HALVES else working
    first, second = np.array([known[0], known[0] + known[2]], rounding).astype(working)
    offset = rounded_product(
        cast(axis_symbols(1)[0], working), const(float(second - first), working)
    )
    return as_dtype(
        builder, Array((length,), (op("add", const(float(first), working), offset),)), final
    )


def _counted_floats(builder: Builder, given: Sequence[Scalar], dtype: Value) -> Array:
    """`arange` of floats that are not constants."""
    if dtype_named(builder, dtype) != "float64" or any(n.expr.dtype == "float32" for n in given):
        raise builder.refuse("`arange` gives only float64 here", "Convert with astype")
    start, stop, step = (builder.snapshot("end", cast(n.expr, "float64")) for n in given)
    count = checked_cast(builder, op("ceil", op("div", op("sub", stop, start), step)), INDEX)
    length = larger(builder, builder.snapshot("length", count), ZERO)
    (length,), (position,) = with_room(builder, [length]), axis_symbols(1)
    upper_bound(builder, length)
    second = builder.snapshot("second", op("add", start, step))
    later = op("add", start, rounded_product(cast(position, "float64"), op("sub", second, start)))
    return Array((length,), (op("select", op("eq", position, 1), second, later),))


@handles(np.linspace)
def _linspace(
    builder: Builder,
    start: Value,
    stop: Value,
    num: Value = _FIFTY,
    endpoint: Value = _YES,
    *,
    dtype: Value = NONE,
) -> Value:
    ends = [scalar(builder, start), scalar(builder, stop)]
    natural = common_dtype(ends) if common_dtype(ends) in FLOATS else "float64"
    low, high = (builder.snapshot("end", cast(end.expr, natural)) for end in ends)
    (count,), (position,) = _extents(builder, num), axis_symbols(1)
    closed = fixed_flag(builder, endpoint, "`endpoint`")
    gaps = op("max", op("sub", count, int(closed)), 1)
    step = builder.snapshot("step", op("div", op("sub", high, low), cast(gaps, natural)))
    value: Expr = op("add", rounded_product(cast(position, natural), step), low)
    if closed:
        value = op("select", op("eq", position, gaps), high, value)
    final = dtype_named(builder, dtype, natural)
    rounded = op("floor", value) if np.dtype(final).kind in "iu" else value
    return as_dtype(builder, Array((count,), (rounded,)), final)


def _pieces(builder: Builder, arrays: Value) -> list[Array]:
    if isinstance(arrays, Array) and arrays.shape:
        count = fixed_integer(builder, Scalar.typed(arrays.shape[0]), "the number of arrays")
        rest = axis_symbols(arrays.rank - 1)
        return [arrays.reindexed(arrays.shape[1:], [Const(n), *rest]) for n in range(count)]
    if not isinstance(arrays, tuple) or not arrays:
        raise builder.refuse("a tuple or list of arrays is needed here", "Write them out")
    return [as_array(builder, item) for item in arrays]


def _joined(builder: Builder, pieces: Sequence[Array], axis: int) -> Array:
    if len({piece.rank for piece in pieces}) > 1:
        raise builder.refuse("these arrays differ in rank", "Reshape them first")
    shape = list(pieces[0].shape)
    for piece in pieces[1:]:
        for n, extent in enumerate(piece.shape):
            shape[n] = (
                op("add", shape[n], extent)
                if n == axis
                else matching_extent(builder, shape[n], extent)
            )
    dtype = np.result_type(*(piece.dtype for piece in pieces)).name
    whole = allocate(builder, [builder.simplify(extent) for extent in shape], dtype)
    subscripts = axis_symbols(whole.rank)
    for piece in pieces:
        extents = (*shape[:axis], piece.shape[axis], *shape[axis + 1 :])
        parts = converted(builder, piece.element, dtype)
        fill(builder, whole.reindexed(extents, subscripts), Array(extents, parts))
        subscripts[axis] = op("add", subscripts[axis], piece.shape[axis])
    return whole


@handles(np.concatenate)
def _concatenate(builder: Builder, arrays: Value, axis: Value = _ZERO) -> Array:
    if isinstance(arrays, StoredList) and (whole := as_array(builder, arrays)).rank > 1:
        (along,) = axis_numbers(builder, axis, whole.rank - 1)
        whole = permuted(whole, [*range(1, along + 1), 0, *range(along + 1, whole.rank)]).as_copy()
        joined = element_count(builder, whole.shape[along : along + 2])
        return reshaped(builder, whole, [*whole.shape[:along], joined, *whole.shape[along + 2 :]])
    pieces = _pieces(builder, arrays)
    return _joined(builder, pieces, axis_numbers(builder, axis, pieces[0].rank)[0])


@handles(np.stack)
def _stack(builder: Builder, arrays: Value, axis: Value = _ZERO) -> Array:
    if isinstance(arrays, StoredList):
        whole = as_array(builder, arrays)
        (to,) = axis_numbers(builder, scalar(builder, axis), whole.rank)
        return permuted(whole, [*range(1, to + 1), 0, *range(to + 1, whole.rank)]).as_copy()
    pieces = _pieces(builder, arrays)
    place = axis_numbers(builder, scalar(builder, axis), pieces[0].rank + 1)
    return _joined(builder, [with_unit_axes(piece, place) for piece in pieces], place[0])


@handles(np.hstack)
def _hstack(builder: Builder, tup: Value) -> Array:
    pieces = [with_unit_axes(piece, range(1 - piece.rank)) for piece in _pieces(builder, tup)]
    return _joined(builder, pieces, int(pieces[0].rank > 1))


@handles(np.vstack)
def _vstack(builder: Builder, tup: Value) -> Array:
    if isinstance(tup, StoredList):
        whole = as_array(builder, tup)
        return (
            with_unit_axes(whole, range(1, 3 - whole.rank))
            if whole.rank <= 2
            else _concatenate(builder, tup)
        )
    pieces = [with_unit_axes(piece, range(2 - piece.rank)) for piece in _pieces(builder, tup)]
    return _joined(builder, pieces, 0)
