"""Sizes that Python works out before a call, such as `int(duration / step)`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from autotune.ir.dtypes import numpy_dtype
from autotune.ir.expr import Check, Const, Expr, Load, Op, Sym
from autotune.ir.immutable import node
from autotune.ir.linear import SIZE_LIMIT


class Recipe(Protocol):
    def size(self, known: Mapping[str, Any]) -> int | None:
        """From the sizes and scalar arguments of a call. None if there is no such size for them."""


_UFUNCS = {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "neg": "negative",
    "floordiv": "floor_divide",
    "pow": "power",
    "min": "minimum",
    "max": "maximum",
    "shl": "left_shift",
    "shr": "right_shift",
    "bitand": "bitwise_and",
    "bitor": "bitwise_or",
    "bitxor": "bitwise_xor",
    "lt": "less",
    "le": "less_equal",
    "eq": "equal",
    "ne": "not_equal",
    "not": "logical_not",
    "cast": "asarray",
}
_RANGE_CHECKS: dict[str, Callable[..., Any]] = {
    "within": lambda x, low, high: not (x < low or high < x),
    "strictly": lambda x, low, high: low <= x <= high,
    "outside": lambda x, low, high: not low <= x <= high,
}


def computed(expr: Expr, known: Mapping[str, Any]) -> Any:
    """Raises ArithmeticError where a check fails, and LookupError for what NumPy cannot compute."""
    match expr:
        case Const(value):
            result = value
        case Sym(name) | Load(name, ()):
            result = known[name]
        case Op("select", (test, then, otherwise)):
            result = computed(then if computed(test, known) else otherwise, known)
        case Op("and" | "or", (first, second)):
            is_decided = bool(computed(first, known)) == (expr.op == "or")
            result = expr.op == "or" if is_decided else computed(second, known)
        case Check(name, args) if name in _RANGE_CHECKS:
            result, *limits = (computed(arg, known) for arg in args)
            if not _RANGE_CHECKS[name](result, *limits):
                raise ArithmeticError(expr.problem)
        case Op(name, args) | Check(name, args):
            function, values = vars(np)[_UFUNCS.get(name, name)], [computed(a, known) for a in args]
            if isinstance(expr, Check) and not math.fabs(function(*map(float, values))) < 2**62:
                raise ArithmeticError(expr.problem)
            result = function(*values)
        case _:
            raise LookupError(expr)
    return np.asarray(result).astype(numpy_dtype(expr.dtype))[()]


@node
class Formula:
    """An integer or a condition over sizes and scalar arguments."""

    expr: Expr

    def size(self, known: Mapping[str, Any]) -> int | None:
        try:
            with np.errstate(all="ignore"):
                value = int(computed(self.expr, known))
        except (ArithmeticError, LookupError, ValueError):
            return None
        return value if abs(value) < SIZE_LIMIT else None
