"""From FILE[:FUNC] and --size to a kernel and its arguments."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from autotune.ir.errors import AutotuneError, UsageError, unknown
from autotune.kernels.kernel import Kernel


def load_kernel(
    spec: str, sizes: Sequence[str] | None, inputs: str | None
) -> tuple[Kernel, tuple[Any, ...]]:
    path, name = _split(spec)
    module = _module(path)
    function = _function(module, name or _only_kernel(module, spec))
    inputs_path, inputs_name = _split(inputs) if inputs else (path, None)
    maker_module = _module(inputs_path)
    if not inputs_name and not hasattr(maker_module, "inputs"):
        raise UsageError(
            f"{inputs_path} has no function `inputs`: add one that returns the kernel's arguments "
            "as a tuple, or name another with --inputs FILE:FUNC"
        )
    arguments = _make_arguments(_function(maker_module, inputs_name or "inputs"), sizes or ())
    return function if isinstance(function, Kernel) else Kernel(function), arguments


def _split(spec: str) -> tuple[Path, str | None]:
    file, colon, name = spec.rpartition(":")
    if not colon or not name.isidentifier() or Path(spec).exists():
        return Path(spec).expanduser(), None
    return Path(file).expanduser(), name


@contextmanager
def _users_code(what: str, file: str) -> Iterator[None]:
    """What it prints must not end up in --json's output, and what it raises is the user's error."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except AutotuneError:
        raise
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == file
        ]
        place = f" at line {lines[-1]}" if lines else ""
        raise UsageError(f"{what} failed{place}: {type(error).__name__}: {error}") from None


@cache
def _module(path: Path) -> ModuleType:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    file = str(path.resolve())
    module = ModuleType(f"autotune_kernel_file_{len(sys.modules)}")
    module.__file__ = file
    sys.modules[module.__name__] = module
    sys.path.append(str(path.resolve().parent))
    # Compiled afresh: cached bytecode misses an edit within the same second.
    with _users_code(f"running {path}", file):
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    return module


def _functions(module: ModuleType) -> dict[str, Callable[..., Any]]:
    return {name: f for name, f in vars(module).items() if isinstance(f, Kernel | FunctionType)}


def _function(module: ModuleType, name: str) -> Callable[..., Any]:
    functions = _functions(module)
    if name not in functions:
        raise UsageError(f"{module.__file__}: {unknown('function', name, functions)}")
    return functions[name]


def _only_kernel(module: ModuleType, spec: str) -> str:
    own = {
        n: f
        for n, f in _functions(module).items()
        if f.__module__ == module.__name__ and n != "inputs"
    }
    decorated = [name for name, f in _functions(module).items() if isinstance(f, Kernel)]
    candidates = [name for name in decorated if name in own] or decorated
    candidates = candidates or [name for name in own if name != "main" and not name.startswith("_")]
    if len(candidates) != 1:
        listed = f"one of {', '.join(candidates)}" if candidates else "but the file defines none"
        raise UsageError(f"name the kernel as {spec}:FUNC, {listed}")
    return candidates[0]


def _make_arguments(maker: Callable[..., Any], sizes: Sequence[str]) -> tuple[Any, ...]:
    parameters = inspect.signature(maker).parameters
    named = {n: p for n, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    given: dict[str, float] = {}
    for size in sizes:
        name, _, text = (part.strip() for part in size.partition("="))
        value = _number(text, size)
        if name not in named and not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            raise UsageError(unknown("size", name, named))
        if given.setdefault(name, value) != value:
            raise UsageError(f"--size {name} is given twice, as {given[name]} and as {value}")
    for name, parameter in named.items():
        if name not in given and parameter.default is parameter.empty:
            raise UsageError(
                f"`{maker.__name__}` has no default for `{name}`: add --size {name}=..."
            )
    with _users_code(f"`{maker.__name__}`", inspect.getfile(inspect.unwrap(maker))):
        arguments = maker(**given)
    if not isinstance(arguments, tuple | list):
        raise UsageError(
            f"`{maker.__name__}` must return a tuple of the kernel's arguments, not "
            f"{type(arguments).__name__}: for one argument, write `return (A,)`"
        )
    return tuple(arguments)


def _number(text: str, size: str) -> float:
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        # 1e6 means a million elements, while 2.0 stays the float that it looks like.
        return int(float(text)) if "e" in text.lower() and float(text).is_integer() else float(text)
    raise UsageError(f"--size takes NAME=NUMBER, such as N=1024, not `{size}`")
