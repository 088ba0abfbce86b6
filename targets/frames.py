"""The frame: the list of addresses that generated host code takes.

The host's containers come first. GPU code also gets the device buffers, the stream and the BLAS
handle, in that order. Looping over these would dominate a short call's time, so the code that
builds a frame is generated as loop-free Python.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from autotune.ir.dtypes import itemsize, numpy_dtype
from autotune.ir.errors import KernelFault
from autotune.ir.immutable import node
from autotune.ir.nodes import Container, Storage
from autotune.ir.simplify import evaluate
from autotune.targets.artifact import Artifact
from autotune.targets.gpu.arrays import Place

Shape = tuple[int, ...]
_first_byte: Callable[[Any], Any] = ctypes.c_char.from_buffer
_SCALAR_BYTES = 16


@node
class Frame:
    """The arguments of one run. They point at `nbytes` of memory, which `owners` keeps alive."""

    addresses: ctypes.Array[ctypes.c_void_p]
    sizes: ctypes.Array[ctypes.c_longlong]
    nbytes: int
    owners: object = field(repr=False)


def containers_of(artifact: Artifact) -> tuple[Container, ...]:
    return (*artifact.containers, *(artifact.plan.buffers if artifact.plan else ()))


def shape_of(container: Container, sizes: Mapping[str, int]) -> Shape:
    shape = tuple(evaluate(extent, sizes) for extent in container.shape)
    if min(shape, default=0) < 0:
        raise KernelFault(
            f"the array `{container.name}` would have the negative extent {min(shape)}"
        )
    return shape


def _host_address(array: Any, is_written: bool) -> int:
    """A faster `array.ctypes.data`. Returns 0 for a written array that is read-only or empty."""
    try:
        return ctypes.addressof(_first_byte(array))
    except (TypeError, ValueError):  # The array is read-only, empty, or of bfloat16.
        return (
            0
            if is_written and not (array.flags.writeable and array.size)
            else int(array.ctypes.data)
        )


class FrameWriter:
    """Generates `steps`, lines of Python that allocate the memory that the caller does not supply.

    Values appear in the code only as numbered constants, so it contains no text from the user. A
    parameter named `on` is the device that holds the memory, or None for the host.
    """

    # One allocation for all device scalars is faster, but the emulator cannot then check
    # them separately.
    pools_scalars = False

    def __init__(self, artifact: Artifact, sizes: Mapping[str, int], place: Place | None) -> None:
        self.artifact, self.sizes, self.place = artifact, sizes, place
        self.constants: dict[str, Any] = {}
        self.steps: list[str] = []
        self.nbytes = 0
        self._pooled: list[str] = []

    def constant(self, value: object) -> str:
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def assign(self, text: str) -> str:
        variable = f"v{len(self.steps)}"
        self.steps.append(f"{variable} = {text}")
        return variable

    def define(self, parameters: str, lines: Sequence[str]) -> Any:
        exec("\n  ".join([f"def run({parameters}):", *lines]), self.constants)
        return self.constants["run"]

    def addresses(self, given: Callable[[Container, Place | None], str | None]) -> list[str]:
        """Generate each address. `given` does so for the caller's arrays, else returns None."""

        def address(container: Container, on: Place | None) -> str:
            # The caller's array is on the host or on the device. Its copy on the other is a
            # temporary.
            may_be_given = container.storage is (Storage.DEVICE if on else Storage.HOST)
            found = given(container, on) if may_be_given else None
            return found or self.temporary(shape_of(container, self.sizes), container.dtype, on)

        plan, place, c = self.artifact.plan, self.place, self.constant
        frame = [address(container, None) for container in self.artifact.containers]
        if plan:
            assert place
            frame += [address(container, place) for container in plan.buffers]
            frame.append(f"{c(place.library.stream)}({place.ordinal:d})")
            uses_blas = "matmul" in plan.routines
            frame.append(f"{c(place.library.blas)}({place.ordinal:d})" if uses_blas else "0")
        return frame

    def address_of(self, array: str, on: Place | None, is_written: bool = False) -> str:
        if on:
            return f"{array}.{on.library.address}"
        return f"{self.constant(_host_address)}({array}, {is_written})"

    def empty(self, shape: Shape, dtype: np.dtype[Any], on: Place | None) -> str:
        """Generate an array allocation, and return the name of its variable."""
        layout = f"{self.constant(shape)}, {self.constant(dtype)}"
        if on:
            return self.assign(f"{self.constant(on.library.empty)}({layout}, {on.ordinal:d})")
        return self.assign(f"{self.constant(np.empty)}({layout})")

    def needs_padding(self, shape: Shape) -> bool:
        """A failed index check falls back on element 0, which must exist."""
        return 0 in shape and bool(self.artifact.checks)

    def temporary(self, shape: Shape, dtype: str, on: Place | None) -> str:
        """Generate an allocation that the caller never sees, and return code for its address."""
        c, nbytes = self.constant, math.prod(shape) * itemsize(dtype)
        self.nbytes += nbytes
        if self.needs_padding(shape):
            zeros = self.assign(
                f"{c(np.zeros)}({c([max(n, 1) for n in shape])}, {c(numpy_dtype(dtype))})"
            )
            array = self.assign(f"{c(on.upload)}({zeros}).owner") if on else zeros
            return self.address_of(array, on)
        if not on:
            return self.address_of(self.empty(shape, numpy_dtype(dtype), None), None)
        if shape or not self.pools_scalars:
            return self._reserve(nbytes, on)
        if not self._pooled:
            assert self.artifact.plan
            pool_bytes = _SCALAR_BYTES * sum(not b.shape for b in self.artifact.plan.buffers)
            start = self.assign(self._reserve(pool_bytes, on))
            self._pooled = [f"{start} + {n}" for n in range(0, pool_bytes, _SCALAR_BYTES)]
        return self._pooled.pop(0)

    def _reserve(self, nbytes: int, on: Place) -> str:
        memory = self.assign(f"{self.constant(on.library.reserve)}({nbytes:d}, {on.ordinal:d})")
        return f"{memory}.{on.library.reserved_address}"


def frame_builder(
    artifact: Artifact,
    shapes: tuple[tuple[str, Shape], ...],
    sizes: tuple[tuple[str, int], ...],
    place: Place | None,
) -> Callable[[Mapping[str, Any], ctypes.Array[ctypes.c_longlong]], Frame]:
    """Compile a function that builds a frame from arrays of these names and `shapes`."""
    writer = FrameWriter(artifact, dict(sizes), place)
    c, shapes_by_name = writer.constant, dict(shapes)

    def given(container: Container, on: Place | None) -> str | None:
        if (shape := shapes_by_name.get(container.name)) is None:
            return None
        if writer.needs_padding(shape):
            return writer.temporary(shape, container.dtype, on)
        writer.nbytes += math.prod(shape) * itemsize(container.dtype)
        return f"arrays[{c(container.name)}].{'address' if on else 'ctypes.data'}"

    addresses = writer.addresses(given)
    packed = f"{c(ctypes.c_void_p * len(addresses))}({', '.join(addresses)})"
    result = f"return {c(Frame)}({packed}, sizes, {writer.nbytes:d}, locals())"
    return writer.define("arrays, sizes", [*writer.steps, result])  # type: ignore[no-any-return]
