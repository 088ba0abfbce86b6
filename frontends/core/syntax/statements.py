"""Lifts statements to IR. An assignment makes a new value, private to the innermost loop."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from autotune.frontends.core.arrays import memory
from autotune.frontends.core.arrays.indexing import subscripted
from autotune.frontends.core.builtin_functions import as_sequence, consume
from autotune.frontends.core.syntax.control_flow import RESULT, assigned, live_before, without_jumps
from autotune.frontends.core.syntax.merging import MergePoint, VariableMerging
from autotune.frontends.core.values import (
    NONE,
    Array,
    ListValue,
    Scalar,
    SymbolicIterator,
    SymbolicSequence,
    Value,
    containers_in,
    describe,
)
from autotune.ir.dtypes import BOOL
from autotune.ir.expr import FALSE, TRUE, ZERO, Const, Expr, loads, op, with_args
from autotune.ir.nodes import Assign, If, While
from autotune.ir.tree import written_names

_LONGEST_ROTATION = 4


class Frame(VariableMerging):
    def run(self, source: Sequence[ast.stmt], parameters: dict[str, Value]) -> Value:
        """Lift a function's body, and return the symbolic value that it returns."""
        self.variables = dict(parameters)
        self.merged_scalars = {}
        self.external_refs = containers_in(tuple(parameters.values()))
        self.external_refs |= {container.name for container in self.inputs.arguments}
        body, items = without_jumps(source)
        self.block(body, set(items or [RESULT]))
        results = tuple(
            self.variable(name) if name in self.variables else NONE for name in items or [RESULT]
        )
        return results[0] if items is None else results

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
            case ast.For():
                self.for_loop(node, live)
            case ast.While():
                self.while_loop(node, live)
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
                memory.assign(self.builder, view, value)
            case ast.Tuple(names) | ast.List(names):
                if isinstance(value, SymbolicIterator):
                    value = self.snapshot("item", consume(self.builder, value))
                if isinstance(value, Array) and value.shape:
                    value = self.unpacked(value, len(names))
                if not isinstance(value, tuple) or len(value) != len(names):
                    found = f"{len(value)} values" if isinstance(value, tuple) else describe(value)
                    raise self.builder.refuse(
                        f"cannot unpack {found} into {len(names)} names",
                        "Check the rank of the argument, or assign one name at a time",
                    )
                for name_node, item in zip(names, value, strict=True):
                    self.bind(name_node, item)
            case _:
                raise self.builder.refuse("cannot assign to this", "Use a variable or an element")

    def unpacked(self, array: Array, count: int) -> Value:
        rows = as_sequence(self.builder, array)
        if not self.builder.decide(op("eq", rows.stop, count)):
            return array
        return self.snapshot("item", tuple(rows.item(Const(n)) for n in range(count)))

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
                memory.assign(self.builder, old, new, same_kind=True)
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
            memory.assign(self.builder, view, new, same_kind=bool(view.shape))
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
            entry, arms, exits = self.variables, [], []
            for arm, condition in ((node.body, test), (node.orelse, op("not", test))):
                self.variables = dict(entry)
                with self.builder.nested(condition) as statements:
                    self.block(arm, live)
                    self.merge(point)
                arms.append(tuple(statements))
                exits.append(self.variables)
            self.builder.statements.append(If(test, arms[0], arms[1]))
            self.variables = entry | {name: exits[0][name] for name in point.buffers}
            for name in self.merged_scalars.keys() & point.names:
                values = [v for known in exits if isinstance(v := known.get(name), Scalar)]
                types = frozenset(t for value in values for t in value.types)
                surely = len(values) == 2 and not any(value.assigned_flag for value in values)
                self.variables[name] = self.merged_scalars[name].value(types, surely)

        if isinstance(test, Const):
            take_one_arm()
        else:
            self.lift_and_merge(node, live, lift, take_one_arm)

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
            surely = isinstance(before, Scalar) and not before.assigned_flag
            self.variables[name] = self.merged_scalars[name].value(
                self.merged_scalars[name].expected, surely
            )
        head, count = dict(self.variables), len(builder.read_only)
        with builder.user_loop():
            emit_loop()
        self.variables = head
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
        iterable = self.snapshot("item", consume(self.builder, self.value(node.iter)))
        live = live | (live_before(node.body, set()) - assigned([node.target]))
        # The loop holds on to its arrays, even if their variables are rebound.
        outer, self.external_refs = (
            self.external_refs,
            self.external_refs | containers_in(iterable),
        )
        try:
            if isinstance(iterable, tuple):
                for item in iterable:
                    self.iteration(node, item, live)
            else:
                self.counted_loop(node, as_sequence(self.builder, iterable), live)
        finally:
            self.external_refs = outer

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
            with builder.loop(_label(node), start, stop) as position:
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
            with self.builder.nested() as prelude:
                test = self.test(node.test)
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
