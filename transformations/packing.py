from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from autotune.ir.dependences import Part, context, meetings
from autotune.ir.expr import (
    FALSE,
    Const,
    Expr,
    Load,
    Op,
    Sym,
    can_fail,
    const,
    loads,
    op,
    symbols,
    with_args,
)
from autotune.ir.nodes import Assign, Body, Loop, Mode, Program
from autotune.ir.scanning import Nest
from autotune.ir.simplify import simplify
from autotune.ir.tree import (
    local_names,
    locate,
    loops_of,
    splice,
    substitute_in,
    walk_paths,
    with_replaced,
)
from autotune.transformations.bands import require_unused
from autotune.transformations.base import LoopName, Transformation, require
from autotune.transformations.buffers import Buffer
from autotune.transformations.made import NewElement, Role


@dataclass(frozen=True)
class Packing(Transformation):
    """At the top of `loop`, copy the operands that the inner loop `across` uses over and over.

    Each goes into a buffer `loop.pack` in the order of its use, already scaled or converted.

    Example on `matmul`: LoopInterchange(("j", "i", "k")), Packing("j", "i")
    """

    loop: LoopName
    across: LoopName

    def apply(self, program: Program) -> Program:
        loop, path = locate(program, self.loop)
        require(not loop.mode.on_gpu and loop.mode is not Mode.VECTOR, "only host loops pack")
        outer = (*path, loop)
        part = Part((), loop.body, ())
        found = meetings([part], [part], context(program, outer))
        changing = {meeting.first.load for meeting in found if not meeting.first.writes}
        private = local_names(loop.body)
        copies: Body = ()
        body = loop.body
        buffers: list[Buffer] = []
        for statement, inner in walk_paths(loop.body):
            indices = {step.name for step in loops_of(inner)}
            if not isinstance(statement, Assign) or self.across not in indices:
                continue
            cells: dict[Expr, Load] = {}
            for operand in dict.fromkeys(_invariant_parts(statement.value, self.across)):
                used = loads(operand)
                if symbols(operand) & indices and not any(
                    x in changing or x.array in private for x in used
                ):
                    name = f"{loop.name}.pack{len(buffers) or ''}"
                    buffers.append(
                        Buffer.over(program, name, operand.dtype, symbols(operand), outer, inner)
                    )
                    cells[operand] = buffers[-1].cell
                    copies += _copy(buffers[-1], operand)
            body = splice(
                body, statement, [replace(statement, value=_replaced(statement.value, cells))]
            )
        require(
            buffers, f"inside `{loop.name}`, loop `{self.across}` reuses nothing that is constant"
        )
        require_unused(program, [buffer.container.name for buffer in buffers])
        declared = loop.locals + tuple(buffer.container for buffer in buffers)
        return with_replaced(program, loop, replace(loop, body=copies + body, locals=declared))

    def roles(self, before: Program, after: Program) -> Iterator[NewElement]:
        old, new = (locate(program, self.loop)[0].body for program in (before, after))
        copies = (s for s in new[: len(new) - len(old)] if isinstance(s, Loop))
        return (NewElement(copy.name, Role.COPY, self.loop) for copy in copies)


def _invariant_parts(expr: Expr, index: str) -> Iterator[Expr]:
    """The largest parts that read arrays, are always evaluated and do not vary with the index."""
    if index not in symbols(expr) and not can_fail(expr):
        if any(load.args for load in loads(expr)):
            yield expr
    elif isinstance(expr, Op):
        for arg in expr.args[:1] if expr.op in ("and", "or", "select") else expr.args:
            yield from _invariant_parts(arg, index)


def _replaced(expr: Expr, cells: dict[Expr, Load]) -> Expr:
    return cells.get(expr) or with_args(expr, [_replaced(arg, cells) for arg in expr.args])


def _copy(buffer: Buffer, operand: Expr) -> Body:
    """Fill the buffer. Rows end in zeros: a padded tile then never computes on slow denormals."""
    nest = buffer.where_used("copy")
    cell = buffer.cell_in("copy")
    *outer, row = nest.loops
    body = Nest((row,), nest.conditions).around((Assign(cell, buffer.moved(operand, "copy")),))
    first, last = buffer.spans[-1]
    margins: dict[str, tuple[Expr, Expr]] = {
        "head": (Const(first), op("min", row.start, last + 1)),
        "tail": (op("max", row.stop, first), Const(last + 1)),
    }
    for side, (start, stop) in margins.items():
        name = f"{row.name}.{side}"
        zero = substitute_in((Assign(cell, const(0, cell.dtype)),), {row.name: Sym(name)})
        if simplify(op("lt", start, stop)) != FALSE:
            body += (Loop(name, simplify(start), simplify(stop), zero),)
    return Nest(tuple(outer), ()).around(body)
