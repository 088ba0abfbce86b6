"""Applies a function of numbers, with any loops and branches, to each element of arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.frontends.core.arrays.memory import (
    allocate,
    array_or_number,
    as_array,
    loop_nest,
    materialize,
    store_element,
)
from autotune.frontends.core.arrays.shapes import broadcast, common_shape
from autotune.frontends.core.conversions import converted, numeric
from autotune.frontends.core.values import (
    Numeric,
    Value,
    dtype_of_parts,
    parts_of,
)
from autotune.frontends.python.containers import Collections
from autotune.frontends.python.methods import handles_in_frame


def each(function: Any, *arrays: Any) -> Any:
    """For our definitions of NumPy's functions: the function of each element, with broadcasting."""
    return np.vectorize(function)(*arrays)[()]


@handles_in_frame(each)
def _each(frame: Collections, function: Value, *operands: Value, dtype: str | None = None) -> Value:
    builder = frame.builder
    arrays = [materialize(builder, as_array(builder, operand)) for operand in operands]
    shape = common_shape(builder, [array.shape for array in arrays])

    def element(indices: Sequence[Any]) -> Numeric:
        given = [broadcast(builder, array, shape).at(indices).element for array in arrays]
        before = frame.stored_members()
        with builder.user_loop():
            result = numeric(builder, frame.call(function, given, {}))
        if frame.stored_members() != before:
            raise builder.refuse(
                "a function of elements cannot store into an object", "Write a loop"
            )
        return result

    roll_back = builder.checkpoint()
    with loop_nest(builder, "element", shape) as indices:
        final = dtype or dtype_of_parts(parts_of(element(indices)))
    roll_back()
    results = allocate(builder, shape, final)
    with loop_nest(builder, results.base, shape) as indices:
        store_element(builder, results.at(indices), converted(builder, element(indices), final))
    return array_or_number(results)


def mapped_function(
    frame: Collections, wrapper: Any, function: Value, operands: Sequence[Value]
) -> Value:
    """Lift a call of what `np.vectorize` or `numba.vectorize` has made of a function."""
    builder = frame.builder
    if isinstance(wrapper, np.vectorize):
        if not wrapper.otypes or len(wrapper.otypes) > 1:
            raise builder.refuse(
                "`np.vectorize` takes its dtype from the first element", "Give it `otypes`"
            )
        return as_array(
            builder, _each(frame, function, *operands, dtype=np.dtype(wrapper.otypes[0]).name)
        )
    if not wrapper._frozen:
        return _each(frame, function, *operands)
    given = [as_array(builder, operand) for operand in operands]
    weak = {"int64": int, "float64": float}
    dtypes = [
        weak.get(a.dtype, bool) if getattr(o, "weak", False) else np.dtype(a.dtype)
        for a, o in zip(given, operands, strict=True)
    ]
    try:
        *inputs, output = wrapper.ufunc.resolve_dtypes((*dtypes, None))
    except TypeError as error:
        raise builder.refuse(f"no signature fits ({error})", "Convert the operands") from None
    cast = [
        a.with_parts(converted(builder, a.element, dtype.name))
        for a, dtype in zip(given, inputs, strict=True)
    ]
    return _each(frame, function, *cast, dtype=output.name)
