"""Arrays that repeat another's elements in a pattern: padding, tilings, windows and grids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from autotune.frontends.core.arrays.elementwise import as_dtype
from autotune.frontends.core.arrays.indexing import true_indices
from autotune.frontends.core.arrays.memory import as_array, cheap_to_reuse, materialize
from autotune.frontends.core.arrays.shapes import axis_numbers, broadcast, common_shape, shape_from
from autotune.frontends.core.arrays.views import flattened, with_unit_axes
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import (
    converted,
    fixed_flag,
    fixed_integer,
    numeric,
)
from autotune.frontends.core.lessons import Declined
from autotune.frontends.core.sequences import items_of
from autotune.frontends.core.table import handles
from autotune.frontends.core.values import (
    NONE,
    Array,
    Scalar,
    Static,
    Value,
    axis_symbols,
)
from autotune.ir.dtypes import BOOL, itemsize
from autotune.ir.expr import ONE, OUT_OF_RANGE, ZERO, Expr, fold, op

_ZERO, _NO, _YES = Scalar.of(0), Scalar.of(False), Scalar.of(True)
_CONSTANT, _CARTESIAN = Static("constant"), Static("xy")


def _counts(builder: Builder, value: Value) -> list[Expr]:
    counts = shape_from(builder, value)
    if not all(builder.decide(op("le", 0, count)) for count in counts):
        raise builder.refuse_varying("these counts must be sizes, and not negative", "Check them")
    return counts


def _pairs(value: Value, rank: int) -> list[tuple[Value, Value]]:
    """What `np.pad` takes for before and after each axis."""
    items = value if isinstance(value, tuple) else (value,)
    rows = list(items) if items and isinstance(items[0], tuple) else [items]
    if len(rows) not in (1, rank) or not all(
        isinstance(r, tuple) and len(r) in (1, 2) for r in rows
    ):
        raise Declined
    return [(row[0], row[-1]) for row in rows] * (rank // len(rows))  # type: ignore[index]


def _source_of_padding(mode: str, at: Expr, extent: Expr) -> Expr:
    """The position that a padded one repeats, if it is at most one period outside."""
    last = op("sub", extent, 1)
    sources: dict[str, tuple[Expr, Expr]] = {
        "edge": (ZERO, last),
        "wrap": (op("add", at, extent), op("sub", at, extent)),
        "reflect": (op("neg", at), op("sub", op("mul", 2, last), at)),
        "symmetric": (op("sub", -1, at), op("sub", op("add", extent, last), at)),
    }
    before, after = sources[mode]
    return op("select", op("lt", at, 0), before, op("select", op("lt", at, extent), at, after))


@handles(np.pad)
def _pad(
    builder: Builder,
    array: Value,
    pad_width: Value,
    mode: Value = _CONSTANT,
    *,
    constant_values: Value = _ZERO,
) -> Array:
    padded, name = cheap_to_reuse(builder, as_array(builder, array)), getattr(mode, "value", None)
    if name not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise Declined
    sides = zip(_pairs(pad_width, padded.rank), _pairs(constant_values, padded.rank), strict=True)
    for axis, (widths, fills) in enumerate(sides):
        (before, after), extent = _counts(builder, widths), padded.shape[axis]
        shape, places = list(padded.shape), axis_symbols(padded.rank)
        shape[axis] = builder.simplify(op("add", op("add", before, extent), after))
        places[axis] = at = builder.simplify(op("sub", places[axis], before))
        if name != "constant":
            reach = (
                ONE
                if name == "edge"
                else op("add", op("max", before, after), int(name == "reflect"))
            )
            if not builder.decide(op("le", reach, extent)):
                raise Declined
            places[axis] = _source_of_padding(name, at, extent)
        parts = padded.reindexed(shape, places).parts
        if name == "constant":
            for is_outside, width, fill in zip(
                (op("lt", at, 0), op("le", extent, at)), (before, after), fills, strict=True
            ):
                if width != ZERO:
                    values = (
                        builder.snapshot("fill", x)
                        for x in converted(builder, numeric(builder, fill), padded.dtype)
                    )
                    parts = tuple(
                        op("select", is_outside, *pair) for pair in zip(values, parts, strict=True)
                    )
        padded = Array(tuple(shape), parts)
    return padded


@handles(np.tile)
def _tile(builder: Builder, A: Value, reps: Value) -> Array:
    array, counts = cheap_to_reuse(builder, as_array(builder, A)), _counts(builder, reps)
    array = with_unit_axes(array, range(len(counts) - array.rank))
    counts = [ONE] * (array.rank - len(counts)) + counts
    shape, places = list(array.shape), axis_symbols(array.rank)
    for axis, count in enumerate(counts):
        if count != ONE and array.shape[axis] == ONE:
            shape[axis], places[axis] = count, ZERO
        elif count != ONE:
            extent = fixed_integer(builder, Scalar.typed(shape[axis]), "the length of a tile")
            shape[axis] = builder.simplify(op("mul", extent, count))
            places[axis] = op("mod", places[axis], max(extent, 1))
    return array.reindexed(shape, places).as_copy()


@handles(np.repeat, method="repeat")
def _repeat(builder: Builder, a: Value, repeats: Value, axis: Value = NONE) -> Array:
    if not isinstance(repeats, Scalar):
        raise Declined
    array = cheap_to_reuse(builder, as_array(builder, a)).as_copy()
    array = flattened(builder, array) if axis == NONE else array
    (along,) = [0] if axis == NONE else axis_numbers(builder, axis, array.rank)
    (count,), shape, places = _counts(builder, repeats), list(array.shape), axis_symbols(array.rank)
    if shape[along] == ONE:
        shape[along], places[along] = count, ZERO
    else:
        times = fixed_integer(builder, repeats, "the number of repeats")
        shape[along] = builder.simplify(op("mul", times, shape[along]))
        places[along] = op("floordiv", places[along], max(times, 1))
    return array.reindexed(shape, places)


@handles(sliding_window_view)
def _windows(builder: Builder, x: Value, window_shape: Value, axis: Value = NONE) -> Array:
    array, widths = materialize(builder, as_array(builder, x)), _counts(builder, window_shape)
    axes = range(array.rank) if axis == NONE else axis_numbers(builder, axis, array.rank)
    if len(axes) != len(widths):
        raise builder.refuse("a window needs one length for each axis", "Give the `axis`")
    shape, free = list(array.shape), axis_symbols(array.rank + len(widths))
    places = free[: array.rank]
    for along, width, offset in zip(axes, widths, free[array.rank :], strict=True):
        if not builder.decide(op("le", width, shape[along])):
            raise builder.refuse("the window may be longer than the array", "Check the sizes")
        shape[along] = builder.simplify(op("add", op("sub", shape[along], width), 1))
        places[along] = op("add", places[along], offset)
    return replace(array.reindexed([*shape, *widths], places), is_read_only=True)


@handles(as_strided)
def _as_strided(
    builder: Builder, x: Value, shape: Value, strides: Value, writeable: Value = _YES
) -> Array:
    """Only within the array: NumPy would read whatever lies beyond it."""
    array, extents = as_array(builder, x), _counts(builder, shape)
    if not array.in_memory or not (flat := flattened(builder, array)).in_memory:
        raise builder.refuse("`as_strided` needs a contiguous array here", "Pass a copy")
    steps = [fixed_integer(builder, step, "a stride") for step in items_of(builder, strides)]
    if len(steps) != len(extents) or any(step % itemsize(array.dtype) for step in steps):
        raise builder.refuse("these strides do not step from element to element", "Check them")
    terms = (
        op("mul", step // itemsize(array.dtype), axis)
        for step, axis in zip(steps, axis_symbols(len(steps)), strict=True)
    )
    place = builder.check(
        "within", (fold("add", terms), ZERO, op("sub", flat.shape[0], 1)), OUT_OF_RANGE
    )
    place = builder.check("index", (place, flat.shape[0]), OUT_OF_RANGE)
    return replace(flat.reindexed(extents, [place]), is_read_only=True)


def _along(vectors: Sequence[Array], order: Sequence[int], is_sparse: bool) -> tuple[Value, ...]:
    """Each vector along its axis of a grid."""
    shape = [vectors[order.index(axis)].shape[0] for axis in range(len(vectors))]
    return tuple(
        vector.reindexed(
            [extent if axis == own or not is_sparse else ONE for axis, extent in enumerate(shape)],
            [axis_symbols(len(shape))[own]],
        ).as_copy()
        for vector, own in zip(vectors, order, strict=True)
    )


@handles(np.meshgrid)
def _meshgrid(
    builder: Builder, *xi: Value, sparse: Value = _NO, indexing: Value = _CARTESIAN
) -> Value:
    if indexing not in (_CARTESIAN, Static("ij")):
        raise builder.refuse('`indexing` is "xy" or "ij"', "Check its spelling")
    vectors = [
        cheap_to_reuse(builder, flattened(builder, as_array(builder, x).as_copy())) for x in xi
    ]
    order = list(range(len(vectors)))
    if indexing == _CARTESIAN and len(order) > 1:
        order[:2] = 1, 0
    return _along(vectors, order, fixed_flag(builder, sparse, "`sparse`"))


@handles(np.ix_)
def _open_mesh(builder: Builder, *args: Value) -> Value:
    vectors = [as_array(builder, x) for x in args]
    if any(vector.rank != 1 for vector in vectors):
        raise builder.refuse("`ix_` takes vectors", "Flatten them")
    vectors = [true_indices(builder, v)[0] if v.dtype == BOOL else v for v in vectors]
    return _along(vectors, range(len(vectors)), is_sparse=True)


@handles(np.nonzero, method="nonzero")
def _nonzero(builder: Builder, a: Value) -> Value:
    mask = as_array(builder, as_dtype(builder, as_array(builder, a), BOOL))
    if not mask.shape:
        raise builder.refuse("`nonzero` needs an array with axes", "Use np.atleast_1d")
    return true_indices(builder, mask)


@handles(np.broadcast_arrays)
def _broadcast_arrays(builder: Builder, *args: Value) -> Value:
    arrays = [as_array(builder, x) for x in args]
    shape = common_shape(builder, [array.shape for array in arrays])
    return tuple(broadcast(builder, array, shape).as_copy(may_share=True) for array in arrays)
