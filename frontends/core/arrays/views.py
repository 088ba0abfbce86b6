"""Attributes of arrays, and the functions that rearrange one without moving its elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.frontends.core.arrays.capacities import with_room
from autotune.frontends.core.arrays.memory import as_array
from autotune.frontends.core.arrays.shapes import (
    axis_numbers,
    checked_broadcast,
    element_count,
    larger,
    matching_extent,
    shape_from,
)
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import fixed_integer
from autotune.frontends.core.table import METHODS, handles
from autotune.frontends.core.values import (
    NONE,
    Array,
    Complex,
    Method,
    Scalar,
    Static,
    Value,
    axis_symbols,
)
from autotune.ir.dtypes import itemsize
from autotune.ir.expr import ONE, OUT_OF_RANGE, ZERO, Const, Expr, const, op, symbols

_LAST, _SECOND_LAST, _FIRST, _SECOND = map(Scalar.of, (-1, -2, 0, 1))
_C = Static("C")


def attribute(builder: Builder, owner: Array | Scalar | Complex, name: str) -> Value:
    if name in METHODS:
        return Method(METHODS[name], owner)
    if name in ("real", "imag"):
        return part_of(name == "imag", builder, owner)
    array = as_array(builder, owner, masked=name == "dtype")
    match name:
        case "shape":
            return tuple(Scalar.typed(extent, weak=True) for extent in array.shape)
        case "size":
            return Scalar.typed(element_count(builder, array.shape), weak=True)
        case "ndim":
            return Scalar.of(array.rank)
        case "dtype":
            return Static(np.dtype(array.dtype))
        case "itemsize":
            return Scalar.of(itemsize(array.dtype))
        case "T":
            return _transpose(builder, array)
        case "flat":
            return flattened(builder, array)
        case "strides" if array.in_memory and _is_contiguous(builder, array):
            size = Const(itemsize(array.dtype))
            steps = (
                element_count(builder, [*array.shape[n + 1 :], size]) for n in range(array.rank)
            )
            return tuple(Scalar.typed(step, weak=True) for step in steps)
        case "nbytes":
            count = element_count(builder, [*array.shape, Const(itemsize(array.dtype))])
            return Scalar.typed(count, weak=True)
        case "mT":
            return _swapaxes(builder, array, _LAST, _SECOND_LAST)
    raise builder.refuse(f"the array attribute `{name}` is not supported", "Write it as loops")


def part_of(imaginary: bool, builder: Builder, value: Value) -> Value:
    array = as_array(builder, value, masked=True)
    if imaginary and len(array.parts) == 1:
        array = replace(array.as_copy(), parts=(const(0, array.dtype),) * 2)
    part = array.parts[imaginary]
    if isinstance(value, Scalar | Complex):
        return Scalar.typed(part, value.weak)
    return replace(array, parts=(part,))


handles(np.real)(lambda builder, val: part_of(False, builder, val))
handles(np.imag)(lambda builder, val: part_of(True, builder, val))
handles(np.shape)(lambda builder, a: attribute(builder, as_array(builder, a), "shape"))
handles(np.size)(lambda builder, a: attribute(builder, as_array(builder, a), "size"))
handles(np.ndim)(lambda builder, a: attribute(builder, as_array(builder, a), "ndim"))


def permuted(array: Array, order: Sequence[int]) -> Array:
    new = axis_symbols(array.rank)
    return array.reindexed(
        [array.shape[axis] for axis in order],
        [new[order.index(axis)] for axis in range(array.rank)],
    )


@handles(np.transpose)
def _transpose(builder: Builder, a: Value, axes: Value = NONE) -> Array:
    array = as_array(builder, a)
    order = range(array.rank)[::-1] if axes == NONE else axis_numbers(builder, axes, array.rank)
    if len(order) != array.rank:
        raise builder.refuse(f"the array has {array.rank} axes", "Name each of them")
    return permuted(array, order)


@handles(method="transpose")
def _transpose_method(builder: Builder, a: Value, *order: Value) -> Array:
    return _transpose(builder, a, order if len(order) > 1 else (*order, NONE)[0])


@handles(np.swapaxes, method="swapaxes")
def _swapaxes(builder: Builder, a: Value, axis1: Value, axis2: Value) -> Array:
    array = as_array(builder, a)
    first, second = (axis_numbers(builder, axis, array.rank)[0] for axis in (axis1, axis2))
    return permuted(array, [{first: second, second: first}.get(n, n) for n in range(array.rank)])


@handles(np.moveaxis)
def _moveaxis(builder: Builder, a: Value, source: Value, destination: Value) -> Array:
    array = as_array(builder, a)
    moved, places = (axis_numbers(builder, axis, array.rank) for axis in (source, destination))
    order = [axis for axis in range(array.rank) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=False)):
        order.insert(place, axis)
    return _transpose(builder, array, tuple(map(Scalar.of, order)))


@handles(np.flip)
def _flip(builder: Builder, m: Value, axis: Value = NONE) -> Array:
    array = as_array(builder, m)
    subscripts = axis_symbols(array.rank)
    for n in range(array.rank) if axis == NONE else axis_numbers(builder, axis, array.rank):
        subscripts[n] = op("sub", op("sub", array.shape[n], 1), subscripts[n])
    return array.reindexed(array.shape, subscripts)


handles(np.flipud)(lambda builder, m: _flip(builder, m, _FIRST))
handles(np.fliplr)(lambda builder, m: _flip(builder, m, _SECOND))


@handles(np.roll)
def _roll(builder: Builder, a: Value, shift: Value, axis: Value = NONE) -> Array:
    array = as_array(builder, a)
    if axis == NONE and array.rank != 1:
        return reshaped(builder, _roll(builder, flattened(builder, array), shift), array.shape)
    axes = axis if isinstance(axis, tuple) else (_FIRST if axis == NONE else axis,)
    rolled = [axis_numbers(builder, each, array.rank)[0] for each in axes]
    shifts = shift if isinstance(shift, tuple) else (shift,) * len(rolled)
    if isinstance(shift, Array) and shift.rank == 1:
        matching_extent(builder, Const(len(rolled)), shift.shape[0])
        shifts = tuple(shift.at([Const(n)]).element for n in range(len(rolled)))
    if len(shifts) != len(rolled):
        raise builder.refuse("`roll` needs one shift for each axis", "Roll one axis at a time")
    subscripts = axis_symbols(array.rank)
    for n, distance in zip(rolled, shape_from(builder, shifts), strict=True):
        extent = array.shape[n]
        if builder.decide(op("and", op("le", op("neg", extent), distance), op("lt", distance, 0))):
            distance = op("add", distance, extent)
        elif not builder.decide(op("and", op("le", 0, distance), op("le", distance, extent))):
            distance = op("mod", distance, op("max", extent, 1))
        moved = op("sub", subscripts[n], distance)
        subscripts[n] = op("select", op("lt", moved, 0), op("add", moved, extent), moved)
    return array.reindexed(array.shape, subscripts).as_copy()


def with_unit_axes(array: Array, places: Sequence[int]) -> Array:
    rank = array.rank + len(places)
    extents = iter(array.shape)
    return array.reindexed(
        [ONE if axis in places else next(extents) for axis in range(rank)],
        [index for axis, index in enumerate(axis_symbols(rank)) if axis not in places],
    )


@handles(np.expand_dims)
def _expand_dims(builder: Builder, a: Value, axis: Value) -> Array:
    array = as_array(builder, a)
    count = len(axis) if isinstance(axis, tuple) else 1
    return with_unit_axes(array, axis_numbers(builder, axis, array.rank + count))


@handles(np.squeeze, method="squeeze")
def _squeeze(builder: Builder, a: Value, axis: Value = NONE) -> Array:
    array = as_array(builder, a)
    verdicts = [builder.decide(op("eq", extent, 1)) for extent in array.shape]
    if axis == NONE and None in verdicts:
        raise builder.refuse("the length of an axis varies, and may be 1", "Give the `axis`")
    units = [n for n, is_unit in enumerate(verdicts) if is_unit]
    dropped = units if axis == NONE else axis_numbers(builder, axis, array.rank)
    return reshaped(builder, array, [e for n, e in enumerate(array.shape) if n not in dropped])


@handles(np.broadcast_to)
def _broadcast_to(builder: Builder, array: Value, shape: Value) -> Array:
    narrow, extents = as_array(builder, array), shape_from(builder, shape)
    if narrow.rank > len(extents):
        raise builder.refuse("broadcasting cannot drop an axis", "Subscript it away")
    return checked_broadcast(builder, narrow, extents).as_copy(may_share=True)


@handles(np.diagonal, method="diagonal")
def _diagonal(builder: Builder, a: Value, offset: Value = _FIRST) -> Array:
    array = as_array(builder, a)
    if array.rank != 2:
        raise builder.refuse("only a matrix has a diagonal here", "Use np.einsum")
    shift = fixed_integer(builder, offset, "the offset")
    starts = max(-shift, 0), max(shift, 0)
    lengths = [op("sub", extent, start) for extent, start in zip(array.shape, starts, strict=True)]
    length = builder.simplify(op("max", op("min", *lengths), 0))
    places = [op("add", axis_symbols(1)[0], start) for start in starts]
    return replace(array.reindexed([length], places), is_read_only=True)


@handles(np.reshape)
def _reshape(builder: Builder, a: Value, shape: Value, order: Value = _C) -> Array:
    if order != _C:
        backwards = shape[::-1] if isinstance(shape, tuple) else shape
        return _transpose(builder, _reshape(builder, _in_c_order(builder, a, order), backwards))
    array, extents = as_array(builder, a), shape_from(builder, shape)
    if extents.count(Const(-1)) == 1:
        others = [extent for extent in extents if extent != Const(-1)]
        spare = list(array.shape)
        for extent in [extent for extent in others if extent in spare]:
            if extent in spare:
                spare.remove(extent)
                others.remove(extent)
        rest = element_count(builder, spare)
        rest = op("floordiv", rest, element_count(builder, others)) if others else rest
        extents[extents.index(Const(-1))] = builder.assumptions.pinned(builder.simplify(rest))
    return reshaped(builder, array, extents)


@handles(method="reshape")
def _reshape_method(
    builder: Builder, a: Value, first: Value, *more: Value, order: Value = _C
) -> Array:
    return _reshape(builder, a, (first, *more) if more else first, order)


@handles(np.ravel, method="ravel")
def flattened(builder: Builder, a: Value, order: Value = _C) -> Array:
    array = _in_c_order(builder, a, order)
    flat = _reshape(builder, array, _LAST)
    return (
        flat.as_copy(may_share=True)
        if array.in_memory and not _is_contiguous(builder, array)
        else flat
    )


@handles(method="flatten")
def _flatten(builder: Builder, a: Value, order: Value = _C) -> Array:
    return flattened(builder, as_array(builder, a).as_copy(), order)


def _in_c_order(builder: Builder, a: Value, order: Value) -> Array:
    if order not in (_C, Static("F")):
        raise builder.refuse('`order` must be "C" or "F" here', "Choose one")
    return as_array(builder, a) if order == _C else _transpose(builder, a)


def reshaped(builder: Builder, array: Array, shape: Sequence[Expr]) -> Array:
    old = [(n, extent) for n, extent in enumerate(array.shape) if extent != ONE]
    new = [(axis, e) for axis, e in zip(axis_symbols(len(shape)), shape, strict=True) if e != ONE]
    subscripts: list[Expr] = [ZERO] * array.rank
    # Axes that keep their extent at either end stay as they are, whatever the sizes.
    for end in (0, -1):
        while old and new and builder.decide(op("eq", old[end][1], new[end][1])):
            subscripts[old.pop(end)[0]] = new.pop(end)[0]
    if not all(builder.assumptions.knows(extent) for _, extent in (*old, *new)):
        return _reshaped_at_run_time(builder, array, shape, old, new, subscripts)
    before = [builder.assumptions.value(extent) for _, extent in old]
    after = [builder.assumptions.value(extent) for _, extent in new]
    if math.prod(before) != math.prod(after) or min(after, default=0) < 0:
        if all(any(builder.decide(op("eq", e, 0)) for e in side) for side in (array.shape, shape)):
            return array.reindexed(shape, subscripts)
        raise builder.refuse(
            f"cannot reshape extents {before} into {after}", "Check the sizes of the arguments"
        )
    flat: Expr = ZERO
    for (axis, _), extent in zip(new, after, strict=True):
        flat = op("add", op("mul", flat, extent), axis)
    for position, (n, _) in enumerate(old):
        quotient = op("floordiv", flat, max(math.prod(before[position + 1 :]), 1))
        subscripts[n] = op("mod", quotient, max(before[position], 1)) if position else quotient
    result = array.reindexed(shape, subscripts)
    # Whether NumPy copies to merge axes depends on the strides.
    merges = sum(extent > 1 for extent in before) > 1
    return (
        result.as_copy(may_share=True)
        if merges and array.in_memory and not _is_contiguous(builder, array)
        else result
    )


def _reshaped_at_run_time(
    builder: Builder,
    array: Array,
    shape: Sequence[Expr],
    old: Sequence[tuple[int, Expr]],
    new: Sequence[tuple[Expr, Expr]],
    subscripts: list[Expr],
) -> Array:
    """Reshape `old` axes whose lengths a loop or the data decide. Each subscript is then checked."""
    counts = [element_count(builder, [extent for _, extent in side]) for side in (old, new)]
    builder.require(op("eq", *counts), "the new shape has another number of elements")
    flat: Expr = ZERO
    for axis, extent in new:
        flat = op("add", op("mul", flat, extent), axis)
    for n, extent in reversed(old):
        place = op("mod", flat, extent) if n != old[0][0] else flat
        subscripts[n] = builder.check("index", (place, extent), OUT_OF_RANGE)
        flat = op("floordiv", flat, extent)
    extents = [builder.simplify(larger(builder, extent, ZERO)) for extent in shape]
    return array.reindexed(with_room(builder, extents), subscripts).as_copy(may_share=True)


def _is_contiguous(builder: Builder, array: Array) -> bool:
    """Return whether this is a whole array in C order, or consecutive rows of one."""
    subscripts = array.parts[0].args[: len(array.parts[0].args) + 1 - len(array.parts)]
    moving = [e for e in subscripts if any(name.startswith("?") for name in symbols(e))]
    whole = builder.containers[array.base].shape[len(subscripts) - array.rank : len(subscripts)]
    return (
        array.base in builder.contiguous
        and moving == axis_symbols(array.rank) == list(subscripts[len(subscripts) - array.rank :])
        and array.shape[1:] == whole[1:]
    )


def is_contiguous(a: Any) -> bool:
    """For our definitions of NumPy's functions: whether the array surely is in C order."""
    return bool(a.flags.c_contiguous)


handles(is_contiguous)(lambda builder, a: Scalar.of(a.in_memory and _is_contiguous(builder, a)))
