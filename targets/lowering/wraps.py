"""Passes for subscripts that wrap round, as those of periodic boundaries and `np.roll` do."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace

from autotune.ir.dtypes import INDEX
from autotune.ir.expr import (
    Check,
    Expr,
    Op,
    Sym,
    can_fail,
    loads,
    op,
    rewrite,
    subexpressions,
    symbols,
    with_args,
)
from autotune.ir.kernels import launch_of
from autotune.ir.linear import SIZE_LIMIT, Ranges, coefficient, interval
from autotune.ir.nodes import Loop, Mode, Program, Statement
from autotune.ir.simplify import simplify
from autotune.ir.tree import (
    Path,
    extent,
    find_all,
    guarded_loads,
    map_own_expressions,
    map_with_paths,
    own_expressions,
    ranges_at,
    size_ranges,
    walk_paths,
    written_names,
)
from autotune.targets.machine import Target

# Starting a shorter stretch costs more than it saves.
_LEAST_PERIOD = 16
_MODES = (Mode.SERIAL, Mode.VECTOR, Mode.AUTO_VECTOR)


def drop_sure_checks(program: Program, target: Target) -> Program:
    """Drop the check of a subscript that cannot leave its axis at these sizes, such as `k % n`."""
    sizes = size_ranges(program)

    def change(statement: Statement, path: Path) -> Statement:
        if not any(map(can_fail, own_expressions(statement))):
            return statement
        ranges = ranges_at(path, sizes)

        def unchecked(expr: Expr) -> Expr:
            if isinstance(expr, Check) and expr.op == "index":
                (low, high), (least, _) = (interval(arg, ranges) for arg in expr.args)
                if low >= 0 and high < least and not can_fail(expr.args[1]):
                    return expr.args[0]
            return expr

        return map_own_expressions(statement, lambda expr: rewrite(expr, unchecked))

    return map_with_paths(program, change)


def mark_wraps(program: Program, target: Target) -> Program:
    """Have an innermost loop on the host run from one wrap of its subscripts to the next."""
    sizes = size_ranges(program)

    def change(loop: Statement, path: Path) -> Statement:
        if not isinstance(loop, Loop) or loop.mode not in _MODES or launch_of(path):
            return loop
        ranges = ranges_at([*path, loop], sizes)
        is_plain = not any(loads(bound) or can_fail(bound) for bound in (loop.start, loop.stop))
        if not is_plain or find_all(loop.body, Loop) or extent(loop, ranges) < _LEAST_PERIOD:
            return loop
        found: dict[Expr, Expr] = {}
        for expr in _candidates(loop):
            if steps := _steps(expr, loop.name, found, ranges):
                found[expr] = simplify(steps, ranges)
        return replace(loop, wraps=tuple(found.items())) if found else loop

    return map_with_paths(program, change)


def _candidates(loop: Loop) -> Iterator[Expr]:
    """The parts of subscripts that may be computed ahead of their iteration, inner ones first."""
    changing = written_names(loop.body) | {container.name for container in loop.locals}
    found = [
        pair
        for statement, path in walk_paths(loop.body)
        for expr in own_expressions(statement)
        for pair in guarded_loads(expr, path)
    ]
    # What is read only under a condition may be out of bounds where that fails.
    readable = {load for load, guards in found if not guards and load.array not in changing}
    for load in dict.fromkeys(load for load, _ in found):
        for part in reversed(list(subexpressions(load))):
            is_choice = (
                isinstance(part, Op) and part.op in ("mod", "select") and part.dtype == INDEX
            )
            if is_choice and not can_fail(part) and readable.issuperset(loads(part)):
                yield part


def _steps(expr: Expr, index: str, inner: Container[Expr], ranges: Ranges) -> Expr | None:
    """For how many iterations the expression grows by one, as long as the `inner` ones do."""

    def unwrapped(part: Expr) -> Expr:
        return Sym(index) if part in inner else with_args(part, map(unwrapped, part.args))

    def slope(part: Expr) -> int | None:
        return coefficient(unwrapped(part), index)

    def is_small(part: Expr) -> bool:
        return part.dtype == INDEX and max(map(abs, interval(part, ranges))) <= 4 * SIZE_LIMIT

    match expr:
        case Op("mod", (value, period)) if slope(value) == 1 and index not in symbols(period):
            if is_small(period) and interval(period, ranges)[1] >= _LEAST_PERIOD:
                steps = op("max", op("sub", period, expr), 1)
                # A sum that is about to overflow goes on from another remainder.
                return op("select", op("lt", value, 2**62), steps, 1)
        case Op("select", (Op("lt" | "le" as test, (left, right)) as holds, then, otherwise)):
            if all(map(is_small, (left, right, expr))) and slope(then) == slope(otherwise) == 1:
                gap = op("add", op("sub", right, left), int(test == "le"))
                if slope(gap) == -1:
                    return op("select", holds, gap, SIZE_LIMIT)
                if slope(gap) == 1:
                    return op("select", holds, SIZE_LIMIT, op("sub", 1, gap))
    return None
