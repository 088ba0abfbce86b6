"""Parts of a tensor."""

from __future__ import annotations

from collections.abc import Sequence

from autotune.frontends.aten.nests import Nests, Size, axes, extent, indexed
from autotune.frontends.aten.terms import Term
from autotune.frontends.core.arrays.shapes import larger, smaller
from autotune.frontends.core.values import Array
from autotune.ir.expr import ZERO, Expr, op


def window(x: Array, axis: int, start: Size | Expr, length: Size | Expr, step: int = 1) -> Array:
    """So many elements along one axis."""
    shape, places = list(x.shape), axes(x.rank)
    shape[axis], places[axis] = extent(length), places[axis] * step + Term(extent(start))
    return indexed(x, shape, places)


def without_axes(x: Array, dropped: Sequence[int]) -> Array:
    kept = [n for n in range(x.rank) if n not in dropped]
    places = dict(zip(kept, axes(len(kept)), strict=True))
    return indexed(x, [x.shape[n] for n in kept], [places.get(n, 0) for n in range(x.rank)])


def placed(nests: Nests, x: Array, whole: Array, before: Sequence[Size]) -> None:
    """Store what fits of `x` in `whole`, with a margin `before` each last axis. A negative one cuts."""
    inner = whole
    for axis, margin in enumerate(before, start=x.rank - len(before)):
        start = larger(nests.builder, extent(margin), ZERO)
        end = smaller(nests.builder, nests.size(Term(x.shape[axis]) + margin), whole.shape[axis])
        length = larger(nests.builder, nests.size(op("sub", end, start)), ZERO)
        inner = window(inner, axis, start, length)
        x = window(x, axis, nests.size(Term(start) - margin), length)
    nests.fill(inner, x)
