"""Covariances and histograms."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.frontends.python.definitions import decline, defines, in_a_loop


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


@defines(np.histogram)
def _histogram(a: Any, bins: Any = 10, *, weights: Any = None) -> Any:
    assert weights is None or weights.shape == a.shape
    low, high = np.min(a) * 1.0, np.max(a) * 1.0
    assert np.isfinite(low) and np.isfinite(high) and bins > 0
    if low == high:
        low, high = low - 0.5, high + 0.5
    edges = np.linspace(low, high, bins + 1)
    assert np.all(edges[:-1] < edges[1:])
    counts = np.zeros(bins, np.int64 if weights is None else weights.dtype)
    for n in range(len(a)):
        place = min(int((a[n] - low) / (high - low) * bins), bins - 1)
        # Rounding may put a value one bin from the one whose edges hold it.
        place -= a[n] < edges[place]
        place += (a[n] >= edges[place + 1]) & (place < bins - 1)
        counts[place] += 1 if weights is None else weights[n]
    return counts, edges


@defines(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    labels = np.asarray(x)
    if labels.ndim != 1 or not np.can_cast(labels.dtype, np.int64):
        decline()
    lowest, highest = 0, -1
    for label in labels:
        lowest, highest = min(lowest, int(label)), max(highest, int(label))
    assert lowest == 0 and minlength >= 0 and (weights is None or len(weights) == len(labels))
    counts = np.zeros(max(highest + 1, minlength), np.int64 if weights is None else np.float64)
    for n in range(len(labels)):
        counts[int(labels[n])] += 1 if weights is None else weights[n]
    return counts


@defines(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    is_exact = not np.issubdtype(a.dtype, np.inexact)
    shares = np.asarray(weights)
    shares = shares.astype(np.result_type(a, shares, *(np.float64,) * is_exact))
    if shares.ndim != a.ndim:
        if shares.ndim != 1 or axis is None or np.ndim(axis):
            decline()
        assert len(shares) == a.shape[axis]
        shares = shares[(..., *(None,) * (a.ndim - 1 - axis % a.ndim))]
        total = np.sum(shares)
    else:
        assert shares.shape == a.shape
        total = np.sum(shares, axis, keepdims=keepdims)
    assert np.all(total != 0)
    return np.sum(a * shares, axis, keepdims=keepdims) / total


@defines(np.corrcoef)
def _correlations(x: Any, y: Any = None) -> Any:
    if np.iscomplexobj(x) or (y is not None and np.iscomplexobj(y)) or not in_a_loop():
        decline()
    rows = np.atleast_2d(x) if y is None else np.vstack((x, y))
    if len(rows) == 1:
        decline()
    covariances = np.cov(rows)
    deviations = np.sqrt(np.diagonal(covariances))
    return np.clip(covariances / deviations[:, None] / deviations, -1, 1)
