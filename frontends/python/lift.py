"""Lifts a Python function to a program, given the types and sizes of its arguments."""

from __future__ import annotations

import ast
import builtins
import inspect
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from types import FunctionType

from autotune.frontends.core.builder import Builder
from autotune.frontends.core.inputs import Inputs
from autotune.frontends.core.results import finish
from autotune.frontends.core.signature import ArgumentType, Lifted
from autotune.frontends.core.syntax.statements import Frame
from autotune.frontends.core.values import Value
from autotune.frontends.python import definitions
from autotune.frontends.python.source import body_of
from autotune.ir.expr import Site


class PythonFrame(Frame):
    def __init__(
        self, function: FunctionType, inputs: Inputs, callers: tuple[FunctionType, ...] = ()
    ) -> None:
        super().__init__(inputs)
        self.function = function
        self.callers = callers
        # A notebook's autoreload changes functions in place.
        inputs.depend_on(getattr, function, "__code__")

    def site_of(self, node: ast.expr | ast.stmt) -> Site:
        # Inside one of our own definitions, the site remains that of the user's call.
        if str(self.function.__module__).startswith(f"{definitions.__name__}."):
            return self.builder.site
        text = ast.unparse(node).partition("\n")[0].replace("result' = ", "return ")
        return Site(self.function.__code__.co_filename, node.lineno, text)

    def outer_variable(self, name: str) -> Value:
        """Look a name up in the closure, then in the globals, then in the built-ins."""
        code, namespace = self.function.__code__, self.function.__globals__
        if name in code.co_varnames:
            return super().outer_variable(name)
        cells = dict(zip(code.co_freevars, self.function.__closure__ or (), strict=True))
        if name in cells:
            return self.inputs.watched(name, partial(getattr, cells[name], "cell_contents"))
        if name in namespace:
            return self.inputs.watched(name, partial(namespace.__getitem__, name))
        if name in vars(builtins):
            return self.inputs.watched(name, partial(namespace.get, name, vars(builtins)[name]))
        raise self.builder.refuse(f"`{name}` is not defined", "Define it before the first call")

    def call_without_handler(
        self, function: object, args: Sequence[Value], named: dict[str, Value]
    ) -> Value:
        """Inline a NumPy function's definition, another kernel, or a plain function of the user."""
        definition = isinstance(function, Hashable) and definitions.DEFINITIONS.get(function)
        helper = definition or getattr(function, "python_function", function)
        if isinstance(helper, FunctionType) and not str(helper.__module__).startswith("numpy"):
            return self.inline(helper, args, named)
        return super().call_without_handler(function, args, named)

    def inline(self, helper: FunctionType, args: Sequence[Value], named: dict[str, Value]) -> Value:
        """Lift a call of a Python function by lifting its body in place."""
        callers = (*self.callers, self.function)
        if helper in callers:
            raise self.builder.refuse("recursion is not supported", "Use a loop")
        signature = inspect.signature(helper, follow_wrapped=False)
        try:
            given = signature.bind(*args, **named).arguments
        except TypeError as error:
            plain = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
            raise self.builder.refuse(
                f"this form of the call is not supported ({error})",
                f"Its parameters here are {inspect.Signature(plain)}",
            ) from None
        if len(given) < len(signature.parameters):
            self.inputs.depend_on(defaults_of, helper)
        parameters = {
            name: self.snapshot(name, given[name])
            if name in given
            else self.inputs.constant(name, parameter.default)
            for name, parameter in signature.parameters.items()
        }
        name_hint = self.builder.name_hint
        result = PythonFrame(helper, self.inputs, callers).run(body_of(helper), parameters)
        self.builder.name_hint = name_hint
        return result


def defaults_of(function: FunctionType) -> tuple[object, ...]:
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
    inputs = Inputs(builder)
    parameters = {name: inputs.argument(name, given) for name, given in types.items()}
    if function.__defaults__ or function.__kwdefaults__:
        inputs.depend_on(defaults_of, function)
    frame, body = PythonFrame(function, inputs), body_of(function)
    value = frame.run(body, parameters)
    builder.site = frame.site_of(body[-1])
    return finish(inputs, function.__name__, value)
