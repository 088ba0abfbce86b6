"""Compile an artifact, load it, and run it on arrays."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from autotune.ir.errors import KernelFault
from autotune.ir.expr import symbols
from autotune.ir.immutable import node
from autotune.targets import library_calls
from autotune.targets.artifact import Artifact, HandWritten
from autotune.targets.cache import CachedFile
from autotune.targets.cpu import runtime as cpu_runtime
from autotune.targets.entry import ENTRY_POINT, LIBRARY_FAILED, OUT_OF_MEMORY, STOPPED, TIMESTAMPS
from autotune.targets.frames import Frame, containers_of, frame_builder
from autotune.targets.gpu.arrays import Place
from autotune.targets.gpu.device import DEVICE_FAILED, Device, compile_module, device_error, runtime
from autotune.targets.gpu.programs import KernelCode, LoadedProgram
from autotune.targets.gpu_compilers import Resources
from autotune.targets.plan import CopyRecord
from autotune.targets.processor import processor_identity
from autotune.targets.templates.compiling import compile_function
from autotune.targets.toolchain import compile_c


@node
class Binary:
    """`kernels` has the code for each of the plan's GPU kernels."""

    artifact: Artifact
    host: CachedFile
    kernels: tuple[KernelCode, ...] = ()
    resources: Resources = field(default_factory=Resources)
    # Host code is specific to the CPU model that compiled it, and is rebuilt on any other.
    processor: str = field(default_factory=processor_identity)


def _compile_hand_written(artifact: Artifact, own: HandWritten) -> Binary:
    module = compile_function(artifact.source, own.entry, own.flags, artifact.target)
    if not own.launch:
        return Binary(artifact, module.file)
    host, dynamic = compile_c(artifact.host_source, artifact.target.cpu), own.launch.shared_bytes
    used = replace(module.resources, shared_bytes=module.resources.shared_bytes + dynamic)
    return Binary(artifact, host, (KernelCode(module.file, dynamic),), used)


def compile_artifact(artifact: Artifact) -> Binary:
    if artifact.hand_written:
        return _compile_hand_written(artifact, artifact.hand_written)
    target = artifact.target
    host = compile_c(artifact.host_source, target.cpu, artifact.strict_fp, artifact.options)
    if not artifact.plan or not artifact.plan.kernels:
        return Binary(artifact, host)
    plan, codes, used = artifact.plan, dict[str, KernelCode](), []
    for kernel in plan.tile_kernels:
        from autotune.targets.triton_compiler import compile_tiles

        module, resources = compile_tiles(kernel, target)
        codes[kernel.name] = KernelCode(module, resources.shared_bytes)
        used.append(resources)
    if names := [name for name in plan.kernels if name not in codes]:
        module, resources = compile_module(
            artifact.device_source, names, target, artifact.strict_fp
        )
        shared = dict(zip(plan.kernels, plan.shared_bytes, strict=True))
        codes |= {name: KernelCode(module, shared[name]) for name in names}
        # The compiler reports only the static part.
        used += [resources, Resources(shared_bytes=max(plan.shared_bytes))]
    return Binary(artifact, host, tuple(codes[name] for name in plan.kernels), Resources.most(used))


class Executable:
    """Takes aligned, C-contiguous arrays by name, and makes any others that it needs.

    Scalars are arrays of rank 0. Code that uses a device needs a `place` to run in.
    """

    def __init__(self, binary: Binary) -> None:
        if binary.processor != processor_identity():
            binary = compile_artifact(binary.artifact)
        self.binary = binary
        self.artifact = binary.artifact
        self._library = cpu_runtime.connected(binary.host.load())
        if self.artifact.library_calls:
            library_calls.connect(self._library, self.artifact.library_calls, self.artifact.target)
        self._programs: dict[Device, LoadedProgram] = {}
        self._frame_builder = lru_cache(partial(frame_builder, self.artifact))
        # A new builder is compiled only when a size that shapes an array changes.
        extents = (extent for c in containers_of(self.artifact) for extent in c.shape)
        self._shape_symbols = {name for extent in extents for name in symbols(extent)}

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
        shapes = tuple((name, array.shape) for name, array in arrays.items())
        shape_sizes = tuple((name, sizes[name]) for name in self._shape_symbols)
        return self._frame_builder(shapes, shape_sizes, place)(arrays, self.numbers(sizes))

    def numbers(self, sizes: Mapping[str, int]) -> ctypes.Array[ctypes.c_longlong]:
        numbers, own = [sizes[name] for name in self.artifact.symbols], self.artifact.hand_written
        numbers += (*own.launch.grid, *own.launch.block) if own and own.launch else ()
        return (ctypes.c_longlong * len(numbers))(*numbers)

    def run(
        self, arrays: Mapping[str, Any], sizes: Mapping[str, int], place: Place | None
    ) -> float:
        """Run once, and return the host's time in seconds. The device may still be running."""
        (entry, leading), frame = self.entry(place), self.frame(arrays, sizes, place)
        start = time.perf_counter()
        fault = entry(*leading, frame.addresses, frame.sizes)
        seconds = time.perf_counter() - start
        if fault:
            raise self.error(fault)
        return seconds

    def transfers(self, place: Place | None) -> list[CopyRecord]:
        """The copies between host and device that the latest run in `place` made."""
        return self.loaded(place).transfers() if self.artifact.plan and place else []

    def error(self, fault: int) -> BaseException:
        """The error for a fault code. What a signal handler raised is raised from here."""
        if fault == STOPPED:
            cpu_runtime.runtime().autotune_raise()
        if fault == LIBRARY_FAILED:
            return library_calls.failure()
        if fault == DEVICE_FAILED:
            return device_error()
        if fault & OUT_OF_MEMORY:
            return KernelFault("there is not enough memory for the kernel's temporary arrays")
        return self.artifact.checks[fault - 1].error()

    @contextmanager
    def timing_nests(self) -> Iterator[dict[str, float]]:
        """Yield a dictionary that on exit holds the run's seconds for each of the `timed_nests`."""
        names, seconds = self.artifact.timed_nests, dict[str, float]()
        clock = np.zeros(len(names) + 1)
        pointer = ctypes.c_void_p.in_dll(self._library, TIMESTAMPS) if names else ctypes.c_void_p()
        pointer.value = clock.ctypes.data
        try:
            yield seconds
        finally:
            pointer.value = None
        seconds.update(zip(names, clock[1:].tolist(), strict=True))
