"""The largest or the mean element of sliding windows, taken along one axis after another."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from autotune.frontends.aten.nests import Nests, Size, axes, element, formula, indexed, typed
from autotune.frontends.aten.operators import reductions
from autotune.frontends.aten.parts import placed, window, without_axes
from autotune.frontends.aten.table import defines
from autotune.frontends.aten.terms import Term, call, where
from autotune.frontends.core.arrays.memory import loop_nest
from autotune.frontends.core.arrays.views import with_unit_axes
from autotune.frontends.core.values import Array
from autotune.ir.dtypes import INDEX, Number
from autotune.ir.operators import identity

_MOST_UNROLLED = 16


class Windows(NamedTuple):
    """Those along one axis of an input of some `length`."""

    length: Term
    results: Term
    size: int
    stride: int
    padding: int
    dilation: int

    def place(self, number: Term, tap: Size) -> Term:
        """In the padded input."""
        return number * self.stride + tap * self.dilation


def _windows(nests: Nests, x: Array, rounds_up: bool, *settings: Sequence[int]) -> list[Windows]:
    """The settings are the sizes, strides, paddings and dilations, for each axis or for all."""
    rank, found = 3 if "3d" in nests.operation.operator else 2, []
    each = ([*(values or settings[0])] * rank for values in settings)
    for extent, size, stride, padding, dilation in zip(x.shape[-rank:], *each, strict=False):
        room = (length := Term(extent)) + 2 * padding - dilation * (size - 1) - 1
        count = (room + (stride - 1) * rounds_up) // stride + 1
        if rounds_up and nests.holds((count - 1) * stride >= length + padding):
            count -= 1
        found.append(Windows(length, Term(nests.size(count)), size, stride, padding, dilation))
    return found


def _padded(nests: Nests, x: Array, along: Sequence[Windows], value: Number) -> Array:
    lengths = [w.place(w.results - 1, w.size - 1) + 1 for w in along]
    if all(
        not w.padding and nests.holds(n <= w.length) for w, n in zip(along, lengths, strict=True)
    ):
        return nests.reusable(x)
    whole = nests.new([*x.shape[: -len(along)], *lengths], x.dtype, "padded")
    nests.fill(whole, value)
    placed(nests, x, whole, [w.padding for w in along])
    return whole


def _pooled(nests: Nests, combine: str, x: Array, along: Sequence[Windows]) -> Array:
    for axis, w in enumerate(along, start=x.rank - len(along)):
        x = nests.stored(x) if axis > x.rank - len(along) else x
        if w.size <= _MOST_UNROLLED:
            taps = [window(x, axis, tap * w.dilation, w.results, w.stride) for tap in range(w.size)]
            x = nests.map(lambda *terms: reduce(partial(call, combine), terms), *taps)
        else:
            places = axes(x.rank + 1)
            places[axis : axis + 2] = [w.place(*places[axis : axis + 2])]
            taps = [indexed(x, [*x.shape[:axis], w.results, w.size, *x.shape[axis + 1 :]], places)]
            x = without_axes(reductions.reduce(nests, combine, taps[0], [axis + 1]), [axis + 1])
    return x


def _flat_place(nests: Nests, along: Sequence[Windows], places: Sequence[Term]) -> Term:
    """The position in an unpadded plane."""
    flat = places[0].like(0)
    for w, place in zip(along, places, strict=True):
        flat = flat * w.length + place - w.padding
    return flat


@defines("max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(nests: Nests, x: Array, *settings: Sequence[int]) -> tuple[Array, Array]:
    along = _windows(nests, x, bool(settings[-1]), *settings[:-1])
    rank, outer = len(along), x.rank - len(along)
    source = _padded(nests, x, along, identity("maximum", x.dtype))
    best = _pooled(nests, "maximum", source, along)
    if not nests.operation.dtypes[1]:
        return best, best
    source = nests.stored(source)
    best, at = nests.copy(_pooled(nests, "maximum", source, along)), axes(x.rank + rank)
    places = [w.place(*pair) for w, *pair in zip(along, at[outer:], at[x.rank :], strict=False)]
    inside = (
        (place >= w.padding) & (place < w.length + w.padding)
        for w, place in zip(along, places, strict=True)
    )
    flat = where(
        reduce(operator.and_, inside), _flat_place(nests, along, places), identity("min", INDEX)
    )
    shape, taps = [*best.shape, *(w.size for w in along)], range(x.rank, x.rank + rank)
    values = indexed(source, shape, [*at[:outer], *places])
    found = reductions.first_place(
        nests, values, with_unit_axes(best, taps), formula(shape, flat), taps
    )
    return best, without_axes(found, taps)


def _divisor(
    nests: Nests, along: Sequence[Windows], counts_padding: bool, given: int | None
) -> Array:
    """How many elements each window averages."""
    total = axes(1)[0].like(given or 1)
    for w, number in zip(along, axes(len(along)), strict=True):
        start, margin = number * w.stride - w.padding, w.padding * counts_padding
        is_whole = margin == w.padding and nests.holds(
            w.place(w.results - 1, w.size) <= w.length + 2 * margin
        )
        inside = call("min", start + w.size, w.length + margin) - call("max", start, -margin)
        total *= 1 if given else w.size if is_whole else inside
    counts = formula([w.results for w in along], Term(nests.size(total)).to(nests.dtype))
    return nests.copy(counts) if nests.size(total).args else counts


@defines("avg_pool2d avg_pool3d")
def _average_pool(
    nests: Nests,
    x: Array,
    sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    rounds_up: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Array:
    if nests.dtype == INDEX:
        raise nests.refuse("for integers")
    along = _windows(nests, x, rounds_up, sizes, strides, paddings, [1])
    total = _pooled(nests, "add", _padded(nests, typed(x, nests.dtype), along, 0), along)
    return nests.map(operator.truediv, total, _divisor(nests, along, counts_padding, divisor))


@defines("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_pool(nests: Nests, x: Array, counts: Sequence[Size]) -> Array:
    along = []
    for length, count in zip(
        map(nests.fixed, x.shape[-len(counts) :]), map(nests.fixed, counts), strict=True
    ):
        if length % count:
            raise nests.refuse("with windows of different sizes")
        size, zero = length // count, axes(1)[0].like(0)
        along.append(Windows(zero + length, Term(nests.size(count)), size, size, 0, 1))
    total = _pooled(nests, "add", nests.reusable(typed(x, nests.dtype)), along)
    return nests.map(lambda a: a / math.prod(w.size for w in along), total)


@defines("avg_pool2d_backward avg_pool3d_backward")
def _average_pool_backward(
    nests: Nests,
    gradient: Array,
    x: Array,
    sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    rounds_up: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Array:
    along = _windows(nests, x, rounds_up, sizes, strides, paddings, [1])
    outer, counts = x.rank - len(along), _divisor(nests, along, counts_padding, divisor)
    shares = nests.stored(nests.map(operator.truediv, gradient, counts, dtype=nests.dtype))
    lengths = (w.length + 2 * w.padding + w.stride for w in along)
    nests.fill(total := nests.new([*x.shape[:outer], *lengths], nests.dtype), 0)
    shape, at = [*shares.shape, *(w.size for w in along)], axes(x.rank + len(along))
    places = [w.place(*pair) for w, *pair in zip(along, at[outer:], at[x.rank :], strict=False)]
    nests.fill(
        indexed(total, shape, [*at[:outer], *places]), indexed(shares, shape, at[: x.rank]), "add"
    )
    for axis, w in enumerate(along, start=outer):
        total = window(total, axis, w.padding, w.length)
    return total


@defines("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
def _max_pool_backward(nests: Nests, gradient: Array, x: Array, *rest: Array) -> Array:
    rank = 3 if "3d" in nests.operation.operator else 2
    lengths = [nests.fixed(e) for e in x.shape[-rank:]]
    nests.fill(total := nests.new([*x.shape[:-rank], math.prod(lengths)], nests.dtype), 0)
    with loop_nest(nests.builder, total.base, gradient.shape) as at:
        place = nests.checked(element(rest[-1], *at), total.shape[-1])
        nests.store(
            element(total, *at[:-rank], place), element(gradient, *at).to(nests.dtype), "add"
        )
    places = axes(x.rank)
    flat = sum(place * math.prod(lengths[n + 1 :]) for n, place in enumerate(places[-rank:]))
    return indexed(total, x.shape, [*places[:-rank], flat])
