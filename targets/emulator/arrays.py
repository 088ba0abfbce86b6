"""Arrays in the emulator's device memory, with the CuPy attributes that calling a kernel needs."""

from __future__ import annotations

import ctypes
import math
from functools import cache, lru_cache
from numbers import Integral
from types import EllipsisType
from typing import Any, NoReturn

import numpy as np

from autotune.ir.errors import DeviceError, UsageError
from autotune.ir.limits import ARCHITECTURES
from autotune.targets.emulator.compiler import compile_driver
from autotune.targets.gpu.arrays import Library, Place, on_host
from autotune.targets.gpu.device import Device, driver_table
from autotune.targets.machine import find_target


@cache
def driver_library() -> ctypes.CDLL:
    library = compile_driver().load()
    library.emulator_allocate.argtypes = ctypes.c_size_t, ctypes.c_int
    library.emulator_allocate.restype = ctypes.c_size_t
    library.emulator_free.argtypes = (ctypes.c_size_t,)
    return library


def driver_counts() -> dict[str, int]:
    """How many driver calls of each kind this process has made to the emulator so far."""
    names = ("launches", "graphs", "products", "transfers", "waits")
    counts = (ctypes.c_longlong * len(names)).in_dll(driver_library(), "emulator_counts")
    return dict(zip(names, counts, strict=True))


@lru_cache(maxsize=1024)
def _layout(shape: tuple[int, ...], itemsize: int) -> tuple[int, tuple[int, ...]]:
    """The bytes and the strides of a C-contiguous array."""
    nbytes, *strides = (itemsize * math.prod(shape[axis:]) for axis in range(len(shape) + 1))
    return nbytes, tuple(strides)


class _Allocation:
    __slots__ = ("device_id", "free", "ptr")

    def __init__(self, nbytes: int, device_id: int) -> None:
        driver = driver_library()
        # Keep the function, since module globals may be gone when `__del__` runs at exit.
        self.free, self.device_id = driver.emulator_free, device_id
        self.ptr: int = driver.emulator_allocate(nbytes, device_id)
        if not self.ptr:
            raise DeviceError(f"cannot allocate {nbytes} bytes in the emulator")

    def __del__(self) -> None:
        if getattr(self, "ptr", 0):
            self.free(self.ptr)


class _Inside:
    def __init__(self, whole: _Allocation | _Inside, ptr: int) -> None:
        self.whole, self.ptr = whole, ptr
        self.device_id: int = whole.device_id


class EmulatedArray:
    """The host can read the array only through `get`. Slices, `T` and `reshape` give views."""

    __slots__ = ("data", "dtype", "library", "shape", "strides")

    def __init__(
        self,
        library: EmulatedLibrary,
        data: _Allocation | _Inside,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: np.dtype[Any],
    ) -> None:
        self.library, self.data, self.dtype = library, data, dtype
        self.shape, self.strides = shape, strides

    def get(self) -> Any:
        """A copy, as a NumPy array."""
        return on_host(self.library.view(self))

    def copy(self) -> EmulatedArray:
        view = self.library.view(self)
        copy: EmulatedArray = view.place.packed(view).owner
        return copy

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def _like(self, outline: Any) -> EmulatedArray:
        data = _Inside(self.data, outline.__array_interface__["data"][0])
        return EmulatedArray(self.library, data, outline.shape, outline.strides, self.dtype)

    def __getitem__(self, key: Any) -> EmulatedArray:
        parts = key if isinstance(key, tuple) else (key,)
        if not all(
            isinstance(part, Integral | slice | EllipsisType | None) and not isinstance(part, bool)
            for part in parts
        ):
            raise UsageError("an emulated array takes only integers and slices: index its .get()")
        # With an ellipsis, NumPy gives a view even of one element.
        parts += (...,) * (... not in parts)
        return self._like(self.library.view(self).outline()[parts])

    def transpose(self, *axes: Any) -> EmulatedArray:
        return self._like(self.library.view(self).outline().transpose(*axes))

    T = property(transpose)

    def reshape(self, *shape: Any) -> EmulatedArray:
        if not self.library.view(self).flags.c_contiguous:
            return self.copy().reshape(*shape)
        return self._like(self.library.view(self).outline().reshape(*shape))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array of rank 0 has no length")
        return self.shape[0]

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("the host cannot read an array in device memory: use its .get()")

    def __reduce__(self) -> tuple[object, ...]:
        return uploaded, (self.get(), self.library.dialect, self.data.device_id)

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on {self.library.view(self).place}>"


class EmulatedLibrary(Library):
    """The emulator's array library. It creates a device for any ordinal on first use."""

    emulated = True
    likeness = ("library", "dtype", "shape", "strides", "data.device_id")

    def __init__(self, dialect: str) -> None:
        self.dialect = dialect
        self._current = 0
        self._devices: dict[int, Device] = {}

    def device(self, ordinal: int) -> Device:
        if ordinal not in self._devices:
            target = find_target(self.dialect, emulate=True)
            self._devices.setdefault(
                ordinal, Device(driver_table(driver_library()), ordinal, target)
            )
        return self._devices[ordinal]

    def current(self) -> int:
        return self._current

    def select(self, ordinal: int) -> None:
        self._current = ordinal

    def stream(self, ordinal: int) -> int:
        return 0

    def blas(self, ordinal: int) -> int:
        return ordinal + 1

    def blas_library(self) -> str:
        return ""

    def reserve(self, nbytes: int, ordinal: int) -> _Allocation:
        return _Allocation(nbytes, ordinal)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], ordinal: int) -> EmulatedArray:
        nbytes, strides = _layout(shape, dtype.itemsize)
        return EmulatedArray(self, _Allocation(nbytes, ordinal), shape, strides, dtype)


_LIBRARIES = {dialect: EmulatedLibrary(dialect) for dialect in ARCHITECTURES}


def emulated_library(dialect: str) -> EmulatedLibrary:
    return _LIBRARIES[dialect]


def uploaded(array: Any, dialect: str, ordinal: int) -> EmulatedArray:
    made: EmulatedArray = Place(emulated_library(dialect), ordinal).upload(array).owner
    return made
