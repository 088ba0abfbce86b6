"""The last step of every front end: from the returned value to a finished `Lifted` program."""

from __future__ import annotations

from autotune.frontends.core.arrays.memory import as_array, fill
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.inputs import Inputs
from autotune.frontends.core.signature import Fixed, Lifted, Returned, ReturnShape
from autotune.frontends.core.values import Array, Complex, Scalar, Static, Value, describe
from autotune.ir.expr import Const


def finish(inputs: Inputs, name: str, value: Value) -> Lifted:
    """Make a program of everything that has been emitted so far. The program returns `value`."""
    builder = inputs.builder
    results: dict[str, None] = {}
    returns = _returned(builder, value, results)
    program = builder.program(name, inputs.arguments, inputs.symbols, results)
    guards = tuple(builder.assumptions.conditions)
    return Lifted(program, returns, inputs.captured, tuple(inputs.watches), guards)


def _returned(builder: Builder, value: Value, results: dict[str, None]) -> ReturnShape:
    """Return whole arrays as they are, and copy numbers and views into new containers."""
    if isinstance(value, Static):
        return Fixed(value.value)
    if isinstance(value, tuple):
        return tuple(_returned(builder, item, results) for item in value)
    if not isinstance(value, Scalar | Complex | Array):
        raise builder.refuse(f"cannot return {describe(value)}", "Return numbers and arrays")
    array = as_array(builder, value)
    is_complex = len(array.parts) == 2
    container = builder.containers[array.base] if array.in_memory else None
    if container is None or array != Array.whole(container, is_complex):
        if not all(map(builder.assumptions.knows, array.shape)):
            raise builder.refuse(
                "the shape of the result depends on the data", "Return its length beside it"
            )
        shape = (*array.shape, *[Const(2)] * is_complex)
        container = builder.declare("returned", array.parts[0].dtype, shape)
        fill(builder, Array.whole(container, is_complex), array)
    if container in builder.locals:
        results[container.name] = None
    if isinstance(value, Array):
        return Returned(container.name, scalar=False, is_complex=is_complex)
    return Returned(container.name, value.weak, is_complex=is_complex)
