"""Scatter-add: each thread block accumulates many iterations into bins in shared memory."""

from __future__ import annotations

import math

from autotune.ir.limits import GpuLimits
from autotune.ir.linear import interval
from autotune.ir.tree import exact_ranges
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
    ranges = exact_ranges(draft.program)
    count = interval(draft.program.containers[arrays[0]].elements, ranges)[1]
    items = max(
        draft.trips(name) // (4 * gpu.multiprocessors), min(24 * count, draft.trips(name) // 32)
    )
    share = math.ceil(items / (threads * run))
    turns = draft.choose("bins:turns", (1, 2, 4, 8, 16, 32, 64, 128), share, of=name)
    spread, runs, lanes = coarsen_in_runs(draft, name, run, turns, threads)
    grid = map_loops(draft, [(spread, "x", threads)])
    draft.add(LoopUnrolling(lanes, run), LoopUnrolling(runs, min(turns, 4)))
    step = SharedAccumulation(grid.threads(spread), arrays[0])
    require(stage(draft, step, gpu), "the bins do not fit")
    draft.add(BoundsPropagation(grid.kernel))
