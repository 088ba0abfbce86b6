"""Pointers whose place in an array depends on the data, after a branch or around a loop."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from autotune.frontends.c.pointers import Pointer, pointer_in
from autotune.frontends.core.inputs import Inputs
from autotune.frontends.core.syntax.buffers import MergePoint
from autotune.frontends.core.syntax.control_flow import assigned
from autotune.frontends.core.syntax.frames import Frame
from autotune.frontends.core.values import NONE, Static, Value
from autotune.ir.dtypes import BOOL, INDEX
from autotune.ir.expr import FALSE, TRUE, Load


class Cursor(NamedTuple):
    """A pointer whose subscripts are variables. They were declared inside `depth` loops."""

    pointer: Pointer
    depth: int


class Cursors(Frame):
    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        # Each assignment to one of these pointer variables also sets its cursor.
        self.cursors: dict[str, Cursor] = {}
        # For each merge point, what the paths to it have left in the variables with cursors.
        self._arrivals: dict[int, list[dict[str, Value]]] = {}

    def variable(self, name: str) -> Value:
        value = super().variable(name)
        if name not in self.cursors or value != Static(pointer := self.cursors[name].pointer):
            return value
        # The cursor may move on while this value is still in use.
        is_set, *subscripts = (
            self.builder.snapshot("offset", part) for part in (pointer.is_set, *pointer.subscripts)
        )
        return Static(replace(pointer, subscripts=tuple(subscripts), is_set=is_set))

    def bind_name(self, name: str, value: Value) -> None:
        if name not in self.cursors:
            super().bind_name(name, value)
            return
        (cursor, depth), new = self.cursors[name], pointer_in(value)
        is_set = new.is_set if new else FALSE
        if (new and (new.start != cursor.start or new.depth > depth)) or (
            cursor.is_set == TRUE != is_set
        ):
            raise self._changes_array()
        cells = zip(
            (cursor.is_set, *cursor.subscripts),
            (is_set, *(new or cursor.start).subscripts),
            strict=True,
        )
        for cell, part in cells:
            if isinstance(cell, Load):
                self.builder.assign(cell, part)
        self.variables[name] = value

    def _changes_array(self) -> Exception:
        return self.builder.refuse(
            "this points at different arrays from one iteration or branch to another",
            "Give each array a pointer of its own, and swap pointers only in a loop that counts",
        )

    def merge(self, point: MergePoint, may_be_unset: bool = False) -> None:
        own = self.cursors.keys() & point.unchanged.keys()
        if id(point) in self._arrivals:
            self._arrivals[id(point)].append({name: self.variables[name] for name in own})
        self.variables.update({name: point.unchanged[name] for name in own})
        super().merge(point, may_be_unset)

    def lift_and_merge(
        self,
        node: ast.stmt,
        live: set[str],
        lift: Callable[[MergePoint], None],
        instead: Callable[[Mapping[str, Value]], bool] = lambda _: False,
        stored: tuple[str, ...] = (),
    ) -> None:
        names = self.cursors.keys() & assigned([node]) if self.cursors else set()
        unknown = {name: Static(self.cursors[name].pointer) for name in names}
        arrivals: list[dict[str, Value]] = []

        def attempt(point: MergePoint) -> None:
            found = self._arrivals.setdefault(id(point), [])
            try:
                lift(point)
                arrivals[:] = found
            finally:
                del self._arrivals[id(point)]

        def otherwise(rebound: Mapping[str, Value]) -> bool:
            arrivals.clear()
            if instead(rebound):
                return True
            moved = {name: v for name, v in rebound.items() if v == NONE or pointer_in(v)}
            if moved:
                self._with_cursors(moved, lambda: self.lift_and_merge(node, live, lift, instead))
            return bool(moved)

        if not isinstance(node, ast.If):
            self.variables.update(unknown)
        super().lift_and_merge(node, live, attempt, otherwise, stored)
        for name in names:
            # Both arms of a branch may have moved it alike.
            ends = {arrival.get(name, unknown[name]) for arrival in arrivals}
            self.variables[name] = ends.pop() if len(ends) == 1 else unknown[name]

    def _with_cursors(self, later: Mapping[str, Value], lift: Callable[[], None]) -> None:
        """Give cursors to variables that are going to get the `later` values."""
        outer = self.cursors
        self.cursors = dict(outer)
        try:
            for name, value in later.items():
                self._add_cursor(name, value)
            lift()
            self.variables.update({name: self.variable(name) for name in later})
        finally:
            self.cursors = outer

    def _add_cursor(self, name: str, later: Value) -> None:
        builder, label = self.builder, name.partition("'")[0]
        both = self.variables.get(name), later
        if not (example := pointer_in(both[0]) or pointer_in(later)):
            raise self._changes_array()
        # Where C has given it no value yet, any place will do.
        now = both[0] or Static(example.start)
        is_set = all((p := pointer_in(value)) and p.is_set == TRUE for value in (now, later))
        cursor = replace(
            example,
            subscripts=tuple(
                builder.declare(f"{label}_offset", INDEX).at() for _ in example.subscripts
            ),
            is_set=TRUE if is_set else builder.declare(f"has_{label}", BOOL).at(),
            walks=True,
        )
        self.cursors[name] = Cursor(cursor, builder.loop_depth)
        self.bind_name(name, now)
