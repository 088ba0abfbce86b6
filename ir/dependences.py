"""Exact dependences: which statement instances touch the same memory, and in what order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from functools import cache, lru_cache, reduce

from autotune.ir.expr import Const, Expr, Load, Sym, symbols
from autotune.ir.immutable import node, remembered
from autotune.ir.isl_context import IslMap, IslSet, exclusive, islpy, parse_map
from autotune.ir.linear import coefficient, is_affine
from autotune.ir.nodes import Assign, Body, LibraryCall, Loop, Program, Statement, children
from autotune.ir.polyhedra import Formula, ordered_before, points
from autotune.ir.printer import show
from autotune.ir.tree import (
    Path,
    find_all,
    local_names,
    names_within,
    own_reads,
    touched_names,
    walk_paths,
    written_names,
)


@node
class Access:
    """One memory access. `path` holds the statements around it within the searched body."""

    load: Load
    path: Path
    writes: bool = False
    combine: str | None = None

    @property
    def verb(self) -> str:
        return "updated" if self.combine else "written" if self.writes else "read"


def own_accesses(statement: Statement, path: Path = ()) -> list[Access]:
    found = [Access(load, path) for load in dict.fromkeys(own_reads(statement))]
    if isinstance(statement, Assign):
        found.append(Access(statement.target, path, True, statement.combine))
    if isinstance(statement, LibraryCall):
        found += [Access(load, path, True) for load in statement.writes]
    return found


@lru_cache(maxsize=4096)
def accesses(body: Body) -> tuple[Access, ...]:
    """The accesses of a body to containers declared outside it, in the order of the text."""
    private = local_names(body)
    found = (a for statement, path in walk_paths(body) for a in own_accesses(statement, path))
    return tuple(a for a in found if a.load.array not in private)


@remembered
def _arrays_of(store: Assign) -> frozenset[str]:
    return touched_names((store,))


@lru_cache(maxsize=4096)
def accesses_to(arrays: frozenset[str], body: Body) -> tuple[Access, ...]:
    """Those of `accesses` that are to these arrays. In a long body this is much quicker."""
    arrays -= local_names(body)
    found = (
        access
        for statement, path in walk_paths(body)
        if not isinstance(statement, Assign) or not arrays.isdisjoint(_arrays_of(statement))
        for access in own_accesses(statement, path)
    )
    return tuple(access for access in found if access.load.array in arrays)


@remembered
def _elements(statement: Statement) -> frozenset[Load]:
    """All that it and the statements inside it access."""
    own = frozenset(access.load for access in own_accesses(statement))
    return own.union(*map(_elements, children(statement)))


@node
class Part:
    """A body with one instance for each iteration of the `band` of loops around it.

    `time` maps each instance to a vector. Instances of all parts run in lexicographic time order.
    """

    band: tuple[Loop, ...]
    body: Body
    time: tuple[Expr, ...]

    def formula(self) -> Formula:
        formula = Formula()
        formula.enter(self.band, hide=True)
        return formula


def whole(band: Sequence[Loop]) -> Part:
    return Part(tuple(band), band[-1].body, tuple(Sym(loop.name) for loop in band))


@node
class Conflict:
    """Two accesses to the same element. `pairs` maps the times of `first` to those of `second`."""

    first: Access
    second: Access
    pairs: IslMap

    @property
    def commutes(self) -> bool:
        return self.first.combine is not None and self.first.combine == self.second.combine

    def __str__(self) -> str:
        first, second = show(self.first.load), show(self.second.load)
        earlier = "it" if first == second else f"`{first}`"
        return f"`{second}` is {self.second.verb} after {earlier} is {self.first.verb}"


def context(program: Program, path: Path) -> IslSet:
    """The known constraints on sizes and enclosing loop indices inside the path."""
    return points(path, assumptions=program.assumptions)


@lru_cache(maxsize=8192)
def _cells(band: tuple[Loop, ...], time: tuple[Expr, ...], access: Access) -> str:
    formula = Formula()
    formula.enter(band + access.path, hide=True)
    return formula.text(time, access.load.args)


@lru_cache(maxsize=16384)
def _meetings(first: str, second: str) -> IslMap:
    return parse_map(first).apply_range(parse_map(second).reverse())


_Placed = tuple[tuple[Loop, ...], tuple[Expr, ...], Access]


def meetings(
    sources: Sequence[Part], sinks: Sequence[Part], known: IslSet, ignored: Iterable[str] = ()
) -> Iterator[Conflict]:
    """Pairs of accesses to the same element, at least one a write, in either execution order."""
    written = {name for part in (*sources, *sinks) for name in written_names(part.body)}
    written.difference_update(ignored)

    def by_container(parts: Sequence[Part]) -> dict[str, dict[_Placed, None]]:
        groups: dict[str, dict[_Placed, None]] = defaultdict(dict)
        for part in parts:
            private = {c.name for loop in part.band for c in loop.locals}
            for access in accesses_to(frozenset(written - private), part.body):
                groups[access.load.array][part.band, part.time, access] = None
        return groups

    later = by_container(sinks)
    for name, earlier in by_container(sources).items():
        for first in earlier:
            for second in later[name]:
                if first[2].writes or second[2].writes:
                    pairs = _meetings(_cells(*first), _cells(*second)).intersect_params(known)
                    if not pairs.is_empty():
                        yield Conflict(first[2], second[2], pairs)


def dependences(
    parts: Sequence[Part],
    known: IslSet,
    sinks: Sequence[Part] | None = None,
    ignored: Iterable[str] = (),
) -> Iterator[Conflict]:
    """The conflicts in which the first access runs at an earlier time than the second."""
    for meeting in meetings(parts, sinks or parts, known, ignored):
        pairs = ordered_before(meeting.pairs)
        if not pairs.is_empty():
            yield Conflict(meeting.first, meeting.second, pairs)


def broken_dependence(
    parts: Sequence[Part],
    new_times: Sequence[tuple[Expr, ...]],
    known: IslSet,
    ignored: Iterable[str] = (),
) -> Conflict | None:
    """Find a dependence that the new times would violate. Every reordering is checked with this."""

    @cache
    def retime() -> IslMap:
        maps = (p.formula().map(p.time, new) for p, new in zip(parts, new_times, strict=True))
        return reduce(lambda a, b: a.union(b), maps)

    return turned_around(parts, retime, known, ignored)


def turned_around(
    parts: Sequence[Part], retime: Callable[[], IslMap], known: IslSet, ignored: Iterable[str] = ()
) -> Conflict | None:
    """Find a dependence that `retime()` violates. That map of old to new times is built lazily."""
    for conflict in dependences(parts, known, ignored=ignored):
        if not conflict.commutes:
            moved = conflict.pairs.apply_domain(retime()).apply_range(retime())
            if not moved.intersect(islpy().Map.lex_ge(moved.get_space().domain())).is_empty():
                return conflict
    return None


class Kind(StrEnum):
    """The iterations of a map are independent, those of a reduction commute, and a `for` is sequential."""

    MAP = "map"
    REDUCE = "reduce"
    FOR = "for"


@node
class Verdict:
    """What kind of loop it is. A reduction has `accumulators`, and a sequential loop a `reason`."""

    kind: Kind
    accumulators: frozenset[str] = frozenset()
    reason: str = ""


@exclusive()
def carried_dependences(program: Program, loop: Loop, path: Path) -> list[str]:
    """Describe each dependence that the loop carries, for messages."""
    return list(dict.fromkeys(map(str, dependences([whole([loop])], context(program, path)))))


@exclusive()
def classify(program: Program, loop: Loop, path: Path) -> Verdict:
    if not (shared := _shared_by_iterations(loop)) and not find_all(loop.body, LibraryCall):
        return Verdict(Kind.MAP)
    return judge(whole([loop]), context(program, path), written_names(loop.body) - shared)


@remembered
def _shared_by_iterations(loop: Loop) -> frozenset[str]:
    """What the loop writes, less the arrays that have an axis on which each iteration has its own place."""
    varying = set(names_within(loop)[1:])
    subscripts: dict[str, list[tuple[Expr, ...]]] = defaultdict(list)
    for load in frozenset[Load]().union(*map(_elements, loop.body)):
        subscripts[load.array].append(load.args)

    def tells_apart(first: Expr, *others: Expr) -> bool:
        is_own = is_affine(first) and coefficient(first, loop.name) and not symbols(first) & varying
        return bool(is_own) and all(other == first for other in others)

    return frozenset(
        name
        for name in written_names(loop.body) - local_names([loop])
        if not any(tells_apart(*axis) for axis in zip(*subscripts[name], strict=True))
    )


def judge(part: Part, known: IslSet, ignored: Iterable[str] = ()) -> Verdict:
    """Whether the instances of a part are independent, up to updates that commute."""
    for call in find_all(part.body, LibraryCall):
        return Verdict(Kind.FOR, reason=f"it calls `{call.function.call}`")
    accumulators: set[str] = set()
    used_while_updated: dict[str, Conflict] = {}
    for meeting in meetings([part], [part], known, ignored):
        name = meeting.first.load.array
        carried = not ordered_before(meeting.pairs).is_empty()
        if carried and not meeting.commutes:
            return Verdict(Kind.FOR, reason=f"{meeting} in an earlier iteration")
        if carried:
            accumulators.add(name)
        elif not meeting.commutes and (meeting.first.combine or meeting.second.combine):
            used_while_updated[name] = meeting
    # Threads accumulate private partial results, so no iteration may otherwise use an accumulator.
    for name in sorted(accumulators & used_while_updated.keys()):
        return Verdict(Kind.FOR, reason=f"`{name}` is used while it is still being accumulated")
    return Verdict(Kind.REDUCE if accumulators else Kind.MAP, frozenset(accumulators))


def in_sequence(band: Sequence[Loop], bodies: Iterable[Body]) -> list[Part]:
    """The parts for bodies that run one after another inside a band."""
    indices = tuple(Sym(loop.name) for loop in band)
    return [Part(tuple(band), body, (*indices, Const(n))) for n, body in enumerate(bodies)]
