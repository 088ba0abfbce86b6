"""A program's inputs: its arguments, and the outside values that it reads, such as globals."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autotune.frontends.core.builder import Builder
from autotune.frontends.core.signature import (
    ArgumentType,
    ArrayType,
    Fixed,
    SameAs,
    ScalarType,
    Watch,
    extent_name,
    item_name,
)
from autotune.frontends.core.values import (
    Array,
    Complex,
    ListValue,
    NumberType,
    Scalar,
    Static,
    Value,
)
from autotune.ir.dtypes import ARGUMENT_DTYPES, COMPLEX_PARTS
from autotune.ir.expr import Const, Expr, Sym, cast, const
from autotune.ir.linear import SIZE_LIMIT
from autotune.ir.nodes import Container, Storage


class Inputs:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.arguments: list[Container] = []
        self.symbols: list[str] = []
        self.captured: dict[str, Any] = {}
        self.watches: list[Watch] = []
        self._arrays: dict[str, Array] = {}

    def argument(self, name: str, given: ArgumentType) -> Value:
        """Declare the program's next argument, and return its symbolic value."""
        match given:
            case Fixed(value):
                return Static(value)
            case SameAs(parameter):
                return self._arrays[parameter]
            case ArrayType():
                return self._array(self.builder.name(name), given)
            case ScalarType(dtype, weak, True):
                self.symbols.append(self.builder.name(name))
                return Scalar(cast(Sym(name), dtype), frozenset([NumberType(dtype, weak)]))
            case ScalarType(dtype, weak) if dtype in COMPLEX_PARTS:
                pair = self._array(self.builder.name(name), ArrayType(dtype, 0))
                return Complex(pair.parts[0], pair.parts[1], weak)
            case ScalarType(dtype, weak):
                self.arguments.append(Container(self.builder.name(name), dtype))
                self.builder.assigned_once.add(name)
                return Scalar.typed(self.arguments[-1].at(), weak)
        return tuple(self.argument(item_name(name, n), item) for n, item in enumerate(given.items))

    def _array(self, name: str, given: ArrayType) -> Array:
        extents = [extent_name(name, axis) for axis in range(given.rank)]
        self.symbols += extents
        self.builder.ranges.update(dict.fromkeys(extents, (0, SIZE_LIMIT)))
        storage = Storage.DEVICE if given.on_device else Storage.HOST
        part = COMPLEX_PARTS.get(given.dtype)
        shape: tuple[Expr, ...] = tuple(map(Sym, extents))
        shape += (Const(2),) if part else ()
        self.builder.containers[name] = container = Container(
            name, part or given.dtype, shape, storage
        )
        self.arguments.append(container)
        if given.contiguous:
            self.builder.contiguous.add(name)
        self._arrays[name] = Array.whole(container, bool(part))
        return self._arrays[name]

    def watched(self, name: str, read: Callable[[], Any]) -> Value:
        """Read an outside value. If a later call finds it changed, the function is lifted anew."""
        try:
            value = read()
        except (LookupError, AttributeError, ValueError):
            raise self.builder.refuse(f"`{name}` is not defined", "Check its spelling") from None
        self._add_watch(read, value)
        return self.constant(name, value)

    def depend_on(self, function: Callable[..., Any], *things: Any) -> Any:
        """Return `function(*things)` and watch the result, since objects can change in place."""
        self._add_watch(partial(function, *things), value := function(*things))
        return value

    def _add_watch(self, read: Callable[[], Any], value: Any) -> None:
        # Every call checks every watch, so do not add the same one twice.
        if not any(_same_place(read, watch.read) for watch in self.watches):
            self.watches.append(Watch(read, value))

    def constant(self, name: str, value: Any) -> Value:
        """Convert a Python object to a symbolic value. An array becomes a hidden argument."""
        if isinstance(value, np.generic | np.ndarray) and value.dtype.name not in ARGUMENT_DTYPES:
            raise self.builder.refuse(
                f"`{name}` is {value.dtype}", f"Use {', '.join(ARGUMENT_DTYPES)}"
            )
        match value:
            case complex() | np.complexfloating():
                part = np.array(value).real.dtype.name
                weak = not isinstance(value, np.generic)
                return Complex(const(float(value.real), part), const(float(value.imag), part), weak)
            case np.generic():
                return Scalar.typed(const(value.item(), value.dtype.name))
            case int() if not -(2**63) <= value < 2**64:
                raise self.builder.refuse("integers have 64 bits here", "Write it as a float")
            case bool() | float():
                return Scalar.of(value)
            case int():
                return Scalar.of(int(value))
            case tuple() if not hasattr(value, "_fields"):
                return tuple(self.constant(name, item) for item in value)
            case list():
                self.watches.append(Watch(value.__len__, len(value)))
                reads = (partial(value.__getitem__, n) for n in range(len(value)))
                return ListValue(self.watched(name, read) for read in reads)
            case np.ndarray():
                return self._capture(name, value)
        return Static(value)

    def _capture(self, name: str, array: Any) -> Array:
        for known, other in self.captured.items():
            if other is array:
                return self._arrays[known]
        unique = self.builder.name(name, permanent=True)
        self.captured[unique] = array
        self.depend_on(getattr, array, "dtype")
        self.depend_on(getattr, array, "ndim")
        for axis, extent in enumerate(array.shape):
            self.builder.assumptions.sizes[extent_name(unique, axis)] = extent
        return self._array(
            unique, ArrayType(array.dtype.name, array.ndim, False, array.flags.c_contiguous)
        )


def _same_place(first: Any, second: Any) -> bool:
    def place(read: Any) -> list[object]:
        parts = (getattr(read.func, "__self__", None), read.func.__name__, *read.args)
        return [part if isinstance(part, str | int) else (id(part),) for part in parts]

    return isinstance(second, partial) and place(first) == place(second)
