"""Operators that choose and rearrange elements, and those that make a tensor of nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from operator import mul

from autotune.frontends.aten.nests import Nests, Size, Tensor, axes, extent, formula, indexed, typed
from autotune.frontends.aten.parts import placed, window, without_axes
from autotune.frontends.aten.table import Kind, defines
from autotune.frontends.aten.terms import Term, call
from autotune.frontends.core.arrays.shapes import broadcast, larger, smaller
from autotune.frontends.core.arrays.views import permuted, reshaped, with_unit_axes
from autotune.frontends.core.values import Array
from autotune.ir.dtypes import FLOATS, INDEX
from autotune.ir.expr import ONE, ZERO, Expr, op


@defines("alias detach", Kind.VIEW)
def _alias(nests: Nests, x: Array) -> Array:
    return x


@defines("permute", Kind.VIEW)
def _permute(nests: Nests, x: Array, order: Sequence[int]) -> Array:
    return permuted(x, [axis % x.rank for axis in order])


@defines("unsqueeze", Kind.VIEW)
def _unsqueeze(nests: Nests, x: Array, axis: int) -> Array:
    return with_unit_axes(x, [axis % (x.rank + 1)])


@defines("squeeze.dim squeeze.dims", Kind.VIEW)
def _squeeze(nests: Nests, x: Array, which: int | Sequence[int]) -> Array:
    named = [n % x.rank for n in ([which] if isinstance(which, int) else which) if x.rank]
    return without_axes(x, [n for n in named if nests.holds(call("eq", Term(x.shape[n]), 1))])


@defines("expand", Kind.VIEW)
def _expand(nests: Nests, x: Array, sizes: Sequence[Size], implicit: bool) -> Array:
    own = (*[ONE] * (len(sizes) - x.rank), *x.shape)
    shape = [
        extent(new) if old == ONE and new != -1 else old
        for old, new in zip(own, sizes, strict=True)
    ]
    return broadcast(nests.builder, nests.reusable(x), shape)


@defines("view _unsafe_view", Kind.VIEW)
def view(nests: Nests, x: Array, sizes: Sequence[Size]) -> Array:
    """Merging axes would put a division into each subscript, so the merged tensor is stored instead."""
    old = [nests.fixed(e) for e in x.shape]
    new = [nests.fixed(size) for size in sizes]
    new = [math.prod(old) // -math.prod(new) if n == -1 else n for n in new]
    # Both shapes come from this one by splitting its axes.
    cuts = sorted({1, *accumulate(old, mul)} & {1, *accumulate(new, mul)})
    coarse = [extent(end // start) for start, end in pairwise(cuts)]
    if len(coarse) < sum(n > 1 for n in old):
        merged = nests.new(coarse, x.dtype)
        nests.fill(reshaped(nests.builder, merged, [*map(extent, old)]), x)
        x = merged
    return reshaped(nests.builder, x, [*map(extent, new)])


def _position(nests: Nests, index: Size, length: Expr) -> Expr:
    is_negative = nests.holds(Term(extent(index)) < 0)
    return nests.size(op("add", extent(index), length) if is_negative else index)


def _bound(nests: Nests, index: Size, length: Expr) -> Expr:
    # A slice that runs to the end has the largest integer as its bound.
    if nests.holds(Term(length) <= index) if isinstance(index, Term) else index > 2**40:
        return length
    position = _position(nests, index if isinstance(index, Term) else max(index, -(2**40)), length)
    return larger(nests.builder, smaller(nests.builder, position, length), ZERO)


@defines("slice.Tensor", Kind.VIEW)
def sliced(
    nests: Nests, x: Array, axis: int, start: Size | None, end: Size | None, step: Size
) -> Array:
    first = _bound(nests, 0 if start is None else start, x.shape[axis])
    last = x.shape[axis] if end is None else _bound(nests, end, x.shape[axis])
    length = (Term(last) - Term(first) + (stride := nests.fixed(step)) - 1) // stride
    return window(x, axis, first, larger(nests.builder, nests.size(length), ZERO), stride)


@defines("select.int", Kind.VIEW)
def selected(nests: Nests, x: Array, axis: int, index: Size) -> Array:
    part = window(x, axis, _position(nests, index, x.shape[axis]), 1)
    return without_axes(part, [axis % x.rank])


@defines("split_with_sizes", Kind.VIEW)
def _split(nests: Nests, x: Array, sizes: Sequence[Size], axis: int) -> tuple[Array, ...]:
    starts = accumulate(sizes, initial=0)
    return tuple(window(x, axis, start, n) for start, n in zip(starts, sizes, strict=False))


@defines("diagonal", Kind.VIEW)
def _diagonal(nests: Nests, x: Array, offset: int, first: int, second: int) -> Array:
    starts = {first % x.rank: max(-offset, 0), second % x.rank: max(offset, 0)}
    length = min(nests.fixed(x.shape[axis]) - start for axis, start in starts.items())
    *others, along = axes(x.rank - 1)
    places = [along + starts[n] if n in starts else others.pop(0) for n in range(x.rank)]
    return indexed(x, [*(e for n, e in enumerate(x.shape) if n not in starts), length], places)


@defines("unfold", Kind.VIEW)
def _unfold(nests: Nests, x: Array, axis: int, size: int, step: int) -> Array:
    if not x.rank:
        return with_unit_axes(x, [0])
    shape, (*places, within) = list(x.shape), axes(x.rank + 1)
    shape[axis] = nests.size((Term(shape[axis]) - size) // step + 1)
    places[axis] = places[axis] * step + within
    return indexed(nests.reusable(x), [*shape, size], places)


@defines("flip", Kind.FORMULA)
def _flip(nests: Nests, x: Array, flipped: Sequence[int]) -> Array:
    for axis in flipped if x.rank else ():
        x = window(x, axis, Term(x.shape[axis]) - 1, x.shape[axis], -1)
    return x


@defines("repeat", Kind.FORMULA)
def _repeat(nests: Nests, x: Array, counts: Sequence[Size]) -> Array:
    x = with_unit_axes(nests.reusable(x), range(len(counts) - x.rank))
    shape, places = list(x.shape), axes(x.rank)
    for axis, count in enumerate(counts):
        if count != 1:
            length = nests.fixed(x.shape[axis])
            shape[axis], places[axis] = nests.size(count * length), places[axis] % length
    return indexed(x, shape, places)


@defines("cat")
def _concatenate(nests: Nests, parts: Sequence[Array], axis: int) -> Array:
    starts = list(accumulate((Term(x.shape[axis]) for x in parts), initial=Term(ZERO)))
    shape = list(parts[0].shape)
    shape[axis] = starts[-1].expr
    whole = nests.new(shape, nests.operation.dtypes[0])
    for x, start in zip(parts, starts, strict=False):
        nests.fill(window(whole, axis, start, x.shape[axis]), x)
    return whole


def _margins(x: Array, pad: Sequence[Size]) -> tuple[list[Size], list[Term]]:
    """What comes before each axis, and the shape with both margins."""
    both = [*pad, *[0] * (2 * x.rank - len(pad))]
    before, after = both[-2::-2], both[::-2]
    return before, [Term(e) + a + b for e, a, b in zip(x.shape, before, after, strict=True)]


@defines("constant_pad_nd")
def _pad(nests: Nests, x: Array, pad: Sequence[Size], value: Tensor) -> Array:
    before, shape = _margins(x, pad)
    nests.fill(whole := nests.new(shape, x.dtype), value)
    placed(nests, x, whole, before)
    return whole


@defines("full empty.memory_format empty_strided", Kind.FORMULA)
def _full(nests: Nests, sizes: Sequence[Size], value: object, *options: object) -> Array:
    given = value if isinstance(value, Term | int | float) else 0
    return formula(sizes, Term(typed(given, nests.operation.dtypes[0]).parts[0]))


@defines("scalar_tensor", Kind.FORMULA)
def _scalar(nests: Nests, value: Tensor, *options: object) -> Tensor:
    return value


@defines("arange.start_step", Kind.FORMULA)
def _arange(nests: Nests, start: Size | float, end: Size | float, step: float, *_: object) -> Array:
    if any(isinstance(x, float) or getattr(x, "dtype", INDEX) != INDEX for x in (start, end, step)):
        if any(isinstance(x, Term) for x in (start, end, step)) or nests.dtype not in FLOATS:
            raise nests.refuse("with such floats")
        count = math.ceil((end - start) / step)
        return formula([count], axes(1)[0].to("float64") * step + start)
    stride = nests.fixed(step)  # type: ignore[arg-type]
    span = (Term(ZERO) + end - start) * (1 if stride > 0 else -1)
    return formula([nests.size((span - 1) // abs(stride) + 1)], axes(1)[0] * stride + start)
