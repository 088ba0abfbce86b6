"""Keep the compiler from vectorising the sums that have to run in order.

gcc 12.2 loses or repeats terms if an iteration adds several, and loads them in another order than
they lie in memory (its bug 110381). No flag turns that off, and such sums gain little from vectors.
"""

from __future__ import annotations

from dataclasses import replace

from autotune.ir.dtypes import FLOATS
from autotune.ir.expr import Op, loads, symbols
from autotune.ir.kernels import launch_of
from autotune.ir.linear import Ranges
from autotune.ir.nodes import Assign, KeepScalar, Loop, Mode, Program, Statement, While
from autotune.ir.tree import (
    Path,
    extent,
    local_names,
    loops_of,
    map_with_paths,
    ranges_at,
    read_names,
    size_ranges,
    walk_paths,
)
from autotune.targets.machine import Target

# gcc unrolls an inner loop of up to so many iterations, and then vectorises the one around it.
_MOST_UNROLLED = 16


def keep_sums_scalar(program: Program, target: Target) -> Program:
    """Have the compiler leave a serial loop scalar if each iteration adds several terms to running sums."""
    sizes = size_ranges(program)

    def change(loop: Statement, path: Path) -> Statement:
        if not isinstance(loop, Loop | While) or launch_of(path):
            return loop
        if isinstance(loop, Loop) and loop.mode not in (Mode.SERIAL, Mode.UNROLLED, Mode.THREADS):
            return loop
        ranges = ranges_at([*path, loop], sizes)
        if _may_become_innermost(loop, ranges) and _carried_terms(loop) > 1:
            return replace(loop, body=(KeepScalar(), *loop.body))
        return loop

    return map_with_paths(program, change)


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
