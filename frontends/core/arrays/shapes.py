"""Extents, axes and broadcasting."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import fixed_integer, index
from autotune.frontends.core.values import Array, Scalar, Value, axis_symbols
from autotune.ir.expr import ONE, ZERO, Const, Expr, fold, op


def larger(builder: Builder, first: Expr, second: Expr) -> Expr:
    if builder.decide(op("le", second, first)):
        return first
    return second if builder.decide(op("le", first, second)) else op("max", first, second)


def smaller(builder: Builder, first: Expr, second: Expr) -> Expr:
    if builder.decide(op("le", first, second)):
        return first
    return second if builder.decide(op("le", second, first)) else op("min", first, second)


def element_count(builder: Builder, shape: Sequence[Expr]) -> Expr:
    return builder.simplify(fold("mul", shape or [ONE]))


def shape_from(builder: Builder, value: Value) -> list[Expr]:
    items = value if isinstance(value, tuple) else (value,)
    if isinstance(value, Array) and value.rank == 1 and not value.mask:
        rank = fixed_integer(builder, Scalar.typed(value.shape[0]), "the number of axes")
        items = tuple(value.at([Const(n)]).element for n in range(rank))
    return [
        builder.snapshot("extent", builder.assumptions.pinned(index(builder, i))) for i in items
    ]


def axis_numbers(builder: Builder, value: Value, rank: int) -> list[int]:
    items = value if isinstance(value, tuple) else (value,)
    numbers = [fixed_integer(builder, item, "an axis") for item in items]
    for number in numbers:
        if not -rank <= number < rank:
            raise builder.refuse(f"there is no axis {number} in rank {rank}", "Check the rank")
    if len({number % rank for number in numbers}) < len(numbers):
        raise builder.refuse("an axis is named twice", "Name each once")
    return [number % rank for number in numbers]


def is_same_shape(builder: Builder, first: Sequence[Expr], second: Sequence[Expr]) -> bool:
    """Whether the shapes are known to be equal for this call's sizes."""
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(builder.decide(op("eq", *pair)) for pair in pairs)


def matching_extent(builder: Builder, first: Expr, second: Expr) -> Expr:
    """Require two extents to be equal. If they may differ, return the smaller to stay in bounds."""
    if builder.decide(op("eq", first, second)):
        return first
    known = all(map(builder.assumptions.knows, (first, second)))
    found = [builder.assumptions.value(e) for e in (first, second)] if known else []
    builder.require(
        op("eq", first, second),
        "the shapes do not match" + (": {} against {}".format(*found) if found else ""),
    )
    return builder.simplify(op("min", first, second))


def is_broadcast(builder: Builder, extent: Expr, common: Expr) -> bool:
    if extent == ONE:
        return common != ONE
    differs = not builder.decide(op("eq", extent, common))
    return differs and bool(builder.decide(op("eq", extent, 1)))


def _common_extent(builder: Builder, first: Expr, second: Expr) -> Expr:
    if second == ONE or is_broadcast(builder, second, first):
        return first
    return (
        second if is_broadcast(builder, first, second) else matching_extent(builder, first, second)
    )


def common_shape(builder: Builder, shapes: Sequence[Sequence[Expr]]) -> tuple[Expr, ...]:
    return tuple(
        reduce(partial(_common_extent, builder), [s[axis] for s in shapes if len(s) >= -axis])
        for axis in range(-max(map(len, shapes)), 0)
    )


def broadcast(builder: Builder, array: Array, shape: Sequence[Expr]) -> Array:
    """Broadcast the array to a shape that is known to be compatible."""
    skipped = len(shape) - array.rank
    pairs = zip(array.shape, shape[skipped:], axis_symbols(len(shape))[skipped:], strict=True)
    return array.reindexed(
        shape, [ZERO if is_broadcast(builder, own, common) else axis for own, common, axis in pairs]
    )


def checked_broadcast(builder: Builder, array: Array, shape: Sequence[Expr]) -> Array:
    """Broadcast the array to a shape. On a mismatch the call raises, and the result is smaller."""
    extra = max(array.rank - len(shape), 0)
    lead = [matching_extent(builder, extent, ONE) for extent in array.shape[:extra]]
    array = array.reindexed(array.shape[extra:], [ZERO] * extra + axis_symbols(array.rank - extra))
    final = list(shape)
    for axis in range(-array.rank, 0):
        if not is_broadcast(builder, array.shape[axis], shape[axis]):
            final[axis] = matching_extent(builder, shape[axis], array.shape[axis])
    if any(builder.decide(op("eq", extent, 0)) is not False for extent in lead):
        raise builder.refuse("the shapes do not match", "Drop the leading axes of the value")
    return broadcast(builder, array, final)
