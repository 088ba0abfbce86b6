"""Try GPU code where there is no GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.ir.errors import UsageError, unknown
from autotune.kernels.api import require_count
from autotune.targets.codegen.device import DIALECTS
from autotune.targets.emulator.arrays import EmulatedArray, uploaded

__all__ = ["EmulatedArray", "device_array"]


def device_array(a: Any, target: str = "cuda", device: int = 0) -> EmulatedArray:
    """A copy of a NumPy array in the memory of the emulated GPU number `device`.

    A kernel that is given these runs on the emulator, and returns these. `.get()` copies one back.
    """
    if not isinstance(target, str) or target.lower() not in DIALECTS:
        raise UsageError(unknown("target of a device array", target, DIALECTS))
    require_count("device", device)
    array = a.get() if isinstance(a, EmulatedArray) else np.asarray(a)
    if array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
        raise UsageError(f"a device array holds numbers, not {array.dtype}")
    return uploaded(array, target.lower(), int(device))
