"""The loops and kernels that a step made, so that a rule can find them without knowing their names."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Role(StrEnum):
    """What a new loop is to the loop that it was made from."""

    OUTER = "outer"
    INNER = "inner"
    COLLAPSED = "collapsed"
    PIECE = "piece"
    WAVEFRONT = "wavefront"
    COPY = "copy"
    KERNEL = "kernel"
    THREADS = "threads"
    OTHER = "new"


@dataclass(frozen=True)
class NewElement:
    """A loop or a GPU kernel. `source` is the loop that it was made from, if there is one."""

    name: str
    role: Role
    source: str


@dataclass(frozen=True)
class Made:
    elements: tuple[NewElement, ...] = ()

    def all(self, role: Role | None = None) -> list[str]:
        return [element.name for element in self.elements if role in (None, element.role)]

    def one(self, role: Role, source: str | None = None) -> str:
        for element in self.elements:
            if element.role is role and source in (None, element.source):
                return element.name
        raise LookupError(f"the steps made no {role} loop{f' of `{source}`' if source else ''}")

    def outer(self, loop: str) -> str:
        """The loop over the tiles of `loop`, or over the threads that share it."""
        return self.one(Role.OUTER, loop)

    def inner(self, loop: str) -> str:
        """The loop within one tile of `loop`, or over the items of one thread."""
        return self.one(Role.INNER, loop)

    def threads(self, loop: str) -> str:
        """The loop over the threads of a block, once `loop` is spread over the GPU."""
        return self.one(Role.THREADS, loop)

    @property
    def kernel(self) -> str:
        return self.one(Role.KERNEL)
