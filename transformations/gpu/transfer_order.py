"""Dependences do not see copies to and from a device, so no step may move code across one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from autotune.ir.immutable import remembered
from autotune.ir.nodes import Body, If, Launch, Loop, Program, Statement, Transfer, While, children
from autotune.ir.tree import map_statements
from autotune.transformations.base import require


def require_transfers_kept(before: Program, after: Program) -> None:
    """The copies and what encloses them must stay. One stretch of host code between may change."""
    if not any(map(_holds_transfer, before.body)):
        return
    old, new = (list(_stretches(map_statements(p.body, _opaque))) for p in (before, after))
    changed = [pair for pair in zip(old, new, strict=False) if pair[0] != pair[1]]
    require(
        len(old) == len(new)
        and len(changed) <= 1
        and all(isinstance(part, tuple) for pair in changed for part in pair),
        "it would move code across a copy to or from the device: place the transfers last",
    )


@remembered
def _holds_transfer(statement: Statement) -> bool:
    return isinstance(statement, Transfer) or any(map(_holds_transfer, children(statement)))


def _opaque(statement: Statement) -> list[Statement]:
    return [replace(statement, body=(), locals=()) if isinstance(statement, Launch) else statement]


def _stretches(body: Body) -> Iterator[Body | Statement | None]:
    """Stretches without copies, and between them copies, heads of blocks, and None for their ends."""
    for holds, statements in groupby(body, _holds_transfer):
        if not holds:
            yield tuple(statements)
            continue
        for statement in statements:
            if isinstance(statement, If):
                yield replace(statement, body=(), orelse=())
                yield from (*_stretches(statement.body), None, *_stretches(statement.orelse), None)
            elif isinstance(statement, Loop | While):
                yield from (replace(statement, body=()), *_stretches(statement.body), None)
            else:
                yield statement
