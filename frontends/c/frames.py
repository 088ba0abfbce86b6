"""Lifts translated statements, and frees loops of the variables that are formulas of their index.

Such are the pointers that a loop advances. One iteration is lifted on trial, to guess how far each
moves. The loop is then lifted with the formulas, which checks the guess for all iterations.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from autotune.frontends.c.cursors import Cursors
from autotune.frontends.c.nodes import (
    Bounds,
    Copy,
    advanced_pointers,
    nodes_in,
    target_of,
)
from autotune.frontends.c.pointers import CBuilder, WrongRowShape, pointer_in
from autotune.frontends.core.syntax.buffers import MergePoint
from autotune.frontends.core.syntax.control_flow import assigned, live_before, read_names
from autotune.frontends.core.values import Scalar, SymbolicSequence, Value
from autotune.ir.assumptions import Assumptions
from autotune.ir.dtypes import INDEX, INTEGERS
from autotune.ir.errors import UnsupportedError
from autotune.ir.expr import ZERO, Const, Expr, Op, Site, can_fail, cast, loads, op, symbols
from autotune.ir.linear import SIZE_LIMIT, coefficient, linear
from autotune.ir.simplify import substitute

Steps = Mapping[str, Expr]
# Lifts the iteration at a position. Returns those of the named variables that defy a guess.
Checked = Callable[[Collection[str], Expr], list[str]]


class _WrongGuess(Exception):
    """The variables with these names are not the formulas that they were taken for."""


def _position(value: Value | None) -> Expr | None:
    if pointer := pointer_in(value):
        return pointer.subscripts[-1]
    is_index = isinstance(value, Scalar) and value.expr.dtype == INDEX and not loads(value.expr)
    return value.expr if isinstance(value, Scalar) and is_index else None


class CFrame(Cursors):
    builder: CBuilder

    def __init__(
        self, sites: Sequence[Site], builder: CBuilder, lasting: Collection[str] = ()
    ) -> None:
        super().__init__(builder.inputs)
        self.sites = sites
        # The variables whose last values the caller gets.
        self.lasting = set(lasting)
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

        if unroll > 1:
            is_lifted = self._swapped_back(node, items, live, unroll)
        else:
            is_lifted = self._walked(
                node, live, items.start, lambda _: items.stop, iteration
            ) or self._overwritten(node, items, live)
        if not is_lifted:
            super().counted_loop(node, items, live, unroll)

    def _swapped_back(
        self, node: ast.For, items: SymbolicSequence, live: set[str], turns: int
    ) -> bool:
        """Lift an unrolled loop that swaps whole structs, and keep their sizes as they were."""
        builder = self.builder
        copied = {target_of(part) for part in nodes_in(node.body) if isinstance(part, Copy)}
        entry = {
            name: value.expr
            for name in copied & live
            if isinstance(value := self.variables.get(name), Scalar) and self._is_fixed(value.expr)
        }

        def iterations(names: Collection[str], position: Expr) -> list[str]:
            for turn in range(turns):
                number = op("add", op("add", items.start, turn), op("mul", turns, position))
                self.iteration(node, items.item(builder.simplify(number)), live)
            return [n for n in names if getattr(self.variables[n], "expr", None) != entry[n]]

        stop = op("floordiv", builder.simplify(op("sub", items.stop, items.start)), turns)
        return bool(self._lift_with_any(node, live, set(entry), ZERO, stop, iterations))

    def _overwritten(self, node: ast.For, items: SymbolicSequence, live: set[str]) -> bool:
        """Lift a loop whose inner loops count with globals, and set those only once, after it."""
        builder, last = self.builder, dict[str, Expr]()
        fresh = assigned(node.body) & live & self.lasting - live_before(node.body, set())
        entry = {n: v.expr for n in fresh if isinstance(v := self.variables.get(n), Scalar)}

        def iteration(names: Collection[str], position: Expr) -> list[str]:
            # Whatever an earlier iteration has left must not show in the result.
            unknown = Scalar.typed(builder.declare("unknown", INDEX).at())
            self.variables.update(dict.fromkeys(names, unknown))
            self.iteration(node, items.item(position), live)
            final = dict.fromkeys(symbols(position), op("sub", items.stop, 1))
            ends = {name: _position(self.variables[name]) for name in names}
            last.update({name: substitute(end, final) for name, end in ends.items() if end})
            return [name for name, end in ends.items() if not end or can_fail(end)]

        counters = {name for name, value in entry.items() if value.dtype in INTEGERS}
        names = self._lift_with_any(node, live, counters, items.start, items.stop, iteration)
        runs = op("lt", items.start, items.stop)
        for name in sorted(names):
            either = op("select", runs, last[name], cast(entry[name], INDEX))
            value = last[name] if builder.decide(runs) else either
            self.bind_name(name, Scalar.typed(builder.simplify(value)))
        return bool(names)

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
            node.body, set() if isinstance(node, ast.For) else read_names([node.test])
        )
        carried = assigned(node.body) & read & self.variables.keys()
        carried -= assigned([node.target]) if isinstance(node, ast.For) else set()
        for name in sorted(carried & self.cursors.keys()):
            self.variables[name] = self.variable(name)
        carried = {name for name in carried if _position(self.variables[name])}
        steps = self._guessed(carried, lambda: iteration(start))

        def stepping(names: Collection[str], position: Expr) -> list[str]:
            begin = self._after(steps, op("sub", position, start))
            self.variables.update(begin)
            iteration(position)
            return [name for name in names if self._distance(begin[name], name) != steps[name]]

        while any(steps.get(name, ZERO) != ZERO for name in advanced) and (stop := stop_for(steps)):
            entry = dict(self.variables)
            if wrong := self._lift_with(node, live, steps, start, stop, stepping):
                steps = {name: step for name, step in steps.items() if name not in wrong}
                continue
            count = self.builder.simplify(op("sub", stop, start))
            if not self.builder.decide(op("le", 0, count)):
                count = op("max", count, 0)
            for name, step in steps.items():
                distance = self.builder.snapshot("offset", op("mul", step, count))
                self.bind_name(name, self._moved(entry[name], distance))
            return True
        return False

    def _lift_with_any(
        self,
        node: ast.For,
        live: set[str],
        names: set[str],
        start: Expr,
        stop: Expr,
        iteration: Checked,
    ) -> set[str]:
        """Return the names for which the guess held. If there are none, nothing is lifted."""
        while names and (wrong := self._lift_with(node, live, names, start, stop, iteration)):
            names = names - wrong
        return names

    def _lift_with(
        self,
        node: ast.For | ast.While,
        live: set[str],
        names: Collection[str],
        start: Expr,
        stop: Expr,
        iteration: Checked,
    ) -> set[str]:
        """Lift a loop in which the named variables are formulas, unless some turn out not to be."""
        builder, entry, roll_back = self.builder, dict(self.variables), self.builder.checkpoint()
        counter = min(sorted(names), key=lambda name: bool(pointer_in(entry[name])))
        label = ast.unparse(node.target) if isinstance(node, ast.For) else counter

        def body(point: MergePoint) -> None:
            with builder.loop(label.partition("'")[0], start, stop) as position:
                if wrong := iteration(names, position):
                    raise _WrongGuess(*wrong)
                self.variables.update({name: entry[name] for name in names})
                self.merge(point)

        def lift(point: MergePoint) -> None:
            self.lift_loop(point, op("lt", start, stop), partial(body, point))

        try:
            with self._as_formulas(names):
                self.lift_and_merge(node, live - set(names), lift, partial(self._give_up, names))
        except _WrongGuess as guess:
            roll_back()
            self.variables = entry
            return set(guess.args)
        return set()

    def _give_up(self, names: Collection[str], rebound: Mapping[str, Value]) -> bool:
        """A loop that swaps arrays is left to be unrolled."""
        for name, value in rebound.items():
            before, after = pointer_in(self.variables.get(name)), pointer_in(value)
            if before and after and before.start != after.start:
                raise _WrongGuess(*names)
        return False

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
        if read_names([node.test]) & assigned(node.body) - steps.keys():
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
