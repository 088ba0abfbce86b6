"""Smaller versions of a call, for loops that are too slow to run as written at full size."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from autotune.frontends.core.signature import extent_name
from autotune.ir.errors import UsageError
from autotune.ir.work import operations
from autotune.kernels.source import Call
from autotune.search.excerpts import excerpt
from autotune.targets.frames import shape_of

# Sizes up to this one stay, as those of a filter or of a colour should.
_SMALLEST = 16
# Sizes shrink by multiples of this, which keeps their remainders. Closer ones keep their distance.
_STEP = 8
_SHRINKING = 0.85


def work(call: Call) -> int:
    return max(operations(call.program, call.program.body), 1)


def smaller_calls(call: Call, wanted: float) -> Iterator[Call]:
    """Calls of about so many operations, the most like the original first.

    Shapes may be tied to each other or to the data in ways that a corner of each array breaks. So
    next the arrays stay whole and only the counts shrink, and last only the outer loops.
    """
    extents = {extent_name(c.name, n) for c in call.program.arguments for n in range(len(c.shape))}
    for fixed in (set(), extents):
        found = None
        with suppress(UsageError):  # a subscript is out of range at the new sizes
            smaller = _with_sizes(call, _sizes_for(call, wanted, fixed))
            found = smaller if smaller and 2 * work(smaller) < work(call) else None
        yield from filter(None, [found])
    yield from filter(None, [excerpt(call, wanted / work(call))])


def _scaled(sizes: Mapping[str, int], factor: float) -> dict[str, int]:
    """Equal sizes stay equal, and an `n + 2` stays two more than its `n`."""
    cuts, previous, cut = {}, -math.inf, 0
    for size in sorted(set(sizes.values())):
        if size - previous > _STEP:
            spare = size - max(size * factor, _SMALLEST)
            # A size must also stay beyond the one before.
            cut = max(int(min(spare, cut + size - previous - 1)) // _STEP * _STEP, 0)
        cuts[size], previous = cut, size
    return {name: size - cuts[size] for name, size in sizes.items()}


def _sizes_for(call: Call, wanted: float, fixed: set[str]) -> dict[str, int]:
    free = {name: size for name, size in call.sizes.items() if name not in fixed}
    factor, sizes = 1.0, call.sizes
    while factor * max(free.values(), default=0) > _SMALLEST:
        factor *= _SHRINKING
        sizes = call.sizes | _scaled(free, factor)
        program = replace(call.lifted.program, sizes=tuple(sizes.items()))
        if operations(program, program.body) <= wanted:
            break
    return sizes


def _with_sizes(call: Call, sizes: Mapping[str, int]) -> Call | None:
    """The call on a corner of each array. None if its program does not hold for these sizes."""
    before, arguments = call.arguments, copy.copy(call.arguments)
    arguments.sizes, arguments.arrays = before.sizes | dict(sizes), dict(before.arrays)
    arguments.layouts, smaller = dict(before.layouts), Call(call.lifted, arguments)
    if not smaller.meets((*call.lifted.guards, *call.lifted.program.assumptions)):
        return None
    for container in call.lifted.program.arguments:
        old, new = shape_of(container, before.sizes), shape_of(container, arguments.sizes)
        if not all(0 <= a <= b for a, b in zip(new, old, strict=True)):
            return None
        if old != new:
            # A C function may see its array in another shape than the caller does.
            whole = before.on_host(container.name).ravel()[: math.prod(old)].reshape(old)
            arguments.arrays[container.name] = whole[tuple(map(slice, new))].copy()
            arguments.layouts.pop(container.name, None)
    return smaller
