"""Remove what has no effect."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from autotune.ir.expr import can_fail
from autotune.ir.nodes import Assign, If, Loop, Program, Statement
from autotune.ir.tree import map_statements, read_names, touched_names


def without_dead_code(program: Program) -> Program:
    """Drop stores that nobody reads, and the loops and locals that this leaves empty."""
    body, before = program.body, None
    while body != before:
        needed = read_names(body) | program.visible
        body, before = map_statements(body, partial(_if_needed, needed)), body
    used = touched_names(body) | program.visible
    return replace(program, body=body, locals=tuple(c for c in program.locals if c.name in used))


def _if_needed(needed: frozenset[str], statement: Statement) -> list[Statement]:
    match statement:
        case Assign(target, value) if target.array not in needed:
            return [statement] if can_fail(target) or can_fail(value) else []
        case Assign(target, value, None) if target == value and not can_fail(value):
            return []
        case If(condition, (), ()) if not can_fail(condition):
            return []
        case Loop(_, start, stop, ()) if not can_fail(start) and not can_fail(stop):
            return []
        case Loop():
            used = touched_names(statement.body)
            return [replace(statement, locals=tuple(c for c in statement.locals if c.name in used))]
    return [statement]
