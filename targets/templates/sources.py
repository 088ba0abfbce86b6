"""The text that a compiler gets for one setting of a template's knobs."""

from __future__ import annotations

import re

from autotune.ir.templates import Setting, Template

# NVRTC has none of these, and the built-ins of the vendors' own need no header.
_STANDARD = r"c?(?:std(?:int|def|io|lib|bool)|math|float|limits|assert|string)(?:\.h)?"
_RUNTIME = r"cuda(?:_runtime(?:_api)?)?\.h|device_launch_parameters\.h|hip/hip_runtime\.h"
_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
_NUMBERS = {
    "INFINITY": "__int_as_float(0x7f800000)",
    "NAN": "__int_as_float(0x7fc00000)",
    "M_PI": "3.14159265358979323846",
    "FLT_MAX": "3.402823466e+38f",
    "FLT_MIN": "1.175494351e-38f",
    "FLT_EPSILON": "1.192092896e-07f",
    "DBL_MAX": "1.7976931348623157e+308",
    "DBL_MIN": "2.2250738585072014e-308",
    "DBL_EPSILON": "2.2204460492503131e-16",
    "INT_MAX": "2147483647",
    "INT_MIN": "(-2147483647 - 1)",
    "UINT_MAX": "4294967295u",
}
_FOR_NVRTC = "".join(
    [
        *(
            f"typedef signed {t} int{n}_t; typedef unsigned {t} uint{n}_t;\n"
            for n, t in _INTEGERS.items()
        ),
        "typedef long intptr_t; typedef unsigned long uintptr_t;\n",
        *(f"#define {name} {value}\n" for name, value in _NUMBERS.items()),
    ]
)


def _text(value: Setting) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def _without_includes(source: str, headers: str) -> tuple[str, int]:
    return re.subn(rf'(?m)^[ \t]*#[ \t]*include[ \t]*[<"](?:{headers})[>"]', "", source)


def entry_of(template: Template) -> str:
    """The function, with the knobs' values as its template arguments."""
    name, bracket, arguments = template.entry.partition("<")
    knobs = dict(template.knobs)
    return name + bracket + re.sub(r"\w+", lambda m: _text(knobs.get(m[0], m[0])), arguments)


def source_of(template: Template, dialect: str, emulated: bool) -> str:
    """The user's text after the knobs' macros, and after what its compiler needs in place of headers."""
    knobs, source, preamble = dict(template.knobs), template.source, ""

    def unrolled(pragma: re.Match[str]) -> str:
        """Compilers expand no macro there. A factor of 0 leaves the choice to them."""
        if pragma[2] not in knobs:
            return pragma[0]
        return f"{pragma[1]}{_text(knobs[pragma[2]])}" if knobs[pragma[2]] else ""

    source = re.sub(
        r"(?m)^([ \t]*#[ \t]*pragma[ \t]+(?:GCC[ \t]+)?unroll[ \t]+)(\w+)", unrolled, source
    )
    if not template.is_c:
        source, _ = _without_includes(source, _RUNTIME)
        preamble = "#include <hip/hip_runtime.h>\n" * (dialect == "hip")
    if dialect == "cuda" and not emulated:
        source, count = _without_includes(source, _STANDARD)
        preamble = _FOR_NVRTC * bool(count)
    return f"{preamble}{macros_of(template)}{source}\n"


def macros_of(template: Template) -> str:
    """A knob that is a C++ template's parameter gets none, as that would replace its declaration."""
    heads = re.findall(r"\btemplate\s*<([^>]*)>", template.source)
    declared, passed = (
        set(re.findall(r"\w+", text))
        for text in (" ".join(heads), template.entry.partition("<")[2])
    )
    kept = ((name, value) for name, value in template.knobs if name not in declared & passed)
    return "".join(f"#define {name} {_text(value)}\n" for name, value in kept)
