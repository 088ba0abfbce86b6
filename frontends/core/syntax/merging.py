"""Variables that are carried across a loop's iterations or merged after a branch.

Control flow merges at the head of a loop and at the end of a branch. A number that is live there
gets one scalar container, which all its assignments write. A variable that is rebound to another
array gets a buffer, and each path copies its array into that. The copy would hide that the array
shares memory with another, so in that case both become read-only: a store into either is refused.

A tuple merges item by item. What is stored into a list, dict or object is in a hidden variable, which
merges like any other.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any
from typing import cast as cast_type

from autotune.frontends.core.arrays.capacities import require_room, room_for, upper_bound
from autotune.frontends.core.arrays.memory import allocate, array_or_number, as_array, copied, fill
from autotune.frontends.core.arrays.shapes import larger
from autotune.frontends.core.conversions import converted, exact_cast
from autotune.frontends.core.syntax.control_flow import RESULT, assigned, flag_name
from autotune.frontends.core.syntax.expressions import Expressions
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
    describe,
    storage_dtype,
    widened,
    with_items,
)
from autotune.ir.dtypes import BOOL, INDEX
from autotune.ir.expr import FALSE, TRUE, ZERO, Const, Expr, Load, cast, loads, op, symbols
from autotune.ir.immutable import node
from autotune.ir.tree import loops_of

_PLACEHOLDER = Scalar.of(False).types
# Among the bounds of a shape, this marks an axis that fits its buffer.
_FITS: Expr = Const(-1)
# A length that outgrows its bound this often is taken to grow for ever.
_MOST_RESIZES = 2


@dataclass
class MergePoint:
    """How variables merge at one loop head or branch end, in one attempt at lifting it."""

    names: list[str]
    live: set[str]
    # The variables that are not real numbers, and that no attempt so far has seen rebound.
    unchanged: dict[str, Value]
    buffers: dict[str, Array] = field(default_factory=dict)
    # The variables whose buffers hold Python's own complex numbers.
    weak: set[str] = field(default_factory=set)
    # The flags of the arrays that may be unassigned here. See `flag_name`.
    flags: dict[str, Value] = field(default_factory=dict)
    first_store: int = 0
    # Whether the last merge copied only arrays that share memory with nothing else.
    all_unshared: bool = False
    # The variables on entry, and the serial number from which lists and objects are made inside.
    entry: Mapping[str, Value] = field(default_factory=dict)
    first_serial: int = 0
    # For each buffer, the axes whose length changes, and the scalars that hold those lengths.
    lengths: dict[str, dict[int, Load]] = field(default_factory=dict)
    # Those of them that had no bound, and so have all the room that there is.
    is_roomy: set[tuple[str, int]] = field(default_factory=set)

    def buffered_value(self, name: str) -> Value:
        value = array_or_number(self.buffers[name])
        return replace(value, weak=name in self.weak) if isinstance(value, Complex) else value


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


class _Rebound(Exception):
    """Ends an attempt that finds variables rebound to something other than real numbers."""

    def __init__(self, point: MergePoint, values: Mapping[str, Value]) -> None:
        self.point = point
        self.values = values


class _Stored(_Rebound):
    """Ends an attempt that finds stores into lists or objects which it does not merge."""


class _Resized(_Rebound):
    """Ends an attempt that finds an array which its buffer may not fit."""


@node
class Spread:
    """Stands for a tuple like the `model`, whose items are in variables of their own."""

    model: tuple[Value, ...]

    def names(self, name: str) -> list[str]:
        return [f"{name}'{n}" for n in range(len(self.model))]


class VariableMerging(Expressions):
    merged_scalars: dict[str, MergedScalar]
    # The variables that count as live everywhere, since a nested function reads them.
    captured: set[str]
    # The containers that the caller or an enclosing `for` loop may still refer to.
    external_refs: set[str]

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
            self.variables[name] = self.snapshot(name.strip("'"), value)
            return
        if value == NONE and name in self.optional and merged.assigned_flag:
            self.builder.assign(merged.assigned_flag, FALSE)
            self.variables[name] = merged.value(merged.expected, False)
            return
        if not isinstance(value, Scalar):
            raise _Rebound(merged.point, {name: value})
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
                self._allocate_buffer(point, name, example, resized.get(name, []))
            for name, types in expected.items():
                self._declare_merged_scalar(point, name, types)
            found = _Rebound(point, {})
            try:
                lift(point)
            except _Rebound as raised:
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
            if isinstance(found, _Stored):
                for name in rebound.keys() - entry.keys():
                    if (initial := self.builder.fields[name].initial) is not None:
                        self.variables[name] = initial
                return self.lift_and_merge(node, live, lift, instead, (*stored, *rebound))
            if isinstance(found, _Resized):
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
        if isinstance(before, Scalar) and loads(before.expr):
            self.variables[name] = merged.value(before.types, flag_before is None)

    def _refusal(self, name: str, problem: str) -> Exception:
        what = "the result" if name.startswith(RESULT) else f"`{name.partition(chr(39))[0]}`"
        return self.builder.refuse_varying(
            f"{what} {problem} in a loop or branch",
            "Keep to one array, and change its elements or subscripts instead",
        )

    def _allocate_buffer(
        self, point: MergePoint, name: str, example: Value, others: Sequence[Array]
    ) -> None:
        """`others` have the bounds of the shapes that did not fit in earlier attempts."""
        if not isinstance(example, Array | Complex):
            raise self._refusal(name, f"becomes {describe(example)}")
        builder, before, label = self.builder, self.variables.get(name), name.partition("'")[0]
        array = as_array(builder, example)
        shape = list(as_array(builder, before).shape if isinstance(before, Array) else array.shape)
        outside = {*builder.assumptions.sizes, *(s.name for s in loops_of(builder.path))}
        varying = {n for other in others for n, e in enumerate(other.shape) if e != _FITS}
        if not isinstance(before, Array):
            inside = {n for n, e in enumerate(shape) if loads(e) or symbols(e) - outside}
            shape = [ZERO if n in inside else extent for n, extent in enumerate(shape)]
            varying |= inside
        if varying and not builder.lessons.is_flexible:
            raise self._refusal(name, "changes its shape")
        bounds = [upper_bound(builder, extent) for extent in shape]
        unbounded = []
        for axis in varying:
            seen = [other.shape[axis] for other in others if other.shape[axis] != _FITS]
            if len(seen) > _MOST_RESIZES:
                unbounded.append(axis)
            bounds[axis] = reduce(partial(larger, builder), seen, bounds[axis])
        for axis in unbounded:
            rest = [bound for n, bound in enumerate(bounds) if n not in unbounded]
            bounds[axis] = room_for(builder, len(unbounded), rest)
        capacity = [bounds[n] if n in varying else extent for n, extent in enumerate(shape)]
        buffer = allocate(builder, capacity, array.dtype, label)
        point.lengths[name] = {
            axis: builder.declare("length", INDEX).at() for axis in sorted(varying)
        }
        for axis, length in point.lengths[name].items():
            builder.assign(length, ZERO)
            builder.limits[length] = bounds[axis]
            shape[axis] = op("min", length, bounds[axis])
        point.buffers[name] = replace(buffer, shape=tuple(shape))
        point.is_roomy |= {(name, axis) for axis in unbounded}

    def merge(self, point: MergePoint, may_be_unset: bool = False) -> None:
        """End a path to the merge point by copying the rebound arrays into their buffers."""
        now, fields = self.variables, self.builder.fields
        older = (n for n in now if n in fields and fields[n].owner.serial < point.first_serial)
        if stored := {
            name: now[name]
            for name in older
            if name not in point.names and now[name] != point.entry.get(name, fields[name].initial)
        }:
            raise _Stored(point, stored)
        if changed := {n: now[n] for n, value in point.unchanged.items() if now[n] != value}:
            raise _Rebound(point, changed)
        buffers = {buffer.base for buffer in point.buffers.values()}
        moving: dict[str, Array] = {}
        for name, buffer in point.buffers.items():
            if name not in now and not may_be_unset:
                raise self._refusal(name, "is not always assigned")
            if name in point.weak and name in now and not getattr(now[name], "weak", False):
                raise _Rebound(point, {name: array_or_number(buffer)})
            if self.variables.get(flag_name(name)) != point.flags.get(name):
                # An inner loop's flag is not carried past this point, so check it now.
                self.require_assigned(name)
            if name in now and now[name] != point.buffered_value(name):
                value = self._fitted_to_buffer(point, name)
                moving[name] = (
                    copied(self.builder, value) if buffers & containers_in(value) else value
                )
                self._protect_if_shared(point, name)
        sources = containers_in(tuple(now.get(name, ()) for name in point.buffers))
        point.all_unshared = sources.isdisjoint(self.builder.read_only)
        lengths = [
            (cell, self.builder.snapshot("length", value.shape[axis]))
            for name, value in moving.items()
            for axis, cell in point.lengths[name].items()
        ]
        for name, value in moving.items():
            fill(self.builder, point.buffers[name], value)
        for cell, length in lengths:
            self.builder.assign(cell, length)
        now.update({name: point.buffered_value(name) for name in point.buffers})

    def _fitted_to_buffer(self, point: MergePoint, name: str) -> Array:
        builder, value, buffer = self.builder, self.variables[name], point.buffers[name]
        if isinstance(value, Scalar | Complex) and len(buffer.parts) == 2 and not buffer.shape:
            return Array((), converted(builder, value, buffer.dtype))
        if isinstance(value, Array):
            value = as_array(builder, value)
        if not isinstance(value, Array) or (value.rank, value.dtype) != (buffer.rank, buffer.dtype):
            raise self._refusal(name, "changes its rank or dtype")
        shape, needed = list(value.shape), [_FITS] * value.rank
        for axis, (own, extent) in enumerate(zip(buffer.shape, value.shape, strict=True)):
            if axis not in point.lengths[name]:
                if builder.decide(op("eq", own, extent)):
                    shape[axis] = own
                else:
                    needed[axis] = upper_bound(builder, extent)
                continue
            capacity = builder.limits[point.lengths[name][axis]]
            if (name, axis) in point.is_roomy:
                require_room(builder, extent, capacity)
                shape[axis] = builder.simplify(op("min", extent, capacity))
            elif not builder.decide(op("le", bound := upper_bound(builder, extent), capacity)):
                needed[axis] = bound
        if set(needed) - {_FITS}:
            raise _Resized(point, {name: Array(tuple(needed), value.parts)})
        return Array(tuple(shape), value.parts)

    def _protect_if_shared(self, point: MergePoint, name: str) -> None:
        value, builder = self.variables[name], self.builder
        if isinstance(value, Array):
            others = tuple(v for n, v in self.variables.items() if n != name and n in point.live)
            given = (container.name for container in self.inputs.arguments)
            if value.base in {
                *self.external_refs,
                *given,
                *builder.read_only,
                *containers_in(others),
            }:
                label = name.partition("'")[0]
                builder.read_only |= dict.fromkeys((value.base, point.buffers[name].base), label)


def _is_like(value: Value, model: tuple[Value, ...]) -> bool:
    if not isinstance(value, tuple) or (type(value), len(value)) != (type(model), len(model)):
        return False
    return getattr(value, "kind", None) is getattr(model, "kind", None)
