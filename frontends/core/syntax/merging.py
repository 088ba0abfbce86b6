"""Variables that are carried across a loop's iterations or merged after a branch.

Control flow merges at the head of a loop and at the end of a branch. A number that is live there
gets one scalar container, which all its assignments write. An array gets a buffer: see `buffers`.

A tuple merges item by item. What is stored into a list, dict or object is in a hidden variable, which
merges like any other.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from typing import cast as cast_type

from autotune.frontends.core.arrays.memory import as_array
from autotune.frontends.core.conversions import exact_cast
from autotune.frontends.core.syntax.buffers import Buffers, MergePoint, Rebound, Resized, Stored
from autotune.frontends.core.syntax.control_flow import assigned, flag_name
from autotune.frontends.core.values import (
    NONE,
    OUTSIDE,
    Array,
    Complex,
    ListValue,
    NumberTypes,
    Scalar,
    Static,
    Value,
    containers_in,
    storage_dtype,
    widened,
    with_items,
)
from autotune.ir.dtypes import BOOL
from autotune.ir.expr import FALSE, TRUE, Load, cast, loads
from autotune.ir.immutable import node

_PLACEHOLDER = Scalar.of(False).types


@dataclass
class MergedScalar:
    """The container of a merged number. It was declared for the `expected` types."""

    point: MergePoint
    variable: Load
    expected: NumberTypes
    seen: NumberTypes
    assigned_flag: Load | None

    def value(self, types: NumberTypes, surely_assigned: bool) -> Scalar:
        types = types or _PLACEHOLDER
        flag = None if surely_assigned else self.assigned_flag
        return Scalar(cast(self.variable, storage_dtype(types)), types, flag)


@node
class Spread:
    """Stands for a tuple like the `model`, whose items are in variables of their own."""

    model: tuple[Value, ...]

    def names(self, name: str) -> list[str]:
        return [f"{name}'{n}" for n in range(len(self.model))]


class VariableMerging(Buffers):
    merged_scalars: dict[str, MergedScalar]
    # The variables that count as live everywhere, since a nested function reads them.
    captured: set[str]

    def track_assignment(self, point: MergePoint, name: str) -> None:
        """Add a flag for an array variable that a loop may never assign."""
        flag = self.builder.declare("has_" + name.partition("'")[0], BOOL).at()
        self.builder.assign(flag, FALSE)
        point.flags[name] = self.variables[flag_name(name)] = Scalar(FALSE, _PLACEHOLDER, flag)

    def _spread(self, name: str) -> Spread | None:
        value = self.variables.get(name)
        return value.value if isinstance(value, Static) and type(value.value) is Spread else None

    def _with_items(self, names: Iterable[str]) -> Iterator[str]:
        for name in names:
            yield name
            if spread := self._spread(name):
                yield from self._with_items(spread.names(name))

    def current(self, value: Value) -> Value:
        """The value with the items that its lists have now."""
        return value

    def frozen(self, value: Value) -> Value:
        if isinstance(value, ListValue) and value.identity:
            self.builder.copied_lists.add(value.identity)
        return self.current(value)

    def variable(self, name: str) -> Value:
        if spread := self._spread(name):
            return with_items(spread.model, map(self.variable, spread.names(name)))
        return super().variable(name)

    def bind_name(self, name: str, value: Value) -> None:
        spread = self._spread(name)
        if spread and _is_like(value, spread.model):
            items = cast_type(tuple[Value, ...], self.snapshot(name, self.frozen(value)))
            for item_name, item in zip(spread.names(name), items, strict=True):
                self.bind_name(item_name, item)
            return
        tracked = self.variables.get(flag_name(name))
        if isinstance(tracked, Scalar) and tracked.assigned_flag:
            self.builder.assign(tracked.assigned_flag, TRUE)
        merged = self.merged_scalars.get(name)
        if merged is None:
            label = name.partition("'")[0] if name in self.builder.fields else name.strip("'")
            self.variables[name] = self.snapshot(label, value)
            return
        if value == NONE and name in self.optional and merged.assigned_flag:
            self.builder.assign(merged.assigned_flag, FALSE)
            self.variables[name] = merged.value(merged.expected, False)
            return
        if not isinstance(value, Scalar):
            raise Rebound(merged.point, {name: value})
        merged.seen |= value.types
        self.builder.assign(
            merged.variable, exact_cast(self.builder, value.expr, merged.variable.dtype)
        )
        if merged.assigned_flag:
            self.builder.assign(merged.assigned_flag, TRUE)
        self.variables[name] = merged.value(value.types, True) if loads(value.expr) else value

    def lift_and_merge(
        self,
        node: ast.stmt,
        live: set[str],
        lift: Callable[[MergePoint], None],
        instead: Callable[[Mapping[str, Value]], bool] = lambda _: False,
        stored: tuple[str, ...] = (),
    ) -> None:
        """Lift a loop or branch repeatedly, until the types and buffers of its variables converge.

        `instead` gets the variables that turn out to be rebound. It returns True if it has lifted
        the statement in another way, which needs no buffers. `stored` has the hidden variables that
        are known to change.
        """
        stores = (n.id for n in ast.walk(node) if isinstance(n, ast.Name))
        live = live | self.captured | self.builder.fields.keys()
        wanted = assigned([node]) & live
        names = list(dict.fromkeys([*(name for name in stores if name in wanted), *sorted(wanted)]))
        names = list(self._with_items([*names, *stored]))
        entry = dict(self.variables)
        unchanged = {n: entry[n] for n in names if not isinstance(entry.get(n), Scalar | None)}
        expected: dict[str, NumberTypes] = {
            name: before.types if isinstance(before := entry.get(name), Scalar) else frozenset()
            for name in names
            if name not in self.merged_scalars and name not in unchanged
        }
        examples: dict[str, Value] = {}
        resized: dict[str, list[Array]] = {}
        while True:
            roll_back = self.builder.checkpoint()
            self.variables = dict(entry)
            point = MergePoint(names, {*self._with_items(live)}, unchanged, entry=entry)
            point.first_store, point.first_serial = (
                len(self.builder.stores),
                next(self.builder.serials),
            )
            point.flags = {
                name: entry[flag_name(name)] for name in names if flag_name(name) in entry
            }
            point.weak = {n for n, v in examples.items() if isinstance(v, Complex) and v.weak}
            for name, example in examples.items():
                self.allocate_buffer(point, name, example, resized.get(name, []))
            for name, types in expected.items():
                self._declare_merged_scalar(point, name, types)
            found = Rebound(point, {})
            try:
                lift(point)
            except Rebound as raised:
                if raised.point is not point:
                    raise
                found = raised
            finally:
                merged_scalars = {name: self.merged_scalars.pop(name) for name in expected}
            rebound = found.values
            grown = {name: widened(m.expected | m.seen) for name, m in merged_scalars.items()}
            if grown == expected and not rebound:
                return
            roll_back()
            self.variables = dict(entry)
            if isinstance(found, Stored):
                for name in rebound.keys() - entry.keys():
                    if (initial := self.builder.fields[name].initial) is not None:
                        self.variables[name] = initial
                return self.lift_and_merge(node, live, lift, instead, (*stored, *rebound))
            if isinstance(found, Resized):
                for name, shape in rebound.items():
                    resized.setdefault(name, []).append(as_array(self.builder, shape))
                continue
            if numbers := [n for n, v in rebound.items() if self._may_be_number(n, v)]:
                for name in numbers:
                    self.bind_name(name, as_array(self.builder, entry[name]).element)
                return self.lift_and_merge(node, live, lift, instead, stored)
            if rebound and instead(rebound):
                return
            if [
                n for n, v in rebound.items() if self._spreads(n, v) or self._becomes_optional(n, v)
            ]:
                return self.lift_and_merge(node, live, lift, instead, stored)
            examples |= rebound
            expected = {name: types for name, types in grown.items() if name not in rebound}
            unchanged = {name: value for name, value in unchanged.items() if name not in rebound}

    def _becomes_optional(self, name: str, later: Value) -> bool:
        """If a variable is a number at times and None at others, let None count as no value."""
        before = self.variables.get(name)
        if not self.builder.lessons.is_flexible or name in self.builder.fields:
            return False
        if before == NONE and isinstance(later, Scalar):
            del self.variables[name]
        elif later != NONE or name in self.optional or not isinstance(before, Scalar | None):
            return False
        self.optional.add(name)
        return True

    def _spreads(self, name: str, later: Value) -> bool:
        """If a variable is rebound to a tuple, give each of its items a variable."""
        before = self.variables.get(name)
        before = before and self.current(before)
        if not isinstance(later, tuple):
            return False
        if name in self.builder.fields or not (before is None or _is_like(before, later)):
            return False
        spread = Spread(with_items(later, [NONE] * len(later)))
        if isinstance(spread.model, ListValue):
            # The variable holds copies of the items, so neither it nor the lists may change.
            spread.model.identity = OUTSIDE
            before = before and self.frozen(before)
        self.variables[name] = Static(spread)
        self.variables.update(zip(spread.names(name), cast_type(Any, before or ()), strict=False))
        return True

    def _may_be_number(self, name: str, later: Value) -> bool:
        """Whether a real array of rank 0 that nothing else refers to is rebound to a number."""
        value, others = (
            self.variables.get(name),
            tuple(v for n, v in self.variables.items() if n != name),
        )
        return (
            isinstance(later, Scalar)
            and isinstance(value, Array)
            and (value.rank, len(value.parts)) == (0, 1)
            and containers_in(value).isdisjoint({*self.external_refs, *containers_in(others)})
        )

    def _declare_merged_scalar(self, point: MergePoint, name: str, types: NumberTypes) -> None:
        before = self.variables.get(name)
        label = name.partition("'")[0]
        variable = self.builder.declare(label, storage_dtype(types or _PLACEHOLDER)).at()
        flag = None
        flag_before = before.assigned_flag if isinstance(before, Scalar) else FALSE
        if flag_before is not None or name in self.optional:
            flag = self.builder.declare(f"has_{label}", BOOL).at()
            self.builder.assign(flag, flag_before or TRUE)
        self.merged_scalars[name] = merged = MergedScalar(point, variable, types, frozenset(), flag)
        start = before.expr if isinstance(before, Scalar) else FALSE
        self.builder.assign(variable, exact_cast(self.builder, start, variable.dtype))
        if before is None and name in self.optional:
            self.variables[name] = merged.value(types, False)
        if isinstance(before, Scalar) and loads(before.expr):
            self.variables[name] = merged.value(before.types, flag_before is None)


def _is_like(value: Value, model: tuple[Value, ...]) -> bool:
    if not isinstance(value, tuple) or (type(value), len(value)) != (type(model), len(model)):
        return False
    return getattr(value, "kind", None) is getattr(model, "kind", None)
