"""Subscripts: integers, slices, `None`, `...`, integer arrays and masks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from autotune.frontends.core.arrays.capacities import measured, upper_bound
from autotune.frontends.core.arrays.memory import (
    allocate,
    as_array,
    at_position,
    masked_positions,
    store_element,
)
from autotune.frontends.core.arrays.shapes import (
    broadcast,
    common_shape,
    element_count,
    larger,
    matching_extent,
    smaller,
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
    StoredList,
    SymbolicSequence,
    Table,
    Value,
    axis_symbols,
)
from autotune.ir.dtypes import BOOL, INDEX
from autotune.ir.expr import ONE, OUT_OF_RANGE, ZERO, Const, Expr, loads, op
from autotune.ir.linear import is_affine

_ELLIPSIS = Static(Ellipsis)
_WHOLE = Slice(NONE, NONE, NONE)
_ARRAY_LIKE = tuple, Array, StoredList, SymbolicSequence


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


def rows_of(builder: Builder, table: Table, key: Value) -> Table:
    """Subscript a record array. A field that is itself an array keeps its own axes."""
    items = _items(builder, key)
    if _ELLIPSIS in items:
        raise builder.refuse("`...` does not go with a record array here", "Write out the colons")
    is_copy = any(isinstance(item, Array) for item in items)
    columns = [
        subscripted(builder, column, (*items, _ELLIPSIS)[: len(items) + (not is_copy)])
        for column in table.columns
    ]
    columns = [as_array(builder, column.as_copy()) if is_copy else column for column in columns]
    return replace(
        table, columns=tuple(columns), rank=columns[0].rank - table.columns[0].rank + table.rank
    )


def _items(builder: Builder, key: Value) -> tuple[Value, ...]:
    items = key if isinstance(key, tuple) and not isinstance(key, ListValue) else (key,)
    arrays = (as_array(builder, i) if isinstance(i, _ARRAY_LIKE) else i for i in items)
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
            place: Expr = op("add", start, op("mul", step, axis_symbols(len(shape))[-1]))
            is_fixed = isinstance(step, Const)
            subscripts.append(
                place if is_fixed else builder.check("index", (place, extent), OUT_OF_RANGE)
            )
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


def _sliced(builder: Builder, item: Slice, extent: Expr) -> tuple[Expr, Expr, Expr]:
    """Return the start, the step and the length."""
    if item.step != NONE and builder.lessons.is_flexible:
        stride = builder.snapshot("step", index(builder, item.step))
        if not builder.assumptions.knows(stride):
            builder.require(op("lt", 0, stride), "a step that varies must be positive")
            start, _, span = _sliced(builder, replace(item, step=NONE), extent)
            stride = op("max", stride, 1)
            steps = op("floordiv", op("add", span, op("sub", stride, 1)), stride)
            return start, stride, measured(builder, steps, upper_bound(builder, extent))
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

    def count(end: Expr) -> Expr:
        span = op("sub", end, start) if step > 0 else op("sub", start, end)
        rounded_up = op("add", larger(builder, span, ZERO), abs(step) - 1)
        return builder.simplify(op("floordiv", rounded_up, abs(step)))

    if loads(length := count(stop)):
        # The upper bound tells a later copy how much memory to allocate.
        length = measured(builder, length, upper_bound(builder, extent))
        if is_affine(start) and (start != ZERO or step != 1):
            # Where the start is known, the verifier must see that the slice ends in time.
            length = op("min", length, count(high if step > 0 else low))
    return start, Const(step), length


def _masked(builder: Builder, array: Array, items: Sequence[Value]) -> Array:
    masks = [(n, item) for n, item in enumerate(items) if item != _WHOLE]
    first, mask = masks[0]
    if len(masks) > 1 or not isinstance(mask, Array):
        return _masked_among_others(builder, array, items)
    if first + mask.rank > array.rank:
        raise builder.refuse(f"this mask has too many axes for rank {array.rank}", "Check its rank")
    shape = list(array.shape)
    for axis, extent in enumerate(mask.shape, start=first):
        shape[axis] = matching_extent(builder, shape[axis], extent)
    test = mask.at(axis_symbols(first + mask.rank)[first:]).parts[0]
    return replace(array, shape=tuple(shape), mask=test, mask_axes=(first, first + mask.rank))


def _masked_among_others(builder: Builder, array: Array, items: Sequence[Value]) -> Array:
    """Take the view first where that means the same. Else a mask stands for its true indices."""
    places = [n for n, item in enumerate(items) if isinstance(item, Array | Scalar)]
    masks = [item for item in items if isinstance(item, Array)]
    if len(masks) == 1 and places[-1] - places[0] < len(places):
        mask, at = masks[0], items.index(masks[0])
        view = subscripted(builder, array, (*items[:at], *[_WHOLE] * mask.rank, *items[at + 1 :]))
        before, after = (
            sum(not isinstance(i, Scalar) for i in s) for s in (items[:at], items[at + 1 :])
        )
        first = view.rank - after - mask.rank if _ELLIPSIS in items[:at] else before
        return _masked(builder, view, [*[_WHOLE] * first, mask])
    spread: list[Value] = []
    for item in items:
        if not isinstance(item, Array) or item.dtype != BOOL:
            spread.append(item)
            continue
        if _ELLIPSIS in spread:
            raise builder.refuse("this mask cannot follow `...`", "Write out the colons")
        axis = sum(earlier != NONE for earlier in spread)
        for own, extent in zip(array.shape[axis:], item.shape, strict=False):
            matching_extent(builder, own, extent)
        spread += true_indices(builder, item)
    return subscripted(builder, array, tuple(spread))


def true_indices(builder: Builder, mask: Array) -> tuple[Array, ...]:
    """What `np.nonzero` gives."""
    most = builder.assumptions.pinned(upper_bound(builder, element_count(builder, mask.shape)))
    columns = [allocate(builder, (most,), INDEX) for _ in mask.shape]
    places = Array(mask.shape, (*axis_symbols(mask.rank),), mask=mask.parts[0])

    def store(position: Expr, place: Array) -> None:
        for column, part in zip(columns, place.parts, strict=True):
            store_element(builder, at_position(builder, column, 0, position), [part])

    count = masked_positions(builder, replace(places, mask_axes=(0, mask.rank)), store)
    length = measured(builder, count, most)
    return tuple(replace(column, shape=(length,)) for column in columns)
