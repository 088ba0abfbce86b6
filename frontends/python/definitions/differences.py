"""Differences between neighbouring elements, and between two arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.frontends.core.arrays.elementwise import multiply_apart
from autotune.frontends.python.definitions import defines


@defines(np.diff)
def _diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    if prepend is not None or append is not None:
        pieces = [_with_rank_of(a, axis, end) for end in (prepend, a, append) if end is not None]
        return np.diff(np.concatenate(pieces, axis), n, axis)
    if n != 1:
        assert n >= 0
        for _ in tuple(range(n)):
            a = np.diff(a, 1, axis)
        return a
    a = np.asarray(a)
    last = np.moveaxis(a, axis, -1)
    gaps = last[..., 1:] != last[..., :-1] if a.dtype == np.bool else last[..., 1:] - last[..., :-1]
    return np.moveaxis(gaps, -1, axis)


@defines(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    allowed = atol + multiply_apart(rtol, np.abs(b * 1.0))
    return bool(np.all((np.abs(a * 1.0 - b) <= allowed) & np.isfinite(b) | (a == b)))


def _with_rank_of(a: Any, axis: Any, end: Any) -> Any:
    if np.ndim(end):
        return end
    return np.full(
        [1 if n == axis % np.ndim(a) else extent for n, extent in enumerate(np.shape(a))], end
    )


@defines(np.isclose)
def _is_close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    if isinstance(a, (list, tuple)) or isinstance(b, (list, tuple)):
        a, b = np.asarray(a), np.asarray(b)
    allowed = atol + multiply_apart(rtol, np.abs(b * 1.0))
    if isinstance(b, float) and not isinstance(b, np.generic):
        allowed = float(allowed)
    close = (np.abs(a - b * 1.0) <= allowed) & np.isfinite(b) | (a == b)
    return close | (np.isnan(a) & np.isnan(b) & equal_nan)


@defines(np.array_equal)
def _array_equal(a1: Any, a2: Any) -> Any:
    if np.shape(a1) != np.shape(a2):
        return False
    return bool(np.all(np.equal(a1, a2)))


@defines(np.fix)
def _fix(x: Any) -> Any:
    return np.trunc(x)
