"""The nodes of Python's syntax that say more about the C which they came from."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

from autotune.frontends.core.syntax.control_flow import live_before, read_names
from autotune.frontends.core.syntax.expressions import Apply


class Zero(Apply):
    """The constant 0, which is also the null pointer."""


class CallWithArrays(Apply):
    """A call of a helper that gets pointers, and so may have effects."""


class Advance(ast.Assign):
    """May move a pointer along its array, or an integer along with a loop's counter."""


class Bounds(ast.Assign):
    """Saves the range of a counted loop, whose body must not change what this reads."""


class Copy(ast.Assign):
    """Assigns one member in the copy of a whole struct."""


class Leave(ast.stmt):
    """Jumps forward to a label. `jumps.arriving_at` replaces it."""

    def __init__(self, label: str) -> None:
        super().__init__()
        self.label = label


def read(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def target_of(assignment: ast.Assign) -> str:
    (target,) = assignment.targets
    assert isinstance(target, ast.Name)
    return target.id


def nodes_in(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (node for root in roots for node in ast.walk(root))


def advanced_pointers(body: Sequence[ast.stmt]) -> set[str]:
    """The pointers that one iteration of a loop moves for the next."""
    moved = {target_of(node) for node in nodes_in(body) if isinstance(node, Advance)}
    return moved and moved & live_before(body, set())


def drop_unread_copies(body: Sequence[ast.stmt], kept: set[str]) -> None:
    """The caller of a function that copies a struct need only give the members that matter."""
    copies = [node for node in nodes_in(body) if isinstance(node, Copy)]
    while True:
        needed = read_names(body) | kept
        if not (unread := [copy for copy in copies if target_of(copy) not in needed]):
            return
        for copy in unread:
            copy.value = ast.Constant(0)
        copies = [copy for copy in copies if target_of(copy) in needed]
