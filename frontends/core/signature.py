"""What a front end needs to know of a call's arguments, and what it hands back."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import field
from types import BuiltinMethodType, MethodType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from autotune.frontends.core.derived import Recipe
from autotune.ir.expr import Expr
from autotune.ir.immutable import node
from autotune.ir.nodes import Program


class ArrayType(NamedTuple):
    dtype: str
    rank: int
    on_device: bool = False
    contiguous: bool = True


class StridedType(NamedTuple):
    """An array that is part of a contiguous one, which has these of its `axes`, in this order.

    None is an axis of which it takes the first element. Along those with `gaps` the whole is longer.
    """

    array: ArrayType
    axes: tuple[int | None, ...]
    gaps: tuple[bool, ...]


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


class SequenceType(NamedTuple):
    """A named tuple, or a list that is taken item by item."""

    kind: type
    items: tuple[ArgumentType, ...]


class ListType(NamedTuple):
    """Lists nested `depth` deep, given as one array. Their items are tuples of this `width`, if any.

    `numbers` has the types of the items, and is empty if they are arrays.
    """

    array: ArrayType
    depth: int
    width: int
    numbers: tuple[ScalarType, ...]


class ObjectType(NamedTuple):
    """An object, or a dict with these `keys`. The program takes only the members that it reads."""

    kind: type
    keys: tuple[Hashable, ...]


class TableType(NamedTuple):
    """A record array. Each field has an array of its own, or a place and a shape in the `packed` one."""

    rank: int
    packed: ArrayType | None
    fields: tuple[tuple[str, ArrayType | tuple[int, tuple[int, ...]]], ...]
    dtype: Any


class GeneratorType(NamedTuple):
    """A generator of random numbers, given as an array that holds its state."""

    generator: type
    state: ArrayType


class Bound(NamedTuple):
    """A member that is a method of its owner, or with None one that the owner lacks."""

    function: Any
    is_method: bool


ArgumentType: TypeAlias = (
    "ArrayType | ScalarType | SameAs | Fixed | TupleType | SequenceType | ListType | ObjectType"
    " | TableType | GeneratorType | Bound | StridedType"
)


class Member(NamedTuple):
    """An attribute of an argument, or an item if that is a dict or a list.

    A list that `is_appended_to` is not read. It gets the new items after the call.
    """

    owner: str
    key: Any
    is_item: bool
    is_appended_to: bool = False

    @property
    def name(self) -> str:
        return f"{self.owner}[{self.key!r}]" if self.is_item else f"{self.owner}.{self.key}"


class Returned(NamedTuple):
    """A container whose content the call returns, as a Python number if `weak`."""

    name: str
    weak: bool = False
    scalar: bool = True
    is_complex: bool = False


@node
class Trimmed:
    """The part of an array that the data have filled. One made `of_list` is a vector if it is empty."""

    array: Returned
    extents: tuple[Returned, ...]
    of_list: bool


@node
class Listed:
    """A list of this `length`, whose items are the rows of the arrays in `item`."""

    length: Returned
    item: ReturnShape


@node
class Made:
    """A list, named tuple, dict or object of some `kind` that the call makes.

    For a record array, the `kind` is its dtype.
    """

    kind: Any
    keys: tuple[Hashable, ...]
    items: tuple[ReturnShape, ...]


@node
class Given:
    """An argument that is returned as it is."""

    name: str


@node
class WithStores:
    """The `result` of a call that also sets members of its arguments.

    Each of the `items` is a pair: whether the member is set, and to what.
    """

    result: ReturnShape
    members: tuple[Member, ...]
    items: tuple[ReturnShape, ...]


ReturnShape: TypeAlias = (
    "Returned | Fixed | Trimmed | Listed | Made | Given | WithStores | tuple[ReturnShape, ...]"
)


def returned_items(shape: ReturnShape) -> list[Returned]:
    match shape:
        case Returned():
            return [shape]
        case Fixed() | Given():
            return []
        case Trimmed(first, rest) | WithStores(first, _, rest):
            return returned_items((first, *rest))
        case Listed(length, item):
            return returned_items((length, item))
        case Made(_, _, items):
            return returned_items(items)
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
    if isinstance(first, MethodType | BuiltinMethodType):
        return first == second
    if isinstance(first, np.generic) and isinstance(second, np.generic):
        return first.tobytes() == second.tobytes()
    return first is second or (
        isinstance(first, int | float | complex | str) and repr(first) == repr(second)
    )


@node
class Lifted:
    """A program, with what a caller needs to run it and to tell whether it is still valid.

    The program takes the `captured` arrays (globals, for example) after the call's own arguments.
    It reads these `members` of its arguments, and takes the `derived` sizes. It is valid for sizes
    that meet the `guards`. For each array of a C function, `row_shapes` has
    the extents after the first, and `declared_rows` has the first if it is declared.
    """

    program: Program
    returns: ReturnShape
    captured: dict[str, Any]
    watches: tuple[Watch, ...]
    guards: tuple[Expr, ...]
    row_shapes: dict[str, tuple[Expr, ...]] = field(default_factory=dict)
    declared_rows: dict[str, Expr] = field(default_factory=dict)
    members: dict[Member, ArgumentType] = field(default_factory=dict)
    derived: dict[str, Recipe] = field(default_factory=dict)


def extent_name(array: str, axis: int) -> str:
    return f"{array}.shape[{axis}]"


def pitch_name(array: str, position: int) -> str:
    return f"{array}.pitch[{position}]"


def item_name(parameter: str, position: int) -> str:
    return f"{parameter}[{position}]"


def is_generator(value: object) -> bool:
    """Whether it is one of NumPy's generators of random numbers. Told by name, to spare an import."""
    kind = type(value)
    return kind.__module__.startswith("numpy.random") and kind.__name__ in (
        "Generator",
        "RandomState",
    )


def is_global_generator(value: object) -> bool:
    """Whether it is the one behind the functions of `numpy.random`."""
    return is_generator(value) and value is np.random.random.__self__  # type: ignore[attr-defined]
