"""The general rule for a loop nest on the CPU: order, tiles, threads, jamming and vectors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import islice, permutations

from autotune.ir.dependences import Kind, accesses
from autotune.ir.dtypes import itemsize
from autotune.ir.expr import symbols
from autotune.ir.limits import CpuLimits
from autotune.ir.nodes import Body, Loop
from autotune.ir.tree import find_all
from autotune.search_spaces.contractions import find_contraction
from autotune.search_spaces.cpu.register_tiles import register_tiles
from autotune.search_spaces.cpu.threads import can_thread, is_uneven, is_worth_threads
from autotune.search_spaces.draft import Draft, up_to
from autotune.search_spaces.fusion import fuse_neighbours
from autotune.transformations import (
    LoopInterchange,
    LoopTiling,
    LoopUnrolling,
    Multithreading,
    Vectorization,
)

_TILE_SIZES = (4, 8, 16, 32, 64, 128, 256, 512, 1024)


def cpu_body(draft: Draft, body: Body, cpu: CpuLimits, may_thread: bool = True) -> None:
    for name in fuse_neighbours(draft, body, (Kind.MAP, Kind.REDUCE)):
        cpu_nest(draft, name, cpu, may_thread)


def cpu_nest(draft: Draft, name: str, cpu: CpuLimits, may_thread: bool = True) -> None:
    band = draft.band(name)
    if nest := find_contraction(band, draft.trips):
        rule = partial(register_tiles, nest=nest, cpu=cpu, may_thread=may_thread)
        roomy = min(map(draft.trips, (nest.rows, nest.columns))) >= 4 and draft.work(name) > 20_000
        wanted = draft.allows(rule) and draft.wants(f"{name}:register tiles", roomy, cautious=roomy)
        if wanted and draft.attempt_rule(rule):
            return
    order = _tiled(draft, _ordered(draft, [loop.name for loop in band]))
    is_leaf = not find_all(band[-1].body, Loop)
    threaded = _thread_loop(draft, order, cpu) if may_thread else None
    if is_leaf and threaded == order[-1]:
        # One loop cannot be both threads and vectors: give each a level.
        size = draft.choose(
            f"{threaded}:share", (8, 64, 256, 1024, 4096), draft.trips(threaded) // (8 * cpu.cores)
        )
        if draft.attempt(LoopTiling((threaded,), (size,))):
            order[-1:], threaded = [f"{threaded}.o", f"{threaded}.i"], f"{threaded}.o"
            order = order[-1:]
    if is_leaf:
        threaded = _leaf(draft, order, cpu, threaded)
    else:
        cpu_body(draft, draft.loop(order[-1]).body, cpu, may_thread and not threaded)
    if threaded:
        chunks = (0, 1, 4, 16, 64)
        default = max(draft.trips(threaded) // (32 * cpu.cores), 1) * is_uneven(
            draft.loop(threaded)
        )
        # Handing out chunks by turns would make a reduction's rounding vary from run to run.
        is_map = draft.verdict(threaded).kind is Kind.MAP
        chunk = draft.choose(f"{threaded}:chunk", chunks, default, cautious=True) if is_map else 0
        draft.attempt(Multithreading(threaded, chunk))


def _ordered(draft: Draft, names: list[str]) -> list[str]:
    """Offer the legal orders of the innermost loops."""
    outer, inner = names[:-3], names[-3:]
    if len(inner) < 2:
        return names
    legal = {
        " ".join(order): order
        for order in permutations(inner)
        if list(order) == inner or draft.preview(LoopInterchange(order))
    }
    order = legal[draft.choose(f"{names[0]}:order", legal, " ".join(inner), cautious=True)]
    draft.attempt(LoopInterchange(order))
    return [*outer, *order]


def _tiled(draft: Draft, names: list[str]) -> list[str]:
    outer, inner = names[:-3], names[-3:]
    while len(inner) > 1 and not draft.preview(LoopTiling(tuple(inner), (32,) * len(inner))):
        outer, inner = [*outer, inner[0]], inner[1:]
    if len(inner) < 2:
        return names
    # An access that jumps in the innermost loop and steps in the next needs tiles to reuse lines.
    transposes = any(
        a.load.args
        and inner[-2] in symbols(a.load.args[-1])
        and inner[-1] in symbols(a.load) - symbols(a.load.args[-1])
        for a in accesses(draft.loop(inner[-1]).body)
    )
    if not draft.wants(f"{inner[0]}:tile", transposes and draft.trips(inner[-1]) > 64):
        return names
    defaults = [32] * (len(inner) - 1) + [32 if transposes else 512]
    sizes = [
        draft.choose(f"{name}:tile size", up_to(_TILE_SIZES, draft.trips(name)), default)
        for name, default in zip(inner, defaults, strict=True)
    ]
    if not draft.attempt(LoopTiling(tuple(inner), tuple(sizes))):
        return names
    return [*outer, *(f"{name}.o" for name in inner), *(f"{name}.i" for name in inner)]


def _thread_loop(draft: Draft, order: Sequence[str], cpu: CpuLimits) -> str | None:
    candidates = list(islice((name for name in order if can_thread(draft, name)), 2))
    if not candidates:
        return None
    wide = [name for name in candidates if draft.trips(name) >= cpu.cores]
    default = wide[0] if wide and is_worth_threads(draft.work(wide[0]), cpu) else "none"
    chosen = draft.choose(f"{order[0]}:threads", ("none", *candidates), default)
    return None if chosen == "none" else chosen


def _leaf(draft: Draft, order: Sequence[str], cpu: CpuLimits, threaded: str | None) -> str | None:
    """Jam the loop around the innermost one into it, then vectorise. Gives the loop for threads."""
    inner = order[-1]
    found = accesses(draft.loop(inner).body)
    jam = 1
    if len(order) > 1 and draft.verdict(inner).kind is not Kind.FOR:
        around = order[-2]

        def jammed(factor: int) -> tuple[LoopTiling, LoopInterchange, LoopUnrolling]:
            lanes = f"{around}.i"
            return (
                LoopTiling((around,), (factor,)),
                LoopInterchange((inner, lanes)),
                LoopUnrolling(lanes, factor),
            )

        reuses = any(inner in symbols(a.load) and around not in symbols(a.load) for a in found)
        if draft.preview(*jammed(4)):
            jam = draft.choose(
                f"{around}:jam", (1, 2, 4, 8), 4 if reuses and draft.trips(around) >= 16 else 1
            )
        if jam > 1 and draft.attempt(*jammed(jam)) and threaded == around:
            threaded = f"{around}.o"
    size = max(
        (itemsize(a.load.dtype) for a in found if inner in symbols(a.load) and a.load.args),
        default=8,
    )
    register = cpu.vector_bytes // size
    if draft.preview(Vectorization(inner, register)):
        # Several partial sums hide the latency of an addition.
        is_sum = draft.verdict(inner).kind is Kind.REDUCE and draft.trips(inner) >= 16 * register
        registers = draft.choose(
            f"{inner}:vector registers", (0, 1, 2, 4), max(4 // jam, 1) if is_sum else 1
        )
        if registers and draft.attempt(Vectorization(inner, min(register * registers, 128))):
            return threaded
    if (factor := draft.choose(f"{inner}:unroll", (1, 2, 4, 8), 1)) > 1:
        draft.attempt(LoopUnrolling(inner, factor))
    return threaded
