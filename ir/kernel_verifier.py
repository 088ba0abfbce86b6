"""The verifier's rules for GPU kernels: limits, uniform barriers and freedom from races."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import product

from autotune.ir.dependences import Access, Kind, context, judge, own_accesses, whole
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import ZERO, Const, Sym, loads, op, symbols
from autotune.ir.isl_context import IslSet, exclusive, parse_map
from autotune.ir.kernels import (
    block_shape,
    diverges,
    mapped,
    registers,
    shared_bytes,
    varying_names,
)
from autotune.ir.limits import GpuLimits
from autotune.ir.nodes import (
    AXES,
    AllReduce,
    Assign,
    Barrier,
    Body,
    If,
    Launch,
    LibraryCall,
    Loop,
    Mode,
    Program,
    Statement,
    Storage,
    While,
)
from autotune.ir.polyhedra import Formula
from autotune.ir.printer import show
from autotune.ir.tree import (
    Path,
    else_arm,
    find_all,
    local_names,
    loops_of,
    walk,
    walk_paths,
    written_names,
)

TRITON_ADVICE = 'they need the `triton` extra (pip install ".[triton]")'


def verify_kernel(program: Program, launch: Launch, path: Path, limits: GpuLimits) -> None:
    if launch.tiles and not limits.has_triton:
        raise IllegalScheduleError(
            f"kernel `{launch.name}` is for tensor cores, and {TRITON_ADVICE}"
        )
    if launch.tiles and not limits.has_tensor_cores:
        raise IllegalScheduleError(f"{limits.arch} has no tensor cores that Triton can use")
    if launch.is_opaque:
        return
    _verify_registers(program, launch)
    _verify_limits(launch, limits)
    varying = varying_names(launch)
    for statement, inner in walk_paths(launch.body):
        if isinstance(statement, Barrier | AllReduce):
            if any(diverges(step, varying) for step in inner):
                raise IllegalScheduleError(
                    "a barrier stands under a condition that differs between threads"
                )
        elif isinstance(statement, Launch | LibraryCall) or mapped(
            [statement], Mode.THREADS, Mode.VECTOR
        ):
            raise IllegalScheduleError(f"kernel `{launch.name}` holds host-only constructs")
        elif isinstance(statement, Loop) and statement.mode in (Mode.GPU_BLOCKS, Mode.GPU_THREADS):
            verify_mapping(program, launch, statement, (*path, launch, *inner))
    verify_siblings(program, launch, path)


def _verify_limits(launch: Launch, limits: GpuLimits) -> None:
    shape = block_shape(launch)
    demands = [
        *(
            (f"threads along {a.upper()}", n, most)
            for a, n, most in zip(AXES, shape, limits.block, strict=True)
        ),
        ("threads a block", math.prod(shape), limits.threads_per_block),
        ("bytes of shared memory", shared_bytes(launch, limits.warp), limits.shared_bytes),
    ]
    for what, wanted, most in demands:
        if wanted > most:
            raise IllegalScheduleError(
                f"kernel `{launch.name}` needs {wanted} {what}, and {limits.arch} has {most}"
            )
    if not limits.has_async_copies and any(s.is_async for s in find_all(launch.body, Assign)):
        raise IllegalScheduleError(f"{limits.arch} has no asynchronous copies")
    if (width := launch.warp_width) and (
        shape[0] % width or limits.warp % width or shape[1] % (limits.warp // width)
    ):
        raise IllegalScheduleError(f"warps of {width} threads along X do not tile the block")
    if launch.warp_width and find_all(launch.body, AllReduce):
        raise IllegalScheduleError("threads that merge their sums must be neighbours in a warp")
    if any(team.width != math.prod(shape) for team in mapped(walk(launch.body), Mode.GPU_TEAM)):
        raise IllegalScheduleError("the block changed its size after a tile was staged")


def _verify_registers(program: Program, launch: Launch) -> None:
    for statement, path in walk_paths(launch.body):
        owners = [
            Sym(loop.name)
            for loop in mapped(path, Mode.GPU_THREADS)
            if (loop.axis, loop.start, loop.stop) == ("x", ZERO, Const(loop.width))
        ]
        for load in (access.load for access in own_accesses(statement)):
            if (
                program.containers[load.array].storage is Storage.REGISTERS
                and load.args[0] not in owners
            ):
                raise IllegalScheduleError(f"`{show(load)}` is in another thread's registers")


def verify_mapping(program: Program, launch: Launch, loop: Loop, path: Path) -> None:
    """The rules for one loop that is spread over blocks or threads."""
    problem = f"loop `{loop.name}` cannot be spread over the GPU"
    inside = {s.name for s in find_all(launch.body, Loop)} | local_names([launch])
    inside |= written_names(launch.body)
    if loop.mode is Mode.GPU_BLOCKS:
        for name in sorted(inside & {*symbols(loop.stop), *(e.array for e in loads(loop.stop))}):
            raise IllegalScheduleError(f"{problem}: its bounds depend on `{name}`")
    if any(outer.axis == loop.axis for outer in mapped(path, loop.mode)):
        raise IllegalScheduleError(f"{problem}: dimension {loop.axis.upper()} is taken")
    reduced = {s.target.array for s in find_all(launch.body, AllReduce)}
    stores = find_all(loop.body, Assign)
    outer_registers = registers(launch) - local_names([loop])
    for store in stores:
        name = store.target.array
        is_partial = name in reduced and store.combine and loop.mode is Mode.GPU_THREADS
        is_spread = program.containers[name].storage is Storage.REGISTERS
        if name in outer_registers and not is_partial and not is_spread:
            raise IllegalScheduleError(f"{problem}: each thread would hold only part of `{name}`")
    verdict = judge(whole([loop]), context(program, path), ignored=local_names([launch]))
    if verdict.kind is Kind.FOR:
        raise IllegalScheduleError(f"{problem}: {verdict.reason}")
    for store in stores:
        if store.target.array in verdict.accumulators and store.combine and not store.atomic:
            raise IllegalScheduleError(f"{problem}: `{show(store.target)}` needs an atomic update")


def verify_siblings(program: Program, launch: Launch, path: Path) -> None:
    """Check for races between statements that run on different threads, in no fixed order."""
    _Races(launch, context(program, path)).verify()


@exclusive()
def keeps_to_its_thread(first: Access, second: Access, known: IslSet) -> bool:
    """Whether two loops along X leave each element to the same thread, and so need no barrier."""
    common = {s.name for s in loops_of(first.path)} & {s.name for s in loops_of(second.path)}
    owners = []
    for access in (first, second):
        own = [loop for loop in loops_of(access.path) if loop.name not in common]
        spread = [loop for loop in own if loop.mode.on_gpu]
        if [(loop.mode, loop.axis) for loop in spread] != [(Mode.GPU_THREADS, "x")]:
            return False
        formula = Formula()
        formula.enter(access.path)
        for loop in own:
            formula.hide(loop.name)
        thread = op("mod", op("sub", Sym(spread[0].name), spread[0].start), spread[0].width)
        owners.append(formula.map(access.load.args, [thread]))
    pairs = owners[0].reverse().apply_range(owners[1]).intersect_params(known)
    return bool(pairs.is_subset(parse_map("{ [thread] -> [thread] }")))


def _names(path: Path, *modes: Mode) -> set[str]:
    return {loop.name for loop in mapped(path, *modes)}


class _Races:
    def __init__(self, launch: Launch, known: IslSet) -> None:
        self.launch = launch
        self.known = known
        self.shared = local_names([launch]) - registers(launch)
        self.watched = written_names(launch.body) - registers(launch)

    def verify(self) -> None:
        found = [a for s, path in walk_paths(self.launch.body) for a in self.accesses(s, path)]
        spread = (Mode.GPU_BLOCKS, Mode.GPU_THREADS)
        needed = {(s.mode, s.axis) for s in mapped(walk(self.launch.body), *spread) if s.width != 1}
        for write, other in product((a for a in found if a.writes), found):
            if write.load.array in self.shared or write.load.array != other.load.array:
                continue
            repeated = not needed <= {(s.mode, s.axis) for s in mapped(write.path, *spread)}
            apart = _names(write.path, Mode.GPU_BLOCKS) != _names(other.path, Mode.GPU_BLOCKS)
            if write is other:
                racy = repeated and write.combine is not None
            else:
                racy = (repeated or apart) and self.meet(write, other, ())
            if racy:
                raise IllegalScheduleError(
                    f"`{show(other.load)}` is {other.verb} beside a nested map, so it would run "
                    f"on many threads while `{show(write.load)}` is {write.verb}"
                )
        self.scan(self.launch.body, (), {})

    def accesses(self, statement: Statement, path: Path) -> list[Access]:
        return [a for a in own_accesses(statement, path) if a.load.array in self.watched]

    def scan(self, body: Body, path: Path, pending: _Pending) -> _Pending:
        """Check a body for missing barriers, and return `pending` as it is after the body.

        `pending` pairs each access since the last barrier with the loops that have advanced since.
        """
        for statement in body:
            if isinstance(statement, Barrier):
                pending = {}
            for access in self.accesses(statement, path):
                for earlier, moved in pending:
                    self.require_ordered(earlier, access, moved)
                pending = pending | {(access, frozenset()): None}
            if isinstance(statement, If):
                then = self.scan(statement.body, (*path, statement), pending)
                pending = then | self.scan(statement.orelse, (*path, else_arm(statement)), pending)
            elif isinstance(statement, Loop | While):
                after = self.scan(statement.body, (*path, statement), pending)
                if again := self.next_round(statement, after):
                    self.scan(statement.body, (*path, statement), again)
                pending = pending | after
        return pending

    def next_round(self, loop: Loop | While, pending: _Pending) -> _Pending:
        """The accesses that can race with the loop's next iteration in the same thread block."""
        name = loop.name if isinstance(loop, Loop) else ""
        mode = loop.mode if isinstance(loop, Loop) else Mode.SERIAL
        spreads = mapped(walk(loop.body), Mode.GPU_THREADS, Mode.GPU_TEAM)
        takes_turns = isinstance(loop, Loop) and loop.stop != Const(loop.width)
        if not spreads or (mode in (Mode.GPU_THREADS, Mode.GPU_TEAM) and not takes_turns):
            return {}
        return {
            (access, moved | {name}): None
            for access, moved in pending
            if not mode.on_gpu or access.load.array in self.shared
        }

    def require_ordered(self, first: Access, second: Access, moved: frozenset[str]) -> None:
        name = first.load.array
        if name != second.load.array or not (first.writes or second.writes):
            return
        threads = [_names(a.path, Mode.GPU_THREADS, Mode.GPU_TEAM) for a in (first, second)]
        if name in self.shared:
            alike = first.writes and second.writes and first.combine == second.combine
            harmless = alike and (first.combine is not None or first.load == second.load)
            if not harmless and self.meet(first, second, moved | threads[0]):
                raise IllegalScheduleError(f"a barrier is missing between two uses of `{name}`")
        elif (
            (moved or threads[0] != threads[1])
            and self.meet(first, second, moved)
            and (moved or not keeps_to_its_thread(first, second, self.known))
        ):
            raise IllegalScheduleError(
                f"`{show(second.load)}` is {second.verb} with no barrier after "
                f"`{show(first.load)}` is {first.verb} by another thread"
            )

    def meet(self, first: Access, second: Access, moved: Iterable[str]) -> bool:
        """Whether the accesses can touch the same element.

        They are in the same iteration of every loop around both, except for the `moved` loops.
        """
        common = {s.name for s in loops_of(first.path)} & {s.name for s in loops_of(second.path)}
        cells = []
        for access in (first, second):
            formula = Formula()
            formula.enter(access.path)
            for loop in loops_of(access.path):
                if loop.name not in common or loop.name in moved:
                    formula.hide(loop.name)
            cells.append(formula.set(access.load.args))
        return not cells[0].intersect(cells[1]).intersect_params(self.known).is_empty()


_Pending = dict[tuple[Access, frozenset[str]], None]
