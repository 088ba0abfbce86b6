"""What affects a GPU's timings: its clocks, its power limit, and other processes that use it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from autotune.targets import cupy_device

# Each sensor's file in the GPU's hwmon folder, and the divisor that converts it to our unit.
_AMD_SENSORS = {
    "core_mhz": ("freq1_input", 1e6),
    "memory_mhz": ("freq2_input", 1e6),
    "power_limit_watts": ("power1_cap", 1e6),
}


def conditions(dialect: str, ordinal: int) -> dict[str, Any]:
    """Read the GPU's current conditions. A value that the system does not report is None.

    `other_processes` excludes this process and its parent. In a container, the driver may report
    these two under other process IDs, and they are then listed too.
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
        # Look the GPU up by PCI bus ID, since NVML numbers GPUs differently from CUDA.
        card = nvml.nvmlDeviceGetHandleByPciBusId(bus)
        for name, read in readings.items():
            with suppress(nvml.NVMLError):
                found[name] = read(card)
        nvml.nvmlShutdown()
    except nvml.NVMLError as error:
        found["problem"] = f"NVML: {error}"
    return found


def energy_counter(ordinal: int) -> Callable[[], float] | str:
    """A function that gives the joules that the card has used so far, or why there is none."""
    runtime = cupy_device.cupy_module().cuda.runtime
    if runtime.is_hip:
        return "only NVIDIA's cards are read"
    try:
        import pynvml as nvml
    except ImportError:
        return "nvidia-ml-py is not installed"
    try:
        nvml.nvmlInit()
        card = nvml.nvmlDeviceGetHandleByPciBusId(runtime.deviceGetPCIBusId(ordinal).lower())
        nvml.nvmlDeviceGetTotalEnergyConsumption(card)
    except nvml.NVMLError as error:
        return f"NVML: {error}"
    return lambda: float(nvml.nvmlDeviceGetTotalEnergyConsumption(card)) / 1000


def _from_sysfs(bus: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    # MI300 partitions differ in the bus ID's last digit, and share the first partition's sensors.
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
