"""A kernel as a PyTorch operator, whose shapes `torch.compile` can work out."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch

from autotune.frontends.core.signature import (
    Fixed,
    Given,
    Made,
    Returned,
    ReturnShape,
    Trimmed,
    extent_name,
)
from autotune.ir.dtypes import ARGUMENT_DTYPES, numpy_dtype
from autotune.ir.errors import UnsupportedError, UsageError
from autotune.ir.expr import Const, Expr, Op, Sym, symbols
from autotune.ir.operators import OPERATORS
from autotune.ir.simplify import evaluate
from autotune.ir.tree import written_names
from autotune.kernels.arguments import is_array_like
from autotune.kernels.kernel import Function, Kernel
from autotune.kernels.source import Call
from autotune.targets.tensors import dtype_name, torch_dtype
from autotune.torch.graphs import hint
from autotune.torch.threads import with_torch_threads

_SCHEMA_TYPES = (
    (torch.Tensor, "Tensor"),
    (bool | torch.SymBool, "bool"),
    (int | torch.SymInt, "SymInt"),
    (float | torch.SymFloat, "float"),
)
_MOST_REMEMBERED = 1024
_serials = count()


def _schema_type(value: object) -> str:
    """Nothing for a constant, such as None or text, for which the operator is made."""
    return next((name for kind, name in _SCHEMA_TYPES if isinstance(value, kind)), "")


def _stand_in(name: str, value: Any) -> Any:
    """What lifting needs of an argument. An array that is never touched takes no memory."""
    if isinstance(value, torch.Tensor):
        shape, dtype = list(map(hint, value.shape)), dtype_name(value.dtype)
        if dtype not in ARGUMENT_DTYPES or None in shape:
            raise UsageError(f"argument `{name}` is {value.dtype}, or the data decide its shape")
        return np.empty(shape, numpy_dtype(dtype))
    if isinstance(value, tuple):
        return tuple(int(x) if isinstance(x, torch.SymInt) else _constant(name, x) for x in value)
    return hint(value) if _schema_type(value) else _constant(name, value)


def _constant(name: str, value: Any) -> Any:
    if is_array_like(value) or isinstance(value, list | dict):
        raise UsageError(
            f"argument `{name}` holds a {type(value).__name__}: an operator takes each tensor as an "
            "argument of its own, beside numbers and constants"
        )
    return value


def _symbolic(expr: Expr, sizes: Mapping[str, Any]) -> Any:
    """Its value, where sizes may be symbols of PyTorch's. What is asked of them becomes a guard."""
    match expr:
        case Const(value):
            return value
        case Sym(name):
            return sizes[name]
        case Op(name, args) if name in (
            "add",
            "sub",
            "mul",
            "neg",
            "min",
            "max",
            "lt",
            "le",
            "eq",
            "ne",
        ):
            return OPERATORS[name].fold(*(_symbolic(arg, sizes) for arg in args))  # type: ignore[misc]
        case Op("floordiv", (value, Const(divisor))) if divisor > 0:
            return _symbolic(value, sizes) // divisor
    return evaluate(expr, {name: int(sizes[name]) for name in symbols(expr)})


def _leaves(shape: Any, value: Any = None) -> list[tuple[ReturnShape, Any]]:
    """What a call returns, out of its tuples and lists."""
    items = (
        shape.items if isinstance(shape, Made) and issubclass(shape.kind, list | tuple) else shape
    )
    if type(items) is not tuple:
        return [(shape, value)]
    return [leaf for n, item in enumerate(items) for leaf in _leaves(item, value and value[n])]


def _rebuilt(shape: Any, leaf: Callable[[ReturnShape], Any]) -> Any:
    if isinstance(shape, Made):
        items = [_rebuilt(item, leaf) for item in shape.items]
        return items if shape.kind is list else tuple.__new__(shape.kind, items)
    return tuple([_rebuilt(item, leaf) for item in shape]) if type(shape) is tuple else leaf(shape)


class Form(NamedTuple):
    """The operator for one kind of call. It returns the `new` ones among the kernel's results."""

    operator: Any
    returns: ReturnShape
    new: tuple[ReturnShape, ...]
    written: frozenset[str]

    @property
    def repeats_arrays(self) -> bool:
        """Whether the kernel returns an argument, or one result twice."""
        return sum(not isinstance(leaf, Fixed) for leaf, _ in _leaves(self.returns)) > len(self.new)


class Operator:
    """A schema says which arguments are tensors and which change, so each kind of call has its own."""

    def __init__(self, kernel: Function) -> None:
        self.kernel = kernel if isinstance(kernel, Kernel) else Kernel(kernel)
        self.name, self.signature = self.kernel.definition.name, self.kernel.definition.signature
        self._forms: dict[object, Form] = {}
        self._by_shapes: dict[object, Form] = {}

    def _apply(self, function: Callable[..., Any], given: Mapping[str, Any]) -> Any:
        (bound := self.signature.bind_partial()).arguments.update(given)
        return function(*bound.args, **bound.kwargs)

    def _call(self, given: Mapping[str, Any]) -> Call:
        plain = {name: _stand_in(name, value) for name, value in given.items()}
        call: Call = self._apply(
            lambda *args, **keywords: self.kernel.definition.bind(args, keywords), plain
        )
        return call

    def form(self, given: Mapping[str, Any]) -> Form:
        if not any(isinstance(value, torch.Tensor) for value in given.values()):
            raise UsageError(f"the operator `{self.name}` needs a tensor among its arguments")
        shapes = repr(
            [
                (x.dtype, x.shape, *map(hint, x.shape))
                if isinstance(x, torch.Tensor)
                else float
                if isinstance(x, float)
                else x
                for x in given.values()
            ]
        )
        if shapes not in self._by_shapes:
            if len(self._by_shapes) > _MOST_REMEMBERED:
                self._by_shapes.clear()
            call = self._call(given)
            constants = {n: _stand_in(n, x) for n, x in given.items() if not _schema_type(x)}
            written = frozenset(written_names(call.lifted.program.body) & given.keys())
            key = *map(_schema_type, given.values()), repr(constants), written, call.lifted.returns
            if key not in self._forms:
                self._forms[key] = self._registered(given, constants, written, call)
            self._by_shapes[shapes] = self._forms[key]
        return self._by_shapes[shapes]

    def _registered(
        self,
        given: Mapping[str, Any],
        constants: Mapping[str, Any],
        written: frozenset[str],
        call: Call,
    ) -> Form:
        returns, results = call.lifted.returns, call.lifted.program.results
        leaves = [leaf for leaf, _ in _leaves(returns)]
        if not all(isinstance(leaf, Returned | Trimmed | Fixed | Given) for leaf in leaves):
            raise UnsupportedError(f"the operator `{self.name}` may return only arrays and numbers")
        new = tuple(
            dict.fromkeys(
                x
                for x in leaves
                if isinstance(x, Trimmed) or (isinstance(x, Returned) and x.name in results)
            )
        )
        names = [name for name in given if name not in constants]
        parameters = (
            f"{_schema_type(given[name])}{f'(a{n}!)' * (name in written)} x{n}"
            for n, name in enumerate(names)
        )
        outputs = "Tensor" if len(new) == 1 else f"({', '.join(['Tensor'] * len(new))})"

        def with_names(function: Callable[..., list[Any]], *values: Any) -> Any:
            found = function(new, {**constants, **dict(zip(names, values, strict=True))})
            return found[0] if len(found) == 1 else tuple(found) or None

        operator = torch.library.custom_op(
            f"autotune::{re.sub('[^A-Za-z0-9_]', '_', self.name)}_{next(_serials)}",
            partial(with_names, partial(self._run, returns)),
            mutates_args=[f"x{n}" for n, name in enumerate(names) if name in written],
            schema=f"({', '.join(parameters)}) -> {outputs}",
        )
        operator.register_fake(partial(with_names, self._without_data))
        return Form(operator, returns, new, written)

    def _run(
        self, returns: ReturnShape, new: Sequence[ReturnShape], given: Mapping[str, Any]
    ) -> list[Any]:
        with torch.no_grad():
            found = dict(_leaves(returns, with_torch_threads(self._apply, self.kernel, given)))
        numbers = (
            np.asarray(found[x]) if isinstance(x, Returned) and x.weak else found[x] for x in new
        )
        return [torch.as_tensor(value, device=_device(given)) for value in numbers]

    def _without_data(self, new: Sequence[ReturnShape], given: Mapping[str, Any]) -> list[Any]:
        """The results' shapes and dtypes are those of their arrays in the program."""
        call = self._call(given)
        sizes: dict[str, Any] = dict(call.arguments.sizes)
        for name, value in given.items():
            if isinstance(value, torch.Tensor):
                sizes |= {extent_name(name, axis): n for axis, n in enumerate(value.shape)}
            elif name in sizes:
                sizes[name] = value
        # PyTorch traces again for sizes that break what lifting has assumed.
        for guard in call.lifted.guards:
            bool(_symbolic(guard, sizes))
        sizes = {n: int(size) for n, size in sizes.items()} if call.lifted.derived else sizes

        def empty(result: ReturnShape) -> Any:
            whole = result.array if isinstance(result, Trimmed) else result
            assert isinstance(whole, Returned)
            container = call.lifted.program.containers[whole.name]
            shape, dtype = (
                [_symbolic(e, sizes) for e in container.shape],
                numpy_dtype(container.dtype),
            )
            if whole.is_complex:
                shape, dtype = shape[:-1], np.result_type(dtype, 1j)
            if isinstance(result, Trimmed):
                shape = [torch.library.get_ctx().new_dynamic_size() for _ in shape]
            return torch.empty(shape, dtype=torch_dtype(dtype), device=_device(given))

        return list(map(empty, new))

    def new_results(self, form: Form, given: Mapping[str, Any]) -> tuple[Any, ...]:
        found = form.operator(*filter(_schema_type, given.values()))
        return (found,) if len(form.new) == 1 else tuple(found or ())

    def returned(self, form: Form, given: Mapping[str, Any], new: Sequence[Any]) -> Any:
        def leaf(shape: Any) -> Any:
            if shape in form.new:
                return new[form.new.index(shape)]
            return shape.value if isinstance(shape, Fixed) else given[shape.name]

        return _rebuilt(form.returns, leaf)

    def __call__(self, given: Mapping[str, Any]) -> Any:
        return self.returned(form := self.form(given), given, self.new_results(form, given))


def _device(given: Mapping[str, Any]) -> Any:
    devices = [value.device for value in given.values() if isinstance(value, torch.Tensor)]
    return next((device for device in devices if device.type != "cpu"), devices[0])
