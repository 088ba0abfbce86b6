"""From Python's objects to the numbers and arrays of a C function, and back after the call."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from itertools import combinations
from numbers import Integral, Real
from operator import attrgetter
from typing import Any

import numpy as np

from autotune.frontends.c.objects import Origin
from autotune.frontends.c.signature import Function, Parameter, Role
from autotune.frontends.core.signature import ArrayType
from autotune.ir.dtypes import FLOATS, integer_range
from autotune.ir.errors import UsageError
from autotune.kernels.arguments import Arguments, is_array_like
from autotune.targets.tensors import is_tensor


class CArguments(Arguments):
    """Structs are taken apart. The members and globals that the call changes are set after it."""

    def __init__(
        self, function: Function, given: Mapping[str, Any], state: MutableMapping[str, Any]
    ) -> None:
        self.name, self.parameters = function.name, function.parameters
        self._roots = given, state
        # The object that has each member or global, unless that is copied for the call.
        self._owners: dict[Parameter, Any] = {}
        for origin in function.never_null:
            if self._find(origin)[1] is None:
                raise UsageError(f"`{origin}` must be a struct, since only an array can be None")
        self.values = {p.name: self._value(p) for p in self.parameters}
        super().__init__(self.values, twins=False)
        for parameter in self.parameters:
            if parameter.extents and self.values[parameter.name] is not None:
                self._require_array(parameter)
        self._cells = {
            p: self.values[p.name].copy() for p in self.parameters if p.role is not Role.INPUT
        }

    def __getstate__(self) -> dict[str, Any]:
        """A copy is only measured, perhaps on a node that lacks the classes of the user's objects."""
        return super().__getstate__() | {
            "parameters": (),
            "_roots": (),
            "_owners": {},
            "_cells": {},
        }

    def _find(self, origin: Origin) -> tuple[Any, Any]:
        """The value, after the object that it is a member of."""
        owner = self._roots[origin.is_global]
        if origin.path[0] not in owner:
            raise UsageError(
                f"the file does not define the global `{origin.path[0]}`: "
                "give it a value in the kernel's `globals`"
            )
        value = owner[origin.path[0]]
        for depth, name in enumerate(origin.path[1:], start=1):
            is_single = depth < len(origin.path) - origin.steps_in_array
            if value is None and not is_single:
                break
            if is_single and isinstance(value, np.ndarray) and value.dtype.names and value.size:
                value = value[(0,) * value.ndim]
            owner, value = value, _member(value, name, ".".join(origin.path[:depth]))
        return owner, value

    def _value(self, parameter: Parameter) -> Any:
        origin, dtype = parameter.origin, parameter.variable.type.dtype
        owner, value = self._find(origin)
        if not origin.is_copied and not origin.steps_in_array and owner is not self._roots[0]:
            self._owners[parameter] = owner
        if parameter.role is not Role.INPUT:
            _require_changeable(owner, origin)
            return np.array(
                [as_number(parameter, value) if parameter.role is Role.CELL else 0], dtype
            )
        if not parameter.extents:
            return as_number(parameter, value)
        if origin.is_copied and isinstance(value, tuple | list):
            return np.array(value, dtype)
        if origin.is_copied and is_array_like(value):
            return value.clone() if is_tensor(value) else value.copy()
        if value is not None and not is_array_like(value):
            self._refuse_array(parameter, type(value).__name__)
        return value

    def _require_array(self, parameter: Parameter) -> None:
        found, ctype = self.types[parameter.name], parameter.variable.type
        assert isinstance(found, ArrayType)
        if found.dtype != ctype.dtype:
            self._refuse_array(parameter, found.dtype)
        if None in parameter.extents[1:] and found.rank != len(parameter.extents):
            raise UsageError(
                f"argument `{parameter.name}` of `{self.name}` stands for pointers to rows, so it "
                f"must have {len(parameter.extents)} dimensions, not {found.rank}"
            )

    def _refuse_array(self, parameter: Parameter, found: str) -> None:
        advice = ". Pass an array of structs as a record array" * bool(
            parameter.origin.steps_in_array
        )
        raise UsageError(
            f"argument `{parameter.name}` of `{self.name}` must be an array of "
            f"{parameter.variable.type.dtype}, not {found}{advice}"
        )

    def check_access(self, written: Collection[str]) -> None:
        """Members are read before the call and set after it, so no other name may reach them."""
        super().check_access(written)
        for (first, one), (second, other) in combinations(self._owners.items(), 2):
            is_same = first.origin.path[-1] == second.origin.path[-1] and _is_same(one, other)
            if is_same and first.origin != second.origin and self._cells.keys() & {first, second}:
                raise _shared(first.origin, second.origin)
        arrays = {n: a for n, a in self.originals.items() if isinstance(a, np.ndarray)}
        for parameter, owner in self._owners.items():
            is_cell = parameter.role is Role.CELL
            if isinstance(owner, np.void) and (is_cell or not parameter.extents):
                member = _memory_of(owner)[parameter.origin.path[-1]]
                for name, array in arrays.items():
                    if (is_cell or name in written) and np.shares_memory(member, array):
                        raise _shared(parameter.origin, name)

    @contextmanager
    def contiguous(
        self, written: Collection[str], transferred: Collection[str] = ()
    ) -> Iterator[dict[str, Any]]:
        with super().contiguous(written, transferred) as arrays:
            yield arrays
        for parameter, before in self._cells.items():
            cell, owner = self.values[parameter.name], self._owners[parameter]
            value = cell.item()
            if parameter.role is Role.TARGET:
                value = None if value < 0 else self.values[self.parameters[value].name]
            elif cell.tobytes() == before.tobytes():
                continue
            if isinstance(owner, MutableMapping | np.void):
                owner[parameter.origin.path[-1]] = value
            else:
                setattr(owner, parameter.origin.path[-1], value)


def _member(owner: Any, name: str, label: str) -> Any:
    try:
        is_keyed = isinstance(owner, Mapping | np.void | np.ndarray)
        value = owner[name] if is_keyed else getattr(owner, name)
    except (LookupError, AttributeError, ValueError):
        raise UsageError(
            f"`{label}` needs a member `{name}`, which this {type(owner).__name__} lacks: pass a "
            "struct as an object or a dict, and an array of structs as a record array"
        ) from None
    return value.view(np.ndarray) if isinstance(value, np.recarray) else value


def _require_changeable(owner: Any, origin: Origin) -> None:
    if isinstance(owner, np.void):
        is_fixed = not owner.flags.writeable
    elif is_dataclass(owner):
        is_fixed = attrgetter("__dataclass_params__.frozen")(owner)
    else:
        is_fixed = isinstance(owner, tuple | Mapping) and not isinstance(owner, MutableMapping)
    if is_fixed:
        raise UsageError(
            f"the kernel sets `{origin}`, which this {type(owner).__name__} does not allow: "
            "pass a dict, a SimpleNamespace or a dataclass that is not frozen"
        )


def _memory_of(record: Any) -> Any:
    return np.frombuffer(record, record.dtype)


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, np.void) and isinstance(second, np.void):
        return bool(np.shares_memory(_memory_of(first), _memory_of(second)))
    return first is second


def _shared(first: object, second: object) -> UsageError:
    return UsageError(
        f"`{first}` and `{second}` overlap, and the kernel writes to one of them: pass a copy"
    )


def as_number(parameter: Parameter, value: Any) -> Any:
    dtype = parameter.variable.type.dtype
    if dtype in FLOATS and isinstance(value, Real):
        return np.dtype(dtype).type(value)
    if isinstance(value, Integral | np.bool) and dtype not in FLOATS:
        low, high = integer_range(dtype)
        if low <= int(value) <= high:
            return np.dtype(dtype).type(value)
    raise UsageError(
        f"argument `{parameter.name}` must be a number that fits {dtype}, not {value!r:.40}"
    )
