"""Calls. A function is lifted by its handler, inlined from its definition, or left to its library."""

from __future__ import annotations

import ast
import builtins
import inspect
import os
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, Self

import numpy as np

from autotune.frontends.core.arrays.elementwise import conversion_to
from autotune.frontends.core.inputs import Inputs
from autotune.frontends.core.lessons import Declined, TooLarge, Varies
from autotune.frontends.core.libraries.calls import call_for_effect, call_library
from autotune.frontends.core.libraries.catalogue import Entry, entry_of
from autotune.frontends.core.sequences import as_sequence, lists_in
from autotune.frontends.core.syntax.control_flow import assigned
from autotune.frontends.core.syntax.expressions import Apply
from autotune.frontends.core.table import FUNCTIONS, METHODS
from autotune.frontends.core.values import (
    NONE,
    Array,
    Closure,
    Complex,
    Deferred,
    Method,
    RandomStream,
    Record,
    Scalar,
    Static,
    SymbolicIterator,
    Value,
    containers_in,
    describe,
)
from autotune.frontends.python import definitions, grids
from autotune.frontends.python.constants import is_pure, python_value
from autotune.frontends.python.mapping import mapped_function
from autotune.frontends.python.methods import FRAME_FUNCTIONS
from autotune.frontends.python.numba_support import elementwise_function, is_from_numba, undecorated
from autotune.frontends.python.random_numbers import call_if_random, draw
from autotune.frontends.python.scopes import Scopes, as_list, signature_of
from autotune.frontends.python.source import body_of
from autotune.ir.errors import UnsupportedError
from autotune.ir.expr import Const, Site
from autotune.ir.libraries import function_named

# What these do concerns only warnings, of which compiled code gives none.
_IGNORED = warnings.simplefilter, warnings.filterwarnings
_NEVER_INLINED = ("numpy", "scipy", "numba", "builtins", "dataclasses", "copy", "statistics")
_UFUNC_METHODS = np.ufunc.reduce, np.ufunc.accumulate, np.ufunc.reduceat, np.ufunc.outer
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_LAZY = map, pairwise
_DEEPEST_CALL = 40


class UnknownFunction(UnsupportedError):
    """A function is refused whatever its arguments are."""


class PythonFrame(Scopes):
    def __init__(
        self, function: FunctionType, inputs: Inputs, caller: PythonFrame | None = None
    ) -> None:
        super().__init__(inputs)
        self.function = function
        self.callers: tuple[object, ...] = caller.callers if caller else ()
        self.place = (
            (*caller.place, inputs.builder.site, getattr(caller.node, "col_offset", 0))
            if caller
            else ()
        )
        self.package = function.__globals__.get("__package__")
        self.is_ours = str(function.__module__).startswith(f"{definitions.__name__}.")
        # A notebook's autoreload changes functions in place.
        if not self.is_ours:
            inputs.depend_on(getattr, function, "__code__")

    @property
    def decides_early(self) -> bool:
        return self.is_ours or super().decides_early

    def inner_frame(self, parent: Self, tag: object) -> Self:
        frame = type(self)(parent.function, self.inputs, self)
        frame.parent, frame.place = parent, (*frame.place, tag)
        return frame

    def site_of(self, node: ast.expr | ast.stmt) -> Site:
        if "text" not in vars(node):
            is_made_up = any(isinstance(part, Apply) for part in ast.iter_child_nodes(node))
            vars(node)["text"] = "" if is_made_up or self._is_hidden else _first_line(node)
        if not (text := vars(node)["text"]):
            return self.builder.site
        return Site(self.function.__code__.co_filename, node.lineno, text)

    @property
    def _is_hidden(self) -> bool:
        """Inside our definitions and Python's own library, the site remains the user's call."""
        folder = os.path.dirname(self.function.__code__.co_filename)
        is_standard = _STANDARD_LIBRARY in (folder, os.path.dirname(folder))
        return self.is_ours or (is_standard and "-packages" not in folder)

    def outer_variable(self, name: str) -> Value:
        """Look a name up in the enclosing functions, then in the globals, then in the built-ins."""
        code, namespace = self.function.__code__, self.function.__globals__
        if self.parent and name not in self.own_names:
            return self.parent.variable(name)
        if self.parent or (
            name in (*code.co_varnames, *code.co_cellvars) and name in self.own_names
        ):
            return super().outer_variable(name)
        cells = dict(zip(code.co_freevars, self.function.__closure__ or (), strict=True))
        if name in cells:
            read = partial(getattr, cells[name], "cell_contents")
        elif name in namespace:
            read = partial(namespace.__getitem__, name)
        elif name in vars(builtins):
            read = partial(namespace.get, name, vars(builtins)[name])
        else:
            raise self.builder.refuse(f"`{name}` is not defined", "Define it before the first call")
        return (
            self.inputs.constant(name, read()) if self.is_ours else self.inputs.watched(name, read)
        )

    def run_function(self, parameters: dict[str, Value], caller: Scopes | None = None) -> Value:
        body = body_of(self.function)
        self.own_names, self.callers = frozenset(assigned(body)), (*self.callers, self.function)
        return caller.run_frame(self, body, parameters) if caller else self.run(body, parameters)

    def mangled(self, name: str) -> str:
        *outer, _ = self.function.__code__.co_qualname.split(".")
        classes = [a for a, b in pairwise([*outer, ""]) if "<locals>" not in (a, b)]
        is_private = classes and name.startswith("__") and not name.endswith("__")
        return f"_{classes[-1].lstrip('_')}{name}" if is_private else name

    def attribute(self, owner: Value, name: str) -> Value:
        name = self.mangled(name)
        if isinstance(owner, Array | Scalar | Complex) and hasattr(np.ndarray, name):
            if name not in METHODS and callable(getattr(np.ndarray, name)):
                definitions.load()
        elif isinstance(owner, Deferred):
            return Method(getattr(str, name, None), owner)
        return super().attribute(owner, name)

    def item(self, owner: Value, key: Value) -> Value:
        if (
            isinstance(owner, Static)
            and (made := grids.subscripted(self, owner.value, key)) is not None
        ):
            return made
        return super().item(owner, key)

    def _value(self, node: ast.expr) -> Value:
        if not isinstance(node, ast.Call):
            return super()._value(node)
        callee, args = self.value(node.func), list(node.args)
        function = callee.value if isinstance(callee, Static) else None
        if args and isinstance(source := args[0], ast.GeneratorExp):
            if any(function is f for f in (sum, any, all)) and not node.keywords:
                return self.folded(function, source, self.value(args[1]) if args[1:] else None)
            if not isinstance(getattr(function, "python_function", function), FunctionType | None):
                args[0] = as_list(source)
        callee, *given = self.values(
            [Apply(lambda _: callee), *args, *(k.value for k in node.keywords)]
        )
        count, named = len(given) - len(node.keywords), dict[str, Value]()
        for keyword, value in zip(node.keywords, given[count:], strict=True):
            named.update([(keyword.arg, value)] if keyword.arg else self.pairs(value))
        return self.call(callee, given[:count], named)

    def call(self, callee: Value, args: Sequence[Value], named: dict[str, Value]) -> Value:
        match callee:
            case Closure():
                return self._call_closure(callee, args, named)
            case Record():
                return self.call(self.attribute(callee, "__call__"), args, named)
            case Method(str() as name, RandomStream() as stream):
                return draw(self.builder, stream, name, args, named)
            case Method(function, owner):
                return self._call(function, [self.current(owner), *args], named)
            case Static(function):
                return self._call(undecorated(function), args, named)
        raise self.builder.refuse(f"cannot call {describe(callee)}", "Check the name")

    def _call(self, function: Any, args: Sequence[Value], named: dict[str, Value]) -> Value:
        builder, key = self.builder, function if isinstance(function, Hashable) else None
        ways: list[Callable[[], Value]] = []
        if key in FRAME_FUNCTIONS:
            ways.append(partial(self._with_frame, FRAME_FUNCTIONS[key], args, named))
        elif is_pure(function) or key in (str, repr, format):
            ways.append(partial(self._computed, function, args, named))
        elif key in FUNCTIONS or conversion_to(key):
            ways.append(partial(super().call, Static(function), args, named))
        elif (
            key not in definitions.DEFINITIONS
            and (found := self._call_other(function, args, named)) is not None
        ):
            return found
        entry = entry_of(function)

        def defined() -> Value:
            if not (definition := definitions.definition_of(key, entry)):
                raise Declined
            result = self.inline(definition, args, named)
            return self._as_iterator(result, args) if key in _LAZY else result

        ways.append(defined)
        if entry:
            ways.append(partial(self._leave, entry, args, named))
        elif key in _UFUNC_METHODS and (ufunc := entry_of(python_value(builder, args[0]))):
            method = ufunc._replace(name=f"{ufunc.name}.{function.__name__}")
            ways.append(partial(self._leave, method, args[1:], named))
        refusals: list[UnsupportedError] = []
        for way in ways:
            try:
                return self.attempt(way, catching=UnsupportedError)  # type: ignore[no-any-return]
            except Declined:
                pass
            except TooLarge:
                raise
            except UnsupportedError as refusal:
                # Lifting again with more freedom may do better than a library.
                if isinstance(refusal, Varies) and not builder.lessons.is_flexible:
                    raise
                refusals.append(refusal)
        if refusals:
            raise next((r for r in refusals if isinstance(r, Varies)), refusals[0])
        raise UnknownFunction(
            *builder.refuse(
                "this function, or this form of it, cannot be called in a kernel",
                "Call it outside and pass its result in, or write it as loops",
            ).args
        )

    def _as_iterator(self, items: Value, args: Sequence[Value]) -> Value:
        """Python would make these items one by one, so a loop must not change what they came from."""
        return SymbolicIterator(
            tuple(items) if isinstance(items, tuple) else as_sequence(self.builder, items),
            self.builder.loop_depth,
            sources=tuple((owner, False) for arg in args for owner, _ in lists_in(arg)),
            read_ahead=frozenset(containers_in(tuple(args))),
        )

    def _with_frame(
        self, handler: Callable[..., Value], args: Sequence[Value], named: dict[str, Value]
    ) -> Value:
        self._bound_arguments(inspect.signature(partial(handler, self)), args, named)
        return handler(self, *args, **named)

    def _leave(self, entry: Entry, args: Sequence[Value], named: dict[str, Value]) -> Value:
        function = function_named(*entry)
        given = list(named)
        if isinstance(function, np.ufunc):
            given += ["out"] * (len(args) > function.nin)
        else:
            with suppress(TypeError, ValueError):  # some have no signature
                bound = inspect.signature(function).bind_partial(*args).arguments
                given += [name for name, value in bound.items() if value != NONE]
        for keyword in given:
            if keyword in ("out", "output") or keyword.startswith("overwrite"):
                raise self.builder.refuse(f"`{keyword}` is not supported here", "Assign the result")
        return call_library(self.builder, entry.module, entry.name, args, named, entry.ragged)

    def _call_other(
        self, function: Any, args: Sequence[Value], named: dict[str, Value]
    ) -> Value | None:
        """Lift a call of something that is not one of NumPy's or SciPy's functions."""
        builder, constant = self.builder, partial(self.inputs.constant, "argument")
        helper = getattr(function, "python_function", function)
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        if function is print:
            return call_for_effect(builder, "builtins", "print", args, named)
        if any(function is ignored for ignored in _IGNORED):
            return NONE
        if function is warnings.warn and args:
            category = python_value(
                builder, (*args[1:], named.get("category", Static(UserWarning)))[0]
            )
            return call_for_effect(
                builder,
                "warnings",
                "warn",
                [Deferred(category.__module__, category.__qualname__, (args[0],))],
                {},
            )
        if (found := call_if_random(builder, function, args, named)) is not None:
            return found
        if isinstance(function, partial):
            given = {keyword: constant(value) for keyword, value in function.keywords.items()}
            return self.call(
                Static(function.func), [*map(constant, function.args), *args], given | named
            )
        if each := elementwise_function(function):
            return mapped_function(self, function, Static(each), args)
        if isinstance(function, BuiltinMethodType) and isinstance(owner, dict):
            return self._call(getattr(dict, name), [Static(owner), *args], named)
        if is_from_numba(function) and name in ("njit", "jit"):
            return args[0] if args and isinstance(args[0], Closure) else Static(function)
        module = str(getattr(helper, "__module__", ""))
        if module.partition(".")[0] in _NEVER_INLINED:
            return None
        if isinstance(function, MethodType):
            return self.call(Static(function.__func__), [constant(owner), *args], named)
        if isinstance(function, type):
            return self.construct(function, args, named)
        if isinstance(helper, FunctionType):
            return self.inline(helper, args, named)
        call = inspect.getattr_static(type(function), "__call__", None)
        return (
            self.inline(call, [Static(function), *args], named)
            if isinstance(call, FunctionType)
            else None
        )

    def _computed(self, function: Any, args: Sequence[Value], named: dict[str, Value]) -> Value:
        """Make the call now if its arguments are constants. A string can also wait for a `print`."""
        owner, name = getattr(function, "__self__", None), function.__name__
        is_text = isinstance(owner, str) or function in (str, repr, format)
        if (
            is_text
            and not named
            and not all(isinstance(getattr(a, "expr", a), Static | Const) for a in args)
        ):
            if isinstance(owner, str):
                return Deferred("builtins", f"str.{name}", (Static(owner), *args))
            return Deferred("builtins", name, tuple(args))
        convert = partial(python_value, self.builder)
        given, keywords = list(map(convert, args)), {k: convert(v) for k, v in named.items()}
        try:
            return self.inputs.constant(name, function(*given, **keywords))
        except (TypeError, ValueError) as error:
            raise self.builder.refuse(f"this call fails ({error})", "Mend it") from None

    def _bound_arguments(
        self, signature: inspect.Signature, args: Sequence[Value], named: dict[str, Value]
    ) -> dict[str, Any]:
        try:
            return signature.bind(*args, **named).arguments
        except TypeError as error:
            plain = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
            raise self.builder.refuse(
                f"this form of the call is not supported ({error})",
                f"Its parameters here are {inspect.Signature(plain)}",
            ) from None

    def _parameters(
        self,
        signature: inspect.Signature,
        args: Sequence[Value],
        named: dict[str, Value],
        default: Callable[[str, Any], Value],
    ) -> dict[str, Value]:
        given, parameters = self._bound_arguments(signature, args, named), {}
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                given[name] = self.new_record(dict, given.get(name, {}))
            elif parameter.kind is parameter.VAR_POSITIONAL:
                given.setdefault(name, ())
            parameters[name] = (
                self.snapshot(name, given[name])
                if name in given
                else default(name, parameter.default)
            )
        return parameters

    def _require_no_recursion(self, callee: object, is_ours: bool) -> None:
        if len(self.callers) > _DEEPEST_CALL or (callee in self.callers and not is_ours):
            raise self.builder.refuse("recursion is not supported", "Use a loop")

    def inline(self, helper: FunctionType, args: Sequence[Value], named: dict[str, Value]) -> Value:
        """Lift a call of a Python function by lifting its body in place."""
        frame = type(self)(helper, self.inputs, self)
        self._require_no_recursion(helper, frame.is_ours)

        def default(name: str, value: Any) -> Value:
            if not frame.is_ours:
                self.inputs.depend_on(defaults_of, helper)
            return self.inputs.constant(name, value)

        signature = inspect.signature(helper, follow_wrapped=False)
        return frame.run_function(self._parameters(signature, args, named, default), self)

    def _call_closure(
        self, closure: Closure, args: Sequence[Value], named: dict[str, Value]
    ) -> Value:
        node = closure.definition
        frame = self.inner_frame(closure.frame, node.lineno)
        self._require_no_recursion(node, frame.is_ours)
        body = (
            [ast.copy_location(ast.Return(node.body), node)]
            if isinstance(node, ast.Lambda)
            else node.body
        )
        frame.own_names, frame.callers = frozenset(assigned(body)), (*self.callers, node)
        return self.run_frame(
            frame,
            body,
            self._parameters(signature_of(closure), args, named, lambda _, value: value),
        )


def _first_line(node: ast.expr | ast.stmt) -> str:
    text = ast.unparse(node).partition("\n")[0]
    return text.replace("result' = ", "return ").replace("gathered'", "...")


def defaults_of(function: FunctionType) -> tuple[object, ...]:
    return function.__defaults__, *(function.__kwdefaults__ or {}).items()
