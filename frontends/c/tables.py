"""Arrays of pointers to rows.

Such an array is one with a further axis, so `a[i][j]` is an affine access. Only if the function
assigns the pointers, as it does to swap rows, are their places kept in a table.
"""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

from autotune.frontends.c import pointers
from autotune.frontends.c.pointers import CBuilder, Pointer, RowPlan, Rows, pointer_in
from autotune.frontends.core.arrays.memory import fill
from autotune.frontends.core.conversions import index
from autotune.frontends.core.values import NONE, Array, Scalar, Static, Value
from autotune.ir.dtypes import BOOL, INDEX
from autotune.ir.expr import FALSE, TRUE, ZERO, Const, op

_ZERO = Scalar.of(0)


class BetterPlan(Exception):
    """Lifting has to start over, with this plan for the array of this name."""


def with_rows(builder: CBuilder, name: str, pointer: Pointer, is_given: bool) -> Value:
    """Make an array stand for pointers to its own rows."""
    assert pointer.container
    shape, label = pointer.container.shape, name.partition("'")[0]
    plan, table = builder.plans.get(name, RowPlan()), None
    marks = [(axis, builder.declare(f"{label}_has", BOOL, shape[:axis])) for axis in plan.lengths]
    for _, mark in marks:
        fill(builder, Array.whole(mark), Array((), (FALSE,)))
    if plan.table_width:
        table = builder.declare(f"{label}_rows", INDEX, (shape[0], Const(plan.table_width)))
        builder.targets.pop(table.name, None)
    whole = Static(replace(pointer, rows=Rows(name, is_given, table, tuple(marks))))
    if table and is_given:
        with builder.loop("row", ZERO, shape[0]) as number:
            position = Scalar.typed(number)
            assign_row(builder, whole, position, pointers.row(builder, whole, position))
    return whole


def declare(name: str, dtype: str, builder: CBuilder, *extents: Value) -> Value:
    """Declare a local array of pointers. The lengths of its rows show once they are allocated."""
    lengths = builder.plans.get(name, RowPlan()).lengths
    shape = (Scalar.typed(lengths.get(n, ZERO)) if e == NONE else e for n, e in enumerate(extents))
    pointer = pointer_in(pointers.declare(name, dtype, builder, *shape))
    assert pointer
    return with_rows(builder, name, pointer, is_given=False)


def row(builder: CBuilder, value: Value, position: Value) -> Value:
    pointer = pointer_in(value)
    if not (pointer and pointer.rows and (table := pointer.rows.table)) or pointer.subscripts[1:]:
        return pointers.row(builder, value, position)
    if not (target := builder.targets.get(table.name)):
        raise builder.refuse("this pointer points at no array", "Give it one first")
    entry = pointers.row(builder, Static(replace(pointer, container=table, rows=None)), position)
    places = (pointers.load(builder, entry, Scalar.of(n)) for n in range(len(target.subscripts)))
    return Static(
        replace(target, subscripts=tuple(builder.snapshot("row", p.expr) for p in places))
    )


def assign_row(builder: CBuilder, value: Value, position: Value, new: Value) -> Value:
    pointer, target = pointer_in(value), pointer_in(new)
    if not pointer or not pointer.rows or len(pointer.subscripts) > 1 or not target:
        raise builder.refuse(
            "only the outermost pointers to rows of numbers can be assigned, and not with NULL",
            "Assign the elements, or keep row numbers in an array",
        )
    rows = pointer.rows
    if not rows.table:
        plan = builder.plans.get(rows.name, RowPlan())
        width = 2 if rows.is_given else len(target.subscripts)
        raise BetterPlan(rows.name, replace(plan, table_width=width))
    start = target.start
    if builder.targets.setdefault(rows.table.name, start) != start or start.depth > pointer.depth:
        raise builder.refuse(
            "all the pointers in an array of them must point into one array",
            "Copy the elements instead",
        )
    builder.require(target.is_set, "an array of pointers cannot hold NULL")
    if rows.is_given:
        builder.require(op("eq", target.subscripts[-1], 0), "this is not the start of a row")
    entry = pointers.row(
        builder, Static(replace(pointer, container=rows.table, rows=None)), position
    )
    for column, subscript in enumerate(target.subscripts):
        pointers.store(builder, entry, Scalar.of(column), Scalar.typed(subscript))
    return NONE


def allocate_row(
    zeroed: bool, builder: CBuilder, value: Value, position: Value, count: Value
) -> Value:
    pointer, length = pointer_in(value), builder.simplify(index(builder, count))
    if (
        not pointer
        or not pointer.rows
        or pointer.rows.is_given
        or not builder.assumptions.knows(length)
    ):
        raise builder.refuse(
            "rows can only be allocated for a local array, with a length that the sizes give",
            "Allocate one block, and point into it",
        )
    rows, axis = pointer.rows, len(pointer.subscripts)
    plan = builder.plans.get(rows.name, RowPlan())
    if axis not in plan.lengths:
        raise BetterPlan(rows.name, replace(plan, lengths={**plan.lengths, axis: length}))
    if not builder.decide(op("eq", length, plan.lengths[axis])):
        raise builder.refuse("these rows differ in length", "Allocate them alike")
    # A row has only one piece of memory, which an older pointer may still use.
    mark = Static(Pointer(dict(rows.marks)[axis], pointer.subscripts))
    is_new = op("not", pointers.load(builder, mark, position).expr)
    builder.require(is_new, "this row is allocated a second time")
    pointers.store(builder, mark, position, Scalar.typed(TRUE))
    new = pointers.row(builder, value, position)
    if zeroed:
        with ExitStack() as loops:
            cell, place = new, _ZERO
            assert pointer.container
            for depth, extent in enumerate(pointer.container.shape[axis:]):
                cell = pointers.row(builder, cell, place) if depth else cell
                place = Scalar.typed(loops.enter_context(builder.loop("element", ZERO, extent)))
            pointers.store(builder, cell, place, _ZERO)
    return assign_row(builder, value, position, new) if rows.table and axis == 1 else NONE


def settle(builder: CBuilder, value: Value) -> None:
    """Put the rows of an argument in the order in which its pointers have ended up."""
    pointer = pointer_in(value)
    if not (pointer and pointer.container and pointer.rows and pointer.rows.table):
        return
    container = pointer.container
    ordered = builder.declare("ordered", container.dtype, container.shape)
    with ExitStack() as loops:
        place = [loops.enter_context(builder.loop("element", ZERO, e)) for e in container.shape]
        source = value
        for position in place[:-1]:
            source = row(builder, source, Scalar.typed(position))
        builder.assign(
            ordered.at(*place), pointers.load(builder, source, Scalar.typed(place[-1])).expr
        )
    fill(builder, Array.whole(container), Array.whole(ordered))
