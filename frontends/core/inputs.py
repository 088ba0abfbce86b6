"""A program's inputs: its arguments, and the outside values that it reads, such as globals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from autotune.frontends.core.builder import Builder
from autotune.frontends.core.lessons import Restart
from autotune.frontends.core.libraries.calls import given_stream
from autotune.frontends.core.lists import Plan, new_list
from autotune.frontends.core.signature import (
    ArgumentType,
    ArrayType,
    Bound,
    Fixed,
    GeneratorType,
    ListType,
    Member,
    ObjectType,
    SameAs,
    ScalarType,
    SequenceType,
    StridedType,
    TableType,
    TupleType,
    Watch,
    extent_name,
    is_generator,
    is_global_generator,
    item_name,
    pitch_name,
)
from autotune.frontends.core.values import (
    OUTSIDE,
    Array,
    Complex,
    Identity,
    ListValue,
    NumberType,
    RandomStream,
    Record,
    Scalar,
    Slice,
    Static,
    StoredList,
    Table,
    Value,
    axis_symbols,
    named_tuple,
)
from autotune.ir.dtypes import ARGUMENT_DTYPES, COMPLEX_PARTS
from autotune.ir.errors import UnsupportedError, UsageError
from autotune.ir.expr import Const, Expr, Sym, cast, const, op
from autotune.ir.linear import SIZE_LIMIT, linear
from autotune.ir.nodes import Container, Storage


class Supplier(Protocol):
    """The arguments of the call that is being lifted, for what only the function's text can name."""

    sizes: dict[str, int]

    def member(self, member: Member) -> ArgumentType: ...
    def take(self, name: str, value: Any) -> ArgumentType: ...
    def scalars(self) -> dict[str, Any]: ...


class Inputs:
    def __init__(self, builder: Builder, supplier: Supplier | None = None) -> None:
        self.builder, self.supplier = builder, supplier
        self.arguments: list[Container] = []
        self.symbols: list[str] = []
        self.captured: dict[str, Any] = {}
        self.members: dict[Member, ArgumentType] = {}
        self.watches: list[Watch] = []
        self._values: dict[str, Value] = {}
        # The arguments that are only a part of their containers.
        self._parts: list[Array] = []
        self.new_items = {m: self._new_items(m) for m in builder.lessons.appended_to.values()}

    def _new_items(self, member: Member) -> StoredList:
        identity = Identity(-1, member.name, origin=member)
        self.builder.lessons.lists.setdefault(member, Plan(grows=True))
        self._values[member.name] = items = new_list(self.builder, identity, Const(0), None)
        return items

    def learn_append(self, identity: Identity) -> None:
        """If that list is a member of an argument, start again with a list for its new items."""
        for member in self.members:
            if member.name == identity.source and not member.is_appended_to:
                self.builder.lessons.appended_to[member.name] = member._replace(is_appended_to=True)
                raise Restart

    def argument(self, name: str, given: ArgumentType) -> Value:
        """Declare the program's next argument, and return its symbolic value."""
        self._values[name] = value = self._declared(name, given)
        return value

    def _declared(self, name: str, given: ArgumentType) -> Value:
        builder = self.builder
        match given:
            case Fixed(value):
                return Static(value)
            case SameAs(parameter):
                if parameter not in self._values:
                    raise builder.refuse(f"`{parameter}` holds itself", "Pass a plain list")
                return self._values[parameter]
            case ArrayType():
                return self._array(self.builder.claim(name), given)
            case StridedType():
                return self._strided(self.builder.claim(name), given)
            case ScalarType(dtype, weak, True):
                self.symbols.append(self.builder.claim(name))
                return Scalar(cast(Sym(name), dtype), frozenset([NumberType(dtype, weak)]))
            case ScalarType(dtype, weak) if dtype in COMPLEX_PARTS:
                pair = self._array(self.builder.claim(name), ArrayType(dtype, 0))
                return Complex(pair.parts[0], pair.parts[1], weak)
            case ScalarType(dtype, weak):
                self.arguments.append(Container(self.builder.claim(name), dtype))
                builder.assigned_once.add(name)
                return Scalar.typed(self.arguments[-1].at(), weak)
            case ObjectType(kind, keys):
                return Record(kind, builder.identity(source=name), keys)
            case ListType():
                return self._list(name, given)
            case TableType():
                return self._table(name, given)
            case GeneratorType(kind, state):
                return given_stream(builder, kind, self._array(self.builder.claim(name), state))
        assert isinstance(given, TupleType | SequenceType)
        items = [self.argument(item_name(name, n), item) for n, item in enumerate(given.items)]
        if isinstance(given, TupleType):
            return tuple(items)
        if given.kind is not list:
            return named_tuple(given.kind, items)
        made = ListValue(items)
        made.identity = builder.identity(source=name)
        return made

    def _list(self, name: str, given: ListType) -> Value:
        array = self._array(self.builder.claim(name), given.array)
        places = [Sym(f"#{depth}") for depth in range(given.depth)]
        types = frozenset(NumberType(number.dtype, number.weak) for number in given.numbers)
        free = axis_symbols(array.rank - given.depth)
        item: Value = array.reindexed(array.shape[given.depth :], [*places, *free])
        if given.width:
            cells = (array.at([*places, Const(n)]).parts[0] for n in range(given.width))
            item = tuple(Scalar(cell, types) for cell in cells)
        elif types:
            item = Scalar(array.at(places).parts[0], types)
        identity = self.builder.identity(source=name)
        for depth in reversed(range(given.depth)):
            item = StoredList(array.shape[depth], item, identity, array.shape[1 : depth + 1])
        return item

    def _table(self, name: str, given: TableType) -> Table:
        packed = given.packed and self._array(self.builder.claim(name), given.packed)
        columns = []
        for field, place in given.fields:
            if isinstance(place, ArrayType):
                columns.append(
                    self._array(self.builder.claim(Member(name, field, True).name), place)
                )
                continue
            assert packed
            (start, shape), axes = place, axis_symbols(given.rank + len(place[1]))
            offset: Expr = Const(0)
            for axis, extent in zip(axes[given.rank :], shape, strict=True):
                offset = op("add", op("mul", offset, extent), axis)
            subscripts = [*axes[: given.rank], self.builder.simplify(op("add", offset, start))]
            columns.append(packed.reindexed([*packed.shape[:-1], *map(Const, shape)], subscripts))
        return Table(
            tuple(field for field, _ in given.fields), tuple(columns), given.rank, given.dtype
        )

    def member(self, member: Member) -> Value | Bound:
        """An attribute or item of an argument, as the call gave it."""
        assert self.supplier
        member = self.builder.lessons.appended_to.get(member.name, member)
        if member not in self.members:
            self.members[member] = given = self._supplied(partial(self.supplier.member, member))
            if not isinstance(given, Bound) and not member.is_appended_to:
                self.argument(member.name, given)
        given = self.members[member]
        return given if isinstance(given, Bound) else self._values[member.name]

    def _supplied(self, take: Callable[[], ArgumentType]) -> ArgumentType:
        assert self.supplier
        try:
            given = take()
        except UsageError as error:
            raise UnsupportedError(f"{self.builder.site}: {error}.") from None
        sizes = self.builder.assumptions.sizes
        sizes.update(self.supplier.sizes | sizes)
        self.builder.scalars = self.supplier.scalars()
        return given

    def value_of(self, argument: str) -> Value:
        return self._values[argument]

    def source_of(self, value: Value) -> str:
        """The name of the argument that the value is, if it is one."""
        if isinstance(value, Record | ListValue | StoredList) and value.identity:
            return "" if getattr(value, "depth", 0) else value.identity.source
        is_whole = isinstance(value, Table | RandomStream) or value in self._parts
        return next((name for name, v in self._values.items() if is_whole and v == value), "")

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
        return Array.whole(container, bool(part))

    def _strided(self, name: str, given: StridedType) -> Array:
        builder, own = self.builder, self._array(name, given.array)
        extents, free = list[Expr](), axis_symbols(own.rank)
        for position, (axis, has_gap) in enumerate(zip(given.axes, given.gaps, strict=True)):
            extents.append(length := Const(1) if axis is None else own.shape[axis])
            if has_gap:
                self.symbols.append(pitch := pitch_name(name, position))
                builder.ranges[pitch], extents[-1] = (0, SIZE_LIMIT), Sym(pitch)
                builder.assumptions.assume(linear(Sym(pitch)) - linear(length))
        whole = replace(self.arguments[-1], shape=tuple(extents))
        self.arguments[-1] = builder.containers[name] = whole
        cell = whole.at(*(Const(0) if axis is None else free[axis] for axis in given.axes))
        self._parts.append(replace(own, parts=(cell,)))
        return self._parts[-1]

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
            case tuple():
                items = [self.constant(name, item) for item in value]
                return (
                    named_tuple(type(value), items) if hasattr(value, "_fields") else tuple(items)
                )
            case slice():
                return Slice(
                    *(self.constant(name, x) for x in (value.start, value.stop, value.step))
                )
            case list():
                self.watches.append(Watch(value.__len__, len(value)))
                reads = (partial(value.__getitem__, n) for n in range(len(value)))
                made = ListValue(self.watched(name, read) for read in reads)
                made.identity = OUTSIDE
                return made
            case np.ndarray():
                return self._capture(name, value)
        is_own_generator = is_generator(value) and not is_global_generator(value)
        return self._capture(name, value) if is_own_generator else Static(value)

    def _capture(self, name: str, array: Any) -> Value:
        for known, other in self.captured.items():
            if other is array:
                return self._values[known]
        unique = self.builder.name(name, permanent=True)
        self.captured[unique] = array
        if is_generator(array):
            assert self.supplier
            given = self._supplied(partial(self.supplier.take, unique, array))
            if isinstance(given, SameAs):
                return self.argument(unique, given)
            assert isinstance(given, GeneratorType)
            state = self._array(unique, given.state)
            self._values[unique] = given_stream(self.builder, given.generator, state)
            return self._values[unique]
        self.depend_on(getattr, array, "dtype")
        self.depend_on(getattr, array, "ndim")
        for axis, extent in enumerate(array.shape):
            self.builder.assumptions.sizes[extent_name(unique, axis)] = extent
        kind = ArrayType(array.dtype.name, array.ndim, False, array.flags.c_contiguous)
        self._values[unique] = self._array(unique, kind)
        return self._values[unique]


def _same_place(first: Any, second: Any) -> bool:
    def place(read: Any) -> list[object]:
        parts = (getattr(read.func, "__self__", None), read.func.__name__, *read.args)
        return [part if isinstance(part, str | int) else (id(part),) for part in parts]

    return isinstance(second, partial) and place(first) == place(second)
