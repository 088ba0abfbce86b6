"""Steps that the GPU rules share."""

from __future__ import annotations

from collections.abc import Sequence

from autotune.ir.kernels import shared_bytes
from autotune.ir.limits import GpuLimits
from autotune.ir.nodes import Launch
from autotune.ir.traffic import traffic_of
from autotune.ir.tree import find_all, specialise
from autotune.search_spaces.draft import Draft
from autotune.transformations import (
    GpuOffload,
    LoopWidening,
    NestedParallelization,
    ThreadCoarsening,
    Transformation,
)
from autotune.transformations.gpu.mapping import find_launch
from autotune.transformations.made import Made

# Staging an array costs a barrier, which is not worth it for less than this share of the traffic.
_TOLERATED_WASTE = 0.05


def widen(draft: Draft, names: Sequence[str]) -> None:
    """Extend triangular loops to their bounding box, with a guard, since a grid is rectangular."""
    for name in names[1:]:
        draft.attempt(LoopWidening(names[0], name))


def map_loops(draft: Draft, loops: Sequence[tuple[str, str, int]]) -> Made:
    """Give each loop its dimension and block size, outermost first."""
    return draft.add(GpuOffload(*loops[0]), *(NestedParallelization(*loop) for loop in loops[1:]))


def coarsen_in_runs(
    draft: Draft, name: str, run: int, runs: int, threads: int
) -> tuple[str, str, str]:
    """Give each thread `runs` runs of `run` adjacent iterations, interleaved among `threads`.

    Return the loop over threads, the loop over one thread's runs, and the loop within a run.
    """
    first = draft.add(ThreadCoarsening(name, run))
    second = draft.add(ThreadCoarsening(all_runs := first.outer(name), runs, threads))
    return second.outer(all_runs), second.inner(all_runs), first.inner(name)


def stage(draft: Draft, step: Transformation, gpu: GpuLimits) -> bool:
    """Add a step that takes shared memory, if there is enough."""
    after = draft.preview(step)
    launches = find_all(after.program.body, Launch) if after else []
    return all(shared_bytes(s, gpu.warp) <= gpu.shared_bytes for s in launches) and draft.attempt(
        step
    )


def wasteful_reads(draft: Draft, kernel: str, gpu: GpuLimits) -> set[str]:
    """The arrays for which a kernel asks for so much more than it needs that its total suffers."""
    program = specialise(draft.program, dict(draft.program.sizes))
    if not program.sizes and program.symbols:
        return set()
    traffic = traffic_of(program, *find_launch(program, kernel), gpu)
    allowance = _TOLERATED_WASTE * sum(traffic.least.values())
    return {a for a, asked in traffic.asked.items() if asked - traffic.least[a] > allowance}
