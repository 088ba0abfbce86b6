"""Evaluates Python expressions to symbolic values."""

from __future__ import annotations

import ast
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import eq

import numpy as np

from autotune.frontends.core import builtin_functions  # noqa: F401 (registers its handlers)
from autotune.frontends.core.arrays import elementwise, indexing, memory, products, views
from autotune.frontends.core.conversions import fixed_integer, index, scalar, truth, unify
from autotune.frontends.core.inputs import Inputs
from autotune.frontends.core.sequences import items_of
from autotune.frontends.core.syntax.control_flow import RESULT, flag_name
from autotune.frontends.core.table import ACCUMULATING, FUNCTIONS
from autotune.frontends.core.values import (
    NONE,
    OUTSIDE,
    Array,
    Complex,
    Deferred,
    ListValue,
    Method,
    Record,
    Scalar,
    Slice,
    Static,
    SymbolicIterator,
    Table,
    Value,
    containers_in,
    describe,
    plain_kind,
    with_items,
)
from autotune.ir.dtypes import BOOL
from autotune.ir.expr import FALSE, OUT_OF_RANGE, TRUE, Const, Expr, Site, all_of, op
from autotune.ir.nodes import Assign, If
from autotune.ir.tree import written_names

_UFUNC_OF: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Invert: "invert",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}


class Apply(ast.expr):
    """A node that calls `function(builder, *operands)`. C uses it for its own operations."""

    _fields = ("operands",)

    def __init__(self, function: Callable[..., Value], *operands: ast.expr) -> None:
        super().__init__()
        self.function = function
        self.operands = list(operands)


class Expressions(ABC):
    """One call of a function: its variables, and how its expressions are evaluated."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.builder = inputs.builder
        self.variables: dict[str, Value] = {}
        # The variables that are None while they have no value.
        self.optional: set[str] = set()

    @property
    def decides_early(self) -> bool:
        """Whether an arm that the sizes rule out is not even tried."""
        return self.builder.lessons.is_flexible

    @abstractmethod
    def site_of(self, node: ast.expr | ast.stmt) -> Site:
        """Return the node's place in the user's source."""

    @abstractmethod
    def choose_by_branch(
        self, test: Expr, then: Callable[[], Value], orelse: Callable[[], Value]
    ) -> Value:
        """Choose between values that are not real numbers, or whose computation binds variables."""

    def call_without_handler(
        self, function: object, args: Sequence[Value], named: dict[str, Value]
    ) -> Value:
        """Lift a call of a function that is not in the table. A front end may inline it."""
        raise self.builder.refuse(
            "this function cannot be called in a kernel",
            "Call it outside and pass its result in, or write it as loops",
        )

    def outer_variable(self, name: str) -> Value:
        label = name.partition("'")[0]
        raise self.builder.refuse(f"`{label}` has no value here", "Assign it first")

    @contextmanager
    def at(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        outer = self.builder.site
        # A node that lifting has made up has no line.
        self.builder.site = self.site_of(node) if hasattr(node, "lineno") else outer
        yield
        self.builder.site = outer

    def snapshot(self, name: str, value: Value) -> Value:
        """Return the value in a form that later stores cannot change. A view stays a view."""
        match value:
            case tuple():
                return with_items(value, [self.snapshot(name, item) for item in value])
            case Scalar() | Complex():
                return memory.snapshot_number(self.builder, name, value)
            case Array():
                return memory.materialize(self.builder, value, name)
            case SymbolicIterator(tuple() as items):
                return replace(value, items=tuple(self.snapshot(name, item) for item in items))
            case Record(items=items):
                return replace(value, items=tuple(self.snapshot(name, item) for item in items))
            case Table(columns=columns):
                stored = (memory.materialize(self.builder, column, name) for column in columns)
                return replace(value, columns=tuple(stored))
            case Deferred(arguments=items):
                return replace(value, arguments=tuple(self.snapshot(name, item) for item in items))
            case Method(function, owner):
                return Method(function, self.snapshot(name, owner))
            case Slice(start, stop, step):
                return Slice(*(self.snapshot(name, part) for part in (start, stop, step)))
        return value

    def values(self, nodes: Sequence[ast.expr]) -> list[Value]:
        values = self.in_order(
            [partial(self.value, n.value if isinstance(n, ast.Starred) else n) for n in nodes]
        )
        spread: list[Value] = []
        for node, value in zip(nodes, values, strict=True):
            if not isinstance(node, ast.Starred):
                spread.append(value)
            else:
                spread += items_of(self.builder, value)
        return spread

    def in_order(self, steps: Sequence[Callable[[], Value]]) -> list[Value]:
        """Evaluate from left to right. A helper's stores must not change the operands before it."""
        done: list[Value] = []
        for step in steps:
            with self.builder.nested() as effects:
                value = step()
            if changed := written_names(tuple(effects)):
                done = [
                    self.snapshot("operand", v) if changed & containers_in(v) else v for v in done
                ]
            self.builder.statements += effects
            done.append(value)
        return done

    def value(self, node: ast.expr) -> Value:
        with self.at(node):
            return self._value(node)

    def _value(self, node: ast.expr) -> Value:
        match node:
            case Apply():
                return node.function(self.builder, *self.values(node.operands))
            case ast.Constant(constant):
                return self.inputs.constant("constant", constant)
            case ast.Name(name):
                return self.variable(name)
            case ast.Tuple(items):
                return tuple(self.values(items))
            case ast.List(items):
                return ListValue(self.values(items))
            case ast.Slice(lower, upper, step):
                return Slice(*self.values([n or _none_at(node) for n in (lower, upper, step)]))
            case ast.Attribute(owner, name):
                return self.attribute(self.value(owner), name)
            case ast.Subscript(owner, key):
                return self.item(*self.values([owner, key]))
            case ast.UnaryOp(ast.Not(), operand):
                return Scalar.typed(self.builder.simplify(op("not", self.test(operand))), weak=True)
            case ast.UnaryOp(operator, operand):
                return self.operator(operator, [self.value(operand)])
            case ast.BinOp(left, operator, right):
                return self.operator(operator, self.values([left, right]))
            case ast.Compare(
                ast.Name(name), [ast.Is() | ast.IsNot() as test], [ast.Constant(None)]
            ) if flag := self._has_value(name):
                return Scalar.typed(
                    op("not", flag) if isinstance(test, ast.Is) else flag, weak=True
                )
            case ast.Compare(left, operators, comparands):
                return self.comparison(partial(self.value, left), operators, comparands)
            case ast.BoolOp(operator, operands):
                return self.short_circuit(isinstance(operator, ast.And), operands, self.value)
            case ast.IfExp(test, then, orelse):
                arms = partial(self.value, then), partial(self.value, orelse)
                return self.choose(self.test(test), *arms)
            case ast.Call(callee, args, keywords) if all(k.arg for k in keywords):
                function, *given = self.values([callee, *args, *(k.value for k in keywords)])
                count = len(given) - len(keywords)
                named = {str(k.arg): v for k, v in zip(keywords, given[count:], strict=True)}
                return self.call(function, given[:count], named)
        raise self.builder.refuse(
            f"this kind of expression ({type(node).__name__}) is not supported",
            "Write it with loops, assignments and arithmetic",
        )

    def variable(self, name: str) -> Value:
        if name not in self.variables:
            return NONE if name in self.optional else self.outer_variable(name)
        self.require_assigned(name)
        value = self.variables[name]
        return Scalar(value.expr, value.types) if isinstance(value, Scalar) else value

    def _has_value(self, name: str) -> Expr | None:
        """For a number that may be None, the flag that says it is not."""
        value = self.variables.get(name)
        return value.assigned_flag if name in self.optional and isinstance(value, Scalar) else None

    def require_assigned(self, name: str) -> None:
        value = self.variables.get(flag_name(name), self.variables.get(name))
        if isinstance(value, Scalar) and value.assigned_flag:
            label = name.partition("'")[0]
            self.builder.require(
                value.assigned_flag,
                "the function ends without returning a value"
                if name.startswith(RESULT)
                else f"`{label}` is None here, where only `is None` may read it: start it at a number"
                if name in self.optional
                else f"`{label}` is read before it is assigned",
            )

    def test(self, node: ast.expr) -> Expr:
        """Evaluate an expression as a condition."""
        if isinstance(node, ast.BoolOp):
            both = isinstance(node.op, ast.And)
            value = self.short_circuit(both, node.values, lambda n: Scalar.typed(self.test(n)))
        else:
            value = self.value(node)
        with self.at(node):
            return self.truth(value)

    def truth(self, value: Value) -> Expr:
        if isinstance(value, Static):
            return TRUE if self.inputs.depend_on(bool, value.value) else FALSE
        if isinstance(value, tuple):
            return TRUE if value else FALSE
        if isinstance(value, Array) and value.shape:
            value = memory.as_array(self.builder, value)
            if all(self.builder.decide(op("eq", e, 1)) is not False for e in value.shape):
                problem = "only an array of one element is true or false"
                self.builder.require(all_of(op("eq", e, 1) for e in value.shape), problem)
                value = value.at(
                    [self.builder.check("index", (Const(0), e), problem) for e in value.shape]
                )
        return self.builder.simplify(truth(scalar(self.builder, value)))

    def attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Array | Scalar | Complex):
            return views.attribute(self.builder, owner, name)
        if isinstance(owner, Static) and isinstance(owner.value, np.ufunc):
            return Method(getattr(np.ufunc, name, None), owner)
        if isinstance(owner, Static):
            return self.inputs.watched(name, partial(getattr, owner.value, name))
        raise self.builder.refuse(
            f"`.{name}` of {describe(owner)} is not supported", "Use a function"
        )

    def item(self, owner: Value, key: Value) -> Value:
        if isinstance(owner, Scalar) and not owner.weak:
            owner = memory.as_array(self.builder, owner)
        if isinstance(owner, Array):
            return indexing.selected(self.builder, owner, key)
        if isinstance(owner, Static) and isinstance(owner.value, dict) and isinstance(key, Static):
            return self.inputs.watched(str(key.value), partial(owner.value.__getitem__, key.value))
        if not isinstance(owner, tuple):
            raise self.builder.refuse(f"cannot subscript {describe(owner)}", "Pass an array")
        if isinstance(key, Slice):
            bounds = map(self.fixed_index, (key.start, key.stop, key.step))
            return plain_kind(owner)(owner[slice(*bounds)])
        position = index(self.builder, key)
        if isinstance(position, Const) or not owner:
            if not isinstance(position, Const) or not -len(owner) <= position.value < len(owner):
                raise self.builder.refuse(
                    f"there are only {len(owner)} items", "Check the rank of the argument"
                )
            return owner[int(position.value)]
        if not all(isinstance(item, Scalar) for item in owner):
            return self._varying_item(owner, position)
        position = self.builder.check("index", (position, Const(len(owner))), OUT_OF_RANGE)
        position = self.builder.snapshot("position", position)
        (chosen, *others), types = unify(self.builder, *(scalar(self.builder, v) for v in owner))
        for number, other in enumerate(others, start=1):
            chosen = op("select", op("eq", position, number), other, chosen)
        return Scalar(chosen, types)

    def _varying_item(self, owner: tuple[Value, ...], position: Expr) -> Value:
        """Tuples of numbers are chosen from item by item. Other items need a known position."""
        key = Scalar.typed(position, weak=True)
        rows = [row for row in owner if isinstance(row, tuple)]
        rows = [row for row in rows if getattr(row, "identity", OUTSIDE) == OUTSIDE]
        if len(rows) == len(owner) and len({len(row) for row in rows}) == 1:
            return with_items(rows[0], [self.item(items, key) for items in zip(*rows, strict=True)])
        what = "the position in a tuple or list of anything but numbers"
        return self.item(owner, Scalar.of(fixed_integer(self.builder, key, what)))

    def fixed_index(self, value: Value) -> int | None:
        return None if value == NONE else fixed_integer(self.builder, value, "a tuple's slice")

    def operator(self, operator: ast.AST, operands: Sequence[Value]) -> Value:
        if isinstance(operator, ast.Is | ast.IsNot) and NONE in operands:
            return Scalar.of((operands[0] == operands[1]) == isinstance(operator, ast.Is))
        match operator, operands:
            case ast.Eq() | ast.NotEq(), [Static(this), Static(that)]:
                equal = bool(self.inputs.depend_on(eq, this, that))
                return Scalar.of(equal == isinstance(operator, ast.Eq))
            case ast.MatMult(), _:
                return products.matmul(self.builder, *operands)
            case ast.Add(), [tuple() as first, tuple() as second]:
                return plain_kind(first)((*first, *second))
            case ast.Eq() | ast.NotEq(), [tuple() as first, tuple() as second]:
                pairs = zip(first, second, strict=False)
                tests = [self.truth(self.operator(ast.Eq(), pair)) for pair in pairs]
                lists = {isinstance(side, ListValue) for side in (first, second)}
                alike = len(lists) == 1 and len(first) == len(second)
                same = all_of(tests) if alike else FALSE
                outcome = same if isinstance(operator, ast.Eq) else op("not", same)
                return Scalar.typed(self.builder.simplify(outcome), weak=True)
        if type(operator) not in _UFUNC_OF:
            raise self.builder.refuse("this operator is not supported", "Write it out as loops")
        return elementwise.apply(self.builder, _UFUNC_OF[type(operator)], operands, python=True)

    def comparison(
        self, left: Callable[[], Value], operators: Sequence[ast.cmpop], rest: Sequence[ast.expr]
    ) -> Value:
        first, second = self.in_order([left, partial(self.value, rest[0])])
        outcome = self.operator(operators[0], [first, second])
        if len(operators) == 1:
            return outcome
        further = partial(self.comparison, lambda: second, operators[1:], rest[1:])
        return self.choose(self.truth(outcome), further, lambda: outcome)

    def short_circuit(
        self, both: bool, nodes: Sequence[ast.expr], evaluate: Callable[[ast.expr], Value]
    ) -> Value:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        rest = partial(self.short_circuit, both, nodes[1:], evaluate)
        arms = (rest, lambda: first) if both else (lambda: first, rest)
        return self.choose(self.truth(first), *arms)

    def choose(self, test: Expr, then: Callable[[], Value], orelse: Callable[[], Value]) -> Value:
        if isinstance(test, Const):
            return then() if test.value else orelse()
        if self.decides_early and (taken := self.builder.decide(test)) is not None:
            return then() if taken else orelse()
        roll_back, before = self.builder.checkpoint(), dict(self.variables)
        with self.builder.nested(test) as then_effects:
            first = then()
        with self.builder.nested(op("not", test)) as else_effects:
            second = orelse()
        is_plain = isinstance(first, Scalar) and isinstance(second, Scalar)
        if not is_plain or self.variables != before:
            roll_back()
            self.variables = before
            if (taken := self.builder.decide(test)) is not None:
                return then() if taken else orelse()
            return self.choose_by_branch(test, then, orelse)
        assert isinstance(first, Scalar) and isinstance(second, Scalar)
        (yes, no), types = unify(self.builder, first, second)
        if then_effects or else_effects:
            chosen = self.builder.declare("chosen", yes.dtype).at()
            arms = (*then_effects, Assign(chosen, yes)), (*else_effects, Assign(chosen, no))
            self.builder.statements.append(If(test, *arms))
            return Scalar(chosen, types)
        if yes.dtype == BOOL and test in (yes, no):
            return Scalar(op("and", test, yes) if no == test else op("or", test, no), types)
        return Scalar(op("select", test, yes, no), types)

    def call(self, callee: Value, args: Sequence[Value], named: dict[str, Value]) -> Value:
        function = callee.value if isinstance(callee, Static) else None
        if isinstance(callee, Method):
            function, args = callee.function, [callee.owner, *args]
        key = function if isinstance(function, Hashable) else None
        if handler := FUNCTIONS.get(key) or elementwise.conversion_to(key):
            named = dict(named)
            out = named.pop("out", NONE)
            where = named.pop("where", NONE) if isinstance(key, np.ufunc) and out != NONE else NONE
            try:
                inspect.signature(handler).bind(self.builder, *args, **named)
            except TypeError as error:
                raise self.builder.refuse(
                    f"this form of the call is not supported ({error})", "Use its plain form"
                ) from None
            result = handler(self.builder, *args, **named)
            if where != NONE:
                result = elementwise.where(self.builder, where, result, out)
            if out != NONE and key in ACCUMULATING:
                elementwise.require_plain_out(self.builder, out, result)
            return elementwise.write_to_out(self.builder, out, result)
        return self.call_without_handler(function, args, named)


def _none_at(node: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Constant(None), node)
