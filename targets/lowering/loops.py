"""Passes that decide how a loop is written out."""

from __future__ import annotations

from dataclasses import replace

from autotune.ir.dependences import classify
from autotune.ir.expr import Const, symbols
from autotune.ir.kernels import launch_of, mapped
from autotune.ir.nodes import Assign, If, Loop, Mode, PartialResult, Program, Statement
from autotune.ir.tree import (
    Path,
    find_all,
    local_names,
    map_with_paths,
    own_reads,
    ranges_at,
    size_ranges,
    walk,
)
from autotune.targets.lowering.guards import tile_span
from autotune.targets.machine import Target


def privatise_accumulators(program: Program, target: Target) -> Program:
    """Give each CPU thread of a reduction its own copy of the accumulators."""

    def change(loop: Statement, path: Path) -> Statement:
        if not isinstance(loop, Loop) or loop.mode is not Mode.THREADS:
            return loop
        accumulators = classify(program, loop, path).accumulators
        updates = ((s.target.array, s.combine) for s in find_all(loop.body, Assign))
        partials = (
            PartialResult(name, combine, replace(program.containers[name], name=f"{name}.partial"))
            for name, combine in dict.fromkeys(updates)
            if combine and name in accumulators
        )
        return replace(loop, partial_results=tuple(partials))

    return map_with_paths(program, change)


def exit_early(program: Program, target: Target) -> Program:
    """End a loop once the guard on its whole body fails, since nothing can make that true again."""

    def change(loop: Statement, path: Path) -> Statement:
        match loop:
            case Loop(name, _, _, [If(condition, _, ()) as guard], _, Mode.SERIAL):
                read = {load.array for load in own_reads(guard)}
                if read and read.isdisjoint(local_names([loop])) and name not in symbols(condition):
                    return replace(loop, mode=Mode.EARLY_EXIT)
        return loop

    return map_with_paths(program, change)


def settle_unrolling(program: Program, target: Target) -> Program:
    """Unroll a loop fully if it is no longer than its factor, and not at all round ragged vectors."""
    sizes = size_ranges(program)

    def is_fixed(loop: Loop) -> bool:
        return isinstance(loop.start, Const) and isinstance(loop.stop, Const)

    def change(loop: Statement, path: Path) -> Statement:
        if not isinstance(loop, Loop) or loop.mode is not Mode.UNROLLED:
            return loop
        # The values of a ragged tile are in memory anyway, and copies would only slow the compiler.
        if not all(map(is_fixed, mapped(walk(loop.body), Mode.VECTOR))):
            return replace(loop, mode=Mode.SERIAL)
        if (launch_of(path) or is_fixed(loop)) and tile_span(loop, ranges_at(path, sizes)):
            return replace(loop, mode=Mode.FULLY_UNROLLED)
        return loop

    return map_with_paths(program, change)
