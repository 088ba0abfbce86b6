"""Arrays in a device's memory, whichever library they belong to."""

from __future__ import annotations

import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import field, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from autotune.ir.immutable import node
from autotune.targets.gpu.device import Device


class Library(ABC):
    """An array library, such as CuPy. It provides arrays, a memory pool and a current stream."""

    dialect: str
    emulated = False
    # Whether the library queues its own work on streams that we cannot query.
    is_foreign = False

    @abstractmethod
    def device(self, ordinal: int) -> Device: ...

    @abstractmethod
    def current(self) -> int:
        """The ordinal of the current device."""

    @abstractmethod
    def select(self, ordinal: int) -> None:
        """Make a device the current one."""

    @abstractmethod
    def stream(self, ordinal: int) -> int: ...

    @abstractmethod
    def blas(self, ordinal: int) -> int:
        """The BLAS handle for this thread and device."""

    @abstractmethod
    def blas_library(self) -> str:
        """The path of a shared library that is, or links to, the BLAS behind `blas`."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], ordinal: int) -> Any:
        """Allocate an array. The pool is stream-ordered, so it may be freed with work queued."""

    @abstractmethod
    def reserve(self, nbytes: int, ordinal: int) -> Any:
        """Allocate raw memory from the same pool, without the cost of creating an array object."""

    def exported(self, array: Any) -> Any:
        """Convert an array from `empty` to the type that the caller should receive."""
        return array

    # The defaults below suit CuPy-like arrays. They are attribute paths for generated Python: the
    # address of an array, the address of memory from `reserve`, and what must match for a call to
    # take the fast path.
    address, reserved_address = "data.ptr", "ptr"
    likeness: tuple[str, ...] = ("dtype", "shape", "_c_contiguous", "data.device_id")

    def view(self, array: Any) -> DeviceArray:
        place = Place(self, array.data.device_id)
        return DeviceArray(array.data.ptr, array.shape, array.strides, array.dtype, place, array)


@node
class DeviceArray:
    """Strides count bytes. The `owner` keeps the memory alive."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    place: Place
    owner: Any = field(repr=False, compare=False)
    writeable: bool = True

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def flags(self) -> SimpleNamespace:
        return SimpleNamespace(
            c_contiguous=self.outline().flags.c_contiguous, writeable=self.writeable
        )

    def outline(self) -> Any:
        """A NumPy array with the same address and layout, for layout queries. Never read it."""
        interface = {
            "version": 3,
            # An empty array may have no address, which NumPy does not take.
            "data": (self.address or 1, True),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"|V{self.itemsize}",
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    def as_real(self) -> DeviceArray:
        """A complex array as floats, with a last axis of 2."""
        part = np.finfo(self.dtype).dtype
        return replace(
            self, shape=(*self.shape, 2), strides=(*self.strides, part.itemsize), dtype=part
        )


@node
class Place:
    """Where work runs: on one device, with a library's memory and in its current stream."""

    library: Library
    ordinal: int

    def __str__(self) -> str:
        return f"{'emulated ' * self.library.emulated}{self.library.dialect} device {self.ordinal}"

    @property
    def device(self) -> Device:
        return self.library.device(self.ordinal)

    @property
    def stream(self) -> int:
        return self.library.stream(self.ordinal)

    def wait(self) -> None:
        self.device.call("wait", self.stream)

    def empty(self, shape: Sequence[int], dtype: Any) -> DeviceArray:
        return self.library.view(self.library.empty(tuple(shape), np.dtype(dtype), self.ordinal))

    def copy(self, target: DeviceArray, source: DeviceArray) -> None:
        if not (target.flags.c_contiguous and source.flags.c_contiguous):
            self.device.load_strided_kernels()
        numbers = ctypes.c_longlong * source.ndim
        sides = (x for a in (target, source) for x in (a.address, numbers(*a.strides)))
        shape = numbers(*source.shape)
        self.device.call("copy", self.stream, source.itemsize, source.ndim, shape, *sides)

    def packed(self, array: DeviceArray) -> DeviceArray:
        """A C-contiguous copy."""
        self.copy(copy := self.empty(array.shape, array.dtype), array)
        return copy

    def upload(self, array: Any) -> DeviceArray:
        source = np.asarray(array, array.dtype.newbyteorder("="), "C")
        target = self.empty(source.shape, source.dtype)
        if source.size:
            arguments = target.address, source.ctypes.data, source.nbytes
            self.device.call("upload", self.stream, *arguments)
        return target

    def download(self, array: DeviceArray) -> Any:
        source = array if array.flags.c_contiguous else self.packed(array)
        target = np.empty(array.shape, array.dtype)
        if target.size:
            arguments = target.ctypes.data, source.address, target.nbytes
            self.device.call("download", self.stream, *arguments)
        return target


def on_host(array: Any) -> Any:
    """Return a NumPy array unchanged, or copy a device array to the host."""
    return array.place.download(array) if isinstance(array, DeviceArray) else array
