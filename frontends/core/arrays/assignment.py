"""Stores into arrays that behave like NumPy's, which reads the whole right side first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autotune.frontends.core.arrays.memory import (
    as_array,
    at_position,
    copied,
    fill,
    loop_nest,
    masked_positions,
    snapshot_number,
    store_element,
)
from autotune.frontends.core.arrays.overlaps import require_orderly_copy
from autotune.frontends.core.arrays.shapes import checked_broadcast
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import cast_for_store, converted
from autotune.frontends.core.values import (
    Array,
    Complex,
    Scalar,
    Value,
    axis_symbols,
    containers_in,
    parts_of,
)
from autotune.ir.dependences import Part, meetings
from autotune.ir.dtypes import COMPLEX_PARTS
from autotune.ir.expr import (
    ONE,
    ZERO,
    Expr,
    Load,
    Op,
    Sym,
    const,
    loads,
    op,
    rewrite,
    symbols,
)
from autotune.ir.isl_context import exclusive
from autotune.ir.nodes import Assign, If, Loop
from autotune.ir.polyhedra import points
from autotune.ir.work import sums_in_blocks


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
        source = as_array(builder, source)
        number = source.element
        if target.mask:
            _unpack(builder, target, Array(source.shape, converted(builder, number, target.dtype)))
            return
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


def _unpack(builder: Builder, target: Array, source: Array) -> None:
    """Emit `array[mask] = source`, for a source that does not go through that mask."""
    assert target.mask
    first, last = target.mask_axes
    if target.base in containers_in(source):
        source = copied(builder, source)
    if target.base in {load.array for load in loads(target.mask)}:
        target = replace(target, mask=copied(builder, Array(target.shape, (target.mask,))).parts[0])
    axis = first - (target.rank - (last - first) + 1 - source.rank)
    length = source.shape[axis] if axis >= 0 else ONE
    is_repeated = builder.decide(op("eq", length, 1))

    def store(position: Expr, place: Array) -> None:
        part = source
        if axis >= 0:
            part = at_position(builder, source, axis, ZERO if is_repeated else position)
        part = checked_broadcast(builder, part, place.shape)
        fill(builder, replace(place, shape=part.shape), part)

    count = masked_positions(builder, target, store)
    if not is_repeated:
        builder.require(op("eq", count, length), "the mask selects another number of elements")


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
