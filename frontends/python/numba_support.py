"""Code that was written for Numba. It means what the function does without its decorator."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.frontends.core.conversions import numpy_type

_RANGES = {"prange": range, "pndindex": np.ndindex, "literal_unroll": tuple, "List": list}


def is_from_numba(thing: object) -> bool:
    modules = type(thing).__module__, getattr(thing, "__module__", "")
    return any(isinstance(module, str) and module.startswith("numba.") for module in modules)


def undecorated(function: Any) -> Any:
    """The plain function behind `@njit`, or what Python has for `prange` or `numba.float32`."""
    if not is_from_numba(function):
        return function
    if hasattr(function, "py_func"):
        return function.py_func
    return _RANGES.get(getattr(function, "__name__", ""), numpy_type(function))


def elementwise_function(function: Any) -> Any:
    """The function of numbers behind `@numba.vectorize` or `np.vectorize`, or else None."""
    if isinstance(function, np.vectorize):
        return None if function.signature or function.excluded else function.pyfunc
    is_ufunc = is_from_numba(function) and type(function).__name__ == "DUFunc"
    return function._dispatcher.py_func if is_ufunc else None
