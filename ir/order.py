"""Check the order of a scheduled program against the dependences of the original.

Each assignment, and each condition that reads memory, is stamped with the time at which it ran
originally: its position in its block, alternating with the indices of the loops around it. A step
that replaces an index rewrites the stamp with it.

Whatever the steps did, two accesses to one element must then run in the order of their stamps,
unless both read or both are updates that commute.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate, combinations_with_replacement, count, pairwise, product, takewhile

from autotune.ir.dependences import Access, Conflict, own_accesses
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import ZERO, Const, Expr, Load, Sym, loads, operands_of
from autotune.ir.isl_context import IslMap, IslSet
from autotune.ir.linear import Linear, is_affine, linear
from autotune.ir.nodes import (
    Assign,
    Body,
    If,
    LibraryCall,
    Loop,
    Program,
    Stamped,
    Statement,
    While,
)
from autotune.ir.polyhedra import Formula
from autotune.ir.tree import (
    Path,
    loops_of,
    map_bodies,
    own_reads,
    walk_paths,
    written_names,
)


@lru_cache(maxsize=64)
def stamped(program: Program) -> Program:
    """The program with its present order taken as the original one."""

    def block(body: Body, time: tuple[Expr, ...], positions: Iterator[int]) -> Body:
        return tuple(stamp(statement, time, positions) for statement in body)

    def stamp(statement: Statement, time: tuple[Expr, ...], positions: Iterator[int]) -> Statement:
        here = (*time, Const(next(positions)))
        if isinstance(statement, Assign | LibraryCall) or (
            isinstance(statement, If | While) and own_reads(statement)
        ):
            statement = replace(statement, original_time=here)
        elif isinstance(statement, Loop):
            time, positions = (*here, Sym(statement.name)), count()
        return map_bodies(statement, lambda body: block(body, time, positions))

    return replace(program, body=block(program.body, (), count()))


@dataclass(frozen=True, eq=False)
class _Placed:
    """A stamped statement where it stands now. `number` counts through the text."""

    statement: Stamped
    path: Path
    number: int
    assumptions: tuple[Expr, ...]

    @cached_property
    def accesses(self) -> list[Access]:
        """Its own, and what the bounds of the loops round it read, since loops have no stamps."""
        deciding = (
            access
            for step in loops_of(self.path)
            for access in own_accesses(step)
            if access.load.array not in written_names((step,))
        )
        return [*own_accesses(self.statement), *deciding]

    @cached_property
    def indices(self) -> list[Expr]:
        return [Sym(loop.name) for loop in loops_of(self.path)]

    @cached_property
    def instances(self) -> IslSet:
        formula = Formula()
        formula.enter(self.path, hide=True)
        if isinstance(self.statement, If):
            # A guard that was merged into the condition keeps the rest of it from being read.
            tests = operands_of("and", self.statement.condition)
            for test in takewhile(lambda test: not loads(test), tests):
                formula.require(test)
        formula.assume(self.assumptions)
        return formula.set(self.indices)

    def loop_at(self, depth: int) -> tuple[int, ...]:
        """Identifies the loop that is so deep on its path, if there is one."""
        ends = [n for n, step in enumerate(self.path, start=1) if isinstance(step, Loop)]
        return tuple(map(id, self.path[: ends[depth]])) if depth < len(ends) else ()

    def keeps_index(self, depth: int) -> bool:
        """Whether the loop at that depth is, and always was, around it."""
        time = self.statement.original_time
        return (
            len(time) > 2 * depth + 2 and [time[2 * depth + 1]] == self.indices[depth : depth + 1]
        )

    def to(self, coordinates: Sequence[Expr]) -> IslMap:
        """The map from any values of its indices to these coordinates."""
        formula = Formula()
        for loop in loops_of(self.path):
            formula.hide(loop.name)
        return formula.map(self.indices, coordinates)

    def element(self, load: Load) -> IslMap:
        """A loop's local is a different variable in each iteration."""
        return self.to([*(Sym(loop.name) for loop in self.scope(load.array)), *load.args])

    def scope(self, array: str) -> list[Loop]:
        """The loops down to the one that declares an array."""
        loops = loops_of(self.path)
        depths = (n for n, s in enumerate(loops, start=1) if any(c.name == array for c in s.locals))
        return loops[: next(depths, 0)]


def verify_order(program: Program) -> None:
    statements = [
        _Placed(statement, path, number, program.assumptions)
        for number, (statement, path) in enumerate(walk_paths(program.body))
        if isinstance(statement, Stamped) and statement.original_time
    ]
    for group in _entangled(statements, 0):
        _verify_group(group)


def _entangled(statements: Sequence[_Placed], depth: int) -> Iterator[Sequence[_Placed]]:
    """Cut the text wherever no statement has crossed, so that only the pairs within a group remain.

    The statements share `depth` loops, which are those that they were written in.
    """
    positions = [linear(s.statement.original_time[2 * depth]).constant for s in statements]
    latest, earliest = (
        list(accumulate(positions, max)),
        list(accumulate(positions[::-1], min))[::-1],
    )
    loops = [placed.loop_at(depth) for placed in statements]
    cuts = [
        n
        for n in range(1, len(statements))
        if latest[n - 1] < earliest[n] and not (loops[n] and loops[n] == loops[n - 1])
    ]
    for start, stop in pairwise([0, *cuts, len(statements)]):
        group = statements[start:stop]
        is_one_loop = len(set(zip(loops[start:stop], positions[start:stop], strict=True))) == 1
        if is_one_loop and all(placed.keeps_index(depth) for placed in group):
            yield from _entangled(group, depth + 1)
        else:
            yield group


def _verify_group(statements: Sequence[_Placed]) -> None:
    users: dict[str, dict[_Placed, list[Access]]] = defaultdict(lambda: defaultdict(list))
    for placed in statements:
        for access in placed.accesses:
            users[access.load.array][placed].append(access)
    written = {a.load.array for placed in statements for a in placed.accesses if a.writes}
    for array in filter(written.__contains__, users):
        for (a, ours), (b, theirs) in combinations_with_replacement(users[array].items(), 2):
            pairs = [
                (x, y)
                for x, y in product(ours, theirs)
                if (x.writes or y.writes) and not (x.combine and x.combine == y.combine)
            ]
            if pairs and list(map(id, a.scope(array))) == list(map(id, b.scope(array))):
                _verify_pair(a, b, pairs)
                if a is not b:
                    _verify_pair(b, a, [(y, x) for x, y in pairs])


def _verify_pair(early: _Placed, late: _Placed, pairs: Sequence[tuple[Access, Access]]) -> None:
    """Raise if an instance of `early` has overtaken one of `late` that it depends on."""
    now, originally = _present_times(early, late), _original_times(early, late)
    if now == originally or _never_before(*now) or _never_before(*originally[::-1]):
        return
    overtakes = early.to(now[0]).lex_lt_map(late.to(now[1]))
    overtakes = overtakes.intersect(early.to(originally[0]).lex_gt_map(late.to(originally[1])))
    overtakes = overtakes.intersect_domain(early.instances).intersect_range(late.instances)
    for ours, theirs in () if overtakes.is_empty() else pairs:
        meetings = early.element(ours.load).apply_range(late.element(theirs.load).reverse())
        if not (broken := meetings.intersect(overtakes)).is_empty():
            raise IllegalScheduleError(
                f"a dependence is broken: as written, {Conflict(theirs, ours, broken)}, "
                "and the new order turns that around"
            )


_Times = tuple[list[Expr], list[Expr]]


def _never_before(first: list[Expr], second: list[Expr]) -> bool:
    """Whether that is plain without isl, because the two have no loop in common."""
    return len(first) == 1 and linear(first[0]).constant >= linear(second[0]).constant


def _times(first: Sequence[Expr], second: Sequence[Expr], lead: int) -> _Times:
    """The indices of the loops that two statements share, then which comes first inside those."""
    return [*first, ZERO], [*second, Const((lead > 0) - (lead < 0))]


def _present_times(a: _Placed, b: _Placed) -> _Times:
    shared = [s for s, _ in takewhile(lambda p: p[0] is p[1], zip(a.path, b.path, strict=False))]
    indices = [Sym(loop.name) for loop in loops_of(tuple(shared))]
    # Of the two arms of an `if`, only one runs in any iteration.
    match sorted((a, b), key=lambda placed: placed.number):
        case [first, second] if min(len(a.path), len(b.path)) > (depth := len(shared)):
            branch = first.path[depth]
            if isinstance(branch, If) and branch.orelse is second.path[depth].body:
                return _times(indices, indices, 0)
    return _times(indices, indices, b.number - a.number)


def _original_times(a: _Placed, b: _Placed) -> _Times:
    first, second = a.statement.original_time, b.statement.original_time
    positions = zip(first[::2], second[::2], strict=False)
    gaps = [linear(theirs).constant - linear(ours).constant for ours, theirs in positions]
    depth = next((n for n, gap in enumerate(gaps) if gap), len(gaps) - 1)
    ours, theirs = (list(map(_affine_part, time[1 : 2 * depth : 2])) for time in (first, second))
    return _times(ours, theirs, gaps[depth])


def _affine_part(index: Expr) -> Expr:
    """The rest comes from a bound that is read from data, and is the same throughout its loop."""
    form = linear(index)
    return Linear({a: c for a, c in form.terms.items() if is_affine(a)}, form.constant).expr()
