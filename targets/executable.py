"""Compile an artifact, load it, and run it on arrays."""

from __future__ import annotations

import ctypes
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from autotune.ir.errors import KernelFault, SetupError
from autotune.ir.nodes import Container, Storage
from autotune.ir.simplify import evaluate
from autotune.targets.artifact import Artifact
from autotune.targets.cache import CachedFile
from autotune.targets.codegen.host import DEVICE_STOPPED, ENTRY_POINT, LAPS, OUT_OF_MEMORY
from autotune.targets.cupy_device import CupyDevice
from autotune.targets.device import Device, Driver, Transfer
from autotune.targets.emulator.compiler import compile_emulated
from autotune.targets.emulator.device import Emulator
from autotune.targets.gpu_compilers import Resources, compile_kernels
from autotune.targets.machine import processor_identity
from autotune.targets.plan import Copy, Kernel
from autotune.targets.toolchain import compile_c

_Numbers = ctypes.POINTER(ctypes.c_longlong)
_Addresses = ctypes.POINTER(ctypes.c_void_p)
_DeviceCall = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, _Addresses, _Numbers)


@dataclass(frozen=True)
class Binary:
    artifact: Artifact
    host: CachedFile
    kernels: CachedFile | None = None
    resources: Resources = field(default_factory=Resources)
    # Host code is built for the very processor that compiled it.
    processor: str = field(default_factory=processor_identity)


def compile_artifact(artifact: Artifact) -> Binary:
    target = artifact.target
    host = compile_c(artifact.host_source, target.cpu, artifact.strict_fp)
    names = [call.name for call in artifact.calls if isinstance(call, Kernel)]
    if not target.gpu or not names:
        return Binary(artifact, host)
    if target.emulated:
        return Binary(
            artifact, host, compile_emulated(artifact.device_source, names, target.gpu.warp)
        )
    source, arch = artifact.device_source, target.gpu.arch
    return Binary(artifact, host, *compile_kernels(source, target.name, arch, artifact.strict_fp))


class Executable:
    """Takes aligned, C-contiguous arrays by name. Scalars are arrays of rank 0."""

    def __init__(self, binary: Binary) -> None:
        if binary.processor != processor_identity():
            binary = compile_artifact(binary.artifact)
        self.binary = binary
        self.artifact = binary.artifact
        self.transfers: list[Transfer] = []
        path = binary.host.path()
        try:
            self._library = ctypes.CDLL(str(path))
        except OSError as error:
            raise SetupError(
                f"cannot load {path}: {error}. Delete it, or set AUTOTUNE_CACHE."
            ) from None
        self.entry = getattr(self._library, ENTRY_POINT)
        self._mirrored = {call.array for call in self.artifact.calls if isinstance(call, Copy)}

    @cached_property
    def _card(self) -> CupyDevice:
        target, kernels = self.artifact.target, self.binary.kernels
        target.require_device()
        assert target.gpu
        return CupyDevice(kernels.path() if kernels else None, target.gpu.l2_bytes)

    def device(self) -> Device:
        if self.artifact.target.emulated:
            return Emulator(self.binary.kernels.path() if self.binary.kernels else None)
        return self._card

    def temporaries(self, given: Mapping[str, Any], sizes: Mapping[str, int]) -> dict[str, Any]:
        """Fresh arrays for the locals and results that the caller does not supply."""
        missing = (c for c in self.artifact.containers if c.name not in given)
        return {c.name: np.empty(shape_of(c, sizes), c.dtype) for c in missing}

    def run(self, arrays: Mapping[str, Any], sizes: Mapping[str, int]) -> float:
        """Run once, and give the seconds that the host code took."""
        artifact = self.artifact
        resident: dict[str, Any] = {}
        on_host = []
        for container in artifact.containers:
            array = arrays[container.name]
            if container.storage is Storage.DEVICE:
                resident[container.name] = array
                mirrored = container.name in self._mirrored
                array = np.empty(shape_of(container, sizes) if mirrored else 1, container.dtype)
            if not array.size and artifact.checks:
                # A failed index check falls back on element 0, which must exist.
                array = np.zeros(math.prod(max(n, 1) for n in array.shape), container.dtype)
            on_host.append(array)
        addresses = (ctypes.c_void_p * len(on_host))(*[array.ctypes.data for array in on_host])
        numbers = (ctypes.c_longlong * len(artifact.symbols))(*[sizes[s] for s in artifact.symbols])
        driver = Driver(self.device(), artifact.calls, resident) if artifact.calls else None
        callback = _DeviceCall(driver) if driver else None
        start = time.perf_counter()
        fault = self.entry(addresses, numbers, callback)
        seconds = time.perf_counter() - start
        if driver:
            self.transfers = driver.transfers
            driver.finish()
            fault = fault & ~DEVICE_STOPPED or driver.fault
        if fault:
            raise self.error(fault)
        return seconds

    def error(self, fault: int) -> KernelFault:
        if fault & OUT_OF_MEMORY:
            return KernelFault("there is not enough memory for the kernel's temporary arrays")
        return self.artifact.checks[fault - 1].error()

    def time(self, arrays: Mapping[str, Any], sizes: Mapping[str, int]) -> float:
        if self.artifact.calls:
            return self.device().time(lambda: self.run(arrays, sizes))
        return self.run(arrays, sizes)

    @contextmanager
    def timing_nests(self) -> Iterator[dict[str, float]]:
        """After a run within it, the dictionary has the seconds of the artifact's `laps`."""
        names, seconds = self.artifact.laps, dict[str, float]()
        clock = np.zeros(len(names) + 1)
        pointer = ctypes.c_void_p.in_dll(self._library, LAPS) if names else ctypes.c_void_p()
        pointer.value = clock.ctypes.data
        try:
            yield seconds
        finally:
            pointer.value = None
        seconds.update(zip(names, np.diff(clock).tolist(), strict=True))


def shape_of(container: Container, sizes: Mapping[str, int]) -> tuple[int, ...]:
    shape = tuple(evaluate(extent, sizes) for extent in container.shape)
    if min(shape, default=0) < 0:
        raise KernelFault(
            f"the array `{container.name}` would have the negative extent {min(shape)}"
        )
    return shape
