"""Lifts a Python function to a program, given the types and sizes of its arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from types import FunctionType
from typing import TypeVar

from autotune.frontends.core.builder import Builder
from autotune.frontends.core.inputs import Inputs, Supplier
from autotune.frontends.core.lessons import Lessons, Restart, TooLarge
from autotune.frontends.core.results import finish
from autotune.frontends.core.signature import ArgumentType, Lifted
from autotune.frontends.core.values import Value
from autotune.frontends.python.calls import PythonFrame, defaults_of
from autotune.frontends.python.source import body_of
from autotune.ir.errors import UnsupportedError
from autotune.ir.expr import Site

T = TypeVar("T")
F = TypeVar("F", bound=PythonFrame)
_MOST_ATTEMPTS = 200


def lift(
    function: FunctionType,
    types: Mapping[str, ArgumentType],
    sizes: Mapping[str, int],
    strict_fp: bool,
    supplier: Supplier | None = None,
) -> Lifted:
    code, body = function.__code__, body_of(function)
    site = Site(code.co_filename, code.co_firstlineno, f"def {code.co_name}")

    def attempts(kind: type[F], lessons: Lessons, work: Callable[[F, dict[str, Value]], T]) -> T:
        for _ in range(_MOST_ATTEMPTS):
            inputs = Inputs(builder := Builder(site, sizes, strict_fp, lessons), supplier)
            lessons.sizes = builder.assumptions.sizes
            builder.scalars = supplier.scalars() if supplier else {}
            with suppress(Restart):
                parameters = {name: inputs.argument(name, given) for name, given in types.items()}
                if function.__defaults__ or function.__kwdefaults__:
                    inputs.depend_on(defaults_of, function)
                return work(kind(function, inputs), parameters)
        raise UnsupportedError(f"{site}: the types of its lists do not settle. Use arrays.")

    def lifted(frame: PythonFrame, parameters: dict[str, Value]) -> Lifted:
        value = frame.run_function(parameters)
        frame.builder.site = frame.site_of(body[-1])
        return finish(
            frame.inputs, function.__name__, frame.exported(value), frame.exported_stores()
        )

    for lessons in (Lessons(), Lessons(is_flexible=True)):
        try:
            return attempts(PythonFrame, lessons, lifted)
        except TooLarge:
            raise
        except UnsupportedError as error:
            refusal = str(error)
    from autotune.frontends.python.survey import SurveyFrame, refusals_found  # seldom needed

    found = [*dict.fromkeys([refusal, *attempts(SurveyFrame, lessons, refusals_found)])]
    heading = [f"`{function.__name__}` has {len(found)} things that are not supported:"]
    raise UnsupportedError("\n".join(heading * (len(found) > 1) + found))
