"""Lists, dicts, objects and record arrays: reading their members, and storing into them.

What has been stored into a member is in a hidden variable, which loops and branches merge like any
other, and which helpers get and give back.
"""

from __future__ import annotations

import ast
import inspect
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from types import FunctionType
from typing import Any

import numpy as np

from autotune.frontends.core import lists
from autotune.frontends.core.arrays.indexing import rows_of
from autotune.frontends.core.arrays.memory import array_or_number, list_length
from autotune.frontends.core.builder import Field
from autotune.frontends.core.conversions import fixed_integer, index
from autotune.frontends.core.signature import Bound, Member
from autotune.frontends.core.syntax.control_flow import RESULT
from autotune.frontends.core.syntax.frames import Frame
from autotune.frontends.core.table import METHODS
from autotune.frontends.core.values import (
    OUTSIDE,
    Array,
    Complex,
    Identity,
    ListValue,
    Method,
    NamedValue,
    RandomStream,
    Record,
    Scalar,
    Slice,
    Static,
    StoredList,
    Table,
    Value,
    containers_in,
    describe,
    with_items,
)
from autotune.frontends.python.constants import python_value
from autotune.ir.expr import OUT_OF_RANGE, Const, Expr, op

_ABSENT = object()
_STORED = "'stored"


class Objects(Frame):
    # The calls that led here, and the expression that is being evaluated.
    place: tuple[Hashable, ...] = ()
    node: ast.expr | None = None

    @abstractmethod
    def mangled(self, name: str) -> str:
        """What an attribute such as `__private` is called in this function's class."""

    def new_identity(self) -> Identity:
        where = (getattr(self.node, name, 0) for name in ("lineno", "col_offset", "end_col_offset"))
        return self.builder.identity((*self.place, *where))

    def value(self, node: ast.expr) -> Value:
        outer, self.node = self.node, node
        try:
            value = super().value(node)
            if isinstance(value, ListValue) and not value.identity:
                with self.at(node):
                    return self.new_list(value)
            return self.current(value)
        finally:
            self.node = outer

    def new_list(self, items: Iterable[Value]) -> Value:
        made = ListValue(items)
        made.identity = identity = self.new_identity()
        if not lists.plan_of(self.builder, identity):
            return made
        stored = lists.new_list(self.builder, identity, Const(len(made)), None)
        for position, item in enumerate(made):
            self.put(stored, Const(position), item)
        return stored

    def put(self, items: StoredList, position: Expr | None, value: Value) -> None:
        """Put a new item into a list in memory: at a position, or else at its end."""
        builder, is_shared = self.builder, self._is_shared(value)
        if position is None:
            lists.append(builder, items, value)
        else:
            lists.store_item(builder, items, position, value)
        if is_shared:
            label = builder.name_hint
            lists.share(builder, value, label)
            builder.read_only |= dict.fromkeys(containers_in(items.item or ()), label)

    def _is_shared(self, value: Value) -> bool:
        """Whether it can change in place, and something else may refer to it."""
        if isinstance(value, ListValue | StoredList) and value.identity and value.identity.origin:
            is_new = value.identity not in self.builder.referenced and not value.identity.source
            return not is_new or (isinstance(value, tuple) and any(map(self._is_shared, value)))
        if type(value) in (tuple, NamedValue):
            return any(map(self._is_shared, value))  # type: ignore[arg-type]
        if isinstance(value, Array) and value.in_memory:
            given = {container.name for container in self.inputs.arguments}
            return value.base in given | self.external_refs | containers_in(
                (*self.variables.values(),)
            )
        return not isinstance(value, Scalar | Complex | Array)

    def note_references(self, value: Value) -> None:
        """From now on, a name or another list may refer to the lists in the value."""
        if isinstance(value, ListValue | StoredList) and value.identity:
            self.builder.referenced.add(value.identity)
        for item in (
            value if isinstance(value, tuple) else value.items if isinstance(value, Record) else ()
        ):
            self.note_references(item)

    def bind_name(self, name: str, value: Value) -> None:
        if not name.startswith(RESULT):
            self.note_references(value)
        super().bind_name(name, value)

    def enter(self, source: Sequence[ast.stmt], parameters: dict[str, Value]) -> None:
        self.note_references(tuple(parameters.values()))
        super().enter(source, parameters)

    def stored_members(self) -> dict[str, Value]:
        return {name: v for name, v in self.variables.items() if name in self.builder.fields}

    def keys_of(self, owner: ListValue | Record) -> tuple[Any, ...]:
        first = owner.keys if isinstance(owner, Record) else tuple(range(len(owner)))
        return self.builder.keys.get(owner.identity, first) if owner.identity else first

    def current(self, value: Value) -> Value:
        if not isinstance(value, tuple) or (not self.builder.fields and not self.builder.keys):
            return value
        if not isinstance(value, ListValue):
            return with_items(value, map(self.current, value))
        return with_items(
            value, [self.current(self.required(value, key)) for key in self.keys_of(value)]
        )

    def member(self, owner: ListValue | Record, key: Any) -> Value | None:
        """None if there is no such member."""
        if owner.identity and (name := _variable_name(owner.identity, key)) in self.variables:
            return self.variable(name)
        if isinstance(owner, ListValue):
            return owner[key] if key < len(owner) else None
        is_dict = issubclass(owner.kind, dict)
        if not owner.identity.source or (is_dict and key not in owner.keys):
            return dict(zip(owner.keys, owner.items, strict=False)).get(key)
        found = self.inputs.member(Member(owner.identity.source, key, is_dict))
        if isinstance(found, Bound):
            return Method(found.function, owner) if found.is_method else None
        return found

    def required(self, owner: ListValue | Record, key: Any) -> Value:
        is_listed = isinstance(owner, ListValue) or issubclass(owner.kind, dict)
        found = None if is_listed and key not in self.keys_of(owner) else self.member(owner, key)
        if found is None:
            raise self.builder.refuse(
                f"{describe(owner)} has no {key!r} here", "Check its spelling"
            )
        return found

    def require_changeable(
        self, identity: Identity | None, position: int | None = None
    ) -> Identity:
        """Without a `position`, the change is to the number of items."""
        if not identity or identity == OUTSIDE:
            raise self.builder.refuse(
                "this list cannot change, since it is a global, or a loop or branch has rebound it",
                "Change a copy: `list(...)`",
            )
        is_ahead = any(
            owner == identity and (position is None or not 0 <= position <= taken)
            for owner, taken in self.builder.being_read
        )
        if is_ahead or identity in self.builder.copied_lists:
            raise self.builder.refuse(
                "this changes a list that a loop runs over, or that another list holds",
                "Change a copy",
            )
        return identity

    def set_keys(self, owner: ListValue | Record, keys: Iterable[Any]) -> None:
        identity = self.require_changeable(owner.identity)
        if identity.source and isinstance(owner, ListValue):
            raise self.builder.refuse(
                "a list that is an argument cannot grow or shrink", "Return a new list"
            )
        is_object = isinstance(owner, Record) and not issubclass(owner.kind, dict)
        if identity.level != self.builder.level and not is_object:
            raise self.builder.refuse_varying(
                f"{describe(owner)} gains or loses items in a loop or branch",
                "Give a list items of one type and shape, and a dict all its keys beforehand",
            )
        self.builder.keys = self.builder.keys | {identity: tuple(keys)}

    def store(self, owner: ListValue | Record, key: Any, value: Value) -> None:
        keys = self.keys_of(owner)
        is_open = (
            isinstance(owner, Record) and owner.identity.source and not issubclass(owner.kind, dict)
        )
        identity = self.require_changeable(owner.identity, keys.index(key) if key in keys else 0)
        name = _variable_name(identity, key)
        if name not in self.variables:
            old = self._old(owner, key) if key in keys or is_open else None
            if isinstance(old, Array) and old == value:
                return
            self.builder.fields[name] = Field(identity, key, old)
        if key not in keys and not is_open:
            self.set_keys(owner, [*keys, key])
        self.bind_name(name, value)
        if identity.source:
            # Where no store runs, the caller's object keeps the very thing that it had.
            self.builder.fields[name + _STORED] = Field(identity, key, Scalar.of(False))
            self.bind_name(name + _STORED, Scalar.of(True))

    def _old(self, owner: ListValue | Record, key: Any) -> Value | None:
        """Outside all loops and branches, what a store replaces need not be fetched."""
        is_lazy = isinstance(owner, Record) and owner.identity.source
        return None if is_lazy and self.builder.level == ((), 0) else self.member(owner, key)

    def attribute(self, owner: Value, name: str) -> Value:
        match owner:
            case Record(kind) if not issubclass(kind, dict):
                return self._object_attribute(owner, kind, name)
            case NamedValue(kind=kind) if name in kind._fields:
                return owner[int(kind._fields.index(name))]
            case NamedValue(kind=kind) if name == "_replace":
                return Method(replace, owner)
            case NamedValue(kind=kind) if not hasattr(tuple, name):
                return self._object_attribute(owner, kind, name)
            case Table(names, columns, rank):
                if name in names and not hasattr(np.ndarray if rank else np.void, name):
                    return array_or_number(columns[names.index(name)])
                if name in ("dtype", "copy"):
                    return Static(owner.dtype) if name == "dtype" else Method(METHODS[name], owner)
                if name in ("shape", "size", "ndim"):
                    return super().attribute(Array(columns[0].shape[:rank], (Const(0),)), name)
            case RandomStream():
                return Method(name, owner)
            case Record() | tuple() | StoredList():
                kind = dict if isinstance(owner, Record) else list
                if hasattr(kind, name):
                    return Method(getattr(kind, name), owner)
        return super().attribute(owner, name)

    def _object_attribute(self, owner: Record | NamedValue, kind: type, name: str) -> Value:
        shared = self.inputs.depend_on(inspect.getattr_static, kind, name, _ABSENT)
        if isinstance(shared, property):
            return self.call(Static(shared.fget), [owner], {})
        if isinstance(owner, Record) and (found := self.member(owner, name)) is not None:
            return found
        if isinstance(shared, cached_property) and isinstance(owner, Record):
            self.store(owner, name, self.call(Static(shared.func), [owner], {}))
            return self.required(owner, name)
        if shared is _ABSENT and (fallback := getattr(kind, "__getattr__", None)):
            return self.call(Static(fallback), [owner, Static(name)], {})
        if shared is _ABSENT or inspect.ismemberdescriptor(shared):
            raise self.builder.refuse(
                f"{describe(owner)} has no `{name}` here", "Check its spelling"
            )
        if isinstance(getattr(shared, "python_function", shared), FunctionType):
            return Method(shared, owner)
        return self.inputs.watched(name, partial(getattr, kind, name))

    def item(self, owner: Value, key: Value) -> Value:
        builder = self.builder
        match owner:
            case Record(kind) if issubclass(kind, dict):
                return self.required(owner, self.key(key))
            case Static(dict() as outside):
                name = self.key(key)
                return self.inputs.watched(str(name), partial(outside.__getitem__, name))
            case Table(names, columns) if isinstance(key, Static):
                if key.value not in names:
                    raise builder.refuse(
                        f"there is no field {key.value!r} of numbers", "Check its spelling"
                    )
                return array_or_number(columns[names.index(key.value)])
            case Table(_, columns, 0) if owner.is_whole:
                return super().item(tuple(map(array_or_number, columns)), key)
            case Table():
                return rows_of(builder, owner, key)
            case StoredList() if not isinstance(key, Slice):
                return lists.item_at(builder, owner, self.position_in(owner, key))
            case ListValue(identity=Identity() as identity) if not isinstance(key, Slice):
                is_nested = not all(isinstance(item, Scalar) for item in owner)
                is_rows = is_nested and all(
                    isinstance(item, ListValue | StoredList | Complex) for item in owner
                )
                if is_rows and not self.is_fixed(key) and not lists.is_hopeless(builder, identity):
                    lists.learn(builder, identity, owner, grows=False)
        return super().item(owner, key)

    def key(self, value: Value) -> Any:
        if isinstance(value, Scalar) and not isinstance(value.expr, Const):
            return fixed_integer(self.builder, value, "the key of a dict")
        return python_value(self.builder, value)

    def is_fixed(self, key: Value) -> bool:
        return isinstance(index(self.builder, key), Const)

    def position_in(self, items: StoredList, key: Value) -> Expr:
        builder, position = self.builder, index(self.builder, key)
        length = list_length(builder, items)
        if builder.decide(op("and", op("le", 0, position), op("lt", position, length))):
            return position
        return builder.snapshot(
            "position", builder.check("index", (position, length), OUT_OF_RANGE)
        )

    def exported(self, value: Value) -> Value:
        """The value as the caller is to get it, with all that was stored into it."""
        if isinstance(value, Record) and not value.identity.source:
            keys = self.keys_of(value)
            return replace(
                value, keys=keys, items=tuple(self.exported(self.required(value, k)) for k in keys)
            )
        if isinstance(value := self.current(value), tuple) and not self.inputs.source_of(value):
            return with_items(value, map(self.exported, value))
        return value

    def exported_stores(self) -> dict[Member, Value]:
        """Whether the call stores into each member of its arguments, and what."""
        stores: dict[Member, Value] = {
            member: (Scalar.of(True), replace(items, identity=OUTSIDE))
            for member, items in self.inputs.new_items.items()
            if member in self.inputs.members
        }
        for name, value in self.stored_members().items():
            owner, key, _ = self.builder.fields[name]
            if flag := self.variables.get(name + _STORED):
                given = self.inputs.value_of(owner.source)
                is_item = not isinstance(given, Record) or issubclass(given.kind, dict)
                stores[Member(owner.source, key, is_item)] = flag, self.exported(value)
        return stores


def _variable_name(owner: Identity, key: object) -> str:
    label = key if isinstance(key, str) and key.isidentifier() else "item"
    return f"{label}'{owner.source or owner.serial}'{key!r}'member"
