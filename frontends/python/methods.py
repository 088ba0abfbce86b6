"""The methods of lists and dicts, and the built-ins that look into collections and objects."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from autotune.frontends.core import lists
from autotune.frontends.core.conversions import fixed_integer
from autotune.frontends.core.lessons import Declined
from autotune.frontends.core.sequences import items_of
from autotune.frontends.core.table import FUNCTIONS
from autotune.frontends.core.values import (
    NONE,
    Complex,
    ListValue,
    NamedValue,
    Record,
    Scalar,
    Static,
    StoredList,
    SymbolicIterator,
    Value,
    describe,
)
from autotune.frontends.python.constants import classes_of, python_value
from autotune.frontends.python.containers import Collections, is_dict, is_text
from autotune.ir.errors import UnsupportedError
from autotune.ir.expr import ZERO, Load, op

# Like the table of handlers, but these take the frame, which has what was stored into members.
FRAME_FUNCTIONS: dict[Any, Callable[..., Value]] = {}
_LAST = Scalar.of(-1)


def handles_in_frame(*functions: Any) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    def register(handler: Callable[..., Value]) -> Callable[..., Value]:
        FRAME_FUNCTIONS.update(dict.fromkeys(functions, handler))
        return handler

    return register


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


@handles_in_frame(sorted)
def _sorted_names(frame: Collections, items: Value, /) -> Value:
    if not isinstance(names := frame.iterable(items), tuple) or not all(map(is_text, names)):
        raise Declined
    return ListValue(map(Static, sorted(python_value(frame.builder, names))))


@handles_in_frame(len)
def _len(frame: Collections, items: Value, /) -> Value:
    return FUNCTIONS[len](frame.builder, frame.iterable(items))


@handles_in_frame(dict, dict.copy)
def _dict(frame: Collections, other: Value = (), /, **named: Value) -> Value:
    if is_dict(other):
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
    if isinstance(owner, Record) and not is_dict(owner) and not hasattr(owner.kind, key):
        return Scalar.of(frame.member(owner, key) is not None)
    return Scalar.of(all(hasattr(kind, key) for kind in classes_of(frame.builder, owner)))


@handles_in_frame(getattr)
def _get_attribute(frame: Collections, owner: Value, name: Value, *default: Value) -> Value:
    if default and _has_attribute(frame, owner, name) == Scalar.of(False):
        return default[0]
    return frame.attribute(owner, python_value(frame.builder, name))
