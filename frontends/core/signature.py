"""What a front end needs to know of a call's arguments, and what it hands back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from autotune.ir.expr import Expr
from autotune.ir.immutable import node
from autotune.ir.nodes import Program


class ArrayType(NamedTuple):
    dtype: str
    rank: int
    on_device: bool = False
    contiguous: bool = True


class ScalarType(NamedTuple):
    """`weak` marks a Python number. A `symbolic` integer is small enough to be used as a size."""

    dtype: str
    weak: bool
    symbolic: bool = False


class SameAs(NamedTuple):
    """The argument is the same array object as that of an earlier parameter."""

    parameter: str


class Fixed(NamedTuple):
    """None, a string, a dtype or a function: the kernel is lifted for this one value."""

    value: Any


class TupleType(NamedTuple):
    items: tuple[ArgumentType, ...]


ArgumentType: TypeAlias = ArrayType | ScalarType | SameAs | Fixed | TupleType


class Returned(NamedTuple):
    """A container whose content the call returns, as a Python number if `weak`."""

    name: str
    weak: bool = False
    scalar: bool = True
    is_complex: bool = False


ReturnShape: TypeAlias = Returned | Fixed | tuple["ReturnShape", ...]


def returned_items(shape: ReturnShape) -> list[Returned]:
    if isinstance(shape, Returned | Fixed):
        return [shape] if isinstance(shape, Returned) else []
    return [item for part in shape for item in returned_items(part)]


@node
class Watch:
    """An outside value, such as a global, that must stay the same for a program to be valid."""

    read: Callable[[], Any]
    value: Any

    def holds(self) -> bool:
        try:
            now = self.read()
        except (LookupError, AttributeError, ValueError):
            return False
        return now is self.value or _same_constant(now, self.value)


def _same_constant(first: object, second: object) -> bool:
    """Compare by value, since a property may return a new object each time.

    Numbers are compared as text, so that -0.0 differs from 0.0 and NaN equals NaN.
    """
    if type(first) is not type(second):
        return False
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_same_constant, first, second))
    if isinstance(first, np.generic) and isinstance(second, np.generic):
        return first.tobytes() == second.tobytes()
    return first is second or (
        isinstance(first, int | float | complex | str) and repr(first) == repr(second)
    )


@dataclass(frozen=True)
class Lifted:
    """A program, with what a caller needs to run it and to tell whether it is still valid.

    The program takes the `captured` arrays (globals, for example) after the call's own arguments.
    It is valid for sizes that meet the `guards`. For each array of a C function, `row_shapes` has
    the extents after the first, and `declared_rows` has the first if it is declared.
    """

    program: Program
    returns: ReturnShape
    captured: dict[str, Any]
    watches: tuple[Watch, ...]
    guards: tuple[Expr, ...]
    row_shapes: dict[str, tuple[Expr, ...]] = field(default_factory=dict)
    declared_rows: dict[str, Expr] = field(default_factory=dict)


def extent_name(array: str, axis: int) -> str:
    return f"{array}.shape[{axis}]"


def item_name(parameter: str, position: int) -> str:
    return f"{parameter}[{position}]"
