"""Convolutions of any rank, plain or transposed, in terms of sums over windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from autotune.frontends.aten.nests import Nests, Size, axes, element, indexed, typed
from autotune.frontends.aten.parts import window
from autotune.frontends.aten.table import Kind, defines
from autotune.frontends.aten.terms import Term
from autotune.frontends.aten.windows import Axis, Windows
from autotune.frontends.core.arrays.memory import loop_nest
from autotune.frontends.core.arrays.views import with_unit_axes
from autotune.frontends.core.values import Array
from autotune.ir.expr import Const


class Step(NamedTuple):
    """The operator's settings for one axis."""

    stride: int
    padding: int
    dilation: int
    output_padding: int


Steps = Sequence[Step]


def _plain(nests: Nests, x: Array, weight: Array, bias: Array, groups: int, steps: Steps) -> Array:
    along = []
    for length, kernel, (stride, padding, dilation, _) in zip(
        x.shape[2:], map(nests.fixed, weight.shape[2:]), steps, strict=True
    ):
        count = (Term(length) + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
        along.append(Axis(Term(nests.size(count)), -padding, stride, dilation, kernel))
    filters, (group, own, *rest) = nests.fixed(weight.shape[0]) // groups, axes(weight.rank + 1)
    weight = indexed(weight, [groups, filters, *weight.shape[1:]], [group * filters + own, *rest])
    sums = Windows(nests, x, weight, bias, along).sums()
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
    result = _interleaved(nests, Windows(nests, x, weight, bias, along).sums(), bias, along, steps)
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
        (a.results - 1) * s.stride + reach for (a, s), reach in zip(pairs, reaches, strict=True)
    ]
    whole = nests.new([*outer, *lengths], sums.dtype)
    if any(s.stride > 1 and s.dilation > 1 for s in steps):
        nests.fill(whole, with_unit_axes(bias, range(1, rank + 1)))
    shape = [*outer, *(e for a in along for e in (a.results.expr, Const(a.phases)))]
    with loop_nest(nests.builder, whole.base, shape[:-1]) as at:
        item, channel, *rest = map(Term, at)
        # The phases of the last axis share an iteration, so that their stores make whole vectors.
        for last in range(along[-1].phases):
            places, phases = rest[::2], list[Size]([*rest[1::2], last])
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
