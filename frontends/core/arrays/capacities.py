"""Bounds on the extents that loops or the data decide, and so the memory that an array needs."""

from __future__ import annotations

import math
from collections.abc import Sequence

from autotune.frontends.core.arrays.shapes import element_count, larger
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.signature import extent_name
from autotune.ir.expr import ZERO, Const, Expr, Op, Sym, fold, loads, op, operands_of
from autotune.ir.footprints import extreme
from autotune.ir.linear import Linear, is_affine, linear
from autotune.ir.nodes import Container
from autotune.ir.simplify import evaluate
from autotune.ir.tree import loops_of

_LEAST_ROOM = 1 << 22


def _bound(builder: Builder, expr: Expr, largest: bool) -> Expr | None:
    """A bound in terms of the sizes, on an expression that may read lengths from memory."""
    if bound := extreme(expr, loops_of(builder.path), largest):
        return bound
    if expr in builder.limits:
        return builder.limits[expr] if largest else ZERO
    if expr in builder.formulas:
        return _bound(builder, builder.formulas[expr], largest)
    if (form := linear(expr)).terms != {expr: 1}:
        total = Linear({}, form.constant)
        for atom, factor in form.terms.items():
            if not (end := _bound(builder, atom, largest == (factor > 0))):
                return None
            total += linear(end) * factor
        return total.expr()
    ends = [end for arg in expr.args if (end := _bound(builder, arg, largest))]
    match expr:
        case Op("min" | "max") if len(ends) == 2 or (ends and largest == (expr.op == "min")):
            return fold(expr.op, ends)
        case Op("floordiv", (_, Const(divisor))) if divisor > 0 and len(ends) == 2:
            return op("floordiv", *ends)
        case Op("mul") if largest and len(ends) == 2:
            lows = [_bound(builder, arg, largest=False) for arg in expr.args]
            if all(low and builder.decide(op("le", 0, low)) for low in lows):
                return op("mul", *ends)
    return None


def bound_if_any(builder: Builder, extent: Expr) -> Expr | None:
    """Return the largest value that an extent can have, in terms of the sizes alone."""
    if builder.assumptions.knows(extent):
        return extent
    loops = loops_of(builder.path)
    bounds = [b for e in operands_of("min", extent) if (b := extreme(e, loops, largest=True))]
    bound = fold("min", bounds) if bounds else _bound(builder, extent, largest=True)
    return bound and larger(builder, builder.assumptions.pinned(bound), ZERO)


def upper_bound(builder: Builder, extent: Expr) -> Expr:
    if not (bound := bound_if_any(builder, extent)):
        raise builder.refuse_varying(
            "the shape of this array must not depend on the data",
            "Allocate the largest shape that is needed, and slice it",
        )
    return bound


def visibly_bounded(builder: Builder, extent: Expr) -> Expr:
    """The same extent, as a minimum from which the verifier can read its bound."""
    if not any(load in builder.limits or load in builder.formulas for load in loads(extent)):
        return extent
    parts = [
        part for part in operands_of("min", extent) if loads(part) and part not in builder.limits
    ]
    bounds = [bound for part in parts if (bound := _bound(builder, part, largest=True))]
    return fold("min", [extent, *map(builder.assumptions.pinned, bounds)])


def measured(builder: Builder, length: Expr, limit: Expr) -> Expr:
    """Keep a length that the data decide as an extent. It lies between 0 and `limit`."""
    if is_affine(kept := builder.snapshot("length", length)):
        return kept
    if not loads(kept):
        builder.assign(variable := builder.declare("length", kept.dtype).at(), kept)
        builder.assigned_once.add((kept := variable).array)
    builder.limits[kept] = limit
    return op("min", kept, limit)


def spare_elements(builder: Builder) -> int:
    """The room for an array that nothing bounds. Only the pages that it touches take memory."""
    arrays = (c for c in builder.containers.values() if c.shape and c.shape[0] == _first_extent(c))
    counts = [element_count(builder, container.shape) for container in arrays]
    room = _LEAST_ROOM
    while any(4 * evaluate(count, builder.assumptions.sizes) > room for count in counts):
        room *= 16
    for count in counts:
        builder.assumptions.assume(linear(count) * -4 + room)
    return room


def _first_extent(container: Container) -> Expr:
    """What it is called if the container is an argument."""
    return Sym(extent_name(container.name, 0))


def room_for(builder: Builder, unbounded: int, others: Sequence[Expr]) -> Const:
    """The capacity along each of some `unbounded` axes, beside axes with these bounds."""
    taken = math.prod(evaluate(extent, builder.assumptions.sizes) for extent in others)
    bits = max(spare_elements(builder).bit_length() - 1 - max(taken - 1, 0).bit_length(), 8)
    return Const(1 << (bits + 2 * (unbounded - 1)) // unbounded)


def with_room(builder: Builder, extents: Sequence[Expr], beside: Sequence[Expr] = ()) -> list[Expr]:
    """Give each extent of a new array a bound. The call raises if the data ask for more."""
    if not builder.lessons.is_flexible:
        return list(extents)
    bounds = [bound_if_any(builder, extent) for extent in extents]
    if all(bounds):
        return list(extents)
    room = room_for(builder, bounds.count(None), [*filter(None, bounds), *beside])

    def bounded(extent: Expr) -> Expr:
        require_room(builder, extent, room)
        return measured(builder, op("min", extent, room), room)

    return [e if bound else bounded(e) for e, bound in zip(extents, bounds, strict=True)]


def require_room(builder: Builder, length: Expr, capacity: Expr) -> None:
    most = f"more than {capacity.value}" if isinstance(capacity, Const) else "too many"
    builder.require(
        op("le", length, capacity),
        f"the data ask for {most} items here: allocate as many as can be needed, and slice them",
    )
