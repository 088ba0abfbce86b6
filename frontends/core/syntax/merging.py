"""Variables whose values cross the edge of a loop or branch.

A number gets a slot: one container that all its assignments share. An array that is rebound gets
a home, into which it is copied at the edge. That would hide its sharing memory with another, so
both are then frozen: a store into either is refused.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from autotune.frontends.core.arrays.memory import allocate, as_array, copied, fill, result_of
from autotune.frontends.core.arrays.shapes import matched
from autotune.frontends.core.conversions import converted, preserved
from autotune.frontends.core.syntax.control_flow import RESULT, assigned, flag_of
from autotune.frontends.core.syntax.expressions import Expressions
from autotune.frontends.core.values import (
    Array,
    Complex,
    Kinds,
    Scalar,
    Value,
    containers_in,
    describe,
    storage,
    widened,
)
from autotune.ir.dtypes import BOOL
from autotune.ir.expr import FALSE, TRUE, Load, cast, loads, symbols
from autotune.ir.tree import loops_of

_PLACEHOLDER = Scalar.of(False).kinds


@dataclass
class Edge:
    """One attempt at a loop or branch. The `steady` variables are hoped to keep their values."""

    names: list[str]
    live: set[str]
    steady: dict[str, Value]
    homes: dict[str, Array] = field(default_factory=dict)
    # The homes of Python's own complex numbers.
    weak: set[str] = field(default_factory=set)
    # For the arrays that may be unassigned at the edge, what tells: see `flag_of`.
    flags: dict[str, Value] = field(default_factory=dict)
    first_store: int = 0
    # Whether the last crossing brought only arrays that nothing else shares.
    renewed: bool = False

    def at_home(self, name: str) -> Value:
        value = result_of(self.homes[name])
        return replace(value, weak=name in self.weak) if isinstance(value, Complex) else value


@dataclass
class Slot:
    edge: Edge
    cell: Load
    expected: Kinds
    seen: Kinds
    bound: Load | None

    def value(self, kinds: Kinds, surely_bound: bool) -> Scalar:
        kinds = kinds or _PLACEHOLDER
        return Scalar(cast(self.cell, storage(kinds)), kinds, None if surely_bound else self.bound)


class _Rebound(Exception):
    """An attempt has found variables that change to something other than numbers."""

    def __init__(self, edge: Edge, values: Mapping[str, Value]) -> None:
        self.edge = edge
        self.values = values


class Edges(Expressions):
    slots: dict[str, Slot]
    # What the caller may still hold: the containers that the parameters refer to.
    borrowed: set[str]

    def track_assignment(self, edge: Edge, name: str) -> None:
        """For an array that gets its home before a loop, which may never assign it."""
        flag = self.builder.declare("has_" + name.partition("'")[0], BOOL).at()
        self.builder.assign(flag, FALSE)
        edge.flags[name] = self.variables[flag_of(name)] = Scalar(FALSE, _PLACEHOLDER, flag)

    def bind_name(self, name: str, value: Value) -> None:
        if isinstance(tracked := self.variables.get(flag_of(name)), Scalar) and tracked.bound:
            self.builder.assign(tracked.bound, TRUE)
        slot = self.slots.get(name)
        if slot is None:
            self.variables[name] = self.held(name.strip("'"), value)
            return
        if not isinstance(value, Scalar):
            raise _Rebound(slot.edge, {name: value})
        slot.seen |= value.kinds
        self.builder.assign(slot.cell, preserved(self.builder, value.expr, slot.cell.dtype))
        if slot.bound:
            self.builder.assign(slot.bound, TRUE)
        self.variables[name] = slot.value(value.kinds, True) if loads(value.expr) else value

    def across(
        self,
        node: ast.stmt,
        live: set[str],
        lift: Callable[[Edge], None],
        instead: Callable[[Mapping[str, Value]], bool] = lambda _: False,
    ) -> None:
        """Lift a loop or branch, again and again until what it carries has settled.

        Given the variables that turn out to be rebound, `instead` may lift it another way.
        """
        stores = (n.id for n in ast.walk(node) if isinstance(n, ast.Name))
        wanted = assigned([node]) & live
        names = list(dict.fromkeys(name for name in stores if name in wanted))
        entry = dict(self.variables)
        steady = {n: entry[n] for n in names if not isinstance(entry.get(n), Scalar | None)}
        expected: dict[str, Kinds] = {
            name: before.kinds if isinstance(before := entry.get(name), Scalar) else frozenset()
            for name in names
            if name not in self.slots and name not in steady
        }
        models: dict[str, Value] = {}
        while True:
            roll_back = self.builder.checkpoint()
            self.variables = dict(entry)
            edge = Edge(names, live, steady, first_store=len(self.builder.stores))
            edge.flags = {name: entry[flag_of(name)] for name in names if flag_of(name) in entry}
            edge.weak = {
                n for n, model in models.items() if isinstance(model, Complex) and model.weak
            }
            edge.homes = {name: self._home(name, model) for name, model in models.items()}
            for name, kinds in expected.items():
                self._open_slot(edge, name, kinds)
            try:
                lift(edge)
                rebound: Mapping[str, Value] = {}
            except _Rebound as found:
                if found.edge is not edge:
                    raise
                rebound = found.values
            finally:
                slots = {name: self.slots.pop(name) for name in expected}
            grown = {name: widened(slot.expected | slot.seen) for name, slot in slots.items()}
            if grown == expected and not rebound:
                return
            roll_back()
            self.variables = dict(entry)
            if rebound and instead(rebound):
                return
            models |= rebound
            expected = {name: kinds for name, kinds in grown.items() if name not in rebound}
            steady = {name: value for name, value in steady.items() if name not in rebound}

    def _open_slot(self, edge: Edge, name: str, kinds: Kinds) -> None:
        before = self.variables.get(name)
        label = name.partition("'")[0]
        cell = self.builder.declare(label, storage(kinds or _PLACEHOLDER)).at()
        bound = None
        if not isinstance(before, Scalar) or before.bound:
            bound = self.builder.declare(f"has_{label}", BOOL).at()
            self.builder.assign(
                bound, before.bound if isinstance(before, Scalar) and before.bound else FALSE
            )
        self.slots[name] = slot = Slot(edge, cell, kinds, frozenset(), bound)
        start = before.expr if isinstance(before, Scalar) else FALSE
        self.builder.assign(cell, preserved(self.builder, start, cell.dtype))
        if isinstance(before, Scalar) and loads(before.expr):
            self.variables[name] = slot.value(before.kinds, bound is None)

    def _refusal(self, name: str, problem: str) -> Exception:
        what = "the result" if name.startswith(RESULT) else f"`{name.partition(chr(39))[0]}`"
        return self.builder.refuse(
            f"{what} {problem} in a loop or branch",
            "Keep to one array, and change its elements or subscripts instead",
        )

    def _home(self, name: str, model: Value) -> Array:
        if not isinstance(model, Array | Complex):
            raise self._refusal(name, f"becomes {describe(model)}")
        before = self.variables.get(name)
        array = as_array(self.builder, model)
        shape = before.shape if isinstance(before, Array) else array.shape
        outside = {*self.builder.assumptions.sizes, *(s.name for s in loops_of(self.builder.path))}
        if shape is array.shape and any(loads(e) or symbols(e) - outside for e in shape):
            raise self._refusal(name, "changes its shape")
        return allocate(self.builder, shape, array.dtype, name.partition("'")[0])

    def leave(self, edge: Edge, may_be_unset: bool = False) -> None:
        """Put the variables where the other side of the edge expects them."""
        now = self.variables
        if changed := {n: now[n] for n, value in edge.steady.items() if now[n] != value}:
            raise _Rebound(edge, changed)
        homes = {home.home for home in edge.homes.values()}
        moving: dict[str, Array] = {}
        for name, home in edge.homes.items():
            if name not in now and not may_be_unset:
                raise self._refusal(name, "is not always assigned")
            if name in edge.weak and name in now and not getattr(now[name], "weak", False):
                raise _Rebound(edge, {name: result_of(home)})
            if self.variables.get(flag_of(name)) != edge.flags.get(name):
                # The flag of a loop inside does not cross this edge.
                self.require_assigned(name)
            if name in now and now[name] != edge.at_home(name):
                value = self._suited(name, home)
                moving[name] = (
                    copied(self.builder, value) if homes & containers_in(value) else value
                )
                self._freeze_if_shared(edge, name)
        sources = containers_in(tuple(now.get(name, ()) for name in edge.homes))
        edge.renewed = sources.isdisjoint(self.builder.frozen)
        for name, value in moving.items():
            fill(self.builder, edge.homes[name], value)
        now.update({name: edge.at_home(name) for name in edge.homes})

    def _suited(self, name: str, home: Array) -> Array:
        value = self.variables[name]
        if isinstance(value, Scalar | Complex) and len(home.parts) == 2 and not home.shape:
            return Array((), converted(self.builder, value, home.dtype))
        if not isinstance(value, Array) or (value.rank, value.dtype) != (home.rank, home.dtype):
            raise self._refusal(name, "changes its rank or dtype")
        shape = [matched(self.builder, *pair) for pair in zip(home.shape, value.shape, strict=True)]
        return Array(tuple(shape), as_array(self.builder, value).parts)

    def _freeze_if_shared(self, edge: Edge, name: str) -> None:
        value, builder = self.variables[name], self.builder
        if isinstance(value, Array):
            others = tuple(v for n, v in self.variables.items() if n != name and n in edge.live)
            if value.home in {*self.borrowed, *builder.frozen, *containers_in(others)}:
                label = name.partition("'")[0]
                builder.frozen |= dict.fromkeys((value.home, edge.homes[name].home), label)
