"""IR expressions as C text."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

import numpy as np

from autotune.ir.dtypes import BOOL, FLOATS, INDEX, SIGNED, integer_range
from autotune.ir.expr import Check, Const, Expr, Load, Op, Sym
from autotune.ir.linear import Interval, interval, is_affine, unwrapped_interval
from autotune.ir.nodes import Program
from autotune.ir.tree import size_ranges
from autotune.targets.codegen.helpers import C_TYPES, helper, wrapping_type

ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_PLAIN = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "and": "&&", "or": "||"}
_BITWISE = {"bitand": "&", "bitor": "|", "bitxor": "^"}
# With room to step past the end of a loop.
_NARROW_LIMIT = 2**31 - 2**21


def bare(text: str) -> str:
    """The text without the parentheses around all of it."""
    depth = 0
    for position, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return text[1:-1] if position == len(text) - 1 > 0 else text
    return text


class ExpressionWriter:
    # Whether index arithmetic that is sure to fit runs in 32 bits.
    narrows = False
    infinity = "INFINITY"
    not_a_number = "NAN"

    def __init__(self, program: Program, faults: Mapping[Check, int]) -> None:
        self.program = program
        self.containers = dict(program.containers)
        self.faults = faults
        self.ranges: dict[str, Interval] = size_ranges(program)
        self.types: dict[str, str] = {}
        self.helpers: dict[str, str] = {}
        self.math_calls: dict[str, Op] = {}
        # Scalars that the function being written reaches through a pointer.
        self.indirect: set[str] = set()
        self._names: dict[str, str] = {}

    def name(self, name: str) -> str:
        """A C identifier. The final underscore keeps it apart from keywords, macros and ours."""
        if name not in self._names:
            stem = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
            stem = stem if stem[:1].isalpha() else f"v{stem}"
            taken = set(self._names.values())
            options = (f"{stem}{n or ''}_" for n in range(len(taken) + 1))
            self._names[name] = next(option for option in options if option not in taken)
        return self._names[name]

    def is_narrow(self, expr: Expr) -> bool:
        if not self.narrows or not is_affine(expr):
            return False
        fits = max(map(abs, interval(expr, self.ranges))) < _NARROW_LIMIT
        return fits and all(map(self.is_narrow, expr.args))

    def index_type(self, name: str) -> str:
        return "int" if self.is_narrow(Sym(name)) else "long long"

    def index(self, expr: Expr) -> str:
        """An integer in the narrowest type that holds it."""
        return self._text(expr, self.is_narrow(expr))

    def value(self, expr: Expr) -> str:
        """A value of exactly its dtype."""
        narrow = self.is_narrow(expr) and not isinstance(expr, Const)
        return "(long long)" * (narrow and expr.dtype == INDEX) + self._text(expr, narrow)

    def _text(self, expr: Expr, narrow: bool) -> str:
        match expr:
            case Const():
                return self._constant(expr, narrow)
            case Sym(name):
                return self.name(name)
            case Load():
                return self.element(expr)
            case Check(operation, args):
                operands = [*map(self.value, args), "&fault", str(self.faults[expr])]
                return self._helper_call(f"check_{operation}", expr.dtype, operands) or ""
        operands = [self._text(a, True) if narrow else self.value(a) for a in expr.args]
        return self._operation(expr, operands, "int32" if narrow else expr.dtype)

    def element(self, load: Load) -> str:
        base = self.name(load.array)
        if not load.args:
            return f"(*{base})" if load.array in self.indirect else base
        container = self.containers[load.array]
        write = self.index if self.is_narrow(container.elements) else self.value
        offset = write(load.args[0])
        for subscript, size in zip(load.args[1:], container.shape[1:], strict=True):
            offset = f"({offset} * {write(size)} + {write(subscript)})"
        return f"{base}[{bare(offset)}]"

    def _constant(self, constant: Const, narrow: bool) -> str:
        value, dtype = constant.value, constant.dtype
        if dtype not in FLOATS:
            if dtype == "uint64" or abs(value) >= 2**31:
                return f"({C_TYPES[dtype]}){int(value) % 2**64}ULL"
            suffix = "U" if dtype == "uint32" else "LL" if dtype == INDEX and not narrow else ""
            text = f"{abs(int(value))}{suffix}"
        elif math.isfinite(value):
            text = f"{np.float32(abs(value))!s}f" if dtype == "float32" else repr(abs(float(value)))
        else:
            text = f"({C_TYPES[dtype]}){self.not_a_number if math.isnan(value) else self.infinity}"
        return f"(-{text})" if math.copysign(1, value) < 0 else text

    def _helper_call(self, operation: str, dtype: str, operands: list[str]) -> str | None:
        if found := helper(operation, dtype):
            self.helpers[found[0]] = found[1]
            return f"{found[0]}({', '.join(map(bare, operands))})"
        return None

    def _operation(self, expr: Op, operands: list[str], dtype: str) -> str:
        name, c_type = expr.op, C_TYPES[dtype]
        match name, operands:
            case "cast", [value]:
                return f"({value} != 0)" if dtype == BOOL else f"({c_type}){value}"
            case "select", [test, then, otherwise]:
                return f"({test} ? {then} : {otherwise})"
            case "not", [value]:
                return f"(!{value})"
            case "invert", [value]:
                return f"({c_type})~{value}"
            case _, [left, right] if name in _PLAIN or name in _BITWISE:
                return f"({left} {(_PLAIN | _BITWISE)[name]} {right})"
            case "floordiv" | "mod", [left, right] if self._is_natural_division(expr):
                return f"({left} {'/' if name == 'floordiv' else '%'} {right})"
        if name in ARITHMETIC or name == "neg":
            plain = dtype in FLOATS or self._cannot_overflow(expr)
            terms = operands if plain else [f"({wrapping_type(dtype)}){o}" for o in operands]
            text = (
                f"(-{terms[0]})" if name == "neg" else f"({terms[0]} {ARITHMETIC[name]} {terms[1]})"
            )
            return text if plain else f"({c_type}){text}"
        if call := self._helper_call(name, dtype, operands):
            return call
        function = ("fabs" if name == "abs" else name) + "f" * (dtype == "float32")
        self.math_calls[function] = expr
        return f"{function}({', '.join(map(bare, operands))})"

    def _is_natural_division(self, expr: Op) -> bool:
        if expr.dtype in FLOATS:
            return False
        (low, _), (divisor, _) = (interval(arg, self.ranges) for arg in expr.args)
        return low >= 0 and divisor > 0

    def _cannot_overflow(self, expr: Op) -> bool:
        bounds = unwrapped_interval(expr, self.ranges) if expr.dtype in SIGNED else None
        least, most = integer_range(expr.dtype)
        return bounds is not None and least <= bounds[0] and bounds[1] <= most
