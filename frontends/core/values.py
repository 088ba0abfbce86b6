"""The symbolic values that stand for Python's while a function is lifted."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from autotune.ir.dtypes import BOOL, COMPLEX_PARTS, FLOATS, INDEX, Number, convert, integer_range
from autotune.ir.expr import ONE, ZERO, Const, Expr, Load, Sym, loads
from autotune.ir.nodes import Container
from autotune.ir.simplify import substitute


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
class Complex:
    real: Expr
    imag: Expr
    weak: bool = False


Numeric: TypeAlias = Scalar | Complex


def parts_of(number: Numeric) -> tuple[Expr, ...]:
    return (number.expr,) if isinstance(number, Scalar) else (number.real, number.imag)


def number_from(parts: Sequence[Expr]) -> Numeric:
    return Scalar.typed(parts[0]) if len(parts) == 1 else Complex(parts[0], parts[1])


def dtype_of_parts(parts: Sequence[Expr]) -> str:
    pairs = {part: whole for whole, part in COMPLEX_PARTS.items()}
    return parts[0].dtype if len(parts) == 1 else pairs[parts[0].dtype]


def axes(rank: int) -> list[Expr]:
    """The stand-ins for an array's subscripts."""
    return [Sym(f"?{axis}") for axis in range(rank)]


@dataclass(frozen=True)
class Array:
    """An array as the formula for one element, in terms of `axes`. Complex ones have two `parts`.

    A `stored` array is a view of memory. Any other is computed where it is used, so it must be
    put in memory before anything else is stored. With a `mask` it stands for `array[mask]`.
    """

    shape: tuple[Expr, ...]
    parts: tuple[Expr, ...]
    stored: bool = False
    mask: Expr | None = None
    # A container whose memory NumPy might share with this array, though it is not stored here.
    twin: str = ""

    @staticmethod
    def whole(container: Container, is_complex: bool = False) -> Array:
        shape = container.shape[: len(container.shape) - is_complex]
        ends = [(ZERO,), (ONE,)] if is_complex else [()]
        return Array(shape, tuple(container.at(*axes(len(shape)), *end) for end in ends), True)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> str:
        return dtype_of_parts(self.parts)

    @property
    def selection(self) -> tuple[Expr, int] | None:
        """Masked arrays line up element by element only where this is the same."""
        return None if self.mask is None else (self.mask, self.rank)

    @property
    def element(self) -> Numeric:
        return number_from(self.parts)

    @property
    def home(self) -> str:
        """The container of a stored array."""
        assert isinstance(self.parts[0], Load)
        return self.parts[0].array

    def remapped(self, shape: Iterable[Expr], subscripts: Sequence[Expr]) -> Array:
        """The array whose element, at the new axes, is this one's at the `subscripts`."""
        table = {f"?{axis}": subscript for axis, subscript in enumerate(subscripts)}
        parts = tuple(substitute(part, table) for part in self.parts)
        return Array(
            tuple(shape), parts, self.stored, self.mask and substitute(self.mask, table), self.twin
        )

    def detached(self, may_share: bool = False) -> Array:
        """As a copy in NumPy; or as what `may_share` its memory there, so that no store is safe."""
        twin = (self.home if self.stored else self.twin) if may_share else ""
        return replace(self, stored=False, twin=twin)

    def at(self, subscripts: Sequence[Expr]) -> Array:
        return self.remapped((), subscripts)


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
    arrays: tuple[Value, ...] = ()


@dataclass(frozen=True)
class Once:
    """An iterator, such as a `zip`, made inside so many `repeats`. It gives its items only once."""

    items: Sequenced | tuple[Value, ...]
    repeats: int
    identity: object = field(default_factory=object)


@dataclass(frozen=True)
class Slice:
    start: Value
    stop: Value
    step: Value


@dataclass(frozen=True)
class Method:
    """A function with its first argument."""

    function: Any
    owner: Value


class Listed(tuple["Value", ...]):
    """A list. It acts like a tuple, except as a subscript."""


Value: TypeAlias = (
    "Numeric | Array | Static | Sequenced | Once | Slice | Method | tuple[Value, ...]"
)
NONE = Static(None)


def describe(value: Value) -> str:
    match value:
        case Scalar():
            return "a number"
        case Complex():
            return "a complex number"
        case Array():
            return "an array"
        case Method():
            return "a method"
        case Once():
            return "an iterator"
        case Static(None):
            return "None"
        case Static(thing):
            return f"a {type(thing).__name__}"
    return "a tuple" if isinstance(value, tuple) else "a slice or range"


def containers_in(value: Value) -> set[str]:
    """The containers that a value reads when it is used."""
    match value:
        case Scalar() | Complex():
            return {load.array for part in parts_of(value) for load in loads(part)}
        case Array(_, parts, _, mask):
            return {load.array for part in (*parts, mask or ZERO) for load in loads(part)}
        case Method(_, owner) | Once(owner) | Sequenced(arrays=owner):
            return containers_in(owner)
        case Slice(start, stop, step):
            return containers_in((start, stop, step))
        case tuple():
            return {name for item in value for name in containers_in(item)}
    return set()
