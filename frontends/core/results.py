"""The last step of every front end: from the returned value to a finished `Lifted` program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from autotune.frontends.core.arrays.capacities import upper_bound
from autotune.frontends.core.arrays.memory import as_array, fill, list_length
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.inputs import Inputs
from autotune.frontends.core.lists import settle_capacities
from autotune.frontends.core.signature import (
    Fixed,
    Given,
    Lifted,
    Listed,
    Made,
    Member,
    Returned,
    ReturnShape,
    Trimmed,
    WithStores,
)
from autotune.frontends.core.values import (
    OUTSIDE,
    Array,
    Complex,
    Identity,
    ListValue,
    NamedValue,
    Record,
    Scalar,
    Static,
    StoredList,
    Table,
    Value,
    axis_symbols,
    describe,
)
from autotune.ir.expr import Const, Expr, Load
from autotune.ir.simplify import substitute


def finish(
    inputs: Inputs, name: str, value: Value, stores: Mapping[Member, Value] | None = None
) -> Lifted:
    """Make a program of everything that has been emitted so far. The program returns `value`."""
    builder = inputs.builder
    results = _Results(builder, inputs)
    returns = results.shape(value)
    if stores:
        returns = WithStores(returns, tuple(stores), tuple(map(results.shape, stores.values())))
    settle_capacities(builder)
    program = builder.program(name, inputs.arguments, inputs.symbols, results.names)
    return Lifted(
        program,
        returns,
        inputs.captured,
        tuple(inputs.watches),
        tuple(builder.assumptions.conditions),
        members=inputs.members,
        derived={name: recipe for recipe, name in builder.lessons.size_names.items()},
    )


class _Results:
    """Returns whole arrays as they are, and copies numbers and views into new containers."""

    def __init__(self, builder: Builder, inputs: Inputs) -> None:
        self.builder, self.inputs = builder, inputs
        self.names: dict[str, None] = {}
        self._made: dict[Identity, ReturnShape] = {}

    def shape(self, value: Value) -> ReturnShape:
        identity = getattr(value, "identity", None)
        if (
            not isinstance(identity, Identity)
            or identity == OUTSIDE
            or getattr(value, "depth", False)
        ):
            return self._shape(value)
        if identity not in self._made:
            self._made[identity] = self._shape(value)
        return self._made[identity]

    def _shape(self, value: Value) -> ReturnShape:
        match value:
            case Static(thing):
                return Fixed(thing)
            case Scalar() | Complex():
                return self._array(as_array(self.builder, value))._replace(
                    weak=value.weak, scalar=True
                )
            case _ if source := self.inputs.source_of(value):
                return Given(source)
            case Array():
                return self._trimmed(as_array(self.builder, value))
            case StoredList():
                return self._listed(value, {})
            case Table(names, columns, _, dtype) if value.is_whole:
                return Made(dtype, names, tuple(map(self.shape, columns)))
            case Record(kind, _, keys, items):
                return Made(kind, keys, tuple(map(self.shape, items)))
            case ListValue() | NamedValue():
                return Made(getattr(value, "kind", list), (), tuple(map(self.shape, value)))
            case tuple():
                return tuple(map(self.shape, value))
        raise self.builder.refuse(f"cannot return {describe(value)}", "Return numbers and arrays")

    def _number(self, expr: Expr) -> Returned:
        return self._array(Array((), (expr,)))._replace(weak=True, scalar=True)

    def _trimmed(self, array: Array) -> Returned | Trimmed:
        builder = self.builder
        of_list = array.in_memory and array.base in builder.from_lists
        if all(map(builder.assumptions.knows, array.shape)) and not of_list:
            return self._array(array)
        return Trimmed(self._array(array), tuple(map(self._number, array.shape)), of_list)

    def _array(self, array: Array, may_be_longer: bool = False) -> Returned:
        builder, is_complex = self.builder, len(array.parts) == 2
        container = builder.containers[array.base] if array.in_memory else None
        may_be_longer |= not all(map(builder.assumptions.knows, array.shape))
        whole = container and Array.whole(container, is_complex)
        if whole and may_be_longer and whole.rank == array.rank and container in builder.locals:
            whole = replace(whole, shape=array.shape)
        if container is None or array != whole:
            shape = (*(upper_bound(builder, n) for n in array.shape), *[Const(2)] * is_complex)
            container = builder.declare("returned", array.parts[0].dtype, shape)
            fill(builder, Array.whole(container, is_complex), array)
        if container in builder.locals:
            self.names[container.name] = None
        return Returned(container.name, scalar=False, is_complex=is_complex)

    def _listed(self, value: Value | None, lengths: dict[str, Expr]) -> ReturnShape:
        """Each array or number in the items comes back as one array, with an axis for each list."""
        if isinstance(value, StoredList):
            length = Scalar.typed(value.length, weak=True)
            most = value.capacity if lengths else None
            extent = most or list_length(self.builder, value)
            item = self._listed(value.item, {**lengths, f"#{value.depth}": extent})
            return Listed(self._column(length, lengths), item)
        if isinstance(value, tuple):
            items = tuple(self._listed(item, lengths) for item in value)
            return Made(getattr(value, "kind", tuple), (), items)
        return self._column(value or Scalar.of(0), lengths)

    def _column(self, value: Value, lengths: dict[str, Expr]) -> Returned:
        item = as_array(self.builder, value)
        free = axis_symbols(len(lengths) + item.rank)
        axes = dict(zip(lengths, free, strict=False))
        parts = tuple(substitute(part, axes) for part in item.at(free[len(lengths) :]).parts)
        array = Array(
            (*lengths.values(), *item.shape), parts, isinstance(parts[0], Load) and bool(lengths)
        )
        returned = self._array(array, may_be_longer=True)
        return returned._replace(weak=isinstance(value, Scalar | Complex) and value.weak)
