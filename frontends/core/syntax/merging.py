"""Variables that are carried across a loop's iterations or merged after a branch.

Control flow merges at the head of a loop and at the end of a branch. A number that is live there
gets one scalar container, which all its assignments write. A variable that is rebound to another
array gets a buffer, and each path copies its array into that. The copy would hide that the array
shares memory with another, so in that case both become read-only: a store into either is refused.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from autotune.frontends.core.arrays.memory import allocate, array_or_number, as_array, copied, fill
from autotune.frontends.core.arrays.shapes import matching_extent
from autotune.frontends.core.conversions import converted, exact_cast
from autotune.frontends.core.syntax.control_flow import RESULT, assigned, flag_name
from autotune.frontends.core.syntax.expressions import Expressions
from autotune.frontends.core.values import (
    Array,
    Complex,
    NumberTypes,
    Scalar,
    Value,
    containers_in,
    describe,
    storage_dtype,
    widened,
)
from autotune.ir.dtypes import BOOL
from autotune.ir.expr import FALSE, TRUE, Load, cast, loads, symbols
from autotune.ir.tree import loops_of

_PLACEHOLDER = Scalar.of(False).types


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


class VariableMerging(Expressions):
    merged_scalars: dict[str, MergedScalar]
    # The containers that the caller or an enclosing `for` loop may still refer to.
    external_refs: set[str]

    def track_assignment(self, point: MergePoint, name: str) -> None:
        """Add a flag for an array variable that a loop may never assign."""
        flag = self.builder.declare("has_" + name.partition("'")[0], BOOL).at()
        self.builder.assign(flag, FALSE)
        point.flags[name] = self.variables[flag_name(name)] = Scalar(FALSE, _PLACEHOLDER, flag)

    def bind_name(self, name: str, value: Value) -> None:
        tracked = self.variables.get(flag_name(name))
        if isinstance(tracked, Scalar) and tracked.assigned_flag:
            self.builder.assign(tracked.assigned_flag, TRUE)
        merged = self.merged_scalars.get(name)
        if merged is None:
            self.variables[name] = self.snapshot(name.strip("'"), value)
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
    ) -> None:
        """Lift a loop or branch repeatedly, until the types and buffers of its variables converge.

        `instead` gets the variables that turn out to be rebound. It returns True if it has lifted
        the statement in another way, which needs no buffers.
        """
        stores = (n.id for n in ast.walk(node) if isinstance(n, ast.Name))
        wanted = assigned([node]) & live
        names = list(dict.fromkeys(name for name in stores if name in wanted))
        entry = dict(self.variables)
        unchanged = {n: entry[n] for n in names if not isinstance(entry.get(n), Scalar | None)}
        expected: dict[str, NumberTypes] = {
            name: before.types if isinstance(before := entry.get(name), Scalar) else frozenset()
            for name in names
            if name not in self.merged_scalars and name not in unchanged
        }
        examples: dict[str, Value] = {}
        while True:
            roll_back = self.builder.checkpoint()
            self.variables = dict(entry)
            point = MergePoint(names, live, unchanged, first_store=len(self.builder.stores))
            point.flags = {
                name: entry[flag_name(name)] for name in names if flag_name(name) in entry
            }
            point.weak = {n for n, v in examples.items() if isinstance(v, Complex) and v.weak}
            point.buffers = {name: self._allocate_buffer(name, v) for name, v in examples.items()}
            for name, types in expected.items():
                self._declare_merged_scalar(point, name, types)
            try:
                lift(point)
                rebound: Mapping[str, Value] = {}
            except _Rebound as found:
                if found.point is not point:
                    raise
                rebound = found.values
            finally:
                merged_scalars = {name: self.merged_scalars.pop(name) for name in expected}
            grown = {name: widened(m.expected | m.seen) for name, m in merged_scalars.items()}
            if grown == expected and not rebound:
                return
            roll_back()
            self.variables = dict(entry)
            if numbers := [n for n, v in rebound.items() if self._may_be_number(n, v)]:
                for name in numbers:
                    self.bind_name(name, as_array(self.builder, entry[name]).element)
                return self.lift_and_merge(node, live, lift, instead)
            if rebound and instead(rebound):
                return
            examples |= rebound
            expected = {name: types for name, types in grown.items() if name not in rebound}
            unchanged = {name: value for name, value in unchanged.items() if name not in rebound}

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
        if flag_before is not None:
            flag = self.builder.declare(f"has_{label}", BOOL).at()
            self.builder.assign(flag, flag_before)
        self.merged_scalars[name] = merged = MergedScalar(point, variable, types, frozenset(), flag)
        start = before.expr if isinstance(before, Scalar) else FALSE
        self.builder.assign(variable, exact_cast(self.builder, start, variable.dtype))
        if isinstance(before, Scalar) and loads(before.expr):
            self.variables[name] = merged.value(before.types, flag is None)

    def _refusal(self, name: str, problem: str) -> Exception:
        what = "the result" if name.startswith(RESULT) else f"`{name.partition(chr(39))[0]}`"
        return self.builder.refuse(
            f"{what} {problem} in a loop or branch",
            "Keep to one array, and change its elements or subscripts instead",
        )

    def _allocate_buffer(self, name: str, example: Value) -> Array:
        if not isinstance(example, Array | Complex):
            raise self._refusal(name, f"becomes {describe(example)}")
        before = self.variables.get(name)
        array = as_array(self.builder, example)
        shape = before.shape if isinstance(before, Array) else array.shape
        outside = {*self.builder.assumptions.sizes, *(s.name for s in loops_of(self.builder.path))}
        if shape is array.shape and any(loads(e) or symbols(e) - outside for e in shape):
            raise self._refusal(name, "changes its shape")
        return allocate(self.builder, shape, array.dtype, name.partition("'")[0])

    def merge(self, point: MergePoint, may_be_unset: bool = False) -> None:
        """End a path to the merge point by copying the rebound arrays into their buffers."""
        now = self.variables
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
                value = self._fitted_to_buffer(name, buffer)
                moving[name] = (
                    copied(self.builder, value) if buffers & containers_in(value) else value
                )
                self._protect_if_shared(point, name)
        sources = containers_in(tuple(now.get(name, ()) for name in point.buffers))
        point.all_unshared = sources.isdisjoint(self.builder.read_only)
        for name, value in moving.items():
            fill(self.builder, point.buffers[name], value)
        now.update({name: point.buffered_value(name) for name in point.buffers})

    def _fitted_to_buffer(self, name: str, buffer: Array) -> Array:
        value = self.variables[name]
        if isinstance(value, Scalar | Complex) and len(buffer.parts) == 2 and not buffer.shape:
            return Array((), converted(self.builder, value, buffer.dtype))
        if not isinstance(value, Array) or (value.rank, value.dtype) != (buffer.rank, buffer.dtype):
            raise self._refusal(name, "changes its rank or dtype")
        shape = [
            matching_extent(self.builder, *pair)
            for pair in zip(buffer.shape, value.shape, strict=True)
        ]
        return Array(tuple(shape), as_array(self.builder, value).parts)

    def _protect_if_shared(self, point: MergePoint, name: str) -> None:
        value, builder = self.variables[name], self.builder
        if isinstance(value, Array):
            others = tuple(v for n, v in self.variables.items() if n != name and n in point.live)
            if value.base in {*self.external_refs, *builder.read_only, *containers_in(others)}:
                label = name.partition("'")[0]
                builder.read_only |= dict.fromkeys((value.base, point.buffers[name].base), label)
