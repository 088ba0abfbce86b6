from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import takewhile

from autotune.ir.expr import Const, Expr, Load, Sym, op
from autotune.ir.nodes import Barrier, Body, Loop, Program, Statement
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
from autotune.transformations.base import LoopName, Transformation, require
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
        loop, path = serial_loop(program, self.loop)
        kernel = enclosing_kernel(loop.name, path)
        copies = tuple(takewhile(is_staging_copy, loop.body))
        work = loop.body[len(copies) :]
        require(copies and work[:1] == work[-1:] == (Barrier(),), f"`{loop.name}` stages no tiles")
        fetches, stores = copies[::2], copies[1::2]
        tiles, held = written_names(stores), written_names(fetches)

        def for_iteration(body: Body, index: Expr) -> Body:
            half = simplify(op("mod", index, 2))
            body = substitute_in(body, {loop.name: index})
            return replace_loads(
                body, lambda x: Load(x.array, (half, *x.args), x.dtype) if x.array in tiles else x
            )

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
        launch, _ = find_launch(program, kernel.name)
        doubled = (
            replace(c, shape=(Const(2), *c.shape)) if c.name in tiles else c for c in launch.locals
        )
        return with_replaced(program, launch, replace(launch, locals=tuple(doubled)))


def _renamed(body: Body) -> Body:
    """A second copy of loops needs names of its own."""

    def rename(statement: Statement) -> list[Statement]:
        if isinstance(statement, Loop):
            return [replace(statement, name=f"{statement.name}.first")]
        return [statement]

    indices = {loop.name: Sym(f"{loop.name}.first") for loop in find_all(body, Loop)}
    return map_statements(substitute_in(body, indices), rename)
