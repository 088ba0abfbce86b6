"""Diagonals, norms and factorisations."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.frontends.python.definitions import defines


@defines(np.trace, method="trace")
def _trace(a: Any, offset: Any = 0) -> Any:
    return np.sum(np.diagonal(a, offset))


@defines(np.diag)
def _diag(v: Any) -> Any:
    if v.ndim == 1:
        return np.where(np.eye(len(v), dtype=bool), v, np.zeros_like(v))
    return np.diagonal(v)


@defines(np.linalg.norm)
def _norm(x: Any, *, axis: Any = None, keepdims: Any = False) -> Any:
    assert axis is None or np.sum(x, axis).ndim >= x.ndim - 2
    # NumPy does not take bfloat16 for a float here.
    exact = x.astype(np.float64) if x.dtype == "bfloat16" else x
    return np.sqrt(np.sum(np.abs(exact * 1.0) ** 2, axis, keepdims=keepdims))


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
