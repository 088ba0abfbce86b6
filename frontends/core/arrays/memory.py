"""Puts arrays in memory: allocates temporaries, and emits stores that behave like NumPy's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from autotune.frontends.core.arrays.overlaps import require_orderly_copy
from autotune.frontends.core.arrays.shapes import checked_broadcast, upper_bound
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import cast_for_store, converted
from autotune.frontends.core.values import (
    Array,
    Complex,
    Numeric,
    Scalar,
    Value,
    axis_symbols,
    describe,
    parts_of,
)
from autotune.ir.dependences import Part, meetings
from autotune.ir.dtypes import COMPLEX_PARTS
from autotune.ir.expr import (
    ONE,
    ZERO,
    Const,
    Expr,
    Load,
    Op,
    Sym,
    can_fail,
    const,
    loads,
    op,
    rewrite,
    subexpressions,
    symbols,
)
from autotune.ir.isl_context import exclusive
from autotune.ir.nodes import Assign, If, Loop
from autotune.ir.polyhedra import points
from autotune.ir.tree import sums_in_blocks


def allocate(builder: Builder, shape: Sequence[Expr], dtype: str, name: str = "") -> Array:
    name = name or builder.name_hint
    part = COMPLEX_PARTS.get(dtype)
    if part and not shape:
        return Array((), tuple(builder.declare(name, part).at() for _ in range(2)), True)
    capacity = (*(upper_bound(builder, extent) for extent in shape), *[Const(2)] * bool(part))
    whole = Array.whole(builder.declare(name, part or dtype, capacity), bool(part))
    if len(shape) < 2:
        builder.contiguous.add(whole.base)
    return replace(whole, shape=tuple(shape))


@contextmanager
def loop_nest(builder: Builder, label: str, shape: Sequence[Expr]) -> Iterator[list[Expr]]:
    """Open loops over a shape and yield their indices. An axis of length 1 gets no loop."""
    with ExitStack() as loops:
        yield [
            ZERO
            if extent == ONE
            else loops.enter_context(builder.loop(f"{label}_{axis}", ZERO, extent))
            for axis, extent in enumerate(shape)
        ]


def store_element(builder: Builder, cell: Array, parts: Sequence[Expr]) -> None:
    """Store one element, without overwriting a real part that the imaginary part still reads."""
    if len(parts) == 2:
        read = {load for load in loads(parts[1]) if load.array == cell.base}
        if any(load.args[-1:] != (ONE,) for load in read):
            parts = builder.snapshot("real", parts[0]), builder.snapshot("imag", parts[1])
    for target, part in zip(cell.parts, parts, strict=True):
        place = builder.simplify(target)
        assert isinstance(place, Load)
        builder.assign(place, part)


def fill(builder: Builder, target: Array, source: Array) -> None:
    """Store the source in the target. It must have that rank and dtype, and not read the target."""
    with loop_nest(builder, target.base, source.shape or target.shape) as indices:
        cell = target.at(indices)
        if cell.mask is None:
            store_element(builder, cell, source.at(indices).parts)
            return
        with builder.nested() as body:
            store_element(builder, cell, source.at(indices).parts)
        builder.statements.append(If(builder.simplify(cell.mask), tuple(body)))


def copied(builder: Builder, array: Array, name: str = "") -> Array:
    """Copy the array's current elements into a new container."""
    mask = array.mask and copied(builder, Array(array.shape, (array.mask,)), name).parts[0]
    copy = replace(allocate(builder, array.shape, array.dtype, name), mask=mask)
    # Unless an element can fail, computing all of them is faster than testing the mask.
    fill(builder, copy if any(map(can_fail, array.parts)) else replace(copy, mask=None), array)
    return copy


def materialize(builder: Builder, array: Array, name: str = "") -> Array:
    """Put the array in memory, so that a variable can refer to it. A view stays a view."""
    if array.in_memory:
        return array
    copy = copied(builder, array, name)
    if array.may_alias:
        builder.read_only |= dict.fromkeys(
            (array.may_alias, copy.base), (name or builder.name_hint).partition("'")[0]
        )
    elif has_c_order(builder, array):
        builder.contiguous.add(copy.base)
    return copy


def has_c_order(builder: Builder, array: Array) -> bool:
    """Whether NumPy lays out in C order an array that it makes from this one."""

    def is_in_order(load: Load) -> bool:
        used = [int(name[1:]) for e in load.args for name in sorted(symbols(e)) if name[0] == "?"]
        plain = (
            load.array in builder.contiguous and not loads(load)[1:] and used == sorted(set(used))
        )
        return len(used) < 2 or plain

    return array.rank < 2 or all(is_in_order(load) for part in array.parts for load in loads(part))


def cheap_to_reuse(builder: Builder, array: Array) -> Array:
    """Compute the array into a temporary, unless recomputing an element costs next to nothing."""
    used = [e for part in array.parts for e in subexpressions(part)]
    varying = [e for e in used if any(name.startswith("?") for name in symbols(e))]
    arithmetic = [e for e in varying if isinstance(e, Op) and e.dtype == array.parts[0].dtype]
    reads = [e for e in varying if isinstance(e, Load)]
    cheap = len(reads) <= len(array.parts) and all(
        e.op in ("mul", "neg", "cast") or not loads(e) for e in arithmetic
    )
    return array if cheap or array.in_memory else copied(builder, array)


def snapshot_number(builder: Builder, name: str, number: Numeric) -> Numeric:
    if isinstance(number, Scalar):
        return Scalar(builder.snapshot(name, number.expr), number.types)
    return Complex(
        builder.snapshot(name, number.real), builder.snapshot(name, number.imag), number.weak
    )


def as_array(builder: Builder, value: Value, masked: bool = False) -> Array:
    """Convert a value as `np.asarray` does. `array[mask]` is refused unless `masked` is set."""
    if isinstance(value, tuple):
        return _from_items(builder, value)
    if isinstance(value, Scalar | Complex):
        return Array((), parts_of(value))
    if not isinstance(value, Array):
        raise builder.refuse(f"an array is needed here, not {describe(value)}", "Pass an array")
    if value.mask is not None and not masked:
        raise builder.refuse(
            "the elements that a mask selects can only be computed with, summed up whole or "
            "assigned through the same mask",
            "Use np.where",
        )
    return value


def _from_items(builder: Builder, items: tuple[Value, ...]) -> Array:
    rows = [as_array(builder, item) for item in items]
    if not rows or len({row.rank for row in rows}) > 1:
        raise builder.refuse("this list does not make an array", "Give every item one shape")
    dtype = np.result_type(*(row.dtype for row in rows)).name
    array = allocate(builder, (Const(len(rows)), *rows[0].shape), dtype)
    for position, row in enumerate(rows):
        place = array.reindexed(rows[0].shape, [Const(position), *axis_symbols(row.rank)])
        row = checked_broadcast(builder, row, place.shape)
        fill(builder, place, Array(row.shape, converted(builder, row.element, dtype)))
    builder.contiguous.add(array.base)
    return array


def array_or_number(array: Array) -> Value:
    """Return the element of an array of rank 0, as NumPy does, and any other array unchanged."""
    return array if array.shape else array.element


def require_writable(builder: Builder, target: Array) -> None:
    if not target.in_memory:
        raise builder.refuse("this stores into a copy", "Subscript the array itself, in one step")
    if target.is_read_only:
        raise builder.refuse("NumPy makes this view read-only", "Store into the array itself")


def assign(builder: Builder, target: Array, value: Value, same_kind: bool = False) -> None:
    """Emit `target[...] = value`. In-place operators and `out=` use NumPy's `same_kind` casting."""
    require_writable(builder, target)
    builder.record_store(target.base)
    if isinstance(value, Scalar | Complex):
        number = snapshot_number(builder, "value", value) if target.shape else value
        source = Array((), parts_of(number))
    else:
        source = as_array(builder, value, masked=True)
        number = source.element
    if same_kind and not np.can_cast(source.dtype, target.dtype, "same_kind"):
        raise builder.refuse(
            f"NumPy does not store {source.dtype} into {target.dtype} here", "Convert with astype"
        )
    if source.shape and source.mask_key != target.mask_key:
        raise builder.refuse(
            "both sides of this assignment must go through the same mask",
            "Apply it to both right here, or use np.where",
        )
    if source.in_memory and not same_kind:
        require_orderly_copy(builder, target, source)
    if isinstance(value, Scalar) and target.dtype not in COMPLEX_PARTS and not same_kind:
        assert isinstance(number, Scalar)
        parts: tuple[Expr, ...] = (cast_for_store(builder, number, target.dtype),)
    else:
        parts = converted(builder, number, target.dtype)
    source = checked_broadcast(builder, Array(source.shape, parts), target.shape)
    target = replace(target, shape=source.shape)
    if not _summed_in_place(builder, target, source):
        fill(builder, *_without_overlap(builder, target, source))
    # The terms of a sum may have read what has now changed.
    builder.sum_terms = {}


def _summed_in_place(builder: Builder, target: Array, source: Array) -> bool:
    """Let `C += A @ B` add its terms to `C` itself. The sum's temporary is then dead code."""
    value, cell = builder.simplify(source.parts[0]), builder.simplify(target.parts[0])
    rest: Expr = const(0, value.dtype)
    sign = "add"
    match value:
        case Op("add" | "sub", (left, right)) if right in builder.sum_terms:
            rest, sign, value = left, value.op, right
        case Op("add", (left, right)):
            rest, value = right, left
    terms: Array | None = builder.sum_terms.get(value)
    plain = target.mask is None and len(target.parts) == 1 and not loads(cell)[1:]
    if terms is None or not plain or len(value.args) != target.rank or value in loads(rest):
        return False
    if rest != const(0, value.dtype) and (
        builder.strict_fp or (not target.shape and sums_in_blocks(cell, builder.path))
    ):
        return False
    if not all(
        builder.decide(op("eq", *pair)) for pair in zip(target.shape, terms.shape, strict=False)
    ):
        return False
    if _overlapping_loads(builder, target, terms.shape, set(loads(terms.parts[0]))):
        return False
    if rest != cell:
        fill(builder, *_without_overlap(builder, target, Array(target.shape, (rest,))))
    with loop_nest(builder, target.base, terms.shape) as indices:
        place = target.at(indices[: target.rank])
        store_element(builder, place, [op(sign, place.parts[0], terms.at(indices).parts[0])])
    return True


def _without_overlap(builder: Builder, target: Array, source: Array) -> tuple[Array, Array]:
    """Copy whatever the store would overwrite too early, since NumPy reads everything first."""
    addressing = [e for part in target.parts for e in part.args] + [target.mask or ZERO]
    early = _overwritten(builder, target, [*source.parts, *addressing])
    whole = {f"?{axis}" for axis, extent in enumerate(target.shape) if extent != ONE}
    if any(whole <= symbols(load) for load in early & {x for e in source.parts for x in loads(e)}):
        source = copied(builder, replace(source, mask=target.mask), target.base)
        early = _overwritten(builder, target, addressing)
    copies: dict[Expr, Expr] = {}
    for load in sorted(early, key=repr):
        shape = [n if f"?{axis}" in symbols(load) else ONE for axis, n in enumerate(target.shape)]
        used = [
            a for a, extent in zip(axis_symbols(target.rank), shape, strict=True) if extent != ONE
        ]
        spread = [
            ZERO if a not in used else axis_symbols(len(used))[used.index(a)]
            for a in axis_symbols(len(shape))
        ]
        dense = Array(tuple(shape), (load,)).reindexed([n for n in shape if n != ONE], spread)
        copies[load] = copied(builder, dense, target.base).at(used).parts[0]

    def swapped(expr: Expr) -> Expr:
        return rewrite(expr, lambda e: copies.get(e, e))

    places = [
        replace(p, args=tuple(map(swapped, p.args))) for p in target.parts if isinstance(p, Load)
    ]
    return (
        replace(target, parts=tuple(places), mask=target.mask and swapped(target.mask)),
        Array(source.shape, tuple(map(swapped, source.parts))),
    )


def _overwritten(builder: Builder, target: Array, exprs: Sequence[Expr]) -> set[Load]:
    """Return the loads that may read what the store writes for a different element."""
    scatters = any(loads(e) for e in target.parts[0].args)
    candidates = {x for e in exprs for x in loads(e) if x.array == target.base and target.shape}
    candidates -= set() if scatters else set(target.parts)
    return _overlapping_loads(builder, target, target.shape, candidates)


@exclusive()
def _overlapping_loads(
    builder: Builder, target: Array, shape: Sequence[Expr], candidates: set[Load]
) -> set[Load]:
    """Return the loads that read an element of the target at some index of the shape."""
    band = tuple(Loop(f"?{axis}", ZERO, extent, ()) for axis, extent in enumerate(shape))
    time = tuple(Sym(loop.name) for loop in band)
    stores = Part(band, tuple(Assign(p, ZERO) for p in target.parts if isinstance(p, Load)), time)
    found = set()
    for load in (load for load in candidates if load.array == target.base):
        reads = Part(band, (If(load, ()),), time)
        known = points(builder.path, *builder.assumptions.inequalities)
        if any(m.second.load == load for m in meetings([stores], [reads], known)):
            found.add(load)
    return found
