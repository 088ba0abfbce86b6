"""Lifts statements to IR. An assignment makes a new value, private to the innermost loop."""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from autotune.frontends.core.arrays import memory
from autotune.frontends.core.arrays.assignment import assign
from autotune.frontends.core.arrays.indexing import subscripted
from autotune.frontends.core.lessons import Declined
from autotune.frontends.core.sequences import items_of
from autotune.frontends.core.syntax.buffers import MergePoint
from autotune.frontends.core.syntax.control_flow import flag_name, live_before
from autotune.frontends.core.syntax.expressions import Apply
from autotune.frontends.core.syntax.merging import VariableMerging
from autotune.frontends.core.values import (
    NONE,
    Array,
    ListValue,
    Scalar,
    Value,
    containers_in,
    describe,
)
from autotune.ir.errors import UnsupportedError
from autotune.ir.expr import FALSE, Const, Expr, loads, op, with_args
from autotune.ir.nodes import If
from autotune.ir.tree import written_names


class Statements(VariableMerging):
    @abstractmethod
    def loop(self, node: ast.For | ast.While, live: set[str]) -> None: ...

    def block(self, body: Sequence[ast.stmt], live: set[str]) -> None:
        afterwards = [live]
        for statement in reversed(body[1:]):
            afterwards.append(live_before([statement], afterwards[-1]))
        for statement in body:
            with self.at(statement):
                self.builder.sum_terms = {}
                self.statement(statement, afterwards.pop())
                self.builder.sum_terms = {}

    def statement(self, node: ast.stmt, live: set[str]) -> None:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value):
                self.snapshot("unused", self.value(value))
            case ast.Assign(targets, value):
                self.assign(targets, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.assign([target], value)
            case ast.AugAssign():
                self.update(node)
            case ast.Assert(test):
                self.builder.require(self.test(test), "the assertion fails")
            case ast.Raise():
                self.builder.require(FALSE, "the kernel raises")
            case ast.If():
                self.branch(node, live)
            case ast.For() | ast.While():
                self.loop(node, live)
            case _:
                raise self.builder.refuse(
                    f"this kind of statement ({type(node).__name__}) is not supported",
                    "Move it out of the kernel",
                )

    def assign(self, targets: Sequence[ast.expr], source: ast.expr) -> None:
        names = (node.id for node in ast.walk(targets[0]) if isinstance(node, ast.Name))
        self.builder.name_hint = name = next(names, "value").partition("'")[0]
        value = self.value(source)
        if len(targets) > 1 or isinstance(value, tuple):
            value = self.snapshot(name, value)
            self.builder.sum_terms = {}
        for target in targets:
            self.bind(target, value)

    def bind(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self.bind_name(name, value)
            case ast.Subscript() | ast.Attribute(attr="real" | "imag"):
                value, view = self.in_order([lambda: value, partial(self.view, target)])
                assert isinstance(view, Array)
                assign(self.builder, view, value)
            case ast.Tuple(names) | ast.List(names):
                for name_node, item in zip(names, self.unpacked(value, names), strict=True):
                    self.bind(
                        name_node.value if isinstance(name_node, ast.Starred) else name_node, item
                    )
            case _:
                raise self.builder.refuse("cannot assign to this", "Use a variable or an element")

    def unpacked(self, value: Value, names: Sequence[ast.expr]) -> Sequence[Value]:
        star = next((n for n, name in enumerate(names) if isinstance(name, ast.Starred)), None)
        items = items_of(self.builder, value, len(names) if star is None else None)
        if not isinstance(value, tuple):
            items = [self.snapshot("item", item) for item in items]
        if star is not None and (spare := len(items) - len(names) + 1) >= 0:
            items[star : star + spare] = [ListValue(items[star : star + spare])]
        if len(items) != len(names):
            raise self.builder.refuse(
                f"cannot unpack {len(items)} values into {len(names)} names",
                "Check the rank of the argument, or assign one name at a time",
            )
        return items

    def view(self, node: ast.Subscript | ast.Attribute) -> Array:
        with self.at(node):
            if isinstance(node, ast.Attribute):
                return memory.as_array(self.builder, self.value(node))
            owner, key = self.values([node.value, node.slice])
            if not isinstance(owner, Array):
                raise self.builder.refuse(f"cannot store into {describe(owner)}", "Use an array")
            return subscripted(self.builder, owner, key)

    def update(self, node: ast.AugAssign) -> None:
        operand = partial(self.value, node.value)
        if isinstance(node.target, ast.Name):
            self.builder.name_hint = node.target.id.partition("'")[0]
            old, change = self.in_order([partial(self.variable, node.target.id), operand])
            if isinstance(old, ListValue):
                raise self.builder.refuse(
                    "a list cannot change in place", "Use an array, or `a = a + b`"
                )
            new = self.operator(node.op, [old, change])
            if isinstance(old, Array):
                assign(self.builder, old, new, same_kind=True)
            else:
                self.bind_name(node.target.id, new)
        elif isinstance(node.target, ast.Subscript) or node.target.attr in ("real", "imag"):
            view = self.view(node.target)
            self.builder.name_hint = view.base if view.in_memory else "value"
            with self.builder.nested() as effects:
                change = operand()
            old = memory.array_or_number(view)
            if written_names(tuple(effects)) & containers_in(view):
                view = self.with_fixed_subscripts(view)
                old = self.snapshot("old", old)
            self.builder.statements += effects
            new = self.operator(node.op, [old, change])
            assign(self.builder, view, new, same_kind=bool(view.shape))
        else:
            self.bind(node.target, NONE)

    def with_fixed_subscripts(self, view: Array) -> Array:
        """Return a view of the same elements, even if a helper changes what its subscripts read."""
        if view.shape and (view.mask or any(loads(e) for e in view.parts[0].args)):
            raise self.builder.refuse(
                "the right side changes the array or its subscripts", "Compute it beforehand"
            )
        snapshot = partial(self.builder.snapshot, "place")
        places = (with_args(part, map(snapshot, part.args)) for part in view.parts)
        return view if view.shape else replace(view, parts=tuple(places))

    def branch(self, node: ast.If, live: set[str]) -> None:
        test = self.test(node.test)

        def take_one_arm(_: object = None) -> bool:
            """If the sizes decide the condition, lift only that arm. Its arrays need no copy."""
            taken = self.builder.decide(test)
            if taken is not None:
                self.block(node.body if taken else node.orelse, live)
            return taken is not None

        def lift(point: MergePoint) -> None:
            is_flexible = self.builder.lessons.is_flexible
            for name in point.buffers if is_flexible else ():
                if name not in self.variables and flag_name(name) not in self.variables:
                    self.track_assignment(point, name)
            entry, arms, exits = self.variables, [], []
            for arm, condition in ((node.body, test), (node.orelse, op("not", test))):
                self.variables = dict(entry)
                with self.builder.nested(condition) as statements:
                    self.block(arm, live)
                    self.merge(point, may_be_unset=is_flexible)
                arms.append(tuple(statements))
                exits.append(self.variables)
            self.builder.statements.append(If(test, arms[0], arms[1]))
            self.variables = entry | {name: exits[0][name] for name in point.buffers}
            for name in self.merged_scalars.keys() & point.names:
                values = [v for known in exits if isinstance(v := known.get(name), Scalar)]
                types = frozenset(t for value in values for t in value.types)
                surely = len(values) == 2 and not any(value.assigned_flag for value in values)
                self.variables[name] = self.merged_scalars[name].value(types, surely)

        if (isinstance(test, Const) or self.decides_early) and take_one_arm():
            return
        self.lift_and_merge(node, live, lift, take_one_arm)

    def attempt(self, *ways: Callable[[], object], catching: type[UnsupportedError]) -> Any:
        """Return the result of the first way of lifting that works, or else raise the first refusal."""
        roll_back, variables, refusals = self.builder.checkpoint(), dict(self.variables), []
        seen = {name: merged.seen for name, merged in self.merged_scalars.items()}
        for way in ways:
            try:
                return way()
            except catching as refusal:
                refusals.append(refusal)
            roll_back()
            self.variables = dict(variables)
            for name, types in seen.items():
                self.merged_scalars[name].seen = types
        raise next((r for r in refusals if not isinstance(r, Declined)), refusals[0])

    def choose_by_branch(
        self, test: Expr, then: Callable[[], Value], orelse: Callable[[], Value]
    ) -> Value:
        name, site, before = (
            f"chosen'{next(self.builder.serials)}",
            self.builder.site,
            set(self.variables),
        )

        def arm(compute: Callable[[], Value]) -> list[ast.stmt]:
            def value(_: object) -> Value:
                self.builder.site, known = site, dict(self.variables)
                result = compute()
                if any(
                    v != known.get(n)
                    for n, v in self.variables.items()
                    if n not in self.builder.fields
                ):
                    raise self.builder.refuse("`:=` cannot be conditional here", "Use `if`")
                return result

            return [ast.Assign([ast.Name(name, ast.Store())], Apply(value))]

        self.branch(
            ast.If(Apply(lambda _: Scalar.typed(test)), arm(then), arm(orelse)), {name, *before}
        )
        return self.variable(name)
