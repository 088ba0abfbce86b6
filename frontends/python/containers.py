"""Operators on lists, dicts and strings, and the calls that make objects."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import operator as python
from collections.abc import Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

from autotune.frontends.core import lists
from autotune.frontends.core.arrays.memory import list_length, loop_nest
from autotune.frontends.core.arrays.shapes import larger
from autotune.frontends.core.conversions import index
from autotune.frontends.core.sequences import items_of
from autotune.frontends.core.values import (
    NONE,
    Array,
    Closure,
    Complex,
    Deferred,
    ListValue,
    NamedValue,
    Record,
    Scalar,
    Slice,
    Static,
    StoredList,
    SymbolicSequence,
    Value,
    describe,
    named_tuple,
)
from autotune.frontends.python.constants import python_value
from autotune.frontends.python.stores import Stores
from autotune.ir.dtypes import BOOL
from autotune.ir.expr import FALSE, TRUE, ZERO, Const, Expr, Sym, fold, loads, op

# A longer list of numbers is kept in memory.
LONGEST_LIST = 16


def is_dict(value: Value) -> bool:
    if isinstance(value, Static):
        return isinstance(value.value, dict)
    return isinstance(value, Record) and issubclass(value.kind, dict)


def is_text(value: Value) -> bool:
    return isinstance(value, Deferred) or (
        isinstance(value, Static) and isinstance(value.value, str)
    )


class Collections(Stores):
    def pairs(self, value: Value) -> list[tuple[Any, Value]]:
        """The keys and items of a dict."""
        if isinstance(value, Record) and is_dict(value):
            return [(key, self.required(value, key)) for key in self.keys_of(value)]
        if isinstance(value, Static) and is_dict(value):
            return [(key, self.item(value, Static(key))) for key in self._dict_keys(value)]
        raise self.builder.refuse(f"a dict is needed here, not {describe(value)}", "Pass one")

    def _dict_keys(self, value: Value) -> tuple[Any, ...]:
        if isinstance(value, Static):
            return self.inputs.depend_on(tuple, value.value)  # type: ignore[no-any-return]
        assert isinstance(value, Record)
        return self.keys_of(value)

    def new_record(self, kind: type, members: dict[Any, Value]) -> Record:
        return Record(kind, self.new_identity(), tuple(members), tuple(members.values()))

    def iterable(self, value: Value) -> Value:
        if is_dict(value):
            return tuple(self.inputs.constant("key", key) for key in self._dict_keys(value))
        if isinstance(value, Static) and isinstance(value.value, str | range):
            return self.inputs.constant("item", tuple(value.value))
        return value

    def truth(self, value: Value) -> Expr:
        if isinstance(value, StoredList):
            return self.builder.simplify(op("lt", 0, list_length(self.builder, value)))
        if isinstance(value, Record) and is_dict(value):
            return TRUE if self.keys_of(value) else FALSE
        is_plain = isinstance(value, Record) and not {"__bool__", "__len__"} & {*dir(value.kind)}
        return TRUE if is_plain or isinstance(value, Closure) else super().truth(value)

    def operator(self, operator: ast.AST, operands: Sequence[Value]) -> Value:
        match operator, operands:
            case ast.NotIn() | ast.IsNot(), _:
                opposite = ast.In() if isinstance(operator, ast.NotIn) else ast.Is()
                holds = self.builder.simplify(
                    op("not", self.truth(self.operator(opposite, operands)))
                )
                return (
                    Scalar.of(bool(holds.value))
                    if isinstance(holds, Const)
                    else Scalar.typed(holds, True)
                )
            case ast.In(), [item, items]:
                return self._contains(items, item)
            case ast.Is(), [first, second] if NONE not in operands:
                return self._is(first, second)
            case (ast.Eq() | ast.NotEq(), [Static(None | str()), Scalar() | tuple()]) | (
                ast.Eq() | ast.NotEq(),
                [Scalar() | tuple(), Static(None | str())],
            ):
                return Scalar.of(isinstance(operator, ast.NotEq))
            case ast.Eq() | ast.NotEq(), [tuple(), Scalar(weak=True)] | [
                Scalar(weak=True),
                tuple(),
            ]:
                return Scalar.of(isinstance(operator, ast.NotEq))
            case ast.Add(), [Static(str() as first), Static(str() as second)]:
                return Static(first + second)
            case ast.Add() | ast.Mod() | ast.Mult(), [text, _] if is_text(text):
                return Deferred("operator", type(operator).__name__.lower()[:3], tuple(operands))
            case ast.Mult(), [tuple() | StoredList() as items, Scalar() as count] | [
                Scalar() as count,
                tuple() | StoredList() as items,
            ]:
                return self._repeated(items, count)
            case ast.Add(), [ListValue() | StoredList(), ListValue() | StoredList()]:
                if any(isinstance(side, StoredList) for side in operands):
                    return self.call(Static(python.concat), operands, {})
        return super().operator(operator, operands)

    def _contains(self, items: Value, item: Value) -> Value:
        if isinstance(items, Static) and isinstance(items.value, str | set | frozenset):
            key = python_value(self.builder, item)
            return Scalar.of(self.inputs.depend_on(python.contains, items.value, key))
        if not isinstance(items := self.iterable(items), tuple):
            return self.call(Static(python.contains), [items, item], {})
        tests = [self.truth(self.operator(ast.Eq(), [item, other])) for other in items]
        return Scalar.typed(self.builder.simplify(fold("or", tests or [FALSE])), weak=True)

    def _is(self, first: Value, second: Value) -> Value:
        for flag, other in ((first, second), (second, first)):
            if isinstance(flag, Scalar) and flag.expr in (TRUE, FALSE):
                if not isinstance(other, Scalar) or all(
                    t.dtype != BOOL or not t.weak for t in other.types
                ):
                    return Scalar.of(False)
                if other.weak and other.expr.dtype == BOOL:
                    return self.operator(ast.Eq(), [flag, other])
        if isinstance(first, Static) and isinstance(second, Static):
            return Scalar.of(first.value is second.value)
        if isinstance(first, Static) or isinstance(second, Static):
            return Scalar.of(False)
        if (
            isinstance(first, Array)
            and isinstance(second, Array)
            and first.in_memory
            and second.in_memory
        ):
            is_given = {first.base, second.base} <= {c.name for c in self.inputs.arguments}
            if is_given and first.base != second.base:
                return Scalar.of(False)
        raise self.builder.refuse("`is` only compares with None, True or False here", "Use `==`")

    def _repeated(self, items: Value, count: Scalar) -> Value:
        builder, identity = self.builder, self.new_identity()
        times = builder.snapshot("count", builder.assumptions.pinned(index(builder, count)))
        is_short = isinstance(times, Const) and times.value <= LONGEST_LIST
        is_one_number = type(items) is ListValue and [type(x) for x in items] in (
            [Scalar],
            [Complex],
        )
        if is_one_number and not is_short and not lists.is_hopeless(builder, identity):
            item = self.snapshot("item", self.item(items, Scalar.of(0)))
            length = larger(builder, times, ZERO)
            made = lists.new_list(builder, identity, length, lists.layout_of(builder, item))
            length = list_length(builder, made) if loads(length) else length
            with loop_nest(builder, "item", [length]) as (position,):
                lists.store_item(builder, made, position, item)
            return made
        once = self.snapshot("item", tuple(items_of(builder, items)))
        assert isinstance(once, tuple)
        self.note_references(once)
        turns = items_of(builder, SymbolicSequence(ZERO, times, lambda _: NONE))
        return (tuple if type(items) in (tuple, NamedValue) else ListValue)(once * len(turns))

    def item(self, owner: Value, key: Value) -> Value:
        if (
            is_dict(owner)
            and isinstance(key, Scalar)
            and not self.builder.assumptions.knows(key.expr)
        ):
            return self._looked_up(owner, key)
        if isinstance(owner, StoredList) and isinstance(key, Slice):
            positions = super().item(Array((list_length(self.builder, owner),), (Sym("?0"),)), key)
            return self.call(Static(python.itemgetter), [owner, positions], {})
        return super().item(owner, key)

    def _looked_up(self, owner: Value, key: Scalar) -> Value:
        """The item of a dict for a number that only the run decides."""
        pairs = [
            (known, item) for known, item in self.pairs(owner) if type(known) in (bool, int, float)
        ]
        wanted: Value = self.snapshot("key", key)
        position: Expr = Const(len(pairs))
        for number, (known, _) in enumerate(pairs):
            is_it = self.truth(self.operator(ast.Eq(), [wanted, Scalar.of(known)]))
            position = op("select", is_it, number, position)
            position = self.builder.snapshot("position", position)
        self.builder.require(op("lt", position, len(pairs)), "the dict has no such key")
        return self.item(tuple(item for _, item in pairs), Scalar.typed(position, weak=True))

    def construct(self, kind: type, args: Sequence[Value], named: dict[str, Value]) -> Value | None:
        """Make an instance of a user's class. None if that is not a plain one."""
        if kind is SimpleNamespace and not args:
            return self.new_record(kind, named)
        is_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
        start = self.inputs.depend_on(inspect.getattr_static, kind, "__init__")
        is_plain = inspect.getattr_static(kind, "__new__") is object.__new__ and type(kind) is type
        if is_plain and start is object.__init__ and not args and not named:
            return self.new_record(kind, {})
        if not is_tuple and not (is_plain and isinstance(start, FunctionType)):
            return None
        if not is_tuple and not start.__code__.co_filename.startswith("<"):
            made = self.new_record(kind, {})
            self.call(Static(start), [made, *args], named)
            return made
        members = self._bound(kind, args, named)
        if is_tuple:
            return named_tuple(kind, members.values())
        made = self.snapshot("member", self.new_record(kind, members))  # type: ignore[assignment]
        if finish := self.inputs.depend_on(getattr, kind, "__post_init__", None):
            self.call(Static(finish), [made], {})
        return made

    def _bound(
        self, kind: type, args: Sequence[Value], named: dict[str, Value]
    ) -> dict[str, Value]:
        """The members of a dataclass or a named tuple."""
        signature = inspect.signature(kind)
        try:
            given = signature.bind(*args, **named).arguments
        except TypeError as error:
            raise self.builder.refuse(
                f"cannot make a {kind.__name__} ({error})", "Mend the call"
            ) from None
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        factories = {
            f.name: f.default_factory
            for f in fields
            if f.default_factory is not dataclasses.MISSING
        }
        defaults = {
            name: p.default for name, p in signature.parameters.items() if name not in factories
        }
        return {
            name: given[name]
            if name in given
            else self.call(Static(factories[name]), [], {})
            if name in factories
            else self.inputs.constant(name, defaults[name])
            for name in {**signature.parameters, **factories}
        }
