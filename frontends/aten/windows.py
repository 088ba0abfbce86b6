"""The sums of a convolution, in the arrangement of memory that suits its shape.

Which axis is contiguous in the results decides which one a schedule can put in vectors: the positions
along a row, or the filters.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import reduce
from itertools import product
from operator import add
from typing import NamedTuple

from autotune.frontends.aten.nests import (
    Nests,
    Size,
    axes,
    element,
    extent,
    formula,
    indexed,
    typed,
)
from autotune.frontends.aten.parts import placed
from autotune.frontends.aten.terms import Term
from autotune.frontends.core.arrays.memory import loop_nest
from autotune.frontends.core.arrays.views import permuted
from autotune.frontends.core.values import Array
from autotune.ir.expr import ZERO, Const, Expr

# Where each channel has a filter of its own, so many taps are written out in one formula.
_MOST_UNROLLED = 32
# Rows of results are rounded up to a vector of float32 as most CPUs have it, and filters come in two.
_LANES, _FILTER_BLOCK = 8, 16
_CACHE_SETS = 128
# Separate rows lose about this much in their last, narrow tiles.
_ROW_END_COST = 1.12
# Turning a result from the order of filters to that of positions costs about so many terms.
_TURN_TERMS = 32


class Axis(NamedTuple):
    """One axis of the sum. Result `q` reads the input at `first + q * stride + tap * gap`.

    A transposed convolution is `phases` plain ones. Each has every so-manieth weight of the kernel,
    and their results interleave.
    """

    results: Term
    first: int
    stride: int
    gap: int
    kernel: int
    phases: int = 1

    @property
    def taps(self) -> int:
        return -(-self.kernel // self.phases)

    def shift(self, tap: Size) -> Size:
        """Where a tap reads for the first result, in an input that is padded so that none is negative."""
        return max(-self.gap, 0) * (self.taps - 1) + self.gap * tap

    @property
    def length(self) -> Term:
        """That of the padded input."""
        return (self.results - 1) * self.stride + abs(self.gap) * (self.taps - 1) + 1


class Windows:
    """The axes of `weight` are group, filter, channel and kernel. `bias` has one for all filters."""

    def __init__(
        self, nests: Nests, x: Array, weight: Array, bias: Array, along: Sequence[Axis]
    ) -> None:
        self.nests, self.x, self.weight, self.bias, self.along = nests, x, weight, bias, along
        self.groups, self.filters, self.channels = map(nests.fixed, weight.shape[:3])
        self.items_and_phases: list[Size] = [Term(x.shape[0]), *(axis.phases for axis in along)]
        self.counts = [axis.results for axis in along]

    def sums(self) -> Array:
        """Its axes are item, each phase, filter and each position."""
        nests, along, last = self.nests, self.along, self.along[-1]
        taps = math.prod(axis.kernel / axis.phases for axis in along)
        is_even = all(axis.kernel % axis.phases == 0 for axis in along)
        if self.filters == self.channels == 1 and taps <= _MOST_UNROLLED and is_even:
            return self._written_out()
        if nests.for_gpu:
            return self._along_rows(0)
        # What is computed for each result that is wanted.
        width, pitch = nests.typical(last.results), nests.size(last.length)
        separate = _ROW_END_COST * math.ceil(width / _LANES) * _LANES / width
        can_join = (
            len(along) > 1 and along[-2].stride == last.stride == 1 and isinstance(pitch, Const)
        )
        joined = nests.typical(pitch) / width if can_join else math.inf
        if last.stride > 1:
            separate += _TURN_TERMS / self.filters
        blocked = 1 + _TURN_TERMS / (taps * self.channels)
        if (
            self.filters % _FILTER_BLOCK == 0
            and width >= 4
            and taps > 1
            and blocked < min(separate, joined)
        ):
            return self._across_filters()
        return self._along_rows(nests.fixed(pitch) if joined <= separate else 0)

    def _planes(
        self, shape: Sequence[Size], pitch: int, length: Size, name: str
    ) -> tuple[Array, Array]:
        """A new array whose last axis has some `length`, and its part that has the shape.

        With a `pitch`, that axis holds the last two of the shape.
        """
        places = axes(len(shape))
        places[-2:] = [places[-2] * pitch + places[-1]] if pitch else places[-2:]
        whole = self.nests.new([*shape[: len(places) - 1], length], self.nests.dtype, name)
        return whole, indexed(whole, map(self.nests.size, shape), places)

    def _source(self, pitch: int = 0, spare: Size = 0) -> Array:
        """The padded input, with room to `spare` at the end of its last axis."""
        nests, x, along = self.nests, self.x, self.along
        margins, lengths = [a.shift(0) - a.first for a in along], [a.length for a in along]
        # Planes whose size is a large power of two would all fall into the same few sets of the cache.
        plane = math.prod(map(nests.typical, lengths[:-1])) * (nests.typical(lengths[-1]))
        if self.channels > _LANES and plane % _CACHE_SETS == 0 and not nests.for_gpu:
            spare += _FILTER_BLOCK if pitch else 1
        fits = all(nests.holds(n <= Term(e)) for n, e in zip(lengths, x.shape[2:], strict=True))
        if fits and not pitch and not any(margins) and nests.size(spare) == ZERO:
            return nests.stored(typed(x, nests.dtype))
        length = (lengths[-2] * pitch if pitch else lengths[-1]) + spare
        shape = [self.items_and_phases[0], self.groups * self.channels, *lengths]
        whole, part = self._planes(shape, pitch, length, "padded")
        nests.fill(whole, 0)
        placed(nests, x, part, margins)
        return whole

    def _add_terms(
        self, total: Array, outer: Sequence[Size], term: Callable[..., tuple[Term, Term]]
    ) -> None:
        """`term` gives a result and what is added to it, from the outer indices, a channel and the taps."""
        builder = self.nests.builder
        shape = [*map(extent, (*self.items_and_phases, *outer, self.channels))]
        with loop_nest(builder, total.base, shape) as indices, ExitStack() as loops:
            *at, channel = map(Term, indices)
            taps: list[Size] = [0] * len(self.along)
            for n, (axis, phase) in enumerate(zip(self.along, at[1:], strict=False)):
                if axis.kernel != axis.phases:
                    stop = (axis.kernel - 1 - phase) // axis.phases + 1
                    taps[n] = Term(loops.enter_context(builder.loop("tap", ZERO, stop.expr)))
            self.nests.store(*term(at, channel, taps), "add")

    def _within_kernel(self, phases: Sequence[Term], taps: Sequence[Size]) -> list[Term]:
        return [p + a.phases * tap for p, a, tap in zip(phases, self.along, taps, strict=False)]

    def _read(self, places: Sequence[Term], taps: Sequence[Size], pitch: int = 0) -> list[Term]:
        shifts = [axis.shift(tap) for axis, tap in zip(self.along, taps, strict=True)]
        shifts[-2:] = [shifts[-2] * pitch + shifts[-1]] if pitch else shifts[-2:]
        return [
            q * a.stride + shift for q, a, shift in zip(places, self.along, shifts, strict=False)
        ]

    def _written_out(self) -> Array:
        source, rank = self._source(), len(self.along)
        item, *at = axes(2 * rank + 2)
        terms = (
            element(self.weight, at[rank], 0, 0, *self._within_kernel(at, taps))
            * element(source, item, at[rank], *self._read(at[rank + 1 :], taps))
            for taps in product(*(range(axis.taps) for axis in self.along))
        )
        shape = [*self.items_and_phases, self.groups, *self.counts]
        return formula(
            map(self.nests.size, shape), reduce(add, terms, element(self.bias, at[rank]))
        )

    def _in_order_of_use(self) -> Array:
        """A transposed convolution's weights lie by channel. Where phases differ, the channels run innermost."""
        if self.nests.for_gpu or all(axis.gap > 0 for axis in self.along):
            return self.weight
        order = [*range(self.weight.rank)]
        if any(axis.kernel % axis.phases for axis in self.along):
            order.append(order.pop(2))
        copy = self.nests.copy(permuted(self.weight, order))
        return permuted(copy, [order.index(axis) for axis in range(copy.rank)])

    def _along_rows(self, pitch: int) -> Array:
        """With a `pitch`, the last two axes run as one, which also computes the gaps between rows."""
        nests, rank = self.nests, len(self.along)
        run = self.counts[-1] + ((self.counts[-2] - 1) * pitch if pitch else 0)
        rounded = run if nests.for_gpu else (run + _LANES - 1) // _LANES * _LANES
        source = self._source(pitch, (rounded - run) * self.along[-1].stride)
        shape = [*self.items_and_phases, self.groups * self.filters, *self.counts]
        total, result = self._planes(shape, pitch, rounded, "sums")
        nests.fill(total, indexed(self.bias, total.shape, [axes(total.rank)[rank + 1]]))

        weights = self._in_order_of_use()

        def term(at: Sequence[Term], channel: Term, taps: Sequence[Size]) -> tuple[Term, Term]:
            group, own, *places = at[rank + 1 :]
            weight = element(weights, group, own, channel, *self._within_kernel(at[1:], taps))
            read = element(
                source, at[0], group * self.channels + channel, *self._read(places, taps, pitch)
            )
            return element(
                total, *at[: rank + 1], group * self.filters + own, *places
            ), weight * read

        self._add_terms(
            total, [self.groups, self.filters, *map(Term, total.shape[rank + 2 :])], term
        )
        return result

    def _across_filters(self) -> Array:
        nests, rank, blocks = self.nests, len(self.along), self.filters // _FILTER_BLOCK
        group, block, *rest, lane = axes(rank + 4)
        shape: list[Size | Expr] = [self.groups, blocks, *self.weight.shape[2:], _FILTER_BLOCK]
        weights = nests.copy(
            indexed(self.weight, shape, [group, block * _FILTER_BLOCK + lane, *rest])
        )
        source = self._source()
        shape = [*self.items_and_phases, self.groups * blocks, *self.counts, _FILTER_BLOCK]
        total, at = nests.new(shape, nests.dtype, "sums"), axes(len(shape))
        nests.fill(total, indexed(self.bias, total.shape, [at[rank + 1] * _FILTER_BLOCK + at[-1]]))

        def term(at: Sequence[Term], channel: Term, taps: Sequence[Size]) -> tuple[Term, Term]:
            group, block, *places, lane = at[rank + 1 :]
            weight = element(
                weights, group, block, channel, *self._within_kernel(at[1:], taps), lane
            )
            read = element(
                source, at[0], group * self.channels + channel, *self._read(places, taps)
            )
            return element(
                total, *at[: rank + 1], group * blocks + block, *places, lane
            ), weight * read

        self._add_terms(total, [self.groups, blocks, *self.counts, _FILTER_BLOCK], term)
        shape = [*self.items_and_phases, self.groups * self.filters, *self.counts]
        result = nests.new(shape, nests.dtype)
        at[rank + 1] = at[rank + 1] * _FILTER_BLOCK + at[-1]
        nests.fill(indexed(result, total.shape, at[:-1]), total)
        return result
