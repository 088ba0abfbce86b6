"""The table of element types. A dtype is NumPy's name for one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

import numpy as np

Number: TypeAlias = bool | int | float


@dataclass(frozen=True)
class ElementType:
    """`kind` is NumPy's letter: b for bool, i for signed, u for unsigned and f for float."""

    kind: str
    itemsize: int
    c_type: str
    # The suffix of the type's C literals and math functions, as in `1.5f` and `sqrtf`.
    suffix: str = ""
    # If "cuda" or "hip" lacks `c_type`: the type to use there instead, and the header that
    # declares it.
    on_gpus: Mapping[str, tuple[str, str]] = field(default_factory=dict)


ELEMENT_TYPES = {
    "bool": ElementType("b", 1, "unsigned char"),
    "int8": ElementType("i", 1, "signed char"),
    "int16": ElementType("i", 2, "short"),
    "int32": ElementType("i", 4, "int"),
    "int64": ElementType("i", 8, "long long"),
    "uint8": ElementType("u", 1, "unsigned char"),
    "uint16": ElementType("u", 2, "unsigned short"),
    "uint32": ElementType("u", 4, "unsigned int"),
    "uint64": ElementType("u", 8, "unsigned long long"),
    "float32": ElementType("f", 4, "float", "f"),
    "float64": ElementType("f", 8, "double"),
}

BOOL = "bool"
INDEX = "int64"
DTYPES = tuple(ELEMENT_TYPES)
FLOATS, SIGNED, UNSIGNED = (tuple(d for d in DTYPES if ELEMENT_TYPES[d].kind == k) for k in "fiu")
INTEGERS = SIGNED + UNSIGNED
C_TYPES = {dtype: row.c_type for dtype, row in ELEMENT_TYPES.items()}
# The IR has no complex numbers: front ends make each a pair of these floats.
COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}
ARGUMENT_DTYPES = (*DTYPES, *COMPLEX_PARTS)


def itemsize(dtype: str) -> int:
    return ELEMENT_TYPES[dtype].itemsize


def wrapping_type(dtype: str) -> str:
    """The unsigned C type in which an integer's arithmetic wraps and is never promoted."""
    return C_TYPES["uint64" if itemsize(dtype) == 8 else "uint32"]


@cache
def integer_range(dtype: str) -> tuple[int, int]:
    if dtype == BOOL:
        return 0, 1
    info = np.iinfo(dtype)
    return int(info.min), int(info.max)


def convert(value: Number, dtype: str) -> Number:
    """Convert `value` to `dtype`: integers wrap and floats round."""
    if dtype == BOOL:
        return bool(value)
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            return float(np.dtype(dtype).type(value))
    low, high = integer_range(dtype)
    return (int(value) - low) % (high - low + 1) + low
