from __future__ import annotations

import importlib.metadata
import importlib.util
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import typer

from autotune.cli.options import Db, Json
from autotune.cli.output import print_json
from autotune.ir.errors import AutotuneError, DeviceError, SetupError
from autotune.ir.kernel_verifier import TRITON_ADVICE
from autotune.ir.limits import architecture
from autotune.measure.ray_runtime import require_ray
from autotune.targets import cupy_device
from autotune.targets.cache import cache_folder
from autotune.targets.codegen.device import DIALECTS
from autotune.targets.cpu.runtime import runtime
from autotune.targets.emulator.compiler import compile_emulated, cpp_compiler
from autotune.targets.gpu.arrays import DeviceArray
from autotune.targets.gpu.libraries import default_place
from autotune.targets.gpu_compilers import compile_kernels
from autotune.targets.machine import find_target, host
from autotune.targets.toolchain import c_compiler

_KERNEL = 'extern "C" __global__ void probe(int *cell) { *cell = 1; }\n'


def doctor(db: Db = None, json: Json = False) -> None:
    """Try the compilers, devices, Ray and the database, and say how to mend what is missing."""
    required: dict[str, Callable[[], str]] = {
        "C compiler": _compiler,
        "database": lambda: _database(db),
    }
    optional: dict[str, Callable[[], str]] = {
        "GPU": _gpu,
        "CUDA compiler": lambda: _gpu_compiler("cuda"),
        "HIP compiler": lambda: _gpu_compiler("hip"),
        "Triton": _triton,
        "GPU emulator": _emulator,
        "Ray": _ray,
    }
    findings = []
    for name, probe in (required | optional).items():
        try:
            works, detail = True, probe()
        except AutotuneError as error:
            works, detail = False, str(error)
        findings.append({"name": name, "ok": works, "required": name in required, "detail": detail})
    if json:
        print_json(findings)
    else:
        for found in findings:
            verdict = "ok" if found["ok"] else "BROKEN" if found["required"] else "absent"
            print(f"{found['name']:<15}{verdict:<8}{found['detail']}")
    raise typer.Exit(any(found["required"] and not found["ok"] for found in findings))


def _compiler() -> str:
    runtime()
    return f"{c_compiler().command[0]} builds for {host().device}; binaries in {cache_folder()}"


def _database(db: str | None) -> str:
    from autotune.results.database import Database

    database = Database(db)
    return f"{database.label} holds {database.count_trials()} trials"


def _transposed(array: DeviceArray) -> DeviceArray:
    return replace(array, shape=array.shape[::-1], strides=array.strides[::-1])


def _gpu() -> str:
    if card := cupy_device.find_card():
        place, numbers = default_place(find_target(card.dialect)), np.arange(6).reshape(2, 3)
        if not np.array_equal(place.download(_transposed(place.upload(numbers))), numbers.T):
            raise DeviceError(f"a kernel on the {card.name} gave a wrong result")
        return f"{card.name} ({card.limits.arch}) runs kernels"
    raise SetupError(cupy_device.why_missing("cuda"))


def _gpu_compiler(dialect: str) -> str:
    card = cupy_device.find_card()
    arch = card.limits.arch if card and card.dialect == dialect else architecture(dialect).arch
    compile_kernels(DIALECTS[dialect].preamble + _KERNEL, dialect, arch, strict_fp=False)
    return f"compiles for {arch}"


def _triton() -> str:
    if not importlib.util.find_spec("triton"):
        raise SetupError(f"without it no kernel uses tensor cores: {TRITON_ADVICE}")
    return f"version {importlib.metadata.version('triton')}"


def _emulator() -> str:
    compile_emulated(_KERNEL, ["probe"], architecture("cuda").warp)
    return f"builds with {cpp_compiler().command[0]}"


def _ray() -> str:
    require_ray()
    return f"version {importlib.metadata.version('ray')}"
