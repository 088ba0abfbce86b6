"""Assignments to items and attributes, plain and augmented."""

from __future__ import annotations

import ast
import inspect
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from autotune.frontends.core import lists
from autotune.frontends.core.arrays.assignment import assign
from autotune.frontends.core.arrays.indexing import subscripted
from autotune.frontends.core.arrays.memory import as_array, copied
from autotune.frontends.core.conversions import fixed_integer
from autotune.frontends.core.lessons import Restart
from autotune.frontends.core.syntax.expressions import Apply
from autotune.frontends.core.values import (
    Array,
    Complex,
    ListValue,
    NamedValue,
    Record,
    Scalar,
    Static,
    StoredList,
    Table,
    Value,
    containers_in,
    describe,
)
from autotune.frontends.python.objects import Objects
from autotune.ir.expr import Expr


class Stores(Objects):
    def bind(self, target: ast.expr, value: Value) -> None:
        if not isinstance(target, ast.Subscript | ast.Attribute):
            return super().bind(target, value)
        with self.at(target):
            value, place = self.in_order([lambda: value, partial(self._place, target)])
            owner, key = place  # type: ignore[misc]
            if isinstance(owner, Array) and key == Static("shape"):
                return self._reshape_in_place(target.value, owner, value)
            if isinstance(owner, Array | Scalar | Complex):
                return super().bind(_evaluated(target, owner, key), value)
            self._bind_member(owner, key, value, isinstance(target, ast.Attribute))

    def _reshape_in_place(self, variable: ast.expr, array: Array, shape: Value) -> None:
        """`a.shape = ...` rebinds the variable, provided that nothing else refers to that array."""
        given = {container.name for container in self.inputs.arguments} | self.external_refs
        holders = [v for v in self.variables.values() if array.base in containers_in(v)]
        is_only = [v for v in holders if not isinstance(v, Array) or v == array] == [array]
        if not isinstance(variable, ast.Name) or array.base in given or not is_only:
            raise self.builder.refuse(
                "the shape of this array cannot be set", "Use `a = a.reshape(...)`"
            )
        reshaped = self.call(Static(np.reshape), [replace(array, in_memory=False), shape], {})
        assert isinstance(reshaped, Array)
        # NumPy never copies for this.
        self.bind_name(variable.id, replace(reshaped, in_memory=True, may_alias=""))

    def _place(self, target: ast.Subscript | ast.Attribute) -> tuple[Value, ...]:
        if isinstance(target, ast.Attribute):
            return self.value(target.value), Static(self.mangled(target.attr))
        return tuple(self.values([target.value, target.slice]))

    def _bind_member(self, owner: Value, key: Value, value: Value, is_attribute: bool) -> None:
        builder = self.builder
        match owner, key:
            case Table(names, columns), Static(name) if name in names:
                assign(builder, columns[names.index(name)], value)
            case Table(is_whole=True), _ if type(value) in (Table, tuple) and not is_attribute:
                sources = value.columns if isinstance(value, Table) else value
                if len(sources) != len(owner.columns):  # type: ignore[arg-type]
                    raise builder.refuse(
                        "the records differ in their fields", "Assign field by field"
                    )
                # A mask may read a field that is about to change.
                place = (
                    copied(builder, as_array(builder, key))
                    if isinstance(key, Array)
                    else self.snapshot("place", key)
                )
                for column, source in zip(owner.columns, sources, strict=True):  # type: ignore[arg-type]
                    assign(builder, subscripted(builder, column, place), source)
            case Record(kind), _ if is_attribute != issubclass(kind, dict):
                self._set_member(owner, self.key(key), value)
            case ListValue(), Scalar():
                identity = self.require_changeable(owner.identity, 0)
                if not self.is_fixed(key) and not lists.is_hopeless(builder, identity):
                    lists.learn(builder, identity, [*owner, value], grows=False)
                position = fixed_integer(builder, key, "the position of this store into a list")
                super().item(owner, Scalar.of(position))
                self.store(owner, position % len(owner), value)
            case StoredList(), Scalar():
                self._set_item(owner, self.position_in(owner, key), value)
            case _:
                raise builder.refuse(
                    f"cannot store into {describe(owner)} like this",
                    "Store into an array, or into a list, dict or object that is an argument or your own",
                )

    def _set_member(self, owner: Record, key: Any, value: Value) -> None:
        kind = owner.kind
        shared = None if issubclass(kind, dict) else inspect.getattr_static(kind, key, None)
        lacks_slot = shared is None and not issubclass(kind, dict) and not kind.__dictoffset__
        if isinstance(shared, property) and shared.fset:
            self.call(Static(shared.fset), [owner, value], {})
        elif (
            isinstance(shared, property) or isinstance(kind.__setattr__, FunctionType) or lacks_slot
        ):
            raise self.builder.refuse(
                f"`{key}` of {describe(owner)} cannot be set", "Return the value"
            )
        else:
            self.store(owner, key, value)

    def _set_item(self, items: StoredList, position: Expr, value: Value) -> None:
        old = lists.item_at(self.builder, items, position)
        if old == value:
            return
        parts = value if type(value) in (tuple, NamedValue) else (value,)
        if not all(isinstance(part, Scalar | Complex) for part in parts):  # type: ignore[union-attr]
            # A variable that holds the old row would see the new one.
            if lists.is_hopeless(self.builder, items.identity):
                raise self.builder.refuse(
                    "a row of this list cannot be replaced", "Store its items"
                )
            self.builder.lessons.lists[items.identity.origin] = None
            raise Restart
        for name in containers_in(items.item or ()):
            self.builder.record_store(name)
        lists.store_item(self.builder, items, position, value)

    def update(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Name):
            if isinstance(old := self.current(self.variable(target.id)), ListValue | StoredList):
                return self._update_list(old, node)
            return super().update(node)
        with self.at(target):
            owner, key = self._place(target)
        if isinstance(owner, Array | Scalar | Complex):
            return super().update(
                ast.AugAssign(_evaluated(target, owner, key), node.op, node.value)
            )
        key = self.snapshot("key", key)
        is_attribute = isinstance(target, ast.Attribute)
        old = (
            self.attribute(owner, target.attr)
            if isinstance(target, ast.Attribute)
            else self.item(owner, key)
        )
        if isinstance(old := self.current(old), ListValue | StoredList):
            return self._update_list(old, node)
        old, change = self.in_order([lambda: old, partial(self.value, node.value)])
        new = self.operator(node.op, [old, change])
        if isinstance(old, Array):
            assign(self.builder, old, new, same_kind=True)
        else:
            self._bind_member(owner, key, new, is_attribute)

    def _update_list(self, items: Value, node: ast.AugAssign) -> None:
        more = self.value(node.value)
        if not isinstance(node.op, ast.Add) or isinstance(more, Array):
            raise self.builder.refuse(
                "a list can only be extended by a list in place", "Use `a = a + b`"
            )
        self.call(Static(list.extend), [items, more], {})


def _evaluated(target: Any, owner: Value, key: Value) -> Any:
    """The same target, with its parts evaluated already."""
    given = Apply(lambda _: owner)
    if isinstance(target, ast.Attribute):
        return ast.Attribute(given, target.attr, ast.Load())
    return ast.Subscript(given, Apply(lambda _: key), ast.Store())
