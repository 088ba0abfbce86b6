"""Differences between neighbouring elements, and between two arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.frontends.core.arrays.elementwise import multiply_apart
from autotune.frontends.python.definitions import defines


@defines(np.diff)
def _diff(a: Any, *, axis: Any = -1) -> Any:
    last = np.moveaxis(a, axis, -1)
    gaps = last[..., 1:] != last[..., :-1] if a.dtype == np.bool else last[..., 1:] - last[..., :-1]
    return np.moveaxis(gaps, -1, axis)


@defines(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    allowed = atol + multiply_apart(rtol, np.abs(b * 1.0))
    return bool(np.all((np.abs(a * 1.0 - b) <= allowed) & np.isfinite(b) | (a == b)))
