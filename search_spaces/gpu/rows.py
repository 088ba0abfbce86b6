"""A row of threads shares each outer iteration: softmax, norms, dot products, long inner loops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from autotune.ir.dependences import Kind, accesses
from autotune.ir.dtypes import itemsize
from autotune.ir.expr import ZERO, Load, symbols
from autotune.ir.limits import WIDEST_BYTES, GpuLimits
from autotune.ir.linear import coefficient, interval, is_affine
from autotune.ir.nodes import Loop
from autotune.ir.tree import exact_ranges, find_all
from autotune.search_spaces.draft import Draft, outermost_loops
from autotune.search_spaces.gpu.launching import map_loops, widen
from autotune.transformations import (
    BlockCooperation,
    BoundsPropagation,
    LoopCollapse,
    LoopTiling,
    LoopUnrolling,
    ThreadCoarsening,
)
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
    inner = outermost_loops(draft.loop(maps[-1]).body)
    length = max(map(draft.trips, inner))
    _runs(draft, maps[-1], inner)
    # With few rows, each must take more of the device.
    most = 256 if math.prod(map(draft.trips, maps)) >= 8 * gpu.multiprocessors else 1024
    default = min(max(length // 16, gpu.warp), max(most, length // 32))
    threads = draft.choose(
        "row threads", (8, 16, 32, 64, 128, 256, 512, 1024), default, of=maps[-1]
    )
    options = [n for n in (1, 2, 3, 4, 8, 16) if n * threads <= gpu.threads_per_block]
    per_block = draft.choose("rows a block", options, 128 // threads, of=maps[-1])
    grid = map_loops(draft, [*((name, "z", 1) for name in maps[:-1]), (maps[-1], "y", per_block)])
    draft.add(BlockCooperation(grid.threads(maps[-1]), threads), BoundsPropagation(grid.kernel))


def _runs(draft: Draft, row: str, inner: Sequence[str]) -> None:
    """Let each thread take runs of neighbours, which become 16-byte accesses where they are aligned."""
    loops = [draft.loop(name) for name in inner if draft.verdict(name).kind is not Kind.FOR]
    leaves = [loop for loop in loops if not find_all(loop.body, Loop)]
    moving = [
        (loop, access.load)
        for loop in leaves
        for access in accesses(loop.body)
        if loop.name in symbols(access.load)
    ]
    if not moving:
        return
    run = min(WIDEST_BYTES // min(itemsize(load.dtype) for _, load in moving), 4)

    def is_aligned(loop: Loop, load: Load) -> bool:
        *_, width = shape = draft.program.containers[load.array].shape
        return (
            loop.start == ZERO
            and is_affine(load.args[-1])
            and coefficient(load.args[-1], loop.name) == 1
            and loop.name not in symbols(replace(load, args=load.args[:-1]))
            and (len(shape) == 1 or interval(width, exact_ranges(draft.program))[1] % run == 0)
        )

    suits = all(is_aligned(*pair) for pair in moving) and draft.trips(leaves[0].name) >= 32 * run
    if (run := draft.choose("row run", (1, 2, 4), run if suits else 1, of=row)) > 1:
        for loop in leaves:
            with draft.all_or_nothing():
                items = draft.add(ThreadCoarsening(loop.name, run)).inner(loop.name)
                draft.add(LoopUnrolling(items, run))
