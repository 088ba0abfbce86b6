"""The processors at hand, and the target that a build or a study is for."""

from __future__ import annotations

import os
import platform
import re
import warnings
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from autotune.ir.errors import SetupError, UsageError, unknown
from autotune.ir.immutable import node
from autotune.ir.limits import CpuLimits, GpuLimits, architecture, plain_architecture
from autotune.targets import cupy_device
from autotune.targets.processor import cpu_facts, usable_cores
from autotune.targets.toolchain import other_compilers

TARGETS = ("auto", "cpu", "cuda", "hip")


@node
class Target:
    """`device` is the model that timings are stored under. It is empty if the GPU is absent."""

    name: str
    device: str
    cpu: CpuLimits
    gpu: GpuLimits | None = None
    emulated: bool = False

    def require_device(self) -> None:
        if not self.device:
            raise SetupError(f"cannot run on {self.name}: {cupy_device.why_missing(self.name)}")


def _cache_bytes(index: int, default: int) -> int:
    size = Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size")
    found = re.fullmatch(r"(\d+)K\s*", size.read_text()) if size.exists() else None
    return int(found[1]) * 1024 if found else default


@cache
def host() -> Target:
    facts = cpu_facts()
    flags = facts.get("flags", "").split()
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    cores = int(wanted) if wanted.isdecimal() and int(wanted) else usable_cores()
    vector_bytes = 64 if "avx512f" in flags else 32 if "avx" in flags else 16
    registers = 16 if flags and vector_bytes < 64 else 32
    limits = CpuLimits(
        cores,
        vector_bytes,
        registers,
        _cache_bytes(0, 32 << 10),
        _cache_bytes(2, 1 << 20),
        other_compilers(),
    )
    # Virtual machines give several generations of a processor the same name.
    model = facts.get("model name") or f"{platform.machine()} {facts.get('CPU part', '')}".strip()
    generation = f" ({facts['cpu family']}.{facts['model']})" if "cpu family" in facts else ""
    return Target("cpu", f"{model}{generation}, {cores} threads", limits)


def target_name(name: object) -> str:
    if not isinstance(name, str) or name.lower() not in TARGETS:
        raise UsageError(unknown("target", name, TARGETS))
    return name.lower()


@cache
def say_why_no_gpu(reason: str) -> None:
    """Warn that `auto` falls back on the CPU, once per process for each reason."""
    warnings.warn(
        f'target="auto" takes the CPU, since the GPU cannot be used: {reason}. '
        'With target="cpu" this is not said.',
        RuntimeWarning,
        stacklevel=2,
    )


@cache
def _with_triton(limits: GpuLimits) -> GpuLimits:
    return replace(limits, has_triton=find_spec("triton") is not None)


def find_target(
    name: str = "auto", arch: str | None = None, emulate: bool = False, ordinal: int | None = None
) -> Target:
    """The limits come from the GPU `ordinal` or the current one, else from the named architecture."""
    name = target_name(name)
    card = None if name == "cpu" else cupy_device.find_card(ordinal)
    if name == "auto":
        name = card.dialect if card else "cuda" if emulate else "cpu"
        if name == "cpu" and (reason := cupy_device.why_unusable(ordinal)):
            say_why_no_gpu(reason)
    if name == "cpu":
        if emulate or arch:
            raise UsageError("`emulate` and `arch` are for the targets cuda and hip")
        return host()
    if (
        card
        and card.dialect == name
        and not emulate
        and (not arch or plain_architecture(arch) == card.limits.arch)
    ):
        return replace(host(), name=name, device=card.name, gpu=_with_triton(card.limits))
    limits = _with_triton(architecture(name, arch))
    return Target(name, f"emulated {limits.arch}" if emulate else "", host().cpu, limits, emulate)


def gpus_here(name: str) -> list[Target]:
    """By ordinal. One that cannot be used has no `device`."""
    return [find_target(name, ordinal=ordinal) for ordinal in range(cupy_device.card_count())]
