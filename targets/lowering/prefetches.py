"""A register tile ends by updating memory. Asking for those lines first hides the wait for them."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise, product

from autotune.ir.dtypes import itemsize
from autotune.ir.expr import TRUE, Const, Expr, Load, Op, op
from autotune.ir.linear import is_affine
from autotune.ir.nodes import Assign, Body, If, Loop, Mode, Prefetch, Program, Statement
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import guarded, map_bodies, map_statements, touched_names
from autotune.targets.machine import Target

_LINE_BYTES = 64


def prefetch_tiles(program: Program, target: Target) -> Program:
    """Before a register tile's sum, prefetch the memory that its results will be added to."""

    def with_prefetches(body: Body) -> Body:
        result: Body = ()
        for statement, following in pairwise(body):
            condition: Expr = TRUE
            while isinstance(following, If) and following.body and is_affine(following.condition):
                # Go on with the version for whole tiles. A first update has the same cells as a later one.
                if not (
                    following.orelse
                    and isinstance(following.condition, Op)
                    and following.condition.op == "eq"
                ):
                    condition = op("and", condition, following.condition)
                following = following.body[0]
            cells = _wanted_after(statement, following)
            result += (*guarded([condition], tuple(map(Prefetch, cells))), statement)
        return result + body[-1:]

    body = map_statements(program.body, lambda s: [map_bodies(s, with_prefetches)])
    return replace(program, body=body)


def _wanted_after(first: Statement, rows: Statement) -> list[Load]:
    """An element of each cache line that a whole tile updates, after a loop that does not use them."""
    if not isinstance(first, Loop) or not isinstance(rows, Loop) or rows.mode is not Mode.UNROLLED:
        return []
    match rows:
        case Loop(
            row,
            Const(top),
            Const(bottom),
            [Loop(column, Const(left), Const(right), [Assign() as store], _, Mode.VECTOR)],
        ) if (
            store.target.args
            and all(map(is_affine, store.target.args))
            and store.target.array not in touched_names((first,))
        ):
            # A row need not start a line, so its last element may lie in one more.
            line = _LINE_BYTES // itemsize(store.target.dtype)
            columns = sorted({*range(int(left), int(right), line), int(right) - 1})
            places = product(range(int(top), int(bottom)), columns)
            cells = (substitute(store.target, {row: Const(r), column: Const(c)}) for r, c in places)
            return [cell for cell in map(simplify, cells) if isinstance(cell, Load)]
    return []
