"""Matrix products, `einsum` and the like. Each is a contraction over labelled axes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from autotune.frontends.core.arrays.elementwise import apply, as_dtype
from autotune.frontends.core.arrays.memory import array_or_number, as_array, cheap_to_reuse
from autotune.frontends.core.arrays.reductions import accurate_sum, reduce_axes
from autotune.frontends.core.arrays.shapes import (
    axis_numbers,
    common_shape,
    is_broadcast,
    matching_extent,
)
from autotune.frontends.core.arrays.views import flattened
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.complex_numbers import apply_to_numbers
from autotune.frontends.core.conversions import converted, fixed_integer
from autotune.frontends.core.table import handles
from autotune.frontends.core.values import (
    NONE,
    Array,
    Numeric,
    Scalar,
    Static,
    Value,
    axis_symbols,
    number_from,
    parts_of,
)
from autotune.ir.dtypes import HALVES
from autotune.ir.expr import ZERO, Expr, op

Term = tuple[Array, Sequence[str]]
_TWO = Scalar.of(2)


def contract(
    builder: Builder,
    terms: Sequence[Term],
    kept: Sequence[str],
    broadcast_labels: Sequence[str] = (),
    dtype: str = "",
) -> Array:
    """Multiply the terms, and sum over the labels that are not `kept`."""
    extents: dict[str, Expr] = {}
    for array, labels in terms:
        for label, extent in zip(labels, array.shape, strict=True):
            known = extents.setdefault(label, extent)
            if label in broadcast_labels:
                extents[label] = common_shape(builder, [[known], [extent]])[0]
            else:
                extents[label] = matching_extent(builder, known, extent)
    order = list(dict.fromkeys([*kept, *extents]))
    place = dict(zip(order, axis_symbols(len(order)), strict=True))
    dtype = dtype or np.result_type(*(array.dtype for array, _ in terms)).name
    summed = range(len(kept), len(order))
    working = "float32" if summed and dtype in HALVES else dtype
    factors: list[Numeric] = []
    for array, labels in terms:
        others = [extent for label, extent in extents.items() if label not in labels]
        if not array.in_memory and not all(
            builder.decide(op("eq", extent, 1)) for extent in others
        ):
            array = cheap_to_reuse(builder, array)
        subscripts = [
            ZERO if is_broadcast(builder, extent, extents[label]) else place[label]
            for label, extent in zip(labels, array.shape, strict=True)
        ]
        factors.append(number_from(converted(builder, array.at(subscripts).element, working)))
    product = reduce(lambda x, y: apply_to_numbers(builder, "multiply", [x, y], False), factors)
    products = Array(tuple(extents[label] for label in order), parts_of(product))
    if len(terms) == 1 and not summed:
        return replace(products, may_alias=terms[0][0].as_copy(may_share=True).may_alias)
    if working != dtype:
        total = reduce_axes(builder, "add", products, summed)
        return Array(total.shape, converted(builder, total.element, dtype))
    if summed and not kept:
        return accurate_sum(builder, products, summed)
    return reduce_axes(builder, "add", products, summed) if summed else products


def _labels(prefix: str, count: int) -> list[str]:
    """Number the labels from the right, because broadcasting aligns axes from the right."""
    return [f"{prefix}{n}" for n in reversed(range(count))]


@handles(np.matmul)
def matmul(builder: Builder, x1: Value, x2: Value, /) -> Value:
    left, right = as_array(builder, x1), as_array(builder, x2)
    if not left.rank or not right.rank:
        raise builder.refuse("`@` needs arrays on both sides", "Use `*` for a number")
    rows, columns = ["i"] * (left.rank > 1), ["j"] * (right.rank > 1)
    batch = _labels("b", max(left.rank, right.rank) - 2)
    terms = [
        (left, [*_labels("b", left.rank - 2), *rows, "k"]),
        (right, [*_labels("b", right.rank - 2), "k", *columns]),
    ]
    # Of two bfloat16 arrays, `@` makes float32.
    *_, dtype = np.matmul.resolve_dtypes((np.dtype(left.dtype), np.dtype(right.dtype), None))
    return array_or_number(contract(builder, terms, [*batch, *rows, *columns], batch, dtype.name))


def _contract_pairs(
    builder: Builder, a: Array, b: Array, pairs: Sequence[tuple[int, int]]
) -> Value:
    left, right = _labels("a", a.rank), _labels("b", b.rank)
    for first, second in pairs:
        right[second] = left[first]
    kept = [label for label in (*left, *right) if (label in left) != (label in right)]
    return array_or_number(contract(builder, [(a, left), (b, right)], kept))


@handles(np.dot, method="dot")
def _dot(builder: Builder, a: Value, b: Value) -> Value:
    left, right = as_array(builder, a), as_array(builder, b)
    pairs = [(-1, max(right.rank - 2, 0))] if left.rank and right.rank else []
    return _contract_pairs(builder, left, right, pairs)


@handles(np.inner)
def _inner(builder: Builder, a: Value, b: Value, /) -> Value:
    left, right = as_array(builder, a), as_array(builder, b)
    return _contract_pairs(builder, left, right, [(-1, -1)] if left.rank and right.rank else [])


def _flat(builder: Builder, value: Value) -> Array:
    array = as_array(builder, value)
    return array if array.rank == 1 else flattened(builder, array.as_copy())


@handles(np.outer)
def _outer(builder: Builder, a: Value, b: Value) -> Value:
    return _contract_pairs(builder, _flat(builder, a), _flat(builder, b), [])


@handles(np.vdot)
def _vdot(builder: Builder, a: Value, b: Value, /) -> Value:
    left = _flat(builder, a)
    conjugate = apply(builder, "conjugate", [left]) if len(left.parts) == 2 else left
    return _dot(builder, conjugate, _flat(builder, b))


@handles(np.tensordot)
def _tensordot(builder: Builder, a: Value, b: Value, axes: Value = _TWO) -> Value:
    left, right = as_array(builder, a), as_array(builder, b)
    if not isinstance(axes, tuple):
        count = fixed_integer(builder, axes, "the number of axes")
        axes = tuple(map(Scalar.of, range(-count, 0))), tuple(map(Scalar.of, range(count)))
    sides = [axis_numbers(builder, n, x.rank) for n, x in zip(axes, (left, right), strict=False)]
    if len(axes) != 2 or len(sides[0]) != len(sides[1]):
        raise builder.refuse("`axes` must name as many axes of each operand", "Mend the call")
    return _contract_pairs(builder, left, right, list(zip(*sides, strict=True)))


@handles(np.einsum, accumulates=True)
def _einsum(builder: Builder, subscripts: Value, *operands: Value, optimize: Value = NONE) -> Value:
    arrays = [as_array(builder, operand) for operand in operands]
    text = subscripts.value if isinstance(subscripts, Static) else None
    try:
        if not isinstance(text, str):
            raise ValueError("the subscripts must be a string")
        np.einsum(text, *(np.zeros((1,) * array.rank) for array in arrays))
    except ValueError as error:
        raise builder.refuse(f"wrong subscripts: {error}", "Mend the call") from None
    inputs, arrow, output = text.replace(" ", "").partition("->")

    def spelled(letters: str, dots: int) -> list[str]:
        before, ellipsis, after = letters.partition("...")
        return [*before, *_labels(".", dots if ellipsis else 0), *after]

    dtype = np.result_type(*(array.dtype for array in arrays)).name
    if len(arrays) > 2 and arrays[0].dtype != dtype:
        arrays[0] = as_array(builder, as_dtype(builder, arrays[0], dtype))
    terms: list[Term] = [
        (array, spelled(letters, array.rank - len(letters) + 3))
        for array, letters in zip(arrays, inputs.split(","), strict=True)
    ]
    for array, labels in terms:
        for label, extent in zip(labels, array.shape, strict=True):
            matching_extent(builder, array.shape[labels.index(label)], extent)
    counts = Counter(label for _, labels in terms for label in labels)
    if not arrow:
        output = "..." + "".join(sorted(x for x in counts if counts[x] == 1 and x.isalpha()))
    kept = spelled(output, sum(not label.isalpha() for label in counts))
    # Contract two operands at a time, which costs far less than one loop nest over all labels.
    while len(terms) > 2:
        needed = {*kept, *(label for _, labels in terms[2:] for label in labels)}
        both = [x for x in dict.fromkeys([*terms[0][1], *terms[1][1]]) if x in needed]
        terms[:2] = [(contract(builder, terms[:2], both, list(counts)), both)]
    return array_or_number(contract(builder, terms, kept, list(counts)))
