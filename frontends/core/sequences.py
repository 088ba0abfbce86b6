"""What a loop can run over: ranges, arrays, tuples and lists, and `zip` and its like."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from autotune.frontends.core.arithmetic import apply_to_reals
from autotune.frontends.core.arrays import memory, reductions
from autotune.frontends.core.arrays.capacities import measured, upper_bound
from autotune.frontends.core.arrays.indexing import rows_of
from autotune.frontends.core.arrays.shapes import element_count
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import (
    fixed_integer,
    index,
)
from autotune.frontends.core.lists import item_at
from autotune.frontends.core.table import FUNCTIONS
from autotune.frontends.core.values import (
    NONE,
    Array,
    Identity,
    ListValue,
    Scalar,
    StoredList,
    SymbolicIterator,
    SymbolicSequence,
    Table,
    Value,
    axis_symbols,
    describe,
)
from autotune.ir.dtypes import INDEX
from autotune.ir.expr import (
    FALSE,
    ONE,
    OUT_OF_RANGE,
    ZERO,
    Const,
    Expr,
    cast,
    fold,
    op,
)
from autotune.ir.linear import SIZE_LIMIT, interval

_ZERO = Scalar.of(0)
_MOST_ITEMS = 256


def _range(builder: Builder, first: Value, second: Value = NONE, third: Value = NONE, /) -> Value:
    start, stop = (_ZERO, first) if second == NONE else (first, second)
    low, high = (
        builder.snapshot(n, index(builder, v)) for n, v in (("start", start), ("stop", stop))
    )
    step = ONE if third == NONE else index(builder, third)
    if builder.lessons.is_flexible and builder.assumptions.knows(step):
        # With a constant step, the sizes can show that slices such as `x[i : i + n]` have one length.
        step = Const(builder.assumptions.value(step))
    step = builder.snapshot("step", builder.check_range("outside", step, 0, 0, "the step is zero"))
    if step == ONE and max(map(abs, interval(low, builder.ranges))) <= 4 * SIZE_LIMIT:
        return SymbolicSequence(low, high, lambda n: Scalar.typed(n, weak=True))
    upward = op("floordiv", op("add", op("sub", high, low), op("sub", step, 1)), step)
    downward = op("floordiv", op("sub", op("sub", low, high), op("add", step, 1)), op("neg", step))
    count = op("select", op("lt", 0, step), upward, downward)
    return SymbolicSequence(
        ZERO,
        builder.simplify(count),
        lambda n: Scalar.typed(builder.simplify(op("add", low, op("mul", step, n))), weak=True),
    )


def consume(builder: Builder, value: Value) -> Value:
    """Return an iterator's items and mark it as consumed. Return any other value unchanged."""
    if not isinstance(value, SymbolicIterator):
        return value
    if value.identity in builder.consumed_iterators or value.loop_depth != builder.loop_depth:
        raise builder.refuse(
            "an iterator can be run over only once", "Write `zip` or its like in the `for` itself"
        )
    builder.consumed_iterators |= {value.identity}
    builder.read_ahead |= value.read_ahead
    return value.items


def as_sequence(builder: Builder, value: Value) -> SymbolicSequence:
    value = consume(builder, value)
    if isinstance(value, StoredList):
        length = memory.list_length(builder, value)
        return SymbolicSequence(ZERO, length, partial(item_at, builder, value), (value,))
    if isinstance(value, Table) and value.rank:
        count = value.columns[0].shape[0]
        return SymbolicSequence(
            ZERO, count, lambda n: rows_of(builder, value, Scalar.typed(n)), (value,)
        )
    if isinstance(value, Array) and value.shape:
        array = memory.materialize(builder, memory.as_array(builder, value))

        def row(n: Expr) -> Value:
            return memory.array_or_number(
                array.reindexed(array.shape[1:], [n, *axis_symbols(array.rank - 1)])
            )

        return SymbolicSequence(ZERO, array.shape[0], row, (array,))
    if not isinstance(value, SymbolicSequence):
        raise builder.refuse(f"cannot loop over {describe(value)}", "Loop over a range or an array")
    return value


def lists_in(value: Value) -> tuple[tuple[Identity, bool], ...]:
    """The lists that a loop over the value reads, and whether it reads each from its start."""
    if isinstance(value, ListValue | StoredList) and value.identity:
        return ((value.identity, True),)
    return value.sources if isinstance(value, SymbolicIterator) else ()


def items_of(builder: Builder, value: Value, expected: int | None = None) -> list[Value]:
    """Each item of something short. The call raises if there are not as many as `expected`."""
    if isinstance(value := consume(builder, value), tuple):
        return list(value)
    if isinstance(value, Table) and not value.rank and value.is_whole:
        return [memory.array_or_number(column) for column in value.columns]
    items = as_sequence(builder, value)
    count = builder.simplify(op("max", op("sub", items.stop, items.start), 0))
    if expected is not None and builder.decide(is_right := op("eq", count, expected)) is None:
        builder.require(is_right, f"this does not have {expected} items")
        places = [builder.check("index", (Const(n), count), OUT_OF_RANGE) for n in range(expected)]
    else:
        length = fixed_integer(builder, Scalar.typed(count), "the number of these items")
        if length > _MOST_ITEMS:
            raise builder.refuse(f"{length} items are too many to write out", "Use an array")
        places = list(map(Const, range(length)))
    return [items.item(builder.simplify(op("add", items.start, place))) for place in places]


def _zip(builder: Builder, first: Value, *rest: Value, strict: Value = NONE) -> Value:
    sources = tuple(source for value in (first, *rest) for source in lists_in(value))
    given = [consume(builder, value) for value in (first, *rest)]
    if any(isinstance(value, tuple) for value in given):
        columns = [items_of(builder, value) for value in given]
        if strict not in (NONE, Scalar.of(False)) and len(set(map(len, columns))) > 1:
            builder.require(FALSE, "the lengths differ")
        return SymbolicIterator(
            tuple(zip(*columns, strict=False)), builder.loop_depth, sources=sources
        )
    parts = [as_sequence(builder, value) for value in given]
    counts = [op("max", op("sub", part.stop, part.start), 0) for part in parts]
    if strict not in (NONE, Scalar.of(False)):
        for count in counts[1:]:
            gap = op("sub", count, counts[0])
            builder.snapshot("gap", builder.check_range("within", gap, 0, 0, "the lengths differ"))

    def item(n: Expr) -> Value:
        return tuple(part.item(builder.simplify(op("add", part.start, n))) for part in parts)

    shortest = builder.simplify(fold("min", counts))
    return SymbolicIterator(
        SymbolicSequence(ZERO, shortest, item, tuple(parts)), builder.loop_depth, sources=sources
    )


def _enumerate(builder: Builder, iterable: Value, start: Value = _ZERO) -> Value:
    first, sources = Scalar.typed(index(builder, start), weak=True), lists_in(iterable)
    first = Scalar(builder.snapshot("first", first.expr), first.types)
    if isinstance(iterable := consume(builder, iterable), tuple):
        numbers = (
            apply_to_reals(builder, "add", [first, Scalar.of(n)]) for n in range(len(iterable))
        )
        return SymbolicIterator(
            tuple(zip(numbers, iterable, strict=True)), builder.loop_depth, sources=sources
        )
    items = as_sequence(builder, iterable)

    def item(n: Expr) -> Value:
        position = Scalar.typed(op("sub", n, items.start), weak=True)
        return apply_to_reals(builder, "add", [first, position]), items.item(n)

    return SymbolicIterator(
        replace(items, item=item, factors=None), builder.loop_depth, sources=sources
    )


def _reversed(builder: Builder, iterable: Value, /) -> Value:
    sources = tuple((owner, False) for owner, _ in lists_in(iterable))
    if isinstance(iterable, tuple):
        return SymbolicIterator(iterable[::-1], builder.loop_depth, sources=sources)
    items = as_sequence(builder, iterable)
    count, last = op("sub", items.stop, items.start), op("sub", items.stop, 1)

    def item(n: Expr) -> Value:
        return items.item(builder.simplify(op("sub", last, n)))

    return SymbolicIterator(
        SymbolicSequence(ZERO, count, item, items.arrays), builder.loop_depth, sources=sources
    )


def _len(builder: Builder, value: Value, /) -> Scalar:
    if isinstance(value, tuple):
        return Scalar.of(len(value))
    if isinstance(value, Array) and value.mask and value.mask_axes[0] == 0:
        hits = Array(value.shape[: value.mask_axes[1]], (cast(value.mask, INDEX),))
        count = reductions.reduce_axes(builder, "add", hits, range(hits.rank)).parts[0]
        most = upper_bound(builder, element_count(builder, hits.shape))
        return Scalar.typed(measured(builder, count, most), weak=True)
    if isinstance(value, Array) and value.shape:
        return Scalar.typed(memory.as_array(builder, value).shape[0], weak=True)
    items = as_sequence(builder, value)
    count = builder.simplify(op("max", op("sub", items.stop, items.start), 0))
    return Scalar.typed(count, weak=True)


FUNCTIONS |= {range: _range, len: _len, zip: _zip, enumerate: _enumerate, reversed: _reversed}
