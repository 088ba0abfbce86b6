"""A Python function and the types of its arguments to a program."""

from __future__ import annotations

from collections.abc import Mapping
from types import FunctionType

from autotune.frontends.builder import Builder
from autotune.frontends.python.statements import Frame
from autotune.frontends.python.surroundings import Surroundings
from autotune.frontends.python.values import Array, Scalar, Static, Value, describe
from autotune.frontends.signature import ArgumentType, Fixed, Lifted, Returned, ReturnShape
from autotune.ir.dead_code import without_dead_code
from autotune.ir.expr import Site
from autotune.ir.nodes import Program


def lift(function: FunctionType, types: Mapping[str, ArgumentType], strict_fp: bool) -> Lifted:
    code = function.__code__
    builder = Builder(Site(code.co_filename, code.co_firstlineno, f"def {code.co_name}"))
    outside = Surroundings(builder)
    parameters = {name: outside.argument(name, given) for name, given in types.items()}
    results: dict[str, None] = {}

    def returned(value: Value) -> ReturnShape:
        match value:
            case Static(fixed):
                return Fixed(fixed)
            case tuple():
                return tuple(map(returned, value))
            case Scalar(expr):
                cell = builder.declare("returned", expr.dtype)
                builder.assign(cell.at(), expr)
                results[cell.name] = None
                return Returned(cell.name, value.weak)
            case Array(container) if value == Array(container, container.shape):
                if container in builder.locals:
                    results[container.name] = None
                return Returned(container.name, scalar=False)
        what = "a view" if isinstance(value, Array) else describe(value)
        raise builder.refuse(f"cannot return {what}", "Return numbers and whole arrays")

    returns = returned(Frame(function, outside).run(parameters))
    program = Program(
        function.__name__,
        tuple(outside.arguments),
        tuple(outside.symbols),
        tuple(builder.statements),
        tuple(builder.locals),
        tuple(results),
        strict_fp=strict_fp,
    )
    return Lifted(without_dead_code(program), returns, outside.captured, tuple(outside.watches))
