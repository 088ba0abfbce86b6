"""The quick way through a call whose arguments look like those of an earlier one.

It repeats every check that could come out differently, and leaves all else to the full path.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotune.frontends.signature import Fixed, SameAs, TupleType
from autotune.kernels.source import Call
from autotune.kernels.variants import returned
from autotune.targets.executable import Executable, shape_of

MISSED = object()
_MOST_REMEMBERED = 1024
_FLOATS = frozenset([float, np.float32, np.float64])
_first_byte: Callable[[Any], Any] = ctypes.c_char.from_buffer


def likeness(args: Sequence[Any]) -> tuple[object, ...]:
    """Calls that are alike need the same code. Arguments of other types get no shortcut."""
    return tuple(
        [
            (a.dtype, a.shape, a.strides)
            if (kind := type(a)) is np.ndarray
            else kind
            if kind in _FLOATS
            else (kind, a if isinstance(a, int | np.integer | str | None) else MISSED)
            for a in args
        ]
    )


class Shortcut:
    def __init__(
        self, executable: Executable, call: Call, names: list[str], rest: tuple[Any, ...]
    ) -> None:
        """`rest` are the defaults of the parameters that the call left out."""
        artifact, sizes = executable.artifact, call.arguments.sizes
        self.executable, self.names, self.rest = executable, names, rest
        self.watches, self.returns = call.lifted.watches, call.lifted.returns
        self.numbers = (ctypes.c_longlong * len(artifact.symbols))(
            *[sizes[s] for s in artifact.symbols]
        )
        self.count = len(artifact.containers)
        self.addresses = ctypes.c_void_p * self.count
        self.arrays: list[tuple[int, int, int, int, bool]] = []
        self.scalars: list[tuple[int, int, Callable[[Any], Any]]] = []
        self.results: list[tuple[int, str, tuple[int, ...], str]] = []
        for slot, c in enumerate(artifact.containers):
            if c.name in call.arguments.originals:
                array = call.arguments.arrays[c.name]
                self.arrays.append(
                    (
                        slot,
                        names.index(c.name),
                        array.nbytes,
                        array.itemsize,
                        c.name in artifact.written,
                    )
                )
            elif c.name in names:
                self.scalars.append(
                    (slot, names.index(c.name), np.ctypeslib.as_ctypes_type(c.dtype))
                )
            else:
                self.results.append((slot, c.name, shape_of(c, sizes), c.dtype))
        self.pairs = [
            (first[0], first[2], second[0], second[2])
            for n, first in enumerate(self.arrays)
            for second in self.arrays[:n]
            if first[4] or second[4]
        ]

    def __call__(self, args: tuple[Any, ...]) -> Any:
        for watch in self.watches:
            if not watch.holds():
                return MISSED
        args += self.rest
        places = [0] * self.count
        for slot, position, _, alignment, is_written in self.arrays:
            try:
                place = ctypes.addressof(_first_byte(args[position]))
            except TypeError:  # read-only
                if is_written:
                    return MISSED
                place = args[position].ctypes.data
            if place % alignment:
                return MISSED
            places[slot] = place
        for first, first_bytes, second, second_bytes in self.pairs:
            if -first_bytes < places[first] - places[second] < second_bytes:
                return MISSED
        made: dict[Any, Any] = {}
        for slot, position, c_type in self.scalars:
            made[slot] = cell = c_type(args[position])
            places[slot] = ctypes.addressof(cell)
        for slot, name, shape, dtype in self.results:
            made[name] = array = np.empty(shape, dtype)
            places[slot] = ctypes.addressof(_first_byte(array))
        if fault := self.executable.entry(self.addresses(*places), self.numbers, None):
            raise self.executable.error(fault)
        if isinstance(self.returns, Fixed):
            return self.returns.value
        return returned(self.returns, made, dict(zip(self.names, args, strict=True)), False)


class Shortcuts(dict[tuple[object, ...], Shortcut]):
    def run(self, args: tuple[Any, ...]) -> Any:
        shortcut = self.get(likeness(args))
        return shortcut(args) if shortcut else MISSED

    def learn(
        self, executable: Executable, call: Call, args: tuple[Any, ...], signature: Any
    ) -> None:
        key, arguments, artifact = likeness(args), call.arguments, executable.artifact
        rest = tuple(p.default for p in list(signature.parameters.values())[len(args) :])
        is_plain = (
            not artifact.calls
            and not call.lifted.captured
            and not any(
                part[-1] is MISSED for part in key + likeness(rest) if isinstance(part, tuple)
            )
            and not any(isinstance(kind, SameAs | TupleType) for kind in arguments.types.values())
            and all(a.flags.c_contiguous and a.dtype.isnative for a in arguments.originals.values())
            and all(0 not in shape_of(c, arguments.sizes) for c in artifact.containers)
            and all(a.size for a in arguments.originals.values())
        )
        if is_plain:
            if len(self) > _MOST_REMEMBERED:
                self.clear()
            self[key] = Shortcut(executable, call, list(signature.parameters), rest)
