"""Operators that read or write at places which a tensor gives, and those that replace a part."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from autotune.frontends.aten.nests import Nests, Tensor, axes, element, indexed, typed
from autotune.frontends.aten.operators.views import selected, sliced
from autotune.frontends.aten.table import defines
from autotune.frontends.aten.terms import Term
from autotune.frontends.core.arrays.shapes import broadcast, common_shape
from autotune.frontends.core.arrays.views import with_unit_axes
from autotune.frontends.core.values import Array
from autotune.ir.dtypes import BOOL
from autotune.ir.expr import Expr

Placed = tuple[Sequence[Expr], list[Term]]


def _read(nests: Nests, x: Array, placed: Placed) -> Array:
    """The result is stored at once, so that every index is checked whether or not it is used."""
    return nests.copy(indexed(nests.stored(x), *placed))


def _along(nests: Nests, x: Array, axis: int, index: Array) -> Placed:
    """The shape and subscripts of `gather` and `scatter`."""
    if not x.rank or x.rank != index.rank:
        raise nests.refuse("for a tensor without axes")
    places = axes(x.rank)
    places[axis] = nests.checked(element(nests.stored(index), *places), x.shape[axis])
    return index.shape, places


def _by_tensors(nests: Nests, x: Array, indices: Sequence[Array | None], wraps: bool) -> Placed:
    """The shape and subscripts of `x[indices]`, where None stands for a whole axis."""
    given = {axis: nests.stored(index) for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype in (BOOL, "uint8") for index in given.values()):
        raise nests.refuse("with a mask")
    common = common_shape(nests.builder, [index.shape for index in given.values()])
    first = min(given) if max(given) - min(given) < len(given) else 0
    whole = [axis for axis in range(x.rank) if axis not in given]
    shape, free = [x.shape[axis] for axis in whole], axes(len(whole) + len(common))
    shape[first:first] = common
    shared = [free.pop(first) for _ in common]
    places = dict(zip(whole, free, strict=True))
    for axis, index in given.items():
        value = element(broadcast(nests.builder, index, common), *shared)
        places[axis] = nests.checked(value, x.shape[axis], wraps)
    return shape, [places[axis] for axis in range(x.rank)]


@defines("gather")
def _gather(nests: Nests, x: Array, axis: int, index: Array, sparse_grad: bool) -> Array:
    return _read(nests, x, _along(nests, x, axis, index))


@defines("index.Tensor")
def _index(nests: Nests, x: Array, indices: Sequence[Array | None]) -> Array:
    return _read(nests, x, _by_tensors(nests, x, indices, wraps=True))


@defines("embedding")
def _embedding(nests: Nests, table: Array, index: Array, *options: object) -> Array:
    return _read(nests, table, _by_tensors(nests, table, [index], wraps=False))


@defines("index_select")
def _index_select(nests: Nests, x: Array, axis: int, index: Array) -> Array:
    if not x.rank:
        raise nests.refuse("for a tensor without axes")
    indices = [*[None] * (axis % x.rank), index if index.rank else with_unit_axes(index, [0])]
    return _read(nests, x, _by_tensors(nests, x, indices, wraps=False))


@defines("index_put")
def _index_put(
    nests: Nests, x: Array, indices: Sequence[Array | None], values: Array, accumulates: bool
) -> Array:
    placed, result = _by_tensors(nests, x, indices, wraps=True), nests.own_copy(x, nests.dtype)
    if values.rank > len(placed[0]) or (accumulates and x.dtype == BOOL):
        raise nests.refuse("for such values")
    nests.fill(indexed(result, *placed), values, "add" * accumulates)
    return result


def _scatter(
    combine: str, nests: Nests, x: Array, axis: int, index: Array, values: Tensor
) -> Array:
    placed, result = _along(nests, x, axis, index), nests.own_copy(x, nests.dtype)
    source = typed(values, nests.dtype)
    if combine and x.dtype == BOOL:
        raise nests.refuse("for booleans")
    nests.fill(indexed(result, *placed), indexed(source, index.shape, axes(index.rank)), combine)
    return result


defines("scatter.src scatter.value")(partial(_scatter, ""))
defines("scatter_add")(partial(_scatter, "add"))


@defines("slice_scatter select_scatter")
def _replace_part(nests: Nests, x: Array, part: Array, *where: Any) -> Array:
    view: Any = sliced if nests.operation.operator == "slice_scatter" else selected
    result = nests.own_copy(x, nests.dtype)
    nests.fill(view(nests, result, *where), part)
    return result
