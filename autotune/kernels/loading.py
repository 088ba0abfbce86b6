"""From FILE[:FUNC] and --size to a kernel and its arguments."""

from __future__ import annotations

import inspect
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, cast

from autotune.ir.errors import AutotuneError, UsageError, unknown
from autotune.kernels.kernel import Kernel, load_c
from autotune.targets.tensors import is_module, is_module_class

if TYPE_CHECKING:
    from autotune.kernels.c_source import CSource


_REDIRECTING = threading.RLock()
_C_SUFFIXES = (".c", ".h", ".i")


@dataclass(frozen=True)
class KernelFile:
    """Where a kernel and its arguments come from. `defines` and `include_dirs` are for C files."""

    spec: str
    inputs: str | None = None
    defines: Sequence[str] = ()
    include_dirs: Sequence[str] = ()
    allow_tf32: bool = False

    @property
    def name(self) -> str:
        return self.kernel.definition.name if self.model is None else type(self.model).__name__

    @cached_property
    def model(self) -> Any:
        """The PyTorch module that is named, or the file's only one if it has no kernel. Else None."""
        path, name = _split(self.spec)
        if path.suffix.lower() != ".py" or "\0" in self.spec:
            return None
        members = vars(module := _module(path))
        has_kernels = any(isinstance(x, Kernel) for x in members.values())
        if not name and not has_kernels and len(_kernel_names(module)) != 1:
            made = [n for n, x in members.items() if is_module(x)]
            made = made or [
                n
                for n, x in members.items()
                if is_module_class(x) and x.__module__ == module.__name__
            ]
            if len(made) > 1:
                raise UsageError(f"name the model as {self.spec}:NAME, one of {', '.join(made)}")
            name = next(iter(made), None)
        if is_module_class(found := members.get(name or "")):
            with _users_code(f"making `{name}()`", str(module.__file__)):
                return members[name or ""]()
        return found if is_module(found) else None

    @cached_property
    def kernel(self) -> Kernel:
        if self.model is not None:
            raise UsageError(
                f"`{self.name}` is a PyTorch module, which only `tune` and `batch` take"
            )
        found = self._as_written()
        if not self.allow_tf32:
            return found
        return Kernel(
            found.definition, found.target, found.db, bundle=found.bundle, allow_tf32=True
        )

    def _as_written(self) -> Kernel:
        if "\0" in f"{self.spec}{self.inputs}{''.join(self.include_dirs)}{''.join(self.defines)}":
            raise UsageError("a path or a macro holds a null character")
        path, name = _split(self.spec)
        if path.suffix.lower() in _C_SUFFIXES:
            return load_c(path, name, defines=self.defines, include_dirs=self.include_dirs)
        if path.suffix.lower() in (".cu", ".hip", ".cuh"):
            raise UsageError(
                f"{path} is a hand-written GPU kernel: name a Python file that makes an "
                "`autotune.template` of it, or a T1 file that describes it"
            )
        if self.defines or self.include_dirs:
            raise UsageError(f"macros and header folders are for C files, which {path} is not")
        if self._problem:
            return self._problem[0]
        module = _module(path)
        function = _function(module, name or _only_kernel(module, self.spec))
        return function if isinstance(function, Kernel) else Kernel(function)

    @cached_property
    def _problem(self) -> tuple[Kernel, tuple[Any, ...]] | None:
        from autotune.kernels.templates.t1 import read_t1

        path = _split(self.spec)[0]
        return read_t1(path) if path.suffix.lower() == ".json" else None

    @cached_property
    def _maker(self) -> Callable[..., Any] | None:
        if not self.inputs and (problem := self._problem):
            return lambda: problem[1]
        if not self.inputs and _split(self.spec)[0].suffix.lower() in _C_SUFFIXES:
            return None
        path, name = _split(self.inputs) if self.inputs else (_split(self.spec)[0], None)
        module = _module(path)
        if not name and not hasattr(module, "inputs"):
            raise UsageError(
                f"{path} has no function `inputs`: add one that returns the kernel's arguments "
                "as a tuple, or name another with --inputs FILE:FUNC"
            )
        return _function(module, name or "inputs")

    def check(self, sizes: Mapping[str, float]) -> None:
        """Raise if the sizes are not the ones that `arguments` needs."""
        definition = self.kernel.definition if self.model is None else None
        if self._maker is None:
            from autotune.kernels.c_inputs import scalar_arguments

            scalar_arguments(cast("CSource", definition), sizes)
            return
        parameters = inspect.signature(self._maker).parameters
        named = {
            n: p for n, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        }
        for name in sorted(sizes.keys() - named.keys()):
            if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
                raise UsageError(unknown("size", name, named))
        for name, parameter in named.items():
            if name not in sizes and parameter.default is parameter.empty:
                raise UsageError(
                    f"`{self._maker.__name__}` has no default for `{name}`: add --size {name}=..."
                )

    def arguments(self, sizes: Mapping[str, float]) -> tuple[Any, ...]:
        self.check(sizes)
        maker = self._maker
        if maker is None:
            from autotune.kernels.c_inputs import made_arguments

            return made_arguments(cast("CSource", self.kernel.definition), sizes)
        with _users_code(f"`{maker.__name__}`", inspect.getfile(inspect.unwrap(maker))):
            arguments = maker(**sizes)
        if not isinstance(arguments, tuple | list):
            raise UsageError(
                f"`{maker.__name__}` must return a tuple of the kernel's arguments, not "
                f"{type(arguments).__name__}: for one argument, write `return (A,)`"
            )
        return tuple(arguments)


def load_kernel(
    spec: str,
    sizes: Sequence[str] | None,
    inputs: str | None,
    defines: Sequence[str] | None = None,
    include_dirs: Sequence[str] | None = None,
    allow_tf32: bool = False,
) -> tuple[Kernel, tuple[Any, ...]]:
    file = KernelFile(spec, inputs, defines or (), include_dirs or (), allow_tf32)
    return file.kernel, file.arguments(parsed_sizes(sizes or ()))


def _split(spec: str) -> tuple[Path, str | None]:
    file, colon, name = spec.rpartition(":")
    if not colon or not name.isidentifier() or os.path.exists(spec):
        return Path(spec).expanduser(), None
    return Path(file).expanduser(), name


@contextmanager
def _users_code(what: str, file: str) -> Iterator[None]:
    """Run user code with stdout sent to stderr, for --json. Its exceptions become `UsageError`."""
    try:
        with _REDIRECTING, redirect_stdout(sys.stderr):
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


def _module(path: Path) -> ModuleType:
    try:
        return _executed(path, path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


@cache
def _executed(path: Path, source: bytes) -> ModuleType:
    file = str(path.resolve())
    module = ModuleType(f"autotune_kernel_file_{len(sys.modules)}")
    module.__file__ = file
    sys.modules[module.__name__] = module
    sys.path.append(str(path.resolve().parent))
    # Bypass the bytecode cache, which would miss an edit made within the same second.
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


def _kernel_names(module: ModuleType) -> list[str]:
    own = {
        n: f
        for n, f in _functions(module).items()
        if f.__module__ == module.__name__ and n != "inputs"
    }
    decorated = [name for name, f in _functions(module).items() if isinstance(f, Kernel)]
    candidates = [name for name in decorated if name in own] or decorated
    return candidates or [name for name in own if name != "main" and not name.startswith("_")]


def _only_kernel(module: ModuleType, spec: str) -> str:
    if len(candidates := _kernel_names(module)) != 1:
        listed = f"one of {', '.join(candidates)}" if candidates else "but the file defines none"
        raise UsageError(f"name the kernel as {spec}:FUNC, {listed}")
    return candidates[0]


def parsed_sizes(sizes: Sequence[str]) -> dict[str, float]:
    given: dict[str, float] = {}
    for size in sizes:
        name, _, text = (part.strip() for part in size.partition("="))
        value = _number(text, size)
        if given.setdefault(name, value) != value:
            raise UsageError(f"--size {name} is given twice, as {given[name]} and as {value}")
    return given


def _number(text: str, size: str) -> float:
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        # 1e6 means a million elements, while 2.0 stays the float that it looks like.
        return int(float(text)) if "e" in text.lower() and float(text).is_integer() else float(text)
    raise UsageError(f"--size takes NAME=NUMBER, such as N=1024, not `{size}`")
