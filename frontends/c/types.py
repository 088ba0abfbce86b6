"""C's types, for a machine with 64-bit `long`, and its rules for converting them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autotune.ir.dtypes import BOOL, FLOATS, UNSIGNED, Number, integer_range, itemsize

VOID, STRUCT = "void", "struct"
POINTER_BYTES = 8


@dataclass(frozen=True)
class Struct:
    """`syntax` is its definition, or None if the file has none, and `scope` the names around that."""

    syntax: Any
    scope: Any = field(compare=False)
    # The members that the function uses in any array of this struct.
    used: set[str] = field(compare=False, default_factory=set)
    # Filled when first needed, since a struct can point at its own kind. None is unsupported.
    members: dict[str, CType | None] = field(compare=False, default_factory=dict)


@dataclass(frozen=True)
class CType:
    """A number or a struct, or with `extents` an array of them. A pointer's extent is None."""

    dtype: str
    extents: tuple[Any, ...] = ()
    struct: Struct | None = None

    def with_extents(self, *extents: Any) -> CType:
        return CType(self.dtype, extents, self.struct)

    @property
    def pointee(self) -> CType:
        return self.with_extents(*self.extents[1:])

    @property
    def pointer(self) -> CType:
        return self.with_extents(None, *self.extents)

    @property
    def decayed(self) -> CType:
        return self.pointee.pointer if self.extents else self

    @property
    def is_number(self) -> bool:
        return not self.extents and self.dtype not in (VOID, STRUCT)

    @property
    def is_struct(self) -> bool:
        return not self.extents and self.dtype == STRUCT

    @property
    def is_pointer(self) -> bool:
        return self.extents[:1] == (None,)

    def points_like(self, other: CType) -> bool:
        """Whether two pointers have the same type, the lengths of their rows aside."""
        first, second = ([e is None for e in t.decayed.extents] for t in (self, other))
        return (self.dtype, self.struct, first) == (other.dtype, other.struct, second)


INT, LONG, SIZE = CType("int32"), CType("int64"), CType("uint64")


def named_dtype(words: Sequence[str]) -> str | None:
    for word, dtype in (
        ("void", VOID),
        ("_Bool", BOOL),
        ("float", "float32"),
        ("double", "float64"),
    ):
        if word in words:
            return dtype if len(words) == 1 else None
    if not set(words) <= {"signed", "unsigned", "char", "short", "int", "long"}:
        return None
    bits = 8 if "char" in words else 16 if "short" in words else 64 if "long" in words else 32
    return f"{'u' * ('unsigned' in words)}int{bits}"


def promoted(dtype: str) -> str:
    return INT.dtype if itemsize(dtype) < 4 else dtype


def common_type(first: str, second: str) -> str:
    """Return the type in which a binary operator works, by C's usual arithmetic conversions."""
    return max(
        map(promoted, (first, second)), key=lambda d: (d in FLOATS, itemsize(d), d in UNSIGNED)
    )


def literal(type_name: str, text: str) -> tuple[Number, str]:
    """Return the value and dtype of a constant. Raise ValueError if it has none."""
    if text.startswith("'"):
        (byte,) = text[1:-1].encode().decode("unicode_escape").encode("latin-1")
        return int(np.uint8(byte).view(np.int8)), INT.dtype
    if type_name.endswith(("float", "double")):
        digits = text[:-1] if text[-1] in "fFlL" else text
        value = float.fromhex(digits) if digits[:2] in ("0x", "0X") else float(digits)
        return value, "float32" if text[-1] in "fF" else "float64"
    digits = text.rstrip("uUlL")
    suffix = text[len(digits) :].lower()
    number = int(digits, 8) if re.fullmatch(r"0\d+", digits) else int(digits, 0)
    signs = ["u"] if "u" in suffix else ["", "u"] if digits[0] == "0" else [""]
    for bits in [64] if "l" in suffix else [32, 64]:
        for sign in signs:
            if number <= integer_range(f"{sign}int{bits}")[1]:
                return number, f"{sign}int{bits}"
    raise ValueError(text)
