"""Remove what has no effect."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import partial

from autotune.ir.expr import can_fail
from autotune.ir.nodes import Assign, Body, If, Loop, Program, Statement
from autotune.ir.tree import map_statements, own_reads, touched_names, walk


def without_dead_code(program: Program) -> Program:
    """Drop stores that nobody reads, and the loops and locals that this leaves empty."""
    body, before = program.body, None
    while body != before:
        needed = _needed(body, program.visible)
        body, before = map_statements(body, partial(_if_needed, needed)), body
    used = touched_names(body) | program.visible
    return replace(program, body=body, locals=tuple(c for c in program.locals if c.name in used))


def _needed(body: Body, visible: set[str]) -> frozenset[str]:
    """The containers that a result, a branch or a check depends on, ignoring self-dependences."""
    sources: dict[str, set[str]] = defaultdict(set)
    pending = list(visible)
    for statement in walk(body):
        read = [load.array for load in own_reads(statement)]
        if isinstance(statement, Assign) and not (
            can_fail(statement.target) or can_fail(statement.value)
        ):
            sources[statement.target.array].update(read)
        else:
            pending += read
            if isinstance(statement, Assign) and statement.combine:
                pending.append(statement.target.array)
    needed: set[str] = set()
    while pending:
        needed.add(name := pending.pop())
        pending += sources.pop(name, ())
    return frozenset(needed)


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
