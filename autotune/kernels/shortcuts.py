"""The fast path for a call whose arguments have the types and shapes of an earlier call's.

A shortcut repeats every check whose result could differ, and falls back on the full path if one
fails. Looping over the arguments would dominate its time, so it is generated as loop-free Python.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from autotune.frontends.core.signature import (
    Fixed,
    Given,
    Lifted,
    Returned,
    SameAs,
    TupleType,
)
from autotune.ir.dtypes import HALVES
from autotune.ir.immutable import node
from autotune.ir.nodes import Container
from autotune.kernels.arguments import Arguments
from autotune.kernels.running import results_of, returned
from autotune.kernels.source import Call
from autotune.targets.artifact import Artifact
from autotune.targets.executable import Executable
from autotune.targets.frames import FrameWriter, containers_of, shape_of
from autotune.targets.gpu.arrays import DeviceArray, Place
from autotune.targets.host_arrays import empty_tensor, is_foreign
from autotune.targets.tensors import LIKENESS, is_tensor, note_written, tangents_may_exist

MISSED = object()
_MOST_REMEMBERED = 1024
# A shortcut matches these types by value, floats by type only, and arrays by these attributes.
_EXACT = (int, np.integer, str, type(None))
_NUMPY_LIKENESS = ("dtype", "shape", "strides")


def _outline(args: Sequence[Any]) -> tuple[object, ...]:
    """A cheap lookup key that narrows down the shortcuts that may match a call."""
    return tuple([a if isinstance(a, _EXACT) else getattr(a, "shape", ()) for a in args])


def _likeness(value: Any, array: Any) -> list[tuple[str, object]]:
    """What must match besides an argument's type, as pairs of attribute source text and value."""
    if array is not None and not isinstance(value, float | np.generic | int):
        members: Sequence[str] = LIKENESS if is_tensor(value) else _NUMPY_LIKENESS
        members = array.place.library.likeness if isinstance(array, DeviceArray) else members
        return [(f".{member}", eval(f"a.{member}", {"a": value})) for member in members]
    return [("", value)] if isinstance(value, _EXACT) else []


def _is_used_in_place(arguments: Arguments, name: str, artifact: Artifact) -> bool:
    value, array, layout = (
        arguments.originals[name],
        arguments.arrays[name],
        arguments.layouts.get(name),
    )
    # Whether a gradient would be lost depends on the thread's mode, which a shortcut does not watch.
    is_known = not value.requires_grad if is_tensor(value) else not is_foreign(value)
    fits = (
        not (any(layout.gaps) and name in artifact.transferred)
        if layout
        else array.flags.c_contiguous
    )
    return bool(is_known and fits and array.dtype.isnative and array.size)


def _is_flat(shape: object) -> bool:
    if type(shape) is tuple:
        return all(map(_is_flat, shape))
    return isinstance(shape, Returned | Fixed | Given)


@node
class Shortcut:
    """`run` takes a tuple of arguments. On a mismatch it does nothing and returns MISSED."""

    run: Callable[[tuple[Any, ...]], Any]
    executable: Executable
    place: Place | None
    lifted: Lifted


class _Writer(FrameWriter):
    """Generates a shortcut: check the arguments, build the frame, call, and return the result."""

    pools_scalars = True

    def __init__(self, executable: Executable, call: Call, place: Place | None) -> None:
        super().__init__(executable.artifact, call.arguments.sizes, place)
        self.executable, self.call = executable, call
        self.constants["MISSED"] = MISSED
        self.checks: list[str] = []
        self.parameters: dict[str, str] = {}
        self.results = {result.name: result for result in results_of(executable.artifact, call)}
        self.made: dict[str, str] = {}
        self.written_tensors: list[str] = []
        # The address of each of the caller's arrays, its bytes, and whether it is written.
        self.spans: list[tuple[str, int, bool]] = []

    def miss_if(self, condition: str) -> None:
        self.checks.append(f"if {condition}: return MISSED")

    def function(self, args: tuple[Any, ...], names: Sequence[str], rest: Sequence[Any]) -> Any:
        """`rest` are the defaults of the parameters that the call left out."""
        executable, place, c = self.executable, self.place, self.constant
        self.miss_if(f"len(args) != {len(args)}")
        for n, (name, value) in enumerate(zip(names, (*args, *rest), strict=True)):
            self.parameters[name] = f"a{n}"
            self.checks.append(f"a{n} = args[{n}]" if n < len(args) else f"a{n} = {c(value)}")
            self.miss_if(f"type(a{n}) is not {c(type(value))}")
            for member, found in _likeness(value, self.call.arguments.arrays.get(name)):
                # Test identity first: comparing dtypes is slow, and most are the same object.
                self.miss_if(f"(x := a{n}{member}) is not {(same := c(found))} and x != {same}")
        if any(map(is_tensor, args)):
            self.miss_if(f"{c(tangents_may_exist)}()")
        for watch in self.call.lifted.watches:
            self.checks.append(f"try: x = {c(watch.read)}()")
            self.checks.append("except (LookupError, AttributeError, ValueError): return MISSED")
            self.miss_if(f"x is not {c(watch.value)} and not {c(watch.holds)}()")
        if place and not self.call.arguments.place:
            self.miss_if(f"{c(place.library.current)}() != {place.ordinal:d}")

        frame = self.addresses(self.given)
        for (first, length, writes), (second, other, also_writes) in combinations(self.spans, 2):
            if writes or also_writes:
                self.miss_if(f"{-length} < {first} - {second} < {other}")

        entry, leading = executable.entry(place)
        packed = f"{c(struct.Struct(f'{len(frame)}Q').pack)}({', '.join(frame)})"
        sizes = c(executable.numbers(self.sizes))
        self.steps.append(f"fault = {c(entry)}({', '.join([*map(c, leading), packed, sizes])})")
        self.steps += [f"{c(note_written)}({tensor})" for tensor in self.written_tensors]
        self.steps.append(f"if fault: raise {c(executable.error)}(fault)")
        self.steps.append(f"return {self.result()}")
        return self.define("args", [*self.checks, *self.steps])

    def given(self, container: Container, on: Place | None) -> str | None:
        """Generate the address of an argument or a result. For a temporary, return None."""
        name, arguments, c = container.name, self.call.arguments, self.constant
        if name in arguments.originals:
            array, is_written = arguments.arrays[name], name in self.artifact.written
            address = f"p{len(self.spans)}"
            given, is_torch = self.parameters[name], is_tensor(arguments.originals[name])
            found = f"{given}.data_ptr()" if is_torch else self.address_of(given, on, is_written)
            self.checks.append(f"{address} = {found}")
            self.written_tensors += [given] * (is_torch and is_written)
            self.miss_if(f"not {address} or {address} % {arguments.alignment(name, is_written)}")
            reach = sum((n - 1) * step for n, step in zip(array.shape, array.strides, strict=True))
            self.spans.append((address, reach + array.itemsize, is_written))
            return address
        if name in self.parameters:
            if container.dtype in HALVES:
                return self.address_of(self.assign(f"{c(np.array)}({self.parameters[name]})"), None)
            c_type = np.ctypeslib.as_ctypes_type(container.dtype)
            scalar = self.assign(f"{c(c_type)}({self.parameters[name]})")
            return f"{c(ctypes.addressof)}({scalar})"
        if (result := self.results.get(name)) and is_tensor(arguments.foreign_model):
            self.made[name] = self.assign(
                f"{c(empty_tensor)}({c(result.shape)}, {c(result.dtype)})"
            )
            return f"{self.made[name]}.data_ptr()"
        if result:
            self.made[name] = self.empty(result.shape, result.dtype, on)
            return self.address_of(self.made[name], on)
        return None

    def result(self) -> str:
        shape, c = self.call.lifted.returns, self.constant
        if isinstance(shape, Fixed):
            return c(shape.value)
        if isinstance(shape, Returned) and not shape.scalar:
            return self.made.get(shape.name) or self.parameters[shape.name]
        made, given = (
            ", ".join(f"{c(name)}: {variable}" for name, variable in variables.items())
            for variables in (self.made, self.parameters)
        )
        return f"{c(returned)}({c(shape)}, {{{made}}}, {{{given}}})"


class Shortcuts:
    """A kernel's shortcuts. A call first tries `run`, the `latest` shortcut, and then `search`."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], dict[object, Shortcut]] = {}
        self.latest: Shortcut | None = None
        self.run: Callable[[tuple[Any, ...]], Any] = lambda _: MISSED

    def search(self, args: tuple[Any, ...]) -> Any:
        """Run a matching shortcut other than `latest`. Return MISSED if there is none."""
        latest = self.latest
        for other in list(self._known.get(_outline(args), {}).values()) if latest else ():
            if other is not latest:
                self.latest, self.run = other, other.run
                if (result := other.run(args)) is not MISSED:
                    return result
        return MISSED

    def learn(
        self,
        executable: Executable,
        call: Call,
        place: Place | None,
        args: tuple[Any, ...],
        signature: Any,
    ) -> None:
        arguments, artifact = call.arguments, executable.artifact
        if len(arguments.places) > 1 or (place and place.library.is_foreign):
            return
        rest = tuple(p.default for p in list(signature.parameters.values())[len(args) :])
        given = dict(zip(signature.parameters, (*args, *rest), strict=True))
        containers = containers_of(artifact)
        is_plain = (
            not (call.lifted.captured or arguments.objects)
            # A float can change such a size, and a shortcut looks only at its type.
            and not (call.lifted.derived and arguments.scalars())
            and arguments.types.keys() <= given.keys()
            and all(
                isinstance(v, (*_EXACT, float, np.floating))
                for n, v in given.items()
                if n not in arguments.originals
            )
            and not any(isinstance(kind, SameAs | TupleType) for kind in arguments.types.values())
            and all(_is_used_in_place(arguments, name, artifact) for name in arguments.originals)
            # Only `run` can turn what is cut from a new array into a tensor.
            and (arguments.foreign_model is None or _is_flat(call.lifted.returns))
            and all(0 not in shape_of(c, arguments.sizes) for c in containers)
            and {c.name for c in artifact.results} <= {c.name for c in containers}
        )
        if not is_plain:
            return
        if len(self._known) > _MOST_REMEMBERED:
            self._known.clear()
        alike = self._known.setdefault(_outline(args), {})
        key = place, *((type(v), *_likeness(v, arguments.arrays.get(n))) for n, v in given.items())
        known = alike.get(key)
        if not known or known.executable is not executable or known.lifted is not call.lifted:
            self.run = run = _Writer(executable, call, place).function(args, list(given), rest)
            self.latest = alike[key] = Shortcut(run, executable, place, call.lifted)
