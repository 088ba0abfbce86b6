"""What the system says of its CPU."""

from __future__ import annotations

import math
import os
import platform
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from autotune.ir.errors import SetupError


class InstructionSet(NamedTuple):
    """`flags` are those that Linux lists for a processor which has it, besides the lesser sets'."""

    vector_bytes: int
    vector_registers: int
    flags: str = ""


# For each kind of machine, the most capable first.
_INSTRUCTION_SETS = {
    "x86_64": {
        "x86-64-v4": InstructionSet(64, 32, "avx512f avx512bw avx512cd avx512dq avx512vl"),
        "x86-64-v3": InstructionSet(32, 16, "avx avx2 bmi1 bmi2 f16c fma abm movbe"),
        "x86-64-v2": InstructionSet(16, 16, "cx16 lahf_lm popcnt sse4_1 sse4_2 ssse3"),
    },
    "aarch64": {"armv8-a": InstructionSet(16, 32)},
}


@cache
def cpu_facts() -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    first = info.read_text().partition("\n\n")[0] if info.exists() else ""
    return {
        key.strip(): value.strip()
        for key, _, value in (line.partition(":") for line in first.splitlines())
    }


@cache
def processor_identity() -> str:
    """What -march=native depends on."""
    return repr([cpu_facts().get(key) for key in ("flags", "Features", "model name")])


def instruction_sets() -> dict[str, InstructionSet]:
    """Those that code is built for if it is to run on other processors of this kind."""
    if platform.machine() not in _INSTRUCTION_SETS:
        raise SetupError(f"bundles are for {' and '.join(_INSTRUCTION_SETS)} processors")
    return _INSTRUCTION_SETS[platform.machine()]


@cache
def instruction_sets_here() -> list[str]:
    flags, known = set(cpu_facts().get("flags", "").split()), instruction_sets()
    return list(takewhile(lambda name: set(known[name].flags.split()) <= flags, reversed(known)))


def usable_cores() -> int:
    """Those that the process may run on, or fewer if its container's CPU quota pays for fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(int(min(cores or 1, cpu_quota(Path("/")))), 1)


def cpu_quota(root: Path) -> float:
    """The least quota, in cores, of this process's control group and of those above it."""
    listing, least = root / "proc/self/cgroup", math.inf
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 names no controller, and keeps both numbers in one file.
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            with suppress(OSError):
                quota, period = " ".join((folder / name).read_text() for name in files).split()
                if quota.isdecimal():
                    least = min(least, int(quota) / int(period))
    return least
