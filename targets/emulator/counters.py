"""What the emulator counts while GPU kernels run."""

from __future__ import annotations

import ctypes
from dataclasses import astuple, dataclass, fields

from autotune.targets.emulator.arrays import driver_library


@dataclass(frozen=True)
class Counters:
    """The sums over the GPU kernels of one emulated call. They are counts, and say no time.

    `global_bytes` are the whole 32-byte sectors that warps asked for, read and written, whether or
    not a cache would have held them. Of those the threads used `used_bytes`, `wide_bytes` of them
    in accesses of 16 bytes. `bank_conflicts` are the extra turns that shared memory took.
    `barriers` counts once for a block, and `atomics` once for a thread.
    """

    global_bytes: int = 0
    used_bytes: int = 0
    wide_bytes: int = 0
    bank_conflicts: int = 0
    barriers: int = 0
    atomics: int = 0

    def __sub__(self, earlier: Counters) -> Counters:
        return Counters(*(a - b for a, b in zip(astuple(self), astuple(earlier), strict=True)))


def counted_so_far() -> Counters:
    """For all that this thread has launched."""
    read = driver_library().emulator_counters
    read.restype = ctypes.POINTER(ctypes.c_longlong * len(fields(Counters)))
    return Counters(*read().contents)
