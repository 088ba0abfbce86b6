"""A row of threads shares each outer iteration: softmax, norms, dot products, long inner loops."""

from __future__ import annotations

from collections.abc import Sequence

from autotune.ir.limits import GpuLimits
from autotune.search_spaces.draft import Draft, outermost_loops
from autotune.search_spaces.gpu.launching import map_loops, widen
from autotune.transformations import BlockCooperation, BoundsPropagation, LoopCollapse, LoopTiling
from autotune.transformations.made import Role


def rows(draft: Draft, maps: Sequence[str], gpu: GpuLimits) -> None:
    """`maps` are a band's outer loops. If the last holds no loop, it is tiled to create one."""
    maps = list(maps)
    widen(draft, maps)
    if not outermost_loops(draft.loop(maps[-1]).body):
        share = draft.trips(maps[-1]) // (8 * gpu.multiprocessors)
        size = draft.choose(
            "row length", (16, 256, 1024, 4096, 16384), max(share, 1024), of=maps[-1]
        )
        maps[-1] = draft.add(LoopTiling((maps[-1],), (size,))).outer(maps[-1])
    while len(maps) > 2:
        maps[:2] = draft.add(LoopCollapse(maps[0], maps[1])).all(Role.COLLAPSED)
    length = max(map(draft.trips, outermost_loops(draft.loop(maps[-1]).body)))
    default = min(max(length // 8, gpu.warp), 256)
    threads = draft.choose(
        "row threads", (8, 16, 32, 64, 128, 256, 512, 1024), default, of=maps[-1]
    )
    options = [n for n in (1, 2, 3, 4, 8, 16) if n * threads <= gpu.threads_per_block]
    per_block = draft.choose("rows a block", options, 128 // threads, of=maps[-1])
    grid = map_loops(draft, [*((name, "z", 1) for name in maps[:-1]), (maps[-1], "y", per_block)])
    draft.add(BlockCooperation(grid.threads(maps[-1]), threads), BoundsPropagation(grid.kernel))
