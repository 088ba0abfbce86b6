"""The calls that host code makes to a device. Sizes and addresses come with each call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias


@dataclass(frozen=True)
class Allocate:
    """Numbers: the elements."""

    buffer: str
    dtype: str


@dataclass(frozen=True)
class Release:
    buffer: str


@dataclass(frozen=True)
class Copy:
    """Address: the host's side. Numbers: the first element and the count."""

    buffer: str
    array: str
    direction: Literal["in", "out"]
    # A temporary may be copied with parts that nothing ever wrote.
    temporary: bool


@dataclass(frozen=True)
class Kernel:
    """Addresses: the scalars. Numbers: the grid, then the indices."""

    name: str
    block: tuple[int, ...]
    buffers: tuple[str, ...]
    scalars: tuple[str, ...]
    indices: tuple[str, ...]
    can_fail: bool
    # Whether the order of the threads may change the rounding.
    has_atomics: bool


@dataclass(frozen=True)
class LibraryCall:
    """Address: the scalar. Numbers: offset, shape and strides of each operand."""

    function: str
    buffers: tuple[str, ...]
    rank: int
    dtype: str


DeviceCall: TypeAlias = Allocate | Release | Copy | Kernel | LibraryCall
