"""The table of element types. A dtype is NumPy's name for one."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from autotune.ir.immutable import node

Number: TypeAlias = bool | int | float


@node
class ElementType:
    """`kind` is NumPy's letter: b for bool, i for signed, u for unsigned and f for float."""

    kind: str
    itemsize: int
    c_type: str
    # The suffix of the type's C literals and math functions, as in `1.5f` and `sqrtf`.
    suffix: str = ""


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
    # C holds the bits of these two, and computes with them as floats.
    "float16": ElementType("f", 2, "unsigned short", "f"),
    "bfloat16": ElementType("f", 2, "unsigned short", "f"),
    "float32": ElementType("f", 4, "float", "f"),
    "float64": ElementType("f", 8, "double"),
}

BOOL = "bool"
INDEX = "int64"
DTYPES = tuple(ELEMENT_TYPES)
FLOATS, SIGNED, UNSIGNED = (tuple(d for d in DTYPES if ELEMENT_TYPES[d].kind == k) for k in "fiu")
HALVES = tuple(d for d in FLOATS if ELEMENT_TYPES[d].itemsize == 2)
INTEGERS = SIGNED + UNSIGNED
C_TYPES = {dtype: row.c_type for dtype, row in ELEMENT_TYPES.items()}
# The IR has no complex numbers: front ends make each a pair of these floats.
COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}
ARGUMENT_DTYPES = (*DTYPES, *COMPLEX_PARTS)


@cache
def numpy_dtype(dtype: str) -> np.dtype[Any]:
    """NumPy knows bfloat16 only once ml_dtypes is imported, which other dtypes need not wait for."""
    return np.dtype(import_module("ml_dtypes").bfloat16 if dtype == "bfloat16" else dtype)


def epsilon(dtype: str) -> float:
    """The gap between 1 and the next float."""
    return 2.0**-7 if dtype == "bfloat16" else float(np.finfo(dtype).eps)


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
            return float(numpy_dtype(dtype).type(value))
    low, high = integer_range(dtype)
    return (int(value) - low) % (high - low + 1) + low
