"""The row of statements that a statement stands in."""

from __future__ import annotations

from dataclasses import replace

from autotune.ir.nodes import Body, Program
from autotune.ir.tree import Path, map_bodies
from autotune.ir.work import statement_count


def siblings(program: Program, path: Path) -> Body:
    return path[-1].body if path else program.body


def with_siblings(program: Program, old: Body, new: Body) -> Program:
    """Replace the body `old`, found by identity, with `new`."""
    inside = sum(map(statement_count, old))

    def visit(body: Body) -> Body:
        if body is old:
            return new
        return tuple(map_bodies(s, visit) if statement_count(s) > inside else s for s in body)

    return replace(program, body=visit(program.body))
