"""Statements, containers and programs: an immutable structured dataflow tree."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, fields
from functools import cached_property
from itertools import chain
from typing import Any, TypeAlias

from autotune.ir.expr import ONE, Check, Expr, Load, fold
from autotune.ir.immutable import node, remembered
from autotune.ir.libraries import LibraryFunction
from autotune.ir.modes import Mode as Mode
from autotune.ir.modes import Storage as Storage
from autotune.ir.simplify import simplify
from autotune.ir.templates import Template

AXES = ("x", "y", "z")


@node
class Container:
    """An array, or a scalar if `shape` is empty. Lowering sets `on_heap` for large host locals."""

    name: str
    dtype: str
    shape: tuple[Expr, ...] = ()
    storage: Storage = Storage.HOST
    on_heap: bool = False

    def at(self, *subscripts: Expr) -> Load:
        return Load(self.name, subscripts, self.dtype)

    @property
    def elements(self) -> Expr:
        return simplify(fold("mul", self.shape or [ONE]))


@node
class Assign:
    """`target = value`, or with `combine` an update such as `+=`. Updates of one kind commute.

    `original_time` is each instance's position in the execution order before any reordering: see
    `autotune.ir.order`. It is empty for a statement that a transformation has added. One that
    `is_async` copies to shared memory in the background, until an `AwaitCopies` has waited for it.
    """

    target: Load
    value: Expr
    combine: str | None = None
    atomic: bool = False
    original_time: tuple[Expr, ...] = ()
    is_async: bool = False


@node
class LibraryCall:
    """A call of NumPy, SciPy or Python. It `reads` and `writes` whole containers, and takes `values`.

    Its subscripts are read from data, so analyses assume any element. `extents` has the shape in use
    of each of those containers in turn, which may be less than all of it.
    """

    function: LibraryFunction
    reads: tuple[Load, ...]
    writes: tuple[Load, ...]
    values: tuple[Expr, ...]
    extents: tuple[Expr, ...]
    original_time: tuple[Expr, ...] = ()


@node
class PartialResult:
    """Each CPU thread updates a `copy` of its own, and these are combined into `array` at the end."""

    array: str
    combine: str
    copy: Container


@node
class Loop:
    """Runs `name` from `start` up to, not including, `stop`. Each iteration has its own `locals`.

    Whether the loop is a map, a reduction or sequential is derived, never stored: see
    `dependences`. `width` is the unroll factor, vector length, threads' chunk size or thread block
    size. Lowering adds `partial_results` to a loop on CPU threads, and `wide_accesses` to an
    unrolled GPU loop. A wide access is one vector load or store that serves all iterations. It also
    sets after how many iterations the host looks for Ctrl-C: the `poll_interval`, or 0 for never.
    A loop that `is_outlined` becomes a function, and its `streamed` stores go past the cache.
    `wraps` pairs each subscript that wraps round with the iterations for which it goes on rising by one.
    Its `invariants` are computed once, before the first iteration. Where `safe_if` holds then, none
    of its `safe_checks` can fail or wrap round, and a copy of the loop without them runs. If it
    `overlaps`, its last vector is a whole one that repeats some iterations.
    """

    name: str
    start: Expr
    stop: Expr
    body: Body
    locals: tuple[Container, ...] = ()
    mode: Mode = Mode.SERIAL
    width: int = 0
    axis: str = ""
    partial_results: tuple[PartialResult, ...] = ()
    wide_accesses: tuple[Load, ...] = ()
    poll_interval: int = 0
    is_outlined: bool = False
    streamed: tuple[Load, ...] = ()
    wraps: tuple[tuple[Expr, Expr], ...] = ()
    invariants: tuple[Expr, ...] = ()
    safe_if: Expr | None = None
    safe_checks: tuple[Check, ...] = ()
    overlaps: bool = False


@node
class If:
    """Runs `body` if the condition holds, and else `orelse`."""

    condition: Expr
    body: Body
    orelse: Body = ()
    original_time: tuple[Expr, ...] = ()


@node
class While:
    """Runs `body` for as long as the condition holds. Lowering sets whether it `polls` for Ctrl-C."""

    condition: Expr
    body: Body
    original_time: tuple[Expr, ...] = ()
    polls: bool = False


@node
class Barrier:
    """Every thread of the block waits here for the others."""


@node
class AwaitCopies:
    """End the thread's current group of asynchronous copies, and wait for all but the last `pending`."""

    pending: int


@node
class AllReduce:
    """Combine a register over the block's threads along X. Each of them gets the result.

    A thread's `prefix` register, if there is one, gets the result of the threads before it.
    """

    target: Load
    combine: str
    prefix: Load | None = None


@node
class Region:
    """The rows `start` up to `stop` of an array. A scalar is one row."""

    array: str
    start: Expr
    stop: Expr


@node
class Alloc:
    """Allocate the device buffer of a host container."""

    array: str


@node
class Free:
    """Free the device buffer of a host container."""

    array: str


@node
class CopyIn:
    """Copy from the host to the device."""

    region: Region


@node
class CopyOut:
    """Copy from the device to the host."""

    region: Region


@node
class HeapAlloc:
    """Allocate an `on_heap` container. On failure, the code up to its `HeapFree` is skipped."""

    array: str


@node
class HeapFree:
    """Free a container that is `on_heap`."""

    array: str


@node
class Prefetch:
    """Ask the CPU for the cache line of an element that is about to be written."""

    target: Load


@node
class KeepScalar:
    """The compiler must not vectorise the loop around this, nor swap it with an inner one."""


@node
class View:
    """A strided window on an array, counted in elements."""

    array: str
    offset: Expr
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]


@node
class Routine:
    """A library call: `memset`, `memcpy` or `matmul`, whose first operand is the destination, or `cupy`."""

    function: str
    operands: tuple[View, ...]
    scalar: Expr


# What the formulas of a `TiledProduct` call its sum, and the sum within its softmax.
SUM, SCORE = Load("?sum", (), "float32"), Load("?score", (), "float32")


@node
class Axis:
    """An index of a `TiledProduct`. It runs from 0 up to `extent`."""

    name: str
    extent: Expr


@node
class Tiling:
    """A block of `warps` computes `rows` by `columns` results, from `depth` terms at a time.

    The loads of `stages` such steps are under way at once, and `splits` blocks share each sum.
    """

    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    splits: int


@node
class Softmax:
    """The softmax of `score` along a product's depth. It reads `?score`, the sum of `query * key`."""

    features: tuple[Axis, ...]
    query: Expr
    key: Expr
    score: Expr


@node
class TiledProduct:
    """A contraction for tensor cores. The `stores` read `?sum`, the sum of `left * right` over `depth`.

    `left` depends on no column, and `right` on no row. Either may be any formula of array elements.
    """

    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    columns: tuple[Axis, ...]
    depth: tuple[Axis, ...]
    left: Expr | Softmax
    right: Expr
    stores: tuple[Assign, ...]
    tiling: Tiling

    def mapped(self, change: Callable[[Expr], Expr]) -> TiledProduct:
        """The same with each of its expressions changed."""

        def visit(part: Any) -> Any:
            if isinstance(part, Expr):
                return change(part)
            if isinstance(part, tuple):
                return tuple(map(visit, part))
            is_nested = isinstance(part, Axis | Softmax | Assign | TiledProduct)
            return (
                type(part)(*(visit(getattr(part, f.name)) for f in fields(part)))
                if is_nested
                else part
            )

        return visit(self)  # type: ignore[no-any-return]


@node
class Launch:
    """A GPU kernel launch or a library call that accesses `regions`.

    With a `routine`, the library does the work and `body` only describes its effect. If such a node
    has `own_transfers`, no transformation can see or remove its transfers, and lowering lists them
    in `before` and `after`. Thread blocks are ordered in groups of `block_rows` grid rows, and
    `resident_blocks` of them should fit on one multiprocessor at once. A warp spans `warp_width`
    threads along X, or all of them if that is 0. With `tiles`, Triton makes the kernel from those.
    """

    name: str
    body: Body
    regions: tuple[Region, ...]
    locals: tuple[Container, ...] = ()
    routine: Routine | None = None
    own_transfers: bool = False
    block_rows: int = 1
    resident_blocks: int = 1
    before: Body = ()
    after: Body = ()
    warp_width: int = 0
    tiles: TiledProduct | None = None

    @property
    def is_opaque(self) -> bool:
        """Whether its body only describes its effect."""
        return bool(self.routine or self.tiles)


Transfer: TypeAlias = Alloc | Free | CopyIn | CopyOut
Stamped: TypeAlias = Assign | If | While | LibraryCall
Lowered: TypeAlias = HeapAlloc | HeapFree | Prefetch | KeepScalar
Statement: TypeAlias = (
    Stamped | Loop | Barrier | AwaitCopies | AllReduce | Launch | Transfer | Lowered
)
Body: TypeAlias = tuple[Statement, ...]


@node
class HostOptions:
    """How the host's code is compiled and run. 0 and the empty name leave it to the machine."""

    compiler: str = ""
    vector_bytes: int = 0
    unrolls: bool = False
    threads: int = 0
    streams: bool = False

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in asdict(self).items() if value)


@node
class Program:
    """A kernel for one set of dtypes and ranks.

    `symbols` are the sizes that a call supplies, and the program is right for all of their values
    that meet the `assumptions`. `sizes` holds the values that a build will be specialised on. A
    hand-written kernel has a `template` in place of a body.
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
    options: HostOptions = HostOptions()
    allow_tf32: bool = False
    template: Template | None = None

    @cached_property
    def containers(self) -> dict[str, Container]:
        """Every container by name, those local to a loop included."""
        return {c.name: c for c in chain(self.arguments, self.locals, *map(declared_by, self.body))}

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


@remembered
def declared_by(statement: Statement) -> tuple[Container, ...]:
    """Its locals, and those of the statements inside it."""
    own = statement.locals if isinstance(statement, Loop | Launch) else ()
    return tuple(chain(own, *map(declared_by, children(statement))))
