"""Contractions on a GPU: a shared-memory tile per thread block, and a register tile per thread."""

from __future__ import annotations

import math

from autotune.ir.alignment import has_shifted_rows
from autotune.ir.dtypes import itemsize
from autotune.ir.expr import symbols
from autotune.ir.limits import GpuLimits
from autotune.search_spaces.contractions import Contraction
from autotune.search_spaces.draft import Draft
from autotune.search_spaces.gpu.launching import coarsen_in_runs, map_loops, stage, widen
from autotune.transformations import (
    AsyncPipelining,
    BlockGrouping,
    BoundsPropagation,
    DoubleBuffering,
    IdleBlockSkipping,
    LocalAccumulation,
    LoopInterchange,
    LoopTiling,
    LoopUnrolling,
    MinimumOccupancy,
    SharedMemoryStaging,
    TilePadding,
    WarpTiling,
)


def block_tiles(draft: Draft, nest: Contraction, gpu: GpuLimits) -> None:
    i, j, k = nest.rows, nest.columns, nest.depth
    vector = min(16 // itemsize(nest.update.target.dtype), 4)
    results = math.prod(map(draft.trips, (*nest.batch, i, j)))
    # The largest register tile that still gives every multiprocessor a block.
    items = next(
        (n for n in (2 * vector, 4, 2) if results >= (16 * n) ** 2 * gpu.multiprocessors), 2
    )
    threads = {
        i: draft.choose("tiles:threads", (4, 8, 16), 16, of=i),
        j: draft.choose("tiles:threads", (8, 16, 32), 16, of=j),
    }
    counts = {
        name: draft.choose("tiles:items", (1, 2, 4, 8, 16), items, of=name) for name in (i, j)
    }
    depth = draft.choose("tiles:depth", (4, 8, 16, 32), 8 if items == 8 else 16, of=k)
    draft.add(LoopInterchange(nest.order))
    widen(draft, nest.order)
    mapped: dict[str, str] = {}
    own: dict[str, int] = {}
    for name in (i, j):
        # Threads take vector-sized runs in turn, which allows vector accesses without bank
        # conflicts.
        run = min(counts[name], vector)
        runs = counts[name] // run
        mapped[name], *loops = coarsen_in_runs(draft, name, run, runs, threads[name])
        own.update(zip(loops, (runs, run), strict=True))
    tiled = draft.add(LoopTiling((k,), (depth,)))
    panels, terms = tiled.outer(k), tiled.inner(k)
    draft.add(LoopInterchange((*mapped.values(), *nest.other_sums, panels, terms, *own)))
    batch = [(name, "z", 1) for name in nest.batch[-1:]]
    kernel = map_loops(
        draft, [*batch, (mapped[i], "y", threads[i]), (mapped[j], "x", threads[j])]
    ).kernel
    draft.add(
        *(LoopUnrolling(name, count) for name, count in own.items()), LoopUnrolling(terms, depth)
    )
    draft.add(LocalAccumulation((*nest.other_sums, panels)[0], scales_last=True))
    if draft.wants("tiles:stage", True, cautious=True, of=k):
        is_ahead = draft.wants("tiles:double buffer", True, of=k)
        # With two stages the next tile waits in registers. More are copied in the background.
        stages = draft.choose(
            "tiles:stages", (2, 3, 4) if is_ahead and gpu.has_async_copies else (2,), 2, of=k
        )
        staged = False
        for array, load in {load.array: load for load in nest.operands}.items():
            # Transpose the tile if needed, so that each thread's elements are contiguous in it.
            swap = len(load.args) > 1 and k in symbols(load.args[-1])
            is_whole = not has_shifted_rows(draft.program, load, vector) and not (
                swap and stages > 2
            )
            step = SharedMemoryStaging(
                panels, array, vector if is_whole else 1, vector * swap, swap
            )
            staged |= stage(draft, step, gpu)
        for name in own:
            draft.attempt(TilePadding(name))
        if staged and is_ahead:
            stage(
                draft,
                AsyncPipelining(panels, stages) if stages > 2 else DoubleBuffering(panels),
                gpu,
            )
        draft.add(BoundsPropagation(kernel))
    widths = [n for n in (4, 8, 16) if n < threads[j] and not threads[i] % (gpu.warp // n)]
    if width := draft.choose("tiles:warp width", (0, *widths), 0, of=j):
        draft.add(WarpTiling(kernel, width))
    draft.attempt(IdleBlockSkipping(kernel))
    # Two blocks of 256 threads leave each thread 128 registers, which an 8x8 tile just fits in.
    fits_two = math.prod((*threads.values(), *counts.values())) <= 256 * 64 and vector == 4
    if (
        fits_two
        and math.prod(threads.values()) <= 256
        and draft.wants("tiles:two blocks", True, of=i)
    ):
        draft.add(MinimumOccupancy(kernel, 2))
    if (
        rows := draft.choose("tiles:block rows", (1, 4, 8, 16), 8 if results > 1 << 22 else 1, of=i)
    ) > 1:
        draft.add(BlockGrouping(kernel, rows))
