"""Lists in memory: those whose length is not a constant, or that grow in a loop or branch.

A list of tuples is one array for each position in the tuples. What the items are like, and how many
there can be, is learnt as the function is lifted: where a list's plan turns out too narrow, the
plan is widened and lifting starts again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NoReturn, TypeAlias

from autotune.frontends.core.arrays.capacities import (
    bound_if_any,
    require_room,
    room_for,
    upper_bound,
    with_room,
)
from autotune.frontends.core.arrays.memory import allocate, as_array, fill, list_length, loop_nest
from autotune.frontends.core.arrays.shapes import is_same_shape, larger
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import exact_cast
from autotune.frontends.core.lessons import Restart
from autotune.frontends.core.values import (
    Array,
    Complex,
    Identity,
    ListValue,
    NumberType,
    NumberTypes,
    Scalar,
    StoredList,
    Value,
    axis_symbols,
    containers_in,
    dtype_of_parts,
    parts_of,
    storage_dtype,
    with_items,
)
from autotune.ir.dtypes import INDEX
from autotune.ir.expr import ONE, ZERO, Const, Expr, Load, Sym, fold, op
from autotune.ir.immutable import node
from autotune.ir.simplify import evaluate, substitute
from autotune.ir.tree import loops_of

_LONGEST, _MOST_REVISIONS = 1 << 26, 4
# The room that a list of unknown length leaves for each of its rows of unknown length.
_TYPICAL_ROW = Const(1024)


@node
class Block:
    """An array of one shape, or with `is_number` a complex number."""

    dtype: str
    shape: tuple[Expr, ...]
    is_number: bool = False
    weak: bool = False


@node
class Row:
    """A list within a list. If it has no `length`, each such row has its own."""

    length: Expr | None
    item: Layout | None


Layout: TypeAlias = "NumberTypes | Block | Row | tuple[Layout, ...]"


@node
class Plan:
    """A list that `grows` has room for `capacity` items. None means that nothing bounds it."""

    item: Layout | None = None
    grows: bool = False
    capacity: Expr | None = ZERO


class Misfit(Exception):
    """The items differ in kind or shape, so they cannot share an array."""


def layout_of(builder: Builder, value: Value) -> Layout:
    match value:
        case Scalar(types=types):
            return frozenset(NumberType(t.dtype, t.weak) for t in types)
        case Complex():
            return Block(dtype_of_parts(parts_of(value)), (), True, value.weak)
        case Array(shape, mask=None) if all(map(builder.assumptions.knows, shape)):
            return Block(value.dtype, shape)
        case ListValue():
            layouts = [layout_of(builder, item) for item in value]
            return Row(Const(len(value)), reduce(partial(joined, builder), layouts, None))
        case StoredList(length, item):
            is_fixed = builder.assumptions.knows(length)
            return Row(length if is_fixed else None, _layout_if_any(builder, item))
        case tuple() if not isinstance(value, ListValue):
            items = [layout_of(builder, item) for item in value]
            if not any(isinstance(item, Row) for item in items):
                return with_items(value, items)  # type: ignore[arg-type, return-value]
    raise Misfit


def _layout_if_any(builder: Builder, value: Value | None) -> Layout | None:
    return None if value is None else layout_of(builder, value)


def joined(builder: Builder, first: Layout | None, second: Layout) -> Layout:
    """A layout that holds the items of both."""
    match first, second:
        case None, _:
            return second
        case frozenset(), frozenset():
            return first | second
        case Block(dtype, shape, is_number) as known, Block() as new:
            is_same_type = (dtype, is_number) == (new.dtype, new.is_number)
            if is_same_type and is_same_shape(builder, shape, new.shape):
                return replace(known, weak=known.weak and new.weak)
        case Row(length, item), Row(other_length, other):
            is_alike = length and other_length and builder.decide(op("eq", length, other_length))
            return Row(
                length if is_alike else None, joined(builder, item, other) if other else item
            )
        case tuple() as known_items, tuple() as items:
            kinds = {getattr(side, "kind", tuple) for side in (known_items, items)}
            if len(known_items) == len(items) and len(kinds) == 1:
                return with_items(known_items, map(partial(joined, builder), known_items, items))  # type: ignore[arg-type, return-value]
    raise Misfit


def plan_of(builder: Builder, identity: Identity) -> Plan | None:
    plan: Plan | None = builder.lessons.lists.get(identity.origin)
    return plan


def is_hopeless(builder: Builder, identity: Identity) -> bool:
    """Whether the list is an argument, or an earlier attempt could not keep it in memory."""
    return identity.origin is None or builder.lessons.lists.get(identity.origin, Plan()) is None


def learn(builder: Builder, identity: Identity, items: Sequence[Value], grows: bool) -> NoReturn:
    """Start again, with a plan for lists of this origin that holds these items too."""
    plan = plan_of(builder, identity) or Plan()
    try:
        layouts = [layout_of(builder, item) for item in items]
        item = reduce(partial(joined, builder), layouts, plan.item)
        builder.lessons.lists[identity.origin] = Plan(item, plan.grows or grows, plan.capacity)
    except Misfit:
        builder.lessons.lists[identity.origin] = None
    raise Restart


def settle_capacities(builder: Builder) -> None:
    """At the end of an attempt, start again if the appends ask for other capacities."""
    totals: dict[Identity, list[Expr | None]] = defaultdict(list)
    for identity, bound in builder.appends:
        totals[identity].append(bound)
    wanted: dict[object, Expr | None] = {}
    for identity, bounds in totals.items():
        known = [bound for bound in bounds if bound]
        total = builder.simplify(fold("add", known)) if len(known) == len(bounds) else None
        other = wanted.get(identity.origin, ZERO)
        wanted[identity.origin] = total and other and larger(builder, other, total)
    plans, is_settled = builder.lessons.lists, True
    for origin, capacity in wanted.items():
        if (plan := plans[origin]).grows and plan.capacity not in (capacity, None):
            # A list that a loop over another of its own origin fills could grow for ever.
            is_growing = builder.lessons.revisions[origin] > _MOST_REVISIONS
            builder.lessons.revisions[origin] += 1
            plans[origin], is_settled = (
                replace(plan, capacity=None if is_growing else capacity),
                False,
            )
    if not is_settled:
        raise Restart


def _placed(
    builder: Builder,
    layout: Layout | None,
    outer: list[Expr],
    identity: Identity,
    rows: tuple[Expr | None, ...] = (),
) -> Value | None:
    """Allocate the items of a list within lists of these `outer` capacities."""
    places: list[Expr] = [Sym(f"#{depth}") for depth in range(len(outer))]
    match layout:
        case None:
            return None
        case frozenset():
            cells = allocate(builder, outer, storage_dtype(layout))
            return Scalar(cells.at(places).parts[0], layout)
        case Block(dtype, shape, is_number, weak):
            whole = allocate(builder, [*outer, *shape], dtype)
            array = whole.reindexed(shape, [*places, *axis_symbols(len(shape))])
            return Complex(array.parts[0], array.parts[1], weak) if is_number else array
        case Row(length, item):
            capacity = None if length else room_for(builder, 1, [*outer, *_elements(item)])
            own = length or allocate(builder, outer, INDEX, "lengths").at(places).parts[0]
            inner = _placed(builder, item, [*outer, capacity or own], identity, (*rows, length))
            return StoredList(own, inner, identity, (*rows, length), capacity)
    return with_items(layout, [_placed(builder, item, outer, identity) for item in layout])  # type: ignore[arg-type, misc]


def _elements(layout: Layout | None) -> list[Expr]:
    """The extents of the largest array in an item."""
    if isinstance(layout, Row):
        return [layout.length or _TYPICAL_ROW, *_elements(layout.item)]
    if isinstance(layout, tuple):
        return max(map(_elements, layout), key=len, default=[])
    return list(layout.shape) if isinstance(layout, Block) else []


def new_list(builder: Builder, identity: Identity, length: Expr, item: Layout | None) -> StoredList:
    """A list with `length` items that are still to be stored."""
    plan = plan_of(builder, identity) or Plan()
    item = plan.item if item is None else joined(builder, plan.item, item)
    (length,) = with_room(builder, [length], _elements(item))
    most = upper_bound(builder, length)
    if not plan.grows:
        return StoredList(length, _placed(builder, item, [most], identity), identity)
    builder.appends.append((identity, most))
    capacity, sizes = plan.capacity, builder.assumptions.sizes
    if capacity is None or evaluate(capacity, sizes) > _LONGEST:
        capacity = Const(_LONGEST) if capacity else room_for(builder, 1, _elements(item))
    capacity = larger(builder, builder.assumptions.pinned(capacity), most)
    cell = builder.declare("length", INDEX).at()
    builder.assign(cell, length)
    return StoredList(cell, _placed(builder, item, [capacity], identity), identity, (), capacity)


def item_at(builder: Builder, items: StoredList, position: Expr) -> Value:
    """The position must be within the list."""
    if items.item is None:
        return Scalar.of(0.0)
    return _mapped(items.item, lambda e: substitute(e, {f"#{items.depth}": position}))


def _mapped(value: Value, change: Callable[[Expr], Expr]) -> Value:
    match value:
        case Scalar(expr):
            return replace(value, expr=change(expr))
        case Complex(real, imag):
            return replace(value, real=change(real), imag=change(imag))
        case Array(parts=parts):
            return replace(value, parts=tuple(map(change, parts)))
        case StoredList(length, item):
            return replace(value, length=change(length), item=item and _mapped(item, change))
        case tuple():
            return with_items(value, [_mapped(item, change) for item in value])
    return value


def store_item(builder: Builder, items: StoredList, position: Expr, value: Value) -> None:
    """Store at a position within the list's capacity, after widening its plan if need be."""
    try:
        known = _layout_if_any(builder, items.item)
        fits = joined(builder, known, layout_of(builder, value)) == known
    except Misfit:
        fits = False
    if not fits and items.identity.origin is None:
        if not _holds(items.item, value):
            raise builder.refuse(
                "this list argument holds numbers of another type", "Pass an array, or floats"
            )
    elif not fits:
        _widen(builder, items, value)
    _store(builder, item_at(builder, items, position), value)


def _holds(item: Value | None, value: Value) -> bool:
    if not isinstance(item, Scalar) or not isinstance(value, Scalar):
        return False
    return storage_dtype([*item.types, *value.types]) == item.expr.dtype


def _widen(builder: Builder, items: StoredList, value: Value, grows: bool = False) -> NoReturn:
    lists, origin = builder.lessons.lists, items.identity.origin
    plan = plan_of(builder, items.identity) or Plan()
    try:
        known = _layout_if_any(builder, items.item)
        item = joined(builder, known, layout_of(builder, value))
        for length in reversed((*items.row_lengths[:-1], None) if grows else items.row_lengths):
            item = Row(length, item)
        lists[origin] = replace(plan, item=item)
    except Misfit:
        lists[origin] = None
    raise Restart


def _store(builder: Builder, place: Value, value: Value) -> None:
    match place, value:
        case Scalar(Load() as cell), Scalar(expr):
            builder.assign(cell, exact_cast(builder, expr, cell.dtype))
        case StoredList() as row, ListValue() | StoredList():
            length = Const(len(value)) if isinstance(value, tuple) else list_length(builder, value)
            if isinstance(row.length, Load) and row.capacity:
                require_room(builder, length, row.capacity)
                builder.assign(row.length, length := op("min", length, row.capacity))
            if isinstance(value, ListValue):
                for position, item in enumerate(value):
                    _store(builder, item_at(builder, row, Const(position)), item)
                return
            with loop_nest(builder, "item", [builder.simplify(length)]) as (n,):
                _store(builder, item_at(builder, row, n), item_at(builder, value, n))
        case tuple() as places, tuple() as parts:
            for pair in zip(places, parts, strict=True):
                _store(builder, *pair)
        case _:
            fill(builder, as_array(builder, place), as_array(builder, value))


def share(builder: Builder, value: Value, label: str) -> None:
    """A list in memory holds copies, so from now on neither they nor the originals may change."""
    if isinstance(value, Array) and (base := value.base if value.in_memory else value.may_alias):
        builder.read_only[base] = label
    elif isinstance(value, StoredList):
        builder.read_only |= dict.fromkeys(containers_in(value), label)
    elif isinstance(value, tuple):
        if isinstance(value, ListValue) and value.identity:
            builder.copied_lists.add(value.identity)
        for item in value:
            share(builder, item, label)


def append(builder: Builder, items: StoredList, value: Value) -> None:
    if is_hopeless(builder, items.identity):
        raise builder.refuse("this list cannot grow, or not by such items", "Return a new list")
    if items.depth and not items.capacity:
        _widen(builder, items, value, grows=True)
    if not items.capacity:
        learn(builder, items.identity, [*filter(None, [items.item]), value], grows=True)
    assert isinstance(items.length, Load)
    builder.record_store(items.length.array)
    path, depth = items.identity.level
    loops = loops_of(builder.path[len(path) :])
    trips = [bound_if_any(builder, builder.simplify(op("sub", s.stop, s.start))) for s in loops]
    counted = [larger(builder, trip, ZERO) for trip in trips if trip]
    is_bounded = len(counted) == builder.loop_depth - depth
    most = builder.simplify(fold("mul", counted or [ONE]))
    builder.appends.append((items.identity, ZERO if items.depth else most if is_bounded else None))
    problem = "this list grows too long: allocate an array for as many items as can come"
    store_item(
        builder, items, builder.check("index", (items.length, items.capacity), problem), value
    )
    builder.assign(items.length, op("min", op("add", items.length, 1), items.capacity))
