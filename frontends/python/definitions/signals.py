"""Convolutions, derivatives, integrals, polynomials and windows."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.frontends.python.definitions import decline, defines
from autotune.frontends.python.mapping import each


def _convolved(longer: Any, shorter: Any, first: Any, count: Any) -> Any:
    """Elements of the full convolution, from the `first` on."""
    dtype = np.result_type(longer, shorter)
    if dtype in (np.bool, np.float16):
        decline()
    assert longer.ndim == shorter.ndim == 1 and len(shorter) > 0
    out = np.zeros(count, dtype)
    for k in range(len(shorter)):
        for n in range(max(k - first, 0), min(len(longer) + k - first, count)):
            out[n] += longer[n + first - k] * shorter[k]
    return out


def _convolution(a: Any, v: Any, mode: Any, rounds_up: Any) -> Any:
    if len(a) < len(v):
        a, v, middle = v, a, (len(a) - 1 + rounds_up) // 2
    else:
        middle = (len(v) - 1) // 2
    if mode == "full":
        return _convolved(a, v, 0, len(a) + len(v) - 1)
    if mode == "same":
        return _convolved(a, v, middle, len(a))
    if mode != "valid":
        decline()
    return _convolved(a, v, len(v) - 1, len(a) - len(v) + 1)


@defines(np.convolve)
def _convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    return _convolution(np.atleast_1d(a), np.atleast_1d(v), mode, 0)


@defines(np.correlate)
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    return _convolution(np.asarray(a), np.asarray(v)[::-1].conj(), mode, 1)


def _derivative(f: Any, spacing: Any, axis: Any, edge_order: Any) -> Any:
    if edge_order != 1 and (edge_order != 2 or np.ndim(spacing)):
        decline()
    assert f.shape[axis] > edge_order
    result = np.empty_like(f)
    values, out = np.moveaxis(f, axis, -1), np.moveaxis(result, axis, -1)
    if np.ndim(spacing):
        assert len(spacing) == f.shape[axis]
        gaps = np.diff(np.asarray(spacing) * 1.0)
        before, after = gaps[:-1], gaps[1:]
        out[..., 1:-1] = (
            -after / (before * (before + after)) * values[..., :-2]
            + (after - before) / (before * after) * values[..., 1:-1]
            + before / (after * (before + after)) * values[..., 2:]
        )
        if np.all(gaps == gaps[0]):
            out[..., 1:-1] = (values[..., 2:] - values[..., :-2]) / (2.0 * gaps[0])
        first, last = gaps[0], gaps[-1]
    else:
        out[..., 1:-1] = (values[..., 2:] - values[..., :-2]) / (2.0 * spacing)
        first = last = spacing
    if edge_order == 1:
        out[..., 0] = (values[..., 1] - values[..., 0]) / first
        out[..., -1] = (values[..., -1] - values[..., -2]) / last
    else:
        out[..., 0] = (2.0 * values[..., 1] - 1.5 * values[..., 0] - 0.5 * values[..., 2]) / first
        out[..., -1] = (
            1.5 * values[..., -1] - 2.0 * values[..., -2] + 0.5 * values[..., -3]
        ) / last
    return result


@defines(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    f = np.asarray(f)
    values = f if np.issubdtype(f.dtype, np.inexact) else f.astype(np.float64)
    axes = tuple(range(f.ndim)) if axis is None else axis if np.ndim(axis) else (axis,)
    spacings = varargs if len(varargs) > 1 else (varargs or (1.0,)) * len(axes)
    assert len(varargs) != 1 or len(axes) == 1 or not np.ndim(varargs[0])
    slopes = tuple(
        _derivative(values, h, n, edge_order) for h, n in zip(spacings, axes, strict=True)
    )
    return slopes if len(axes) > 1 else slopes[0]


@defines(np.trapezoid, "scipy.integrate.trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    values = np.moveaxis(np.asarray(y), axis, -1)
    if x is not None:
        dx = np.diff(x) if np.ndim(x) == 1 else np.diff(np.moveaxis(x, axis, -1))
    return np.sum(dx * (values[..., 1:] + values[..., :-1]) / 2.0, -1)


@defines("scipy.integrate.cumulative_trapezoid")
def _running_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, *, initial: Any = None) -> Any:
    if np.ndim(y) != 1 or (x is not None and np.ndim(x) != 1) or len(y) < 2:
        decline()
    values = np.asarray(y)
    areas = (dx if x is None else np.diff(x)) * (values[1:] + values[:-1]) / 2.0
    totals = np.empty(len(values), areas.dtype)
    totals[0] = total = areas.dtype.type(0)
    for n in range(len(areas)):
        totals[n + 1] = total = total + areas[n]
    assert initial is None or initial == 0
    return totals[1:] if initial is None else totals


def _horner(coefficients: Any, x: Any) -> Any:
    total = np.result_type(coefficients, x).type(0)
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@defines(np.polyval)
def _polynomial(p: Any, x: Any) -> Any:
    coefficients = np.asarray(p)
    if coefficients.ndim != 1:
        decline()
    if len(coefficients) > 16:
        return each(lambda at: _horner(coefficients, at), x)
    return each(lambda at: _horner(tuple(coefficients), at), x)


@defines(np.sinc)
def _sinc(x: Any) -> Any:
    angle = np.pi * np.where(x == 0, 1e-20, x)
    return np.sin(angle) / angle


def _cosine_window(count: Any, offset: Any, *weights: Any) -> Any:
    angles = np.pi * np.arange(1 - count, count, 2) / max(count - 1, 1)
    return offset + sum(weight * np.cos(n * angles) for n, weight in enumerate(weights, 1))


@defines(np.hanning)
def _hann(M: Any) -> Any:
    return _cosine_window(M, 0.5, 0.5)


@defines(np.hamming)
def _hamming(M: Any) -> Any:
    return _cosine_window(M, 0.54, 0.46)


@defines(np.blackman)
def _blackman(M: Any) -> Any:
    return _cosine_window(M, 0.42, 0.5, 0.08)


@defines(np.bartlett)
def _bartlett(M: Any) -> Any:
    return 1 - np.abs(np.arange(1 - M, M, 2)) / max(M - 1, 1)


@defines(np.fft.fftfreq, "scipy.fft.fftfreq")
def _frequencies(n: Any, d: Any = 1.0) -> Any:
    steps = np.arange(n)
    return np.where(steps < (n + 1) // 2, steps, steps - n) * (1.0 / (n * d))


@defines(np.fft.rfftfreq, "scipy.fft.rfftfreq")
def _real_frequencies(n: Any, d: Any = 1.0) -> Any:
    return np.arange(n // 2 + 1) * (1.0 / (n * d))


@defines(np.logspace)
def _logspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0) -> Any:
    return np.power(base, np.linspace(start, stop, num, endpoint))
