"""Arrays that already live on a GPU: CuPy's, and others through DLPack or the CUDA interface."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

from autotune.ir.errors import UsageError
from autotune.targets.cupy_device import cupy_module

# DLPack's codes for CUDA, ROCm and CUDA's managed memory.
_GPU_MEMORY = (2, 10, 13)


def is_device_array(value: Any) -> bool:
    if isinstance(value, type):
        return False
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _GPU_MEMORY
    return hasattr(value, "__cuda_array_interface__")


def as_device_array(value: Any) -> Any:
    """A CuPy view of the same memory."""
    cupy = cupy_module()
    try:
        foreign = hasattr(value, "__dlpack__") and not isinstance(value, cupy.ndarray)
        array = cupy.from_dlpack(value) if foreign else cupy.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise UsageError(
            f"cannot use this {type(value).__name__} as a device array: {error}"
        ) from None
    if array.device.id != cupy.cuda.runtime.getDevice():
        raise UsageError(f"an array is on GPU {array.device.id}: make that the current device")
    return array


@contextmanager
def callers_stream(originals: Iterable[Any]) -> Iterator[None]:
    """With PyTorch tensors among the arguments, work goes to PyTorch's current stream."""
    torch = sys.modules.get("torch")
    with ExitStack() as stack:
        if torch and any(isinstance(value, torch.Tensor) for value in originals):
            handle = torch.cuda.current_stream().cuda_stream
            stream = SimpleNamespace(__cuda_stream__=lambda: (0, handle))
            stack.enter_context(cupy_module().cuda.Stream.from_external(stream))
        yield
