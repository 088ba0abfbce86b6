"""Compare two arrays where they are, since copying a large one to the host takes far longer."""

from __future__ import annotations

from functools import cache

import numpy as np

from autotune.ir.dtypes import FLOATS, HALVES
from autotune.targets.cache import CachedFile
from autotune.targets.codegen.device import DIALECTS
from autotune.targets.codegen.halves import CONVERSIONS
from autotune.targets.gpu.arrays import DeviceArray
from autotune.targets.gpu.device import SOURCES, compile_module
from autotune.targets.machine import Target
from autotune.targets.toolchain import with_includes

_KERNELS = tuple(f"compare_{name}" for name in ("bytes", *FLOATS))


@cache
def _module(target: Target) -> CachedFile:
    helpers = "".join(f"static __device__ {CONVERSIONS[f'from_{half}']}\n" for half in HALVES)
    source = DIALECTS[target.name].preamble + helpers + with_includes(SOURCES / "compare.cu")
    return compile_module(source, _KERNELS, target, strict_fp=True)[0]


def agree(found: DeviceArray, expected: DeviceArray, tolerance: DeviceArray | None) -> bool:
    """Whether each element is equal, NaN in both, or within its tolerance. Halves are compared with float32."""
    place, is_float = found.place, found.dtype.name in FLOATS
    name, count = (found.dtype.name, found.size) if is_float else ("bytes", found.nbytes)
    kernel = place.device.function(_module(place.device.target), f"compare_{name}")
    differs = place.upload(np.zeros(1, np.int32))
    addresses = (array and array.address for array in (found, expected, tolerance))
    place.device.call("compare", place.stream, kernel, *addresses, count, differs.address)
    return not place.download(differs)[0]
