"""Collects the statements and containers of a program as a front end walks its source."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from autotune.ir.assumptions import Assumptions
from autotune.ir.dead_code import without_dead_code
from autotune.ir.dtypes import Number
from autotune.ir.errors import UnsupportedError
from autotune.ir.expr import (
    FALSE,
    Check,
    Const,
    Expr,
    Load,
    Site,
    Sym,
    can_fail,
    const,
    loads,
    op,
    size_of,
    symbols,
)
from autotune.ir.linear import Interval, Linear, linear
from autotune.ir.nodes import Assign, Container, If, Loop, Program, Statement
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import (
    Path,
    fresh_name,
    loop_range,
    loops_of,
    map_shapes,
    size_ranges,
    substitute_in,
)

MOST_STATEMENTS, MOST_OPERATIONS, DEEPEST_LOOP = 20_000, 20_000, 16


class Builder:
    def __init__(self, site: Site, sizes: Mapping[str, int], strict_fp: bool) -> None:
        self.site = site
        self.strict_fp = strict_fp
        self.ranges: dict[str, Interval] = {}
        # Shapes are decided for the sizes of this call. Other sizes may need another lifting.
        self.assumptions = Assumptions(sizes, self.ranges)
        self.path: Path = ()
        self.statements: list[Statement] = []
        self.locals: list[Container] = []
        self.containers: dict[str, Container] = {}
        # Scalars that are assigned once, so that reading them later gives the same value.
        self.assigned_once: set[str] = set()
        # The user's stores, and the arrays that must not be written because NumPy might share their
        # memory where we copy. Each such array maps to the variable that the error names.
        self.stores: list[tuple[str, Site]] = []
        self.read_only: dict[str, str] = {}
        # The terms of each sum in the current statement, keyed by the load of its result.
        self.sum_terms: dict[Expr, Any] = {}
        # The arrays that NumPy would surely lay out in C order.
        self.contiguous: set[str] = set()
        # A new array is named after the variable that is being assigned.
        self.name_hint = "array"
        # How many of the user's loops enclose this point. Unrolled loops do not count.
        self.loop_depth = 0
        self.consumed_iterators: frozenset[object] = frozenset()
        self._emitted = 0
        self._names: set[str] = set()
        self._permanent: set[str] = set()

    def refuse(self, problem: str, advice: str) -> UnsupportedError:
        return UnsupportedError(f"{self.site}: {problem}. {advice}.")

    def name(self, wanted: str, permanent: bool = False) -> str:
        """Reserve an unused name. A `permanent` one stays reserved after a roll-back."""
        name = fresh_name(wanted, self._names | self._permanent)
        (self._permanent if permanent else self._names).add(name)
        return name

    def declare(self, wanted: str, dtype: str, shape: tuple[Expr, ...] = ()) -> Container:
        container = Container(self.name(wanted), dtype, shape)
        self.locals.append(container)
        self.containers[container.name] = container
        return container

    def simplify(self, expr: Expr) -> Expr:
        if size_of(expr) > MOST_OPERATIONS:
            raise self.refuse(
                f"this takes more than {MOST_OPERATIONS} operations an element",
                "Split it with variables",
            )
        return simplify(expr, self.ranges)

    def assign(self, target: Load, value: Expr) -> None:
        self._emitted += 1
        if self._emitted > MOST_STATEMENTS:
            raise self.refuse(
                f"the kernel grows to more than {MOST_STATEMENTS} statements",
                "Loop over a range, not over a tuple, or split the kernel",
            )
        self.statements.append(Assign(target, self.simplify(value)))

    def check(self, op: str, args: tuple[Expr, ...], problem: str) -> Expr:
        return self.simplify(Check(op, args, args[0].dtype, problem, self.site))

    def check_range(self, op: str, value: Expr, low: Number, high: Number, problem: str) -> Expr:
        return self.check(op, (value, const(low, value.dtype), const(high, value.dtype)), problem)

    def snapshot(self, wanted: str, value: Expr) -> Expr:
        """Return an expression that keeps the current value, whatever is stored later."""
        value = self.simplify(value)
        read = loads(value)
        stable = not read or (read == [value] and read[0].array in self.assigned_once)
        if stable and not can_fail(value):
            return value
        variable = self.declare(wanted, value.dtype)
        self.assigned_once.add(variable.name)
        self.assign(variable.at(), value)
        # Index arithmetic stays inline so that analyses can read it. The store runs its checks.
        return value if stable else variable.at()

    def decide(self, condition: Expr) -> bool | None:
        """Return whether a condition holds here for this call's sizes, or None if that varies."""
        return self.assumptions.decide(self.simplify(condition), self.path)

    def require(self, condition: Expr, problem: str) -> None:
        """Emit a check that makes the call raise unless the condition holds."""
        if (condition := self.simplify(op("not", condition))) != FALSE:
            # Emit a branch, so that a condition on sizes alone is decided before the call runs.
            with self.nested() as failing:
                self.snapshot("failed", self.check_range("outside", Const(0), 0, 0, problem))
            self.statements.append(If(condition, tuple(failing)))

    def record_store(self, array: str) -> None:
        self.stores.append((array, self.site))
        self.require_unwritten(len(self.stores) - 1)

    def require_unwritten(self, since: int) -> None:
        for array, site in self.stores[since:]:
            if array in self.read_only:
                self.site = site
                raise self.refuse(
                    f"this changes an array that may share memory with `{self.read_only[array]}`",
                    f"Give `{self.read_only[array]}` a `.copy()` of its own; swap arrays only in `for` loops",
                )

    @contextmanager
    def nested(self, condition: Expr | None = None) -> Iterator[list[Statement]]:
        outer = self.statements, self.path
        self.statements = []
        self.path += (If(condition, ()),) if condition else ()
        try:
            yield self.statements
        finally:
            self.statements, self.path = outer

    @contextmanager
    def loop(self, wanted: str, start: Expr, stop: Expr) -> Iterator[Sym]:
        if len(loops_of(self.path)) == DEEPEST_LOOP:
            raise self.refuse(f"loops nest more than {DEEPEST_LOOP} deep", "Merge some of them")
        loop = Loop(self.name(wanted), self.simplify(start), self.simplify(stop), ())
        self.ranges[loop.name] = loop_range(loop, self.ranges)
        outer, self.locals = self.locals, []
        try:
            with self.nested() as body:
                self.path += (loop,)
                yield Sym(loop.name)
            self.statements.append(replace(loop, body=tuple(body), locals=tuple(self.locals)))
        finally:
            self.locals = outer

    @contextmanager
    def user_loop(self) -> Iterator[None]:
        self.loop_depth += 1
        try:
            yield
        finally:
            self.loop_depth -= 1

    def checkpoint(self) -> Callable[[], None]:
        """Return a function that undoes everything emitted from now on."""
        statements, declared, stores = len(self.statements), len(self.locals), len(self.stores)
        names, read_only, site, emitted = (
            set(self._names),
            dict(self.read_only),
            self.site,
            self._emitted,
        )
        consumed_iterators = self.consumed_iterators

        def roll_back() -> None:
            del self.statements[statements:], self.locals[declared:], self.stores[stores:]
            self._names &= names
            self.assigned_once &= names
            self.contiguous &= names | self._permanent
            self.read_only, self.site, self._emitted = dict(read_only), site, emitted
            self.consumed_iterators = consumed_iterators

        return roll_back

    def program(
        self,
        name: str,
        arguments: Iterable[Container],
        symbols: Iterable[str],
        results: Iterable[str],
    ) -> Program:
        program = Program(
            name,
            tuple(arguments),
            tuple(symbols),
            tuple(self.statements),
            tuple(self.locals),
            tuple(results),
            strict_fp=self.strict_fp,
        )
        program = _with_sizes_merged(without_dead_code(program), self.assumptions.equalities)
        return replace(program, assumptions=tuple(self.assumptions.inequalities))


def _with_sizes_merged(program: Program, equalities: Iterable[Linear]) -> Program:
    """Use one symbol for sizes that must be equal, so that their loops get the same bounds."""
    extents = size_ranges(program)
    order = sorted(program.symbols, key=lambda name: name not in extents)
    merged: dict[str, Expr] = {}
    for equality in equalities:
        form = linear(simplify(substitute(equality.expr(), merged)))
        last = max(symbols(form.expr()), key=order.index, default=None)
        if last and len(form.terms) > 1 and abs(factor := form.terms[Sym(last)]) == 1:
            value = {last: (form.without(Sym(last)) * -factor).expr()}
            merged = {name: simplify(substitute(e, value)) for name, e in merged.items()} | value

    def change(expr: Expr) -> Expr:
        return simplify(substitute(expr, merged))

    return replace(
        program,
        arguments=map_shapes(program.arguments, change),
        locals=map_shapes(program.locals, change),
        body=substitute_in(program.body, merged),
    )
