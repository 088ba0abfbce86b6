"""Send a kernel's Python function to another process, which may not have its source."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from types import CodeType, FunctionType
from typing import TypeAlias

# Each function, with the name and the lines of its file or notebook cell.
Sources: TypeAlias = list[tuple[FunctionType, str, list[str]]]


def found_by_name(function: object) -> object:
    """What `pickle` would find under the function's name."""
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    names = getattr(function, "__qualname__", "").split(".")
    return reduce(lambda owner, name: getattr(owner, name, None), names, module)


def packed(function: FunctionType) -> tuple[FunctionType, Sources]:
    """The function, and the sources of it and its helpers."""
    # A decorator has taken the function's name, under which `pickle` expects the function itself.
    if getattr(found_by_name(function), "python_function", None) is function:
        function.__qualname__ += ".python_function"
    files = [(each, each.__code__.co_filename) for each in _with_helpers(function, set())]
    return function, [(f, name, linecache.getlines(name, f.__globals__)) for f, name in files]


def remember_sources(sources: Sources) -> None:
    """A function that was sent by value may have lost its file's name, or lack that file here."""
    for function, name, lines in sources:
        if lines and not linecache.getlines(function.__code__.co_filename, function.__globals__):
            if linecache.getlines(name) != lines:
                name = f"{name} as sent ({hash(tuple(lines)):x})"
                linecache.cache[name] = sum(map(len, lines)), None, lines, name
            function.__code__ = function.__code__.replace(co_filename=name)


def _with_helpers(function: FunctionType, seen: set[FunctionType]) -> Iterator[FunctionType]:
    """The helpers of other modules are left out: the receiver imports those."""
    seen.add(function)
    yield function
    values = [function.__globals__.get(name) for name in _global_names(function.__code__)]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            values.append(cell.cell_contents)
    for helper in values:
        if (
            isinstance(helper, FunctionType)
            and helper.__module__ == function.__module__
            and helper not in seen
        ):
            yield from _with_helpers(helper, seen)


def _global_names(code: CodeType) -> set[str]:
    inner = (_global_names(part) for part in code.co_consts if isinstance(part, CodeType))
    return set(code.co_names).union(*inner)
