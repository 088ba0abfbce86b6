"""What the system says of its CPU."""

from __future__ import annotations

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
