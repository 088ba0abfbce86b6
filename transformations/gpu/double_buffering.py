from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

from autotune.ir.expr import Const, Expr, Load, Sym, op
from autotune.ir.kernels import mapped
from autotune.ir.nodes import Assign, AwaitCopies, Barrier, Body, Loop, Mode, Program, Statement
from autotune.ir.simplify import simplify
from autotune.ir.tree import (
    find_all,
    guarded,
    map_statements,
    replace_loads,
    substitute_in,
    with_local,
    with_replaced,
    written_names,
)
from autotune.transformations.bands import serial_loop
from autotune.transformations.base import LoopName, Transformation, require, require_between
from autotune.transformations.gpu.mapping import enclosing_kernel, find_launch
from autotune.transformations.gpu.staging import is_staging_copy


@dataclass(frozen=True)
class DoubleBuffering(Transformation):
    """Fetch the next iteration's tiles while this one computes, with one barrier in place of two.

    Example on `row_sums`: GpuOffload("i.2"), LoopTiling(("j",), (2,)),
    SharedMemoryStaging("j.o", "A"), DoubleBuffering("j.o")
    """

    loop: LoopName

    def apply(self, program: Program) -> Program:
        loop, kernel, fetches, stores, work = _staged(program, self.loop)
        tiles, held = written_names(stores), written_names(fetches)
        for_iteration = partial(_for_iteration, loop, tiles, 2)
        following = op("add", Sym(loop.name), 1)
        more = [op("lt", following, loop.stop)]
        body = (
            *guarded(more, for_iteration(fetches, following)),
            *for_iteration(work[1:-1], Sym(loop.name)),
            *guarded(more, for_iteration(stores, following)),
            Barrier(),
        )
        kept = tuple(c for c in loop.locals if c.name not in held)
        first = _renamed(for_iteration(fetches + stores, loop.start))
        pipeline = (*first, Barrier(), replace(loop, body=body, locals=kept))
        program = with_local(program, loop, pipeline, *(c for c in loop.locals if c.name in held))
        return _with_slots(program, kernel, tiles, 2)


@dataclass(frozen=True)
class AsyncPipelining(Transformation):
    """Copy the tiles of the next `stages - 1` iterations in the background, past the registers.

    It needs sm_80 or later.

    Example on `row_sums`: GpuOffload("i.2"), LoopTiling(("j",), (2,)),
    SharedMemoryStaging("j.o", "A"), AsyncPipelining("j.o", 2)
    """

    loop: LoopName
    stages: int

    def apply(self, program: Program) -> Program:
        require_between(self.stages, 2, 8, "the number of stages")
        loop, kernel, fetches, stores, work = _staged(program, self.loop)
        tiles, held, ahead = written_names(stores), written_names(fetches), self.stages - 1
        copies = tuple(map(_direct_copy, fetches, stores))
        for_iteration = partial(_for_iteration, loop, tiles, self.stages)

        def started(index: Expr) -> Body:
            return guarded([simplify(op("lt", index, loop.stop))], for_iteration(copies, index))

        # Each iteration ends one group of copies, and so knows how many may still be under way.
        first: Body = ()
        for n in range(ahead):
            first += (AwaitCopies(ahead),) * bool(n)
            first += _renamed(started(simplify(op("add", loop.start, n))), f"first{n}")
        body = (
            AwaitCopies(ahead - 1),
            Barrier(),
            *started(op("add", Sym(loop.name), ahead)),
            *for_iteration(work[1:-1], Sym(loop.name)),
        )
        kept = tuple(c for c in loop.locals if c.name not in held)
        program = with_replaced(
            program, loop, *first, replace(loop, body=body, locals=kept), Barrier()
        )
        return _with_slots(program, kernel, tiles, self.stages)


def _staged(program: Program, name: str) -> tuple[Loop, str, Body, Body, Body]:
    """The loop, its kernel, the loops that fetch and store its tiles, and the rest of its body."""
    loop, path = serial_loop(program, name)
    kernel = enclosing_kernel(loop.name, path)
    copies = tuple(takewhile(is_staging_copy, loop.body))
    work = loop.body[len(copies) :]
    require(copies and work[:1] == work[-1:] == (Barrier(),), f"`{loop.name}` stages no tiles")
    require(
        len(mapped(copies, Mode.UNROLLED)) == len(copies), "a sliding tile cannot be fetched ahead"
    )
    return loop, kernel.name, copies[::2], copies[1::2], work


def _for_iteration(loop: Loop, tiles: frozenset[str], slots: int, body: Body, index: Expr) -> Body:
    slot = simplify(op("mod", index, slots))
    return replace_loads(
        substitute_in(body, {loop.name: index}),
        lambda x: Load(x.array, (slot, *x.args), x.dtype) if x.array in tiles else x,
    )


def _with_slots(program: Program, kernel: str, tiles: frozenset[str], slots: int) -> Program:
    launch, _ = find_launch(program, kernel)
    grown = (
        replace(c, shape=(Const(slots), *c.shape)) if c.name in tiles else c for c in launch.locals
    )
    return with_replaced(program, launch, replace(launch, locals=tuple(grown)))


def _direct_copy(fetch: Statement, store: Statement) -> Statement:
    """The fetch, with the tile's cells in place of the registers."""
    pairs = zip(find_all([store], Loop), find_all([fetch], Loop), strict=True)
    (stored,) = find_all(substitute_in((store,), {a.name: Sym(b.name) for a, b in pairs}), Assign)

    def direct(statement: Statement) -> list[Statement]:
        if not isinstance(statement, Assign):
            return [statement]
        return [Assign(stored.target, statement.value, is_async=isinstance(statement.value, Load))]

    return map_statements((fetch,), direct)[0]


def _renamed(body: Body, suffix: str = "first") -> Body:
    """A second copy of loops needs names of its own."""

    def rename(statement: Statement) -> list[Statement]:
        if isinstance(statement, Loop):
            return [replace(statement, name=f"{statement.name}.{suffix}")]
        return [statement]

    indices = {loop.name: Sym(f"{loop.name}.{suffix}") for loop in find_all(body, Loop)}
    return map_statements(substitute_in(body, indices), rename)
