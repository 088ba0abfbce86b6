"""Innermost loops on the CPU: unroll-and-jam, vectorisation and unrolling."""

from __future__ import annotations

from collections.abc import Sequence

from autotune.ir.dependences import Kind, accesses
from autotune.ir.dtypes import itemsize
from autotune.ir.expr import is_small_power, symbols
from autotune.ir.limits import CpuLimits
from autotune.ir.linear import interval
from autotune.ir.nodes import Loop, declared_by
from autotune.ir.tree import exact_ranges, find_all
from autotune.search_spaces.draft import Draft, up_to
from autotune.transformations import (
    LoopInterchange,
    LoopSinking,
    LoopTiling,
    LoopUnrolling,
    MathStaging,
    Vectorization,
)
from autotune.transformations.made import Made
from autotune.transformations.math_staging import library_calls
from autotune.transformations.normal_form.loops import stride_cost

# Several buffers of this length stay in L1, and its loops are still long.
_STAGE_LENGTH, _LEAST_STAGED = 256, 64
# Iterations that run side by side each need their own arrays, and all of those should stay in L1.
_MOST_OWN_ELEMENTS = 32


def leaves_of(loop: Loop) -> list[Loop]:
    return [inner for inner in find_all([loop], Loop) if not find_all(inner.body, Loop)]


def _is_reused(inner: Loop, around: str) -> bool:
    """Whether the inner loop goes over the same elements in every iteration of the outer one."""
    used = (symbols(access.load) for access in accesses(inner.body))
    return any(inner.name in names and around not in names for names in used)


def leaf(draft: Draft, order: Sequence[str], cpu: CpuLimits) -> Made | None:
    """Unroll-and-jam the second innermost loop, then vectorise. Return the jam's loops, if any."""
    inner, factor, jammed = order[-1], 1, None
    if len(order) > 1:
        around = order[-2]
        # Interleaved recurrences hide each other's latency, even if each is a step behind the last.
        pays = draft.verdict(inner).kind is Kind.FOR or _is_reused(draft.loop(inner), around)
        default = 4 if pays and draft.trips(around) >= 16 else 1
        if (default > 1 or draft.explores) and _jam(draft.scratch(), around, inner, 4):
            factor = draft.choose("jam", (1, 2, 4, 8), default, of=around)
            jammed = _jam(draft, around, inner, factor) if factor > 1 else None
    if not jammed:
        inner = _staged(draft, inner, cpu)
    if (
        not vectors(draft, inner, cpu, factor if jammed else 1)
        and (unroll := draft.choose("unroll", (1, 2, 4, 8), 1, of=inner)) > 1
    ):
        draft.attempt(LoopUnrolling(inner, unroll))
    return jammed


def _staged(draft: Draft, name: str, cpu: CpuLimits) -> str:
    """Offer loops of their own to the math calls. Return the loop that is left."""
    calls = library_calls(draft.loop(name))
    if not calls or draft.program.strict_fp or draft.trips(name) < _LEAST_STAGED:
        return name
    # A recurrence gains even from one, which then runs in vectors.
    least = 1 if draft.verdict(name).kind is Kind.FOR else 2
    if draft.wants("math stages", sum(not is_small_power(c) for c in calls) >= least, of=name):
        with draft.all_or_nothing():
            inner = draft.add(LoopTiling((name,), (_STAGE_LENGTH,))).inner(name)
            for stage, call in zip(draft.add(MathStaging(inner)).all(), calls, strict=False):
                draft.add(Vectorization(stage, cpu.vector_bytes // itemsize(call.dtype)))
            return inner
    return name


def _jam(draft: Draft, around: str, inner: str, factor: int) -> Made | None:
    """Unroll-and-jam: unroll `around`, and move the unrolled copies inside `inner`."""
    with draft.all_or_nothing():
        tiled = draft.add(LoopTiling((around,), (factor,)))
        copies = tiled.inner(around)
        draft.add(LoopInterchange((inner, copies)), LoopUnrolling(copies, factor))
        return tiled
    return None


def _sink(draft: Draft, name: str, width: int) -> tuple[str, list[str]] | None:
    """Strip-mine a loop and sink the strip into its inner loops.

    Return the loop over strips, and the loops within a strip.
    """
    with draft.all_or_nothing():
        tiled = draft.add(LoopTiling((name,), (width,)))
        return tiled.outer(name), draft.add(LoopSinking(tiled.inner(name))).all()
    return None


def vectors(draft: Draft, name: str, cpu: CpuLimits, jam: int = 1) -> bool:
    found = accesses(draft.loop(name).body)
    moving = [a for a in found if name in symbols(a.load)]
    widest = max((itemsize(a.load.dtype) for a in moving), default=8)
    register = cpu.vector_bytes // widest
    if draft.trips(name) < 2 or not draft.preview(Vectorization(name, register)):
        return False
    is_reduction, registers = draft.verdict(name).kind is Kind.REDUCE, draft.trips(name) // register
    stored = max((itemsize(a.load.dtype) for a in moving if a.writes), default=widest)
    if is_reduction:
        # Several partial sums hide the latency of an addition, but merging them outweighs a few terms.
        default = max(4 // jam, 1) if registers >= 16 else int(registers > 2)
    else:
        # Results of one byte, such as those of comparisons, are packed from several registers.
        default = widest if stored == 1 and registers >= 16 else 1
    count = draft.choose("vector registers", (0, 1, 2, 4), default, of=name)
    return count > 0 and draft.attempt(Vectorization(name, min(register * count, 128)))


def side_by_side(draft: Draft, name: str, cpu: CpuLimits) -> str | None:
    """Run several iterations of an imperfect nest's loop together, as vectors or unrolled.

    Return the loop over these groups of iterations, or None if the nest is left unchanged.
    """
    loop = draft.loop(name)
    ranges = exact_ranges(draft.program)
    arrays = (interval(c.elements, ranges)[1] for c in declared_by(loop) if c.shape)
    if (own_elements := sum(arrays)) > _MOST_OWN_ELEMENTS or draft.trips(name) < 8:
        return None
    inner = leaves_of(loop)
    along = sum(stride_cost(s.name, s.body) for s in inner)
    across = sum(stride_cost(name, s.body) for s in inner)
    waits = all(draft.verdict(s.name).kind is Kind.FOR for s in inner)
    # Each jammed iteration adds a memory stream, which pays only if they also update the
    # same elements.
    shares = any(a.writes and name not in symbols(a.load) for s in inner for a in accesses(s.body))
    # Arrays of their own are interleaved, which would keep the inner loops from their vectors.
    reuses = shares and not own_elements and any(_is_reused(s, name) for s in inner)
    default = (
        "vectors"
        if across < along or (waits and across < 2 * along)
        else "jam"
        if waits or reuses
        else "no"
    )
    if (default == "no" and not draft.explores) or not _sink(draft.scratch(), name, 4):
        return None
    way = draft.choose("side by side", ("no", "jam", "vectors"), default, cautious=True, of=name)
    if way == "no":
        return None
    if way == "jam":
        width = draft.choose("jam", (2, 4, 8), 4, of=name)
    else:
        widths = up_to((8, 16, 32, 64, 128, 256, 512, 1024), draft.trips(name))
        # Each thread needs some strips, unless the loop cannot go on threads.
        strips = 1 if draft.verdict(name).kind is Kind.FOR else 2 * cpu.cores
        longest = min(draft.trips(name) // strips, 1024)
        width = draft.choose("lanes", widths, longest if 2 * across < along else 8, of=name)
    if not (sunk := _sink(draft, name, width)):
        return None
    for lanes in sunk[1]:
        if way == "jam":
            draft.attempt(LoopUnrolling(lanes, width))
        else:
            vectors(draft, lanes, cpu)
    for jammed in inner if way == "jam" else ():
        vectors(draft, jammed.name, cpu, width)
    return sunk[0]
