"""Describe a loop or an array by what it does in its nest, without any name of the user's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

from autotune.ir.dependences import accesses
from autotune.ir.expr import symbols
from autotune.ir.nodes import Body, If, Loop, Program, While, children
from autotune.ir.tree import find_all
from autotune.transformations.made import Made


class Roles:
    """A loop that a step made has the role of its source and its own: `nest 1 reduction inner`."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._made: dict[str, str] = {}

    def of(self, name: str) -> str:
        return self._made.get(name) or _original_roles(self._program).get(name, name)

    def is_original(self, name: str) -> bool:
        return name in _original_roles(self._program)

    def note(self, made: Made) -> None:
        roles = [f"{self.of(new.source)} {new.role}".strip() for new in made.elements]
        self._made.update(zip(made.all(), _numbered(roles), strict=True))


def outermost(body: Body) -> Iterator[Loop]:
    for statement in body:
        if isinstance(statement, Loop):
            yield statement
        elif isinstance(statement, If | While):
            yield from outermost(children(statement))


@lru_cache(maxsize=64)
def _original_roles(program: Program) -> dict[str, str]:
    roles = {name: f"array {n}" for n, name in enumerate(program.containers, start=1)}
    for number, nest in enumerate(outermost(program.body), start=1):
        loops = find_all([nest], Loop)
        own = _numbered(f"nest {number} {_role(loop, list(program.containers))}" for loop in loops)
        roles.update(zip((loop.name for loop in loops), own, strict=True))
    return roles


def _role(loop: Loop, arrays: list[str]) -> str:
    found = accesses(loop.body)
    stores = [a.load for a in found if a.writes and loop.name in symbols(a.load)]
    if not stores:
        return "reduction" if all(a.combine for a in found if a.writes) else "repetition"
    if any(loop.name in symbols(store.args[-1]) for store in stores):
        return "contiguous"
    reused = (a.load.array for a in found if a.load.args and loop.name not in symbols(a.load))
    return next((f"reuse of array {arrays.index(name) + 1}" for name in reused), "strided")


def _numbered(roles: Iterable[str]) -> Iterator[str]:
    """Tell equal roles apart by their order."""
    counts = Counter[str]()
    for role in roles:
        counts[role] += 1
        yield role if counts[role] == 1 else f"{role} #{counts[role]}"
