"""The symbolic values that stand for Python's while a function is lifted."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from autotune.ir.dtypes import BOOL, COMPLEX_PARTS, FLOATS, INDEX, Number, convert, integer_range
from autotune.ir.expr import ONE, ZERO, Const, Expr, Load, Sym, loads
from autotune.ir.immutable import node
from autotune.ir.nodes import Container
from autotune.ir.simplify import substitute


@node
class NumberType:
    """A type that a number may have at run time, and its value if that is a known `literal`.

    Python's own numbers are `weak`, as in NumPy 2: they adopt the dtype of the other operand.
    """

    dtype: str
    weak: bool = False
    literal: Number | None = field(default=None, compare=False)
    text: str = ""

    @staticmethod
    def of(value: Number) -> NumberType:
        dtype = BOOL if isinstance(value, bool) else INDEX if isinstance(value, int) else "float64"
        return NumberType(dtype, True, value, repr(value))

    def fits(self, dtype: str) -> bool:
        """Whether this is a known number that `dtype` holds exactly."""
        value = self.literal
        if value is None or (self.dtype != BOOL and dtype == BOOL):
            return False
        if dtype not in FLOATS and self.dtype in FLOATS:
            return False
        return value != value or convert(value, dtype) == value


NumberTypes: TypeAlias = frozenset[NumberType]


def storage_dtype(types: Iterable[NumberType]) -> str:
    """Return a dtype that can hold a value of any of these types."""
    listed = list(types)
    dtypes = [t.dtype for t in listed if t.literal is None]
    narrow = np.result_type(*dtypes).name if dtypes else None
    dtypes += [t.dtype for t in listed if narrow is None or not t.fits(narrow)]
    return np.result_type(*dtypes).name


def widened(types: NumberTypes) -> NumberTypes:
    """Forget literal values once there are several, so that a loop counter's type converges."""
    if sum(t.literal is not None for t in types) <= 1:
        return types - {
            t for t in types if t.literal is not None and NumberType(t.dtype, True) in types
        }
    return frozenset(NumberType(t.dtype, t.weak) for t in types)


@node
class Scalar:
    """A real number. After `s = 0; s += A[i]` it has several `types`, and `expr` can hold any.

    If a variable may be unassigned, `assigned_flag` says at run time whether it has a value.
    """

    expr: Expr
    types: NumberTypes
    assigned_flag: Load | None = None

    @staticmethod
    def of(value: Number) -> Scalar:
        t = NumberType.of(value)
        huge = t.dtype == INDEX and value > integer_range(INDEX)[1]
        return Scalar(Const(value, "uint64" if huge else t.dtype), frozenset([t]))

    @staticmethod
    def typed(expr: Expr, weak: bool = False) -> Scalar:
        return Scalar(expr, frozenset([NumberType(expr.dtype, weak)]))

    @property
    def weak(self) -> bool:
        return all(t.weak for t in self.types)


@node
class Complex:
    real: Expr
    imag: Expr
    weak: bool = False


Numeric: TypeAlias = Scalar | Complex


def parts_of(number: Numeric) -> tuple[Expr, ...]:
    """Return the real part, followed by the imaginary part if the number is complex."""
    return (number.expr,) if isinstance(number, Scalar) else (number.real, number.imag)


def number_from(parts: Sequence[Expr]) -> Numeric:
    return Scalar.typed(parts[0]) if len(parts) == 1 else Complex(parts[0], parts[1])


def dtype_of_parts(parts: Sequence[Expr]) -> str:
    pairs = {part: whole for whole, part in COMPLEX_PARTS.items()}
    return parts[0].dtype if len(parts) == 1 else pairs[parts[0].dtype]


def axis_symbols(rank: int) -> list[Expr]:
    """Return the placeholders that stand for the subscripts in an array's formula."""
    return [Sym(f"?{axis}") for axis in range(rank)]


@node
class Array:
    """An array as the formula for one element, in terms of `axis_symbols`.

    `parts` holds that formula, or one each for the real and imaginary parts. An array that is
    `in_memory` is a view of a container. Any other is computed where it is used, so it must be
    materialized before anything else is stored. With a `mask` it stands for `array[mask]`, and the
    mask spans the axes from the first of `mask_axes` up to the second.
    """

    shape: tuple[Expr, ...]
    parts: tuple[Expr, ...]
    in_memory: bool = False
    mask: Expr | None = None
    # In NumPy this array might be a view of the named container, though here it is a copy.
    may_alias: str = ""
    is_read_only: bool = False
    mask_axes: tuple[int, int] = (0, 0)

    @staticmethod
    def whole(container: Container, is_complex: bool = False) -> Array:
        shape = container.shape[: len(container.shape) - is_complex]
        ends = [(ZERO,), (ONE,)] if is_complex else [()]
        return Array(
            shape, tuple(container.at(*axis_symbols(len(shape)), *end) for end in ends), True
        )

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> str:
        return dtype_of_parts(self.parts)

    @property
    def mask_key(self) -> tuple[Expr, int, tuple[int, int]] | None:
        """Two masked arrays line up element by element only if their keys are equal."""
        return None if self.mask is None else (self.mask, self.rank, self.mask_axes)

    @property
    def element(self) -> Numeric:
        return number_from(self.parts)

    @property
    def base(self) -> str:
        """The name of the container that an array in memory is a view of."""
        assert isinstance(self.parts[0], Load)
        return self.parts[0].array

    def reindexed(self, shape: Iterable[Expr], subscripts: Sequence[Expr]) -> Array:
        """Return an array of a new shape, whose formula is this one's at the `subscripts`."""
        table = {f"?{axis}": subscript for axis, subscript in enumerate(subscripts)}
        parts = tuple(substitute(part, table) for part in self.parts)
        return Array(
            tuple(shape),
            parts,
            self.in_memory,
            self.mask and substitute(self.mask, table),
            self.may_alias,
            self.is_read_only,
            self.mask_axes,
        )

    def with_parts(self, parts: Iterable[Expr]) -> Array:
        """Another formula over the same shape and mask."""
        return Array(self.shape, tuple(parts), mask=self.mask, mask_axes=self.mask_axes)

    def as_copy(self, may_share: bool = False) -> Array:
        """Treat the array as a copy. With `may_share`, NumPy might have made a view instead."""
        may_alias = (self.base if self.in_memory else self.may_alias) if may_share else ""
        return replace(self, in_memory=False, may_alias=may_alias)

    def at(self, subscripts: Sequence[Expr]) -> Array:
        return self.reindexed((), subscripts)


@node
class Static:
    """A Python object known while lifting: a module, a function, a dtype, None."""

    value: Any
    # NumPy's float64 dtype equals None, and "float64" too.
    kind: type = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", type(self.value))


@node
class SymbolicSequence:
    """What a `for` loop runs over: `item(n)` for each n from `start` up to `stop`."""

    start: Expr
    stop: Expr
    item: Callable[[Expr], Value]
    arrays: tuple[Value, ...] = ()
    # If the items are all combinations of those of other sequences: these, and what joins their items.
    factors: tuple[tuple[SymbolicSequence, ...], Callable[..., Value]] | None = None


@node
class SymbolicIterator:
    """An iterator, such as a `zip`. It can be consumed once, at the `loop_depth` that made it."""

    items: SymbolicSequence | tuple[Value, ...]
    loop_depth: int
    identity: object = field(default_factory=object)
    # The lists that its items come from, and whether each is read from its start.
    sources: tuple[tuple[Identity, bool], ...] = ()
    # The containers that were read for all its items at once.
    read_ahead: frozenset[str] = frozenset()


@node
class Slice:
    start: Value
    stop: Value
    step: Value


@node
class Method:
    """A bound method: a function together with its first argument."""

    function: Any
    owner: Value


@node
class Identity:
    """Tells one list, dict or object from another, since any of them can change in place.

    One that the call was given has the `source` name of its argument. One that the function made has
    the `origin` of its expression, and the `level` of loops and branches round that.
    """

    serial: int
    source: str = ""
    origin: Hashable = field(default=None, compare=False)
    level: tuple[tuple[Any, ...], int] = field(default=((), 0), compare=False)


# That of every list which belongs to a module or a closure. Such a list cannot be changed.
OUTSIDE = Identity(-1)


class ListValue(tuple["Value", ...]):
    """A list of a known length. It acts like a tuple, except as a subscript."""

    identity: Identity | None = None

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and self.identity == getattr(other, "identity", None)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class NamedValue(tuple["Value", ...]):
    """A named tuple of some `kind`."""

    kind: Any


def with_items(model: tuple[Value, ...], items: Iterable[Value]) -> tuple[Value, ...]:
    """A tuple, named tuple or list like the model."""
    made = type(model)(items)
    if type(model) is not tuple:
        vars(made).update(vars(model))
    return made


def plain_kind(model: tuple[Value, ...]) -> type[tuple[Value, ...]]:
    """What slicing or joining it gives."""
    return ListValue if isinstance(model, ListValue) else tuple


def named_tuple(kind: type, items: Iterable[Value]) -> NamedValue:
    made = NamedValue(items)
    made.kind = kind
    return made


@node
class Record:
    """A dict or an object, with its first `keys` and `items`. An argument's are fetched on demand."""

    kind: type
    identity: Identity
    keys: tuple[Hashable, ...] = ()
    items: tuple[Value, ...] = ()


@node
class Table:
    """A record array of some `rank`, as one array for each field. At rank 0 it is one record."""

    names: tuple[str, ...]
    columns: tuple[Array, ...]
    rank: int
    dtype: Any

    @property
    def is_whole(self) -> bool:
        """False if it has other fields too, such as text."""
        return len(self.names) == len(self.dtype.names)


@node
class StoredList:
    """A list whose length is not a constant. Its items are in memory.

    `item` is the item at the placeholder `#depth`, where `depth` counts the lists round it. It is None
    until the kind of the items is known. A list that can grow has a `capacity`.
    """

    length: Expr
    item: Value | None
    identity: Identity
    # For a list within a list: the lengths of all the lists below the outermost, down to its own.
    # None stands for rows that each have their own.
    row_lengths: tuple[Expr | None, ...] = ()
    capacity: Expr | None = None

    @property
    def depth(self) -> int:
        return len(self.row_lengths)


@node
class RandomStream:
    """A generator of random numbers. Library calls find it by the address of its `handle`."""

    kind: type
    handle: Array


@node
class Deferred:
    """A call, such as that behind an f-string, that only a library call can make for its argument."""

    module: str
    name: str
    arguments: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Closure:
    """A lambda or a nested function, with the frame that defined it."""

    definition: Any
    frame: Any
    defaults: dict[str, Value]


Value: TypeAlias = (
    "Numeric | Array | Static | SymbolicSequence | SymbolicIterator | Slice | Method | Record"
    " | Table | StoredList | RandomStream | Deferred | Closure | tuple[Value, ...]"
)
NONE = Static(None)


def describe(value: Value) -> str:
    match value:
        case Scalar():
            return "a number"
        case Complex():
            return "a complex number"
        case Array():
            return "an array"
        case Method():
            return "a method"
        case SymbolicIterator():
            return "an iterator"
        case Static(None):
            return "None"
        case Static(thing):
            return f"a {type(thing).__name__}"
        case Record(kind) | RandomStream(kind) | NamedValue(kind=kind):
            return f"a {kind.__name__}"
    return _DESCRIPTIONS.get(type(value), "a slice or range")


_DESCRIPTIONS = {
    tuple: "a tuple",
    ListValue: "a list",
    StoredList: "a list whose length is not a constant",
    Table: "a record array",
    Deferred: "a string that depends on the data",
    Closure: "a function",
}


def containers_in(value: Value) -> set[str]:
    """Return the names of the containers that a value reads when it is used."""
    match value:
        case Scalar() | Complex():
            return {load.array for part in parts_of(value) for load in loads(part)}
        case Array(_, parts, _, mask):
            return {load.array for part in (*parts, mask or ZERO) for load in loads(part)}
        case Method(_, owner) | SymbolicIterator(owner) | SymbolicSequence(arrays=owner):
            return containers_in(owner)
        case Record(items=inner) | Table(columns=inner) | Deferred(arguments=inner):
            return containers_in(inner)
        case StoredList(length, item):
            return containers_in((Scalar.typed(length), item or ()))
        case Slice(start, stop, step):
            return containers_in((start, stop, step))
        case tuple():
            return {name for item in value for name in containers_in(item)}
    return set()
