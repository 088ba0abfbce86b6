"""A Python function and the types of its arguments to a program."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType

from autotune.frontends.builder import Builder
from autotune.frontends.python.arrays import definitions
from autotune.frontends.python.arrays.memory import as_array, fill
from autotune.frontends.python.source import body_of
from autotune.frontends.python.statements import Frame
from autotune.frontends.python.surroundings import Surroundings
from autotune.frontends.python.values import Array, Complex, Scalar, Static, Value, describe
from autotune.frontends.signature import ArgumentType, Fixed, Lifted, Returned, ReturnShape
from autotune.ir.expr import Const, Site


class PythonFrame(Frame):
    def __init__(
        self, function: FunctionType, outside: Surroundings, callers: tuple[FunctionType, ...] = ()
    ) -> None:
        super().__init__(outside)
        self.function = function
        self.callers = callers
        # A notebook's autoreload changes functions in place.
        outside.rely_on(getattr, function, "__code__")

    def site_of(self, node: ast.expr | ast.stmt) -> Site:
        if self.function.__module__ == definitions.__name__:
            return self.builder.site
        text = ast.unparse(node).partition("\n")[0].replace("result' = ", "return ")
        return Site(self.function.__code__.co_filename, node.lineno, text)

    def outer_variable(self, name: str) -> Value:
        if name in self.function.__code__.co_varnames:
            return super().outer_variable(name)
        return self.outside.free_variable(self.function, name)

    def inline(self, helper: FunctionType, args: Sequence[Value], named: dict[str, Value]) -> Value:
        callers = (*self.callers, self.function)
        if helper in callers:
            raise self.builder.refuse("recursion is not supported", "Use a loop")
        signature = inspect.signature(helper, follow_wrapped=False)
        try:
            given = signature.bind(*args, **named).arguments
        except TypeError as error:
            raise self.builder.refuse(
                f"this form of the call is not supported ({error})", "Mend the call"
            ) from None
        if len(given) < len(signature.parameters):
            self.outside.rely_on(_defaults, helper)
        parameters = {
            name: self.held(name, given[name])
            if name in given
            else self.outside.constant(name, parameter.default)
            for name, parameter in signature.parameters.items()
        }
        naming = self.builder.naming
        result = PythonFrame(helper, self.outside, callers).run(body_of(helper), parameters)
        self.builder.naming = naming
        return result


def _defaults(function: FunctionType) -> tuple[object, ...]:
    return function.__defaults__, *(function.__kwdefaults__ or {}).items()


def lift(
    function: FunctionType,
    types: Mapping[str, ArgumentType],
    sizes: Mapping[str, int],
    strict_fp: bool,
) -> Lifted:
    code = function.__code__
    builder = Builder(
        Site(code.co_filename, code.co_firstlineno, f"def {code.co_name}"), sizes, strict_fp
    )
    outside = Surroundings(builder)
    parameters = {name: outside.argument(name, given) for name, given in types.items()}
    results: dict[str, None] = {}
    frame, body = PythonFrame(function, outside), body_of(function)
    value = frame.run(body, parameters)
    builder.site = frame.site_of(body[-1])
    returns = _returned(builder, value, results)
    program = builder.program(function.__name__, outside.arguments, outside.symbols, results)
    guards = tuple(builder.assumptions.conditions)
    return Lifted(program, returns, outside.captured, tuple(outside.watches), guards)


def _returned(builder: Builder, value: Value, results: dict[str, None]) -> ReturnShape:
    """Whole arrays are returned as they are. Numbers and views get a container of their own."""
    if isinstance(value, Static):
        return Fixed(value.value)
    if isinstance(value, tuple):
        return tuple(_returned(builder, item, results) for item in value)
    if not isinstance(value, Scalar | Complex | Array):
        raise builder.refuse(f"cannot return {describe(value)}", "Return numbers and arrays")
    array = as_array(builder, value)
    is_complex = len(array.parts) == 2
    container = builder.containers[array.home] if array.stored else None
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
