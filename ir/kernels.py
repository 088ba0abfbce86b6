"""Facts about a GPU kernel: its geometry, and what differs between the threads of a block."""

from __future__ import annotations

import math
from collections.abc import Iterable

from autotune.ir.dtypes import itemsize
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import Const, Expr, can_fail, loads, symbols
from autotune.ir.limits import WIDEST_BYTES
from autotune.ir.nodes import (
    AXES,
    AllReduce,
    Assign,
    Barrier,
    Container,
    If,
    Launch,
    LibraryCall,
    Loop,
    Mode,
    Program,
    Statement,
    Storage,
    While,
)
from autotune.ir.simplify import evaluate
from autotune.ir.tree import Path, find_all, local_names, own_expressions, walk, walk_paths


def launch_of(path: Path) -> Launch | None:
    return next((step for step in path if isinstance(step, Launch)), None)


def mapped(statements: Iterable[Statement], *modes: Mode) -> list[Loop]:
    return [s for s in statements if isinstance(s, Loop) and s.mode in modes]


def block_shape(launch: Launch) -> tuple[int, ...]:
    shape: dict[str, Loop] = {}
    for loop in mapped(walk(launch.body), Mode.GPU_THREADS):
        first = shape.setdefault(loop.axis, loop)
        if first.width != loop.width:
            raise IllegalScheduleError(
                f"loops `{first.name}` and `{loop.name}` share dimension {loop.axis.upper()} "
                f"but ask for blocks of {first.width} and {loop.width}"
            )
    return tuple(shape[axis].width if axis in shape else 1 for axis in AXES)


def host_reads(launch: Launch) -> set[str]:
    """The containers that the host reads to compute the grid or a library call's scalar."""
    values = [loop.stop for loop in mapped(walk(launch.body), Mode.GPU_BLOCKS)]
    values += [launch.routine.scalar] if launch.routine else []
    values += [e for call in find_all(launch.body, LibraryCall) for e in call.values + call.extents]
    return {load.array for value in values for load in loads(value)}


def shared_bytes(launch: Launch, warp: int) -> int:
    warps = math.ceil(math.prod(block_shape(launch)) / warp)
    scratch = 8 * warps * len(find_all(launch.body, AllReduce))
    return scratch + sum(tile_bytes(launch).values())


def tile_bytes(launch: Launch) -> dict[str, int]:
    """The room of each array in shared memory. The next one starts aligned."""
    tiles = (c for c in launch.locals if c.storage is Storage.SHARED)
    sizes = {c.name: evaluate(c.elements, {}) * itemsize(c.dtype) for c in tiles}
    return {name: size + -size % WIDEST_BYTES for name, size in sizes.items()}


def has_whole_turns(loop: Loop) -> bool:
    """Whether every thread runs the same number of a loop's iterations."""
    return (
        loop.start == Const(0) and isinstance(loop.stop, Const) and not loop.stop.value % loop.width
    )


def memory_of(program: Program, launch: Launch) -> dict[str, Container]:
    """What a kernel reaches in the device's memory and in shared memory."""
    names = (*(region.array for region in launch.regions), *tile_bytes(launch))
    return {name: program.containers[name] for name in names}


def registers(launch: Launch) -> set[str]:
    """The containers that are private to each thread."""
    return local_names([launch]) - {c.name for c in launch.locals if c.storage is Storage.SHARED}


def synchronises(body: Iterable[Statement]) -> bool:
    return any(isinstance(statement, Barrier | AllReduce) for statement in walk(body))


def is_index_guard(statement: Statement) -> bool:
    """Whether this is an `if` without `else` on indices and sizes alone, like a bounds check."""
    if not isinstance(statement, If) or statement.orelse:
        return False
    return not loads(statement.condition) and not can_fail(statement.condition)


def differs(expr: Expr, varying: set[str]) -> bool:
    return not varying.isdisjoint(symbols(expr) | {load.array for load in loads(expr)})


def diverges(step: Statement, varying: set[str]) -> bool:
    """Whether the threads of a block may run this statement's body a different number of times."""
    if isinstance(step, Loop) and step.mode in (Mode.GPU_THREADS, Mode.GPU_TEAM):
        return not has_whole_turns(step)
    controls = isinstance(step, Loop | If | While)
    return controls and any(differs(expr, varying) for expr in own_expressions(step))


def varying_names(launch: Launch, despite_guards: bool = False) -> set[str]:
    """The indices and containers whose values may differ between the threads of a block."""
    spread = mapped(walk(launch.body), Mode.GPU_THREADS, Mode.GPU_TEAM)
    varying = {loop.name for loop in spread if loop.width > 1}
    private = registers(launch)
    while True:
        before = len(varying)
        for statement, path in walk_paths(launch.body):
            if isinstance(statement, Loop) and differs(statement.start, varying):
                varying.add(statement.name)
            elif isinstance(statement, AllReduce) and statement.prefix:
                varying.add(statement.prefix.array)
            elif isinstance(statement, Assign):
                control = [s for s in path if not (despite_guards and is_index_guard(s))]
                if (
                    statement.target.array not in private
                    or any(differs(expr, varying) for expr in own_expressions(statement))
                    or any(diverges(step, varying) for step in control)
                ):
                    varying.add(statement.target.array)
        if len(varying) == before:
            return varying
