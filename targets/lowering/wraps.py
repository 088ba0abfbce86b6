"""Passes for subscripts that wrap round, as those of periodic boundaries and `np.roll` do."""

from __future__ import annotations

from collections.abc import Container, Iterator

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
    symbols,
    with_args,
)
from autotune.ir.immutable import changed
from autotune.ir.kernels import launch_of
from autotune.ir.linear import SIZE_LIMIT, Ranges, coefficient, interval
from autotune.ir.nodes import Loop, Mode, Program, Statement
from autotune.ir.simplify import simplify
from autotune.ir.tree import (
    Path,
    extent,
    find_all,
    guarded_loads,
    local_names,
    map_own_expressions,
    map_with_paths,
    names_within,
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
    """Take the branches of index arithmetic out of the host's innermost loops, so that they vectorise."""
    sizes = size_ranges(program)

    def change(loop: Statement, path: Path) -> Statement:
        if not isinstance(loop, Loop) or loop.mode not in _MODES or launch_of(path):
            return loop
        ranges = ranges_at([*path, loop], sizes)
        is_plain = not any(loads(bound) or can_fail(bound) for bound in (loop.start, loop.stop))
        is_flat = all(inner.mode is Mode.FULLY_UNROLLED for inner in find_all(loop.body, Loop))
        if not is_plain or not is_flat or extent(loop, ranges) < _LEAST_PERIOD:
            return loop
        wraps: dict[Expr, Expr] = {}
        invariants = []
        for expr in dict.fromkeys(_candidates(loop)):
            if loop.name not in symbols(expr):
                invariants.append(expr)
            elif steps := _steps(expr, loop.name, wraps, ranges):
                wraps[expr] = simplify(steps, ranges)
        return changed(loop, wraps=tuple(wraps.items()), invariants=tuple(invariants))

    return map_with_paths(program, change)


def _candidates(loop: Loop) -> Iterator[Expr]:
    """The branching index arithmetic that may be computed ahead of its iteration, inner parts first."""
    changing, inner = written_names(loop.body) | local_names([loop]), names_within(loop)[1:]
    roots = [(expr, path) for s, path in walk_paths(loop.body) for expr in own_expressions(s)]
    # What is read only under a condition may be out of bounds where that fails.
    readable = {
        load
        for root in roots
        for load, guards in guarded_loads(*root)
        if not guards and load.array not in changing
    }

    def within(expr: Expr) -> Iterator[Expr]:
        is_candidate = (
            isinstance(expr, Op)
            and expr.op in ("mod", "floordiv", "select")
            and expr.dtype == INDEX
            and not can_fail(expr)
            and symbols(expr).isdisjoint(inner)
            and readable.issuperset(loads(expr))
        )
        if not is_candidate or loop.name in symbols(expr):
            for operand in expr.args:
                yield from within(operand)
        if is_candidate:
            yield expr

    return (found for expr, _ in roots for found in within(expr))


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
