"""Puts arrays in memory: temporaries, and arrays made of lists or of what a mask selects."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from autotune.frontends.core.arrays.capacities import (
    measured,
    upper_bound,
    visibly_bounded,
    with_room,
)
from autotune.frontends.core.arrays.shapes import checked_broadcast, element_count, larger
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import converted
from autotune.frontends.core.lessons import Restart
from autotune.frontends.core.values import (
    Array,
    Complex,
    Numeric,
    Scalar,
    StoredList,
    SymbolicSequence,
    Value,
    axis_symbols,
    describe,
    parts_of,
)
from autotune.ir.dtypes import COMPLEX_PARTS, INDEX
from autotune.ir.expr import (
    ONE,
    ZERO,
    Const,
    Expr,
    Load,
    Op,
    can_fail,
    loads,
    op,
    subexpressions,
    symbols,
)
from autotune.ir.nodes import If
from autotune.ir.simplify import substitute


def allocate(builder: Builder, shape: Sequence[Expr], dtype: str, name: str = "") -> Array:
    name = name or builder.name_hint
    part = COMPLEX_PARTS.get(dtype)
    if part and not shape:
        return Array((), tuple(builder.declare(name, part).at() for _ in range(2)), True)
    capacity = (*(upper_bound(builder, extent) for extent in shape), *[Const(2)] * bool(part))
    whole = Array.whole(builder.declare(name, part or dtype, capacity), bool(part))
    if len(shape) < 2:
        builder.contiguous.add(whole.base)
    return replace(whole, shape=tuple(shape))


@contextmanager
def loop_nest(builder: Builder, label: str, shape: Sequence[Expr]) -> Iterator[list[Expr]]:
    """Open loops over a shape and yield their indices. An axis of length 1 gets no loop."""
    with ExitStack() as loops:
        yield [
            ZERO
            if extent == ONE
            else loops.enter_context(
                builder.loop(f"{label}_{axis}", ZERO, visibly_bounded(builder, extent))
            )
            for axis, extent in enumerate(shape)
        ]


def store_element(builder: Builder, cell: Array, parts: Sequence[Expr]) -> None:
    """Store one element, without overwriting a real part that the imaginary part still reads."""
    if len(parts) == 2:
        read = {load for load in loads(parts[1]) if load.array == cell.base}
        if any(load.args[-1:] != (ONE,) for load in read):
            parts = builder.snapshot("real", parts[0]), builder.snapshot("imag", parts[1])
    for target, part in zip(cell.parts, parts, strict=True):
        place = builder.simplify(target)
        assert isinstance(place, Load)
        builder.assign(place, part)


def fill(builder: Builder, target: Array, source: Array) -> None:
    """Store the source in the target. It must have that rank and dtype, and not read the target."""
    with loop_nest(builder, target.base, source.shape or target.shape) as indices:
        cell = target.at(indices)
        if cell.mask is None:
            store_element(builder, cell, source.at(indices).parts)
            return
        with builder.nested() as body:
            store_element(builder, cell, source.at(indices).parts)
        builder.statements.append(If(builder.simplify(cell.mask), tuple(body)))


def copied(builder: Builder, array: Array, name: str = "") -> Array:
    """Copy the array's current elements into a new container."""
    mask = array.mask and copied(builder, Array(array.shape, (array.mask,)), name).parts[0]
    copy = replace(allocate(builder, array.shape, array.dtype, name), mask=mask)
    copy = replace(copy, mask_axes=array.mask_axes)
    # Unless an element can fail, computing all of them is faster than testing the mask.
    fill(builder, copy if any(map(can_fail, array.parts)) else replace(copy, mask=None), array)
    return copy


def materialize(builder: Builder, array: Array, name: str = "") -> Array:
    """Put the array in memory, so that a variable can refer to it. A view stays a view."""
    if array.mask and builder.lessons.packs_masks:
        return packed(builder, array)
    if array.in_memory:
        return array
    copy = copied(builder, array, name)
    if array.may_alias:
        builder.read_only |= dict.fromkeys(
            (array.may_alias, copy.base), (name or builder.name_hint).partition("'")[0]
        )
    elif has_c_order(builder, array):
        builder.contiguous.add(copy.base)
    return copy


def has_c_order(builder: Builder, array: Array) -> bool:
    """Whether NumPy lays out in C order an array that it makes from this one."""

    def is_in_order(load: Load) -> bool:
        used = [int(name[1:]) for e in load.args for name in sorted(symbols(e)) if name[0] == "?"]
        plain = (
            load.array in builder.contiguous and not loads(load)[1:] and used == sorted(set(used))
        )
        return len(used) < 2 or plain

    return array.rank < 2 or all(is_in_order(load) for part in array.parts for load in loads(part))


def cheap_to_reuse(builder: Builder, array: Array) -> Array:
    """Compute the array into a temporary, unless recomputing an element costs next to nothing."""
    used = [e for part in array.parts for e in subexpressions(part)]
    varying = [e for e in used if any(name.startswith("?") for name in symbols(e))]
    arithmetic = [e for e in varying if isinstance(e, Op) and e.dtype == array.parts[0].dtype]
    reads = [e for e in varying if isinstance(e, Load)]
    cheap = len(reads) <= len(array.parts) and all(
        e.op in ("mul", "neg", "cast") or not loads(e) for e in arithmetic
    )
    return array if cheap or array.in_memory else copied(builder, array)


def snapshot_number(builder: Builder, name: str, number: Numeric) -> Numeric:
    if isinstance(number, Scalar):
        return Scalar(builder.snapshot(name, number.expr), number.types)
    return Complex(
        builder.snapshot(name, number.real), builder.snapshot(name, number.imag), number.weak
    )


def as_array(builder: Builder, value: Value, masked: bool = False) -> Array:
    """Convert a value as `np.asarray` does. `array[mask]` is packed unless `masked` is set."""
    if isinstance(value, tuple):
        return _from_items(builder, value)
    if isinstance(value, Scalar | Complex):
        return Array((), parts_of(value))
    if isinstance(value, StoredList):
        return _from_list(builder, value)
    if isinstance(value, SymbolicSequence) and not value.arrays:
        position = op("add", value.start, axis_symbols(1)[0])
        count = larger(builder, builder.simplify(op("sub", value.stop, value.start)), ZERO)
        return Array((*with_room(builder, [count]),), as_array(builder, value.item(position)).parts)
    if not isinstance(value, Array):
        raise builder.refuse(f"an array is needed here, not {describe(value)}", "Pass an array")
    if value.mask is None or masked:
        return value
    if value.in_memory and not builder.lessons.packs_masks:
        # A variable refers to it, which must see any store into the packed array.
        builder.lessons.packs_masks = True
        raise Restart
    return packed(builder, value)


def masked_positions(builder: Builder, array: Array, visit: Callable[[Expr, Array], None]) -> Expr:
    """Call `visit` with each position in `array[mask]` and what is there. Return their number."""
    first, last = array.mask_axes
    count = builder.declare("count", INDEX).at()
    builder.assign(count, ZERO)
    with loop_nest(builder, "selected", array.shape[first:last]) as indices:
        free = axis_symbols(array.rank - len(indices))
        shape = (*array.shape[:first], *array.shape[last:])
        found = array.reindexed(shape, [*free[:first], *indices, *free[first:]])
        assert found.mask
        with builder.nested() as body:
            visit(count, replace(found, mask=None))
            builder.assign(count, op("add", count, 1))
        builder.statements.append(If(builder.simplify(found.mask), tuple(body)))
    return count


def at_position(builder: Builder, array: Array, axis: int, position: Expr) -> Array:
    """The part of an array at a position along one axis that is read from memory."""
    free = axis_symbols(array.rank - 1)
    place = builder.check("index", (position, array.shape[axis]), "the shapes do not match")
    shape = (*array.shape[:axis], *array.shape[axis + 1 :])
    return array.reindexed(shape, [*free[:axis], place, *free[axis:]])


def packed(builder: Builder, array: Array) -> Array:
    """Copy the elements that a mask selects next to each other."""
    first, last = array.mask_axes
    most = upper_bound(builder, element_count(builder, array.shape[first:last]))
    most = builder.assumptions.pinned(most)
    whole = allocate(builder, (*array.shape[:first], most, *array.shape[last:]), array.dtype)
    count = masked_positions(
        builder, array, lambda n, part: fill(builder, at_position(builder, whole, first, n), part)
    )
    length = measured(builder, count, most)
    return replace(whole, shape=(*array.shape[:first], length, *array.shape[last:]))


def _from_list(builder: Builder, items: StoredList) -> Array:
    shape: list[Expr] = []
    item: Value | None = items
    while isinstance(item, StoredList):
        shape.append(_common_length(builder, item, shape, items.depth))
        item = item.item
    axes = {f"#{items.depth + n}": axis for n, axis in enumerate(axis_symbols(len(shape)))}
    columns = item if isinstance(item, tuple) else (item or Scalar.of(0.0),)
    if not all(isinstance(column, Scalar | Complex | Array) for column in columns) or not columns:
        raise builder.refuse("this list does not make an array", "Give every item one shape")
    arrays = [as_array(builder, column) for column in columns]
    dtype = np.result_type(*(array.dtype for array in arrays)).name
    extents = (*shape, *[Const(len(columns))] * isinstance(item, tuple), *arrays[0].shape)
    whole = allocate(builder, extents, dtype)
    for position, array in enumerate(arrays):
        array = checked_broadcast(builder, array, arrays[0].shape)
        free = axis_symbols(len(shape) + array.rank)
        element = array.at(free[len(shape) :]).element
        parts = tuple(substitute(part, axes) for part in converted(builder, element, dtype))
        column = [Const(position)] * isinstance(item, tuple)
        place = [*free[: len(shape)], *column, *free[len(shape) :]]
        target = whole.reindexed((*shape, *array.shape), place)
        fill(builder, target, Array(target.shape, parts))
    builder.contiguous.add(whole.base)
    builder.from_lists.add(whole.base)
    return whole


def _common_length(builder: Builder, rows: StoredList, outer: Sequence[Expr], depth: int) -> Expr:
    """The length of all the rows at one depth. The call raises if they differ."""
    if not outer or not rows.capacity:
        return list_length(builder, rows)
    length = builder.declare("length", INDEX).at()
    builder.assign(length, Const(-1))
    with loop_nest(builder, "row", outer) as indices:
        own = substitute(rows.length, {f"#{depth + n}": i for n, i in enumerate(indices)})
        is_alike = op("or", op("lt", length, 0), op("eq", length, own))
        builder.require(is_alike, "lists of different lengths do not make an array")
        builder.assign(length, own)
    return measured(builder, op("max", length, 0), rows.capacity)


def list_length(builder: Builder, items: StoredList) -> Expr:
    """The length that a list has now, as an extent."""
    if items.capacity and (name := items.identity.source):
        raise builder.refuse(
            f"`{name}` is appended to, and so cannot be read", "Keep what you need in a variable"
        )
    return measured(builder, items.length, items.capacity) if items.capacity else items.length


def _from_items(builder: Builder, items: tuple[Value, ...]) -> Array:
    rows = [as_array(builder, item) for item in items]
    if not rows:
        return allocate(builder, (ZERO,), "float64")
    if len({row.rank for row in rows}) > 1:
        raise builder.refuse("this list does not make an array", "Give every item one shape")
    dtype = np.result_type(*(row.dtype for row in rows)).name
    array = allocate(builder, (Const(len(rows)), *rows[0].shape), dtype)
    for position, row in enumerate(rows):
        place = array.reindexed(rows[0].shape, [Const(position), *axis_symbols(row.rank)])
        row = checked_broadcast(builder, row, place.shape)
        fill(builder, place, Array(row.shape, converted(builder, row.element, dtype)))
    builder.contiguous.add(array.base)
    return array


def array_or_number(array: Array) -> Value:
    """Return the element of an array of rank 0, as NumPy does, and any other array unchanged."""
    return array if array.shape else array.element
