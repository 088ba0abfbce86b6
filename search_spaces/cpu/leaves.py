"""The innermost loops on the CPU: jamming, vectors and unrolling."""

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
    Vectorization,
)
from autotune.transformations.normal_form.loops import stride_cost


def leaves_of(loop: Loop) -> list[Loop]:
    return [inner for inner in find_all([loop], Loop) if not find_all(inner.body, Loop)]


def _is_reused(inner: Loop, around: str) -> bool:
    """Whether the inner loop goes over the same elements in every iteration of the outer one."""
    used = (symbols(access.load) for access in accesses(inner.body))
    return any(inner.name in names and around not in names for names in used)


def leaf(draft: Draft, order: Sequence[str], cpu: CpuLimits) -> bool:
    """Jam the loop around the innermost one into it, then vectorise. Says whether it jammed."""
    inner, jam = order[-1], 1
    if len(order) > 1:
        around = order[-2]

        def jammed(factor: int) -> tuple[LoopTiling, LoopInterchange, LoopUnrolling]:
            lanes = f"{around}.i"
            return (
                LoopTiling((around,), (factor,)),
                LoopInterchange((inner, lanes)),
                LoopUnrolling(lanes, factor),
            )

        # Several recurrences side by side fill the time that each waits for its last result.
        waits = draft.verdict(inner).kind is Kind.FOR
        pays = (
            draft.verdict(around).kind is Kind.MAP
            if waits
            else _is_reused(draft.loop(inner), around)
        )
        if draft.preview(*jammed(4)):
            jam = draft.choose(
                f"{around}:jam", (1, 2, 4, 8), 4 if pays and draft.trips(around) >= 16 else 1
            )
        if jam > 1 and not draft.attempt(*jammed(jam)):
            jam = 1
    if (
        not vectors(draft, inner, cpu, jam)
        and (factor := draft.choose(f"{inner}:unroll", (1, 2, 4, 8), 1)) > 1
    ):
        draft.attempt(LoopUnrolling(inner, factor))
    return jam > 1


def vectors(draft: Draft, name: str, cpu: CpuLimits, jam: int = 1) -> bool:
    found = accesses(draft.loop(name).body)
    moving = (a.load for a in found if name in symbols(a.load))
    register = cpu.vector_bytes // max((itemsize(load.dtype) for load in moving), default=8)
    if draft.trips(name) < 2 or not draft.preview(Vectorization(name, register)):
        return False
    # Several partial sums hide the latency of an addition.
    is_sum = draft.verdict(name).kind is Kind.REDUCE and draft.trips(name) >= 16 * register
    count = draft.choose(
        f"{name}:vector registers", (0, 1, 2, 4), max(4 // jam, 1) if is_sum else 1
    )
    return count > 0 and draft.attempt(Vectorization(name, min(register * count, 128)))


def side_by_side(draft: Draft, name: str, cpu: CpuLimits) -> bool:
    """Run several iterations of an imperfect nest's loop together, as vectors or unrolled."""
    loop = draft.loop(name)
    has_arrays = any(c.shape for scope in find_all([loop], Loop) for c in scope.locals)
    if (
        has_arrays
        or draft.trips(name) < 8
        or not draft.preview(LoopTiling((name,), (4,)), LoopSinking(f"{name}.i"))
    ):
        return False
    inner = leaves_of(loop)
    along = sum(stride_cost(s.name, s.body) for s in inner)
    across = sum(stride_cost(name, s.body) for s in inner)
    waits = all(draft.verdict(s.name).kind is Kind.FOR for s in inner)
    # Each row brings its own stream from memory, which only pays where a sum is shared too.
    shares = any(a.writes and name not in symbols(a.load) for s in inner for a in accesses(s.body))
    reuses = shares and any(_is_reused(s, name) for s in inner)
    default = (
        "vectors"
        if across < along or (waits and across < 2 * along)
        else "jam"
        if waits or reuses
        else "no"
    )
    way = draft.choose(f"{name}:side by side", ("no", "jam", "vectors"), default, cautious=True)
    if way == "no":
        return False
    if way == "jam":
        width = draft.choose(f"{name}:jam", (2, 4, 8), 4)
    else:
        widths = up_to((8, 16, 32, 64, 128, 256, 512, 1024), draft.trips(name))
        width = draft.choose(
            f"{name}:lanes",
            widths,
            min(draft.trips(name) // (2 * cpu.cores), 256) if 2 * across < along else 8,
        )
    if not draft.attempt(LoopTiling((name,), (width,)), LoopSinking(f"{name}.i")):
        return False
    for lanes in [
        s.name for s in find_all([draft.loop(f"{name}.o")], Loop) if s.name.startswith(f"{name}.i.")
    ]:
        if way == "jam":
            draft.attempt(LoopUnrolling(lanes, width))
        else:
            vectors(draft, lanes, cpu)
    for jammed in inner if way == "jam" else ():
        vectors(draft, jammed.name, cpu, width)
    return True
