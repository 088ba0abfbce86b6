"""What sways a card's timings: its clocks, its power limit, and who else is using it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from autotune.targets import cupy_device

# In the card's hwmon folder, each with the units that make one of ours.
_AMD_SENSORS = {
    "core_mhz": ("freq1_input", 1e6),
    "memory_mhz": ("freq2_input", 1e6),
    "power_limit_watts": ("power1_cap", 1e6),
}


def conditions(dialect: str, ordinal: int) -> dict[str, Any]:
    """A figure that the system does not give is None.

    `other_processes` leaves out this one and its parent. In a container, the system may know those
    by other numbers, and they are then listed too.
    """
    bus = cupy_device.cupy_module().cuda.runtime.deviceGetPCIBusId(ordinal).lower()
    found = dict.fromkeys([*_AMD_SENSORS, "other_processes"])
    found |= _from_sysfs(bus) if dialect == "hip" else _from_nvml(bus)
    if (processes := found["other_processes"]) is not None:
        found["other_processes"] = sorted(processes - {os.getpid(), os.getppid()})
    return found


def _from_nvml(bus: str) -> dict[str, Any]:
    try:
        import pynvml as nvml
    except ImportError:
        return {"problem": "nvidia-ml-py is not installed"}
    found: dict[str, Any] = {}
    readings: dict[str, Callable[[Any], object]] = {
        "core_mhz": lambda card: nvml.nvmlDeviceGetClockInfo(card, nvml.NVML_CLOCK_SM),
        "most_core_mhz": lambda card: nvml.nvmlDeviceGetMaxClockInfo(card, nvml.NVML_CLOCK_SM),
        "memory_mhz": lambda card: nvml.nvmlDeviceGetClockInfo(card, nvml.NVML_CLOCK_MEM),
        "power_limit_watts": lambda card: nvml.nvmlDeviceGetEnforcedPowerLimit(card) / 1000,
        "other_processes": lambda card: {
            process.pid
            for kind in ("Compute", "Graphics")
            for process in getattr(nvml, f"nvmlDeviceGet{kind}RunningProcesses")(card)
        },
    }
    try:
        nvml.nvmlInit()
        # By its place on the bus: NVML numbers the cards in another way than CUDA does.
        card = nvml.nvmlDeviceGetHandleByPciBusId(bus)
        for name, read in readings.items():
            with suppress(nvml.NVMLError):
                found[name] = read(card)
        nvml.nvmlShutdown()
    except nvml.NVMLError as error:
        found["problem"] = f"NVML: {error}"
    return found


def _from_sysfs(bus: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    # The partitions of an MI300 differ in the last digit, and share the sensors of the first.
    card, kfd = (
        cupy_device.ROOT / p for p in (f"sys/bus/pci/devices/{bus[:-1]}0", "sys/class/kfd/kfd")
    )
    for name, (file, unit) in _AMD_SENSORS.items():
        with suppress(OSError, StopIteration, ValueError):
            found[name] = int(next(card.glob(f"hwmon/*/{file}")).read_text()) / unit
    domain, number, slot, function = (int(part, 16) for part in re.split("[:.]", bus))
    wanted = {f"domain {domain}", f"location_id {number << 8 | slot << 3 | function}"}
    for node in kfd.glob("topology/nodes/*"):
        with suppress(OSError, ValueError):  # a container may not read other cards' nodes
            if wanted <= set((node / "properties").read_text().splitlines()):
                usage = kfd.glob(f"proc/*/vram_{int((node / 'gpu_id').read_text())}")
                found["other_processes"] = {int(f.parent.name) for f in usage if int(f.read_text())}
    return found
