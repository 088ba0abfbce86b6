"""Expressions with Python's operators, so that the definition of an operator reads as its formula."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from autotune.ir.dtypes import BOOL, Number
from autotune.ir.errors import UnsupportedError
from autotune.ir.expr import Expr, cast, const, op

Operand: TypeAlias = "Term | Number"


def call(name: str, *operands: Operand) -> Term:
    """An operator of the IR. Python's numbers take the dtype of the last term."""
    dtype = [x.expr.dtype for x in operands if isinstance(x, Term)][-1]
    return Term(op(name, *(x.expr if isinstance(x, Term) else const(x, dtype) for x in operands)))


def _binary(name: str, is_reflected: bool = False) -> Callable[[Term, Operand], Term]:
    def method(self: Term, other: Operand) -> Term:
        return call(name, other, self) if is_reflected else call(name, self, other)

    return method


class Term:
    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    @property
    def dtype(self) -> str:
        return self.expr.dtype

    def to(self, dtype: str) -> Term:
        return Term(cast(self.expr, dtype))

    def like(self, value: Number) -> Term:
        return Term(const(value, self.dtype))

    def __float__(self) -> float:
        """A definition has met a number of the call where it needs a constant."""
        raise UnsupportedError("one of its settings varies from call to call")

    __bool__ = __float__

    def __neg__(self) -> Term:
        return call("neg", self)

    def __invert__(self) -> Term:
        return call("not" if self.dtype == BOOL else "invert", self)

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    __floordiv__, __mod__ = _binary("floordiv"), _binary("mod")
    __lt__, __gt__ = _binary("lt"), _binary("lt", True)
    __le__, __ge__ = _binary("le"), _binary("le", True)
    __and__, __or__, __xor__ = _binary("bitand"), _binary("bitor"), _binary("bitxor")


def where(condition: Term, then: Operand, otherwise: Operand) -> Term:
    return call("select", condition, then, otherwise)


def is_nan(x: Term) -> Term:
    return call("ne", x, x)
