"""Mend the stamps of statements that a user's step has rewritten by hand, or moved out of a loop."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from autotune.ir.dependences import Conflict, Part, context, meetings
from autotune.ir.dtypes import INDEX
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import Expr, Load, Sym, loads, op, symbols
from autotune.ir.isl_context import IslSet
from autotune.ir.linear import Linear, coefficient, is_affine, linear
from autotune.ir.nodes import Assign, Loop, Program, Stamped, Statement
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import Path, loops_of, map_with_paths, own_expressions, walk_paths

# An index expression of the statement as it was, and what stands in its place now.
_Pair = tuple[Expr, Expr]
# The value of each index of a statement as it was, in terms of the present indices.
_Indices = dict[str, Expr]


def with_stamps_mended(before: Program, after: Program) -> Program:
    """`before` is freshly stamped. A statement that cannot be traced back to it loses its stamp."""
    tracer = _Tracer(before, after)
    for statement, path in walk_paths(after.body):
        tracer.trace(statement, path)
    copies = Counter(source.original_time for source, _, _ in tracer.traced.values())
    for source, loop, outer, is_below in tracer.moved_out:
        if copies[source.original_time] == 1:
            _require_invariant(source, loop, context(before, outer), is_below)
    return map_with_paths(after, tracer.restamped)


def _require_invariant(statement: Stamped, loop: Loop, known: IslSet, is_below: bool) -> None:
    """Hoisted, it must not need what the loop writes. Sunk, the loop must not need what it writes."""
    if not isinstance(statement, Assign):
        return
    for meeting in meetings([Part((), (statement,), ())], [Part((), (loop,), ())], known):
        reader, writer = (
            (meeting.second, meeting.first) if is_below else (meeting.first, meeting.second)
        )
        if writer.writes and (reader.combine or not reader.writes):
            raise IllegalScheduleError(
                f"a dependence is broken: as written, {Conflict(writer, reader, meeting.pairs)} in "
                f"loop `{loop.name}`, and one of the two has been moved out of it"
            )


class _Tracer:
    def __init__(self, before: Program, after: Program) -> None:
        found = walk_paths(before.body)
        self.sources = [
            (s, path) for s, path in found if isinstance(s, Stamped) and s.original_time
        ]
        self.symbols = set(after.symbols)
        # The subscripts of an array with a new shape say nothing about the iteration.
        self.arrays = {n for n, c in before.containers.items() if after.containers.get(n) == c}
        # By a statement's own expressions, stamp and loops: its source, and the values of its indices.
        self.traced: dict[object, tuple[Stamped, _Indices, set[str]]] = {}
        # The values that were solved for an index, where they differ from its stamp.
        self.rewritten: dict[str, set[Expr]] = defaultdict(set)
        self.moved_out: list[tuple[Stamped, Loop, Path, bool]] = []
        self.loops_met: set[str] = set()

    def trace(self, statement: Statement, path: Path) -> None:
        if not isinstance(statement, Stamped):
            return
        time = statement.original_time
        sources = [
            (source, outer)
            for source, outer in self.sources
            if (
                source.original_time[::2] == time[::2]
                if time
                else _outline(source) == _outline(statement)
            )
        ]
        if len(sources) != 1:
            return
        (source, outer), in_scope = sources[0], self.symbols | {s.name for s in loops_of(path)}
        names = [loop.name for loop in loops_of(outer)]
        claimed = dict(zip(names, (time or source.original_time)[1::2], strict=True))
        both = zip(own_expressions(source), own_expressions(statement), strict=False)
        pairs = [pair for old, new in both for pair in self._index_pairs(old, new)]
        if (indices := _solved(pairs, claimed)) is None:
            return
        for name in (name for name in names if indices[name] != claimed[name]):
            self.rewritten[name].add(indices[name])
        for loop in loops_of(outer):
            if symbols(indices[loop.name]) <= in_scope:
                self.loops_met.add(loop.name)
            elif indices[loop.name] == Sym(loop.name):
                # Moved before its loop, it stands for its first instance, and after it for its last.
                is_below = loop.name in self.loops_met
                self.moved_out.append((source, loop, outer[: outer.index(loop)], is_below))
                end = op("sub", loop.stop, 1) if is_below else loop.start
                indices[loop.name] = simplify(substitute(end, indices))
        unused = set(names).difference(*(symbols(old) for old, _ in pairs))
        self.traced[_identity(statement, path)] = source, indices, unused

    def restamped(self, statement: Statement, path: Path) -> Statement:
        if not isinstance(statement, Stamped):
            return statement
        time: tuple[Expr, ...] = ()
        if traced := self.traced.get(_identity(statement, path)):
            # An index that this statement does not use has the value that the others agree on.
            source, indices, unused = traced
            borrowed = [(name, value) for name in unused for value in self.rewritten.get(name, ())]
            if len(dict(borrowed)) == len(borrowed):
                time = tuple(substitute(e, indices | dict(borrowed)) for e in source.original_time)
        in_scope = self.symbols | {loop.name for loop in loops_of(path)}
        return replace(statement, original_time=time * all(symbols(e) <= in_scope for e in time))

    def _index_pairs(self, old: Expr, new: Expr) -> Iterator[_Pair]:
        """As far as the two have the same shape."""
        if old.dtype == new.dtype == INDEX and is_affine(old) and is_affine(new):
            yield old, new
        elif _head(old) == _head(new) and (not isinstance(old, Load) or old.array in self.arrays):
            for operands in zip(old.args, new.args, strict=True):
                yield from self._index_pairs(*operands)


def _identity(statement: Stamped, path: Path) -> object:
    return own_expressions(statement), statement.original_time, *(s.name for s in loops_of(path))


def _head(expr: Expr) -> object:
    return type(expr), getattr(expr, "op", ""), getattr(expr, "array", ""), len(expr.args)


def _outline(statement: Stamped) -> object:
    touched = [_head(load) for expr in own_expressions(statement) for load in loads(expr)]
    return type(statement), touched


def _solved(pairs: Sequence[_Pair], claimed: _Indices) -> _Indices | None:
    """Values of the indices that turn each old expression into the new one, as near the claim as can be."""

    def holds(indices: Mapping[str, Expr]) -> bool:
        return all(
            linear(simplify(substitute(old, indices))) == linear(simplify(new))
            for old, new in pairs
        )

    def with_solved(indices: _Indices, name: str, old: Expr, new: Expr) -> _Indices:
        if not (factor := coefficient(old, name)):
            return indices
        rest = substitute(linear(old).without(Sym(name)).expr(), indices)
        gap = linear(simplify(op("sub", new, rest)))
        value = Linear({atom: c // factor for atom, c in gap.terms.items()}, gap.constant // factor)
        return indices | {name: value.expr()} if value * factor == gap else indices

    if holds(claimed):
        return claimed
    # An expression of one index decides that index. Of the others, one may have changed too.
    indices = claimed
    for old, new in pairs:
        if len(used := symbols(old) & claimed.keys()) == 1:
            indices = with_solved(indices, min(used), old, new)
    guesses = [with_solved(indices, name, *pair) for name in reversed(claimed) for pair in pairs]
    # Prefer to blame the index whose own loop the new value is still about.
    guesses.sort(
        key=lambda guess: sum(len(symbols(e) - symbols(claimed[n])) for n, e in guess.items())
    )
    return next(filter(holds, [indices, *guesses]), None)
