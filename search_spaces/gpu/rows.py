"""A row of threads shares each outer iteration: softmax, norms, dot products, long inner loops."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from autotune.ir.alignment import is_run
from autotune.ir.dependences import Kind, accesses
from autotune.ir.dtypes import itemsize
from autotune.ir.expr import symbols
from autotune.ir.limits import SECTOR_BYTES, WIDEST_BYTES, GpuLimits
from autotune.ir.nodes import Loop
from autotune.ir.tree import find_all, written_names
from autotune.search_spaces.draft import Draft, outermost_loops
from autotune.search_spaces.gpu.launching import map_loops, stage, wasteful_reads, widen
from autotune.search_spaces.gpu.recurrences import is_scan
from autotune.transformations import (
    BlockCooperation,
    BoundsPropagation,
    LoopAlignment,
    LoopCollapse,
    LoopTiling,
    LoopUnrolling,
    RowCaching,
    SharedMemoryStaging,
    ThreadCoarsening,
    ThreadFolding,
)
from autotune.transformations.made import Role

_SHARING_ROWS = 16
# The elements that a thread holds by default. With more, fewer threads fit on a multiprocessor.
_MOST_HELD = 64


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
    row = maps[-1]
    reread, common = _reuse(draft, maps, inner)
    scans = [name for name in inner if is_scan(draft, name)]
    run = _runs(draft, row, inner, scans)
    # With few rows, each must take more of the device.
    count = math.prod(map(draft.trips, maps))
    most = 256 if count >= 8 * gpu.multiprocessors else 1024
    default = min(max(length // 16, gpu.warp), max(most, length // 32))
    threads = draft.choose("row threads", (8, 16, 32, 64, 128, 256, 512, 1024), default, of=row)
    options = [n for n in (1, 2, 3, 4, 8, 16) if n * threads <= gpu.threads_per_block]
    # A block reads what all rows have in common once, and so should have many rows.
    shares = bool(common) and draft.trips(row) >= 4 * _SHARING_ROWS and run > 1
    together = draft.choose("rows a block", options, (512 if shares else 128) // threads, of=row)
    turns = 1
    if common:
        turns = draft.choose(
            "row turns", (1, 2, 4, 8, 16), _SHARING_ROWS // together if shares else 1, of=row
        )
    grid = map_loops(draft, [*((name, "z", 1) for name in maps[:-1]), (row, "y", together * turns)])
    each = grid.threads(row)
    draft.add(
        *[ThreadFolding(each, together)] * (turns > 1),
        BlockCooperation(each, threads, run if scans else 0),
    )
    held = tuple(array for array in reread if draft.preview(RowCaching(each, (array,))))
    fits = len(held) * length <= _MOST_HELD * threads
    if held and draft.wants("row in registers", fits, of=row):
        draft.attempt(RowCaching(each, held))
    wasteful = wasteful_reads(draft, grid.kernel, gpu) if shares else set()
    for array in common:
        if draft.wants("row stage", array in wasteful, of=(row, array)):
            stage(
                draft,
                SharedMemoryStaging(grid.one(Role.BLOCKS, row), array, run, swizzled=run > 1),
                gpu,
            )
    draft.add(BoundsPropagation(grid.kernel))


def _reuse(draft: Draft, maps: Sequence[str], inner: Sequence[str]) -> tuple[list[str], list[str]]:
    """The arrays of which several loops pass over one row, and those that are the same for all rows."""
    passes, common = Counter[str](), dict[str, None]()
    written = written_names(draft.loop(maps[-1]).body)
    for name in inner:
        moving = [a.load for a in accesses(draft.loop(name).body) if name in symbols(a.load)]
        passes.update({load.array: 1 for load in moving if maps[-1] in symbols(load)})
        common |= {
            x.array: None for x in moving if maps[-1] not in symbols(x) and x.array not in written
        }
    return [array for array, count in passes.items() if count > 1], [
        a for a in common if a not in passes
    ]


def _runs(draft: Draft, row: str, inner: Sequence[str], scans: Sequence[str]) -> int:
    """Let each thread take aligned runs of neighbours, which become 16-byte accesses."""
    loops = [
        draft.loop(name)
        for name in inner
        if name in scans or draft.verdict(name).kind is not Kind.FOR
    ]
    leaves = {
        loop.name: [a.load for a in accesses(loop.body) if loop.name in symbols(a.load)]
        for loop in loops
        if not find_all(loop.body, Loop)
    }
    moving = [(name, load) for name, found in leaves.items() for load in found]
    if not moving:
        return 1
    visible = [load for _, load in moving if load.array in draft.program.visible]
    size = max(itemsize(load.dtype) for load in visible or [moving[0][1]])
    containers, sizes = draft.program.containers, dict(draft.program.sizes)
    suits = all(is_run(load, name, containers[load.array], sizes) for name, load in moving)
    run = min(WIDEST_BYTES // size, 8)
    is_long = max(draft.trips(name) for name, _ in moving) >= 16 * run
    if (run := draft.choose("row run", (1, 2, 4, 8), run if suits and is_long else 1, of=row)) > 1:
        for name, found in leaves.items():
            for lead in sorted(found, key=lambda load: row not in symbols(load))[:1]:
                draft.attempt(LoopAlignment(name, lead.array, max(SECTOR_BYTES // size, run)))
            if name in scans:
                continue
            with draft.all_or_nothing():
                items = draft.add(ThreadCoarsening(name, run)).inner(name)
                draft.add(LoopUnrolling(items, run))
    return run
