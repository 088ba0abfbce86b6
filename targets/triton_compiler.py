"""Compile kernels for the tensor cores with Triton, without needing a device or a driver."""

from __future__ import annotations

import json
import pickle
import sys
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from autotune.ir.dtypes import ELEMENT_TYPES, HALVES
from autotune.targets.cache import CachedFile, cached
from autotune.targets.gpu_compilers import Resources
from autotune.targets.machine import Target
from autotune.targets.plan import TileKernel
from autotune.targets.toolchain import Compiler

_SCRIPT = Path(__file__).with_name("triton_script.py")


class Compiled(NamedTuple):
    """A cubin with its PTX, or AMD's code object with its assembly."""

    code: bytes
    text: str
    resources: Resources


def type_name(parameter: str) -> str:
    """Triton's name for the type of a parameter. A half that is passed by value is its bits."""
    star, dtype = "*" * parameter.startswith("*"), parameter.removeprefix("*")
    if dtype in HALVES and not star:
        return "u16"
    row = ELEMENT_TYPES[dtype]
    kind = "bf" if dtype == "bfloat16" else {"f": "fp", "b": "u"}.get(row.kind, row.kind)
    return f"{star}{kind}{8 * row.itemsize}"


def run_triton(kernel: TileKernel, target: Target) -> Compiled:
    """In a process of its own, which a deadline can end and whose crash is only a failed build."""
    assert target.gpu
    settings = {
        "name": kernel.name,
        "types": list(map(type_name, kernel.parameters)),
        "warps": kernel.warps,
        "stages": kernel.stages,
        "target": (target.name, target.gpu.generation or target.gpu.arch, target.gpu.warp),
        "shared_bytes": target.gpu.shared_bytes,
    }
    # -P keeps this folder's modules from hiding others of the same name.
    compiler = Compiler((sys.executable, "-P", str(_SCRIPT)), version("triton"))
    inputs = kernel.source, settings, compiler.identity, _SCRIPT.read_bytes()
    made = cached(
        ".triton", inputs, lambda: compiler.run(kernel.source, ".py", [json.dumps(settings)])[0]
    )
    code, text, resources = pickle.loads(made.content)
    return Compiled(code, text, Resources(*resources))


def compile_tiles(kernel: TileKernel, target: Target) -> tuple[CachedFile, Resources]:
    """The emulator interprets the source."""
    if target.emulated:
        return cached(".py", kernel.source, kernel.source.encode), Resources()
    code, _, resources = run_triton(kernel, target)
    return cached(".cubin" if target.name == "cuda" else ".hsaco", code, lambda: code), resources
