"""Operators and ufuncs on single numbers, with Python's and NumPy 2's rules for their types."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import checked_cast, truth
from autotune.frontends.core.values import NumberType, Scalar, storage_dtype
from autotune.ir.dtypes import BOOL, DTYPES, FLOATS, INDEX, INTEGERS, SIGNED, integer_range
from autotune.ir.expr import MATH_FUNCTIONS, Const, Expr, Op, cast, const, op

_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": lambda a, b: a**b if abs(b) < 2048 else None,
    "left_shift": lambda a, b: a << b if b < 2048 else None,
    "right_shift": operator.rshift,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "negative": operator.neg,
    "positive": operator.pos,
    "invert": lambda a: ~int(a),
    "absolute": abs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
_COMPARISONS = {"less": "lt", "less_equal": "le", "equal": "eq", "not_equal": "ne"}
_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
_MAY_OVERFLOW = ("add", "subtract", "multiply", "power", "left_shift", "negative", "invert")

# The ufuncs that are one IR operation on operands of the result's type.
_DIRECT = {
    **{name: name for name in MATH_FUNCTIONS if hasattr(np, name)},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{name: name for name in ("add", "minimum", "maximum", "invert", "square")},
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "floor_divide": "floordiv",
    "remainder": "mod",
    "power": "pow",
    "float_power": "pow",
    "negative": "neg",
    "absolute": "abs",
    "fabs": "abs",
    "left_shift": "shl",
    "right_shift": "shr",
    "bitwise_and": "bitand",
    "bitwise_or": "bitor",
    "bitwise_xor": "bitxor",
}
_ON_BOOLS = {"add": "bitor", "mul": "bitand", "invert": "not"}
_ON_INTEGERS = {"fmin": "min", "fmax": "max", "minimum": "min", "maximum": "max"}


def _like(x: Expr, value: float) -> Const:
    return const(value, x.dtype)


def rounded_product(a: Expr, b: Expr) -> Expr:
    """A product that no compiler fuses with a sum, for values that NumPy rounds twice.

    Adding a negative zero would keep the sign of a zero, but compilers see through that.
    """
    return op("fma", a, b, _like(a, 0))


def _true(x: Expr) -> Expr:
    return truth(Scalar.typed(x))


def _is_infinite(x: Expr) -> Expr:
    return op("eq", op("abs", cast(x, "float64")), const(math.inf, "float64"))


def _sign(x: Expr) -> Expr:
    otherwise = op("select", op("eq", x, _like(x, 0)), _like(x, 0), x)
    negative = op("select", op("lt", x, _like(x, 0)), _like(x, -1), otherwise)
    return op("select", op("lt", _like(x, 0), x), _like(x, 1), negative)


def _log_of_sum(a: Expr, b: Expr) -> Expr:
    gap = op("select", op("eq", a, b), _like(a, 0), op("neg", op("abs", op("sub", a, b))))
    return op("add", op("maximum", a, b), op("log1p", op("exp", gap)))


_COMPOSED: dict[str, Callable[..., Expr]] = {
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "sign": _sign,
    "isnan": lambda x: op("ne", x, x),
    "isinf": _is_infinite,
    "isfinite": lambda x: op("lt", op("abs", cast(x, "float64")), const(math.inf, "float64")),
    "logical_and": lambda a, b: op("bitand", _true(a), _true(b)),
    "logical_or": lambda a, b: op("bitor", _true(a), _true(b)),
    "logical_xor": lambda a, b: op("ne", _true(a), _true(b)),
    "logical_not": lambda x: op("not", _true(x)),
    "deg2rad": lambda x: op("mul", x, _like(x, math.pi / 180)),
    "radians": lambda x: op("mul", x, _like(x, math.pi / 180)),
    "rad2deg": lambda x: op("mul", x, _like(x, 180 / math.pi)),
    "degrees": lambda x: op("mul", x, _like(x, 180 / math.pi)),
    "signbit": lambda x: op(
        "lt", op("copysign", const(1, "float64"), cast(x, "float64")), const(0, "float64")
    ),
    "heaviside": lambda x, at_zero: op(
        "select", op("eq", x, _like(x, 0)), at_zero, op("maximum", _sign(x), _like(x, 0))
    ),
    "logaddexp": _log_of_sum,
    "reciprocal": lambda x: op("div", _like(x, 1), x),
}
UFUNCS = frozenset([*_DIRECT, *_COMPOSED, *_COMPARISONS, *_MIRRORED])


def apply_to_reals(
    builder: Builder, name: str, operands: Sequence[Scalar], python: bool = True
) -> Scalar:
    """Apply the ufunc `name`, or with `python` its operator, which keeps Python numbers weak."""
    if name in _MIRRORED:
        return apply_to_reals(builder, _MIRRORED[name], operands[::-1], python)
    # An operand may have several types, so consider every combination of them.
    cases = list(itertools.product(*(sorted(o.types, key=repr) for o in operands)))
    folded = {case: _constant_folded(name, case) if python else None for case in cases}
    if len(cases) == 1 and (known := folded[cases[0]]) and known.literal is not None:
        return Scalar.of(known.literal)
    signatures = {case: _signature(builder, name, case, python) for case in cases}
    types = frozenset(folded[case] or signatures[case][1] for case in cases)
    result = storage_dtype(types)
    # Ignore an initial literal, such as the 0 of a sum, if the other types can hold it.
    deciding = [case for case in cases if not folded[case]] or cases
    if storage_dtype(signatures[case][1] for case in deciding) != result:
        deciding = cases
    inputs = [
        np.result_type(*dtypes).name
        for dtypes in zip(*(signatures[c][0] for c in deciding), strict=True)
    ]
    if name in _COMPARISONS and not set(inputs) & set(FLOATS):
        return Scalar(builder.simplify(_compare_integers(name, *(o.expr for o in operands))), types)
    args = [checked_cast(builder, o.expr, dtype) for o, dtype in zip(operands, inputs, strict=True)]
    if python and all(t.weak for case in deciding for t in case):
        value = _as_python(builder, name, args, operands)
    else:
        value = _as_numpy(builder, name, args)
    for result_type in sorted(types, key=repr):
        if (
            name in _MAY_OVERFLOW
            and not result_type.weak
            and result_type.dtype not in (result, *FLOATS)
        ):
            problem = f"a variable here is {result_type.dtype} only at times, and would overflow as that: use int()"
            value = builder.check_range("within", value, *integer_range(result_type.dtype), problem)
    return Scalar(builder.simplify(cast(value, result)), types)


def _constant_folded(name: str, case: Sequence[NumberType]) -> NumberType | None:
    if any(t.literal is None for t in case):
        return None
    try:
        value = _OPERATORS[name](*(t.literal for t in case))
    except (ArithmeticError, TypeError, ValueError):
        return None  # the operation then fails where it is reached
    fits = isinstance(value, float) or (isinstance(value, int) and -(2**63) <= value < 2**64)
    return NumberType.of(value) if fits else None


def _signature(
    builder: Builder, name: str, case: Sequence[NumberType], python: bool
) -> tuple[list[str], NumberType]:
    """Return the operand dtypes and the result type for one combination of operand types."""
    weak = python and all(t.weak for t in case)
    dtypes: list[Any] = [np.dtype(t.dtype) for t in case]
    if weak and not name.startswith("bitwise_"):
        dtypes = [np.dtype(INDEX) if dtype == BOOL else dtype for dtype in dtypes]
        if name == "power" and (case[1].literal or 0) < 0:
            dtypes[0] = np.dtype("float64")
    elif not all(t.weak for t in case):
        stand_ins = {INDEX: int, "float64": float, BOOL: np.dtype(BOOL)}
        dtypes = [stand_ins[k.dtype] if k.weak else np.dtype(k.dtype) for k in case]
    given = " and ".join(t.dtype for t in case)
    try:
        *inputs, output = (d.name for d in getattr(np, name).resolve_dtypes((*dtypes, None)))
    except TypeError:
        raise builder.refuse(f"`{name}` is not defined for {given}", "Convert first") from None
    if output not in DTYPES:
        raise builder.refuse(f"`{name}` of {given} gives {output}", "Convert to float32 first")
    return inputs, NumberType(output, weak)


def _compare_integers(name: str, left: Expr, right: Expr) -> Expr:
    """Integers compare by value, whatever their types."""
    common = (
        left.dtype if left.dtype == right.dtype else np.result_type(left.dtype, right.dtype).name
    )
    if common not in FLOATS:
        return op(_COMPARISONS[name], cast(left, common), cast(right, common))
    signed = left if left.dtype in SIGNED else right
    if_negative = name == "not_equal" or (name != "equal" and signed is left)
    as_unsigned = op(_COMPARISONS[name], cast(left, "uint64"), cast(right, "uint64"))
    return op("select", op("lt", signed, _like(signed, 0)), Const(if_negative, BOOL), as_unsigned)


def _as_numpy(builder: Builder, name: str, args: Sequence[Expr]) -> Expr:
    dtype = args[0].dtype
    if name in _COMPARISONS:
        return op(_COMPARISONS[name], *args)
    if name in ("reciprocal", "fmod") and dtype not in FLOATS:
        raise builder.refuse(f"`{name}` of integers is not supported", "Use `//` or `%`")
    if name in _COMPOSED:
        return _COMPOSED[name](*args)
    operation = _DIRECT[name]
    if dtype not in FLOATS:
        if operation in ("floor", "ceil", "trunc") or (operation, dtype) == ("abs", BOOL):
            return args[0]
        operation = (_ON_INTEGERS | (_ON_BOOLS if dtype == BOOL else {})).get(operation, operation)
    if operation == "pow":
        base, exponent = args
        if exponent == _like(base, 2):
            return op("square", base)
        if dtype in SIGNED:
            return op("pow", base, _non_negative(builder, exponent, "exponent"))
    return Op(operation, tuple(args), dtype)


def _non_negative(builder: Builder, value: Expr, what: str) -> Expr:
    return builder.check_range(
        "within", value, 0, integer_range(value.dtype)[1], f"negative {what}"
    )


def _as_python(
    builder: Builder, name: str, args: Sequence[Expr], operands: Sequence[Scalar]
) -> Expr:
    """Python's numbers raise on a zero divisor, and its integers do not wrap."""
    too_large = "a Python integer grows beyond 64 bits"
    integers = args[0].dtype in INTEGERS
    divides_by_known = name == "floor_divide" and isinstance(args[1], Const) and args[1].value > 0
    if args[0].dtype == INDEX and name in ("absolute", "floor_divide") and not divides_by_known:
        lowest = integer_range(INDEX)[0]
        args = [builder.check_range("outside", args[0], lowest, lowest, too_large), *args[1:]]
    if name in ("divide", "floor_divide", "remainder"):
        divisor = builder.check_range("outside", operands[1].expr, 0, 0, "division by zero")
        return op(_DIRECT[name], args[0], cast(divisor, args[1].dtype))
    if name == "power" and not integers:
        base, exponent = args
        pole = op("and", op("lt", exponent, _like(exponent, 0)), op("eq", base, _like(base, 0)))
        builder.require(op("not", pole), "division by zero")
        whole = isinstance(exponent, Const) and float(exponent.value).is_integer()
        if operands[1].expr.dtype in FLOATS and not whole:
            base = builder.check_range("within", base, 0, math.inf, "the power would be complex")
        return _as_numpy(builder, name, (base, exponent))
    if integers:
        match name, args:
            case "add" | "subtract" | "multiply", _:
                return builder.check(_DIRECT[name], tuple(args), too_large)
            case "negative", [value]:
                return builder.check("sub", (Const(0), value), too_large)
            case "power", [base, exponent]:
                exponent = _non_negative(builder, exponent, "exponent of an integer")
                return builder.check("pow", (base, exponent), too_large)
            case "left_shift", [value, count]:
                count = builder.check_range("within", count, 0, 62, "shift count outside 0 to 62")
                return builder.check("mul", (value, op("shl", 1, count)), too_large)
            case "right_shift", [value, count]:
                return op("shr", value, _non_negative(builder, count, "shift count"))
    return _as_numpy(builder, name, args)
