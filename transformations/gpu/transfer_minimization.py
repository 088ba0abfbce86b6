from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeGuard

from autotune.ir.expr import op
from autotune.ir.footprints import all_rows, hull, overwrites, touched_rows
from autotune.ir.kernels import host_reads
from autotune.ir.nodes import (
    Alloc,
    Body,
    CopyIn,
    CopyOut,
    Free,
    If,
    Launch,
    Loop,
    Program,
    Region,
    Statement,
    Storage,
    Transfer,
    While,
    children,
)
from autotune.ir.tree import (
    Path,
    else_arm,
    local_names,
    map_statements,
    own_reads,
    touched_names,
    walk,
    walk_paths,
    written_names,
)
from autotune.transformations.base import Transformation

# Where an array's latest content is. Before its first store, a temporary is valid anywhere.
Validity: TypeAlias = dict[str, frozenset[Storage]]
_ANYWHERE = frozenset([Storage.HOST, Storage.DEVICE])


@dataclass(frozen=True)
class TransferMinimization(Transformation):
    """Keep one device buffer an array, and copy only where the other side's content is stale.

    Copies move out of every loop that does not need them, such as a time loop of kernels. It comes
    after the loops' steps: a step that would move code across a copy is refused.

    Example on `halve`: GpuOffload("i"), TransferMinimization()
    """

    places_transfers = True

    def apply(self, program: Program) -> Program:
        body = map_statements(program.body, lambda s: [] if isinstance(s, Transfer) else [s])
        bare = replace(program, body=_with_scalars_resident(program, body))
        return replace(program, body=_Placement(bare).placed())


def _is_open_launch(statement: Statement) -> TypeGuard[Launch]:
    return isinstance(statement, Launch) and not statement.own_transfers


def _with_scalars_resident(program: Program, body: Body) -> Body:
    """A scalar that one kernel computes reaches the next without a trip to the host."""
    buffered = [r.array for s in walk(body) if _is_open_launch(s) for r in s.regions]

    def widened(statement: Statement) -> list[Statement]:
        if not _is_open_launch(statement) or statement.routine:
            return [statement]
        usable = touched_names(statement.body) - host_reads(statement)
        usable -= {region.array for region in statement.regions}
        more = [all_rows(program, name) for name in dict.fromkeys(buffered) if name in usable]
        return [replace(statement, regions=(*statement.regions, *more))]

    return map_statements(body, widened)


def _uses(statement: Statement) -> Iterator[tuple[str, Storage]]:
    """Each container that a statement needs and on which side, in the order of the text."""
    if _is_open_launch(statement):
        buffers = {region.array for region in statement.regions}
        yield from ((name, Storage.HOST) for name in sorted(host_reads(statement)))
        for name in sorted(touched_names(statement.body)):
            yield name, Storage.DEVICE if name in buffers else Storage.HOST
    elif any(map(_is_open_launch, walk([statement]))):
        yield from ((load.array, Storage.HOST) for load in own_reads(statement))
        yield from (use for child in children(statement) for use in _uses(child))
    else:
        yield from ((name, Storage.HOST) for name in sorted(touched_names((statement,))))


class _Placement:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.launches = [(s, path) for s, path in walk_paths(program.body) if _is_open_launch(s)]
        self.written = written_names(tuple(launch for launch, _ in self.launches))
        buffered = {region.array for launch, _ in self.launches for region in launch.regions}
        self.locations = {
            name: container.storage
            for name, container in program.containers.items()
            if name in buffered or container.storage is Storage.DEVICE
        }

    def placed(self) -> Body:
        visible = self.program.visible
        valid = {
            n: frozenset([location]) if n in visible else _ANYWHERE
            for n, location in self.locations.items()
        }
        body = self.block(self.program.body, valid, ())
        body += self.moves(
            valid, [(n, location) for n, location in self.locations.items() if n in visible]
        )
        owned = [name for name, location in self.locations.items() if location is Storage.HOST]
        return (*map(Alloc, owned), *body, *map(Free, owned))

    def region(self, name: str, only_written: bool) -> Region:
        """All that any kernel touches, or writes, of an array."""
        if self.locations[name] is Storage.DEVICE:
            return all_rows(self.program, name)
        parts = []
        for launch, path in self.launches:
            for rows in (region for region in launch.regions if region.array == name):
                if only_written and name not in written_names(launch.body):
                    continue
                if only_written:
                    written = touched_rows(self.program, launch.body, name, only_written)
                    rows = Region(
                        name,
                        op("max", rows.start, written.start),
                        op("min", rows.stop, written.stop),
                    )
                parts.append((rows.start, rows.stop, path))
        return hull(self.program, name, parts)

    def moves(
        self,
        valid: Validity,
        wanted: Iterable[tuple[str, Storage]],
        user: Body = (),
        path: Path = (),
    ) -> Body:
        """The copies that make these sides valid, but for what the `user` overwrites anyway."""
        copies: list[Statement] = []
        for name, side in wanted:
            if name in valid and side not in valid[name]:
                valid[name] |= {side}
                if side is self.locations[name] is Storage.HOST and name not in self.written:
                    continue
                region = self.region(name, only_written=side is Storage.HOST)
                if not (
                    name in written_names(user) and overwrites(self.program, user, region, path)
                ):
                    copies.append(CopyIn(region) if side is Storage.DEVICE else CopyOut(region))
        return tuple(copies)

    def block(self, body: Body, valid: Validity, path: Path) -> Body:
        result: Body = ()
        for statement in body:
            mixed = not _is_open_launch(statement) and any(map(_is_open_launch, walk([statement])))
            if mixed and isinstance(statement, If):
                result += self.branch(statement, valid, path)
            elif mixed and isinstance(statement, Loop | While):
                result += self.loop(statement, valid, path)
            else:
                uses = list(_uses(statement))
                result += (*self.moves(valid, uses, (statement,), path), statement)
                written = written_names((statement,)) & valid.keys()
                valid.update({name: frozenset([side]) for name, side in uses if name in written})
        return result

    def branch(self, branch: If, valid: Validity, path: Path) -> Body:
        before = self.moves(valid, [(load.array, Storage.HOST) for load in own_reads(branch)])
        other = dict(valid)
        then = self.block(branch.body, valid, (*path, branch))
        orelse = self.block(branch.orelse, other, (*path, else_arm(branch)))
        apart = [(name, min(sides)) for name, sides in valid.items() if not sides & other[name]]
        orelse += self.moves(other, apart)
        valid.update({name: sides & other[name] for name, sides in valid.items()})
        return (*before, replace(branch, body=then, orelse=orelse))

    def loop(self, loop: Loop | While, valid: Validity, path: Path) -> Body:
        """Every iteration starts from the same validity, which makes that a fixed point."""
        written, private = written_names((loop,)), local_names([loop])
        head: dict[str, frozenset[Storage]] = {}
        for name, side in _uses(loop):
            # A written array is wanted where it is first used, any other wherever it is used.
            if name in valid and name not in private and not (name in written and name in head):
                head[name] = head.get(name, frozenset()) | {side}
        wanted = [(name, side) for name, sides in head.items() for side in sorted(sides)]
        two_sided = {name for name, side in _uses(loop) if side not in head.get(name, [side])}
        before = self.moves(valid, [w for w in wanted if w[0] in two_sided])
        before += self.moves(valid, wanted, (loop,), path)
        valid.update({name: sides for name, sides in head.items() if name in written})
        entry = dict(valid)
        body = self.block(loop.body, valid, (*path, loop)) + self.moves(valid, wanted)
        valid.update(entry)
        return (*before, replace(loop, body=body))
