"""Host code and its GPU kernels, loaded on one device."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_void_p
from typing import NamedTuple

import numpy as np

from autotune.ir.nodes import Storage
from autotune.targets.artifact import Artifact
from autotune.targets.cache import CachedFile
from autotune.targets.entry import ENTRY_POINT, KERNEL_TABLE
from autotune.targets.gpu.arrays import Place
from autotune.targets.gpu.device import runtime
from autotune.targets.plan import CopyRecord, TileKernel


class KernelCode(NamedTuple):
    """The file that holds a GPU kernel, and the dynamic shared memory that it is launched with."""

    module: CachedFile
    shared_bytes: int


def _interpreted(kernel: TileKernel, ordinal: int) -> int:
    from autotune.targets.emulator.tiles import interpreted  # Triton is an optional extra

    return interpreted(kernel, ordinal)


class LoadedProgram:
    """`handle` is the runtime's `struct program`."""

    def __init__(
        self, artifact: Artifact, host: ctypes.CDLL, kernels: Sequence[KernelCode], place: Place
    ) -> None:
        plan, device = artifact.plan, place.device
        assert plan
        self._plan = plan
        if plan.routines:
            device.load_strided_kernels()
        if "matmul" in plan.routines:
            device.call("use_blas", os.fsencode(place.library.blas_library()))
        interpreted = {
            kernel.name: kernel for kernel in plan.tile_kernels if place.library.emulated
        }
        functions = [
            _interpreted(interpreted[name], place.ordinal)
            if name in interpreted
            else device.function(code.module, name, code.shared_bytes)
            for name, code in zip(plan.kernels, kernels, strict=True)
        ]
        for name in plan.variables:
            functions += device.variable(kernels[0].module, name)
        self._functions = (c_void_p * len(functions))(*functions)
        self._names = (c_char_p * len(plan.buffers))(*(c.name.encode() for c in plan.buffers))
        resident = sum(buffer.storage is Storage.DEVICE for buffer in plan.buffers)
        counts = len(artifact.containers), len(plan.buffers), resident, plan.can_fail
        self.handle = c_void_p(
            runtime().autotune_new_program(
                ctypes.addressof(device.state),
                getattr(host, ENTRY_POINT),
                ctypes.addressof(ctypes.c_char.in_dll(host, KERNEL_TABLE)),
                self._functions,
                self._names,
                (c_int * len(counts))(*counts),
            )
        )
        if not self.handle:
            raise MemoryError
        # At exit the driver may be gone already.
        weakref.finalize(self, runtime().autotune_drop_program, self.handle).atexit = False

    def transfers(self) -> list[CopyRecord]:
        """The copies between host and device that the latest call made."""
        words = np.empty(0, np.uint64)
        while (
            length := runtime().autotune_transfers(self.handle, words.ctypes.data, words.size)
        ) > words.size:
            words = np.empty(length, np.uint64)
        return [
            CopyRecord("out" if outward else "in", self._plan.buffers[buffer].name, nbytes)
            for buffer, outward, nbytes in words[:length].reshape(-1, 3).tolist()
        ]
