"""Matrix products and attention."""

from __future__ import annotations

import math
import operator
from functools import partial

from autotune.frontends.aten.nests import Nests, Tensor, axes, element, formula, indexed, typed
from autotune.frontends.aten.operators.reductions import exponentials
from autotune.frontends.aten.operators.views import without_axes
from autotune.frontends.aten.table import Kind, defines
from autotune.frontends.aten.terms import call, where
from autotune.frontends.core.arrays.shapes import matching_extent
from autotune.frontends.core.arrays.views import permuted
from autotune.frontends.core.values import Array
from autotune.ir.dtypes import BOOL


def _transposed(x: Array) -> Array:
    return permuted(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


@defines("mm bmm", Kind.CONTRACTION)
def product(nests: Nests, left: Array, right: Array, start: Tensor = 0, scale: Tensor = 1) -> Array:
    """`start + scale * left @ right`."""
    left, right = (nests.stored(typed(x, nests.dtype)) for x in (left, right))
    same = partial(matching_extent, nests.builder)
    shape = [*map(same, left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1]]
    nests.fill(total := nests.new(shape, nests.dtype), start)
    *batch, row, column, depth = axes(len(shape) + 1)
    factor = element(left, *batch, row, depth)
    factor = factor if scale == 1 else factor * element(typed(scale, nests.dtype))
    terms = formula(
        [*shape, same(left.shape[-1], right.shape[-2])],
        factor * element(right, *batch, depth, column),
    )
    nests.fill(indexed(total, terms.shape, [*batch, row, column]), terms, "add")
    return total


@defines("addmm", Kind.CONTRACTION)
def _add_product(
    nests: Nests, bias: Array, left: Array, right: Array, beta: Tensor, alpha: Tensor
) -> Array:
    scaled = bias if beta == 1 else nests.map(operator.mul, bias, beta, dtype=nests.dtype)
    return product(nests, left, right, 0 if beta == 0 else scaled, alpha)


@defines("_scaled_dot_product_flash_attention_for_cpu", Kind.CONTRACTION)
def _attention(
    nests: Nests,
    query: Array,
    key: Array,
    value: Array,
    dropout: float,
    is_causal: bool,
    mask: Array | None,
    scale: float | None,
) -> tuple[Array, Array]:
    """The result, and the logarithm of each row's sum, which the backward pass reads."""
    if dropout or (mask and mask.dtype == BOOL):
        raise nests.refuse("with dropout or a boolean mask")
    if (sharing := nests.fixed(query.shape[1]) // nests.fixed(key.shape[1])) > 1:
        item, head, *rest = axes(4)
        key, value = (
            indexed(x, [*query.shape[:2], *x.shape[2:]], [item, head // sharing, *rest])
            for x in (key, value)
        )
    scale = nests.fixed(query.shape[-1]) ** -0.5 if scale is None else scale
    scores = product(nests, query, _transposed(key), mask or 0, scale)
    if is_causal:
        *_, row, column = places = axes(scores.rank)
        scores = formula(scores.shape, where(column <= row, element(scores, *places), -math.inf))
    top, powers, total = exponentials(nests, scores, -1, is_safe=True)
    result = nests.map(
        operator.mul, product(nests, powers, value), nests.map(lambda a: 1 / a, total)
    )
    logarithm = nests.map(lambda a, b: a + call("log", b), top, total)
    return result, without_axes(logarithm, [scores.rank - 1])
