"""The real GPUs, as CuPy's CUDA or ROCm build sees them, or why there are none."""

from __future__ import annotations

import importlib.util
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from autotune.ir.errors import SetupError, UsageError
from autotune.ir.immutable import node
from autotune.ir.limits import ARCHITECTURES, GpuLimits, architecture, plain_architecture
from autotune.targets.gpu_compilers import require_compiler

ROOT = Path("/")
# The device files of the NVIDIA, AMD and WSL drivers. If none exists, we skip CuPy's slow import.
_DRIVER_FILES = {"dev/nvidiactl": "cuda", "dev/kfd": "hip", "dev/dxg": "cuda"}
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_FIRST_CUDA_13_DRIVER = 580
_NO_DRIVER = "this machine has no GPU driver"


@node
class Card:
    name: str
    dialect: str
    limits: GpuLimits


def _installed_drivers() -> list[str]:
    return [dialect for name, dialect in _DRIVER_FILES.items() if (ROOT / name).exists()]


def _has_nvidia_card() -> bool:
    with suppress(OSError):
        return any(
            (slot / "vendor").read_text().startswith(_NVIDIA)
            and (slot / "class").read_text().startswith(_DISPLAY_CLASS)
            for slot in (ROOT / "sys/bus/pci/devices").iterdir()
        )
    return False


def _fitting_extra(dialect: str) -> str:
    extra = "rocm" if dialect == "hip" else "cuda"
    with suppress(OSError, ValueError):
        version = (ROOT / "sys/module/nvidia/version").read_text().partition(".")[0]
        extra += "12" * (dialect == "cuda" and int(version) < _FIRST_CUDA_13_DRIVER)
    return f'the `{extra}` extra (pip install ".[{extra}]")'


@cache
def _cupy() -> Any:
    """CuPy if it has a device, else the reason as text."""
    drivers = _installed_drivers()
    if "cupy" not in sys.modules and not drivers:
        if _has_nvidia_card():
            return "there is an NVIDIA card, but its driver is not loaded or not given to this container"
        return _NO_DRIVER
    extra = _fitting_extra((*drivers, "cuda")[0])
    if "cupy" not in sys.modules and not importlib.util.find_spec("cupy"):
        return f"CuPy is missing, and comes with {extra}"
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
        cupy.cuda.runtime.getDevice()
    except (ImportError, RuntimeError) as error:
        if not drivers and not _has_nvidia_card():
            return _NO_DRIVER
        # CuPy wraps a failed import in a page of advice.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        return f"CuPy finds no device ({cause}); this driver needs {extra}"
    return cupy


def cupy_module() -> Any:
    if isinstance(cupy := _cupy(), str):
        raise SetupError(f"cannot use a GPU: {cupy}")
    return cupy


def _limits(facts: dict[str, Any], dialect: str) -> GpuLimits:
    arch = (
        plain_architecture(facts["gcnArchName"].decode())
        if dialect == "hip"
        else f"sm_{facts['major']}{facts['minor']}"
    )
    try:
        typical = architecture(dialect, arch)
    except UsageError:  # overestimating the cache only makes flushing it slower
        typical = max(ARCHITECTURES[dialect], key=lambda limits: limits.l3_bytes)
    return replace(
        typical,
        arch=arch,
        multiprocessors=facts["multiProcessorCount"],
        l2_bytes=facts["l2CacheSize"],
        warp=facts["warpSize"],
        threads_per_block=facts["maxThreadsPerBlock"],
        block=tuple(facts["maxThreadsDim"]),
        grid=tuple(map(min, facts["maxGridSize"], typical.grid)),
        shared_bytes=max(facts["sharedMemPerBlock"], facts.get("sharedMemPerBlockOptin", 0)),
        resident_threads=facts.get("maxThreadsPerMultiProcessor", typical.resident_threads),
    )


@cache
def _card(ordinal: int) -> Card | str:
    runtime = _cupy().cuda.runtime
    dialect = "hip" if runtime.is_hip else "cuda"
    try:
        facts = runtime.getDeviceProperties(ordinal)
        limits = _limits(facts, dialect)
        require_compiler(dialect, limits.arch)
    except (RuntimeError, SetupError) as error:
        return str(error).rstrip(".")
    # AMD's runtime gives an empty name if its table of names is missing, as in some containers.
    return Card(facts["name"].decode() or limits.arch, dialect, limits)


def _probe(ordinal: int | None) -> Card | str:
    if isinstance(cupy := _cupy(), str):
        return cupy
    return _card(cupy.cuda.runtime.getDevice() if ordinal is None else ordinal)


def find_card(ordinal: int | None = None) -> Card | None:
    """The GPU numbered `ordinal`, by default the current one, or None if it cannot be used."""
    card = _probe(ordinal)
    return card if isinstance(card, Card) else None


def card_count() -> int:
    return 0 if isinstance(cupy := _cupy(), str) else int(cupy.cuda.runtime.getDeviceCount())


def why_unusable(ordinal: int | None = None) -> str:
    """What is wrong, if the machine has a GPU that cannot be used."""
    card = _probe(ordinal)
    return card if isinstance(card, str) and card != _NO_DRIVER else ""


def why_missing(dialect: str) -> str:
    card = _probe(None)
    reason = (
        card if isinstance(card, str) else f"the GPU here is a {card.name} ({card.limits.arch})"
    )
    if reason == _NO_DRIVER and "cupy" not in sys.modules and not importlib.util.find_spec("cupy"):
        reason += f"; CuPy comes with {_fitting_extra(dialect)}"
    return f"{reason}. Without a device, `autotune check` and `--emulate` (`emulate=True`) run GPU code on the CPU"
