"""Expressions. Every conversion is explicit, so that no target has promotion rules of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import field
from functools import reduce
from itertools import chain
from typing import TypeAlias

from autotune.ir.dtypes import BOOL, FLOATS, INDEX, Number, convert
from autotune.ir.errors import KernelFault, OutOfRangeError
from autotune.ir.immutable import changed, node, remembered
from autotune.ir.operators import LARGEST_SMALL_POWER, OPERATORS

OUT_OF_RANGE = "index out of range"


@node
class Site:
    """A place in the user's source."""

    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: `{self.text}`"


@node
class Const:
    """A number of some dtype."""

    value: Number = field(compare=False)
    dtype: str = INDEX
    # Compared in place of the value, since 0.0 == -0.0 and nan != nan.
    text: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", repr(self.value))

    @property
    def args(self) -> tuple[Expr, ...]:
        return ()


@node
class Sym:
    """A size or a loop index."""

    name: str

    @property
    def dtype(self) -> str:
        return INDEX

    @property
    def args(self) -> tuple[Expr, ...]:
        return ()


@node
class Load:
    """An element of a container; `args` are its subscripts. Scalars have none."""

    array: str
    args: tuple[Expr, ...]
    dtype: str


@node
class Op:
    """An operation that cannot fail.

    Integers wrap; `floordiv` and `mod` round down and give 0 for a zero divisor. `min` and `max`
    return their first operand unless the second is strictly smaller or larger, while `minimum` and
    `maximum` propagate NaN. `and`, `or` and `select` short-circuit.
    """

    op: str
    args: tuple[Expr, ...]
    dtype: str


@node
class Check:
    """A checked operation. On failure it yields a harmless value, and the call later raises.

    `index(e, n)` is a Python subscript. `within(x, low, high)` is a range check that accepts NaN,
    `strictly` rejects NaN, and `outside` is its opposite. `add`, `sub`, `mul` and `pow` fail on
    overflow.
    """

    op: str
    args: tuple[Expr, ...]
    dtype: str
    problem: str
    site: Site

    def error(self) -> KernelFault:
        kind = OutOfRangeError if self.problem == OUT_OF_RANGE else KernelFault
        return kind(f"{self.site}: {self.problem}")


Expr: TypeAlias = Const | Sym | Load | Op | Check

ZERO = Const(0)
ONE = Const(1)
TRUE = Const(True, BOOL)
FALSE = Const(False, BOOL)
REDUCTIONS = tuple(name for name, row in OPERATORS.items() if row.identity is not None)
MATH_FUNCTIONS = tuple(name for name, row in OPERATORS.items() if row.is_math)
_GIVE_BOOL = frozenset(name for name, row in OPERATORS.items() if row.gives_bool)


def const(value: Number, dtype: str) -> Const:
    return Const(convert(value, dtype), dtype)


def op(name: str, *operands: Expr | int) -> Op:
    """An operation whose dtype follows from its operands; plain integers stand for indices."""
    args = tuple(Const(a) if isinstance(a, int) else a for a in operands)
    return Op(name, args, BOOL if name in _GIVE_BOOL else args[-1].dtype)


def cast(value: Expr, dtype: str) -> Expr:
    return value if value.dtype == dtype else Op("cast", (value,), dtype)


def is_small_power(expr: Expr) -> bool:
    """Whether it is a float's power that a few products and at most one square root give."""
    match expr:
        case Op("pow", (_, Const(exponent))) if expr.dtype in FLOATS:
            return abs(exponent) <= LARGEST_SMALL_POWER and 2 * exponent % 1 == 0
    return False


def fold(name: str, operands: Iterable[Expr]) -> Expr:
    return reduce(lambda left, right: op(name, left, right), operands)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return fold("and", list(conditions) or [TRUE])


def operands_of(name: str, expr: Expr) -> list[Expr]:
    """The leaves of a chain of one operation: the inverse of `fold`."""
    if isinstance(expr, Op) and expr.op == name:
        return [leaf for arg in expr.args for leaf in operands_of(name, arg)]
    return [expr]


def subexpressions(expr: Expr) -> Iterator[Expr]:
    stack = [expr]
    while stack:
        current = stack.pop()
        yield current
        stack.extend(reversed(current.args))


def with_args(expr: Expr, args: Iterable[Expr]) -> Expr:
    return changed(expr, args=tuple(args)) if expr.args else expr


def rewrite(expr: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply `rule` to every subexpression, innermost first."""
    return rule(with_args(expr, [rewrite(arg, rule) for arg in expr.args]) if expr.args else expr)


@remembered
def symbols(expr: Expr) -> frozenset[str]:
    own = [expr.name] if isinstance(expr, Sym) else []
    return frozenset(own).union(*map(symbols, expr.args))


@remembered
def size_of(expr: Expr) -> int:
    """The number of nodes in the expression, counting a shared subexpression at every use."""
    return 1 + sum(map(size_of, expr.args))


def loads(expr: Expr) -> list[Load]:
    return list(_loads(expr))


@remembered
def _loads(expr: Expr) -> tuple[Load, ...]:
    inner = tuple(chain.from_iterable(map(_loads, expr.args)))
    return (expr, *inner) if isinstance(expr, Load) else inner


@remembered
def can_fail(expr: Expr) -> bool:
    return isinstance(expr, Check) or any(map(can_fail, expr.args))
