"""Operators whose every element is a formula of the operands' elements at the same place."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

from autotune.frontends.aten.nests import Nests, Tensor, typed
from autotune.frontends.aten.table import Kind, defines
from autotune.frontends.aten.terms import Term, call, is_nan, where
from autotune.frontends.core.values import Array
from autotune.ir.dtypes import BOOL, FLOATS, Number

Formula = Callable[..., Term]
exp, tanh, sqrt = (partial(call, name) for name in ("exp", "tanh", "sqrt"))
maximum, minimum = partial(call, "maximum"), partial(call, "minimum")


def _pointwise(names: str, function: Formula) -> None:
    """All arguments are converted to the dtype of the result."""
    defines(names, Kind.FORMULA)(lambda nests, *xs: nests.map(function, *xs, dtype=nests.dtype))


def _predicate(names: str, function: Formula, dtype: str = "") -> None:
    def define(nests: Nests, *operands: Tensor) -> Array:
        return nests.map(function, *operands, dtype=dtype or nests.operation.common_dtype)

    defines(names, Kind.FORMULA)(define)


def _sigmoid(x: Term) -> Term:
    return 1 / (1 + exp(-x))


def _mish(x: Term) -> Term:
    """`x * tanh(log(1 + e^x))` with one exponential. From 20 on, the factor rounds to 1."""
    power = exp(minimum(x, 20))
    gain = power * (power + 2)
    return x * (gain / (gain + 2))


def _rounded(name: str, x: Term) -> Term:
    return call(name, x) if x.dtype in FLOATS else x


def _is_infinite(x: Term) -> Term:
    return call("eq", call("abs", x), math.inf) if x.dtype in FLOATS else is_nan(x)


_SAME_NAME = (
    "abs neg sqrt exp exp2 expm1 log log2 log10 log1p erf erfc lgamma atan2 maximum minimum"
)
for _name in f"{_SAME_NAME} sin cos tan asin acos atan".split():
    _pointwise(_name, partial(call, _name))
for _name in ("sin", "cos", "tan", "asin", "acos", "atan"):
    _pointwise(f"{_name}h", partial(call, f"{_name}h"))
for _name, _own in (("floor", "floor"), ("ceil", "ceil"), ("trunc", "trunc"), ("round", "rint")):
    _pointwise(_name, partial(_rounded, _own))
for _name, _function in (("and", operator.and_), ("or", operator.or_), ("xor", operator.xor)):
    _pointwise(f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar", _function)
    _predicate(f"logical_{_name}", _function, BOOL)
for _name in ("lt", "le", "gt", "ge"):
    _predicate(f"{_name}.Tensor {_name}.Scalar", getattr(operator, _name))
for _name in ("eq", "ne"):
    _predicate(f"{_name}.Tensor {_name}.Scalar", partial(call, _name))
_predicate("logical_not", operator.invert, BOOL)
_predicate("isnan", is_nan)
_predicate("isinf", _is_infinite)
_pointwise("fmax", lambda a, b: call("fmax" if a.dtype in FLOATS else "max", a, b))
_pointwise("fmin", lambda a, b: call("fmin" if a.dtype in FLOATS else "min", a, b))
_pointwise("bitwise_not", operator.invert)
_pointwise("mul.Tensor mul.Scalar", lambda a, b: a & b if a.dtype == BOOL else a * b)
_pointwise("reciprocal", lambda x: 1 / x)
_pointwise("rsqrt", lambda x: 1 / sqrt(x))
_pointwise("sign", lambda x: x if x.dtype == BOOL else (x > 0).to(x.dtype) - (x < 0).to(x.dtype))
_pointwise("sigmoid", _sigmoid)
_pointwise("silu", lambda x: x / (1 + exp(-x)))
_pointwise("mish", _mish)
_pointwise("relu", lambda x: where(x < 0, 0, x))
_pointwise("leaky_relu", lambda x, slope: where(x > 0, x, x * slope))
_pointwise("hardtanh", lambda x, low, high: minimum(maximum(x, low), high))
_pointwise(
    "elu",
    lambda x, alpha, scale, inner: where(x > 0, x, alpha * call("expm1", x * inner)) * scale,
)


@defines("add.Tensor add.Scalar", Kind.FORMULA)
def _add(nests: Nests, a: Tensor, b: Tensor, alpha: Tensor, combine: str = "add") -> Array:
    if nests.dtype == BOOL:
        return nests.map(lambda x, y, z: x | (y & z), a, b, alpha, dtype=BOOL)
    b = b if alpha == 1 else nests.map(operator.mul, b, alpha, dtype=nests.dtype)
    return nests.map(partial(call, combine), a, b, dtype=nests.dtype)


defines("sub.Tensor sub.Scalar", Kind.FORMULA)(partial(_add, combine="sub"))


def _require_divisor(nests: Nests, divisor: Tensor) -> None:
    """PyTorch raises where an integer is divided by zero, which only a known divisor rules out."""
    if nests.dtype not in FLOATS and (not isinstance(divisor, int) or divisor in (0, -1)):
        raise nests.refuse("for integers whose divisor is not a constant")


def _toward_zero(a: Term, b: Term) -> Term:
    if a.dtype in FLOATS:
        return call("trunc", a / b)
    return a // b + (call("ne", a % b, 0) & ((a < 0) ^ (b < 0))).to(a.dtype)


@defines("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode", Kind.FORMULA)
def _divide(nests: Nests, a: Tensor, b: Tensor, rounding: str | None = None) -> Array:
    _require_divisor(nests, b)
    ways = {None: operator.truediv, "floor": operator.floordiv, "trunc": _toward_zero}
    return nests.map(ways[rounding], a, b, dtype=nests.dtype)


@defines("remainder.Tensor remainder.Scalar", Kind.FORMULA)
def _remainder(nests: Nests, a: Tensor, b: Tensor) -> Array:
    _require_divisor(nests, b)
    return nests.map(operator.mod, a, b, dtype=nests.dtype)


@defines("fmod.Tensor fmod.Scalar", Kind.FORMULA)
def _fmod(nests: Nests, a: Tensor, b: Tensor) -> Array:
    _require_divisor(nests, b)
    if nests.dtype in FLOATS:
        return nests.map(partial(call, "fmod"), a, b, dtype=nests.dtype)
    return nests.map(lambda x, y: x - _toward_zero(x, y) * y, a, b, dtype=nests.dtype)


@defines("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", Kind.FORMULA)
def _power(nests: Nests, base: Tensor, exponent: Tensor) -> Array:
    if nests.dtype not in FLOATS and (not isinstance(exponent, int) or nests.dtype == BOOL):
        raise nests.refuse("for integers whose exponent is not a constant")
    # PyTorch takes these short cuts, which differ from C's `pow` at -0.0 and -inf.
    roots: dict[object, Formula] = {0.5: sqrt, -0.5: lambda x: 1 / sqrt(x), 2: lambda x: x * x}
    if isinstance(exponent, int | float) and exponent in roots:
        return nests.map(roots[exponent], base, dtype=nests.dtype)
    return nests.map(partial(call, "pow"), base, exponent, dtype=nests.dtype)


@defines("clamp clamp.Tensor", Kind.FORMULA)
def _clamp(nests: Nests, x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    for function, bound in ((maximum, low), (minimum, high)):
        if bound is not None:
            x = nests.map(function, x, bound, dtype=nests.dtype)
    return x


@defines("gelu", Kind.FORMULA)
def _gelu(nests: Nests, x: Array, approximate: str) -> Array:
    def exact(x: Term) -> Term:
        return 0.5 * x * (1 + call("erf", x * math.sqrt(0.5)))

    def by_tanh(x: Term) -> Term:
        return x * _sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))

    return nests.map(by_tanh if approximate == "tanh" else exact, x, dtype=nests.dtype)


@defines("where.self", Kind.FORMULA)
def _where(nests: Nests, condition: Array, a: Tensor, b: Tensor) -> Array:
    dtype = nests.operation.dtypes[0]
    return nests.map(where, typed(condition, BOOL), typed(a, dtype), typed(b, dtype))


@defines("clone lift_fresh_copy _to_copy convert_element_type", Kind.FORMULA)
def _copy(nests: Nests, x: Array, *options: object) -> Array:
    return x


@defines("copy", Kind.FORMULA)
def _copy_into(nests: Nests, target: Array, source: Array | Number, *options: object) -> Array:
    return nests.map(
        lambda _, x: x,
        target.with_parts(typed(0, BOOL).parts),
        typed(source, nests.operation.dtypes[0]),
    )


defines("fill.Scalar fill.Tensor full_like", Kind.FORMULA)(_copy_into)
