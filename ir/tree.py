"""Walking and rebuilding the statement tree."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from collections.abc import Container as Names
from dataclasses import replace
from functools import partial
from itertools import chain, product
from typing import Any, TypeAlias, TypeVar

from autotune.ir.errors import IllegalScheduleError, unknown
from autotune.ir.expr import (
    TRUE,
    Check,
    Const,
    Expr,
    Load,
    Op,
    all_of,
    can_fail,
    loads,
    op,
    operands_of,
    rewrite,
    subexpressions,
    symbols,
)
from autotune.ir.immutable import changed, remembered
from autotune.ir.linear import SIZE_LIMIT, Interval, Ranges, interval, linear
from autotune.ir.nodes import (
    AllReduce,
    Assign,
    Body,
    Container,
    CopyIn,
    CopyOut,
    If,
    Launch,
    LibraryCall,
    Loop,
    Prefetch,
    Program,
    Region,
    Routine,
    Stamped,
    Statement,
    TiledProduct,
    View,
    While,
    children,
    declared_by,
)
from autotune.ir.simplify import simplify, substitute

S = TypeVar("S", bound=Statement)
# The statements around a statement, outermost first. An else branch appears as a negated `If`.
Path: TypeAlias = tuple[Loop | If | While | Launch, ...]


def walk(body: Iterable[Statement]) -> Iterator[Statement]:
    pending = list(body)[::-1]
    while pending:
        yield (statement := pending.pop())
        pending += children(statement)[::-1]


def find_all(body: Iterable[Statement], kind: type[S]) -> list[S]:
    return [statement for statement in walk(body) if isinstance(statement, kind)]


def walk_paths(body: Iterable[Statement], path: Path = ()) -> Iterator[tuple[Statement, Path]]:
    for statement in body:
        yield statement, path
        if isinstance(statement, Loop | If | While | Launch):
            yield from walk_paths(statement.body, (*path, statement))
        if isinstance(statement, If) and statement.orelse:
            yield from walk_paths(statement.orelse, (*path, else_arm(statement)))


def else_arm(branch: If) -> If:
    return If(op("not", branch.condition), branch.orelse)


def operand_guard(expr: Expr, earlier: Sequence[Expr]) -> Path:
    """The condition under which the operand that follows the `earlier` ones is evaluated."""
    if not earlier or not isinstance(expr, Op) or expr.op not in ("and", "or", "select"):
        return ()
    holds = expr.op != "or" and len(earlier) == 1
    return (If(earlier[0] if holds else op("not", earlier[0]), ()),)


def guarded_loads(expr: Expr, path: Path) -> Iterator[tuple[Load, Path]]:
    if isinstance(expr, Load):
        yield expr, path
    for position, arg in enumerate(expr.args):
        yield from guarded_loads(arg, path + operand_guard(expr, expr.args[:position]))


def loops_of(path: Path) -> list[Loop]:
    return [step for step in path if isinstance(step, Loop)]


@remembered
def names_within(statement: Statement) -> tuple[str, ...]:
    """Those of the loops in it, its own first."""
    own = (statement.name,) if isinstance(statement, Loop) else ()
    return (*own, *chain.from_iterable(map(names_within, children(statement))))


@remembered
def _holders(parent: Program | Loop | If | While | Launch) -> dict[str, Statement]:
    """For each loop within a body, the first of its statements that holds it."""
    return {name: s for s in reversed(parent.body) for name in names_within(s)}


def locate(program: Program, name: str) -> tuple[Loop, Path]:
    if not (holder := _holders(program).get(name)):
        raise IllegalScheduleError(unknown("loop", name, list(dict.fromkeys(loop_names(program)))))
    path: Path = ()
    while not isinstance(holder, Loop) or holder.name != name:
        assert isinstance(holder, Loop | If | While | Launch)
        if isinstance(holder, If) and name not in _holders(holder):
            holder = else_arm(holder)
        path, holder = (*path, holder), _holders(holder)[name]
    return holder, path


def own_expressions(statement: Statement) -> tuple[Expr, ...]:
    """The expressions of a statement, without those of the statements inside it."""
    found: list[Expr] = []

    def note(expr: Expr) -> Expr:
        found.append(expr)
        return expr

    match statement:
        case Assign(target, value):
            return target, value
        case Launch(tiles=TiledProduct()):  # its formulas restate those of its body
            statement = replace(statement, tiles=None)
        case If(condition) | While(condition):
            return (condition,)
        case Loop(_, start, stop):
            return start, stop
    map_own_expressions(statement, note)
    return tuple(found)


def all_expressions(body: Iterable[Statement]) -> Iterator[Expr]:
    for statement in walk(body):
        for expr in own_expressions(statement):
            yield from subexpressions(expr)


def checks_in(body: Iterable[Statement]) -> list[Check]:
    failing = (expr for s in walk(body) for expr in own_expressions(s) if can_fail(expr))
    parts = chain.from_iterable(map(subexpressions, failing))
    return list(dict.fromkeys(part for part in parts if isinstance(part, Check)))


def symbols_in(body: Iterable[Statement]) -> set[str]:
    return {name for s in walk(body) for expr in own_expressions(s) for name in symbols(expr)}


def own_reads(statement: Statement) -> list[Load]:
    """What a statement reads, not counting the target of an update."""
    match statement:
        case Assign(target, value):
            return [load for expr in (*target.args, value) for load in loads(expr)]
        case LibraryCall(_, reads, writes, values, extents):
            used = (*reads, *(e for load in writes for e in load.args), *values, *extents)
            return [load for expr in used for load in loads(expr)]
        case Loop() | If() | While():
            return [load for expr in own_expressions(statement) for load in loads(expr)]
    return []


@remembered
def _read_by(statement: Statement) -> frozenset[str]:
    updated = [statement.target] if isinstance(statement, Assign) and statement.combine else []
    return read_names(children(statement)) | {x.array for x in own_reads(statement) + updated}


@remembered
def _written_by(statement: Statement) -> frozenset[str]:
    if isinstance(statement, LibraryCall):
        return frozenset(load.array for load in statement.writes)
    if not isinstance(statement, Assign | AllReduce):
        return written_names(children(statement))
    prefix = statement.prefix if isinstance(statement, AllReduce) else None
    return frozenset(load.array for load in (statement.target, prefix) if load)


def read_names(body: Body) -> frozenset[str]:
    return frozenset[str]().union(*map(_read_by, body))


def written_names(body: Body) -> frozenset[str]:
    return frozenset[str]().union(*map(_written_by, body))


def touched_names(body: Body) -> frozenset[str]:
    return read_names(body) | written_names(body)


def local_names(body: Iterable[Statement]) -> set[str]:
    return {c.name for statement in body for c in declared_by(statement)}


def loop_names(program: Program) -> list[str]:
    return list(chain.from_iterable(map(names_within, program.body)))


def element_names(program: Program) -> list[str]:
    """The names that a schedule can refer to, in an order that no renaming changes."""
    return [*program.containers, *loop_names(program)]


def fresh_name(wanted: str, taken: Names[str]) -> str:
    name, count = wanted, 1
    while name in taken:
        count += 1
        name = f"{wanted}#{count}"
    return name


def map_bodies(statement: S, change: Callable[[Body], Body]) -> S:
    if isinstance(statement, If):
        return changed(statement, body=change(statement.body), orelse=change(statement.orelse))
    if isinstance(statement, Loop | While | Launch):
        return changed(statement, body=change(statement.body))
    return statement


def map_statements(body: Body, change: Callable[[Statement], Iterable[Statement]]) -> Body:
    """Replace each statement by any number of others, innermost first."""
    rebuilt = (map_bodies(s, lambda inner: map_statements(inner, change)) for s in body)
    return tuple(new for statement in rebuilt for new in change(statement))


def map_with_paths(program: Program, change: Callable[[Statement, Path], Statement]) -> Program:
    """Replace each statement, innermost first. `change` also gets the statement's original path."""

    def block(body: Body, path: Path) -> Body:
        return tuple(change(rebuilt(statement, path), path) for statement in body)

    def rebuilt(old: Statement, path: Path) -> Statement:
        if isinstance(old, If):
            orelse = block(old.orelse, (*path, else_arm(old)))
            return changed(old, body=block(old.body, (*path, old)), orelse=orelse)
        if isinstance(old, Loop | While | Launch):
            return changed(old, body=block(old.body, (*path, old)))
        return old

    return replace(program, body=block(program.body, ()))


def splice(body: Body, old: Statement, new: Iterable[Statement]) -> Body:
    """Replace the statement `old`, found by identity, with the statements `new`."""
    replacement = tuple(new)

    def visit(statements: Body) -> Body:
        for index, statement in enumerate(statements):
            if statement is old:
                return statements[:index] + replacement + statements[index + 1 :]
            if isinstance(old, Loop) and old.name not in names_within(statement):
                continue
            if (rebuilt := map_bodies(statement, visit)) is not statement:
                return (*statements[:index], rebuilt, *statements[index + 1 :])
        return statements

    return visit(body)


def with_replaced(program: Program, old: Statement, *new: Statement) -> Program:
    return replace(program, body=splice(program.body, old, new))


def with_local(program: Program, old: Statement, new: Body, *declared: Container) -> Program:
    """Replace a statement, and add the `declared` containers to the scope around it."""
    path = next(path for statement, path in walk_paths(program.body) if statement is old)
    scope = next((step for step in reversed(path) if isinstance(step, Loop | Launch)), None)
    if scope is None:
        return replace(with_replaced(program, old, *new), locals=program.locals + declared)
    wider = replace(scope, body=splice(scope.body, old, new), locals=scope.locals + declared)
    return with_replaced(program, scope, wider)


def guarded(conditions: Iterable[Expr], body: Body) -> Body:
    """Wrap the body in an `if` on the conditions, merging with the body if that is a lone `if`."""
    tests = [test for condition in conditions for test in operands_of("and", condition)]
    time: tuple[Expr, ...] = ()
    match body:
        case [If(condition, inner, (), time)]:
            tests, body = tests + operands_of("and", condition), inner
    tests = [test for test in dict.fromkeys(tests) if test != TRUE]
    return (If(all_of(tests), body, (), time),) if tests and body else body


def map_shapes(
    containers: Iterable[Container], change: Callable[[Expr], Expr]
) -> tuple[Container, ...]:
    return tuple(changed(c, shape=tuple(map(change, c.shape))) for c in containers)


def map_own_expressions(statement: Statement, change: Callable[[Expr], Expr]) -> Statement:
    def time(old: Stamped) -> tuple[Expr, ...]:
        """Substituting a loop's index rewrites this too, so a step need not know of it."""
        return tuple(e if type(e) is Const else change(e) for e in old.original_time)

    def region(old: Region) -> Region:
        return Region(old.array, change(old.start), change(old.stop))

    def view(old: View) -> View:
        shape, strides = tuple(map(change, old.shape)), tuple(map(change, old.strides))
        return View(old.array, change(old.offset), shape, strides)

    match statement:
        case Assign(target) | AllReduce(target) | Prefetch(target):
            new_target = change(target)
            assert isinstance(new_target, Load)
            if not isinstance(statement, Assign):
                return replace(statement, target=new_target)
            value, when = change(statement.value), time(statement)
            return Assign(
                new_target, value, statement.combine, statement.atomic, when, statement.is_async
            )
        case Loop(_, start, stop):
            private = map_shapes(statement.locals, change)
            return changed(statement, start=change(start), stop=change(stop), locals=private)
        case If(condition) | While(condition):
            return changed(statement, condition=change(condition), original_time=time(statement))
        case LibraryCall(function, reads, writes, values, extents):
            parts: Any = (tuple(map(change, part)) for part in (reads, writes, values, extents))
            return LibraryCall(function, *parts, original_time=time(statement))  # type: ignore[misc]
        case CopyIn() | CopyOut():
            return replace(statement, region=region(statement.region))
        case Launch(routine=call):
            if call:
                call = Routine(call.function, tuple(map(view, call.operands)), change(call.scalar))
            regions, tiles = tuple(map(region, statement.regions)), statement.tiles
            tiles = tiles and tiles.mapped(change)
            return replace(
                statement,
                regions=regions,
                routine=call,
                tiles=tiles,
                locals=map_shapes(statement.locals, change),
            )
    return statement


def map_expressions(body: Body, change: Callable[[Expr], Expr]) -> Body:
    return map_statements(body, lambda statement: [map_own_expressions(statement, change)])


def substitute_in(body: Body, values: Mapping[str, Expr]) -> Body:
    def change(expr: Expr) -> Expr:
        return expr if symbols(expr).isdisjoint(values) else simplify(substitute(expr, values))

    return map_expressions(body, change)


def replace_loads(body: Body, change: Callable[[Load], Expr], array: str = "") -> Body:
    """If only the loads of one `array` change, the statements that do not use it are skipped."""

    def rule(expr: Expr) -> Expr:
        return change(expr) if isinstance(expr, Load) else expr

    def visit(statement: Statement) -> Statement:
        if (
            array
            and isinstance(statement, Loop | Assign)
            and array not in touched_names((statement,))
        ):
            return statement
        inner = map_bodies(statement, lambda body: tuple(map(visit, body)))
        return map_own_expressions(inner, lambda expr: rewrite(expr, rule))

    return tuple(map(visit, body))


def loop_range(loop: Loop, ranges: Ranges) -> Interval:
    low, high = interval(loop.start, ranges)[0], interval(loop.stop, ranges)[1] - 1
    return low, max(low, high)


def ranges_at(path: Iterable[Statement], outer: Ranges | None = None) -> dict[str, Interval]:
    """The interval of each loop index on a path."""
    ranges = dict(outer or {})
    for step in path:
        if isinstance(step, Loop):
            ranges[step.name] = loop_range(step, ranges)
    return ranges


def extent(loop: Loop, ranges: Ranges) -> int:
    """The most iterations that one run of the loop can have."""
    low, high = loop_range(loop, ranges)
    ends = product(operands_of("max", loop.start), operands_of("min", loop.stop))
    spans = (linear(stop) - linear(start) for start, stop in [(loop.start, loop.stop), *ends])
    return min(high - low + 1, *(span.interval(ranges)[1] for span in spans))


def size_ranges(program: Program) -> dict[str, Interval]:
    """The ranges that hold for the sizes in every call: no extent is negative."""
    extents = {name for c in program.arguments for e in c.shape for name in symbols(e)}
    return dict.fromkeys(extents, (0, SIZE_LIMIT))


def exact_ranges(program: Program) -> dict[str, Interval]:
    """The sizes that the program is specialised on, as intervals."""
    return size_ranges(program) | {name: (size, size) for name, size in program.sizes}


def simplified(body: Body, ranges: Ranges) -> Body:
    """Simplify every expression by the ranges of the loops around it. No loop disappears."""
    result: list[Statement] = []
    for original in body:
        statement = map_own_expressions(original, lambda e: simplify(e, ranges))
        inner = ranges_at([statement], ranges)
        statement = map_bodies(statement, partial(simplified, ranges=inner))
        if isinstance(statement, If) and isinstance(statement.condition, Const):
            result.extend(statement.body if statement.condition.value else statement.orelse)
        else:
            result.append(statement)
    return tuple(result)


def specialise(program: Program, sizes: Mapping[str, int]) -> Program:
    """The program with these symbols replaced by their values."""
    values = {name: Const(size) for name, size in sizes.items()}

    def change(expr: Expr) -> Expr:
        return simplify(substitute(expr, values))

    body = map_expressions(program.body, lambda expr: substitute(expr, values))
    return replace(
        program,
        arguments=map_shapes(program.arguments, change),
        locals=map_shapes(program.locals, change),
        assumptions=tuple(a for a in map(change, program.assumptions) if not isinstance(a, Const)),
        body=simplified(body, size_ranges(program)),
    )
