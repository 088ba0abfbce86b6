"""The small interface that a GPU and its emulator share, and the driver that host code calls."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from autotune.ir.dtypes import itemsize
from autotune.ir.errors import DeviceError
from autotune.targets.plan import Allocate, Copy, DeviceCall, Kernel, LibraryCall, Release

# A flat array in device memory.
Buffer = Any


@dataclass(frozen=True)
class Transfer:
    direction: str
    array: str
    nbytes: int


@dataclass(frozen=True)
class Window:
    """A strided view of a buffer, counted in elements."""

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Device(Protocol):
    def allocate(self, name: str, elements: int, dtype: str) -> Buffer: ...

    def free(self, buffer: Buffer) -> None: ...

    def copy_in(self, buffer: Buffer, first: int, source: Any) -> None: ...

    def copy_out(self, buffer: Buffer, first: int, target: Any, temporary: bool) -> None: ...

    def launch(self, kernel: Kernel, grid: Sequence[int], arguments: Sequence[Any]) -> None: ...

    def library(self, function: str, operands: Sequence[Window], scalar: Any) -> None: ...

    def finish(self) -> None:
        """Called once at the end of every run."""

    def time(self, run: Callable[[], object]) -> float: ...


def run_library(xp: Any, function: str, operands: Sequence[Any], scalar: Any) -> None:
    """A library node on arrays of `xp`: CuPy or NumPy."""
    target, *sources = operands
    if function == "memset":
        target.fill(scalar)
    elif function == "memcpy":
        overlapping = xp.may_share_memory(target, sources[0])
        xp.copyto(target, sources[0].copy() if overlapping else sources[0])
    else:
        product = xp.matmul(*sources)
        target += product if scalar == 1 else product * scalar


def _host_array(address: int, dtype: str, first: int = 0, count: int = 1) -> Any:
    size = itemsize(dtype)
    memory: Any = (ctypes.c_char * (count * size)).from_address(address + first * size)
    return np.frombuffer(memory, dtype)


class Driver:
    """Serves the device calls of one run of the host code."""

    def __init__(
        self, device: Device, calls: Sequence[DeviceCall], resident: Mapping[str, Buffer]
    ) -> None:
        self.device = device
        self.calls = calls
        self.buffers = dict(resident)
        self.transfers: list[Transfer] = []
        self.error: BaseException | None = None
        self.fault = 0
        self._faults: Buffer = None

    def __call__(self, number: int, addresses: Any, numbers: Any) -> int:
        """Returns 1 once the run has failed. An exception cannot pass through C, so it waits here."""
        if self.error is None:
            try:
                self._serve(self.calls[number], addresses, numbers)
            except BaseException as error:
                self.error = error
        return int(self.error is not None or self.fault != 0)

    def finish(self) -> None:
        if self.error:
            raise self.error
        if self._faults is not None:
            self._read_fault()
            self.device.free(self._faults)
        self.device.finish()

    def _serve(self, call: DeviceCall, addresses: Any, numbers: Any) -> None:
        match call:
            case Allocate(name, dtype):
                self.buffers[name] = self.device.allocate(name, numbers[0], dtype)
            case Release(name):
                if name not in self.buffers:
                    raise DeviceError(f"the buffer of `{name}` is freed twice")
                self.device.free(self.buffers.pop(name))
            case Copy() if numbers[1] > 0:
                self._copy(call, addresses[0], numbers[0], numbers[1])
            case Kernel() if min(numbers[:3]) > 0:
                arguments = [self.buffers[name] for name in call.buffers]
                arguments += [
                    _host_array(addresses[n], dtype)[0] for n, dtype in enumerate(call.scalars)
                ]
                arguments += [
                    np.dtype(dtype).type(numbers[3 + n]) for n, dtype in enumerate(call.indices)
                ]
                self.device.launch(call, numbers[:3], arguments + self._fault_flag(call))
            case LibraryCall(function, names, rank, dtype):
                width = 1 + 2 * rank
                rows = (numbers[n * width : (n + 1) * width] for n in range(len(names)))
                windows = [
                    Window(
                        self.buffers[name], row[0], tuple(row[1 : 1 + rank]), tuple(row[1 + rank :])
                    )
                    for name, row in zip(names, rows, strict=True)
                ]
                if all(all(window.shape) for window in windows):
                    self.device.library(function, windows, _host_array(addresses[0], dtype)[0])

    def _copy(self, call: Copy, address: int, first: int, count: int) -> None:
        buffer = self.buffers[call.buffer]
        host = _host_array(address, buffer.dtype.name, first, count)
        if call.direction == "in":
            self.device.copy_in(buffer, first, host)
        else:
            self.device.copy_out(buffer, first, host, call.temporary)
            self._read_fault()
        self.transfers.append(Transfer(call.direction, call.array, host.nbytes))

    def _fault_flag(self, kernel: Kernel) -> list[Buffer]:
        if kernel.can_fail and self._faults is None:
            self._faults = self.device.allocate("the fault flag", 1, "int32")
            self.device.copy_in(self._faults, 0, np.zeros(1, np.int32))
        return [self._faults] * kernel.can_fail

    def _read_fault(self) -> None:
        if self._faults is not None:
            flag = np.zeros(1, np.int32)
            self.device.copy_out(self._faults, 0, flag, False)
            self.fault = int(flag[0])
