"""Extents, axes and broadcasting."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import fixed_integer, index
from autotune.frontends.core.values import Array, Value, axes
from autotune.ir.expr import ONE, ZERO, Expr, fold, op, operands_of
from autotune.ir.footprints import extreme
from autotune.ir.tree import loops_of


def larger(builder: Builder, first: Expr, second: Expr) -> Expr:
    if builder.decide(op("le", second, first)):
        return first
    return second if builder.decide(op("le", first, second)) else op("max", first, second)


def smaller(builder: Builder, first: Expr, second: Expr) -> Expr:
    if builder.decide(op("le", first, second)):
        return first
    return second if builder.decide(op("le", second, first)) else op("min", first, second)


def count_of(builder: Builder, shape: Sequence[Expr]) -> Expr:
    return builder.simplify(fold("mul", shape or [ONE]))


def shape_from(builder: Builder, value: Value) -> list[Expr]:
    items = value if isinstance(value, tuple) else (value,)
    return [builder.hold("extent", builder.assumptions.pinned(index(builder, i))) for i in items]


def limit(builder: Builder, extent: Expr) -> Expr:
    """The most that an extent can be, in terms of the sizes alone."""
    if builder.assumptions.knows(extent):
        return extent
    loops = loops_of(builder.path)
    bounds = [b for e in operands_of("min", extent) if (b := extreme(e, loops, largest=True))]
    if not bounds:
        raise builder.refuse(
            "the shape of a new array must not depend on the data",
            "Allocate the largest shape that is needed, and slice it",
        )
    return larger(builder, builder.assumptions.pinned(fold("min", bounds)), ZERO)


def axis_numbers(builder: Builder, value: Value, rank: int) -> list[int]:
    items = value if isinstance(value, tuple) else (value,)
    numbers = [fixed_integer(builder, item, "an axis") for item in items]
    for number in numbers:
        if not -rank <= number < rank:
            raise builder.refuse(f"there is no axis {number} in rank {rank}", "Check the rank")
    if len({number % rank for number in numbers}) < len(numbers):
        raise builder.refuse("an axis is named twice", "Name each once")
    return [number % rank for number in numbers]


def matched(builder: Builder, first: Expr, second: Expr) -> Expr:
    """The extent that both must have. Where they differ the call raises, and stays in bounds."""
    if builder.decide(op("eq", first, second)):
        return first
    known = all(map(builder.assumptions.knows, (first, second)))
    found = [builder.assumptions.value(e) for e in (first, second)] if known else []
    builder.require(
        op("eq", first, second),
        "the shapes do not match" + (": {} against {}".format(*found) if found else ""),
    )
    return builder.simplify(op("min", first, second))


def is_stretched(builder: Builder, extent: Expr, common: Expr) -> bool:
    if extent == ONE:
        return common != ONE
    differs = not builder.decide(op("eq", extent, common))
    return differs and bool(builder.decide(op("eq", extent, 1)))


def _common_extent(builder: Builder, first: Expr, second: Expr) -> Expr:
    if second == ONE or is_stretched(builder, second, first):
        return first
    return second if is_stretched(builder, first, second) else matched(builder, first, second)


def common_shape(builder: Builder, shapes: Sequence[Sequence[Expr]]) -> tuple[Expr, ...]:
    return tuple(
        reduce(partial(_common_extent, builder), [s[axis] for s in shapes if len(s) >= -axis])
        for axis in range(-max(map(len, shapes)), 0)
    )


def stretched(builder: Builder, array: Array, shape: Sequence[Expr]) -> Array:
    """The array broadcast to a shape that is known to suit it."""
    skipped = len(shape) - array.rank
    pairs = zip(array.shape, shape[skipped:], axes(len(shape))[skipped:], strict=True)
    return array.remapped(
        shape, [ZERO if is_stretched(builder, own, common) else axis for own, common, axis in pairs]
    )


def fitted(builder: Builder, array: Array, shape: Sequence[Expr]) -> Array:
    """The array broadcast to a given shape, or to a smaller one if the call is going to raise."""
    extra = max(array.rank - len(shape), 0)
    lead = [matched(builder, extent, ONE) for extent in array.shape[:extra]]
    array = array.remapped(array.shape[extra:], [ZERO] * extra + axes(array.rank - extra))
    final = list(shape)
    for axis in range(-array.rank, 0):
        if not is_stretched(builder, array.shape[axis], shape[axis]):
            final[axis] = matched(builder, shape[axis], array.shape[axis])
    if any(builder.decide(op("eq", extent, 0)) is not False for extent in lead):
        raise builder.refuse("the shapes do not match", "Drop the leading axes of the value")
    return stretched(builder, array, final)
