"""Arrays and pointers. A pointer is a place in one known array."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from autotune.frontends.c.arithmetic import number
from autotune.frontends.c.rows import Product, row_shape, split
from autotune.frontends.core.arrays.capacities import upper_bound
from autotune.frontends.core.arrays.memory import fill
from autotune.frontends.core.arrays.shapes import element_count, larger, shape_from
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import index
from autotune.frontends.core.inputs import Inputs
from autotune.frontends.core.values import NONE, Array, Scalar, Static, Value
from autotune.ir.dtypes import INDEX, integer_range, itemsize
from autotune.ir.expr import OUT_OF_RANGE, ZERO, Const, Expr, Load, Site, cast, const, op
from autotune.ir.nodes import Container


class CBuilder(Builder):
    """Declares flat arrays with rows if it has `strides` for them, or collects their subscripts."""

    def __init__(
        self,
        site: Site,
        sizes: Mapping[str, int],
        strides: Mapping[str, Sequence[Product]],
        strict_fp: bool,
    ) -> None:
        super().__init__(site, sizes, strict_fp)
        self.inputs = Inputs(self)
        self.strides = strides
        self.flat_subscripts: dict[str, list[Expr]] = defaultdict(list)


class WrongRowShape(Exception):
    """The flat array with this key does not have the rows that its subscripts suggested."""


@dataclass(frozen=True)
class Pointer:
    """Pointer arithmetic changes the last subscript. `key` identifies an array declared as flat."""

    container: Container
    subscripts: tuple[Expr, ...] = (ZERO,)
    key: str = ""


def _pointer(builder: Builder, value: Value) -> Pointer:
    if not isinstance(value, Static) or not isinstance(value.value, Pointer):
        raise builder.refuse("this pointer points at no array", "Give it one first")
    return value.value


def moved(builder: Builder, value: Value, distance: Value) -> Value:
    pointer = _pointer(builder, value)
    last = builder.snapshot("offset", op("add", pointer.subscripts[-1], index(builder, distance)))
    return Static(replace(pointer, subscripts=(*pointer.subscripts[:-1], last)))


def row(builder: Builder, value: Value, position: Value) -> Value:
    pointer = _pointer(builder, moved(builder, value, position))
    return Static(replace(pointer, subscripts=(*pointer.subscripts, ZERO)))


def _element(builder: CBuilder, value: Value, position: Value) -> Load:
    pointer = _pointer(builder, value)
    *subscripts, last = pointer.subscripts
    subscripts.append(builder.simplify(op("add", last, index(builder, position))))
    shape = pointer.container.shape
    if pointer.key in builder.strides:
        subscripts = split(subscripts[0], builder.strides[pointer.key])
        for inner, extent in zip(subscripts[1:], shape[1:], strict=True):
            if not builder.decide(op("and", op("le", 0, inner), op("lt", inner, extent))):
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
    return Scalar.typed(_element(builder, pointer, position))


def store(builder: CBuilder, pointer: Value, position: Value, value: Scalar) -> Value:
    cell = _element(builder, pointer, position)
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
    return Static(Pointer(builder.declare(name, dtype, tuple(shape)), key=key))


def initialise(builder: CBuilder, array: Value, *places_and_values: Value) -> Value:
    """Store the values of an initialiser list. Elements without one are zero."""
    pointer = _pointer(builder, array)
    container = pointer.container
    fill(builder, Array.whole(container), Array((), (const(0, container.dtype),)))
    for place, value in zip(places_and_values[::2], places_and_values[1::2], strict=True):
        assert isinstance(place, tuple) and isinstance(value, Scalar)
        line: Value = array
        for position in place[:-1]:
            line = row(builder, line, position)
        store(builder, line, place[-1], value)
    return NONE


def elements_in(dtype: str, builder: Builder, size: Value) -> Value:
    """Convert a size in bytes to a number of elements."""
    size_in_bytes = index(builder, size)
    rest = builder.simplify(op("mod", size_in_bytes, itemsize(dtype)))
    builder.require(op("eq", rest, 0), "this is not a whole number of elements")
    return number(builder, op("floordiv", size_in_bytes, itemsize(dtype)))


def with_rows_of(builder: Builder, value: Value, *lengths: Value) -> Value:
    """Require a pointer's type to have its array's row lengths, which subscripts rely on."""
    pointer = _pointer(builder, value)
    own = pointer.container.shape[len(pointer.subscripts) :]
    for length, extent in zip(lengths, own, strict=False):
        if not builder.decide(op("eq", index(builder, length), extent)):
            raise builder.refuse(
                "this pointer's rows differ from its array's", "Declare them alike"
            )
    return value
