"""IR expressions as C text."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from functools import cache
from itertools import count
from string import Template

import numpy as np

from autotune.ir.alignment import flat_offset
from autotune.ir.dtypes import (
    ELEMENT_TYPES,
    FLOATS,
    HALVES,
    INDEX,
    SIGNED,
    integer_range,
    itemsize,
    numpy_dtype,
    wrapping_type,
)
from autotune.ir.expr import Check, Const, Expr, Load, Op, Sym, cast
from autotune.ir.half_precision import in_float32
from autotune.ir.linear import Interval, interval, is_affine, unwrapped_interval
from autotune.ir.nodes import Program, Storage
from autotune.ir.operators import BRANCHING_CHECKS, CHECKS, OPERATORS
from autotune.ir.tree import size_ranges
from autotune.targets.codegen.halves import CONVERSIONS

_PARAMETERS = {1: ("a",), 2: ("a", "b"), 3: ("x", "low", "high")}
_REPORT = "int found = bad ? code : 0; *fault = found > *fault ? found : *fault;"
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


@cache
def _for_dtype(template: str, dtype: str, c_type: str) -> str:
    """An operator's text for one dtype, with `{0}`, `{1}` and `{2}` for its operands."""
    values = {"T": c_type, "U": wrapping_type(dtype), "f": ELEMENT_TYPES[dtype].suffix}
    operands = {"a": "{0}", "b": "{1}", "c": "{2}"}
    return Template(template).substitute(
        values | operands, bits=8 * itemsize(dtype), report=_REPORT
    )


class ExpressionWriter:
    # Whether index arithmetic that is sure to fit runs in 32 bits.
    narrows = False
    # Whether a check may be a branch, which is cheaper but keeps its loop from vectorising.
    branches = False
    infinity = "INFINITY"
    not_a_number = "NAN"

    def __init__(self, program: Program, faults: Mapping[Check, int]) -> None:
        self.program = program
        self.containers = dict(program.containers)
        self.faults = faults
        self.ranges: dict[str, Interval] = size_ranges(program)
        self.types: dict[str, str] = {}
        self.helpers: dict[str, str] = {}
        self.math_calls: dict[str, Op | Check] = {}
        # Scalars that the function being written reaches through a pointer.
        self.indirect: set[str] = set()
        # Simpler expressions that have the same values within the loop being written.
        self.known_as: dict[Expr, Expr] = {}
        # The checks that cannot fail there.
        self.passing: frozenset[Check] = frozenset()
        self._names: dict[str, str] = {}
        self._taken: set[str] = set()

    def name(self, name: str) -> str:
        """A C identifier. The final underscore keeps it apart from keywords, macros and ours."""
        if name not in self._names:
            stem = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
            stem = stem if stem[:1].isalpha() else f"v{stem}"
            options = (f"{stem}{n or ''}_" for n in count())
            self._names[name] = next(option for option in options if option not in self._taken)
            self._taken.add(self._names[name])
        return self._names[name]

    def c_type(self, dtype: str) -> str:
        return ELEMENT_TYPES[dtype].c_type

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
            case Op() if self.known_as and expr in self.known_as:
                return self.value(self.known_as[expr])
            case Op("cast", (value,)) if expr.dtype in HALVES:
                return self._as_half(value, expr.dtype)
            case Op("cast", (value,), "float32") if value.dtype in HALVES:
                return self._as_float(value)
            case Op() if (wide := in_float32(expr)) is not expr:
                return self.value(wide)
            case Const():
                return self._constant(expr, narrow)
            case Sym(name):
                return self.name(name)
            case Load():
                return self.element(expr)
            case Check(name, args) if expr in self.passing:
                return self.value(args[0] if name == "index" else Op(name, args, expr.dtype))
            case Check(_, args):
                operands = [*map(self.value, args), "&fault", str(self.faults[expr])]
                return self._operation(expr, operands, expr.dtype)
        operands = [self._text(a, True) if narrow else self.value(a) for a in expr.args]
        return self._operation(
            expr, operands, "int32" if narrow and expr.dtype == INDEX else expr.dtype
        )

    def _as_float(self, half: Expr) -> str:
        if isinstance(half, Const):
            return self.value(Const(half.value, "float32"))
        return self._converted(f"from_{half.dtype}", self.value(half))

    def _as_half(self, value: Expr, dtype: str) -> str:
        if value.dtype == "float32" or itemsize(value.dtype) < 4:
            return self._converted(f"to_{dtype}", self.value(cast(value, "float32")))
        odd = self._converted("round_to_odd", self.value(cast(value, "float64")))
        return self._converted(f"to_{dtype}", odd)

    def _converted(self, function: str, text: str) -> str:
        self.helpers[function] = CONVERSIONS[function]
        return f"{function}({bare(text)})"

    def element(self, load: Load) -> str:
        base = self.name(load.array)
        if not load.args:
            return f"(*{base})" if load.array in self.indirect else base
        container = self.containers[load.array]
        write = self.index if self.is_narrow(container.elements) else self.value
        if self.narrows and container.storage in (Storage.SHARED, Storage.REGISTERS):
            # As one sum, the parts that unrolling makes constant become the instruction's offset.
            return f"{base}[{bare(write(flat_offset(load, container, {}).expr()))}]"
        offset = write(load.args[0])
        for subscript, size in zip(load.args[1:], container.shape[1:], strict=True):
            offset = f"({offset} * {write(size)} + {write(subscript)})"
        return f"{base}[{bare(offset)}]"

    def _constant(self, constant: Const, narrow: bool) -> str:
        value, dtype = constant.value, constant.dtype
        if dtype in HALVES:
            return f"0x{np.array(value, numpy_dtype(dtype)).view(np.uint16):04x}"
        if dtype not in FLOATS:
            if dtype == "uint64" or abs(value) >= 2**31:
                return f"({self.c_type(dtype)}){int(value) % 2**64}ULL"
            suffix = "U" if dtype == "uint32" else "LL" if dtype == INDEX and not narrow else ""
            text = f"{abs(int(value))}{suffix}"
        elif math.isfinite(value):
            suffix = ELEMENT_TYPES[dtype].suffix
            text = f"{np.float32(abs(value))!s}{suffix}" if suffix else repr(abs(float(value)))
        else:
            text = (
                f"({self.c_type(dtype)}){self.not_a_number if math.isnan(value) else self.infinity}"
            )
        return f"(-{text})" if math.copysign(1, value) < 0 else text

    def _operation(self, expr: Op | Check, operands: list[str], dtype: str) -> str:
        """Fill in the operator's template. One that is a function's body is defined and called."""
        is_check = isinstance(expr, Check)
        is_branch = is_check and self.branches and expr.op in BRANCHING_CHECKS
        row = (BRANCHING_CHECKS if is_branch else CHECKS if is_check else OPERATORS)[expr.op]
        template = row.plain if row.plain and self._is_plain(expr) else row.template(dtype)
        match expr:
            # A shift and a mask round down, as Python does.
            case Op("floordiv" | "mod", (_, Const(int(divisor))), "int64") if (
                (self.narrows or template != row.plain) and divisor > 0 and divisor.bit_count() == 1
            ):
                template = (
                    f"($a >> {divisor.bit_length() - 1})"
                    if expr.op == "floordiv"
                    else "($a & ($b - 1))"
                )
        assert template, "the verifier knows every operator"
        c_type = self.c_type(dtype)
        text = _for_dtype(template, dtype, c_type)
        if row.vector_form and dtype in FLOATS:
            self.math_calls[row.vector_form + ELEMENT_TYPES[dtype].suffix] = expr
        if text.startswith("{"):
            name = f"{'branch_' * is_branch}{'check_' * is_check}{expr.op}_{dtype}"
            parameters = [f"{c_type} {parameter}" for parameter in _PARAMETERS[row.arity]]
            parameters += ["int *fault", "int code"] * is_check
            self.helpers[name] = f"{c_type} {name}({', '.join(parameters)}) {text}"
            return f"{name}({', '.join(map(bare, operands))})"
        is_call = text[0].isalpha()
        return text.format(*(map(bare, operands) if is_call else operands))

    def _is_plain(self, expr: Op | Check) -> bool:
        """Whether C's own operator gives the right integer."""
        if expr.dtype in FLOATS:
            return False
        if expr.op in ("floordiv", "mod"):
            (low, _), (divisor, _) = (interval(arg, self.ranges) for arg in expr.args)
            return low >= 0 and divisor > 0
        bounds = unwrapped_interval(expr, self.ranges) if expr.dtype in SIGNED else None
        least, most = integer_range(expr.dtype)
        return bounds is not None and least <= bounds[0] and bounds[1] <= most
