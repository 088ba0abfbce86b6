"""The loops and kernels that a step made, so that a rule can find them without knowing their names."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Role(StrEnum):
    """The roles that the built-in rules ask for. A step may give its loops any other word too."""

    OUTER = "outer"
    INNER = "inner"
    COLLAPSED = "collapsed"
    PART = "part"
    WAVEFRONT = "wavefront"
    COPY = "copy"
    KERNEL = "kernel"
    BLOCKS = "blocks"
    THREADS = "threads"
    OTHER = "new"


@dataclass(frozen=True)
class NewElement:
    """A loop or a GPU kernel that a step made, and the `role` that it has for its `source` loop."""

    name: str
    role: str
    source: str


@dataclass(frozen=True)
class Made:
    """What `Draft.add` returns: the loops and GPU kernels that its steps made."""

    elements: tuple[NewElement, ...] = ()

    def all(self, role: str | None = None) -> list[str]:
        """The names of all, or of those with one role, in the order in which the steps list them."""
        return [element.name for element in self.elements if role in (None, element.role)]

    def one(self, role: str, source: str | None = None) -> str:
        """The name of the one with that role and source. Raises `LookupError` unless it is unique."""
        found = [e.name for e in self.elements if e.role == role and source in (None, e.source)]
        if len(found) != 1:
            of = f" of `{source}`" if source else ""
            raise LookupError(f"the steps made {len(found)} `{role}` loops{of}, not one")
        return found[0]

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
        """The GPU kernel or library call."""
        return self.one(Role.KERNEL)
