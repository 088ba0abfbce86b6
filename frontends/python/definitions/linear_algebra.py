"""Diagonals, norms and factorisations."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.frontends.python.definitions import decline, defines


@defines(np.trace, method="trace")
def _trace(a: Any, offset: Any = 0) -> Any:
    return np.sum(np.diagonal(a, offset))


@defines(np.diag)
def _diag(v: Any, k: Any = 0) -> Any:
    v = np.asarray(v)
    if v.ndim == 1 and k != 0:
        matrix = np.zeros((len(v) + abs(k),) * 2, v.dtype)
        for n in range(len(v)):
            matrix[n + max(-k, 0), n + max(k, 0)] = v[n]
        return matrix
    if v.ndim == 1:
        return np.where(np.eye(len(v), dtype=bool), v, np.zeros_like(v))
    return np.diagonal(v, k)


@defines(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = np.asarray(x)
    if ord is not None and not (ord == "fro" and x.ndim == 2 and axis is None):
        if isinstance(ord, str) or (x.ndim > 1 if axis is None else np.ndim(axis)):
            decline()
        return _vector_norm(np.abs(x * 1.0), ord, axis, keepdims)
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


def _vector_norm(sizes: Any, order: Any, axis: Any, keepdims: Any) -> Any:
    if order == np.inf:
        return np.max(sizes, axis, keepdims=keepdims)
    if order == -np.inf:
        return np.min(sizes, axis, keepdims=keepdims)
    if order == 0:
        return np.sum(sizes != 0, axis, sizes.dtype, keepdims=keepdims)
    if order == 1:
        return np.sum(sizes, axis, keepdims=keepdims)
    if order == 2:
        return np.sqrt(np.sum(sizes**2, axis, keepdims=keepdims))
    return np.sum(sizes**order, axis, keepdims=keepdims) ** (1 / order)


@defines(np.cross)
def _cross(a: Any, b: Any, *, axis: Any = -1) -> Any:
    u, v = np.moveaxis(np.asarray(a), axis, -1), np.moveaxis(np.asarray(b), axis, -1)
    if u.shape[-1] == v.shape[-1] == 2:
        return u[..., 0] * v[..., 1] - u[..., 1] * v[..., 0]
    if not u.shape[-1] == v.shape[-1] == 3:
        decline()
    parts = [u[..., i] * v[..., j] - u[..., j] * v[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.stack(parts, axis)
