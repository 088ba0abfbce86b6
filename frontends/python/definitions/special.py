"""The common functions of `scipy.special`, and the normal distribution."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autotune.frontends.core.arrays.elementwise import c_function
from autotune.frontends.python.definitions import decline, defines


def _real(x: Any) -> Any:
    """SciPy computes in float32 or float64. What it does with other types is left to it."""
    x = np.asarray(x)
    if x.dtype not in (np.float32, np.float64, np.int64):
        decline()
    return x * 1.0 if x.dtype == np.int64 else x[()]


@defines("scipy.special.erf")
def _erf(x: Any) -> Any:
    return c_function("erf", _real(x))


@defines("scipy.special.erfc")
def _erfc(x: Any) -> Any:
    return c_function("erfc", _real(x))


@defines("scipy.special.ndtr")
def _normal_cdf(x: Any) -> Any:
    return 0.5 * c_function("erfc", _real(x) * -math.sqrt(0.5))


@defines("scipy.special.gammaln")
def _log_gamma(x: Any) -> Any:
    return np.where(_real(x) == -np.inf, -np.inf, c_function("lgamma", _real(x)))[()]


@defines("scipy.special.gamma")
def _gamma(x: Any) -> Any:
    return c_function("tgamma", _real(x))


@defines("scipy.special.expit")
def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-_real(x)))


@defines("scipy.special.log_expit")
def _log_sigmoid(x: Any) -> Any:
    return np.minimum(_real(x), 0) - np.log1p(np.exp(-np.abs(_real(x))))


@defines("scipy.special.logit")
def _logit(x: Any) -> Any:
    p = _real(x)
    # Near one half, the quotient would lose the digits that matter.
    return np.where(np.abs(p - 0.5) < 0.2, 2 * np.arctanh(2 * p - 1), np.log(p / (1 - p)))[()]


@defines("scipy.special.expm1")
def _expm1(x: Any) -> Any:
    return np.expm1(_real(x))


@defines("scipy.special.log1p")
def _log1p(x: Any) -> Any:
    return np.log1p(_real(x))


@defines("scipy.special.cbrt")
def _cube_root(x: Any) -> Any:
    return np.cbrt(_real(x))


@defines("scipy.special.xlogy")
def _times_log(x: Any, y: Any) -> Any:
    return np.where((x == 0) & (y == y), 0, x * np.log(_real(np.asarray(y, np.result_type(x, y)))))[
        ()
    ]


@defines("scipy.special.xlog1py")
def _times_log1p(x: Any, y: Any) -> Any:
    return np.where(
        (x == 0) & (y == y), 0, x * np.log1p(_real(np.asarray(y, np.result_type(x, y))))
    )[()]


@defines("scipy.special.entr")
def _entropy(x: Any) -> Any:
    p = _real(x)
    return np.where(p < 0, -np.inf, np.where(p == 0, 0, -p * np.log(p)))[()]


@defines("scipy.special.softmax")
def _softmax(x: Any, axis: Any = None) -> Any:
    powers = np.exp(_real(x) - np.max(x, axis, keepdims=True))
    return powers / np.sum(powers, axis, keepdims=True)


def _finite_peak(x: Any, axis: Any) -> Any:
    peak = np.max(x, axis, keepdims=True)
    return np.where(np.isfinite(peak), peak, 0)


@defines("scipy.special.log_softmax")
def _log_softmax(x: Any, axis: Any = None) -> Any:
    gaps = _real(x) - _finite_peak(x, axis)
    return gaps - np.log(np.sum(np.exp(gaps), axis, keepdims=True))


@defines("scipy.special.logsumexp")
def _log_sum_exp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    x = _real(a)
    if x.size == 0:
        decline()
    peak = _finite_peak(x, axis)
    # Leaving the peaks out of the sum keeps the digits of terms that are far below them.
    peaks = np.sum(x == peak, axis, x.dtype, keepdims=True)
    rest = np.sum(np.where(x == peak, 0, np.exp(x - peak)), axis, keepdims=True)
    total = peak + np.log1p(rest + (peaks - 1))
    return total if keepdims else np.sum(total, axis)


@defines(np.ufunc.reduce)
def _reduce(ufunc: Any, array: Any, axis: Any = 0, *, keepdims: Any = False) -> Any:
    if ufunc is not np.logaddexp:
        decline()
    return _log_sum_exp(array, axis, keepdims=keepdims)


@defines("scipy.stats.norm.cdf")
def _normal_distribution(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return np.where(scale > 0, _normal_cdf(np.float64(_standardised(x, loc, scale))), np.nan)[()]


@defines("scipy.stats.norm.pdf")
def _normal_density(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z = np.float64(_standardised(x, loc, scale))
    return np.where(scale > 0, np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi) / scale, np.nan)[()]


def _standardised(x: Any, loc: Any, scale: Any) -> Any:
    if any(np.asarray(part).dtype not in (np.float64, np.int64) for part in (x, loc, scale)):
        decline()
    return np.subtract(x, loc) / scale
