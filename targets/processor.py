"""What the system says of its CPU."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path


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
