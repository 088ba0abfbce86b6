"""Resolve ahead of a call the bounds checks and other checks that depend only on the sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from autotune.ir.assumptions import Assumptions, non_affine_symbols
from autotune.ir.dtypes import INDEX
from autotune.ir.errors import OutOfRangeError
from autotune.ir.expr import (
    Check,
    Expr,
    Load,
    Sym,
    all_of,
    can_fail,
    loads,
    op,
    symbols,
    with_args,
)
from autotune.ir.linear import SIZE_LIMIT, Ranges, interval, is_affine
from autotune.ir.nodes import Body, If, Loop, Program, Statement, While
from autotune.ir.simplify import evaluate, simplify
from autotune.ir.tree import (
    Path,
    all_expressions,
    else_arm,
    map_own_expressions,
    map_shapes,
    operand_guard,
    ranges_at,
    size_ranges,
    specialise,
    walk,
)


def _index_expressions(program: Program) -> Iterator[Expr]:
    """The shapes, loop bounds, data-independent conditions and subscripts of a program."""
    for container in program.containers.values():
        yield from container.shape
    for statement in walk(program.body):
        if isinstance(statement, Loop):
            yield from (statement.start, statement.stop)
        elif isinstance(statement, If) and not loads(statement.condition):
            yield statement.condition
    for expr in all_expressions(program.body):
        if isinstance(expr, Load):
            yield from expr.args


def size_symbols(program: Program) -> list[str]:
    """The symbols used in shapes, bounds, conditions or subscripts, and not only as data."""
    used = {name for expr in _index_expressions(program) for name in symbols(expr)}
    return [name for name in program.symbols if name in used or program.template]


def resolve(program: Program, sizes: Mapping[str, int]) -> Program:
    """Drop the checks that pass at these sizes, and record what that assumes of the sizes.

    Raises if a check is sure to fail. Checks that depend on data stay for the run.
    """
    awkward = {name for expr in _index_expressions(program) for name in non_affine_symbols(expr)}
    pinned = {name: sizes[name] for name in program.symbols if name in awkward}
    program = specialise(program, pinned)
    resolver = _Resolver(sizes, size_ranges(program))
    private = map_shapes(program.locals, lambda extent: resolver.expr(extent, ()))
    body = resolver.body(program.body, ())
    pins = [op("eq", Sym(name), size) for name, size in pinned.items()]
    return replace(
        program,
        body=body,
        locals=private,
        assumptions=tuple(dict.fromkeys([*program.assumptions, *pins, *resolver.conditions])),
    )


class _Resolver(Assumptions):
    def __init__(self, sizes: Mapping[str, int], ranges: Ranges) -> None:
        super().__init__(sizes, ranges)
        self._resolved: dict[tuple[Expr, Path], Expr] = {}

    def body(self, body: Body, path: Path) -> Body:
        return tuple(self.statement(statement, path) for statement in body)

    def statement(self, statement: Statement, path: Path) -> Statement:
        new = map_own_expressions(statement, lambda expr: self.expr(expr, path))
        if isinstance(new, If):
            orelse = self.body(new.orelse, (*path, else_arm(new)))
            return If(new.condition, self.body(new.body, (*path, new)), orelse)
        if isinstance(new, Loop | While):
            return replace(new, body=self.body(new.body, (*path, new)))
        return new

    def expr(self, expr: Expr, path: Path) -> Expr:
        if not can_fail(expr):
            return expr
        if known := self._resolved.get((expr, path)):
            return known
        args: list[Expr] = []
        for arg in expr.args:
            args.append(self.expr(arg, path + operand_guard(expr, args)))
        new = simplify(with_args(expr, args), ranges_at(path, self.ranges))
        self._resolved[expr, path] = self.check(new, path) if isinstance(new, Check) else new
        return self._resolved[expr, path]

    def check(self, check: Check, path: Path) -> Expr:
        value = check.args[0]
        if check.op == "index":
            return self.subscript(check, path)
        if check.op not in ("within", "strictly", "outside") or value.dtype != INDEX:
            return check
        inside = all_of([op("le", check.args[1], value), op("le", value, check.args[2])])
        failure = inside if check.op == "outside" else op("not", inside)
        if is_affine(failure) and self.never(failure, path, otherwise=check.error()):
            return value
        return check

    def subscript(self, check: Check, path: Path) -> Expr:
        value, extent = check.args
        if not is_affine(extent):
            return check
        if not is_affine(value):
            return self.bounded(check, path)
        negative, wrapped = op("lt", value, 0), simplify(op("add", value, extent))
        size = f" for an axis of size {evaluate(extent, self.sizes)}" if self.knows(extent) else ""
        error = OutOfRangeError(f"{check.site}: {check.problem}{size}")
        outside = op("or", op("le", extent, value), op("lt", wrapped, 0))
        if not self.never(outside, path, otherwise=error):
            return check
        if self.never(negative, path):
            return value
        if self.never(op("not", negative), path):
            return wrapped
        return op("select", negative, wrapped, value)

    def bounded(self, check: Check, path: Path) -> Expr:
        """A subscript read from data needs no check when its type or a mask keeps it in range."""
        value, extent = check.args
        low, high = interval(value, ranges_at(path, self.ranges))
        fits = low >= 0 and high < SIZE_LIMIT and self.never(op("le", extent, high), path)
        return value if fits else check
