"""Convolutions of any rank, plain or transposed, as one sum over a padded copy of the input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import reduce
from itertools import product
from operator import add
from typing import NamedTuple

from autotune.frontends.aten.nests import Nests, Size, axes, element, extent, indexed, typed
from autotune.frontends.aten.operators.views import padded, window
from autotune.frontends.aten.table import Kind, defines
from autotune.frontends.aten.terms import Term
from autotune.frontends.core.arrays.memory import loop_nest
from autotune.frontends.core.arrays.views import with_unit_axes
from autotune.frontends.core.values import Array
from autotune.ir.expr import ZERO, Const

# Where each channel has a filter of its own, so many taps are written out in one formula.
_MOST_UNROLLED = 32
# About as many results of a row are computed at once, whether the row has them or not.
_ROW_UNIT = 16


class Step(NamedTuple):
    """The operator's settings for one axis."""

    stride: int
    padding: int
    dilation: int
    output_padding: int


Steps = Sequence[Step]


class Axis(NamedTuple):
    """One axis of the sum. Result `q` reads the input at `first + q * stride + tap * gap`.

    A transposed convolution is `phases` plain ones. Each has every so-manieth weight of the kernel,
    and their results interleave.
    """

    count: Term
    first: Size
    stride: int
    gap: int
    kernel: int
    phases: int = 1

    @property
    def taps(self) -> int:
        return -(-self.kernel // self.phases)

    @property
    def lead(self) -> int:
        """How far the taps reach back."""
        return max(-self.gap, 0) * (self.taps - 1)

    @property
    def length(self) -> Term:
        """That of the input which it reads, padding included."""
        return (self.count - 1) * self.stride + abs(self.gap) * (self.taps - 1) + 1


def _joins_rows(nests: Nests, along: Sequence[Axis]) -> bool:
    """Whether the last two axes are better run as one, which also computes the gaps between rows."""
    if len(along) < 2 or any(axis.stride > 1 for axis in along[-2:]):
        return False
    width, pitch = nests.size(along[-1].count), nests.size(along[-1].length)
    if not isinstance(width, Const) or not isinstance(pitch, Const):
        return False
    return pitch.value <= 1.1 * math.ceil(width.value / _ROW_UNIT) * _ROW_UNIT


def _new_planes(
    nests: Nests, outer: Sequence[Size], planes: Sequence[Term], pitch: int, name: str
) -> tuple[Array, Array]:
    """A new array as it is stored, and by its axes. With a `pitch`, the last two are stored as one."""
    shape = [*outer, *planes]
    if not pitch:
        return (whole := nests.new(shape, nests.dtype, name)), whole
    whole = nests.new([*shape[:-2], (planes[-2] - 1) * pitch + planes[-1]], nests.dtype, name)
    *others, row, column = axes(len(shape))
    return whole, indexed(whole, map(nests.size, shape), [*others, row * pitch + column])


def _sums(
    nests: Nests, x: Array, weight: Array, bias: Array, groups: int, along: Sequence[Axis]
) -> Array:
    """The axes of `weight` are group, filter, channel and kernel.

    Those of the result are item, each phase, channel and each position.
    """
    rank, item_count = len(along), Term(x.shape[0])
    filters, channels = (nests.fixed(e) for e in weight.shape[1:3])
    pitch = nests.fixed(along[-1].length) if _joins_rows(nests, along) else 0
    lengths = [axis.length for axis in along]
    source, by_axes = _new_planes(nests, [item_count, groups * channels], lengths, pitch, "padded")
    padded(nests, x, by_axes, [axis.lead - axis.first for axis in along], 0)
    outer = [item_count, *(axis.phases for axis in along), groups * filters]
    total, result = _new_planes(nests, outer, [axis.count for axis in along], pitch, "sums")
    counts = [axis.taps for axis in along]
    is_unrolled = (
        filters == channels == 1
        and math.prod(counts) <= _MOST_UNROLLED
        and all(axis.kernel % axis.phases == 0 for axis in along)
    )
    if not is_unrolled:
        nests.fill(total, with_unit_axes(bias, range(1, 1 + total.rank - len(outer))))
    shape = [*outer[:-1], groups, filters, *total.shape[len(outer) :], channels]
    with loop_nest(nests.builder, total.base, [*map(extent, shape)]) as at, ExitStack() as loops:
        item, *rest, channel = map(Term, at)
        phases, (group, own, *places) = rest[:rank], rest[rank:]

        def term(taps: Sequence[Size]) -> Term:
            shifts = [a.lead + a.gap * tap for a, tap in zip(along, taps, strict=True)]
            shifts[-2:] = [shifts[-2] * pitch + shifts[-1]] if pitch else shifts[-2:]
            read = (
                q * a.stride + shift for q, a, shift in zip(places, along, shifts, strict=False)
            )
            within = (p + a.phases * tap for p, a, tap in zip(phases, along, taps, strict=True))
            return element(weight, group, own, channel, *within) * element(
                source, item, group * channels + channel, *read
            )

        cell = element(total, item, *phases, group * filters + own, *places)
        if is_unrolled:
            terms = map(term, product(*map(range, counts)))
            nests.store(cell, reduce(add, terms, element(bias, group)))
        else:
            stops = ((a.kernel - 1 - p) // a.phases + 1 for a, p in zip(along, phases, strict=True))
            taps: list[Size] = [
                Term(loops.enter_context(nests.builder.loop("tap", ZERO, stop.expr)))
                if n > 1 or a.kernel < a.phases
                else 0
                for n, a, stop in zip(counts, along, stops, strict=True)
            ]
            nests.store(cell, term(taps), "add")
    return result


def _plain(nests: Nests, x: Array, weight: Array, bias: Array, groups: int, steps: Steps) -> Array:
    along = []
    for length, kernel, (stride, padding, dilation, _) in zip(
        x.shape[2:], map(nests.fixed, weight.shape[2:]), steps, strict=True
    ):
        count = (Term(length) + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
        along.append(Axis(Term(nests.size(count)), -padding, stride, dilation, kernel))
    filters, (group, own, *rest) = nests.fixed(weight.shape[0]) // groups, axes(weight.rank + 1)
    weight = indexed(weight, [groups, filters, *weight.shape[1:]], [group * filters + own, *rest])
    sums = _sums(nests, x, weight, bias, groups, along)
    item, *others = axes(x.rank)
    return indexed(
        sums, [sums.shape[0], *sums.shape[x.rank - 1 :]], [item, *[0] * len(along), *others]
    )


def _transposed(
    nests: Nests, x: Array, weight: Array, bias: Array, groups: int, steps: Steps
) -> Array:
    """Input `i` and tap `k` reach the output at `i * stride + k * dilation - padding`."""
    along, lengths = [], []
    for length, kernel, (stride, padding, dilation, extra) in zip(
        map(Term, x.shape[2:]), map(nests.fixed, weight.shape[2:]), steps, strict=True
    ):
        phases, gap = (n // math.gcd(stride, dilation) for n in (stride, dilation))
        lengths.append((length - 1) * stride - 2 * padding + dilation * (kernel - 1) + extra + 1)
        first = (padding - dilation * (phases - 1) + stride - 1) // stride
        first = min(first, padding // stride)
        count = (lengths[-1] + padding - 1) // stride + 1 - first
        along.append(Axis(Term(nests.size(count)), first, 1, -gap, kernel, phases))
    channels = nests.fixed(weight.shape[0]) // groups
    group, own, channel, *rest = axes(weight.rank + 1)
    shape = [groups, weight.shape[1], channels, *weight.shape[2:]]
    weight = indexed(weight, shape, [group * channels + channel, own, *rest])
    result = _interleaved(nests, _sums(nests, x, weight, bias, groups, along), bias, along, steps)
    for n, (axis, length, step) in enumerate(zip(along, lengths, steps, strict=True), start=2):
        result = window(result, n, step.padding - axis.first * step.stride, nests.size(length))
    return result


def _interleaved(
    nests: Nests, sums: Array, bias: Array, along: Sequence[Axis], steps: Steps
) -> Array:
    rank, outer = len(along), [sums.shape[0], sums.shape[len(along) + 1]]
    if all(step.stride == 1 for step in steps):
        item, *others = axes(rank + 2)
        return indexed(sums, [*outer, *sums.shape[-rank:]], [item, *[0] * rank, *others])
    pairs = list(zip(along, steps, strict=True))
    reaches = [max(s.stride, s.dilation * (a.phases - 1) + 1) for a, s in pairs]
    lengths = [
        (a.count - 1) * s.stride + reach for (a, s), reach in zip(pairs, reaches, strict=True)
    ]
    whole = nests.new([*outer, *lengths], sums.dtype)
    if any(s.stride > 1 and s.dilation > 1 for s in steps):
        nests.fill(whole, with_unit_axes(bias, range(1, rank + 1)))
    shape = [*outer, *(e for a in along for e in (a.count.expr, Const(a.phases)))]
    with loop_nest(nests.builder, whole.base, shape[:-1]) as at:
        item, channel, *rest = map(Term, at)
        # The phases of the last axis share an iteration, so that their stores make whole vectors.
        for last in range(along[-1].phases):
            places, phases = rest[::2], [*rest[1::2], last]
            spread = (
                q * s.stride + p * s.dilation for q, p, s in zip(places, phases, steps, strict=True)
            )
            nests.store(
                element(whole, item, channel, *spread),
                element(sums, item, *phases, channel, *places),
            )
    return whole


@defines("convolution", Kind.CONTRACTION)
def convolution(
    nests: Nests,
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    is_transposed: bool,
    output_padding: Sequence[Size],
    groups: Size,
) -> Array:
    rank, group_count = x.rank - 2, nests.fixed(groups)
    given = (
        [*map(nests.fixed, each)] * rank for each in (stride, padding, dilation, output_padding)
    )
    steps = [Step(*values) for values in zip(*given, strict=False)][:rank]
    weight = nests.stored(typed(weight, nests.dtype))
    bias = typed(bias or indexed(typed(0, nests.dtype), [1], []), nests.dtype)
    define = _transposed if is_transposed else _plain
    return define(nests, x, weight, nests.stored(bias), group_count, steps)
