"""Replaces forward jumps with branches: `goto`, `break` in a `switch`, and a helper's `return`."""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence

from autotune.frontends.c.nodes import Leave, nodes_in, read


def always_jumps(body: Sequence[ast.stmt]) -> bool:
    return any(
        isinstance(s, Leave | ast.Break | ast.Continue | ast.Return)
        or (isinstance(s, ast.If) and always_jumps(s.body) and always_jumps(s.orelse))
        for s in body
    )


def jumps_in_loop(body: Sequence[ast.stmt]) -> bool:
    """Whether the body of a loop has a `break` or a `continue` of that loop."""
    return any(
        isinstance(s, ast.Break | ast.Continue)
        or (isinstance(s, ast.If) and jumps_in_loop(s.body + s.orelse))
        for s in body
    )


def arriving_at(label: str, body: list[ast.stmt]) -> list[ast.stmt]:
    """Rewrite statements so that a jump to the label skips the rest of them.

    The label is also the name of a flag, which says that the jump was taken.
    """
    if not _leaves(label, body):
        return body
    return [_set(label, False, body[0]), *_rewritten(label, body, in_loop=False)]


def _leaves(label: str, body: Sequence[ast.stmt]) -> bool:
    return any(isinstance(node, Leave) and node.label == label for node in nodes_in(body))


def _set(label: str, value: bool, origin: ast.stmt) -> ast.stmt:
    return ast.copy_location(
        ast.Assign([ast.Name(label, ast.Store())], ast.Constant(value)), origin
    )


def _rewritten(label: str, body: Sequence[ast.stmt], in_loop: bool) -> list[ast.stmt]:
    done: list[ast.stmt] = []
    for position, statement in enumerate(body):
        if not _leaves(label, [statement]):
            done.append(statement)
            continue
        stop: list[ast.stmt] = [ast.copy_location(ast.Break(), statement)]
        if isinstance(statement, Leave):
            return [*done, _set(label, True, statement), *stop * in_loop]
        assert isinstance(statement, ast.If | ast.For | ast.While)
        new, rest = copy.copy(statement), list(body[position + 1 :])
        is_branch = isinstance(new, ast.If)
        # Move the rest into the arm that does not jump, so that it needs no flag.
        if is_branch and always_jumps(new.body):
            new.orelse, rest = new.orelse + rest, []
        elif is_branch and always_jumps(new.orelse):
            new.body, rest = new.body + rest, []
        new.body = _rewritten(label, new.body, in_loop or not is_branch)
        new.orelse = _rewritten(label, new.orelse, in_loop)
        done.append(new)
        rest = _rewritten(label, rest, in_loop)
        if in_loop and is_branch:
            return done + rest
        if in_loop or rest:
            done.append(ast.copy_location(ast.If(read(label), stop * in_loop, rest), statement))
        break
    return done
