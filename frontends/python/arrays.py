"""Subscripts, views and attributes of arrays, and the arrays that a kernel makes itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack

import numpy as np

from autotune.frontends.builder import Builder
from autotune.frontends.python.conversions import index
from autotune.frontends.python.values import Array, Scalar, Static, Value
from autotune.ir.dtypes import BOOL, DTYPES
from autotune.ir.expr import ONE, ZERO, Expr, fold, loads, symbols
from autotune.ir.linear import SIZE_LIMIT


def subscripted(builder: Builder, array: Array, key: Value) -> Array:
    """The view that a subscript selects. A single element is a view of rank 0."""
    items = key if isinstance(key, tuple) else (key,)
    if len(items) > len(array.shape):
        raise builder.refuse(
            f"{len(items)} subscripts for an array of rank {len(array.shape)}",
            f"Check the rank of `{array.container.name}`",
        )
    fixed = []
    for item, extent in zip(items, array.shape, strict=False):
        if not isinstance(item, Scalar) or item.expr.dtype == BOOL:
            raise builder.refuse(
                "only integer subscripts are supported", "Write a loop over single elements"
            )
        fixed.append(builder.check("index", (index(builder, item), extent), "index out of range"))
    if len(fixed) < len(array.shape):
        fixed = [builder.hold("row", subscript) for subscript in fixed]
    return Array(
        array.container, array.shape[len(fixed) :], lambda rest: array.place([*fixed, *rest])
    )


def element_or_view(view: Array) -> Value:
    return view if view.shape else Scalar.typed(view.at(()))


def attribute(builder: Builder, array: Array, name: str) -> Value:
    match name:
        case "shape":
            return tuple(Scalar.typed(extent, weak=True) for extent in array.shape)
        case "size":
            return Scalar.typed(builder.simplify(fold("mul", array.shape or [ONE])), weak=True)
        case "ndim":
            return Scalar.of(len(array.shape))
        case "dtype":
            return Static(np.dtype(array.dtype))
        case "T":
            return Array(array.container, array.shape[::-1], lambda at: array.place(at[::-1]))
    raise builder.refuse(
        f"the array attribute `{name}` is not supported",
        "Use shape, size, ndim, dtype or T, or write a loop",
    )


def dtype_of(builder: Builder, value: Value) -> str:
    try:
        name = np.dtype(value.value).name if isinstance(value, Static) else ""
    except TypeError:
        name = ""
    if name not in DTYPES:
        raise builder.refuse("this dtype is not supported", f"Use one of {', '.join(DTYPES)}")
    return name


def allocate(builder: Builder, shape: Value, dtype: str) -> Array:
    extents = [index(builder, item) for item in (shape if isinstance(shape, tuple) else (shape,))]
    if not extents or any(loads(e) or symbols(e) & builder.indices for e in extents):
        raise builder.refuse(
            "the shape of a new array must follow from the sizes of the arguments",
            "Allocate the largest shape that is needed",
        )
    checked = tuple(builder.bounded("within", e, 0, SIZE_LIMIT, "negative extent") for e in extents)
    for extent in checked:
        builder.hold("extent", extent)
    return Array(builder.declare(builder.naming, dtype, tuple(extents)), tuple(extents))


def fill(builder: Builder, array: Array, value_at: Callable[[Sequence[Expr]], Expr]) -> None:
    with ExitStack() as nest:
        indices = [
            nest.enter_context(builder.loop(f"{array.container.name}_{axis}", ZERO, extent))
            for axis, extent in enumerate(array.shape)
        ]
        builder.assign(array.at(indices), value_at(indices))
