"""Passes that decide when memory is allocated, and where."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from autotune.ir.dtypes import itemsize
from autotune.ir.expr import Const
from autotune.ir.footprints import transfers_around
from autotune.ir.kernels import launch_of, mapped
from autotune.ir.nodes import (
    Container,
    HeapAlloc,
    HeapFree,
    Launch,
    Loop,
    Mode,
    Program,
    Statement,
    Transfer,
)
from autotune.ir.tree import Path, map_with_paths, touched_names, walk, walk_paths
from autotune.targets.machine import Target

_MOST_STACK_BYTES = 16 * 1024


def list_own_transfers(program: Program, target: Target) -> Program:
    """Work out the copies round each library call that does its own."""

    def change(launch: Statement, path: Path) -> Statement:
        if not isinstance(launch, Launch) or not launch.own_transfers:
            return launch
        before, after = transfers_around(program, launch.body, launch.regions, ())
        return replace(launch, before=before, after=after)

    return map_with_paths(program, change)


def use_heap(program: Program, target: Target) -> Program:
    """Put the host's large locals on the heap, from the first statement that needs them to the last."""

    def change(loop: Statement, path: Path) -> Statement:
        if not isinstance(loop, Loop) or launch_of(path):
            return loop
        partials = (replace(p, copy=_placed(p.copy)) for p in loop.partial_results)
        private = tuple(map(_placed, loop.locals))
        return replace(loop, locals=private, partial_results=tuple(partials))

    program = map_with_paths(program, change)
    # The caller allocates the results and, where there is a device, the program's other arrays too.
    if not uses_device(program) and not program.resident:
        placed = (c if c.name in program.results else _placed(c) for c in program.locals)
        program = replace(program, locals=tuple(placed))
    temporaries = [c.name for c in program.locals if c.on_heap]
    used = [touched_names((statement,)) for statement in program.body]
    last = {name: position for position, names in enumerate(used) for name in names}
    first = {name: position for position, names in [*enumerate(used)][::-1] for name in names}
    body: list[Statement] = []
    for position, statement in enumerate(program.body):
        own = [c.name for c in heap_locals([statement])]
        here = [name for name in temporaries if name in used[position]]
        new = [name for name in here if first[name] == position]
        done = [name for name in here if last[name] == position]
        body += (*map(HeapAlloc, new + own), statement, *map(HeapFree, own + done))
    return replace(program, body=tuple(body))


def uses_device(program: Program) -> bool:
    return any(isinstance(statement, Launch | Transfer) for statement in walk(program.body))


def heap_locals(body: Iterable[Statement]) -> list[Container]:
    """Those of the body's loops, which all iterations share. Threads allocate their own."""
    loops = (s for s, path in walk_paths(body) if not mapped([*path, s], Mode.THREADS))
    private = (c for loop in loops if isinstance(loop, Loop) for c in loop.locals)
    return list(dict.fromkeys(c for c in private if c.on_heap))


def _placed(container: Container) -> Container:
    size = container.elements
    fits = (
        isinstance(size, Const) and 0 < size.value * itemsize(container.dtype) <= _MOST_STACK_BYTES
    )
    return replace(container, on_heap=not fits)
