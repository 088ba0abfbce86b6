"""One GPU, real or emulated, through the C runtime and a table of driver calls."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable
from ctypes import POINTER, c_char_p, c_int, c_longlong, c_size_t, c_uint, c_void_p
from functools import cache
from pathlib import Path

from autotune.ir.errors import DeviceError, RaceError, SetupError
from autotune.ir.limits import CpuLimits
from autotune.targets.cache import CachedFile, prebuilt
from autotune.targets.emulator.compiler import compile_emulated
from autotune.targets.gpu_compilers import Resources, compile_kernels
from autotune.targets.machine import Target, host
from autotune.targets.toolchain import compile_c, with_includes

SOURCES = Path(__file__).resolve().parent
DEVICE_FAILED = -1
_IN_A_RACE = "in a race with another thread"
_RUNTIME = ("runtime.c", "graphs.c", "routines.c")
_STRIDED_KERNELS = ("strided_copy", "product32", "product64")
_PARAMETERS = {
    "load": (c_void_p, c_char_p, POINTER(c_void_p)),
    "find": (c_void_p, c_void_p, c_char_p, c_uint, POINTER(c_void_p)),
    "variable": (c_void_p, c_void_p, c_char_p, POINTER(c_void_p), POINTER(c_size_t)),
    "use_blas": (c_void_p, c_char_p),
    "new_program": (c_void_p,) * 6,
    "drop_program": (c_void_p,),
    "transfers": (c_void_p, c_void_p, c_size_t),
    "wait": (c_void_p, c_void_p),
    "upload": (*(c_void_p,) * 4, c_size_t),
    "download": (*(c_void_p,) * 4, c_size_t),
    "copy": (c_void_p, c_void_p, c_int, c_int, *(c_void_p,) * 5),
    "compare": (*(c_void_p,) * 6, c_longlong, c_void_p),
    "time": (c_void_p,) * 4,
}
_RESULTS = {"problem": c_char_p, "new_program": c_void_p, "transfers": c_size_t}


def compile_native(names: tuple[str, ...], cpu: CpuLimits) -> CachedFile:
    return compile_c(with_includes(*(SOURCES / name for name in names)), cpu)


def native_library(*names: str) -> ctypes.CDLL:
    """C files of this folder, compiled and loaded."""
    return (prebuilt.get(str(names)) or compile_native(names, host().cpu)).load()


def support_code(target: Target, cpu: CpuLimits) -> dict[str, CachedFile]:
    """All that running on the target would otherwise compile, by its role in `prebuilt`."""
    libraries = {str(n): compile_native(n, cpu) for n in (_RUNTIME, (f"{target.name}.c",))}
    return libraries | {_strided_role(target): _compile_strided(target)}


def _strided_role(target: Target) -> str:
    return f"strided kernels for {target.gpu and target.gpu.arch}, {target.emulated=}"


def _compile_strided(target: Target) -> CachedFile:
    from autotune.targets.codegen.device import DIALECTS  # a bundle needs no code generator

    source = DIALECTS[target.name].preamble + with_includes(SOURCES / "strided.cu")
    return compile_module(source, _STRIDED_KERNELS, target, strict_fp=True)[0]


@cache
def runtime() -> ctypes.CDLL:
    library = native_library(*_RUNTIME)
    for name, parameters in _PARAMETERS.items():
        getattr(library, f"autotune_{name}").argtypes = parameters
    for name, result in _RESULTS.items():
        getattr(library, f"autotune_{name}").restype = result
    return library


def device_error() -> DeviceError:
    """The latest failure of a driver in this thread."""
    problem = runtime().autotune_problem().decode(errors="replace")
    return (RaceError if problem.endswith(_IN_A_RACE) else DeviceError)(problem)


def driver_table(filler: ctypes.CDLL, vendor_library: str = "") -> int:
    filler.autotune_driver.restype, problem = c_void_p, c_char_p()
    table: int | None = filler.autotune_driver(os.fsencode(vendor_library), ctypes.byref(problem))
    if table is None:
        cause = (problem.value or b"").decode(errors="replace")
        raise SetupError(f"cannot use the GPU's driver: {cause}")
    return table


def compile_module(
    source: str, kernels: Iterable[str], target: Target, strict_fp: bool
) -> tuple[CachedFile, Resources]:
    assert target.gpu
    if target.emulated:
        return compile_emulated(source, kernels, target.gpu.warp), Resources()
    return compile_kernels(source, target.name, target.gpu.arch, strict_fp)


class _State(ctypes.Structure):
    _fields_ = (
        ("driver", c_void_p),
        ("ordinal", c_int),
        *((name, c_void_p) for name in _STRIDED_KERNELS),
    )


class Device:
    """One GPU. Modules are never unloaded, since that would have to wait for their GPU kernels."""

    def __init__(self, table: int, ordinal: int, target: Target) -> None:
        self.target = target
        self.state = _State(table, ordinal)
        self._modules: dict[str, c_void_p] = {}
        self._functions: dict[tuple[str, str, int], int | None] = {}

    def call(self, function: str, *arguments: object) -> int:
        """The runtime's `autotune_<function>` for this device."""
        entry = getattr(runtime(), f"autotune_{function}")
        if (status := int(entry(ctypes.addressof(self.state), *arguments))) == DEVICE_FAILED:
            raise device_error()
        return status

    def _loaded(self, module: CachedFile) -> c_void_p:
        if module.name not in self._modules:
            self.call("load", os.fsencode(module.path()), loaded := c_void_p())
            self._modules[module.name] = loaded
        return self._modules[module.name]

    def function(self, module: CachedFile, name: str, shared_bytes: int = 0) -> int | None:
        if (key := (module.name, name, shared_bytes)) not in self._functions:
            self.call(
                "find", self._loaded(module), name.encode(), shared_bytes, found := c_void_p()
            )
            self._functions[key] = found.value
        return self._functions[key]

    def variable(self, module: CachedFile, name: str) -> tuple[int | None, int]:
        """Its address and its bytes."""
        start, nbytes = c_void_p(), c_size_t()
        self.call("variable", self._loaded(module), name.encode(), start, nbytes)
        return start.value, nbytes.value

    def load_strided_kernels(self) -> None:
        if not getattr(self.state, _STRIDED_KERNELS[-1]):
            module = prebuilt.get(_strided_role(self.target)) or _compile_strided(self.target)
            for name in _STRIDED_KERNELS:
                setattr(self.state, name, self.function(module, name))
