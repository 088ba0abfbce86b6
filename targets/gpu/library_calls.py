"""Library calls on a device's arrays: CuPy's, or for the emulator NumPy's on copies."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import Any

import numpy as np

from autotune.ir.dtypes import itemsize, numpy_dtype
from autotune.targets.cupy_device import cupy_module
from autotune.targets.gpu.arrays import DeviceArray, Place
from autotune.targets.gpu.libraries import default_place
from autotune.targets.library_calls import HostMemory
from autotune.targets.machine import Target


def device_memory(target: Target, ordinal: int, stream: int) -> HostMemory:
    place = default_place(target, ordinal)
    return _EmulatedMemory(place) if target.emulated else _CupyMemory(ordinal, stream)


class _CupyMemory(HostMemory):
    def __init__(self, ordinal: int, stream: int) -> None:
        self.cupy, self.ordinal, self.stream = cupy_module(), ordinal, stream

    def array(self, address: int, shape: tuple[int, ...], dtype: str) -> Any:
        cuda, nbytes = self.cupy.cuda, math.prod(shape) * itemsize(dtype)
        memory = cuda.UnownedMemory(address, nbytes, None, self.ordinal)
        return self.cupy.ndarray(shape, dtype, cuda.MemoryPointer(memory, 0))

    def module(self, name: str) -> str:
        return name.replace("numpy", "cupy", 1).replace("scipy", "cupyx.scipy", 1)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        cuda = self.cupy.cuda
        with cuda.Device(self.ordinal):
            is_current = cuda.get_current_stream().ptr == self.stream
            stream = nullcontext() if is_current else cuda.ExternalStream(self.stream)
            # Without this, CuPy gives NaN for a singular matrix, where NumPy raises.
            with stream, import_module("cupyx").errstate(linalg="raise"):
                yield


class _EmulatedMemory(HostMemory):
    def __init__(self, place: Place) -> None:
        self.place = place
        self.copies: list[tuple[int, Any, bytes]] = []

    def array(self, address: int, shape: tuple[int, ...], dtype: str) -> Any:
        nbytes, place = math.prod(shape) * itemsize(dtype), self.place
        raw = place.download(DeviceArray(address, (nbytes,), (1,), np.dtype("u1"), place, None))
        self.copies.append((address, raw, raw.tobytes()))
        return raw.view(numpy_dtype(dtype)).reshape(shape)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        yield
        for address, raw, before in self.copies:
            if raw.tobytes() != before:
                self.place.device.call("upload", 0, address, raw.ctypes.data, raw.nbytes)
