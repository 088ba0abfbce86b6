"""Questions that are answered while lifting: types, dtypes, and pure functions of constants."""

from __future__ import annotations

import math
import numbers
from collections import namedtuple
from collections.abc import Iterator
from types import BuiltinMethodType, FunctionType
from typing import Any

import numpy as np

from autotune.frontends.core.arrays.memory import as_array
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import fixed_integer, numpy_type
from autotune.frontends.core.table import FUNCTIONS
from autotune.frontends.core.values import (
    NONE,
    Array,
    Closure,
    Complex,
    ListValue,
    Method,
    NamedValue,
    NumberType,
    RandomStream,
    Record,
    Scalar,
    Slice,
    Static,
    StoredList,
    SymbolicIterator,
    SymbolicSequence,
    Table,
    Value,
    describe,
)
from autotune.ir.dtypes import BOOL, FLOATS, numpy_dtype
from autotune.ir.expr import Const

_PURE = (
    namedtuple,
    *(np.dtype, np.finfo, np.iinfo, np.issubdtype, np.promote_types, np.can_cast, issubclass),
    *(math.factorial, math.comb, math.perm, math.isqrt, math.gcd, math.lcm, ord),
)
_WEAK_TYPES = {BOOL: bool, "int64": int, "uint64": int}


def python_value(builder: Builder, value: Value) -> Any:
    """The Python object that a constant stands for. An integer among the sizes is fixed."""
    match value:
        case Static(thing):
            return numpy_type(thing)
        case Scalar(Const(number)):
            return number
        case Scalar(expr) if expr.dtype not in FLOATS:
            return fixed_integer(builder, value, "this number")
        case tuple():
            items = [python_value(builder, item) for item in value]
            return items if isinstance(value, ListValue) else tuple(items)
    raise builder.refuse(f"a constant is needed here, not {describe(value)}", "Write one")


def is_pure(function: Any) -> bool:
    """Whether a call of it with constant arguments can be made while lifting."""
    is_of_text = isinstance(function, BuiltinMethodType) and isinstance(function.__self__, str)
    return is_of_text or any(function is known for known in _PURE)


def _class_of_number(number: NumberType) -> type:
    return _WEAK_TYPES.get(number.dtype, float) if number.weak else numpy_dtype(number.dtype).type


def classes_of(builder: Builder, value: Value) -> set[type]:
    """The classes that the value may have."""
    match value:
        case Scalar(types=types):
            return set(map(_class_of_number, types))
        case Complex(weak=weak):
            return {complex if weak else np.dtype(as_array(builder, value).dtype).type}
        case Static(thing):
            return {type(thing)}
        case Record(kind) | RandomStream(kind) | NamedValue(kind=kind):
            return {kind}
        case Table(rank=0):
            return {np.void}
    if type(value) not in _CLASSES:
        raise builder.refuse(
            f"the type of {describe(value)} is not known here", "Leave the test out"
        )
    return {_CLASSES[type(value)]}


_CLASSES: dict[type, type] = {
    Array: np.ndarray,
    Table: np.ndarray,
    tuple: tuple,
    ListValue: list,
    StoredList: list,
    Slice: slice,
    SymbolicSequence: range,
    SymbolicIterator: Iterator,
    Closure: FunctionType,
    Method: FunctionType,
}


def _the_only(builder: Builder, answers: set[Any]) -> Any:
    if len(answers) > 1:
        raise builder.refuse_varying("the type of this number depends on the data", "Convert it")
    return answers.pop()


def _is_instance(builder: Builder, value: Value, kinds: Value, /) -> Scalar:
    wanted = python_value(builder, kinds)
    return Scalar.of(
        _the_only(builder, {issubclass(c, wanted) for c in classes_of(builder, value)})
    )


def _result_type(builder: Builder, *values: Value) -> Static:
    def stand_in(value: Value) -> Any:
        if isinstance(value, Static):
            return numpy_type(value.value)
        dtype = np.dtype(as_array(builder, value, masked=True).dtype)
        return dtype.type(0).item() if getattr(value, "weak", False) else dtype

    return Static(np.result_type(*map(stand_in, values)))


def _is_complex(builder: Builder, x: Value) -> bool:
    return len(as_array(builder, x, masked=True).parts) == 2


def _slice(builder: Builder, first: Value, *rest: Value) -> Slice:
    return Slice(*((first, *rest, NONE)[:3] if rest else (NONE, first, NONE)))


FUNCTIONS |= {
    isinstance: _is_instance,
    type: lambda builder, value, /: Static(_the_only(builder, classes_of(builder, value))),
    callable: lambda builder, value, /: Scalar.of(
        any("__call__" in dir(kind) for kind in classes_of(builder, value))
    ),
    slice: _slice,
    np.isscalar: lambda builder, element: _is_instance(
        builder, element, Static((numbers.Number, np.generic, str))
    ),
    np.iscomplexobj: lambda builder, x: Scalar.of(_is_complex(builder, x)),
    np.isrealobj: lambda builder, x: Scalar.of(not _is_complex(builder, x)),
    np.result_type: _result_type,
}
