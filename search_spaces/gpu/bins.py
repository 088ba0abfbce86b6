"""Scatter-add: each thread block accumulates many iterations into bins in shared memory."""

from __future__ import annotations

from autotune.ir.limits import GpuLimits
from autotune.search_spaces.draft import Draft
from autotune.search_spaces.gpu.launching import coarsen_in_runs, map_loops, stage
from autotune.transformations import (
    BoundsPropagation,
    LoopUnrolling,
    SharedAccumulation,
)
from autotune.transformations.base import require


def bins(draft: Draft, name: str, gpu: GpuLimits) -> None:
    arrays = [a for a in draft.program.containers if a in draft.verdict(name).accumulators]
    require(arrays, f"loop `{name}` scatters into nothing")
    threads = draft.choose("bins:threads", (64, 128, 256, 512, 1024), 512, of=name)
    run = draft.choose("bins:run", (1, 2, 4), 4, of=name)
    # Give each block enough work that clearing and merging its bins is cheap in comparison.
    share = draft.trips(name) // (4 * gpu.multiprocessors * threads * run)
    turns = draft.choose("bins:turns", (1, 2, 4, 8, 16, 32, 64, 128), share, of=name)
    spread, runs, items = coarsen_in_runs(draft, name, run, turns, threads)
    grid = map_loops(draft, [(spread, "x", threads)])
    draft.add(LoopUnrolling(items, run), LoopUnrolling(runs, min(turns, 4)))
    step = SharedAccumulation(grid.threads(spread), arrays[0])
    require(stage(draft, step, gpu), "the bins do not fit")
    draft.add(BoundsPropagation(grid.kernel))
