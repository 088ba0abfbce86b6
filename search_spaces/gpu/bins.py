"""Scatter-add: long-lived blocks that each gather into bins in shared memory."""

from __future__ import annotations

from autotune.ir.limits import GpuLimits
from autotune.search_spaces.draft import Draft
from autotune.search_spaces.gpu.launching import map_loops, stage
from autotune.transformations import (
    BoundsPropagation,
    LoopUnrolling,
    SharedAccumulation,
    ThreadCoarsening,
)
from autotune.transformations.base import require


def bins(draft: Draft, name: str, gpu: GpuLimits) -> None:
    arrays = sorted(draft.verdict(name).accumulators)
    require(arrays, f"loop `{name}` scatters into nothing")
    threads = draft.choose(f"{name}:bins:threads", (64, 128, 256, 512, 1024), 512)
    run = draft.choose(f"{name}:bins:run", (1, 2, 4), 4)
    # Clearing and merging the bins must be little beside a block's work.
    share = draft.trips(name) // (4 * gpu.multiprocessors * threads * run)
    turns = draft.choose(f"{name}:bins:turns", (1, 2, 4, 8, 16, 32, 64, 128), share)
    draft.add(ThreadCoarsening(name, run), ThreadCoarsening(f"{name}.o", turns, threads))
    kernel = map_loops(draft, [(f"{name}.o.o", "x", threads)])
    draft.add(LoopUnrolling(f"{name}.c", run), LoopUnrolling(f"{name}.o.c", min(turns, 4)))
    require(
        stage(draft, SharedAccumulation(f"{name}.o.o.t", arrays[0]), gpu), "the bins do not fit"
    )
    draft.add(BoundsPropagation(kernel))
