"""From a scheduled program to the one that is printed, by a fixed list of IR-to-IR passes."""

from __future__ import annotations

from collections.abc import Callable

from autotune.ir.nodes import Program
from autotune.ir.verifier import verify
from autotune.targets.lowering.bounds import drop_implied_bounds
from autotune.targets.lowering.checks import hoist_checks
from autotune.targets.lowering.guards import move_guards, separate_full_tiles
from autotune.targets.lowering.loops import exit_early, privatise_accumulators, settle_unrolling
from autotune.targets.lowering.memory import list_own_transfers, use_heap
from autotune.targets.lowering.polls import poll_long_loops
from autotune.targets.lowering.prefetches import prefetch_tiles
from autotune.targets.lowering.scalar_loops import keep_loops_scalar
from autotune.targets.lowering.streams import stream_stores
from autotune.targets.lowering.vectors import (
    choose_vector_code,
    multiply_powers,
    outline_rows,
    overlap_last_vectors,
    use_vector_math,
)
from autotune.targets.lowering.wide_accesses import separate_whole_runs, widen_accesses
from autotune.targets.lowering.wraps import drop_sure_checks, mark_wraps
from autotune.targets.machine import Target

PASSES: tuple[Callable[[Program, Target], Program], ...] = (
    move_guards,
    drop_sure_checks,
    separate_full_tiles,
    drop_implied_bounds,
    multiply_powers,
    use_vector_math,
    prefetch_tiles,
    privatise_accumulators,
    separate_whole_runs,
    widen_accesses,
    exit_early,
    settle_unrolling,
    choose_vector_code,
    list_own_transfers,
    use_heap,
    stream_stores,
    poll_long_loops,
    outline_rows,
    hoist_checks,
    mark_wraps,
    overlap_last_vectors,
    keep_loops_scalar,
)


def lower(program: Program, target: Target) -> Program:
    """Run the passes, then the verifier. Nothing changes the program after that."""
    for lowering_pass in PASSES:
        program = lowering_pass(program, target)
    verify(program, target.gpu, is_lowered=True)
    return program
