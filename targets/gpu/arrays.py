"""Arrays in a device's memory, whichever library they belong to."""

from __future__ import annotations

import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from autotune.targets.gpu.device import Device


class Library(ABC):
    """The owner of arrays, of the pool that their memory comes from, and of a current stream."""

    dialect: str
    emulated = False
    # Whether its own work goes to streams that we cannot know.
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
        """A handle for this thread."""

    @abstractmethod
    def blas_library(self) -> str:
        """A file that is, or links to, the BLAS of those handles."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], ordinal: int) -> Any:
        """Its memory may be given back at once: the pool reuses it only later in the stream."""

    @abstractmethod
    def reserve(self, nbytes: int, ordinal: int) -> Any:
        """Memory from the same pool, without the cost of an array round it."""

    def exported(self, array: Any) -> Any:
        """An array from `empty`, as the caller is to get it."""
        return array

    # The rest is for arrays with the attributes of CuPy's. These are Python's text for the members
    # that give the address of an array and of reserved memory, and for all that a call depends on.
    address, reserved_address = "data.ptr", "ptr"
    likeness: tuple[str, ...] = ("dtype", "shape", "_c_contiguous", "data.device_id")

    def view(self, array: Any) -> DeviceArray:
        place = Place(self, array.data.device_id)
        return DeviceArray(array.data.ptr, array.shape, array.strides, array.dtype, place, array)


@dataclass(frozen=True)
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
        """A NumPy array at the same address, for NumPy's reasoning about layouts. Never read it."""
        interface = {
            "version": 3,
            # An empty array may have no address, which NumPy does not take.
            "data": (self.address or 1, True),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    def as_real(self) -> DeviceArray:
        """A complex array as floats, with a last axis of 2."""
        part = np.finfo(self.dtype).dtype
        return replace(
            self, shape=(*self.shape, 2), strides=(*self.strides, part.itemsize), dtype=part
        )


@dataclass(frozen=True)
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
    """A NumPy array as it is, or a copy of a device's."""
    return array.place.download(array) if isinstance(array, DeviceArray) else array
