"""Complex arithmetic as arithmetic on pairs of floats."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from autotune.frontends.core.arithmetic import apply_to_reals
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import converted
from autotune.frontends.core.values import Complex, Numeric, Scalar, dtype_of_parts, parts_of
from autotune.ir.dtypes import COMPLEX_PARTS
from autotune.ir.expr import Const, Expr, const, op

Pair: TypeAlias = tuple[Expr, ...]
_MOST_FACTORS = 8


def _like(z: Pair, value: float) -> Expr:
    return const(value, z[0].dtype)


def _each(name: str, *operands: Pair) -> Pair:
    return tuple(op(name, *parts) for parts in zip(*operands, strict=True))


def _pick(test: Expr, then: Pair, otherwise: Pair) -> Pair:
    return _each("select", (test, test), then, otherwise)


def _multiply(z: Pair, w: Pair) -> Pair:
    (a, b), (c, d) = z, w
    return op("sub", op("mul", a, c), op("mul", b, d)), op("add", op("mul", a, d), op("mul", b, c))


def _divide(z: Pair, w: Pair) -> Pair:
    """Divide by Smith's method, which avoids the overflow of squaring the divisor."""

    def scaled(a: Expr, b: Expr, large: Expr, small: Expr) -> Pair:
        ratio = op("div", small, large)
        size = op("add", large, op("mul", small, ratio))
        top = op("add", a, op("mul", b, ratio)), op("sub", b, op("mul", a, ratio))
        return _each("div", top, (size, size))

    (a, b), (c, d) = z, w
    wide = op("le", op("abs", d), op("abs", c))
    quotient = _pick(wide, scaled(a, b, c, d), scaled(b, op("neg", a), d, op("neg", c)))
    return _pick(_is_zero(w), _each("div", z, _each("abs", w)), quotient)


def _equal(z: Pair, w: Pair) -> Expr:
    return op("bitand", *_each("eq", z, w))


def _is_before(test: str, z: Pair, w: Pair) -> Expr:
    """NumPy orders by the real parts, and then by the imaginary ones."""
    is_less = op("and", op("lt", z[0], w[0]), op("and", op("eq", z[1], z[1]), op("eq", w[1], w[1])))
    return op("or", is_less, op("and", op("eq", z[0], w[0]), op(test, z[1], w[1])))


def _is_zero(z: Pair) -> Expr:
    return _equal(z, (_like(z, 0),) * 2)


def _exp(z: Pair) -> Pair:
    size = op("exp", z[0])
    imag = op("select", op("eq", z[1], _like(z, 0)), z[1], op("mul", size, op("sin", z[1])))
    return op("mul", size, op("cos", z[1])), imag


def _log(z: Pair) -> Pair:
    return op("log", op("hypot", *z)), op("atan2", z[1], z[0])


def _sqrt(z: Pair) -> Pair:
    """Huge and tiny operands are first scaled by an even power of two, so no sum leaves the range."""
    limits, half, infinity = np.finfo(z[0].dtype), _like(z, 0.5), _like(z, np.inf)
    size = op("add", *_each("abs", z))

    def by_size(huge: float, tiny: float) -> Expr:
        small = op(
            "select", op("lt", size, _like(z, float(limits.tiny) * 4)), _like(z, tiny), _like(z, 1)
        )
        return op("select", op("lt", _like(z, float(limits.max) / 4), size), _like(z, huge), small)

    x, y = (op("mul", op("abs", part), by_size(2.0**-4, 2.0**64)) for part in z)
    large = op(
        "mul", op("sqrt", op("mul", half, op("add", op("hypot", x, y), x))), by_size(4, 2.0**-32)
    )
    small = op("div", op("abs", z[1]), op("add", large, large))
    real, imag = _pick(op("le", _like(z, 0), z[0]), (large, small), (small, large))
    finite = _pick(_is_zero(z), (_like(z, 0), z[1]), (real, op("copysign", imag, z[1])))
    return _pick(op("eq", op("abs", z[1]), infinity), (infinity, z[1]), finite)


def _power(z: Pair, w: Pair) -> Pair:
    one, zero = (_like(z, 1), _like(z, 0)), (_like(z, 0),) * 2
    match w:
        case Const(count), Const(0) if count in range(-_MOST_FACTORS, _MOST_FACTORS + 1):
            product = reduce(_multiply, [z] * abs(int(count))) if count else one
            return _divide(one, product) if count < 0 else product
    of_zero = _pick(op("lt", zero[0], w[0]), zero, (_like(z, np.nan),) * 2)
    return _pick(_is_zero(w), one, _pick(_is_zero(z), of_zero, _exp(_multiply(w, _log(z)))))


_OPERATIONS: dict[str, Callable[..., Pair | Expr]] = {
    "add": lambda z, w: _each("add", z, w),
    "subtract": lambda z, w: _each("sub", z, w),
    "multiply": _multiply,
    "divide": _divide,
    "power": _power,
    "negative": lambda z: _each("neg", z),
    "positive": lambda z: z,
    "conjugate": lambda z: (z[0], op("neg", z[1])),
    "square": lambda z: _multiply(z, z),
    "reciprocal": lambda z: _divide((_like(z, 1), _like(z, 0)), z),
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "absolute": lambda z: op("hypot", *z),
    "equal": _equal,
    "less": lambda z, w: _is_before("lt", z, w),
    "less_equal": lambda z, w: _is_before("le", z, w),
    "greater": lambda z, w: _is_before("lt", w, z),
    "greater_equal": lambda z, w: _is_before("le", w, z),
    "not_equal": lambda z, w: op("not", _equal(z, w)),
    "sin": lambda z: (
        op("mul", op("sin", z[0]), op("cosh", z[1])),
        op("mul", op("cos", z[0]), op("sinh", z[1])),
    ),
    "cos": lambda z: (
        op("mul", op("cos", z[0]), op("cosh", z[1])),
        op("neg", op("mul", op("sin", z[0]), op("sinh", z[1]))),
    ),
    "isnan": lambda z: op("bitor", *_each("ne", z, z)),
}


def common_dtype(numbers: Sequence[Numeric]) -> str:
    """Promote as NumPy does: a Python number can make the result float or complex, but no wider."""
    dtypes = [dtype_of_parts(parts_of(number)) for number in numbers]
    stand_ins: list[Any] = [
        np.dtype(dtype).type(0).item() if number.weak else dtype
        for number, dtype in zip(numbers, dtypes, strict=True)
    ]
    return str(np.result_type(*stand_ins).name)


def apply_to_numbers(
    builder: Builder, name: str, operands: Sequence[Numeric], python: bool
) -> Numeric:
    """Apply a ufunc or operator as `apply_to_reals` does, but accept complex operands too."""
    reals = [operand for operand in operands if isinstance(operand, Scalar)]
    if len(reals) == len(operands):
        return apply_to_reals(builder, name, reals, python)
    if name not in _OPERATIONS:
        raise builder.refuse(
            f"`{name}` of complex numbers is not supported", "Work on `.real` and `.imag`"
        )
    dtype = common_dtype(operands)
    assert dtype in COMPLEX_PARTS
    pairs = [converted(builder, operand, dtype) for operand in operands]
    # np.float64 is a subclass of float, so `python_complex + np.float64` gives a Python complex.
    takes_float = isinstance(operands[0], Complex) and [r.expr.dtype for r in reals] == ["float64"]
    weak = python and all(operand.weak for operand in (operands[:1] if takes_float else operands))
    if weak and name.startswith(("less", "greater")):
        raise builder.refuse("Python's complex numbers have no order", "Compare `.real` or `abs()`")
    if weak and name == "divide":
        builder.require(op("not", _is_zero(pairs[1])), "division by zero")
    result = _OPERATIONS[name](*pairs)
    if isinstance(result, tuple):
        return Complex(builder.simplify(result[0]), builder.simplify(result[1]), weak)
    return Scalar.typed(result, weak)
