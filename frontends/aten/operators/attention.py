"""Scaled dot-product attention."""

from __future__ import annotations

import math
import operator

from autotune.frontends.aten.nests import Nests, axes, element, formula, indexed, typed
from autotune.frontends.aten.operators.products import product, transposed
from autotune.frontends.aten.operators.reductions import exponentials
from autotune.frontends.aten.parts import window, without_axes
from autotune.frontends.aten.table import Kind, defines
from autotune.frontends.aten.terms import Term, call, where
from autotune.frontends.core.arrays.memory import loop_nest
from autotune.frontends.core.arrays.shapes import broadcast, matching_extent
from autotune.frontends.core.values import Array
from autotune.ir.dtypes import BOOL

# On a CPU so many queries are taken at once. Fewer than the least would leave vectors mostly empty.
_QUERY_BLOCK, _LEAST_QUERIES = 32, 8


def _normalised(nests: Nests, sums: Array, top: Array, total: Array) -> tuple[Array, Array]:
    """The result, and the logarithm of each query's sum, which the backward pass reads."""
    result = nests.map(operator.mul, sums, nests.map(lambda a: 1 / a, total))
    return result, nests.map(lambda a, b: a + call("log", b), top, total)


def _without_future(scores: Array, query: Term, key: Term) -> Array:
    # Positions of 32 bits fill the same vectors as float32 does.
    is_seen = key.to("int32") <= query.to("int32")
    return formula(scores.shape, where(is_seen, Term(scores.parts[0]), -math.inf))


def _at_once(
    nests: Nests, query: Array, key: Array, value: Array, mask: Array, scale: float, is_causal: bool
) -> tuple[Array, Array]:
    scores = product(nests, query, transposed(key), mask, scale)
    scores = _without_future(scores, *axes(4)[2:]) if is_causal else scores
    top, powers, total = exponentials(nests, scores, 3, is_safe=True)
    result, logarithm = _normalised(nests, product(nests, powers, value), top, total)
    return result, without_axes(logarithm, [3])


def _in_blocks(
    nests: Nests, query: Array, key: Array, value: Array, mask: Array, scale: float, is_causal: bool
) -> tuple[Array, Array]:
    """A block's scores stay in the cache. With the queries along its rows, keys and values need no copy."""
    queries, keys = Term(query.shape[2]), Term(key.shape[2])
    size = _QUERY_BLOCK // (1 + (nests.typical(queries) <= _QUERY_BLOCK // 2))
    result = nests.new([*query.shape[:3], value.shape[3]], nests.dtype)
    logarithm = nests.new(query.shape[:3], nests.dtype)
    blocks = nests.size((queries + size - 1) // size)
    with loop_nest(nests.builder, result.base, [*query.shape[:2], blocks]) as at:
        (*head, block), (row, column) = map(Term, at), axes(2)
        # The last block repeats the last query.
        first, own = block * size, call("min", block * size + column, queries - 1)
        seen = nests.size(call("min", first + size, keys) if is_causal else keys)
        turned = formula([query.shape[3], size], element(query, *head, own, row) * scale)
        scores = product(
            nests,
            indexed(key, [seen, key.shape[3]], [*head, row, column]),
            nests.copy(turned),
            indexed(mask, [seen, size], [*head, own, row]),
        )
        scores = _without_future(scores, first + column, row) if is_causal else scores
        top, powers, total = exponentials(nests, scores, 0, is_safe=True)
        values = indexed(value, [value.shape[3], seen], [*head, column, row])
        found, logarithms = _normalised(nests, product(nests, values, powers), top, total)
        count = nests.size(call("min", queries - first, size))
        rows = indexed(result, [count, value.shape[3]], [*head, first + row, column])
        nests.fill(rows, window(transposed(nests.copy(found)), 0, 0, count))
        nests.fill(
            indexed(logarithm, [count], [*head, first + row]),
            indexed(logarithms, [count], [0, row]),
        )
    return result, logarithm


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
    if dropout or (mask and mask.dtype == BOOL) or not isinstance(scale, float | None):
        raise nests.refuse("with dropout, a boolean mask, or a scale that varies")
    query, key, value = (nests.stored(typed(x, nests.dtype)) for x in (query, key, value))
    # Several heads of queries may share one of keys and values.
    sharing, (item, head, *rest) = nests.fixed(query.shape[1]) // nests.fixed(key.shape[1]), axes(4)
    items = matching_extent(
        nests.builder, matching_extent(nests.builder, query.shape[0], key.shape[0]), value.shape[0]
    )
    keys = matching_extent(nests.builder, key.shape[2], value.shape[2])
    key, value = (
        indexed(x, [items, query.shape[1], keys, x.shape[3]], [item, head // sharing, *rest])
        for x in (key, value)
    )
    added = nests.stored(typed(mask or 0, nests.dtype))
    added = broadcast(nests.builder, added, [*query.shape[:3], keys])
    scale = nests.fixed(query.shape[3]) ** -0.5 if scale is None else scale
    is_blocked = not nests.for_gpu and nests.typical(query.shape[2]) >= _LEAST_QUERIES
    return (_in_blocks if is_blocked else _at_once)(
        nests, query, key, value, added, scale, is_causal
    )
