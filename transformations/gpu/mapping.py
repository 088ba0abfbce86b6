"""Spreading a loop over blocks and threads: what offloading and nested mapping share."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from autotune.ir.dependences import Kind, classify
from autotune.ir.dtypes import itemsize
from autotune.ir.errors import IllegalScheduleError, unknown
from autotune.ir.expr import ZERO, Const, Sym, can_fail, op
from autotune.ir.footprints import touched_rows, transfers_around
from autotune.ir.kernels import launch_of
from autotune.ir.linear import interval
from autotune.ir.nodes import (
    AXES,
    Assign,
    Body,
    Launch,
    LibraryCall,
    Loop,
    Mode,
    Program,
    Statement,
    Storage,
)
from autotune.ir.simplify import simplify
from autotune.ir.tree import (
    Path,
    exact_ranges,
    find_all,
    guarded,
    local_names,
    map_statements,
    ranges_at,
    simplified,
    size_ranges,
    substitute_in,
    touched_names,
    walk,
    walk_paths,
    written_names,
)
from autotune.transformations.base import require, require_between

_MOST_STACK_BYTES = 16 * 1024


def spread(program: Program, loop: Loop, path: Path, dimension: str, block_size: int) -> Loop:
    """The loop as `i.b` over blocks and `i.t` over the threads of one."""
    if dimension not in AXES:
        raise IllegalScheduleError(unknown("dimension", dimension, AXES))
    require_between(block_size, 1, 1024, "the block size")
    problem = f"loop `{loop.name}` cannot be spread over the GPU"
    require(not can_fail(loop.start) and not can_fail(loop.stop), f"{problem}: its bounds may fail")
    verdict = classify(program, loop, path)
    require(verdict.kind is not Kind.FOR, f"{problem}: {verdict.reason}")
    launch = launch_of(path)
    private = local_names([launch]) if launch else set()
    block, thread = Sym(f"{loop.name}.b"), Sym(f"{loop.name}.t")
    index = simplify(op("add", loop.start, op("add", op("mul", block_size, block), thread)))
    body = substitute_in(
        with_atomics(loop.body, verdict.accumulators - private), {loop.name: index}
    )
    body = guarded([op("lt", index, loop.stop)] if block_size > 1 else [], body)
    threads = Loop(
        thread.name,
        ZERO,
        Const(block_size),
        body,
        loop.locals,
        Mode.GPU_THREADS,
        block_size,
        dimension,
    )
    count = op("floordiv", op("add", op("sub", loop.stop, loop.start), block_size - 1), block_size)
    blocks = Loop(block.name, ZERO, count, (threads,), mode=Mode.GPU_BLOCKS, axis=dimension)
    (result,) = simplified((blocks,), ranges_at(path, size_ranges(program)))
    assert isinstance(result, Loop)
    return result


def with_atomics(body: Body, accumulators: Collection[str]) -> Body:
    def marked(statement: Statement) -> list[Statement]:
        match statement:
            case Assign(target, _, str()) if target.array in accumulators:
                require(
                    itemsize(target.dtype) >= 4,
                    f"`{target.array}` is {target.dtype}, and atomics need 32 or 64 bits",
                )
                return [replace(statement, atomic=True)]
        return [statement]

    return map_statements(body, marked)


def on_device(program: Program, name: str, body: Body, path: Path) -> Launch:
    """A launch of host statements. The host's scalars that it only reads are passed by value."""
    for call in find_all(body, LibraryCall):
        raise IllegalScheduleError(f"it calls `{call.function.call}`, which no GPU thread can")
    require(not launch_of(path), "it is inside a GPU kernel already")
    require(not find_all(body, Launch), "part of it is on the device already")
    for loop in (s for s in (*path, *walk(body)) if isinstance(s, Loop)):
        require(loop.mode not in (Mode.THREADS, Mode.VECTOR), f"`{loop.name}` is CPU-parallel")
    private = local_names(body)
    for local in (program.containers[name] for name in sorted(private)):
        size = interval(local.elements, exact_ranges(program))
        require(
            size[0] == size[1] and size[1] * itemsize(local.dtype) <= _MOST_STACK_BYTES,
            f"`{local.name}` is too large for a thread's stack",
        )
    used, by_address = touched_names(body) - private, written_names(body) | program.resident
    buffers = [
        container.name
        for container in program.containers.values()
        if container.name in used and (container.shape or container.name in by_address)
    ]
    return Launch(name, body, tuple(touched_rows(program, body, array) for array in buffers))


def with_transfers(program: Program, launch: Launch, path: Path) -> Body:
    """The launch with device buffers of its own for the arrays that live on the host."""
    hosted = [r for r in launch.regions if program.containers[r.array].storage is Storage.HOST]
    before, after = transfers_around(program, launch.body, hosted, path)
    return (*before, launch, *after)


def find_launch(program: Program, name: str) -> tuple[Launch, Path]:
    for statement, path in walk_paths(program.body):
        if isinstance(statement, Launch) and statement.name == name:
            return statement, path
    known = [launch.name for launch in find_all(program.body, Launch)]
    raise IllegalScheduleError(unknown("kernel", name, known))


def enclosing_kernel(name: str, path: Path) -> Launch:
    launch = launch_of(path)
    if launch is None or launch.is_opaque:
        raise IllegalScheduleError(f"loop `{name}` is not inside a GPU kernel")
    return launch
