"""Innermost loops on the CPU: unroll-and-jam, vectorisation and unrolling."""

from __future__ import annotations

from collections.abc import Sequence

from autotune.ir.dependences import Kind, accesses
from autotune.ir.dtypes import itemsize
from autotune.ir.expr import symbols
from autotune.ir.limits import CpuLimits
from autotune.ir.nodes import Loop
from autotune.ir.tree import find_all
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


def leaves_of(loop: Loop) -> list[Loop]:
    return [inner for inner in find_all([loop], Loop) if not find_all(inner.body, Loop)]


def _is_reused(inner: Loop, around: str) -> bool:
    """Whether the inner loop goes over the same elements in every iteration of the outer one."""
    used = (symbols(access.load) for access in accesses(inner.body))
    return any(inner.name in names and around not in names for names in used)


def leaf(draft: Draft, order: Sequence[str], cpu: CpuLimits) -> Made | None:
    """Unroll-and-jam the second innermost loop, then vectorise. Return the jam's loops, if any."""
    inner, factor, jammed = order[-1], 1, None
    if len(order) > 1 and _jam(draft.scratch(), around := order[-2], inner, 4):
        # Interleaved recurrences hide each other's latency, even if each is a step behind the last.
        pays = draft.verdict(inner).kind is Kind.FOR or _is_reused(draft.loop(inner), around)
        default = 4 if pays and draft.trips(around) >= 16 else 1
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
    if draft.wants("math stages", len(calls) > 1 or draft.verdict(name).kind is Kind.FOR, of=name):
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
    moving = (a.load for a in found if name in symbols(a.load))
    register = cpu.vector_bytes // max((itemsize(load.dtype) for load in moving), default=8)
    if draft.trips(name) < 2 or not draft.preview(Vectorization(name, register)):
        return False
    # Several partial sums hide the latency of an addition.
    is_sum = draft.verdict(name).kind is Kind.REDUCE and draft.trips(name) >= 16 * register
    count = draft.choose(
        "vector registers", (0, 1, 2, 4), max(4 // jam, 1) if is_sum else 1, of=name
    )
    return count > 0 and draft.attempt(Vectorization(name, min(register * count, 128)))


def side_by_side(draft: Draft, name: str, cpu: CpuLimits) -> str | None:
    """Run several iterations of an imperfect nest's loop together, as vectors or unrolled.

    Return the loop over these groups of iterations, or None if the nest is left unchanged.
    """
    loop = draft.loop(name)
    has_arrays = any(c.shape for scope in find_all([loop], Loop) for c in scope.locals)
    if has_arrays or draft.trips(name) < 8 or not _sink(draft.scratch(), name, 4):
        return None
    inner = leaves_of(loop)
    along = sum(stride_cost(s.name, s.body) for s in inner)
    across = sum(stride_cost(name, s.body) for s in inner)
    waits = all(draft.verdict(s.name).kind is Kind.FOR for s in inner)
    # Each jammed iteration adds a memory stream, which pays only if they also update the
    # same elements.
    shares = any(a.writes and name not in symbols(a.load) for s in inner for a in accesses(s.body))
    reuses = shares and any(_is_reused(s, name) for s in inner)
    default = (
        "vectors"
        if across < along or (waits and across < 2 * along)
        else "jam"
        if waits or reuses
        else "no"
    )
    way = draft.choose("side by side", ("no", "jam", "vectors"), default, cautious=True, of=name)
    if way == "no":
        return None
    if way == "jam":
        width = draft.choose("jam", (2, 4, 8), 4, of=name)
    else:
        widths = up_to((8, 16, 32, 64, 128, 256, 512, 1024), draft.trips(name))
        width = draft.choose(
            "lanes",
            widths,
            min(draft.trips(name) // (2 * cpu.cores), 1024) if 2 * across < along else 8,
            of=name,
        )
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
