"""Collects the statements and containers of a program as a front end walks its source."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

from autotune.frontends.core.derived import Formula, Recipe
from autotune.frontends.core.lessons import Lessons, Restart, TooLarge, Varies
from autotune.frontends.core.values import Identity, Value
from autotune.ir.assumptions import Assumptions
from autotune.ir.dead_code import without_dead_code
from autotune.ir.dtypes import BOOL, INDEX, Number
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
    rewrite,
    size_of,
    subexpressions,
    symbols,
    with_args,
)
from autotune.ir.linear import Interval, Linear, is_affine, linear
from autotune.ir.nodes import Assign, Container, If, Loop, Program, Statement
from autotune.ir.simplify import evaluate, simplify, substitute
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
_LONGEST_DEFINITION = 200


class Field(NamedTuple):
    """An item or attribute that has been stored into, and its value before that, if it had one."""

    owner: Identity
    key: Hashable
    initial: Value | None


class Builder:
    def __init__(
        self, site: Site, sizes: Mapping[str, int], strict_fp: bool, lessons: Lessons | None = None
    ) -> None:
        self.lessons = lessons or Lessons()
        self.site = site
        self.strict_fp = strict_fp
        self.ranges: dict[str, Interval] = {}
        # Shapes are decided for the sizes of this call. Other sizes may need another lifting.
        self.assumptions = Assumptions({**self.lessons.sizes, **sizes}, self.ranges)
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
        # The values of the scalar arguments, and what each scalar that is assigned once stands for.
        self.scalars: dict[str, Any] = {}
        self.definitions: dict[str, Expr] = {}
        # What each integer that is assigned once was computed from, for finding its bounds.
        self.formulas: dict[Expr, Expr] = {}
        # The largest value of each length that only the data decide.
        self.limits: dict[Expr, Expr] = {}
        # The hidden variables that hold what was stored into lists, dicts and objects.
        self.fields: dict[str, Field] = {}
        self.serials = count()
        # The keys of those that have gained or lost items, and a bound on each `append` to a list.
        self.keys: dict[Identity, tuple[Hashable, ...]] = {}
        self.appends: list[tuple[Identity, Expr | None]] = []
        # The lists that unrolled loops are reading, and the last position that they have taken.
        self.being_read: list[tuple[Identity, int]] = []
        # What `map` or its like has read ahead, for the loop whose items are being evaluated.
        self.read_ahead: frozenset[str] = frozenset()
        # The lists that a variable, or more than one item of a list, has referred to.
        self.referenced: set[Identity] = set()
        # The lists that another holds a copy of, and that so must not change.
        self.copied_lists: set[Identity] = set()
        # The arrays that were made from lists, which NumPy makes float64 vectors if they are empty.
        self.from_lists: set[str] = set()
        # What runs before and after all other statements, and the containers that it needs.
        self.prologue: list[Statement] = []
        self.epilogue: list[Statement] = []
        self.lasting: list[Container] = []
        self.made_once: dict[str, Any] = {}
        self._emitted = 0
        self._names: dict[str, None] = {}
        self._permanent: dict[str, None] = dict.fromkeys(self.lessons.claimed)

    def refuse(self, problem: str, advice: str) -> UnsupportedError:
        return UnsupportedError(f"{self.site}: {problem}. {advice}.")

    def _too_large(self, problem: str, advice: str) -> TooLarge:
        return TooLarge(*self.refuse(problem, advice).args)

    def refuse_varying(self, problem: str, advice: str) -> Varies:
        return Varies(*self.refuse(problem, advice).args)

    @property
    def level(self) -> tuple[Path, int]:
        """Code runs as often as other code on its level."""
        return self.path, self.loop_depth

    def identity(self, origin: Hashable = None, source: str = "") -> Identity:
        serial = next(self.serials)
        return Identity(-1, source) if source else Identity(serial, "", origin, self.level)

    def name(self, wanted: str, permanent: bool = False) -> str:
        """Reserve an unused name. A `permanent` one stays reserved after a roll-back."""
        # In a loop's name, a dot means that a transformation has made it.
        name = fresh_name(wanted.replace(".", "_"), ChainMap(self._names, self._permanent))
        (self._permanent if permanent else self._names)[name] = None
        return name

    def claim(self, name: str) -> str:
        """Reserve an argument's name, which nothing can stand in for."""
        if name in self._names:
            self.lessons.claimed.add(name)
            raise Restart
        self._permanent[name] = None
        return name

    def names_in_use(self) -> set[str]:
        """Apart from the permanent ones."""
        return set(self._names)

    def declare(self, wanted: str, dtype: str, shape: tuple[Expr, ...] = ()) -> Container:
        container = Container(self.name(wanted), dtype, shape)
        self.locals.append(container)
        self.containers[container.name] = container
        return container

    def declare_lasting(self, wanted: str, dtype: str, shape: tuple[Expr, ...] = ()) -> Container:
        """Declare a container of the whole program, which no roll-back takes away."""
        container = Container(self.name(wanted, permanent=True), dtype, shape)
        self.lasting.append(container)
        self.containers[container.name] = container
        return container

    def expanded(self, expr: Expr) -> Expr:
        """Put in what the scalars that are assigned once stand for."""
        return rewrite(
            expr, lambda e: self.definitions.get(e.array, e) if isinstance(e, Load) else e
        )

    @property
    def known(self) -> Mapping[str, Any]:
        return ChainMap(self.assumptions.sizes, self.scalars)

    def is_known(self, expr: Expr) -> bool:
        """Whether sizes and scalar arguments decide the value."""
        return symbols(expr) <= self.assumptions.sizes.keys() and all(
            load.array in self.scalars and not load.args for load in loads(expr)
        )

    def derive(self, recipe: Recipe) -> Expr | None:
        """Return a size that is worked out before each call, or None if that fails for this one."""
        names, sizes = self.lessons.size_names, self.assumptions.sizes
        if recipe not in names:
            name = f"size({len(names)})"
            # A bundle has the sizes of its calls, but not their numbers.
            if (value := sizes.get(name, recipe.size(self.known))) is None:
                return None
            names[recipe], sizes[name] = name, value
        return Sym(names[recipe])

    def as_sizes(self, expr: Expr) -> Expr:
        """Where lifting is flexible, replace what scalar arguments decide by derived sizes."""
        if not self.lessons.is_flexible or expr.dtype not in (INDEX, BOOL) or is_affine(expr):
            return expr
        parts = list(subexpressions(expr))
        read = {part.array for part in parts if isinstance(part, Load)}
        if all(name not in self.definitions and name not in self.scalars for name in read) and all(
            part.dtype in (INDEX, BOOL) for part in parts
        ):
            return expr
        if self.is_known(whole := self.expanded(expr)) and (size := self.derive(Formula(whole))):
            if not symbols(whole) and not loads(whole):
                size = Const(evaluate(size, self.assumptions.sizes))
            return size if expr.dtype == INDEX else op("ne", size, 0)
        return with_args(expr, map(self.as_sizes, expr.args))

    def simplify(self, expr: Expr) -> Expr:
        if size_of(expr) > MOST_OPERATIONS:
            raise self._too_large(
                f"this takes more than {MOST_OPERATIONS} operations an element",
                "Split it with variables",
            )
        return simplify(expr, self.ranges)

    def assign(self, target: Load, value: Expr) -> None:
        self._emitted += 1
        if self._emitted > MOST_STATEMENTS:
            raise self._too_large(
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
        value = self.simplify(self.as_sizes(self.simplify(value)))
        read = loads(value)
        stable = not read or (read == [value] and read[0].array in self.assigned_once)
        if stable and not can_fail(value):
            return value
        variable = self.declare(wanted, value.dtype)
        self.assigned_once.add(variable.name)
        self.assign(variable.at(), value)
        if value.dtype == INDEX and all(x in self.limits or x in self.formulas for x in read):
            self.formulas[variable.at()] = value
        if self.is_known(whole := self.expanded(value)) and size_of(whole) < _LONGEST_DEFINITION:
            self.definitions[variable.name] = whole
        # Index arithmetic stays inline so that analyses can read it. The store runs its checks.
        return value if stable else variable.at()

    def decide(self, condition: Expr) -> bool | None:
        """Return whether a condition holds here for this call's sizes, or None if that varies."""
        return self.assumptions.decide(self.simplify(self.as_sizes(condition)), self.path)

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
                raise self.refuse_varying(
                    f"this changes an array that may share memory with `{self.read_only[array]}`",
                    f"Give `{self.read_only[array]}` a `.copy()` of its own",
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
            raise self._too_large(f"loops nest more than {DEEPEST_LOOP} deep", "Merge some of them")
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
        names, read_only = len(self._names), dict(self.read_only)
        site, emitted = self.site, self._emitted
        consumed_iterators, keys, appends = self.consumed_iterators, self.keys, len(self.appends)

        def roll_back() -> None:
            del self.statements[statements:], self.locals[declared:], self.stores[stores:]
            gone = {self._names.popitem()[0] for _ in range(len(self._names) - names)}
            for known in (self.assigned_once, self.contiguous, self.from_lists):
                known -= gone
            for name in gone:
                self.definitions.pop(name, None)
                self.limits.pop(Load(name, (), INDEX), None)
                self.formulas.pop(Load(name, (), INDEX), None)
            self.read_only, self.site, self._emitted = dict(read_only), site, emitted
            self.consumed_iterators, self.keys = consumed_iterators, keys
            del self.appends[appends:]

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
            (*symbols, *self.lessons.size_names.values()),
            (*self.prologue, *self.statements, *self.epilogue),
            (*self.lasting, *self.locals),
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
