"""What a hand-written function takes, as its compiler sees it.

Types can hide behind macros, typedefs and template arguments. So a probe is compiled along with
the function. It leaves a table of numbers in the binary, behind a mark by which it is found again.
"""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

from autotune.ir.dtypes import ELEMENT_TYPES, HALVES, INDEX, integer_range, itemsize
from autotune.ir.errors import BuildError, UsageError
from autotune.ir.nodes import Program

_MARK = "autotune's table of types"
_MARK_BYTES, _POINTER, _READ_ONLY = 32, 1 << 16, 1 << 17
_KINDS = {
    "b": ("bool",),
    "c": ("char",),
    "i": ("signed char", "short", "int", "long", "long long"),
    "u": tuple(f"unsigned {name}" for name in ("char", "short", "int", "long", "long long")),
    "f": ("float", "double"),
}
_CODES = {name: f"('{k}' << 8 | sizeof({name}))" for k, names in _KINDS.items() for name in names}
_C_POINTER_CLASS = 5
_TABLE = f"struct autotune_table {{{{ char mark[{_MARK_BYTES}]; unsigned codes[{{}}]; }}}};"


class Parameter(NamedTuple):
    """`kind` is NumPy's letter for the value or for what it points at, c for char, and else ?."""

    kind: str
    nbytes: int
    is_pointer: bool
    is_read_only: bool

    @property
    def dtype(self) -> str:
        """Empty if NumPy has none for it."""
        wanted = self.kind.replace("c", "i"), self.nbytes
        return next((d for d, t in ELEMENT_TYPES.items() if (t.kind, t.itemsize) == wanted), "")


def gpu_probe(entry: str, count: int) -> str:
    """C++11, with no header."""
    special = "template <> struct autotune_code<{}> {{ enum {{ value = {} }}; }};"
    lines = [
        "template <class T> struct autotune_code { enum { value = '?' << 8 | sizeof(T) % 256 }; };",
        *(special.format(*pair) for pair in _CODES.items()),
        "template <class T> struct autotune_target { enum { value = autotune_code<T>::value }; };",
        "template <> struct autotune_target<void> { enum { value = '?' << 8 }; };",
        "template <class T> struct autotune_target<volatile T> : autotune_target<T> {};",
        "template <class T> struct autotune_code<T *> "
        f"{{ enum {{ value = {_POINTER} | autotune_target<T>::value }}; }};",
        "template <class T> struct autotune_code<const T *> "
        f"{{ enum {{ value = {_POINTER | _READ_ONLY} | autotune_target<T>::value }}; }};",
        _TABLE.format(count + 1),
        "template <class... P> __device__ constexpr autotune_table autotune_describe(void (*)(P...)) {",
        f'  static_assert(sizeof...(P) == {count}, "its parameters depend on a macro");',
        f'  return {{"{_MARK}", {{autotune_code<P>::value...}}}};',
        "}",
        "__device__ __attribute__((used)) autotune_table autotune_types = "
        f"autotune_describe((decltype(&{entry}))0);",
    ]
    return "\n".join(lines)


def c_probe(declarations: tuple[tuple[str, str], ...]) -> str:
    """A function with the same parameters. An array of arrays is described by its elements."""
    forms = (("{}", 0), ("{} *", _POINTER), ("const {} *", _POINTER | _READ_ONLY))
    cases = "".join(
        f"{form.format(name.replace('bool', '_Bool'))}: {more} | {code.replace('bool', '_Bool')}, "
        for name, code in _CODES.items()
        for form, more in forms
    )
    other = f"'?' << 8 | (__builtin_classify_type(x) == {_C_POINTER_CLASS} ? {_POINTER} : 0)"
    codes = []
    for name, text in declarations:
        depth = text.count("[") + bool(re.search(r"\(\s*\*", text))
        codes.append(f"AUTOTUNE_CODE({name}{'[0]' * (depth - 1)})")
    lines = [
        f"#define AUTOTUNE_CODE(x) _Generic(x, {cases}default: {other})",
        _TABLE.format(len(codes) + 1),
        f"const void *autotune_probe({', '.join(text for _, text in declarations) or 'void'}) {{",
        f'  static const struct autotune_table autotune_types = {{"{_MARK}", {{{", ".join(codes) or 0}}}}};',
        "  return &autotune_types;",
        "}",
    ]
    return "\n".join(lines)


def probed(binary: bytes, count: int) -> tuple[Parameter, ...]:
    for found in re.finditer(re.escape(_MARK.encode().ljust(_MARK_BYTES, b"\0")), binary):
        codes = struct.unpack_from(f"{count}I", binary, found.end())
        kinds = [chr(code >> 8 & 255) for code in codes]
        # The mark may also stand alone, as a string.
        if set(kinds) <= {*_KINDS, "?"}:
            return tuple(
                Parameter(kind, code & 255, bool(code & _POINTER), bool(code & _READ_ONLY))
                for kind, code in zip(kinds, codes, strict=True)
            )
    raise BuildError(
        "the compiler dropped the table of the parameters' types: try without its flags"
    )


def require_fitting(program: Program, parameters: tuple[Parameter, ...]) -> None:
    """Raise unless each argument is what its parameter declares."""
    template, sizes = program.template, dict(program.sizes)
    assert template
    for (name, text), operand, parameter in zip(
        template.declarations, template.operands, parameters, strict=True
    ):
        container = program.containers.get(operand)
        given = container.dtype if container else INDEX
        is_pointer = not operand or bool(container and container.shape)
        if parameter.is_pointer != is_pointer:
            need = "an array" if parameter.is_pointer else "a number"
        elif is_pointer:
            is_free = not operand or not template.checks_types or _holds(parameter, given)
            need = "" if is_free else f"an array of {parameter.dtype}, not of {given}"
        else:
            need = _need_of_number(parameter, given, sizes.get(operand))
        if need:
            raise UsageError(f"argument `{name}` of `{program.name}` (`{text}`) must be {need}")


def _holds(parameter: Parameter, dtype: str) -> bool:
    """C has no type of its own for a half, and often uses a byte for a truth value."""
    is_loose = parameter.kind in "bc" or dtype in ("bool", *HALVES)
    return parameter.kind == "?" or (
        parameter.nbytes == itemsize(dtype) if is_loose else parameter.dtype == dtype
    )


def _need_of_number(parameter: Parameter, dtype: str, value: int | None) -> str:
    if parameter.kind == "?" or dtype in HALVES:
        is_half = dtype in HALVES and (parameter.kind, parameter.nbytes) == ("?", itemsize(dtype))
        return "" if is_half else "of a type that NumPy has too: an integer, a float or a pointer"
    if parameter.kind == "f" or dtype == "bool":
        return ""
    if ELEMENT_TYPES[dtype].kind == "f":
        return "a whole number"
    low, high = integer_range(parameter.dtype)
    # A number that is too large to be a size has no value here.
    fits = parameter.nbytes == itemsize(dtype) if value is None else low <= value <= high
    return "" if fits else f"a number that fits {parameter.dtype}"
