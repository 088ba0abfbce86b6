"""Rough counts of how much a program does at its sizes."""

from __future__ import annotations

import math

from autotune.ir.dtypes import INDEX
from autotune.ir.expr import MATH_FUNCTIONS, Expr, Op, loads, subexpressions, symbols
from autotune.ir.immutable import remembered
from autotune.ir.linear import Ranges
from autotune.ir.nodes import Assign, Body, Loop, Mode, Program, Statement, While, children
from autotune.ir.tree import Path, exact_ranges, extent, find_all, loops_of, ranges_at, walk_paths

# The trip count assumed for a loop whose bounds depend on data.
UNKNOWN_TRIPS = 32

# Beside so many operations, reading the clock takes no time.
_LONG_STEP = 20_000


@remembered
def statement_count(statement: Statement) -> int:
    return 1 + sum(map(statement_count, children(statement)))


def trips(loop: Loop, ranges: Ranges) -> int:
    most = max(extent(loop, ranges), 0)
    return min(most, UNKNOWN_TRIPS) if loads(loop.start) or loads(loop.stop) else most


def executions(path: Path, ranges: Ranges) -> int:
    """How often the path's innermost body runs at most, guessing data-dependent trip counts."""
    ranges = ranges_at(path, ranges)
    counts = (
        trips(s, ranges) if isinstance(s, Loop) else UNKNOWN_TRIPS
        for s in path
        if isinstance(s, Loop | While)
    )
    return math.prod(counts)


def cost_of(operation: Op) -> int:
    """In plain operations."""
    return 8 if operation.op in MATH_FUNCTIONS else 1


def operations(program: Program, body: Body, outer: Path = ()) -> int:
    """Estimate the stores and arithmetic operations in one run of a body, ignoring transfers."""
    ranges = ranges_at(outer, exact_ranges(program))
    total = 0
    for statement, path in walk_paths(body):
        if isinstance(statement, Assign):
            arithmetic = (
                e for e in subexpressions(statement.value) if isinstance(e, Op) and e.dtype != INDEX
            )
            total += executions(path, ranges) * (1 + sum(map(cost_of, arithmetic)))
    return total


def rounding_depth(program: Program) -> int:
    """The length of the longest reduction: how many times one element may be updated."""
    ranges = exact_ranges(program)
    depth = 1
    for statement, path in walk_paths(program.body):
        if isinstance(statement, Assign):
            target = statement.target
            owners = [
                n
                for n, s in enumerate(path)
                if isinstance(s, Loop) and target.array in {c.name for c in s.locals}
            ]
            inner = path[owners[0] + 1 :] if owners else path
            own = set() if loads(target)[1:] else symbols(target)
            repeating = tuple(s for s in inner if not (isinstance(s, Loop) and s.name in own))
            depth = max(depth, executions(repeating, ranges_at(path, ranges)))
    return depth


def arithmetic(program: Program) -> int:
    """The most arithmetic operations on data in one call, guessing data-dependent trip counts."""
    ranges = exact_ranges(program)
    return sum(
        executions(path, ranges)
        * sum(
            isinstance(e, Op) and e.dtype != INDEX and e.op not in ("cast", "neg")
            for e in subexpressions(statement.value)
        )
        for statement, path in walk_paths(program.body)
        if isinstance(statement, Assign)
    )


def has_long_steps(program: Program, loop: Loop, margin: int = 1) -> bool:
    """Whether an outermost serial loop holds several nests, and they are worth timing apart."""
    nests = [s for s in loop.body if find_all([s], Loop)]
    return (
        loop.mode is Mode.SERIAL
        and len(nests) > 1
        and operations(program, loop.body, (loop,)) >= margin * _LONG_STEP
    )


def sums_in_blocks(total: Expr, path: Path) -> bool:
    """Whether the innermost loop accumulates into one float32 element.

    Partial sums must then be kept: adding each term straight to `total` would lose precision.
    """
    loops = loops_of(path)
    return total.dtype == "float32" and bool(loops) and loops[-1].name not in symbols(total)
