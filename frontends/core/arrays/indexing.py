"""Subscripts: integers, slices, `None`, `...`, integer arrays and masks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from autotune.frontends.core.arrays.memory import as_array
from autotune.frontends.core.arrays.shapes import (
    broadcast,
    common_shape,
    larger,
    matching_extent,
    smaller,
    upper_bound,
)
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import fixed_integer, index
from autotune.frontends.core.values import (
    NONE,
    Array,
    ListValue,
    Scalar,
    Slice,
    Static,
    Value,
    axis_symbols,
)
from autotune.ir.dtypes import BOOL
from autotune.ir.expr import ONE, OUT_OF_RANGE, ZERO, Const, Expr, loads, op

_ELLIPSIS = Static(Ellipsis)
_WHOLE = Slice(NONE, NONE, NONE)


def selected(builder: Builder, array: Array, key: Value) -> Value:
    """Return `array[key]`. As in NumPy, masks and integer arrays select a copy."""
    items = _items(builder, key)
    view = subscripted(builder, array, items)
    if not view.shape and _ELLIPSIS not in items:
        return view.element
    given = key if isinstance(key, tuple) else (key,)
    if any(isinstance(item, Array) for item in (*items, *given)):
        return view.as_copy()
    return view


def _items(builder: Builder, key: Value) -> tuple[Value, ...]:
    items = key if isinstance(key, tuple) and not isinstance(key, ListValue) else (key,)
    arrays = (as_array(builder, i) if isinstance(i, tuple | Array) else i for i in items)
    return tuple(i.element if isinstance(i, Array) and not i.shape else i for i in arrays)


def subscripted(builder: Builder, array: Array, key: Value) -> Array:
    """Return the elements that a subscript selects. A single one is an array of rank 0."""
    array = as_array(builder, array)
    items = list(_items(builder, key))
    if any(isinstance(item, Array) and item.dtype == BOOL for item in items):
        return _masked(builder, array, items)
    given = sum(item not in (NONE, _ELLIPSIS) for item in items)
    if given > array.rank or items.count(_ELLIPSIS) > 1:
        raise builder.refuse(
            f"{given} subscripts for an array of rank {array.rank}", "Check its rank"
        )
    gathers = [item for item in items if isinstance(item, Array)]
    picking = [n for n, item in enumerate(items) if isinstance(item, Array | Scalar)]
    together = bool(picking) and picking[-1] - picking[0] < len(picking)
    split = items.index(_ELLIPSIS) if _ELLIPSIS in items else len(items)
    is_element = len(picking) == len(items) == array.rank and not gathers
    items[split : split + 1] = [_WHOLE] * (array.rank - given)

    # As in NumPy, the axes of adjacent index arrays stay in place. Otherwise they come first.
    block = common_shape(builder, [gather.shape for gather in gathers]) if gathers else ()
    shape: list[Expr] = [] if together else list(block)
    offset = None if together else 0
    subscripts: list[Expr] = []
    for item in items:
        if item == NONE:
            shape.append(ONE)
            continue
        extent = array.shape[len(subscripts)]
        if isinstance(item, Slice):
            start, step, length = _sliced(builder, item, extent)
            shape.append(length)
            subscripts.append(op("add", start, op("mul", step, axis_symbols(len(shape))[-1])))
            continue
        if offset is None:
            offset = len(shape)
            shape += block
        if isinstance(item, Array):
            item = (
                broadcast(builder, item, block)
                .at(axis_symbols(offset + len(block))[offset:])
                .element
            )
            subscripts.append(_checked(builder, item, extent))
        elif is_element:
            subscripts.append(_checked(builder, item, extent))
        else:
            subscripts.append(_view_subscript(builder, item, extent))
    return array.reindexed(shape, [builder.simplify(subscript) for subscript in subscripts])


def _position(builder: Builder, item: Value) -> Expr:
    if not isinstance(item, Scalar) or item.expr.dtype == BOOL:
        raise builder.refuse(
            "this kind of subscript is not supported",
            "Use integers, slices, integer arrays or one mask",
        )
    return index(builder, item)


def _checked(builder: Builder, item: Value, extent: Expr) -> Expr:
    return builder.check("index", (_position(builder, item), extent), OUT_OF_RANGE)


def _view_subscript(builder: Builder, item: Value, extent: Expr) -> Expr:
    """Return a subscript for a view, in a form that later stores cannot change."""
    position = _position(builder, item)
    for candidate in (position, op("add", position, extent)):
        if builder.decide(op("and", op("le", 0, candidate), op("lt", candidate, extent))):
            return candidate
    return builder.snapshot("row", _checked(builder, item, extent))


def _sliced(builder: Builder, item: Slice, extent: Expr) -> tuple[Expr, int, Expr]:
    step = 1 if item.step == NONE else fixed_integer(builder, item.step, "the step of a slice")
    if not step:
        raise builder.refuse("the step of a slice is zero", "Give another")
    low, high = (ZERO, extent) if step > 0 else (Const(-1), op("sub", extent, 1))

    def bound(value: Value, default: Expr) -> Expr:
        if value == NONE:
            return default
        place = builder.snapshot("bound", builder.assumptions.pinned(index(builder, value)))
        negative, wrapped = op("lt", place, 0), op("add", place, extent)
        choices = {True: wrapped, False: place, None: op("select", negative, wrapped, place)}
        place = choices[builder.decide(negative)]
        return builder.snapshot("bound", smaller(builder, larger(builder, place, low), high))

    start = bound(item.start, low if step > 0 else high)
    stop = bound(item.stop, high if step > 0 else low)
    span = op("sub", stop, start) if step > 0 else op("sub", start, stop)
    rounded_up = op("add", larger(builder, span, ZERO), abs(step) - 1)
    length = builder.simplify(op("floordiv", rounded_up, abs(step)))
    if loads(length):
        # The upper bound tells a later copy how much memory to allocate.
        length = op("min", builder.snapshot("length", length), upper_bound(builder, extent))
    return start, step, length


def _masked(builder: Builder, array: Array, items: Sequence[Value]) -> Array:
    masks = [(n, item) for n, item in enumerate(items) if item != _WHOLE]
    first, mask = masks[0]
    if len(masks) > 1 or not isinstance(mask, Array) or first + mask.rank > array.rank:
        raise builder.refuse(
            "a mask can only be combined with `:`", "Take the view first, then apply the mask"
        )
    shape = list(array.shape)
    for axis, extent in enumerate(mask.shape, start=first):
        shape[axis] = matching_extent(builder, shape[axis], extent)
    test = mask.at(axis_symbols(first + mask.rank)[first:]).parts[0]
    return replace(array, shape=tuple(shape), mask=test)
