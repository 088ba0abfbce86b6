"""A real GPU, through CuPy's CUDA or ROCm build. Work goes to CuPy's current stream."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from autotune.ir.errors import DeviceError, SetupError
from autotune.ir.limits import GpuLimits, architecture
from autotune.targets.device import Buffer, Window, run_library
from autotune.targets.plan import Kernel

_EXTRAS = {"cuda": "cuda", "hip": "rocm"}
# NVIDIA's driver, AMD's, and the one of WSL. Without any, importing CuPy would only cost time.
_DRIVER_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")


@dataclass(frozen=True)
class Card:
    name: str
    dialect: str
    limits: GpuLimits


@cache
def _probe() -> Card | str:
    """The current device, or why there is none."""
    if "cupy" not in sys.modules and not any(Path(name).exists() for name in _DRIVER_FILES):
        return "this machine has no GPU driver"
    try:
        import cupy

        facts = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
    except (ImportError, RuntimeError) as error:
        return f"CuPy finds no device ({str(error).strip().splitlines()[0]})"
    dialect = "hip" if cupy.cuda.runtime.is_hip else "cuda"
    typical = architecture(dialect)
    limits = replace(
        typical,
        arch=facts["gcnArchName"].decode()
        if dialect == "hip"
        else f"sm_{facts['major']}{facts['minor']}",
        multiprocessors=facts["multiProcessorCount"],
        l2_bytes=facts["l2CacheSize"],
        warp=facts["warpSize"],
        threads_per_block=facts["maxThreadsPerBlock"],
        block=facts["maxThreadsDim"],
        grid=tuple(map(min, facts["maxGridSize"], typical.grid)),
        shared_bytes=facts["sharedMemPerBlock"],
    )
    return Card(facts["name"].decode(), dialect, limits)


def find_card() -> Card | None:
    card = _probe()
    return card if isinstance(card, Card) else None


def why_missing(dialect: str) -> str:
    card = _probe()
    reason = (
        card if isinstance(card, str) else f"the GPU here is a {card.name} ({card.limits.arch})"
    )
    if "cupy" not in sys.modules and not importlib.util.find_spec("cupy"):
        extra = _EXTRAS[dialect]
        reason += f'; CuPy comes with the `{extra}` extra (pip install ".[{extra}]")'
    return (
        f"{reason}. Without a device, `autotune check` and `emulate=True` run GPU code on the CPU"
    )


def cupy_module() -> Any:
    try:
        import cupy
    except ImportError:
        raise SetupError('device arrays need CuPy: pip install ".[cuda]" or ".[rocm]"') from None
    return cupy


@contextmanager
def device_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # the base of CuPy's driver, runtime and cuBLAS errors
        raise DeviceError(f"the GPU reported: {error}") from error


class CupyDevice:
    def __init__(self, module: Path | None, l2_bytes: int) -> None:
        self.cupy = cupy_module()
        self.l2_bytes = l2_bytes
        with device_errors():
            self.module: Any = module and self.cupy.RawModule(path=str(module))
        self.functions: dict[str, Any] = {}

    def allocate(self, name: str, elements: int, dtype: str) -> Buffer:
        return self.cupy.empty(elements, dtype)

    def free(self, buffer: Buffer) -> None:
        """CuPy's pool takes the memory back when the last reference goes."""

    def copy_in(self, buffer: Buffer, first: int, source: Any) -> None:
        with device_errors():
            buffer[first : first + source.size].set(source)
            # From pinned memory the copy is asynchronous, and the host may write there next.
            self.cupy.cuda.get_current_stream().synchronize()

    def copy_out(self, buffer: Buffer, first: int, target: Any, temporary: bool) -> None:
        with device_errors():
            buffer[first : first + target.size].get(out=target)

    def launch(self, kernel: Kernel, grid: Sequence[int], arguments: Sequence[Any]) -> None:
        with device_errors():
            if kernel.name not in self.functions:
                self.functions[kernel.name] = self.module.get_function(kernel.name)
            self.functions[kernel.name](tuple(grid), kernel.block, tuple(arguments))

    def library(self, function: str, operands: Sequence[Window], scalar: Any) -> None:
        views = []
        for window in operands:
            buffer, size = window.buffer, window.buffer.itemsize
            strides = tuple(stride * size for stride in window.strides)
            memory = buffer.data + window.offset * size
            views.append(self.cupy.ndarray(window.shape, buffer.dtype, memory, strides))
        with device_errors():
            run_library(self.cupy, function, views, scalar)

    def finish(self) -> None:
        """Results that stay on the device are ordered by the stream, as with any CuPy call."""

    def time(self, run: Callable[[], object]) -> float:
        cuda = self.cupy.cuda
        with device_errors():
            start, end = cuda.Event(), cuda.Event()
            # Twice the cache's size leaves L2 cold, and keeps the device busy while we launch.
            self.cupy.empty(2 * self.l2_bytes, "uint8").fill(0)
            start.record()
            run()
            end.record()
            end.synchronize()
            return float(cuda.get_elapsed_time(start, end)) / 1000
