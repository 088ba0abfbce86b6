"""Collects the statements and containers of a program as a front end walks its source."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from autotune.ir.dtypes import Number
from autotune.ir.errors import UnsupportedError
from autotune.ir.expr import Check, Expr, Load, Site, Sym, can_fail, const, loads
from autotune.ir.linear import Interval
from autotune.ir.nodes import Assign, Container, Loop, Statement
from autotune.ir.simplify import simplify
from autotune.ir.tree import fresh_name, loop_range


class Builder:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.ranges: dict[str, Interval] = {}
        self.statements: list[Statement] = []
        self.locals: list[Container] = []
        # Scalars that are assigned once, so that reading them later gives the same value.
        self.settled: set[str] = set()
        self.indices: set[str] = set()
        # What a new array should be called: the variable that it is being assigned to.
        self.naming = "array"
        self._names: set[str] = set()
        self._lasting: set[str] = set()

    def refuse(self, problem: str, advice: str) -> UnsupportedError:
        return UnsupportedError(f"{self.site}: {problem}. {advice}.")

    def name(self, wanted: str, lasting: bool = False) -> str:
        """An unused name. A `lasting` one stays taken after a roll-back."""
        name = fresh_name(wanted, self._names | self._lasting)
        (self._lasting if lasting else self._names).add(name)
        return name

    def declare(self, wanted: str, dtype: str, shape: tuple[Expr, ...] = ()) -> Container:
        self.locals.append(Container(self.name(wanted), dtype, shape))
        return self.locals[-1]

    def simplify(self, expr: Expr) -> Expr:
        return simplify(expr, self.ranges)

    def assign(self, target: Load, value: Expr) -> None:
        self.statements.append(Assign(target, self.simplify(value)))

    def check(self, op: str, args: tuple[Expr, ...], problem: str) -> Expr:
        return self.simplify(Check(op, args, args[0].dtype, problem, self.site))

    def bounded(self, op: str, value: Expr, low: Number, high: Number, problem: str) -> Expr:
        return self.check(op, (value, const(low, value.dtype), const(high, value.dtype)), problem)

    def hold(self, wanted: str, value: Expr) -> Expr:
        """An expression for the value as it is now, whatever is stored later."""
        value = self.simplify(value)
        read = loads(value)
        stable = not read or (read == [value] and read[0].array in self.settled)
        if stable and not can_fail(value):
            return value
        variable = self.declare(wanted, value.dtype)
        self.settled.add(variable.name)
        self.assign(variable.at(), value)
        # Arithmetic on indices stays in the open for the analyses; the store keeps its checks.
        return value if stable else variable.at()

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        outer, self.statements = self.statements, []
        try:
            yield self.statements
        finally:
            self.statements = outer

    @contextmanager
    def loop(self, wanted: str, start: Expr, stop: Expr) -> Iterator[Sym]:
        loop = Loop(self.name(wanted), self.simplify(start), self.simplify(stop), ())
        self.ranges[loop.name] = loop_range(loop, self.ranges)
        self.indices.add(loop.name)
        outer, self.locals = self.locals, []
        with self.nested() as body:
            yield Sym(loop.name)
        self.statements.append(replace(loop, body=tuple(body), locals=tuple(self.locals)))
        self.locals = outer

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes back everything emitted from now on."""
        statements, declared, names = len(self.statements), len(self.locals), set(self._names)

        def roll_back() -> None:
            del self.statements[statements:], self.locals[declared:]
            self._names &= names
            self.settled &= names
            self.indices &= names

        return roll_back
