"""Arrays and pointers. A pointer is a place in one known array."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from autotune.frontends.c.arithmetic import number
from autotune.frontends.c.rows import Product, expanded, row_shape, split
from autotune.frontends.core.arrays.capacities import upper_bound
from autotune.frontends.core.arrays.memory import fill
from autotune.frontends.core.arrays.shapes import element_count, larger, shape_from
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import index
from autotune.frontends.core.inputs import Inputs
from autotune.frontends.core.values import NONE, Array, Scalar, Static, Value
from autotune.ir.dtypes import INDEX, integer_range
from autotune.ir.expr import (
    FALSE,
    OUT_OF_RANGE,
    TRUE,
    ZERO,
    Const,
    Expr,
    Load,
    Site,
    cast,
    const,
    op,
)
from autotune.ir.nodes import Container

_NULL = "the pointer is NULL"


class CBuilder(Builder):
    """Declares flat arrays with rows if it has `strides` for them, or collects their subscripts."""

    def __init__(
        self,
        site: Site,
        sizes: Mapping[str, int],
        strides: Mapping[str, Sequence[Product]],
        strict_fp: bool,
        plans: Mapping[str, RowPlan] | None = None,
    ) -> None:
        super().__init__(site, sizes, strict_fp)
        self.inputs = Inputs(self)
        self.strides = strides
        self.flat_subscripts: dict[str, list[Expr]] = defaultdict(list)
        self.plans = plans or {}
        # For each table of pointers, the array that they point into.
        self.targets: dict[str, Pointer] = {}
        # The arrays that each load and each store so far has touched.
        self.loaded: list[str] = []
        self.stored: list[str] = []


class WrongRowShape(Exception):
    """The flat array with this key does not have the rows that its subscripts suggested."""


@dataclass(frozen=True)
class RowPlan:
    """What earlier attempts at lifting have shown of an array of pointers."""

    # By axis, the lengths of the rows that are allocated.
    lengths: Mapping[int, Expr] = field(default_factory=dict)
    # If the pointers are assigned, how many subscripts each has.
    table_width: int = 0


@dataclass(frozen=True)
class Rows:
    """An array of pointers. `marks` say, by axis, which rows have been allocated."""

    name: str
    is_given: bool
    table: Container | None
    marks: tuple[tuple[int, Container], ...]


@dataclass(frozen=True)
class Pointer:
    """Pointer arithmetic changes the last subscript. `key` identifies an array declared as flat.

    An array of structs has no container. It is one array for each of its `members`.
    """

    container: Container | None
    subscripts: tuple[Expr, ...] = (ZERO,)
    key: str = ""
    members: tuple[tuple[str, Pointer], ...] = ()
    rows: Rows | None = None
    # False where it is NULL. A pointer that is surely NULL is `NONE` instead.
    is_set: Expr = TRUE
    # How many loops enclose the declaration of its array.
    depth: int = field(default=0, compare=False)
    # Whether its array is that of one member of some structs.
    is_member: bool = False
    # If a loop advances it, its subscript stays a sum that shows the steps, and can leave its row.
    walks: bool = field(default=False, compare=False)

    @property
    def start(self) -> Pointer:
        return replace(self, subscripts=(ZERO,) * len(self.subscripts), is_set=TRUE)

    @property
    def containers(self) -> list[Container]:
        inner = [container for _, part in self.members for container in part.containers]
        return [self.container] if self.container else inner

    @property
    def has_adjacent_rows(self) -> bool:
        """Whether the caller of the C function has one row right after the other."""
        return bool(self.container) and not self.is_member and not self.rows

    def at(self, last: Expr) -> Value:
        return Static(replace(self, subscripts=(*self.subscripts[:-1], last)))


def pointer_in(value: Value | None) -> Pointer | None:
    return value.value if isinstance(value, Static) and isinstance(value.value, Pointer) else None


def _pointer(builder: Builder, value: Value) -> Pointer:
    if not (pointer := pointer_in(value)):
        raise builder.refuse("this pointer points at no array", "Give it one first")
    return pointer


def is_set(builder: Builder, value: Value) -> Scalar:
    condition = FALSE if value == NONE else _pointer(builder, value).is_set
    return (
        Scalar.of(bool(condition.value))
        if isinstance(condition, Const)
        else Scalar.typed(condition)
    )


def moved(builder: Builder, value: Value, distance: Value) -> Value:
    if value == NONE:
        return NONE
    pointer, step = _pointer(builder, value), index(builder, distance)
    if pointer.walks:
        step = builder.snapshot("offset", step)
        return pointer.at(builder.simplify(op("add", pointer.subscripts[-1], step)))
    return pointer.at(builder.snapshot("offset", op("add", pointer.subscripts[-1], step)))


def row(builder: Builder, value: Value, position: Value) -> Value:
    if not (pointer := pointer_in(moved(builder, value, position))):
        return NONE
    return Static(replace(pointer, subscripts=(*pointer.subscripts, ZERO)))


def flattened(rank: int, builder: Builder, value: Value) -> Value:
    """From a pointer to rows of this rank, one to their first element that can go through all."""
    for _ in range(rank):
        value = row(builder, value, Scalar.of(0))
    return Static(replace(pointer, walks=True)) if (pointer := pointer_in(value)) else NONE


def gathered(names: Sequence[str], builder: Builder, *arrays: Value) -> Value:
    """An array of structs, from the arrays of its members."""
    if NONE in arrays:
        return NONE
    members = tuple(zip(names, (_pointer(builder, array) for array in arrays), strict=True))
    return Static(Pointer(None, members=members, depth=builder.loop_depth))


def member(name: str, builder: Builder, value: Value) -> Value:
    if value == NONE:
        return NONE
    whole = _pointer(builder, value)
    part = dict(whole.members)[name]
    return Static(
        replace(whole, container=part.container, key=part.key, members=part.members, is_member=True)
    )


def positions(builder: Builder, *values: Value) -> list[Scalar]:
    """Where pointers into one array are, so that they can be compared or subtracted."""
    first, second = (_pointer(builder, value) for value in values)
    rows = zip(first.subscripts[:-1], second.subscripts[:-1], strict=False)
    is_same = first.containers and first.start == second.start
    in_one_row = is_same and all(builder.decide(op("eq", *pair)) for pair in rows)
    if not in_one_row and not (is_same and first.has_adjacent_rows):
        raise builder.refuse(
            "these pointers are not sure to be in the same array", "Compare subscripts"
        )
    builder.require(op("and", first.is_set, second.is_set), _NULL)

    def position(pointer: Pointer) -> Scalar:
        total, *inner = pointer.subscripts[-1:] if in_one_row else pointer.subscripts
        for subscript, extent in zip(inner, pointer.containers[0].shape[1:], strict=False):
            total = op("add", op("mul", total, extent), subscript)
        return Scalar.typed(builder.simplify(total))

    return [position(first), position(second)]


def argument_number(names: Sequence[str], builder: Builder, value: Value) -> Scalar:
    """Which of the named arguments a pointer is, or -1 for NULL."""
    if value == NONE:
        return Scalar.of(-1)
    pointer = _pointer(builder, value)
    if not pointer.container or pointer.container.name not in names or pointer != pointer.start:
        raise builder.refuse(
            "a pointer that outlives the call must end at the start of an array that was passed",
            "Work with a local copy of the pointer, and allocate in the caller",
        )
    return Scalar.of(names.index(pointer.container.name))


def _is_within(builder: Builder, subscript: Expr, extent: Expr) -> bool | None:
    return builder.decide(op("and", op("le", 0, subscript), op("lt", subscript, extent)))


def _carried(builder: Builder, subscripts: list[Expr], shape: Sequence[Expr]) -> list[Expr]:
    """Go on in the next row where a subscript may be past the end of its own."""
    for axis in range(len(subscripts) - 1, 0, -1):
        position, extent = subscripts[axis], shape[axis]
        if _is_within(builder, position, extent):
            continue
        terms = expanded(extent)
        rows, rest = split(position, terms) if len(terms) == 1 else (ZERO, position)
        if not _is_within(builder, rest, extent):
            length = builder.assumptions.value(extent)
            rows, rest = op("floordiv", position, length), op("mod", position, length)
        subscripts[axis - 1] = builder.simplify(op("add", subscripts[axis - 1], rows))
        subscripts[axis] = builder.simplify(rest)
    return subscripts


def _element(builder: CBuilder, value: Value, position: Value) -> Load:
    pointer = _pointer(builder, value)
    assert pointer.container
    builder.require(pointer.is_set, _NULL)
    *subscripts, last = pointer.subscripts
    subscripts.append(builder.simplify(op("add", last, index(builder, position))))
    shape = pointer.container.shape
    if pointer.walks and pointer.has_adjacent_rows:
        subscripts = _carried(builder, subscripts, shape)
    if pointer.key in builder.strides:
        subscripts = split(subscripts[0], builder.strides[pointer.key])
        for inner, extent in zip(subscripts[1:], shape[1:], strict=True):
            if not _is_within(builder, inner, extent):
                raise WrongRowShape(pointer.key)
    elif pointer.key:
        builder.flat_subscripts[pointer.key] += subscripts
    most = integer_range(INDEX)[1]
    return pointer.container.at(
        *(
            builder.check(
                "index",
                (builder.check_range("within", e, 0, most, OUT_OF_RANGE), extent),
                OUT_OF_RANGE,
            )
            for e, extent in zip(subscripts, shape, strict=True)
        )
    )


def load(builder: CBuilder, pointer: Value, position: Value) -> Scalar:
    if pointer == NONE:
        builder.require(FALSE, _NULL)
        return Scalar.of(0)
    cell = _element(builder, pointer, position)
    builder.loaded.append(cell.array)
    return Scalar.typed(cell)


def store(builder: CBuilder, pointer: Value, position: Value, value: Scalar) -> Value:
    if pointer == NONE:
        builder.require(FALSE, _NULL)
        return NONE
    cell = _element(builder, pointer, position)
    builder.stored.append(cell.array)
    builder.assign(cell, cast(value.expr, cell.dtype))
    return NONE


def declare(key: str, dtype: str, builder: CBuilder, *extents: Value) -> Value:
    """Declare a local array. If its length varies, allocate the largest that it can have."""
    shape = [upper_bound(builder, larger(builder, e, ZERO)) for e in shape_from(builder, extents)]
    name, key = key.partition("'")[0], key if len(shape) == 1 else ""
    if key in builder.strides:
        inner = row_shape(builder.strides[key])
        length = builder.assumptions.value(element_count(builder, inner))
        rows, rest = divmod(builder.assumptions.value(shape[0]), length)
        if rest:
            raise WrongRowShape(key)
        shape = [Const(rows), *inner]
    container = builder.declare(name, dtype, tuple(shape))
    return Static(Pointer(container, key=key, depth=builder.loop_depth))


def initialise(builder: CBuilder, array: Value, *places_and_values: Value) -> Value:
    """Store the values of an initialiser list. Elements without one are zero."""
    for container in _pointer(builder, array).containers:
        fill(builder, Array.whole(container), Array((), (const(0, container.dtype),)))
    for place, value in zip(places_and_values[::2], places_and_values[1::2], strict=True):
        assert isinstance(place, tuple) and isinstance(value, Scalar)
        line: Value = array
        for position in place[:-1]:
            line = row(builder, line, position)
        store(builder, line, place[-1], value)
    return NONE


def elements_in(builder: Builder, size: Value, element_size: Value) -> Value:
    """Convert a size in bytes to a number of elements."""
    size_in_bytes, each = index(builder, size), index(builder, element_size)
    rest = builder.simplify(op("mod", size_in_bytes, each))
    builder.require(op("eq", rest, 0), "this is not a whole number of elements")
    return number(builder, op("floordiv", size_in_bytes, each))


def with_rows_of(builder: Builder, value: Value, *lengths: Value) -> Value:
    """Require a pointer's type to have its array's row lengths, which subscripts rely on."""
    if value == NONE:
        return NONE
    pointer = _pointer(builder, value)
    for container in pointer.containers:
        own = container.shape[len(pointer.subscripts) :]
        for length, extent in zip(lengths, own, strict=False):
            if length != NONE and not builder.decide(op("eq", index(builder, length), extent)):
                raise builder.refuse(
                    "this pointer's rows differ from its array's", "Declare them alike"
                )
    return value
