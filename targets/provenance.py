"""The hardware, driver, compiler and flags that a timing was taken with."""

from __future__ import annotations

import platform
import subprocess
from typing import Any

from autotune.targets.cupy_device import cupy_module
from autotune.targets.gpu.conditions import conditions
from autotune.targets.machine import Target, host
from autotune.targets.toolchain import c_compiler, c_flags


def facts(target: Target, strict_fp: bool, ordinal: int) -> dict[str, Any]:
    compiler = c_compiler()
    said = subprocess.run(
        [*compiler.command, "--version"], capture_output=True, errors="replace"
    ).stdout
    found: dict[str, Any] = {
        "device": target.device,
        "driver": f"{platform.system()} {platform.release()}",
        "host": host().device,
        "compiler": said.partition("\n")[0],
        "flags": c_flags(compiler, target.cpu, strict_fp),
    }
    if target.gpu:
        found["ordinal"] = ordinal
    if target.gpu and not target.emulated:
        cupy = cupy_module()
        runtime = cupy.cuda.runtime
        found |= {
            "driver": str(runtime.driverGetVersion()),
            "runtime": str(runtime.runtimeGetVersion()),
            "cupy": cupy.__version__,
            "arch": target.gpu.arch,
            "card": conditions(target.name, ordinal),
        }
    return found
