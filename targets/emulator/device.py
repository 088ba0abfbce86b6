"""The emulator as a device. Its memory is NumPy's, with a note of what has been written."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autotune.ir.errors import DeviceError
from autotune.targets.device import Window, run_library
from autotune.targets.plan import Kernel

# Unused elements on both sides of a buffer, so that running off its end does not hit another.
_MARGIN = 4096
# The runtime keeps a launch's state in globals.
_ONE_LAUNCH = threading.Lock()


class _Description(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("written", ctypes.c_void_p),
        ("bytes", ctypes.c_longlong),
        ("itemsize", ctypes.c_longlong),
    )


class EmulatedArray:
    """An array in the emulator's device memory."""

    def __init__(self, name: str, elements: int, dtype: str) -> None:
        self.name = name
        self.dtype = np.dtype(dtype)
        self.data = np.full(elements + 2 * _MARGIN, 101, dtype)[_MARGIN:][:elements]
        self.written = np.zeros(elements, bool)

    def description(self) -> _Description:
        addresses = self.data.ctypes.data, self.written.ctypes.data
        return _Description(
            f"`{self.name}`".encode(), *addresses, self.data.nbytes, self.dtype.itemsize
        )

    def span(self, first: int, count: int) -> slice:
        if first < 0 or first + count > self.data.size:
            raise DeviceError(f"a copy of `{self.name}` is out of bounds")
        return slice(first, first + count)


class Emulator:
    def __init__(self, module: Path | None) -> None:
        self.module = module and ctypes.CDLL(str(module))
        self.live: list[EmulatedArray] = []

    def allocate(self, name: str, elements: int, dtype: str) -> EmulatedArray:
        self.live.append(EmulatedArray(name, elements, dtype))
        return self.live[-1]

    def free(self, buffer: EmulatedArray) -> None:
        self.live.remove(buffer)

    def copy_in(self, buffer: EmulatedArray, first: int, source: Any) -> None:
        span = buffer.span(first, source.size)
        buffer.data[span], buffer.written[span] = source, True

    def copy_out(self, buffer: EmulatedArray, first: int, target: Any, temporary: bool) -> None:
        span = buffer.span(first, target.size)
        if not temporary and not buffer.written[span].all():
            raise DeviceError(f"a copy reads part of `{buffer.name}` that nothing wrote")
        target[:] = buffer.data[span]

    def launch(self, kernel: Kernel, grid: Sequence[int], arguments: Sequence[Any]) -> None:
        """Run the threads first to last and then last to first, from the same start."""
        buffers = [a for a in arguments if isinstance(a, EmulatedArray)]
        start = [(buffer.data.copy(), buffer.written.copy()) for buffer in buffers]
        self._run(kernel, grid, arguments, backwards=False)
        forwards = [buffer.data.tobytes() for buffer in buffers]
        for buffer, (data, written) in zip(buffers, start, strict=True):
            buffer.data[:], buffer.written[:] = data, written
        self._run(kernel, grid, arguments, backwards=True)
        for buffer, expected in zip(buffers, forwards, strict=True):
            if not kernel.has_atomics and buffer.data.tobytes() != expected:
                raise DeviceError(
                    f"{kernel.name}: `{buffer.name}` depends on the order of the threads"
                )

    def _run(
        self, kernel: Kernel, grid: Sequence[int], arguments: Sequence[Any], backwards: bool
    ) -> None:
        assert self.module
        buffers = [a.description() for a in arguments if isinstance(a, EmulatedArray)]
        values = [
            np.array(a.data.ctypes.data if isinstance(a, EmulatedArray) else a) for a in arguments
        ]
        problem = ctypes.create_string_buffer(512)
        with _ONE_LAUNCH:
            self.module.emulator_launch(
                getattr(self.module, f"emulated_{kernel.name}"),
                (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values)),
                (ctypes.c_uint * 6)(*grid, *kernel.block),
                (_Description * len(buffers))(*buffers),
                len(buffers),
                backwards,
                problem,
            )
        if problem.value:
            raise DeviceError(f"{kernel.name}: {problem.value.decode(errors='replace')}")

    def library(self, function: str, operands: Sequence[Window], scalar: Any) -> None:
        def view(window: Window, flat: Any) -> Any:
            ends = [
                (n - 1) * stride for n, stride in zip(window.shape, window.strides, strict=True)
            ]
            lowest = window.offset + sum(min(end, 0) for end in ends)
            window.buffer.span(lowest, sum(map(abs, ends)) + 1)
            strides = [stride * flat.itemsize for stride in window.strides]
            return as_strided(flat[window.offset :], window.shape, strides)

        for window in operands[function != "matmul" :]:
            if not view(window, window.buffer.written).all():
                raise DeviceError(
                    f"{function} reads part of `{window.buffer.name}` that nothing wrote"
                )
        with np.errstate(all="ignore"):
            run_library(np, function, [view(w, w.buffer.data) for w in operands], scalar)
        view(operands[0], operands[0].buffer.written).fill(True)

    def finish(self) -> None:
        if self.live:
            raise DeviceError(f"the buffer of `{self.live[0].name}` leaks")

    def time(self, run: Callable[[], object]) -> float:
        """The emulator's own time, which says nothing about a GPU's."""
        start = time.perf_counter()
        run()
        return time.perf_counter() - start
