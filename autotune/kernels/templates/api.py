"""The public call that makes a kernel of a hand-written function."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from autotune.ir.errors import UnsupportedError, UsageError, unknown
from autotune.ir.templates import Setting, Template
from autotune.kernels.bundles.reading import BundleLocation
from autotune.kernels.kernel import Kernel
from autotune.kernels.source import Expected
from autotune.kernels.templates.files import Head, bare, head_of, with_headers
from autotune.kernels.templates.source import TemplateSource
from autotune.results.location import Location
from autotune.targets.machine import target_name

Folder = str | os.PathLike[str]
TARGETS = {".cu": "cuda", ".hip": "hip", ".c": "cpu"}
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_MOST_VALUES = 10_000


def template(
    path: Folder,
    function: str,
    knobs: Mapping[str, Iterable[Setting]] | None = None,
    where: Callable[..., object] | None = None,
    launch: Callable[..., Any] | None = None,
    reference: Callable[..., Any] | None = None,
    *,
    tolerance: float | None = None,
    constants: Mapping[str, str] | Iterable[str] = (),
    defines: Mapping[str, Setting] | None = None,
    include_dirs: Iterable[Folder] | Folder = (),
    flags: Iterable[str] = (),
    check_types: bool = True,
    target: str | None = None,
    db: Location = None,
    bundle: BundleLocation = None,
) -> Kernel:
    """A kernel from a hand-written CUDA, HIP or C function, whose `knobs` reach it as macros.

    The first value of each knob is its default. `where(knobs)` says which are allowed together, and
    `launch(knobs, *args)` gives a GPU kernel's grid and block. Candidates are checked against
    `reference(*args)`, or else against the default. See [Hand-written kernels](templates.md).
    """
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"`path` must be the path of a source file, not {path!r:.40}")
    file = Path(path).expanduser().absolute()
    target = _target(file, target)
    if not isinstance(function, str) or not re.fullmatch(rf"({_NAME}::)*{_NAME}(<.*>)?", function):
        raise UsageError(
            f"`function` must be a name, as `scale` or `scale<BLOCK>`, not {function!r:.40}"
        )
    for name, given in (("where", where), ("launch", launch), ("reference", reference)):
        if given is not None and not callable(given):
            raise UsageError(f"`{name}` must be a function, not {given!r:.40}")
    if (launch is None) != (target == "cpu"):
        raise UsageError(
            "a C function has no `launch`"
            if launch
            else "a GPU kernel needs `launch`: a function of the knobs and the arguments "
            "that gives (grid, block)"
        )
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= tolerance < math.inf):
        raise UsageError(
            f"`tolerance` must be a relative error such as 1e-4, not {tolerance!r:.40}"
        )
    options = _options({} if knobs is None else knobs)
    macros = "".join(f"#define {n} {_macro(_setting(n, v))}\n" for n, v in (defines or {}).items())
    folders = [include_dirs] if isinstance(include_dirs, str | os.PathLike) else include_dirs
    source = macros + with_headers(file, [Path(folder).expanduser() for folder in folders])
    head = head_of(source, function.partition("<")[0].rpartition(":")[2], file)
    _require_settable(options, source, file)
    made = Template(
        source,
        _entry(function, head, options),
        target == "cpu",
        tuple(flags.split() if isinstance(flags, str) else flags),
        tuple(options.items()),
        head.declarations,
        check_types,
        constants=_constants(constants, source, file),
    )
    result = _returned_dtype(head, file) if made.is_c else ""
    expected = Expected(reference, tolerance)
    return Kernel(
        TemplateSource(str(file), made, result, where, launch, expected), target, db, bundle=bundle
    )


def _target(file: Path, wanted: str | None) -> str:
    if (usual := TARGETS.get(file.suffix.lower())) is None:
        raise UsageError(f"the name of {file} must end in one of {', '.join(TARGETS)}")
    target = usual if wanted is None or target_name(wanted) == "auto" else target_name(wanted)
    if (target == "cpu") != (usual == "cpu"):
        raise UsageError(f"{file.name} is for the target {usual}, and cannot run on {target}")
    return target


def _macro(value: Setting) -> Setting:
    return int(value) if isinstance(value, bool) else value


def _setting(name: object, value: object) -> Setting:
    if not isinstance(name, str) or not re.fullmatch(_NAME, name):
        raise UsageError(f"{name!r:.40} cannot be the name of a macro")
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str) and value.isprintable() and not value.endswith("\\"):
        return value
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise UsageError(f"a value of `{name}` must be a number or one line of text, not {value!r:.40}")


def _options(knobs: object) -> dict[str, tuple[Setting, ...]]:
    if not isinstance(knobs, Mapping):
        raise UsageError('`knobs` must be a dict such as {"BLOCK": [128, 256]}')
    options = {}
    for name, values in knobs.items():
        if not isinstance(values, list | tuple | range | np.ndarray):
            raise UsageError(f"the values of the knob `{name}` must be a list, not {values!r:.40}")
        if not 0 < len(values) <= _MOST_VALUES:
            raise UsageError(f"the knob `{name}` must have from 1 to {_MOST_VALUES} values")
        options[name] = tuple(dict.fromkeys(_setting(name, value) for value in values))
    return options


def _require_settable(options: Mapping[str, object], source: str, file: Path) -> None:
    """The file's own value would win, and every trial would time the same code."""
    depth = 0
    text = re.sub(r"(?s)/\*.*?\*/", "", source)
    for directive, name in re.findall(r"(?m)^[ \t]*#[ \t]*(if|endif|define)\w*[ \t]*(\w*)", text):
        depth += (directive == "if") - (directive == "endif")
        if directive == "define" and not depth and name in options:
            raise UsageError(
                f"{file} defines the knob `{name}` itself: put that line between "
                f"#ifndef {name} and #endif"
            )


def _entry(function: str, head: Head, options: Mapping[str, object]) -> str:
    """The parameters of a C++ template are the knobs of the same names, unless the user gave them."""
    declared = re.search(r"\btemplate\s*<([^>]+)>", head.before)
    if "<" in function or not declared:
        return function
    names = []
    for parameter in declared[1].split(","):
        name = re.findall(r"\w+", parameter.partition("=")[0])[-1]
        if name not in options and "=" not in parameter:
            raise UsageError(
                f"the template parameter `{name}` of `{function}` is no knob: make it one, or "
                f"name the function with its arguments, as in `{function}<float, BLOCK>`"
            )
        names.append(name if name in options else parameter.partition("=")[2].strip())
    return f"{function}<{', '.join(names)}>"


def _constants(
    given: Mapping[str, str] | Iterable[str], source: str, file: Path
) -> tuple[tuple[str, str], ...]:
    names = [given] if isinstance(given, str) else given
    pairs = dict(names) if isinstance(names, Mapping) else {name: name for name in names}
    for variable in sorted(pairs.keys() - set(declared := constant_variables(source))):
        raise UsageError(f"{file}: {unknown('`__constant__` variable', variable, declared)}")
    return tuple(pairs.items())


def constant_variables(source: str) -> list[str]:
    return re.findall(r"\b__constant__\b[^;=\[]*?(\w+)\s*[\[;=]", bare(source))


def _returned_dtype(head: Head, file: Path) -> str:
    words = set(re.findall(r"\w+|\*", re.sub(r"(?s)__attribute__\s*\(\(.*?\)\)", "", head.before)))
    if "*" in words:
        raise UnsupportedError(f"{file}: the function returns a pointer. Let it fill an array.")
    if "void" in words:
        return ""
    is_whole = any(
        re.fullmatch(r"u?int\d*(_t)?|long|short|char|unsigned|s?size_t|_?[bB]ool", w) for w in words
    )
    return (
        "int64"
        if is_whole
        else "float64"
        if "double" in words or "float" not in words
        else "float32"
    )
