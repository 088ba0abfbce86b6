"""Element types. A dtype is NumPy's name for it."""

from __future__ import annotations

from functools import cache
from typing import TypeAlias

import numpy as np

Number: TypeAlias = bool | int | float

BOOL = "bool"
INDEX = "int64"
FLOATS = ("float32", "float64")
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
DTYPES = (BOOL, *INTEGERS, *FLOATS)
# The IR has no complex numbers: front ends make each a pair of these floats.
COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}
ARGUMENT_DTYPES = (*DTYPES, *COMPLEX_PARTS)


@cache
def itemsize(dtype: str) -> int:
    return np.dtype(dtype).itemsize


@cache
def integer_range(dtype: str) -> tuple[int, int]:
    if dtype == BOOL:
        return 0, 1
    info = np.iinfo(dtype)
    return int(info.min), int(info.max)


def convert(value: Number, dtype: str) -> Number:
    """`value` as `dtype` holds it: integers wrap and floats round."""
    if dtype == BOOL:
        return bool(value)
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            return float(np.dtype(dtype).type(value))
    low, high = integer_range(dtype)
    return (int(value) - low) % (high - low + 1) + low


def identity(operator: str, dtype: str) -> Number:
    """The value that leaves every other one unchanged under a reduction operator."""
    low, high = (-np.inf, np.inf) if dtype in FLOATS else integer_range(dtype)
    values: dict[str, Number] = {
        "add": -0.0,  # 0.0 would turn a sum of -0.0 into 0.0
        "mul": 1,
        "min": high,
        "minimum": high,
        "max": low,
        "maximum": low,
        "bitand": -1,
        "bitor": 0,
        "bitxor": 0,
    }
    return convert(values[operator], dtype)
