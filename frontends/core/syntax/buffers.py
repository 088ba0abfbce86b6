"""Arrays that a loop or branch rebinds, and the other things that can end an attempt at lifting one.

Such a variable gets a buffer, and each path copies its array into that. The copy would hide that the
array shares memory with another, so in that case both become read-only: a store into either is refused.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

from autotune.frontends.core.arrays.capacities import require_room, room_for, upper_bound
from autotune.frontends.core.arrays.memory import allocate, array_or_number, as_array, copied, fill
from autotune.frontends.core.arrays.shapes import larger
from autotune.frontends.core.conversions import converted
from autotune.frontends.core.syntax.control_flow import RESULT, flag_name
from autotune.frontends.core.syntax.expressions import Expressions
from autotune.frontends.core.values import (
    Array,
    Complex,
    Scalar,
    Value,
    containers_in,
    describe,
)
from autotune.ir.dtypes import INDEX
from autotune.ir.expr import ZERO, Const, Expr, Load, loads, op, symbols
from autotune.ir.tree import loops_of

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


class Rebound(Exception):
    """Ends an attempt that finds variables rebound to something other than real numbers."""

    def __init__(self, point: MergePoint, values: Mapping[str, Value]) -> None:
        self.point = point
        self.values = values


class Stored(Rebound):
    """Ends an attempt that finds stores into lists or objects which it does not merge."""


class Resized(Rebound):
    """Ends an attempt that finds an array which its buffer may not fit."""


class Buffers(Expressions):
    # The containers that the caller or an enclosing `for` loop may still refer to.
    external_refs: set[str]

    def _refusal(self, name: str, problem: str) -> Exception:
        what = "the result" if name.startswith(RESULT) else f"`{name.partition(chr(39))[0]}`"
        return self.builder.refuse_varying(
            f"{what} {problem} in a loop or branch",
            "Keep to one array, and change its elements or subscripts instead",
        )

    def allocate_buffer(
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
            raise Stored(point, stored)
        if changed := {n: now[n] for n, value in point.unchanged.items() if now[n] != value}:
            raise Rebound(point, changed)
        buffers = {buffer.base for buffer in point.buffers.values()}
        moving: dict[str, Array] = {}
        for name, buffer in point.buffers.items():
            if name not in now and not may_be_unset:
                raise self._refusal(name, "is not always assigned")
            if name in point.weak and name in now and not getattr(now[name], "weak", False):
                raise Rebound(point, {name: array_or_number(buffer)})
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
            raise Resized(point, {name: Array(tuple(needed), value.parts)})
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
