"""Keep gcc 12 from vectorising or reordering the loops that it gets wrong.

No flag turns those faults off without all vectors, and such loops gain little from them.
"""

from __future__ import annotations

from dataclasses import replace

from autotune.ir.dtypes import FLOATS
from autotune.ir.expr import Expr, Load, Op, loads, symbols
from autotune.ir.kernels import launch_of
from autotune.ir.linear import Linear, Ranges, coefficient, linear
from autotune.ir.nodes import Assign, If, KeepScalar, Launch, Loop, Mode, Program, Statement, While
from autotune.ir.tree import (
    Path,
    extent,
    find_all,
    guarded_loads,
    local_names,
    loops_of,
    map_with_paths,
    own_expressions,
    ranges_at,
    read_names,
    size_ranges,
    walk_paths,
)
from autotune.targets.machine import Target

# gcc unrolls an inner loop of up to so many iterations, and then vectorises the one around it.
_MOST_UNROLLED = 16


def keep_loops_scalar(program: Program, target: Target) -> Program:
    """Have the compiler leave alone the kinds of host loop that gcc is known to miscompile."""
    sizes = size_ranges(program)

    def change(loop: Statement, path: Path) -> Statement:
        if not isinstance(loop, Loop | While) or launch_of(path) or find_all(loop.body, Launch):
            return loop
        if isinstance(loop, Loop) and loop.mode in (Mode.FULLY_UNROLLED, Mode.EXPLICIT_VECTOR):
            return loop
        ranges = ranges_at([*path, loop], sizes)
        if any(hazard(loop, ranges) for hazard in (_sums_in_order, _masks_groups, _overwrites)):
            return replace(loop, body=(KeepScalar(), *loop.body))
        return loop

    return map_with_paths(program, change)


def _sums_in_order(loop: Loop | While, ranges: Ranges) -> bool:
    """gcc loses or repeats terms if an iteration adds several, in another order than memory's.

    That is its bug 110381.
    """
    is_vector = isinstance(loop, Loop) and loop.mode.is_vector
    return not is_vector and _may_become_innermost(loop, ranges) and _carried_terms(loop) > 1


def _masks_groups(loop: Loop | While, ranges: Ranges) -> bool:
    """gcc mixes up the lanes of conditional loads, if it reads several neighbours in an iteration."""
    if isinstance(loop, While) or not _may_become_innermost(loop, ranges):
        return False
    conditional, certain = set[Load](), set[Load]()
    for statement, path in walk_paths(loop.body):
        for expr in own_expressions(statement):
            for load, guards in guarded_loads(expr, path):
                is_guarded = any(isinstance(guard, If) for guard in guards)
                (conditional if is_guarded else certain).add(load)
    return any(_is_strided(load, loop.name) for load in conditional - certain)


def _is_strided(load: Load, index: str) -> bool:
    *rows, last = [coefficient(subscript, index) for subscript in load.args] or [0]
    return None not in (*rows, last) and (any(rows) or last not in (-1, 0, 1))


def _overwrites(loop: Loop | While, ranges: Ranges) -> bool:
    """gcc reorders a nest as if no store could overwrite its own elements, as `y[i + j] = ...` does."""
    if isinstance(loop, While):
        return False
    for store, path in walk_paths(loop.body):
        if isinstance(store, Assign) and loop.name in (moving := symbols(store.target)):
            inner = {each.name for each in loops_of(path)} & moving
            known = ranges_at(path, ranges)
            if inner and not any(_separates(e, loop.name, inner, known) for e in store.target.args):
                return True
    return False


def _separates(subscript: Expr, index: str, inner: set[str], ranges: Ranges) -> bool:
    """Whether a step of the index moves the subscript further than the inner indices can."""
    terms = {atom: c for atom, c in linear(subscript).terms.items() if symbols(atom) & inner}
    low, high = Linear(terms).interval(ranges)
    return high - low < abs(coefficient(subscript, index) or 0)


def _may_become_innermost(loop: Loop | While, ranges: Ranges) -> bool:
    return all(
        inner.mode not in (Mode.VECTOR, Mode.EXPLICIT_VECTOR)
        and extent(inner, ranges_at(path, ranges)) <= max(_MOST_UNROLLED, inner.width)
        for inner, path in walk_paths(loop.body)
        if isinstance(inner, Loop)
    )


def _carried_terms(loop: Loop | While) -> int:
    """The terms that an iteration adds to floats which the next may read. Any doubt counts as two."""
    carried, terms = read_names(loop.body) - local_names([loop]), 0
    for store, path in walk_paths(loop.body):
        if not isinstance(store, Assign) or store.target.dtype not in FLOATS:
            continue
        moves = isinstance(loop, Loop) and loop.name in symbols(store.target)
        if store.target.array in carried and not moves:
            terms += 1 if _adds_one_term(store) and not loops_of(path) else 2
    return terms


def _adds_one_term(store: Assign) -> bool:
    match store.value:
        case Op("add" | "sub", (store.target, term)) if not store.combine:
            return store.target not in loads(term)
    return bool(store.combine)
