"""Compile an artifact, load it, and run it on arrays."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autotune.ir.errors import AutotuneError, KernelFault
from autotune.ir.nodes import Container, Storage
from autotune.ir.simplify import evaluate
from autotune.targets.artifact import Artifact
from autotune.targets.cache import CachedFile
from autotune.targets.codegen.host import ENTRY_POINT, OUT_OF_MEMORY, TIMESTAMPS
from autotune.targets.gpu.arrays import Place
from autotune.targets.gpu.device import DEVICE_FAILED, Device, compile_module, device_error, runtime
from autotune.targets.gpu.programs import LoadedProgram
from autotune.targets.gpu_compilers import Resources
from autotune.targets.plan import Transfer
from autotune.targets.processor import processor_identity
from autotune.targets.toolchain import compile_c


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
    if not artifact.plan or not artifact.plan.kernels:
        return Binary(artifact, host)
    source, names = artifact.device_source, artifact.plan.kernels
    return Binary(artifact, host, *compile_module(source, names, target, artifact.strict_fp))


@dataclass(frozen=True)
class Frame:
    """The arguments of one run as the host code takes them, and the `arrays` that they point at.

    The addresses are those of the host's containers. With a device, those of its buffers follow,
    and then the stream and the BLAS handle.
    """

    addresses: ctypes.Array[ctypes.c_void_p]
    sizes: ctypes.Array[ctypes.c_longlong]
    arrays: list[Any] = field(repr=False)


class Executable:
    """Takes aligned, C-contiguous arrays by name, and makes any others that it needs.

    Scalars are arrays of rank 0. Code that uses a device needs a `place` to run in.
    """

    def __init__(self, binary: Binary) -> None:
        if binary.processor != processor_identity():
            binary = compile_artifact(binary.artifact)
        self.binary = binary
        self.artifact = binary.artifact
        self._library = binary.host.load()
        self._programs: dict[Device, LoadedProgram] = {}

    def loaded(self, place: Place) -> LoadedProgram:
        if place.device not in self._programs:
            program = LoadedProgram(self.artifact, self._library, self.binary.kernels, place)
            self._programs.setdefault(place.device, program)
        return self._programs[place.device]

    def entry(self, place: Place | None) -> tuple[Any, tuple[Any, ...]]:
        """The C function, and the arguments that it takes before a frame's addresses and sizes."""
        if self.artifact.plan and place:
            return runtime().autotune_call, (self.loaded(place).handle,)
        return getattr(self._library, ENTRY_POINT), ()

    def frame(
        self, arrays: Mapping[str, Any], sizes: Mapping[str, int], place: Place | None
    ) -> Frame:
        artifact, plan = self.artifact, self.artifact.plan

        def memory(container: Container, on: Place | None) -> Any:
            # The caller's array is on the side where its container is at home.
            side = Storage.DEVICE if on else Storage.HOST
            is_given = container.name in arrays and container.storage is side
            shape = arrays[container.name].shape if is_given else shape_of(container, sizes)
            if 0 in shape and artifact.checks:
                # A failed index check falls back on element 0, which must exist.
                zeros = np.zeros([max(n, 1) for n in shape], container.dtype)
                return on.upload(zeros) if on else zeros
            return arrays[container.name] if is_given else (on or np).empty(shape, container.dtype)

        held = [memory(container, None) for container in artifact.containers]
        addresses = [array.ctypes.data for array in held]
        if plan:
            assert place
            buffers = [memory(container, place) for container in plan.buffers]
            blas = place.library.blas(place.ordinal) if "matmul" in plan.routines else 0
            addresses += [*(buffer.address for buffer in buffers), place.stream, blas]
            held += buffers
        return Frame((ctypes.c_void_p * len(addresses))(*addresses), self.numbers(sizes), held)

    def numbers(self, sizes: Mapping[str, int]) -> ctypes.Array[ctypes.c_longlong]:
        symbols = self.artifact.symbols
        return (ctypes.c_longlong * len(symbols))(*[sizes[name] for name in symbols])

    def run(
        self, arrays: Mapping[str, Any], sizes: Mapping[str, int], place: Place | None
    ) -> float:
        """Run once, and give the seconds that the host took. The device may still be at work."""
        (entry, leading), frame = self.entry(place), self.frame(arrays, sizes, place)
        start = time.perf_counter()
        fault = entry(*leading, frame.addresses, frame.sizes)
        seconds = time.perf_counter() - start
        if fault:
            raise self.error(fault)
        return seconds

    def transfers(self, place: Place | None) -> list[Transfer]:
        """The copies between host and device of the latest run there."""
        return self.loaded(place).transfers() if self.artifact.plan and place else []

    def error(self, fault: int) -> AutotuneError:
        if fault == DEVICE_FAILED:
            return device_error()
        if fault & OUT_OF_MEMORY:
            return KernelFault("there is not enough memory for the kernel's temporary arrays")
        return self.artifact.checks[fault - 1].error()

    @contextmanager
    def timing_nests(self) -> Iterator[dict[str, float]]:
        """After a run within it, the dictionary has the seconds of the artifact's `timed_nests`."""
        names, seconds = self.artifact.timed_nests, dict[str, float]()
        clock = np.zeros(len(names) + 1)
        pointer = ctypes.c_void_p.in_dll(self._library, TIMESTAMPS) if names else ctypes.c_void_p()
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
