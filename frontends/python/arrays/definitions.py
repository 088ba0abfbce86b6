"""NumPy functions that are plainly defined by others. They are lifted like a user's helpers."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.frontends.python.table import defines


@defines(np.trace, method="trace")
def _trace(a: Any, offset: Any = 0) -> Any:
    return np.sum(np.diagonal(a, offset))


@defines(np.diag)
def _diag(v: Any) -> Any:
    if v.ndim == 1:
        return np.where(np.eye(len(v), dtype=bool), v, np.zeros_like(v))
    return np.diagonal(v)


@defines(np.diff)
def _diff(a: Any, *, axis: Any = -1) -> Any:
    last = np.moveaxis(a, axis, -1)
    gaps = last[..., 1:] != last[..., :-1] if a.dtype == np.bool else last[..., 1:] - last[..., :-1]
    return np.moveaxis(gaps, -1, axis)


@defines(np.linalg.norm)
def _norm(x: Any, *, axis: Any = None, keepdims: Any = False) -> Any:
    return np.sqrt(np.sum(np.abs(x * 1.0) ** 2, axis, keepdims=keepdims))


@defines(np.cov)
def _cov(m: Any) -> Any:
    rows = m[:, :] * np.float64(1)
    gaps = rows - np.mean(rows, axis=1, keepdims=True)
    lower = np.zeros((len(m), len(m)), gaps.dtype)
    for i in range(len(m)):
        for j in range(i + 1):
            for k in range(m.shape[1]):
                lower[i, j] += gaps[i, k] * np.conj(gaps[j, k])
    sums = np.where(np.arange(len(m))[:, None] < np.arange(len(m)), lower.T.conj(), lower)
    return np.squeeze(sums / np.float64(max(m.shape[1] - 1, 0)))


@defines(np.linalg.cholesky)
def _cholesky(a: Any) -> Any:
    assert a.shape[0] == a.shape[1]
    lower = np.tril(a[:, :] * 1.0)
    for i in range(len(a)):
        for j in range(i):
            lower[i, j] -= np.vdot(lower[j, :j], lower[i, :j])
            lower[i, j] /= lower[j, j]
        lower[i, i] -= np.vdot(lower[i, :i], lower[i, :i])
        lower[i, i] = np.sqrt(lower[i, i].real)
    assert np.all(np.diagonal(lower).real > 0)
    return lower


@defines(np.histogram)
def _histogram(a: Any, bins: Any = 10, *, weights: Any = None) -> Any:
    assert weights is None or weights.shape == a.shape
    low, high = np.min(a) * 1.0, np.max(a) * 1.0
    assert np.isfinite(low) and np.isfinite(high) and bins > 0
    if low == high:
        low, high = low - 0.5, high + 0.5
    edges = np.linspace(low, high, bins + 1)
    counts = np.zeros(bins, np.int64 if weights is None else weights.dtype)
    for n in range(len(a)):
        place = min(int((a[n] - low) / (high - low) * bins), bins - 1)
        # Rounding may put a value one bin from the one whose edges hold it.
        place -= a[n] < edges[place]
        place += (a[n] >= edges[place + 1]) & (place < bins - 1)
        counts[place] += 1 if weights is None else weights[n]
    return counts, edges


@defines(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return bool(
        np.all((np.abs(a * 1.0 - b) <= atol + rtol * np.abs(b * 1.0)) & np.isfinite(b) | (a == b))
    )
