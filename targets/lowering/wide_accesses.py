"""Let a GPU thread's unrolled loops make aligned loads and stores of up to 16 bytes."""

from __future__ import annotations

from dataclasses import replace

from autotune.ir.alignment import wide_accesses
from autotune.ir.domains import constraints
from autotune.ir.expr import Const, Expr, Load, all_of, operands_of, symbols
from autotune.ir.kernels import launch_of, memory_of
from autotune.ir.linear import coefficient
from autotune.ir.nodes import If, Loop, Mode, Program, Statement
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import Path, find_all, loops_of, map_with_paths, ranges_at, size_ranges
from autotune.targets.machine import Target


def separate_whole_runs(program: Program, target: Target) -> Program:
    """Give a copy that tests each element a second version, for runs that lie wholly in the array."""

    def change(loop: Statement, path: Path) -> Statement:
        match loop:
            case Loop(
                name, Const(0), Const(int(stop)), [If(condition, then, [_])], _, Mode.UNROLLED
            ):
                if launch_of(path) and stop > 1 and _is_convex(condition, name):
                    ends = (substitute(condition, {name: Const(lane)}) for lane in (0, stop - 1))
                    tests = (
                        t
                        for end in ends
                        for t in operands_of(
                            "and", simplify(end, ranges_at(path, size_ranges(program)))
                        )
                    )
                    return If(all_of(dict.fromkeys(tests)), (replace(loop, body=then),), (loop,))
        return loop

    return map_with_paths(program, change)


def _is_convex(condition: Expr, index: str) -> bool:
    """Whether it depends on the index, and holds between any two values for which it holds."""
    forms = [constraints([If(test, ())]) for test in operands_of("and", condition)]
    is_linear = all(
        f and all(coefficient(form.expr(), index) is not None for form in f) for f in forms
    )
    return is_linear and index in symbols(condition)


def _moves_runs(loop: Loop, accesses: list[Load]) -> bool:
    return any(loop.name in symbols(load) for load in accesses)


def widen_accesses(program: Program, target: Target) -> Program:
    """Mark the accesses of a GPU thread's unrolled loop that can be one aligned load or store."""

    def change(loop: Statement, path: Path) -> Statement:
        if not isinstance(loop, Loop) or not (launch := launch_of(path)):
            return loop
        memory = memory_of(program, launch)
        # Of nested loops, only the outermost one that moves whole runs holds values in registers.
        if any(
            _moves_runs(outer, wide_accesses(outer, outer.body, memory)) for outer in loops_of(path)
        ):
            return loop
        found = wide_accesses(loop, loop.body, memory)
        is_used = _moves_runs(loop, found) or not find_all(loop.body, Loop)
        return replace(loop, wide_accesses=tuple(found)) if is_used else loop

    return map_with_paths(program, change)
