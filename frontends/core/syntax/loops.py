"""Lifts loops. One whose iterations differ in kind has its first peeled off, or is unrolled."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from autotune.frontends.core.arrays.capacities import visibly_bounded
from autotune.frontends.core.lessons import Declined, Varies
from autotune.frontends.core.sequences import as_sequence, consume, lists_in
from autotune.frontends.core.syntax.buffers import MergePoint
from autotune.frontends.core.syntax.control_flow import assigned, live_before
from autotune.frontends.core.syntax.expressions import Apply
from autotune.frontends.core.syntax.statements import Statements
from autotune.frontends.core.values import (
    Scalar,
    SymbolicSequence,
    Value,
    containers_in,
)
from autotune.ir.dtypes import BOOL
from autotune.ir.expr import FALSE, TRUE, ZERO, Expr, op
from autotune.ir.nodes import Assign, If, While
from autotune.ir.simplify import evaluate

_LONGEST_ROTATION, _MOST_UNROLLED = 4, 64


class Loops(Statements):
    def loop(self, node: ast.For | ast.While, live: set[str]) -> None:
        if isinstance(node, ast.For):
            self.for_loop(node, live)
            return
        ways = [partial(self.while_loop, node, live)]
        if self.builder.lessons.is_flexible and not hasattr(node, "is_peeled"):
            rest = ast.copy_location(ast.While(node.test, node.body, []), node)
            vars(rest)["is_peeled"] = True
            ways.append(partial(self.branch, ast.If(node.test, [*node.body, rest], []), live))
        self.attempt(*ways, catching=Varies)

    def lift_loop(self, point: MergePoint, runs: Expr, emit_loop: Callable[[], None]) -> None:
        """Lift a loop that has at least one iteration if `runs` holds."""
        builder = self.builder
        for name in point.buffers:
            if name not in self.variables:
                self.track_assignment(point, name)
        unshared = dict(builder.read_only)
        self.merge(point, may_be_unset=True)
        on_entry = builder.read_only.keys() - unshared.keys()
        for name in self.merged_scalars.keys() & point.names:
            before = self.variables.get(name)
            surely = (
                isinstance(before, Scalar)
                and not before.assigned_flag
                and name not in self.optional
            )
            self.variables[name] = self.merged_scalars[name].value(
                self.merged_scalars[name].expected, surely
            )
        head, count, older = dict(self.variables), len(builder.read_only), builder.names_in_use()
        with builder.user_loop():
            emit_loop()
        self.variables = head
        # An array that is made inside is a new one in each iteration.
        inner = builder.names_in_use() - older
        builder.read_only = {n: v for n, v in builder.read_only.items() if n not in inner}
        if builder.read_only.keys() - unshared.keys():
            builder.require_unwritten(point.first_store)
        # After one iteration the buffers hold new arrays, so stores are safe again.
        if (
            on_entry
            and len(builder.read_only) == count
            and point.all_unshared
            and builder.decide(runs)
        ):
            builder.read_only = unshared

    def for_loop(self, node: ast.For, live: set[str]) -> None:
        self.builder.read_ahead = frozenset()
        builder, source = self.builder, self.iterable(self.value(node.iter))
        iterable = self.snapshot("item", consume(builder, source))
        read_ahead, first_store = builder.read_ahead, len(builder.stores)
        live = live | (live_before(node.body, set()) - assigned([node.target]))
        # The loop holds on to its arrays, even if their variables are rebound.
        outer, reading, first = self.external_refs, builder.being_read, len(builder.appends)
        self.external_refs = outer | containers_in(iterable)
        try:
            if isinstance(iterable, tuple):
                for n, item in enumerate(iterable):
                    taken = [(owner, n if forward else -1) for owner, forward in lists_in(source)]
                    builder.being_read = [*reading, *taken]
                    self.iteration(node, item, live)
            else:
                self.sequence_loop(node, as_sequence(builder, iterable), live)
        finally:
            self.external_refs, builder.being_read = outer, reading
        if not read_ahead.isdisjoint(array for array, _ in builder.stores[first_store:]):
            raise builder.refuse(
                "the loop changes what its items are made from", "Loop over indices"
            )
        if {owner for owner, _ in builder.appends[first:]} & dict(lists_in(source)).keys():
            raise builder.refuse("the loop appends to the list that it runs over", "Use `while`")

    def iterable(self, value: Value) -> Value:
        """What a loop over the value runs over."""
        return value

    def sequence_loop(self, node: ast.For, items: SymbolicSequence, live: set[str]) -> None:
        builder = self.builder
        if items.factors:
            return self.block(_as_nest(node, *items.factors), live)
        count = builder.simplify(op("sub", items.stop, items.start))

        def take(position: Expr | int) -> None:
            self.iteration(
                node, items.item(builder.simplify(op("add", items.start, position))), live
            )

        def peeled(skipped: int) -> None:
            if not builder.decide(op("le", skipped, count)):
                raise Declined
            for position in range(skipped):
                take(position)
            start = builder.simplify(op("add", items.start, skipped))
            self.counted_loop(node, replace(items, start=start), live)

        def unrolled() -> None:
            is_known = builder.assumptions.knows(count)
            if not is_known or evaluate(count, builder.assumptions.sizes) > _MOST_UNROLLED:
                raise Declined
            for position in range(builder.assumptions.value(count)):
                take(position)

        ways: list[Callable[[], None]] = [partial(self.counted_loop, node, items, live)]
        if builder.lessons.is_flexible:
            ways += [partial(peeled, 1), unrolled]
        self.attempt(*ways, catching=Varies)

    def iteration(self, node: ast.For, item: Value, live: set[str]) -> None:
        self.bind(node.target, self.snapshot(_label(node), item))
        self.block(node.body, live)

    def counted_loop(
        self, node: ast.For, items: SymbolicSequence, live: set[str], unroll: int = 1
    ) -> None:
        """Lift a `for` loop, with `unroll` of the user's iterations in each emitted one."""
        builder = self.builder
        count = builder.simplify(op("sub", items.stop, items.start))
        start, stop = (
            (items.start, items.stop) if unroll == 1 else (ZERO, op("floordiv", count, unroll))
        )

        def body(point: MergePoint) -> None:
            with builder.loop(_label(node), start, visibly_bounded(builder, stop)) as position:
                first = (
                    position if unroll == 1 else op("add", items.start, op("mul", unroll, position))
                )
                for turn in range(unroll):
                    self.iteration(node, items.item(builder.simplify(op("add", first, turn))), live)
                self.merge(point)

        def rotate(rebound: Mapping[str, Value]) -> bool:
            """Unroll a loop such as `old, new = new, old` until each array has its name back."""
            turns = _rotation_period(self.variables, rebound)
            if unroll > 1 or not turns or not builder.assumptions.knows(count):
                return False
            if builder.decide(op("le", 0, count)):
                self.counted_loop(node, items, live, turns)
                for left in range(builder.assumptions.value(op("mod", count, turns)), 0, -1):
                    self.iteration(
                        node, items.item(builder.simplify(op("sub", items.stop, left))), live
                    )
            return True

        runs = op("lt", start, stop)
        self.lift_and_merge(
            node, live, lambda point: self.lift_loop(point, runs, partial(body, point)), rotate
        )

    def while_loop(self, node: ast.While, live: set[str]) -> None:
        live = live_before([node], live)

        def lift(point: MergePoint) -> None:
            before = dict(self.variables)
            with self.builder.nested() as prelude:
                test = self.test(node.test)
            if self.variables != before:
                raise self.builder.refuse(
                    "this condition changes a variable or an object", "Use `while True` and `break`"
                )
            with self.builder.nested() as body:
                self.block(node.body, live)
                self.merge(point)
            if not prelude:
                self.builder.statements.append(While(test, tuple(body)))
                return
            going = self.builder.declare("going", BOOL).at()
            self.builder.assign(going, TRUE)
            step = (*prelude, Assign(going, test), If(going, tuple(body)))
            self.builder.statements.append(While(going, step))

        self.lift_and_merge(
            node, live, lambda point: self.lift_loop(point, FALSE, partial(lift, point))
        )


def _as_nest(
    node: ast.For, factors: Sequence[SymbolicSequence], combine: Callable[..., Value]
) -> list[ast.stmt]:
    names = [f"{_label(node)}{axis}'{id(node)}" for axis in range(len(factors))]
    item = Apply(lambda _, *items: combine(items), *(ast.Name(name, ast.Load()) for name in names))
    body = [ast.Assign([node.target], item), *node.body]
    for name, factor in zip(names[::-1], factors[::-1], strict=True):
        source = Apply(partial(lambda sequence, _: sequence, factor))
        body = [ast.For(ast.Name(name, ast.Store()), source, body, [])]
    return body


def _rotation_period(before: Mapping[str, Value], after: Mapping[str, Value]) -> int | None:
    """If variables only swap values, return after how many iterations each has its own again."""
    owners = {before.get(name): name for name in after}
    if len(owners) < len(after) or set(after.values()) != owners.keys():
        return None
    sources = {name: name for name in after}
    for turns in range(1, _LONGEST_ROTATION + 1):
        sources = {name: owners[after[source]] for name, source in sources.items()}
        if all(name == source for name, source in sources.items()):
            return turns
    return None


def _label(loop: ast.For) -> str:
    """Return the first identifier in a loop's target, without what `without_jumps` added to it."""
    name = next(node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name))
    return name.strip("('").partition(",")[0].partition("'")[0]
