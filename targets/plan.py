"""What generated host code needs of a device before it runs."""

from __future__ import annotations

from dataclasses import dataclass

from autotune.ir.nodes import Container


@dataclass(frozen=True)
class DevicePlan:
    """Host code knows the `kernels` and the `buffers` by their positions.

    The buffers that live on the device come first, and are the caller's arrays. The others are set
    aside for each call, and the last of them is the fault flag if a kernel `can_fail`.
    """

    kernels: tuple[str, ...]
    buffers: tuple[Container, ...]
    can_fail: bool
    routines: frozenset[str]
    has_graphs: bool
    # Whether the host need not wait for the device, but to fetch the numbers that the call returns.
    runs_ahead: bool


@dataclass(frozen=True)
class CopyRecord:
    """One copy between host and device that a call made."""

    direction: str
    array: str
    nbytes: int
