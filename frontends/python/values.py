"""The symbolic values that stand for Python's while a function is lifted."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from autotune.ir.dtypes import BOOL, FLOATS, INDEX, Number, convert, integer_range
from autotune.ir.expr import Const, Expr, Load
from autotune.ir.nodes import Container


@dataclass(frozen=True)
class Kind:
    """A run-time type. Python's own numbers are `weak`: NumPy's types decide over them."""

    dtype: str
    weak: bool = False
    literal: Number | None = field(default=None, compare=False)
    text: str = ""

    @staticmethod
    def of(value: Number) -> Kind:
        dtype = BOOL if isinstance(value, bool) else INDEX if isinstance(value, int) else "float64"
        return Kind(dtype, True, value, repr(value))

    def fits(self, dtype: str) -> bool:
        """Whether this is a known number that `dtype` holds exactly."""
        value = self.literal
        if value is None or (self.dtype != BOOL and dtype == BOOL):
            return False
        if dtype not in FLOATS and self.dtype in FLOATS:
            return False
        return value != value or convert(value, dtype) == value


Kinds: TypeAlias = frozenset[Kind]
PYTHON_INT: Kinds = frozenset([Kind(INDEX, True)])
PYTHON_FLOAT: Kinds = frozenset([Kind("float64", True)])
PYTHON_BOOL: Kinds = frozenset([Kind(BOOL, True)])


def storage(kinds: Iterable[Kind]) -> str:
    """A dtype that keeps the value of each of these kinds."""
    listed = list(kinds)
    dtypes = [kind.dtype for kind in listed if kind.literal is None]
    narrow = np.result_type(*dtypes).name if dtypes else None
    dtypes += [kind.dtype for kind in listed if narrow is None or not kind.fits(narrow)]
    return np.result_type(*dtypes).name


def widened(kinds: Kinds) -> Kinds:
    """Forget literals once there are several, so that a counter's type settles."""
    if sum(kind.literal is not None for kind in kinds) <= 1:
        return kinds - {k for k in kinds if k.literal is not None and Kind(k.dtype, True) in kinds}
    return frozenset(Kind(kind.dtype, kind.weak) for kind in kinds)


@dataclass(frozen=True)
class Scalar:
    """A number. After `s = 0; s += A[i]` a variable has several kinds, and `expr` holds any.

    `bound` is the flag of a variable that may never have been assigned.
    """

    expr: Expr
    kinds: Kinds
    bound: Load | None = None

    @staticmethod
    def of(value: Number) -> Scalar:
        kind = Kind.of(value)
        huge = kind.dtype == INDEX and value > integer_range(INDEX)[1]
        return Scalar(Const(value, "uint64" if huge else kind.dtype), frozenset([kind]))

    @staticmethod
    def typed(expr: Expr, weak: bool = False) -> Scalar:
        return Scalar(expr, frozenset([Kind(expr.dtype, weak)]))

    @property
    def weak(self) -> bool:
        return all(kind.weak for kind in self.kinds)


@dataclass(frozen=True)
class Array:
    """A view of a container: `place` turns the view's subscripts into the container's."""

    container: Container
    shape: tuple[Expr, ...]
    place: Callable[[Sequence[Expr]], Sequence[Expr]] = tuple

    @property
    def dtype(self) -> str:
        return self.container.dtype

    def at(self, subscripts: Sequence[Expr]) -> Load:
        return self.container.at(*self.place(subscripts))


@dataclass(frozen=True)
class Static:
    """A Python object known while lifting: a module, a function, a dtype, None."""

    value: Any


@dataclass(frozen=True)
class Sequenced:
    """What a `for` loop runs over: `item(n)` for each n from `start` up to `stop`."""

    start: Expr
    stop: Expr
    item: Callable[[Expr], Value]


@dataclass(frozen=True)
class Slice:
    start: Value
    stop: Value
    step: Value


Value: TypeAlias = "Scalar | Array | Static | Sequenced | Slice | tuple[Value, ...]"
NONE = Static(None)


def describe(value: Value) -> str:
    match value:
        case Scalar():
            return "a number"
        case Array():
            return "an array"
        case Static(None):
            return "None"
        case Static(thing):
            return f"a {type(thing).__name__}"
    return "a tuple" if isinstance(value, tuple) else "a slice or range"
