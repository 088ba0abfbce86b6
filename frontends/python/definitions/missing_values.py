"""The reductions that skip NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.frontends.python.definitions import decline, defines


def _filled(a: Any, value: Any) -> Any:
    a = np.asarray(a)
    return np.where(a != a, a.dtype.type(value), a) if np.issubdtype(a.dtype, np.inexact) else a


@defines(np.nansum)
def _sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    return np.sum(_filled(a, 0), axis, dtype, keepdims=keepdims)


@defines(np.nanprod)
def _product(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    return np.prod(_filled(a, 1), axis, dtype, keepdims=keepdims)


@defines(np.nancumsum)
def _running_sum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.cumsum(_filled(a, 0), axis, dtype)


def _divided(total: Any, count: Any) -> Any:
    return (total / count).astype(total.dtype)


@defines(np.nanmean)
def _mean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    if not np.issubdtype(a.dtype, np.inexact):
        return np.mean(a, axis, keepdims=keepdims)
    total = np.sum(np.where(a != a, 0, a), axis, keepdims=keepdims)
    return _divided(total, np.sum(a == a, axis, keepdims=keepdims))


@defines(np.nanvar)
def _variance(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    mean = np.nanmean(a, axis, keepdims=True)
    total = np.sum(np.where(a != a, 0, np.abs(a - mean) ** 2), axis, keepdims=keepdims)
    freedom = np.sum(a == a, axis, keepdims=keepdims) - ddof
    return _divided(total, np.where(freedom > 0, freedom, np.nan))


@defines(np.nanstd)
def _deviation(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(np.nanvar(a, axis, ddof=ddof, keepdims=keepdims))


def _extreme(reduce: Any, worst: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    a = np.asarray(a)
    if not np.issubdtype(a.dtype, np.inexact):
        return reduce(a, axis, keepdims=keepdims)
    found = reduce(np.where(a != a, worst, a), axis, keepdims=keepdims)
    return np.where(np.any(a == a, axis, keepdims=keepdims), found, np.nan)[()]


@defines(np.nanmax)
def _maximum(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _extreme(np.max, -np.inf, a, axis, keepdims)


@defines(np.nanmin)
def _minimum(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _extreme(np.min, np.inf, a, axis, keepdims)


@defines(np.nanargmax)
def _place_of_maximum(a: Any, axis: Any = None) -> Any:
    assert np.all(np.any(a == a, axis))
    return np.argmax(_filled(a, -np.inf), axis)


@defines(np.nanargmin)
def _place_of_minimum(a: Any, axis: Any = None) -> Any:
    assert np.all(np.any(a == a, axis))
    return np.argmin(_filled(a, np.inf), axis)


@defines(np.nan_to_num)
def _finite(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = np.asarray(x)
    if np.iscomplexobj(x):
        decline()
    if not np.issubdtype(x.dtype, np.floating):
        return (x.copy() if copy else x)[()]
    most, kind = np.finfo(x.dtype).max, x.dtype.type
    high, low = kind(most if posinf is None else posinf), kind(-most if neginf is None else neginf)
    finite = np.where(
        x != x, kind(nan), np.where(x == np.inf, high, np.where(x == -np.inf, low, x))
    )
    if not copy:
        x[...] = finite
    return (finite if copy else x)[()]


@defines(np.isposinf)
def _is_positive_infinity(x: Any) -> Any:
    return np.equal(x, np.inf)


@defines(np.isneginf)
def _is_negative_infinity(x: Any) -> Any:
    return np.equal(x, -np.inf)
