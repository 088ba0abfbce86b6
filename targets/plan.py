"""What generated host code needs of a device before it runs."""

from __future__ import annotations

from autotune.ir.immutable import node
from autotune.ir.nodes import Container


@node
class DevicePlan:
    """Host code refers to the GPU `kernels` and the `buffers` by their positions.

    The caller's device-resident arrays come first among the buffers. The others are allocated for
    each call. If a GPU kernel `can_fail`, the last buffer is the flag that reports a failed check.
    """

    kernels: tuple[str, ...]
    buffers: tuple[Container, ...]
    can_fail: bool
    routines: frozenset[str]
    has_graphs: bool
    # Whether the host waits for the device only at the end, to fetch the scalars that the
    # call returns.
    runs_ahead: bool
    # The dynamic shared memory of each kernel that we print as CUDA or HIP.
    shared_bytes: tuple[int, ...] = ()
    # Those of the kernels that Triton compiles.
    tile_kernels: tuple[TileKernel, ...] = ()
    # The `__constant__` variables of a hand-written kernel that arguments are copied to.
    variables: tuple[str, ...] = ()


@node
class TileKernel:
    """A function in Triton's language. `parameters` has the dtype of each, after a star for a pointer."""

    name: str
    source: str
    parameters: tuple[str, ...]
    warps: int
    stages: int


@node
class CopyRecord:
    """One copy between host and device that a call made."""

    direction: str
    array: str
    nbytes: int
