"""Lifts a C function to a program, given the types and sizes of its arguments."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from autotune.frontends.c import tables
from autotune.frontends.c.frames import CFrame
from autotune.frontends.c.pointers import CBuilder, Pointer, RowPlan, WrongRowShape
from autotune.frontends.c.rows import Product, row_shape, strides_of
from autotune.frontends.c.signature import Function, Parameter
from autotune.frontends.core.conversions import index, scalar
from autotune.frontends.core.results import finish
from autotune.frontends.core.signature import (
    ArgumentType,
    ArrayType,
    Lifted,
    ScalarType,
    extent_name,
)
from autotune.frontends.core.values import NONE, Scalar, Static, Value
from autotune.ir.dtypes import UNSIGNED
from autotune.ir.errors import UsageError
from autotune.ir.expr import Expr, Sym, cast, op, symbols
from autotune.ir.linear import SIZE_LIMIT
from autotune.ir.nodes import Container, Storage
from autotune.ir.simplify import evaluate


def lift(
    function: Function,
    types: Mapping[str, ArgumentType],
    sizes: Mapping[str, int],
    lengths: Mapping[str, int | None],
    strict_fp: bool,
) -> Lifted:
    """`lengths` has each array's number of elements, or None if it is as long as is needed."""
    plans: dict[str, RowPlan] = {}

    def attempt(strides: Mapping[str, Sequence[Product]]) -> tuple[Lifted, CBuilder]:
        while True:
            builder = CBuilder(function.site, sizes, strides, strict_fp, plans)
            try:
                return _Lifting(function, builder, types, lengths).run(), builder
            except tables.BetterPlan as found:
                plans.update([found.args])

    # Lift once to collect the subscripts of flat arrays. Then try the row lengths that those
    # suggest, and drop each one that fails.
    flat, builder = attempt({})
    found = {key: strides_of(seen, sizes) for key, seen in builder.flat_subscripts.items()}
    strides = {key: chain for key, chain in found.items() if chain}
    while strides:
        try:
            return attempt(strides)[0]
        except WrongRowShape as refused:
            (key,) = refused.args
            strides[key].pop()
            strides = {key: chain for key, chain in strides.items() if chain}
    return flat


class _Lifting:
    def __init__(
        self,
        function: Function,
        builder: CBuilder,
        types: Mapping[str, ArgumentType],
        lengths: Mapping[str, int | None],
    ) -> None:
        self.builder = builder
        self.types = types
        self.lengths = lengths
        self.function = function
        self.frame = CFrame(function.sites, builder, function.lasting)
        self.row_shapes: dict[str, tuple[Expr, ...]] = {}
        self.declared_rows: dict[str, Expr] = {}

    def run(self) -> Lifted:
        function, inputs = self.function, self.builder.inputs
        for parameter in function.parameters:
            value = self._array(parameter) if parameter.extents else self._number(parameter)
            self.frame.variables[parameter.variable.name] = value
        given = self.frame.variables
        value = self.frame.run(function.body, given)
        for argument in given.values():
            tables.settle(self.builder, argument)
        result: Value = NONE
        if function.result.is_number and value != NONE:
            result = self._returned(value, function.result.dtype)
        elif isinstance(value, tuple):
            result = tuple(map(self._returned, value, function.result_members))
        lifted = finish(inputs, function.name, result)
        return replace(lifted, row_shapes=self.row_shapes, declared_rows=self.declared_rows)

    def _returned(self, value: Value, dtype: str) -> Scalar:
        """The caller gets a Python number, not a NumPy scalar."""
        return Scalar.typed(cast(scalar(self.builder, value).expr, dtype), weak=True)

    def _open_extent(self, name: str, axis: int) -> Expr:
        """The rows behind a pointer to pointers are as long as the caller's array has them."""
        extent = extent_name(name, axis)
        self.builder.ranges[extent] = (0, SIZE_LIMIT)
        self.builder.inputs.symbols.append(extent)
        return Sym(extent)

    def _number(self, parameter: Parameter) -> Value:
        given = self.types[parameter.name]
        value = self.builder.inputs.argument(parameter.name, given)
        if not isinstance(given, ScalarType) or not given.symbolic:
            return value
        if given.dtype in UNSIGNED:
            self.builder.ranges[parameter.name] = (0, SIZE_LIMIT)
        return Scalar.typed(Sym(parameter.name))

    def _array(self, parameter: Parameter) -> Value:
        builder, name, given = self.builder, parameter.name, self.types[parameter.name]
        if not isinstance(given, ArrayType):
            return NONE
        inner = tuple(
            index(builder, self.frame.value(extent)) if extent else self._open_extent(name, axis)
            for axis, extent in enumerate(parameter.extents[1:], start=1)
        )
        key = "" if inner else parameter.variable.name
        inner = inner or row_shape(builder.strides.get(key, []))
        sizes = [Sym(size) for extent in inner for size in sorted(symbols(extent))]
        if not all(map(builder.assumptions.knows, inner)) or not all(
            builder.decide(op("le", 0, size)) for size in (*sizes, *inner)
        ):
            raise builder.refuse(f"the rows of `{name}` have no valid length", "Check the sizes")
        shape = [evaluate(extent, builder.assumptions.sizes) for extent in inner]
        rows = rows_in(self.lengths[name], shape)
        if rows is None and key:
            raise WrongRowShape(key)
        if rows is None:
            raise UsageError(
                f"`{name}` has {self.lengths[name]} elements, which do not make rows of "
                f"{' x '.join(map(str, shape))} as {builder.site} declares"
            )
        first = extent_name(name, 0)
        builder.assumptions.sizes[first], builder.ranges[first] = rows, (0, SIZE_LIMIT)
        storage = Storage.DEVICE if given.on_device else Storage.HOST
        container = Container(builder.claim(name), given.dtype, (Sym(first), *inner), storage)
        builder.inputs.symbols.append(first)
        builder.inputs.arguments.append(container)
        self.row_shapes[name] = inner
        if declared := parameter.extents[0]:
            count = index(builder, self.frame.value(declared))
            cells = max(math.prod(shape), 1) if key else 1
            if builder.assumptions.knows(count):
                self.declared_rows[name] = op("floordiv", op("add", count, cells - 1), cells)
        if parameter.open_extents and not parameter.origin.steps_in_array:
            return tables.with_rows(builder, parameter.variable.name, Pointer(container), True)
        return Static(Pointer(container, key=key))


def rows_in(length: int | None, row: Sequence[int]) -> int | None:
    """Return how many rows `length` elements make, or None if they do not make whole rows."""
    if length is None or not (cells := math.prod(row)):
        return None if length else SIZE_LIMIT
    return None if length % cells else length // cells
