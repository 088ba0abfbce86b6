"""Statements, containers and programs: an immutable structured dataflow tree."""

from __future__ import annotations

from enum import StrEnum
from functools import cached_property
from typing import TypeAlias

from autotune.ir.expr import ONE, Expr, Load, fold, node
from autotune.ir.simplify import simplify

AXES = ("x", "y", "z")


class Storage(StrEnum):
    """Where a container is at home. Host and device arrays can be mirrored on the other side."""

    HOST = "host"
    DEVICE = "device"
    SHARED = "shared"


class Mode(StrEnum):
    """How the iterations of a loop are run."""

    SERIAL = "serial"
    UNROLLED = "unrolled"
    VECTOR = "vector"
    THREADS = "threads"
    # In order, on the host. The launches of `width` iterations go to the device as one graph.
    GRAPH = "graph"
    GPU_BLOCKS = "gpu blocks"
    GPU_THREADS = "gpu threads"
    # Every thread of the block takes part, whatever the enclosing maps' conditions say.
    GPU_TEAM = "gpu team"

    @property
    def on_gpu(self) -> bool:
        return self in (Mode.GPU_BLOCKS, Mode.GPU_THREADS, Mode.GPU_TEAM)


@node
class Container:
    name: str
    dtype: str
    shape: tuple[Expr, ...] = ()
    storage: Storage = Storage.HOST

    def at(self, *subscripts: Expr) -> Load:
        return Load(self.name, subscripts, self.dtype)

    @property
    def elements(self) -> Expr:
        return simplify(fold("mul", self.shape or [ONE]))


@node
class Assign:
    """`target = value`, or with `combine` an update that may be reordered with its like."""

    target: Load
    value: Expr
    combine: str | None = None
    atomic: bool = False


@node
class Loop:
    """Runs `name` from `start` up to, not including, `stop`. Each iteration has its own `locals`.

    Whether it is a map, a reduction or sequential is proven, never stored: see `dependences`.
    `width` is the unroll factor, the lanes of a vector, the chunk of a thread or the block size.
    """

    name: str
    start: Expr
    stop: Expr
    body: Body
    locals: tuple[Container, ...] = ()
    mode: Mode = Mode.SERIAL
    width: int = 0
    axis: str = ""


@node
class If:
    condition: Expr
    body: Body
    orelse: Body = ()


@node
class While:
    condition: Expr
    body: Body


@node
class Barrier:
    """Every thread of the block waits here for the others."""


@node
class AllReduce:
    """Combine a register over the block's threads along X. Each of them gets the result."""

    target: Load
    combine: str


@node
class Region:
    """The rows `start` up to `stop` of an array. A scalar is one row."""

    array: str
    start: Expr
    stop: Expr


@node
class Alloc:
    """Allocate the device side of a host container."""

    array: str


@node
class Free:
    array: str


@node
class CopyIn:
    region: Region


@node
class CopyOut:
    region: Region


@node
class View:
    """A strided window on an array, counted in elements."""

    array: str
    offset: Expr
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]


@node
class Routine:
    """A library call: `memset`, `memcpy` or `matmul`. The first operand is the destination."""

    function: str
    operands: tuple[View, ...]
    scalar: Expr


@node
class Launch:
    """Work on the device, touching `regions`.

    With a `routine` the library does the work, and `body` only says what that means. Such a node
    may do its `own_transfers`, which no analysis can then see or remove. Blocks start in groups
    of `block_rows` rows of the grid, and `resident_blocks` should fit on one multiprocessor.
    """

    name: str
    body: Body
    regions: tuple[Region, ...]
    locals: tuple[Container, ...] = ()
    routine: Routine | None = None
    own_transfers: bool = False
    block_rows: int = 1
    resident_blocks: int = 1


Transfer: TypeAlias = Alloc | Free | CopyIn | CopyOut
Statement: TypeAlias = Assign | Loop | If | While | Barrier | AllReduce | Launch | Transfer
Body: TypeAlias = tuple[Statement, ...]


@node
class Program:
    """A kernel for one set of dtypes and ranks.

    `symbols` are the sizes that a call supplies, and the program is right for all of their values
    that meet the `assumptions`. `sizes` holds the values that a build will be specialised on.
    """

    name: str
    arguments: tuple[Container, ...]
    symbols: tuple[str, ...]
    body: Body
    locals: tuple[Container, ...] = ()
    results: tuple[str, ...] = ()
    assumptions: tuple[Expr, ...] = ()
    sizes: tuple[tuple[str, int], ...] = ()
    strict_fp: bool = False

    @cached_property
    def containers(self) -> dict[str, Container]:
        """Every container by name, those local to a loop included."""
        found = {c.name: c for c in self.arguments + self.locals}
        pending = list(reversed(self.body))
        while pending:
            statement = pending.pop()
            if isinstance(statement, Loop | Launch):
                found.update({c.name: c for c in statement.locals})
            pending.extend(reversed(children(statement)))
        return found

    @property
    def resident(self) -> frozenset[str]:
        """The arguments and results that live on the device."""
        return frozenset(
            c.name for c in self.arguments + self.locals if c.storage is Storage.DEVICE
        )

    @property
    def visible(self) -> set[str]:
        """The containers that the caller sees after the call."""
        return {c.name for c in self.arguments} | set(self.results)


def children(statement: Statement) -> Body:
    if isinstance(statement, If):
        return statement.body + statement.orelse
    return statement.body if isinstance(statement, Loop | While | Launch) else ()
