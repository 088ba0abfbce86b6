"""Lifts a translated function's statements, and turns the pointers that loops advance into subscripts.

One iteration is lifted on trial, to guess how far each variable moves. The loop is then lifted with
those variables as formulas of its index, which checks the guess for all iterations.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from autotune.frontends.c.cursors import Cursors
from autotune.frontends.c.nodes import Bounds, advanced_pointers, names_read, target_of
from autotune.frontends.c.pointers import CBuilder, WrongRowShape, pointer_in
from autotune.frontends.core.syntax.control_flow import assigned, live_before
from autotune.frontends.core.syntax.merging import MergePoint
from autotune.frontends.core.values import Scalar, SymbolicSequence, Value
from autotune.ir.assumptions import Assumptions
from autotune.ir.dtypes import INDEX
from autotune.ir.errors import UnsupportedError
from autotune.ir.expr import ZERO, Const, Expr, Op, Site, can_fail, loads, op
from autotune.ir.linear import SIZE_LIMIT, coefficient, linear

Steps = Mapping[str, Expr]


class _WrongGuess(Exception):
    """The variables with these names do not move the same distance in each iteration."""


def _position(value: Value | None) -> Expr | None:
    if pointer := pointer_in(value):
        return pointer.subscripts[-1]
    is_index = isinstance(value, Scalar) and value.expr.dtype == INDEX and not loads(value.expr)
    return value.expr if isinstance(value, Scalar) and is_index else None


class CFrame(Cursors):
    builder: CBuilder

    def __init__(self, sites: Sequence[Site], builder: CBuilder) -> None:
        super().__init__(builder.inputs)
        self.sites = sites
        # The arrays that the bounds of each counted loop have read.
        self._in_bounds: dict[str, set[str]] = {}

    def site_of(self, node: ast.expr | ast.stmt) -> Site:
        return self.sites[node.lineno] if hasattr(node, "lineno") else self.builder.site

    def statement(self, node: ast.stmt, live: set[str]) -> None:
        builder = self.builder
        loaded, stored = len(builder.loaded), len(builder.stored)
        super().statement(node, live)
        if isinstance(node, Bounds):
            self._in_bounds[target_of(node)] = set(builder.loaded[loaded:])
        elif isinstance(node, ast.For) and isinstance(node.iter, ast.Name):
            for array in sorted(self._in_bounds[node.iter.id] & set(builder.stored[stored:])):
                raise builder.refuse(
                    f"the loop's bounds read `{array}`, which its body writes",
                    "Read the bound into a variable first, or write a `while` loop",
                )

    def counted_loop(
        self, node: ast.For, items: SymbolicSequence, live: set[str], unroll: int = 1
    ) -> None:
        def iteration(position: Expr) -> None:
            self.iteration(node, items.item(position), live)

        if unroll > 1 or not self._walked(node, live, items.start, lambda _: items.stop, iteration):
            super().counted_loop(node, items, live, unroll)

    def while_loop(self, node: ast.While, live: set[str]) -> None:
        inner = live_before([node], live)

        def iteration(_: Expr) -> None:
            self.block(node.body, inner)

        if not self._walked(node, inner, ZERO, lambda steps: self._count(node, steps), iteration):
            super().while_loop(node, live)

    def _walked(
        self,
        node: ast.For | ast.While,
        live: set[str],
        start: Expr,
        stop_for: Callable[[Steps], Expr | None],
        iteration: Callable[[Expr], None],
    ) -> bool:
        """Lift a loop if it advances a pointer evenly, and `stop_for` can tell where it ends."""
        advanced = advanced_pointers(node.body) & self.variables.keys()
        if not advanced:
            return False
        read = live_before(
            node.body, set() if isinstance(node, ast.For) else names_read([node.test])
        )
        carried = assigned(node.body) & read & self.variables.keys()
        carried -= assigned([node.target]) if isinstance(node, ast.For) else set()
        for name in sorted(carried & self.cursors.keys()):
            self.variables[name] = self.variable(name)
        carried = {name for name in carried if _position(self.variables[name])}
        steps = self._guessed(carried, lambda: iteration(start))
        while any(steps.get(name, ZERO) != ZERO for name in advanced) and (stop := stop_for(steps)):
            entry, roll_back = dict(self.variables), self.builder.checkpoint()
            try:
                with self._as_formulas(steps):
                    self._lift_walk(node, live, steps, start, stop, iteration)
            except _WrongGuess as wrong:
                roll_back()
                self.variables = entry
                steps = {name: step for name, step in steps.items() if name not in wrong.args}
                continue
            count = self.builder.simplify(op("sub", stop, start))
            if not self.builder.decide(op("le", 0, count)):
                count = op("max", count, 0)
            for name, step in steps.items():
                distance = self.builder.snapshot("offset", op("mul", step, count))
                self.bind_name(name, self._moved(entry[name], distance))
            return True
        return False

    def _lift_walk(
        self,
        node: ast.For | ast.While,
        live: set[str],
        steps: Steps,
        start: Expr,
        stop: Expr,
        iteration: Callable[[Expr], None],
    ) -> None:
        builder, entry = self.builder, {name: self.variables[name] for name in steps}
        counters = sorted(steps, key=lambda name: bool(pointer_in(entry[name])))
        label = ast.unparse(node.target) if isinstance(node, ast.For) else counters[0]

        def body(point: MergePoint) -> None:
            with builder.loop(label.partition("'")[0], start, stop) as position:
                begin = self._after(steps, op("sub", position, start))
                self.variables.update(begin)
                iteration(position)
                if wrong := [n for n in steps if self._distance(begin[n], n) != steps[n]]:
                    raise _WrongGuess(*wrong)
                self.variables.update(entry)
                self.merge(point)

        runs = op("lt", start, stop)
        self.lift_and_merge(
            node,
            live - steps.keys(),
            lambda point: self.lift_loop(point, runs, lambda: body(point)),
        )

    @contextmanager
    def _as_formulas(self, names: Collection[str]) -> Iterator[None]:
        """Keep assignments to these variables out of the containers that outer loops gave them."""
        cursors, merged = self.cursors, self.merged_scalars
        self.cursors = {name: cursor for name, cursor in cursors.items() if name not in names}
        self.merged_scalars = {name: scalar for name, scalar in merged.items() if name not in names}
        try:
            yield
        finally:
            self.cursors, self.merged_scalars = cursors, merged

    @contextmanager
    def _on_trial(self) -> Iterator[None]:
        variables, roll_back = dict(self.variables), self.builder.checkpoint()
        try:
            yield
        finally:
            roll_back()
            self.variables = variables

    def _guessed(self, names: set[str], iteration: Callable[[], None]) -> dict[str, Expr]:
        builder, steps = self.builder, {}
        assumptions = builder.assumptions
        builder.assumptions = Assumptions(assumptions.sizes, builder.ranges)
        try:
            with (
                self._on_trial(),
                self._as_formulas(names),
                suppress(UnsupportedError, WrongRowShape),
            ):
                begin = self._after(dict.fromkeys(sorted(names), ZERO), ZERO)
                self.variables.update(begin)
                iteration()
                steps = {name: self._distance(value, name) for name, value in begin.items()}
        finally:
            builder.assumptions = assumptions
        return {
            name: step
            for name, step in steps.items()
            if step and self._is_fixed(step) and (pointer_in(begin[name]) or not loads(step))
        }

    def _is_fixed(self, expr: Expr) -> bool:
        """Whether an expression from a trial has one value throughout the loop."""
        once = self.builder.assigned_once
        return not can_fail(expr) and all(load.array in once for load in loads(expr))

    def _moved(self, value: Value, distance: Expr) -> Value:
        position = self.builder.simplify(op("add", _position(value) or ZERO, distance))
        pointer = pointer_in(value)
        return replace(pointer, walks=True).at(position) if pointer else Scalar.typed(position)

    def _after(self, steps: Steps, iterations: Expr) -> dict[str, Value]:
        count = self.builder.simplify(iterations)
        return {n: self._moved(self.variables[n], op("mul", s, count)) for n, s in steps.items()}

    def _distance(self, begin: Value, name: str) -> Expr | None:
        """How far a variable has moved, if it has stayed in its array and row."""
        end = self.variables[name]
        first, last, pointer = _position(begin), _position(end), pointer_in(begin)
        if not first or not last or (pointer and pointer.at(last) != end):
            return None
        return self.builder.simplify(op("sub", last, first))

    def _count(self, node: ast.While, steps: Steps) -> Expr | None:
        """How many iterations a `while` loop has, if its test compares variables that move evenly."""
        builder = self.builder
        if names_read([node.test]) & assigned(node.body) - steps.keys():
            return None
        with (
            self._on_trial(),
            self._as_formulas(steps),
            builder.loop("turn", ZERO, Const(SIZE_LIMIT)) as turn,
        ):
            self.variables.update(self._after(steps, turn))
            test, is_pure = self.test(node.test), not builder.statements
        if not (is_pure and isinstance(test, Op) and test.op in ("lt", "le", "ne")):
            return None
        if test.args[0].dtype != INDEX or not self._is_fixed(test):
            return None
        gap = builder.simplify(op("sub", test.args[1], test.args[0]))
        if coefficient(gap, turn.name) is None:
            gap = builder.assumptions.pinned(gap)
        if not (rate := coefficient(gap, turn.name)) or (rate > 0 and test.op != "ne"):
            return None
        left = (linear(gap).without(turn) * (1 if rate < 0 else -1) + (test.op == "le")).expr()
        # The loop would run past its end, unless it meets it exactly.
        exact = op("le", 0, left), op("eq", op("mod", left, abs(rate)), 0)
        if test.op == "ne" and not all(map(builder.decide, exact)):
            return None
        return builder.simplify(op("floordiv", op("add", left, abs(rate) - 1), abs(rate)))
