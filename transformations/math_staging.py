from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from autotune.ir.expr import (
    MATH_FUNCTIONS,
    Expr,
    Op,
    can_fail,
    loads,
    rewrite,
    symbols,
)
from autotune.ir.kernels import launch_of
from autotune.ir.nodes import Assign, Body, Loop, Program
from autotune.ir.operators import OPERATORS
from autotune.ir.tree import with_local, written_names
from autotune.transformations.bands import require_unused, serial_loop
from autotune.transformations.base import LoopName, Transformation, require
from autotune.transformations.buffers import Buffer


@dataclass(frozen=True)
class MathStaging(Transformation):
    """Give each call of `exp` and its like a loop of its own, which fills a buffer.

    The calls of one short loop overlap in the processor, while a chain of them has to wait for each.

    Example on `softplus`: LoopTiling(("i",), (4,)), MathStaging("i.i")
    """

    loop: LoopName

    def apply(self, program: Program) -> Program:
        loop, path = serial_loop(program, self.loop)
        require(not launch_of(path), f"loop `{loop.name}` is inside a GPU kernel")
        calls = library_calls(loop)
        require(calls, f"loop `{loop.name}` has no call of a math function that can be made ahead")
        stages: Body = ()
        buffers: list[Buffer] = []
        cells: dict[Expr, Expr] = {}

        def staged(expr: Expr) -> Expr:
            return rewrite(expr, lambda e: cells.get(e, e))

        for call in calls:
            name = f"{loop.name}.stage{len(buffers)}"
            buffers.append(
                buffer := Buffer.over(program, name, call.dtype, {loop.name}, path, (loop,))
            )
            value = staged(call)
            store = Assign(buffer.cell_in("fill"), buffer.moved(value, "fill"))
            stages += buffer.where_used("fill").around((store,))
            cells[value] = buffer.cell
        require_unused(program, [buffer.container.name for buffer in buffers])
        body = tuple(
            replace(s, value=staged(s.value)) if isinstance(s, Assign) else s for s in loop.body
        )
        return with_local(
            program, loop, (*stages, replace(loop, body=body)), *(b.container for b in buffers)
        )


def library_calls(loop: Loop) -> list[Expr]:
    """Those that every iteration makes, of values that the loop does not change. Inner ones come first."""
    changing = written_names(loop.body) | {container.name for container in loop.locals}

    def calls_in(expr: Expr) -> Iterator[Expr]:
        if isinstance(expr, Op) and expr.op not in ("select", "and", "or"):
            for operand in expr.args:
                yield from calls_in(operand)
            is_fixed = changing.isdisjoint(load.array for load in loads(expr)) and not can_fail(
                expr
            )
            is_call = expr.op in (*MATH_FUNCTIONS, "pow") and OPERATORS[expr.op].vector_form
            if is_call and is_fixed and loop.name in symbols(expr):
                yield expr

    values = (statement.value for statement in loop.body if isinstance(statement, Assign))
    return list(dict.fromkeys(call for value in values for call in calls_in(value)))
