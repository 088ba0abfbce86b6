"""A GPU thread per iteration of up to three maps, with coarsening, staging and split reductions."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations

from autotune.ir.dependences import Kind, accesses
from autotune.ir.dtypes import itemsize
from autotune.ir.expr import Load, loads, symbols
from autotune.ir.limits import GpuLimits
from autotune.ir.nodes import Body, Loop
from autotune.ir.tree import find_all, written_names
from autotune.search_spaces.draft import Draft, outermost_loops
from autotune.search_spaces.gpu.launching import map_loops, stage, widen
from autotune.transformations import (
    BoundsPropagation,
    LocalAccumulation,
    LoopCollapse,
    LoopInterchange,
    LoopTiling,
    LoopUnrolling,
    NestedParallelization,
    SharedMemoryStaging,
    ThreadCoarsening,
)
from autotune.transformations.made import Role
from autotune.transformations.normal_form.loops import stride_cost

_BLOCKS = {
    "x": (8, 16, 32, 48, 64, 96, 128, 192, 256, 512),
    "y": (1, 2, 3, 4, 8, 16, 32),
    "z": (1, 2, 4, 8),
}


def grid(draft: Draft, maps: Sequence[str], rest: Sequence[str], gpu: GpuLimits) -> None:
    """Map a band to a grid. `maps` are its parallel loops, outermost first; the `rest` follow."""
    top, body = maps[0], draft.band(maps[0])[-1].body
    is_leaf = not find_all(body, Loop)
    points = math.prod(map(draft.trips, maps))
    # Map the loop with the smallest memory stride to X, so that the accesses coalesce.
    ranked = sorted(maps, key=lambda name: -(stride_cost(name, body) or math.inf))
    outer, inner = ranked[:-3], tuple(ranked[-3:])
    maps = [
        *outer,
        *draft.choose_loops("dimensions", permutations(inner), inner, cautious=True, of=top),
    ]
    draft.add(LoopInterchange((*maps, *rest)))
    widen(draft, maps)
    x = maps[-1]
    reads = _reads_by_array(body)
    crossed = {
        a
        for a, found in reads.items()
        if len(maps) > 1 and any(_crosses(r, x, maps[-2]) for r in found)
    }
    flat = len(maps) > 1 and draft.wants("collapse", draft.trips(x) < 16, cautious=True, of=top)
    while len(maps) > (1 if flat else 3):
        at = len(maps) - 2 if flat else 0
        maps[at : at + 2] = draft.add(LoopCollapse(maps[at], maps[at + 1])).all(Role.COLLAPSED)
    sums = [name for name in rest[:1] if draft.verdict(name).kind is Kind.REDUCE]
    bounds = [e for name in sums for e in (draft.loop(name).start, draft.loop(name).stop)]
    is_box = all(symbols(e).isdisjoint(maps) and not loads(e) for e in bounds)
    axes = dict(zip(maps[::-1], "xyz", strict=False))
    blocks: dict[str, int] = {}
    for name, axis in axes.items():
        room = gpu.threads_per_block // math.prod(blocks.values())
        default = {
            "x": min(max(points // gpu.multiprocessors, gpu.warp), 256)
            if len(maps) == 1
            else 32
            if crossed
            else 64,
            "y": 8 if crossed else 4,
            "z": 1,
        }[axis]
        blocks[name] = draft.choose(
            f"block {axis}", [n for n in _BLOCKS[axis] if n <= room], default, of=name
        )
    own: dict[str, int] = {}
    loops = {name: (name, axis, blocks[name]) for name, axis in reversed(axes.items())}
    busy = points >= 4096 * gpu.multiprocessors and not rest
    streams = not crossed and all(len(found) == 1 for found in reads.values())
    vector = 16 // max((itemsize(a.load.dtype) for a in accesses(body) if a.load.args), default=4)
    for name in maps if is_leaf else ():
        on_x = axes[name] == "x"
        default = (vector if streams else 1) if on_x else (1 if streams or axes[name] == "z" else 4)
        factor = draft.choose(
            f"coarsen {axes[name]}", (1, 2, 4, 8), default if busy else 1, of=name
        )
        if factor > 1:
            strided = draft.wants(f"strided {axes[name]}", on_x and not streams, of=name)
            items = draft.add(ThreadCoarsening(name, factor, blocks[name] if strided else 1))
            loops[name], own[items.inner(name)] = (items.outer(name), *loops[name][1:]), factor
    narrow = any(itemsize(a.load.dtype) < 4 for a in accesses(body) if a.writes)
    if sums and len(maps) < 3 and is_leaf and is_box and not narrow:
        few = points < 256 * gpu.multiprocessors and draft.trips(sums[0]) >= 512
        chunk = draft.choose("split", (0, 4, 16, 64, 256), 64 if few else 0, of=sums[0])
        if chunk:
            chunks = draft.add(LoopTiling((sums[0],), (chunk,)))
            loops[sums[0]] = (chunks.outer(sums[0]), "xyz"[len(maps)], 1)
            rest = sums = [chunks.inner(sums[0]), *rest[1:]]
    draft.add(LoopInterchange((*(loop[0] for loop in loops.values()), *rest, *own)))
    mapped = map_loops(draft, list(loops.values()))
    draft.add(*(LoopUnrolling(name, factor) for name, factor in own.items()))
    if sums:
        draft.attempt(LocalAccumulation(sums[0]))
    if rest and (factor := draft.choose("unroll", (1, 2, 4, 8), 4, of=rest[-1])) > 1:
        draft.add(LoopUnrolling(rest[-1], factor))
    if len(maps) < 3 and not rest:
        for name in outermost_loops(body)[:1]:
            step = NestedParallelization(
                name, "xyz"[len(maps)], 2 if math.prod(blocks.values()) <= 512 else 1
            )
            if draft.preview(step) and draft.wants("nested", False, of=name):
                draft.add(step)
    if is_leaf and not rest:
        innermost = mapped.all(Role.THREADS)[-1]
        for array, found in reads.items():
            if (len(found) > 2 or array in crossed) and draft.wants(
                "stage", array in crossed, of=(top, array)
            ):
                stage(
                    draft, SharedMemoryStaging(innermost, array, padding=int(array in crossed)), gpu
                )
        draft.add(BoundsPropagation(mapped.kernel))


def _reads_by_array(body: Body) -> dict[str, set[Load]]:
    reads: dict[str, set[Load]] = defaultdict(set)
    for access in accesses(body):
        if access.load.args and access.load.array not in written_names(body):
            reads[access.load.array].add(access.load)
    return reads


def _crosses(load: Load, x: str, y: str) -> bool:
    """Whether the load is transposed: contiguous along Y, and strided along X."""
    last = symbols(load.args[-1])
    return y in last and x in symbols(load) - last
