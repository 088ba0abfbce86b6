"""Python statements to IR.

An assignment makes a new scalar, private to the innermost loop. Only a variable whose value
crosses the edge of a loop or branch gets a slot: one container that all its assignments share.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from types import FunctionType

from autotune.frontends.python import arrays
from autotune.frontends.python.conversions import preserved, scalar, stored
from autotune.frontends.python.expressions import Expressions
from autotune.frontends.python.flow import RESULT, assigned, live_before, structured
from autotune.frontends.python.functions import sequenced
from autotune.frontends.python.source import body_of
from autotune.frontends.python.surroundings import Surroundings
from autotune.frontends.python.values import (
    NONE,
    Array,
    Kinds,
    Scalar,
    Value,
    describe,
    storage,
    widened,
)
from autotune.ir.dtypes import BOOL
from autotune.ir.expr import FALSE, TRUE, Const, Load, cast, loads
from autotune.ir.nodes import Assign, If, While

_PLACEHOLDER = Scalar.of(False).kinds


@dataclass
class _Slot:
    cell: Load
    expected: Kinds
    seen: Kinds
    bound: Load | None

    def value(self, kinds: Kinds, surely_bound: bool) -> Scalar:
        kinds = kinds or _PLACEHOLDER
        return Scalar(cast(self.cell, storage(kinds)), kinds, None if surely_bound else self.bound)


class Frame(Expressions):
    def __init__(
        self, function: FunctionType, outside: Surroundings, callers: tuple[FunctionType, ...] = ()
    ) -> None:
        super().__init__(function, outside)
        self.callers = callers
        self.slots: dict[str, _Slot] = {}

    def run(self, parameters: dict[str, Value]) -> Value:
        self.variables = dict(parameters)
        body, items = structured(body_of(self.function))
        self.block(body, set(items or [RESULT]))
        results = tuple(self.variables.get(name, NONE) for name in items or [RESULT])
        for value in results:
            if isinstance(value, Scalar) and value.bound:
                self.require(value.bound, "the function ends without returning a value")
        results = tuple(Scalar(v.expr, v.kinds) if isinstance(v, Scalar) else v for v in results)
        return results[0] if items is None else results

    def inline(self, helper: FunctionType, args: Sequence[Value], named: dict[str, Value]) -> Value:
        callers = (*self.callers, self.function)
        if helper in callers:
            raise self.builder.refuse("recursion is not supported", "Use a loop")
        signature = inspect.signature(helper, follow_wrapped=False)
        try:
            given = signature.bind(*args, **named).arguments
        except TypeError as error:
            raise self.builder.refuse(f"wrong arguments: {error}", "Mend the call") from None
        parameters = {
            name: self.held(name, given[name])
            if name in given
            else self.outside.constant(name, parameter.default)
            for name, parameter in signature.parameters.items()
        }
        return Frame(helper, self.outside, callers).run(parameters)

    def block(self, body: Sequence[ast.stmt], live: set[str]) -> None:
        afterwards = [live]
        for statement in reversed(body[1:]):
            afterwards.append(live_before([statement], afterwards[-1]))
        for statement in body:
            with self.at(statement):
                self.statement(statement, afterwards.pop())

    def statement(self, node: ast.stmt, live: set[str]) -> None:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value):
                self.held("unused", self.value(value))
            case ast.Assign(targets, value):
                self.assign(targets, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.assign([target], value)
            case ast.AugAssign():
                self.update(node)
            case ast.Assert(test):
                self.require(self.test(test), "the assertion fails")
            case ast.Raise():
                self.require(FALSE, "the kernel raises")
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
        name = targets[0].id.strip("'") if isinstance(targets[0], ast.Name) else "value"
        self.builder.naming = name
        value = self.value(source)
        if len(targets) > 1 or isinstance(value, tuple):
            value = self.held(name, value)
        for target in targets:
            self.bind(target, value)

    def bind(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self.bind_name(name, value)
            case ast.Subscript():
                value, view = self.in_order([lambda: value, partial(self.view, target)])
                self.store(view, value)
            case ast.Tuple(names) | ast.List(names):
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

    def bind_name(self, name: str, value: Value) -> None:
        slot = self.slots.get(name)
        if slot is None:
            self.variables[name] = self.held(name.strip("'"), value)
            return
        if not isinstance(value, Scalar):
            raise self.rebinding(name, value)
        slot.seen |= value.kinds
        self.builder.assign(slot.cell, preserved(self.builder, value.expr, slot.cell.dtype))
        if slot.bound:
            self.builder.assign(slot.bound, TRUE)
        self.variables[name] = slot.value(value.kinds, True) if loads(value.expr) else value

    def rebinding(self, name: str, value: Value) -> Exception:
        what = "the result" if name.startswith(RESULT) else f"`{name}`"
        return self.builder.refuse(
            f"{what} is {describe(value)} that depends on a loop or branch",
            "Only numbers may: copy the elements into one array instead",
        )

    def view(self, node: ast.Subscript) -> Value:
        with self.at(node):
            owner, key = self.values([node.value, node.slice])
            if not isinstance(owner, Array):
                raise self.builder.refuse(f"cannot store into {describe(owner)}", "Use an array")
            return arrays.subscripted(self.builder, owner, key)

    def store(self, view: Value, value: Value) -> None:
        assert isinstance(view, Array)
        if view.shape:
            raise self.builder.refuse(
                "only single elements can be assigned", "Give every subscript, in a loop"
            )
        self.builder.assign(
            view.at(()), stored(self.builder, scalar(self.builder, value), view.dtype)
        )

    def update(self, node: ast.AugAssign) -> None:
        operand = partial(self.value, node.value)
        if isinstance(node.target, ast.Name):
            operands = self.in_order([partial(self.variable, node.target.id), operand])
            self.bind_name(node.target.id, self.operator(node.op, operands))
        elif isinstance(node.target, ast.Subscript):
            view = self.view(node.target)
            assert isinstance(view, Array)
            with self.builder.nested() as effects:
                change = operand()
            if effects and not view.shape:
                place = [self.builder.hold("place", e) for e in view.at(()).args]
                view = Array(view.container, (), lambda _: place)
            old = arrays.element_or_view(view)
            old = self.held("old", old) if effects else old
            self.builder.statements += effects
            self.store(view, self.operator(node.op, [old, change]))
        else:
            self.bind(node.target, NONE)

    def with_slots(self, names: Iterable[str], lift: Callable[[], None]) -> None:
        """Lift a loop or branch, again and again until the types of its slots have settled."""
        entry = dict(self.variables)
        expected: dict[str, Kinds] = {}
        for name in names:
            if name not in self.slots:
                before = entry.get(name)
                if before is not None and not isinstance(before, Scalar):
                    raise self.rebinding(name, before)
                expected[name] = before.kinds if before else frozenset()
        while True:
            roll_back = self.builder.checkpoint()
            self.variables = dict(entry)
            for name, kinds in expected.items():
                self.open_slot(name, kinds)
            lift()
            slots = {name: self.slots.pop(name) for name in expected}
            grown = {name: widened(slot.expected | slot.seen) for name, slot in slots.items()}
            if grown == expected:
                return
            expected = grown
            roll_back()

    def open_slot(self, name: str, kinds: Kinds) -> None:
        before = self.variables.get(name)
        label = name.partition("'")[0]
        cell = self.builder.declare(label, storage(kinds or _PLACEHOLDER)).at()
        bound = None
        if not isinstance(before, Scalar) or before.bound:
            bound = self.builder.declare(f"has_{label}", BOOL).at()
            self.builder.assign(
                bound, before.bound if isinstance(before, Scalar) and before.bound else FALSE
            )
        self.slots[name] = slot = _Slot(cell, kinds, frozenset(), bound)
        start = before.expr if isinstance(before, Scalar) else FALSE
        self.builder.assign(cell, preserved(self.builder, start, cell.dtype))
        if isinstance(before, Scalar) and loads(before.expr):
            self.variables[name] = slot.value(before.kinds, bound is None)

    def crossing(self, node: ast.stmt, live: set[str]) -> list[str]:
        """The variables that a statement assigns and that are read across its edge, in order."""
        stores = (n.id for n in ast.walk(node) if isinstance(n, ast.Name))
        wanted = assigned([node]) & live
        return list(dict.fromkeys(name for name in stores if name in wanted))

    def branch(self, node: ast.If, live: set[str]) -> None:
        test = self.test(node.test)
        if isinstance(test, Const):
            self.block(node.body if test.value else node.orelse, live)
            return
        names = self.crossing(node, live)

        def lift() -> None:
            entry, arms, exits = self.variables, [], []
            for arm in (node.body, node.orelse):
                self.variables = dict(entry)
                with self.builder.nested() as statements:
                    self.block(arm, live)
                arms.append(tuple(statements))
                exits.append(self.variables)
            self.builder.statements.append(If(test, *arms))
            self.variables = entry
            for name in names:
                values = [v for known in exits if isinstance(v := known.get(name), Scalar)]
                kinds = frozenset(kind for value in values for kind in value.kinds)
                surely = len(values) == 2 and not any(value.bound for value in values)
                entry[name] = self.slots[name].value(kinds, surely)

        self.with_slots(names, lift)

    def repeated(self, node: ast.stmt, live: set[str], lift_loop: Callable[[], None]) -> None:
        names = self.crossing(node, live)

        def lift() -> None:
            for name in names:
                before = self.variables.get(name)
                surely = isinstance(before, Scalar) and not before.bound
                self.variables[name] = self.slots[name].value(self.slots[name].expected, surely)
            head = dict(self.variables)
            lift_loop()
            self.variables = head

        self.with_slots(names, lift)

    def for_loop(self, node: ast.For, live: set[str]) -> None:
        iterable = self.held("item", self.value(node.iter))
        if isinstance(iterable, tuple):
            for item in iterable:
                self.bind(node.target, item)
                self.block(node.body, live | live_before(node.body, set()))
            return
        items = sequenced(self.builder, iterable)
        live = live | (live_before(node.body, set()) - assigned([node.target]))
        label = next(n.id for n in ast.walk(node.target) if isinstance(n, ast.Name))

        def lift() -> None:
            with self.builder.loop(_plain(label), items.start, items.stop) as position:
                self.bind(node.target, self.held(_plain(label), items.item(position)))
                self.block(node.body, live)

        self.repeated(node, live, lift)

    def while_loop(self, node: ast.While, live: set[str]) -> None:
        live = live_before([node], live)

        def lift() -> None:
            with self.builder.nested() as prelude:
                test = self.test(node.test)
            with self.builder.nested() as body:
                self.block(node.body, live)
            if not prelude:
                self.builder.statements.append(While(test, tuple(body)))
                return
            going = self.builder.declare("going", BOOL).at()
            self.builder.assign(going, TRUE)
            step = (*prelude, Assign(going, test), If(going, tuple(body)))
            self.builder.statements.append(While(going, step))

        self.repeated(node, live, lift)


def _plain(label: str) -> str:
    """The first identifier in the name that a loop with a jump gave its item."""
    return label.strip("('").partition(",")[0]
