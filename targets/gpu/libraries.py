"""The libraries whose device arrays a kernel takes: CuPy, PyTorch, the emulator, and others."""

from __future__ import annotations

import ctypes
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from autotune.ir.errors import DeviceError, SetupError, UsageError
from autotune.targets.cupy_device import cupy_module, why_unusable
from autotune.targets.emulator.arrays import EmulatedArray, emulated_library
from autotune.targets.gpu.arrays import DeviceArray, Library, Place
from autotune.targets.gpu.device import Device, driver_table, native_library
from autotune.targets.machine import Target, find_target
from autotune.targets.tensors import LIKENESS, is_tensor, torch_dtype, usable_dtype

# DLPack's codes for CUDA, ROCm and CUDA's managed memory.
_GPU_MEMORY = (2, 10, 13)
_BYTE = np.dtype("uint8")
_DEVICES: dict[int, Device] = {}


@cache
def _vendor_table(dialect: str) -> int:
    vendor = "libcuda.so.1"
    if dialect == "hip":
        vendor = str(sys.modules["cupy_backends.cuda.api.runtime"].__file__)
    return driver_table(native_library(f"{dialect}.c"), vendor)


def _real_device(dialect: str, ordinal: int) -> Device:
    if ordinal not in _DEVICES:
        if reason := why_unusable(ordinal):
            raise SetupError(f"cannot use GPU {ordinal}: {reason}")
        made = Device(_vendor_table(dialect), ordinal, find_target(dialect, ordinal=ordinal))
        # If two threads race here, both must use the first `Device`, since C code keeps its
        # address.
        _DEVICES.setdefault(ordinal, made)
    return _DEVICES[ordinal]


def _refusal(error: Exception) -> DeviceError:
    return DeviceError(f"cannot allocate memory on the GPU: {error}")


class CupyLibrary(Library):
    def __init__(self) -> None:
        self.cupy = cupy_module()
        self.cuda = self.cupy.cuda
        self.dialect = "hip" if self.cuda.runtime.is_hip else "cuda"

    def device(self, ordinal: int) -> Device:
        return _real_device(self.dialect, ordinal)

    def current(self) -> int:
        return self.cuda.runtime.getDevice()  # type: ignore[no-any-return]

    def select(self, ordinal: int) -> None:
        try:
            self.cuda.runtime.setDevice(ordinal)
        except RuntimeError as error:  # the base of CuPy's driver, runtime and BLAS errors
            advice = ". In exclusive mode a card serves one process: tune before any other use of it, with NumPy inputs"
            raise SetupError(
                f"cannot use GPU {ordinal}: {error}{advice * ('Unavailable' in str(error))}"
            ) from error

    def stream(self, ordinal: int) -> int:
        return self.cuda.get_current_stream(ordinal).ptr  # type: ignore[no-any-return]

    def blas(self, ordinal: int) -> int:
        try:
            return int(self.cuda.Device(ordinal).cublas_handle)
        except RuntimeError as error:
            raise DeviceError(f"cannot use BLAS on GPU {ordinal}: {error}") from error

    def blas_library(self) -> str:
        try:
            from cupy_backends.cuda.libs import cublas

            if self.dialect == "hip" or hasattr(ctypes.CDLL(cublas.__file__), "cublasSetStream_v2"):
                return str(cublas.__file__)
            # From 14.3 on, CuPy does not link to cuBLAS, but finds it in this way.
            from cuda.pathfinder import load_nvidia_dynamic_lib

            return str(load_nvidia_dynamic_lib("cublas").abs_path)
        except (ImportError, RuntimeError) as error:
            raise SetupError(
                f"CuPy cannot load the vendor's BLAS ({error}): install it, or tune with blas=False"
            ) from None

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], ordinal: int) -> Any:
        return self._allocated(ordinal, self.cupy.ndarray, shape, dtype)

    def reserve(self, nbytes: int, ordinal: int) -> Any:
        return self._allocated(ordinal, self.cuda.alloc, nbytes)

    def _allocated(self, ordinal: int, allocate: Callable[..., Any], *arguments: Any) -> Any:
        try:
            if self.cuda.runtime.getDevice() == ordinal:
                return allocate(*arguments)
            with self.cuda.Device(ordinal):
                return allocate(*arguments)
        except (MemoryError, RuntimeError) as error:
            raise _refusal(error) from error


class TorchLibrary(CupyLibrary):
    """Memory and streams are PyTorch's. The device and BLAS are still reached through CuPy."""

    address = reserved_address = "data_ptr()"
    likeness = LIKENESS

    def __init__(self) -> None:
        super().__init__()
        runtimes = set(re.findall(r"/.*/libamdhip64.*", Path("/proc/self/maps").read_text()))
        if len(runtimes) > 1:
            raise SetupError(
                f"PyTorch and CuPy each have a HIP runtime of their own ({', '.join(sorted(runtimes))}), "
                "and so share no streams: import PyTorch first, in a build for ROCm 7"
            )
        self.torch: Any = sys.modules["torch"]

    def stream(self, ordinal: int) -> int:
        # Triton and Inductor use this private call too. The public `current_stream` takes
        # microseconds.
        return self.torch._C._cuda_getCurrentRawStream(ordinal)  # type: ignore[no-any-return]

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], ordinal: int) -> Any:
        try:
            return self.torch.empty(shape, dtype=torch_dtype(dtype), device=f"cuda:{ordinal}")
        except RuntimeError as error:
            raise _refusal(error) from error

    def reserve(self, nbytes: int, ordinal: int) -> Any:
        return self.empty((nbytes,), _BYTE, ordinal)

    def view(self, array: Any) -> DeviceArray:
        dtype = usable_dtype(array)
        strides = tuple(stride * dtype.itemsize for stride in array.stride())
        place = Place(self, array.get_device())
        return DeviceArray(array.data_ptr(), tuple(array.shape), strides, dtype, place, array)


class ForeignLibrary(CupyLibrary):
    """Arrays that come by DLPack or the CUDA array interface, and go back the same way."""

    is_foreign = True

    def __init__(self, importer: Callable[[Any], Any] | None) -> None:
        super().__init__()
        self.importer = importer

    def exported(self, array: Any) -> Any:
        return self.importer(array) if self.importer else array

    def view(self, array: Any) -> DeviceArray:
        if isinstance(array, self.cupy.ndarray):
            return super().view(array)
        try:
            by_dlpack = hasattr(array, "__dlpack__")
            seen = self.cupy.from_dlpack(array) if by_dlpack else self.cupy.asarray(array)
            interface = getattr(array, "__cuda_array_interface__", None)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise UsageError(
                f"cannot use this {type(array).__name__} as a device array: {error}"
            ) from None
        return replace(super().view(seen), writeable=not (interface and interface["data"][1]))


_cupy_library, _torch_library = cache(CupyLibrary), cache(TorchLibrary)
_foreign_library = cache(ForeignLibrary)


def importer_of(array: Any) -> Callable[[Any], Any] | None:
    """The function that converts a CuPy or NumPy array to the library that `array` belongs to, if any."""
    parts = type(array).__module__.split(".")
    candidates = [sys.modules.get(".".join(parts[:n])) for n in range(1, len(parts) + 1)]
    if hasattr(array, "__array_namespace__"):
        candidates.insert(0, array.__array_namespace__())
    found = (
        getattr(h, name, None) for h in candidates for name in ("from_dlpack", "as_cuda_array")
    )
    return next(filter(None, found), None)


def library_of(value: Any) -> Library | None:
    """The library of a device array, or None for any other value."""
    if type(value) is EmulatedArray:
        return value.library
    if isinstance(value, np.ndarray | np.generic | type):
        return None
    # Import neither CuPy nor PyTorch: if `value` is one of their arrays, the library is
    # loaded already.
    cupy = sys.modules.get("cupy")
    if cupy and isinstance(value, cupy.ndarray):
        return _cupy_library()
    if is_tensor(value):
        return _torch_library() if value.is_cuda else None
    on_device = (
        value.__dlpack_device__()[0] in _GPU_MEMORY
        if hasattr(value, "__dlpack_device__")
        else hasattr(value, "__cuda_array_interface__")
    )
    return _foreign_library(importer_of(value)) if on_device else None


def default_place(target: Target, ordinal: int | None = None) -> Place:
    """Where a call on NumPy arrays runs: on the GPU numbered `ordinal`, or on the current one."""
    target.require_device()
    library: Library = emulated_library(target.name) if target.emulated else _cupy_library()
    return Place(library, library.current() if ordinal is None else ordinal)
