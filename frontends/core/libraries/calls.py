"""Emits library calls: arguments go into memory, and results come back in new containers."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.frontends.core.arrays.capacities import measured, upper_bound, with_room
from autotune.frontends.core.arrays.memory import allocate, as_array, copied
from autotune.frontends.core.arrays.shapes import element_count, larger
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import dtype_named
from autotune.frontends.core.derived import computed
from autotune.frontends.core.libraries.probes import (
    Found,
    Group,
    Leaf,
    Probe,
    ProbedExtent,
    ProbeFailed,
)
from autotune.frontends.core.values import (
    NONE,
    Array,
    Complex,
    Deferred,
    ListValue,
    RandomStream,
    Record,
    Scalar,
    Static,
    StoredList,
    SymbolicSequence,
    Value,
    describe,
    named_tuple,
)
from autotune.ir.dtypes import ARGUMENT_DTYPES, BOOL, COMPLEX_PARTS, FLOATS, INDEX
from autotune.ir.expr import ZERO, Const, Expr, Load, cast, const, fold, op
from autotune.ir.libraries import METHOD, Applied, LibraryFunction, Operand
from autotune.ir.nodes import Assign, LibraryCall, Statement
from autotune.ir.simplify import evaluate

_RUNTIME = "autotune.targets.library_calls"
_HANDLE = (Const(8),)
# Lengths and integers that vary are tried at two values, to see which of the results' follow them.
_TRIED = 8, 13


def _token(builder: Builder) -> Load:
    """The subscript of every operand. It is read from memory, so analyses assume any element."""
    if "token" not in builder.made_once:
        builder.made_once["token"] = token = builder.declare_lasting("any", INDEX).at()
        builder.prologue.insert(0, Assign(token, ZERO))
    found: Load = builder.made_once["token"]
    return found


class _Call:
    """Collects the operands of one call."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.reads: list[Array | RandomStream] = []
        self.writes: list[Array] = []
        self.values: list[Expr] = []
        self.results: list[Operand] = []

    def applied(
        self, module: str, name: str, args: Sequence[Value], named: Mapping[str, Value]
    ) -> Applied:
        keywords = tuple((keyword, self.part(value)) for keyword, value in named.items())
        return Applied(module, name, tuple(map(self.part, args)), keywords)

    def part(self, value: Value) -> Any:
        builder = self.builder
        match value:
            case Static(None | str() as constant):
                return constant
            case Static(np.dtype() | type()):
                return Applied("numpy", "dtype", (dtype_named(builder, value),))
            case Scalar(expr):
                self.values.append(builder.snapshot("operand", expr))
                return Operand("values", len(self.values) - 1, "weak" if value.weak else "number")
            case Complex(real, imag, weak):
                number = self.applied("builtins", "complex", [*map(Scalar.typed, (real, imag))], {})
                return (
                    number if weak else Applied("numpy", as_array(builder, value).dtype, (number,))
                )
            case Array(()):
                return Applied("numpy", "asarray", (self.part(value.element),))
            case Array():
                self.reads.append(array := self._in_container(as_array(builder, value)))
                return Operand("reads", len(self.reads) - 1, is_complex=len(array.parts) == 2)
            case RandomStream(_, handle):
                self.reads.append(value)
                self.writes.append(handle)
                return Operand("reads", len(self.reads) - 1, "generator")
            case Deferred(module, name, arguments):
                return self.applied(module, name, arguments, {})
            case StoredList() | SymbolicSequence():
                return Applied(METHOD, "tolist", (self.part(as_array(builder, value)),))
            case ListValue():
                return Applied("builtins", "list", (tuple(map(self.part, value)),))
            case tuple():
                return tuple(map(self.part, value))
        raise builder.refuse(
            f"a library call cannot take {describe(value)}", "Pass arrays and numbers"
        )

    def _in_container(self, array: Array) -> Array:
        """A library sees the start of a container along each axis."""
        if array.in_memory:
            whole = Array.whole(self.builder.containers[array.base], len(array.parts) == 2)
            if (whole.parts, whole.rank) == (array.parts, array.rank):
                return array
        return copied(self.builder, array, "operand")

    def result(self, array: Array, kind: Any = "array", is_ragged: bool = False) -> None:
        self.results.append(
            Operand("writes", len(self.writes), kind, len(array.parts) == 2, is_ragged)
        )
        self.writes.append(array)

    def statement(self, call: Applied) -> Statement:
        builder, token = self.builder, _token(self.builder)
        reads = [read.handle if isinstance(read, RandomStream) else read for read in self.reads]

        def places(arrays: Sequence[Array]) -> tuple[Load, ...]:
            containers = (builder.containers[array.base] for array in arrays)
            return tuple(c.at(*[token] * len(c.shape)) for c in containers)

        shapes = ((*a.shape, *[Const(2)] * (len(a.parts) == 2)) for a in (*reads, *self.writes))
        return LibraryCall(
            LibraryFunction(call, tuple(self.results), builder.site),
            places(reads),
            places(self.writes),
            tuple(self.values),
            tuple(builder.simplify(extent) for shape in shapes for extent in shape),
        )


def call_for_effect(
    builder: Builder, module: str, name: str, args: Sequence[Value], named: Mapping[str, Value]
) -> Value:
    """Emit a call that returns nothing, and stays in order with all others."""
    call = _Call(builder)
    applied = call.applied(module, name, args, named)
    call.writes.append(Array((), (_token(builder),), True))
    builder.statements.append(call.statement(applied))
    return NONE


def _stream(builder: Builder, kind: type, made: Deferred, *, is_lasting: bool) -> RandomStream:
    call = _Call(builder)
    handle = (builder.declare_lasting if is_lasting else builder.declare)(
        "generator", INDEX, _HANDLE
    )
    applied = call.part(made)
    call.result(stream := Array.whole(handle), "generator")
    statement = call.statement(applied)
    (builder.prologue if is_lasting else builder.statements).append(statement)
    return RandomStream(kind, stream)


def new_stream(builder: Builder, kind: type, name: str, seed: Value) -> RandomStream:
    return _stream(builder, kind, Deferred("numpy.random", name, (seed,)), is_lasting=False)


def global_stream(builder: Builder, module: str, kind: type) -> RandomStream:
    if module not in builder.made_once:
        made = Deferred(_RUNTIME, "global_generator", (Static(module),))
        builder.made_once[module] = new = _stream(builder, kind, made, is_lasting=True)
        call = _Call(builder)
        builder.epilogue.append(call.statement(call.applied(_RUNTIME, "release", [new], {})))
    stream: RandomStream = builder.made_once[module]
    return stream


def given_stream(builder: Builder, kind: type, state: Array) -> RandomStream:
    """A generator from outside is made from the array that holds its state, which gets it back."""
    stream = _stream(builder, kind, Deferred(_RUNTIME, "load_generator", (state,)), is_lasting=True)
    call = _Call(builder)
    applied = Applied(_RUNTIME, "store_generator", (call.part(stream), call.part(state)))
    call.writes.append(state)
    builder.epilogue.append(call.statement(applied))
    return stream


def call_library(
    builder: Builder,
    module: str,
    name: str,
    args: Sequence[Value],
    named: Mapping[str, Value],
    ragged: Container[int] = (),
) -> Value:
    """Emit a call, and return its results. The data decide the first extent of those at the `ragged` positions."""
    call = _Call(builder)
    applied = call.applied(module, name, args, named)
    outline, shapes = _Shapes(call, applied).found(ragged)
    sizes = [element_count(builder, read.shape) for read in call.reads if isinstance(read, Array)]
    lengths: list[tuple[Array, Expr]] = []

    def made(leaf: Leaf, shape: Sequence[Expr], is_ragged: bool) -> Array:
        if leaf.dtype not in ARGUMENT_DTYPES:
            raise builder.refuse(f"`{applied}` gives {leaf.dtype}", "Call it outside the kernel")
        if not is_ragged or not shape:
            if (part := COMPLEX_PARTS.get(leaf.dtype)) and not shape:
                array = Array.whole(builder.declare("pair", part, (Const(2),)), True)
            else:
                array = allocate(builder, shape, leaf.dtype)
            call.result(array)
            return array
        most = builder.assumptions.pinned(upper_bound(builder, fold("add", sizes)))
        call.result(array := allocate(builder, [most, *shape[1:]], leaf.dtype), is_ragged=True)
        call.writes.append(length := allocate(builder, (), INDEX, "length"))
        lengths.append((array, length.parts[0]))
        return array

    arrays = [made(leaf, shapes[n], n in ragged) for n, leaf in enumerate(_leaves(outline))]
    builder.statements.append(call.statement(applied))
    for array, length in lengths:
        shape = (measured(builder, length, array.shape[0]), *array.shape[1:])
        arrays[arrays.index(array)] = replace(array, shape=shape)
    return _assembled(call, outline, iter(arrays))


def _leaves(outline: Any) -> Iterator[Leaf]:
    if isinstance(outline, Leaf):
        yield outline
    elif outline:
        for item in outline.items:
            yield from _leaves(item)


def _assembled(call: _Call, outline: Any, arrays: Iterator[Array]) -> Value:
    builder = call.builder
    if isinstance(outline, Group):
        items = tuple(_assembled(call, item, arrays) for item in outline.items)
        if issubclass(outline.kind, dict):
            return Record(dict, builder.identity(), outline.keys, items)
        if hasattr(outline.kind, "_fields"):
            return named_tuple(outline.kind, items)
        return ListValue(items) if outline.kind is list else items
    if outline is None:
        return NONE
    array, weak = next(arrays), outline.kind == "weak"
    if outline.kind != "array":
        real, *imag = array.parts
        return Complex(real, imag[0], weak) if imag else Scalar.typed(real, weak)
    if outline.shares is not None and isinstance(source := call.reads[outline.shares], Array):
        builder.read_only |= dict.fromkeys((source.base, array.base), builder.name_hint)
    return array


class _Shapes:
    """Works out the shapes of a call's results."""

    def __init__(self, call: _Call, applied: Applied) -> None:
        self.call, self.builder, self.applied = call, call.builder, applied
        extents = [e for read in call.reads if isinstance(read, Array) for e in read.shape]
        integers = [value for value in call.values if value.dtype not in (*FLOATS, BOOL)]
        self.varying = [e for e in dict.fromkeys([*extents, *integers]) if not self._is_known(e)]

    def _is_known(self, expr: Expr) -> bool:
        return self.builder.is_known(self.builder.expanded(expr))

    def _probe(self, tried: Sequence[int]) -> Probe:
        builder, table = self.builder, dict(zip(self.varying, tried, strict=False))

        def stand_in(expr: Expr) -> Expr:
            if expr in table or not self._is_known(expr):
                return const(table.get(expr, 0.5), expr.dtype)
            # No float decides a shape, so one that changes must not cost another probe.
            with suppress(ArithmeticError, LookupError), np.errstate(all="ignore"):
                value = computed(whole := builder.expanded(expr), builder.known)
                return const(value.item(), expr.dtype) if expr.dtype in FLOATS else whole
            return const(1, expr.dtype)

        reads = (
            (read.dtype, tuple(map(stand_in, read.shape)))
            if isinstance(read, Array)
            else (read.kind, ())
            for read in self.call.reads
        )
        return Probe(self.applied, tuple(reads), tuple(map(stand_in, self.call.values)))

    def found(self, ragged: Container[int]) -> tuple[Any, list[list[Expr]]]:
        builder, failure = self.builder, None
        # Lengths must often be equal, and bounds must often differ.
        for step in (0, 1, -1)[: 3 if self.varying else 1]:
            trials = [[first + step * n for n in range(len(self.varying))] for first in _TRIED]
            try:
                first, second = (self._probe(tried).run(builder.known) for tried in trials)
            except ProbeFailed as error:
                failure = failure or error
                continue
            leaves = range(len(first.shapes))
            extents = (
                self._extents(trials, first, second, leaf, leaf in ragged) for leaf in leaves
            )
            return first.outline, list(extents)
        raise builder.refuse(
            f"`{self.applied}` fails for such arguments ({failure})", "Check the call"
        )

    def _extents(
        self, trials: list[list[int]], first: Found, second: Found, leaf: int, is_ragged: bool
    ) -> list[Expr]:
        extents: list[Expr] = []
        for axis, pair in enumerate(zip(first.shapes[leaf], second.shapes[leaf], strict=True)):
            followed = (
                self.builder.simplify(op("add", cast(e, INDEX), pair[0] - one))
                for e, one, other in zip(self.varying, *trials, strict=True)
                if pair[1] - pair[0] == other - one and abs(pair[0] - one) <= 1
            )
            if is_ragged and not axis:
                extent: Expr | None = ZERO
            elif pair[0] == pair[1]:
                extent = self._steady(
                    ProbedExtent(self._probe(trials[0]), first.outline, leaf, axis), pair[0]
                )
            else:
                extent = next(followed, None)
            if extent is None:
                raise self.builder.refuse_varying(
                    f"the shape of what `{self.applied}` gives must not change with a loop or the data",
                    "Give it arrays of one shape",
                )
            extents.append(extent)
        clamped = [e if self._is_known(e) else larger(self.builder, e, ZERO) for e in extents]
        return with_room(self.builder, clamped)

    def _steady(self, recipe: ProbedExtent, extent: int) -> Expr | None:
        """An operand's extent that is the same keeps loops over both alike."""
        builder, size = self.builder, self.builder.derive(recipe)
        given = [e for read in self.call.reads if isinstance(read, Array) for e in read.shape]
        for own in [*given, *(value for value in self.call.values if value.dtype == INDEX)]:
            is_same = (
                builder.assumptions.knows(own)
                and evaluate(own, builder.assumptions.sizes) == extent
            )
            if size and is_same and builder.decide(op("eq", size, own)):
                return own
        return size
