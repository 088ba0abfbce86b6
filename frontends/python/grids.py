"""NumPy's objects that are subscripted to make arrays, such as `np.r_`, and loops over grids."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.frontends.core.arrays.memory import as_array, copied, materialize
from autotune.frontends.core.arrays.shapes import larger, shape_from
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import fixed_integer
from autotune.frontends.core.sequences import as_sequence, consume, items_of
from autotune.frontends.core.table import handles
from autotune.frontends.core.values import (
    NONE,
    Array,
    Complex,
    Scalar,
    Slice,
    Static,
    SymbolicIterator,
    SymbolicSequence,
    Value,
)
from autotune.frontends.python.containers import Collections
from autotune.ir.expr import ONE, ZERO, Expr, fold, op


def subscripted(frame: Collections, owner: Any, key: Value) -> Value | None:
    """None if the owner is not such an object."""

    def call(function: Any, *args: Value, **named: Value) -> Value:
        return frame.call(Static(function), args, named)

    def axis(item: Value) -> Value:
        if not isinstance(item, Slice):
            return item
        start = Scalar.of(0) if item.start == NONE else item.start
        if isinstance(item.step, Complex):
            return call(
                np.linspace, start, item.stop, call(int, call(abs, Scalar.typed(item.step.imag)))
            )
        return call(np.arange, start, item.stop, *[item.step] * (item.step != NONE))

    if owner is np.s_:
        return key
    if not any(owner is maker for maker in (np.r_, np.c_, np.mgrid, np.ogrid)):
        return None
    items = tuple(map(axis, key if type(key) is tuple else (key,)))
    if owner is np.r_ or owner is np.c_:
        dtype = call(np.result_type, *items)
        pieces = tuple(call(np.atleast_1d, call(np.asarray, item, dtype)) for item in items)
        return call(np.concatenate if owner is np.r_ else np.column_stack, pieces)
    if type(key) is not tuple:
        return items[0]
    dtype = call(np.result_type, *items)
    axes = (call(np.asarray, item, dtype) for item in items)
    grids = call(np.meshgrid, *axes, indexing=Static("ij"), sparse=Scalar.of(owner is np.ogrid))
    return grids if owner is np.ogrid else call(np.stack, grids)


def _product(builder: Builder, axes: Sequence[SymbolicSequence], combine: Any = tuple) -> Value:
    """A loop over it becomes a nest of loops. Anything else finds an item by division."""
    counts = [larger(builder, builder.simplify(op("sub", a.stop, a.start)), ZERO) for a in axes]

    def item(n: Expr) -> Value:
        items = []
        for axis, count in zip(axes[::-1], counts[::-1], strict=True):
            items.append(axis.item(builder.simplify(op("add", axis.start, op("mod", n, count)))))
            n = op("floordiv", n, count)
        return combine(items[::-1])  # type: ignore[no-any-return]

    total = builder.simplify(fold("mul", counts or [ONE]))
    return SymbolicIterator(
        SymbolicSequence(ZERO, total, item, tuple(axes), (tuple(axes), combine)), builder.loop_depth
    )


def _positions(shape: Sequence[Expr]) -> list[SymbolicSequence]:
    return [
        SymbolicSequence(ZERO, extent, lambda n: Scalar.typed(n, weak=True)) for extent in shape
    ]


@handles(np.ndindex)
def _ndindex(builder: Builder, *shape: Value) -> Value:
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _product(builder, _positions(shape_from(builder, extents)))


@handles(np.ndenumerate)
def _ndenumerate(builder: Builder, arr: Value) -> Value:
    array = materialize(builder, as_array(builder, arr))

    def combine(places: Sequence[Scalar]) -> Value:
        return tuple(places), array.at([place.expr for place in places]).element

    return _product(builder, _positions(array.shape), combine)


@handles(itertools.product)
def _itertools_product(builder: Builder, *iterables: Value, repeat: Value = NONE) -> Value:
    times = 1 if repeat == NONE else fixed_integer(builder, repeat, "`repeat`")
    given = [consume(builder, iterable) for iterable in iterables] * times
    if any(isinstance(iterable, tuple) for iterable in given):
        columns = [items_of(builder, iterable) for iterable in given]
        return SymbolicIterator(tuple(itertools.product(*columns)), builder.loop_depth)
    # `product` reads all of an array before the loop can change it.
    copies = [copied(builder, x) if isinstance(x, Array) and x.rank == 1 else x for x in given]
    return _product(builder, [as_sequence(builder, iterable) for iterable in copies])
