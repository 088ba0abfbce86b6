"""Send a kernel's Python function to another process, which may not have its source."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from types import CodeType, FunctionType


def found_by_name(function: object) -> object:
    """What `pickle` would find under the function's name."""
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    names = getattr(function, "__qualname__", "").split(".")
    return reduce(lambda owner, name: getattr(owner, name, None), names, module)


def packed(function: FunctionType) -> tuple[FunctionType, dict[str, list[str]]]:
    """The function, and the lines of the files or notebook cells that it and its helpers are in."""
    # A decorator has taken the function's name, under which `pickle` expects the function itself.
    if getattr(found_by_name(function), "python_function", None) is function:
        function.__qualname__ += ".python_function"
    files = {f.__code__.co_filename: f for f in _with_helpers(function, set())}
    return function, {name: linecache.getlines(name, f.__globals__) for name, f in files.items()}


def remember_sources(sources: dict[str, list[str]]) -> None:
    for name, lines in sources.items():
        if lines and not linecache.getlines(name):
            linecache.cache[name] = sum(map(len, lines)), None, lines, name


def _with_helpers(function: FunctionType, seen: set[FunctionType]) -> Iterator[FunctionType]:
    """The helpers of other modules are left out: the receiver imports those."""
    seen.add(function)
    yield function
    values = [function.__globals__.get(name) for name in _global_names(function.__code__)]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            values.append(cell.cell_contents)
    for helper in values:
        is_own = isinstance(helper, FunctionType) and helper.__module__ == function.__module__
        if is_own and isinstance(helper, FunctionType) and helper not in seen:
            yield from _with_helpers(helper, seen)


def _global_names(code: CodeType) -> set[str]:
    inner = (_global_names(part) for part in code.co_consts if isinstance(part, CodeType))
    return set(code.co_names).union(*inner)
