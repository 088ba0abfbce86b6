"""Passes that keep guards and ragged bounds out of the innermost loops."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from autotune.ir.domains import bounded_by, constraints
from autotune.ir.expr import (
    TRUE,
    Const,
    Expr,
    Sym,
    all_of,
    can_fail,
    loads,
    op,
    operands_of,
    symbols,
)
from autotune.ir.kernels import launch_of, mapped, registers, synchronises
from autotune.ir.linear import SIZE_LIMIT, Interval, Ranges, coefficient, inequalities, linear
from autotune.ir.nodes import Assign, Body, If, Launch, Loop, Mode, Program, Statement
from autotune.ir.simplify import non_negative, simplify
from autotune.ir.tree import (
    Path,
    find_all,
    guarded,
    loop_range,
    map_bodies,
    map_statements,
    map_with_paths,
    ranges_at,
    simplified,
    size_ranges,
    substitute_in,
    touched_names,
    walk_paths,
)
from autotune.targets.machine import Target


def move_guards(program: Program, target: Target) -> Program:
    """Move each guard out of the loops that it ignores, or into the bounds of an unrolled loop."""
    body = map_statements(simplified(program.body, size_ranges(program)), _unswitched)
    return replace(program, body=map_statements(body, _guard_as_bounds))


def separate_full_tiles(program: Program, target: Target) -> Program:
    """Give unrolled and vector loops a second version, with constant bounds, for whole tiles."""
    ranges = size_ranges(program)
    body = map_with_paths(
        replace(program, body=simplified(program.body, ranges)), partial(_predicated, ranges)
    ).body
    body = _with_full_tiles(body, ranges, frozenset())
    return replace(program, body=map_statements(simplified(body, ranges), _unswitched))


def _predicated(sizes: Ranges, loop: Statement, path: Path) -> Statement:
    """A warp runs both versions if its threads disagree, so only a run of accesses is worth that."""
    if not isinstance(loop, Loop) or not (launch := launch_of(path)):
        return loop
    threads = {s.name for s in mapped(path, Mode.GPU_THREADS, Mode.GPU_TEAM)}
    is_per_thread = any(symbols(bound) & threads for bound in (loop.start, loop.stop))
    is_run = _is_run(loop) and not touched_names(loop.body) <= registers(launch)
    span = tile_span(loop, ranges_at(path, sizes))
    if (
        not span
        or is_run
        or not (is_per_thread or not _is_run(loop))
        or (loop.start, loop.stop) == (Const(span[0]), Const(span[1] + 1))
    ):
        return loop
    return next(iter(_ragged({loop.name: span}, loop)))


def _is_run(loop: Loop) -> bool:
    """Whether its iterations store neighbours, or hold no loop that does."""
    stores = [store.target.args[-1] for store in find_all(loop.body, Assign) if store.target.args]
    inner = {step.name for step in find_all(loop.body, Loop)}
    return not inner or (
        bool(stores)
        and all(coefficient(e, loop.name) == 1 and not symbols(e) & inner for e in stores)
    )


def tile_span(loop: Loop, ranges: Ranges) -> Interval | None:
    """The constant range of a loop that is to be unrolled or vectorised as a whole."""
    low, high = loop_range(loop, ranges)
    whole = loop.mode in (Mode.UNROLLED, Mode.VECTOR) and high - low < loop.width
    return (low, high) if whole and _is_pure(loop.start) and _is_pure(loop.stop) else None


def _is_pure(expr: Expr) -> bool:
    return not loads(expr) and not can_fail(expr)


def _guard_as_bounds(statement: Statement) -> Iterable[Statement]:
    """The guard on a coarsened thread's items is the end of a tile, so it becomes a bound."""
    match statement:
        case Loop(name, Const(), Const(), [If(condition, body, ())], _, Mode.UNROLLED) if _is_pure(
            condition
        ):
            tests = operands_of("and", condition)
            forms = [constraints([If(test, ())]) for test in tests]
            if all(f and all(coefficient(form.expr(), name) for form in f) for f in forms):
                bounds = bounded_by(
                    name, constraints([statement]) + [form for f in forms for form in f]
                )
                return [replace(statement, start=bounds.start, stop=bounds.stop, body=body)]
    return [statement]


def _is_full(loop: Loop, span: Interval, ranges: Ranges) -> list[Expr]:
    gaps = (linear(loop.start) * -1 + span[0], linear(loop.stop) - span[1] - 1)
    tests = (simplify(non_negative(form), ranges) for gap in gaps for form in inequalities(gap))
    return [test for test in tests if test != TRUE]


def _with_full_tiles(
    body: Body, ranges: Ranges, settled: frozenset[str], on_gpu: bool = False
) -> Body:
    """Give a loop a second version for when the tiles inside it are whole, as far out as can be.

    On a GPU an unrolled loop leaves that to each of its copies, so that a warp splits only briefly.
    """
    result: list[Statement] = []
    for statement in body:
        spans: dict[str, Interval] = {}
        tests: list[Expr] = []
        is_copied = on_gpu and not all(map(_is_run, mapped([statement], Mode.UNROLLED)))
        if isinstance(statement, Loop) and _may_duplicate(statement) and not is_copied:
            inner = {loop.name for loop in find_all([statement], Loop)}
            for loop, path in walk_paths([statement]):
                if isinstance(loop, Loop) and loop.name not in settled:
                    span = tile_span(loop, ranges_at(path, ranges))
                    own = _is_full(loop, span, ranges_at(path, ranges)) if span else []
                    if span and own and not any(symbols(test) & inner for test in own):
                        spans[loop.name] = span
                        tests += own
        if not spans:
            inside = ranges_at([statement], ranges)
            there = on_gpu or isinstance(statement, Launch)
            inward = partial(_with_full_tiles, ranges=inside, settled=settled, on_gpu=there)
            result.append(map_bodies(statement, inward))
            continue
        whole, rest = (
            map_statements((statement,), partial(fix, spans)) for fix in (_full, _ragged)
        )
        if not on_gpu and (last := _only_ragged_iteration(tests, ranges)):
            rest = simplified(substitute_in((statement,), last), ranges)
        full, ragged = (
            _with_full_tiles(v, ranges, settled | spans.keys(), on_gpu) for v in (whole, rest)
        )
        result.append(If(all_of(dict.fromkeys(tests)), full, ragged))
    return tuple(result)


def _only_ragged_iteration(tests: list[Expr], ranges: Ranges) -> dict[str, Expr]:
    """If only the last iteration of one loop can fail the tests, its index. That tile's bounds are constants too."""
    names = symbols(all_of(tests))
    if len(names) != 1 or not names <= ranges.keys():
        return {}
    (name,) = names
    low, high = ranges[name]
    is_only = simplify(all_of(tests), {name: (low, high - 1)}) == TRUE
    return {name: Const(high)} if is_only and high < SIZE_LIMIT else {}


def _may_duplicate(loop: Loop) -> bool:
    parallel = any(s.mode.on_gpu or s.mode is Mode.THREADS for s in find_all([loop], Loop))
    return not parallel and not synchronises([loop]) and not find_all([loop], Launch)


def _full(spans: dict[str, Interval], statement: Statement) -> Iterable[Statement]:
    if isinstance(statement, Loop) and (span := spans.get(statement.name)):
        return [replace(statement, start=Const(span[0]), stop=Const(span[1] + 1))]
    return [statement]


def _ragged(spans: dict[str, Interval], statement: Statement) -> Iterable[Statement]:
    """Guard each unrolled copy. Its subscripts then stay constant, and its values in registers."""
    if isinstance(statement, Loop) and statement.mode is Mode.UNROLLED and statement.name in spans:
        index = Sym(statement.name)
        tests = op("le", statement.start, index), op("lt", index, statement.stop)
        return _full(spans, replace(statement, body=guarded(tests, statement.body)))
    return [statement]


def _unswitched(statement: Statement) -> Iterable[Statement]:
    """Move out of a loop the part of its lone guard that does not depend on it."""
    match statement:
        case Loop(name, _, _, [If(condition, then, orelse)]) if _is_pure(condition):
            if statement.mode.on_gpu or not _is_pure(statement.stop):
                return [statement]
            tests = operands_of("and", condition)
            varying = [test for test in tests if name in symbols(test)]
            if not orelse:
                inner = replace(statement, body=guarded(varying, then))
                return guarded([test for test in tests if test not in varying], (inner,))
            if not varying and _may_duplicate(statement):
                return [
                    If(
                        condition,
                        (replace(statement, body=then),),
                        (replace(statement, body=orelse),),
                    )
                ]
    return [statement]
