"""Operators and methods of lists, dicts and strings, and the calls that make objects."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import operator as python
from collections.abc import Callable, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

from autotune.frontends.core import lists
from autotune.frontends.core.arrays.memory import list_length, loop_nest
from autotune.frontends.core.arrays.shapes import larger
from autotune.frontends.core.conversions import fixed_integer, index
from autotune.frontends.core.sequences import items_of
from autotune.frontends.core.table import FUNCTIONS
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
    SymbolicIterator,
    SymbolicSequence,
    Value,
    describe,
    named_tuple,
)
from autotune.frontends.python.constants import classes_of, python_value
from autotune.frontends.python.stores import Stores
from autotune.ir.dtypes import BOOL
from autotune.ir.errors import UnsupportedError
from autotune.ir.expr import FALSE, TRUE, ZERO, Const, Expr, Load, Sym, fold, loads, op

# Like the table of handlers, but these take the frame, which has what was stored into members.
FRAME_FUNCTIONS: dict[Any, Callable[..., Value]] = {}
# A longer list of numbers is kept in memory.
LONGEST_LIST = 16
_LAST = Scalar.of(-1)


def handles_in_frame(*functions: Any) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    def register(handler: Callable[..., Value]) -> Callable[..., Value]:
        FRAME_FUNCTIONS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _is_dict(value: Value) -> bool:
    if isinstance(value, Static):
        return isinstance(value.value, dict)
    return isinstance(value, Record) and issubclass(value.kind, dict)


def _is_text(value: Value) -> bool:
    return isinstance(value, Deferred) or (
        isinstance(value, Static) and isinstance(value.value, str)
    )


class Collections(Stores):
    def pairs(self, value: Value) -> list[tuple[Any, Value]]:
        """The keys and items of a dict."""
        if isinstance(value, Record) and _is_dict(value):
            return [(key, self.required(value, key)) for key in self.keys_of(value)]
        if isinstance(value, Static) and _is_dict(value):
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
        if _is_dict(value):
            return tuple(self.inputs.constant("key", key) for key in self._dict_keys(value))
        if isinstance(value, Static) and isinstance(value.value, str | range):
            return self.inputs.constant("item", tuple(value.value))
        return value

    def truth(self, value: Value) -> Expr:
        if isinstance(value, StoredList):
            return self.builder.simplify(op("lt", 0, list_length(self.builder, value)))
        if isinstance(value, Record) and _is_dict(value):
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
            case ast.Add() | ast.Mod() | ast.Mult(), [text, _] if _is_text(text):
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
            item = self.snapshot("item", self.item(items, _LAST))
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
            _is_dict(owner)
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


def _declined(frame: Collections, value: Value) -> UnsupportedError:
    return frame.builder.refuse(f"this is not supported for {describe(value)}", "Use an array")


@handles_in_frame(list.append)
def _append(frame: Collections, items: Value, value: Value, /) -> Value:
    builder = frame.builder
    if (
        isinstance(items, ListValue | StoredList)
        and items.identity
        and not getattr(items, "depth", 0)
    ):
        frame.inputs.learn_append(items.identity)
    if isinstance(items, StoredList):
        frame.put(items, None, value)
        return NONE
    if not isinstance(items := frame.current(items), ListValue):
        raise _declined(frame, items)
    identity = frame.require_changeable(items.identity)
    if identity.level != builder.level and not lists.is_hopeless(builder, identity):
        lists.learn(builder, identity, [*items, value], grows=True)
    frame.store(items, len(items), value)
    return NONE


@handles_in_frame(list.pop)
def _pop(frame: Collections, items: Value, position: Value = _LAST, /) -> Value:
    builder = frame.builder
    if isinstance(items, ListValue):
        identity = frame.require_changeable(items.identity)
        if identity.level != builder.level and not lists.is_hopeless(builder, identity):
            lists.learn(builder, identity, items, grows=True)
        at = fixed_integer(builder, position, "the position")
        taken, rest = frame.snapshot("item", frame.item(items, Scalar.of(at))), list(items)
        del rest[at]
        _refill(frame, items, rest)
        return taken
    if not isinstance(items, StoredList) or position != _LAST or not _has_numbers(items.item):
        raise _declined(frame, items)
    if not items.capacity:
        if items.depth or lists.is_hopeless(builder, items.identity):
            raise _declined(frame, items)
        lists.learn(builder, items.identity, [*filter(None, [items.item])], grows=True)
    assert isinstance(items.length, Load)
    taken = frame.snapshot("item", frame.item(items, _LAST))
    builder.record_store(items.length.array)
    builder.appends.append((items.identity, ZERO))
    builder.assign(items.length, op("max", op("sub", items.length, 1), 0))
    return taken


def _has_numbers(item: Value | None) -> bool:
    return all(
        isinstance(part, Scalar | Complex | None)
        for part in (item if isinstance(item, tuple) else [item])
    )


def _refill(frame: Collections, items: ListValue, new: Sequence[Value]) -> None:
    kept = [frame.snapshot("item", item) for item in new]
    for position, item in enumerate(kept):
        frame.store(items, position, item)
    frame.set_keys(items, range(len(kept)))


@handles_in_frame(list.insert)
def _insert(frame: Collections, items: Value, position: Value, value: Value, /) -> Value:
    if not isinstance(items, ListValue):
        raise _declined(frame, items)
    new = list(items)
    new.insert(fixed_integer(frame.builder, position, "the position"), value)
    _refill(frame, items, new)
    return NONE


@handles_in_frame(list, list.copy)
def _list(frame: Collections, items: Value = (), /) -> Value:
    items = frame.iterable(items)
    if not isinstance(getattr(items, "items", items), tuple):
        raise _declined(frame, items)
    return ListValue(items_of(frame.builder, items))


@handles_in_frame(tuple)
def _tuple(frame: Collections, items: Value = (), /) -> Value:
    return frame.snapshot("item", tuple(items_of(frame.builder, frame.iterable(items))))


@handles_in_frame(len)
def _len(frame: Collections, items: Value, /) -> Value:
    return FUNCTIONS[len](frame.builder, frame.iterable(items))


@handles_in_frame(dict, dict.copy)
def _dict(frame: Collections, other: Value = (), /, **named: Value) -> Value:
    if _is_dict(other):
        return frame.new_record(dict, dict(frame.pairs(other)) | named)
    pairs = [items_of(frame.builder, pair, 2) for pair in items_of(frame.builder, other)]
    return frame.new_record(dict, {frame.key(key): item for key, item in pairs} | named)


@handles_in_frame(dict.get)
def _get(frame: Collections, owner: Value, key: Value, default: Value = NONE, /) -> Value:
    is_there = frame.truth(frame.operator(ast.In(), [key, owner]))
    return frame.choose(is_there, lambda: frame.item(owner, key), lambda: default)


@handles_in_frame(dict.pop)
def _pop_item(frame: Collections, owner: Value, key: Value, *default: Value) -> Value:
    if not isinstance(owner, Record) or owner.identity.source:
        raise _declined(frame, owner)
    name, keys = frame.key(key), frame.keys_of(owner)
    if default and name not in keys:
        return default[0]
    item = frame.snapshot("item", frame.required(owner, name))
    frame.set_keys(owner, [other for other in keys if other != name])
    return item


@handles_in_frame(dict.update)
def _update(frame: Collections, owner: Value, *other: Value, **named: Value) -> Value:
    if not isinstance(owner, Record):
        raise _declined(frame, owner)
    for key, item in frame.pairs(frame.snapshot("item", _dict(frame, *other, **named))):
        frame.store(owner, key, item)
    return NONE


@handles_in_frame(dict.items)
def _items(frame: Collections, owner: Value, /) -> Value:
    pairs = ((frame.inputs.constant("key", key), item) for key, item in frame.pairs(owner))
    return _live_view(frame, owner, tuple(pairs))


def _live_view(frame: Collections, owner: Value, items: tuple[Value, ...]) -> Value:
    """A loop over it must not store into an item that is still to come."""
    sources = ((owner.identity, True),) if isinstance(owner, Record) else ()
    return SymbolicIterator(items, frame.builder.loop_depth, sources=sources)


handles_in_frame(dict.keys)(lambda frame, owner: frame.iterable(owner))
handles_in_frame(dict.values)(
    lambda frame, owner: _live_view(frame, owner, tuple(item for _, item in frame.pairs(owner)))
)


@handles_in_frame(dataclasses.replace)
def _replace(frame: Collections, owner: Value, /, **changes: Value) -> Value:
    if isinstance(owner, NamedValue):
        names = owner.kind._fields
    elif isinstance(owner, Record) and dataclasses.is_dataclass(owner.kind):
        names = [field.name for field in dataclasses.fields(owner.kind) if field.init]
    else:
        raise _declined(frame, owner)
    kept = {name: frame.attribute(owner, name) for name in names if name not in changes}
    return frame.call(Static(owner.kind), [], kept | changes)


@handles_in_frame(hasattr)
def _has_attribute(frame: Collections, owner: Value, name: Value, /) -> Value:
    key = python_value(frame.builder, name)
    if isinstance(owner, Static):
        return Scalar.of(frame.inputs.depend_on(hasattr, owner.value, key))
    if isinstance(owner, Record) and not _is_dict(owner) and not hasattr(owner.kind, key):
        return Scalar.of(frame.member(owner, key) is not None)
    return Scalar.of(all(hasattr(kind, key) for kind in classes_of(frame.builder, owner)))


@handles_in_frame(getattr)
def _get_attribute(frame: Collections, owner: Value, name: Value, *default: Value) -> Value:
    if default and _has_attribute(frame, owner, name) == Scalar.of(False):
        return default[0]
    return frame.attribute(owner, python_value(frame.builder, name))
