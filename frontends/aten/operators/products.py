"""Matrix products."""

from __future__ import annotations

import operator
from functools import partial

from autotune.frontends.aten.nests import Nests, Tensor, axes, element, formula, indexed, typed
from autotune.frontends.aten.table import Kind, defines
from autotune.frontends.core.arrays.shapes import matching_extent
from autotune.frontends.core.arrays.views import permuted
from autotune.frontends.core.values import Array


def transposed(x: Array) -> Array:
    return permuted(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


@defines("mm bmm", Kind.CONTRACTION)
def product(nests: Nests, left: Array, right: Array, start: Tensor = 0, scale: Tensor = 1) -> Array:
    """`start + scale * left @ right`."""
    left, right = (nests.stored(typed(x, nests.dtype)) for x in (left, right))
    same = partial(matching_extent, nests.builder)
    shape = [*map(same, left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1]]
    nests.fill(total := nests.new(shape, nests.dtype), start)
    *batch, row, column, depth = axes(len(shape) + 1)
    factor = element(right, *batch, depth, column)
    factor = factor if scale == 1 else factor * element(typed(scale, nests.dtype))
    terms = formula(
        [*shape, same(left.shape[-1], right.shape[-2])], element(left, *batch, row, depth) * factor
    )
    nests.fill(indexed(total, terms.shape, [*batch, row, column]), terms, "add")
    return total


@defines("addmm", Kind.CONTRACTION)
def _add_product(
    nests: Nests, bias: Array, left: Array, right: Array, beta: Tensor, alpha: Tensor
) -> Array:
    scaled = bias if beta == 1 else nests.map(operator.mul, bias, beta, dtype=nests.dtype)
    return product(nests, left, right, 0 if beta == 0 else scaled, alpha)
