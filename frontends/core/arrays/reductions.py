"""Reductions and scans along axes, such as `sum`, `max`, `var` and `cumsum`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from autotune.frontends.core.arrays.capacities import upper_bound
from autotune.frontends.core.arrays.elementwise import apply, as_dtype, ufunc_name
from autotune.frontends.core.arrays.memory import (
    allocate,
    array_or_number,
    as_array,
    fill,
    loop_nest,
    store_element,
)
from autotune.frontends.core.arrays.shapes import axis_numbers, element_count
from autotune.frontends.core.arrays.views import flattened, part_of, permuted, with_unit_axes
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.complex_numbers import apply_to_numbers
from autotune.frontends.core.conversions import converted, dtype_named, fixed_flag
from autotune.frontends.core.table import handles
from autotune.frontends.core.values import NONE, Array, Scalar, Value, axis_symbols, parts_of
from autotune.ir.dtypes import BOOL, COMPLEX_PARTS, FLOATS, HALVES, INDEX
from autotune.ir.expr import Expr, cast, const, fold, op
from autotune.ir.linear import linear
from autotune.ir.operators import identity
from autotune.ir.simplify import evaluate

_NO, _FIRST_AXIS = Scalar.of(False), Scalar.of(0)
# NumPy uses pairwise summation. A running float32 sum longer than this would be less accurate.
_LONGEST_FLOAT32_SUM = 4096
_OF_SIZES = {"add": "add", "multiply": "mul", "minimum": "min", "maximum": "max"}
_OPERATORS = {
    "add": "add",
    "multiply": "mul",
    "minimum": "minimum",
    "maximum": "maximum",
    "logical_and": "bitand",
    "logical_or": "bitor",
    "bitwise_and": "bitand",
    "bitwise_or": "bitor",
    "bitwise_xor": "bitxor",
}


def _identity_element(builder: Builder, ufunc: str, dtype: str) -> tuple[Expr, ...]:
    part = COMPLEX_PARTS.get(dtype, dtype)
    value = 0 if ufunc == "add" else identity(_OPERATORS[ufunc], part)
    return converted(builder, Scalar.typed(const(value, part)), dtype)


def reduce_axes(builder: Builder, ufunc: str, terms: Array, reduced: Sequence[int]) -> Array:
    """Combine the terms along some axes, in their own dtype. Halves are gathered in float32."""
    if terms.dtype in HALVES:
        total = reduce_axes(builder, ufunc, _typed(builder, terms, "float32"), reduced)
        return _typed(builder, total, terms.dtype)
    neutral = _identity_element(builder, ufunc, terms.dtype)
    if terms.mask is not None:
        pairs = zip(terms.parts, neutral, strict=True)
        terms = Array(terms.shape, tuple(op("select", terms.mask, *pair) for pair in pairs))
    kept = [axis for axis in range(terms.rank) if axis not in reduced]
    terms = permuted(terms, [*kept, *sorted(reduced)])
    total = allocate(builder, terms.shape[: len(kept)], terms.dtype)
    fill(builder, total, Array((), neutral))
    with loop_nest(builder, total.base, terms.shape) as indices:
        cell = total.at(indices[: len(kept)])
        step = apply_to_numbers(
            builder, ufunc, [cell.element, terms.at(indices).element], python=False
        )
        store_element(builder, cell, parts_of(step))
    if ufunc == "add" and terms.dtype in FLOATS:
        builder.sum_terms[total.parts[0]] = terms
    return total


def _typed(builder: Builder, array: Array, dtype: str) -> Array:
    return array.with_parts(converted(builder, array.element, dtype))


def _operand(builder: Builder, a: Value, axis: Value, keepdims: Value) -> tuple[Array, list[int]]:
    array = as_array(builder, a, masked=axis == NONE)
    if array.mask and array.rank > 1 and fixed_flag(builder, keepdims, "`keepdims`"):
        raise builder.refuse("`keepdims` does not go with this mask", "Leave it out")
    axis = axis if array.shape else NONE
    return array, list(range(array.rank)) if axis == NONE else axis_numbers(
        builder, axis, array.rank
    )


def _count(builder: Builder, array: Array, reduced: Sequence[int]) -> Scalar:
    """Return how many elements go into each result."""
    if array.mask is None:
        return Scalar.typed(
            element_count(builder, [array.shape[axis] for axis in reduced]), weak=True
        )
    hits = reduce_axes(builder, "add", Array(array.shape, (cast(array.mask, INDEX),)), reduced)
    return Scalar.typed(hits.parts[0], weak=True)


def _with_keepdims(
    builder: Builder, result: Value, reduced: Sequence[int], keepdims: Value
) -> Value:
    array = as_array(builder, result)
    keeps = fixed_flag(builder, keepdims, "`keepdims`")
    return array_or_number(with_unit_axes(array, reduced) if keeps else array)


def accurate_sum(builder: Builder, terms: Array, reduced: Sequence[int]) -> Array:
    """Sum along the axes, in double precision if the sum is too long for single precision."""
    wider = {"float32": "float64", "complex64": "complex128"}.get(terms.dtype)
    if wider:
        length = element_count(
            builder, [upper_bound(builder, terms.shape[axis]) for axis in reduced]
        )
        is_long = evaluate(length, builder.assumptions.sizes) > _LONGEST_FLOAT32_SUM
        if not is_long:
            builder.assumptions.assume(linear(length) * -1 + _LONGEST_FLOAT32_SUM)
        else:
            total = reduce_axes(builder, "add", _typed(builder, terms, wider), reduced)
            return _typed(builder, total, terms.dtype)
    return reduce_axes(builder, "add", terms, reduced)


def _reduce(
    ufunc: str,
    builder: Builder,
    a: Value,
    axis: Value = NONE,
    dtype: Value = NONE,
    *,
    keepdims: Value = _NO,
) -> Value:
    items = a if isinstance(a, tuple) and (axis, dtype, keepdims) == (NONE, NONE, _NO) else ()
    sizes = [item.expr for item in items if isinstance(item, Scalar) and item.expr.dtype == INDEX]
    if builder.lessons.is_flexible and ufunc in _OF_SIZES and 0 < len(sizes) == len(items):
        # Outside memory, `np.prod(shape)` stays a size.
        return Scalar.typed(builder.simplify(fold(_OF_SIZES[ufunc], sizes)))
    array, reduced = _operand(builder, a, axis, keepdims)
    try:
        natural = getattr(np, ufunc).reduce(np.ones(1, array.dtype)).dtype.name
    except TypeError:
        natural = None
    if ufunc not in _OPERATORS or natural is None:
        raise builder.refuse(f"cannot reduce {array.dtype} with `{ufunc}`", "Write it as a loop")
    if ufunc in ("minimum", "maximum"):
        _require_elements(builder, array, reduced)
    terms = _typed(builder, array, dtype_named(builder, dtype, natural))
    total = (
        accurate_sum(builder, terms, reduced)
        if ufunc == "add"
        else reduce_axes(builder, ufunc, terms, reduced)
    )
    return _with_keepdims(builder, total, reduced, keepdims)


def _require_elements(builder: Builder, array: Array, reduced: Sequence[int]) -> None:
    counts = (
        [_count(builder, array, reduced).expr] if array.mask else [array.shape[n] for n in reduced]
    )
    for count in counts:
        if not builder.decide(op("lt", 0, count)):
            builder.require(op("lt", 0, count), "an empty array has no extreme")


handles(np.sum, method="sum", accumulates=True)(partial(_reduce, "add"))
handles(np.prod, method="prod", accumulates=True)(partial(_reduce, "multiply"))
handles(np.min, np.amin, method="min")(partial(_reduce, "minimum"))
handles(np.max, np.amax, method="max")(partial(_reduce, "maximum"))
handles(np.any, method="any")(partial(_reduce, "logical_or"))
handles(np.all, method="all")(partial(_reduce, "logical_and"))


@handles(np.ufunc.reduce, accumulates=True)
def _ufunc_reduce(
    builder: Builder,
    ufunc: Value,
    array: Value,
    axis: Value = _FIRST_AXIS,
    *,
    keepdims: Value = _NO,
) -> Value:
    return _reduce(ufunc_name(builder, ufunc), builder, array, axis, keepdims=keepdims)


@handles(np.count_nonzero)
def _count_nonzero(
    builder: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = _NO
) -> Value:
    return _reduce("add", builder, as_dtype(builder, a, BOOL), axis, keepdims=keepdims)


def _average(builder: Builder, terms: Array, reduced: Sequence[int], count: Value) -> Array:
    if terms.dtype in HALVES:
        total = reduce_axes(builder, "add", _typed(builder, terms, "float32"), reduced)
    else:
        total = accurate_sum(builder, terms, reduced)
    return _typed(builder, as_array(builder, apply(builder, "divide", [total, count])), terms.dtype)


def _inexact(builder: Builder, array: Array, dtype: Value) -> Array:
    natural = array.dtype if array.dtype in (*FLOATS, *COMPLEX_PARTS) else "float64"
    return _typed(builder, array, dtype_named(builder, dtype, natural))


@handles(np.mean, method="mean", accumulates=True)
def _mean(
    builder: Builder, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = _NO
) -> Value:
    array, reduced = _operand(builder, a, axis, keepdims)
    mean = _average(
        builder, _inexact(builder, array, dtype), reduced, _count(builder, array, reduced)
    )
    return _with_keepdims(builder, mean, reduced, keepdims)


def _variance(
    root: bool,
    builder: Builder,
    a: Value,
    axis: Value = NONE,
    dtype: Value = NONE,
    *,
    ddof: Value = _FIRST_AXIS,
    keepdims: Value = _NO,
) -> Value:
    array, reduced = _operand(builder, a, axis, keepdims)
    array, count = _inexact(builder, array, dtype), _count(builder, array, reduced)
    mean = _average(builder, array, reduced, count)
    gaps = apply(
        builder, "subtract", [array, with_unit_axes(mean, reduced) if mean.shape else mean]
    )
    squares = apply(builder, "square", [part_of(False, builder, gaps)])
    if array.dtype in COMPLEX_PARTS:
        more = apply(builder, "square", [part_of(True, builder, gaps)])
        squares = apply(builder, "add", [squares, more])
    freedom = apply(builder, "maximum", [apply(builder, "subtract", [count, ddof]), _FIRST_AXIS])
    assert isinstance(freedom, Scalar)
    divisor = Scalar.typed(freedom.expr, weak=True)
    variance = _average(builder, as_array(builder, squares, masked=True), reduced, divisor)
    return _with_keepdims(
        builder, apply(builder, "sqrt", [variance]) if root else variance, reduced, keepdims
    )


handles(np.var, method="var", accumulates=True)(partial(_variance, False))
handles(np.std, method="std", accumulates=True)(partial(_variance, True))


def _array_and_axis(builder: Builder, a: Value, axis: Value) -> tuple[Array, int]:
    if axis == NONE or not as_array(builder, a).shape:
        return flattened(builder, as_array(builder, a).as_copy()), 0
    array = as_array(builder, a)
    if isinstance(axis, tuple):
        raise builder.refuse("this function takes one axis", "Reshape first")
    return array, axis_numbers(builder, axis, array.rank)[0]


def _arg_extreme(
    ufunc: str, builder: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = _NO
) -> Value:
    """Find the extreme value, then the first index that holds it. Both steps are reductions."""
    array, along = _array_and_axis(builder, a, axis)
    _require_elements(builder, array, [along])
    best = with_unit_axes(reduce_axes(builder, ufunc, array, [along]), [along])
    is_best = [apply(builder, "equal", [array, best]), apply(builder, "not_equal", [array, array])]
    hit = as_array(builder, apply(builder, "bitwise_or", is_best)).parts[0]
    places = Array(array.shape, (axis_symbols(array.rank)[along],), mask=hit)
    rank = as_array(builder, a).rank
    reduced = range(rank) if axis == NONE or not rank else [along]
    return _with_keepdims(
        builder, reduce_axes(builder, "minimum", places, [along]), reduced, keepdims
    )


handles(np.argmin, method="argmin")(partial(_arg_extreme, "minimum"))
handles(np.argmax, method="argmax")(partial(_arg_extreme, "maximum"))


def _scan(ufunc: str, builder: Builder, a: Value, axis: Value = NONE, dtype: Value = NONE) -> Value:
    array, along = _array_and_axis(builder, a, axis)
    natural = getattr(np, ufunc).accumulate(np.ones(1, array.dtype)).dtype.name
    terms = _typed(builder, array, dtype_named(builder, dtype, natural))
    totals = allocate(builder, terms.shape, terms.dtype)
    fill(builder, totals, terms)
    rest = list(terms.shape)
    rest[along] = builder.simplify(op("sub", rest[along], 1))
    with loop_nest(builder, totals.base, rest) as indices:
        before = totals.at(indices).element
        indices[along] = op("add", indices[along], 1)
        cell = totals.at(indices)
        store_element(
            builder, cell, parts_of(apply_to_numbers(builder, ufunc, [before, cell.element], False))
        )
    return totals


handles(np.cumsum, method="cumsum", accumulates=True)(partial(_scan, "add"))
handles(np.cumprod, method="cumprod", accumulates=True)(partial(_scan, "multiply"))


@handles(np.ufunc.accumulate, accumulates=True)
def _accumulate(builder: Builder, ufunc: Value, array: Value, axis: Value = _FIRST_AXIS) -> Value:
    name = ufunc_name(builder, ufunc)
    if name not in ("add", "multiply", "minimum", "maximum"):
        raise builder.refuse(f"cannot accumulate with `{name}`", "Write it as a loop")
    return _scan(name, builder, array, axis)
