"""Let Ctrl-C end a call that may run for long."""

from __future__ import annotations

from dataclasses import replace

from autotune.ir.expr import loads, symbols
from autotune.ir.kernels import mapped
from autotune.ir.nodes import Loop, Mode, Program, Statement, While
from autotune.ir.tree import Path, map_with_paths, walk
from autotune.ir.work import operations
from autotune.targets.lowering.memory import uses_device
from autotune.targets.machine import Target

# In operations: a loop that may take a tenth of a second, and an iteration that dwarfs a poll.
_LONG_LOOP, _LONG_ITERATION = 1 << 27, 1 << 10
# A poll in each short iteration would keep the compiler from vectorising the loop.
_SHORT_ITERATIONS = 1 << 16


def poll_long_loops(program: Program, target: Target) -> Program:
    """Have the CPU's long loops look for Ctrl-C, in each iteration or between strips of them."""

    def change(loop: Statement, path: Path) -> Statement:
        if mapped(path, Mode.VECTOR):
            return loop
        if isinstance(loop, While):
            return replace(loop, polls=True)
        if not isinstance(loop, Loop) or loop.mode in (Mode.FULLY_UNROLLED, Mode.EXPLICIT_VECTOR):
            return loop
        if not _depends_on_data(loop) and operations(program, (loop,), path) < _LONG_LOOP:
            return loop
        has_long_iterations = (
            any(map(_depends_on_data, loop.body))
            or operations(program, loop.body, (*path, loop)) >= _LONG_ITERATION
        )
        if has_long_iterations and not loop.mode.is_vector:
            return replace(loop, poll_interval=1)
        # An inner loop whose length is not known here is as a rule a row, and soon over.
        is_known = not symbols(loop.stop) and not loads(loop.stop)
        is_inner = any(isinstance(s, Loop | While) for s in path)
        return replace(loop, poll_interval=_SHORT_ITERATIONS) if is_known or not is_inner else loop

    is_short = operations(program, program.body) < _LONG_LOOP and not any(
        map(_depends_on_data, program.body)
    )
    return program if is_short or uses_device(program) else map_with_paths(program, change)


def _depends_on_data(statement: Statement) -> bool:
    return any(
        isinstance(s, While) or (isinstance(s, Loop) and bool(loads(s.start) or loads(s.stop)))
        for s in walk([statement])
    )
