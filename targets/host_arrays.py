"""The host arrays of other libraries, such as PyTorch and JAX, seen as NumPy's without a copy."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from autotune.ir.errors import UsageError
from autotune.targets.gpu.libraries import importer_of
from autotune.targets.tensors import is_tensor, torch_dtype, usable_dtype

# DLPack's codes for the CPU's memory: plain, and pinned by CUDA or ROCm.
_HOST_MEMORY = (1, 3, 11)


def is_foreign(value: Any) -> bool:
    """Whether it is another library's array, on the host or where no kernel runs."""
    if isinstance(value, np.ndarray | np.generic | type):
        return False
    if is_tensor(value):
        return not value.is_cuda
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _HOST_MEMORY


def _tensor_view(tensor: Any) -> Any:
    """Its own `numpy()` lacks bfloat16, and would keep its storage from ever being resized."""
    dtype = usable_dtype(tensor)
    interface = {
        "version": 3,
        # An empty tensor may have no address, which NumPy does not take.
        "data": (tensor.data_ptr() or dtype.itemsize, False),
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * dtype.itemsize for stride in tensor.stride()),
        "typestr": f"|V{dtype.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor)).view(dtype)


def host_view(value: Any) -> Any:
    """It is read-only if the library's arrays are immutable."""
    if is_tensor(value):
        return _tensor_view(value)
    try:
        # NumPy's own way knows bfloat16, and immutable arrays of libraries that predate DLPack 1.
        return (
            np.asarray(value, copy=False) if hasattr(value, "__array__") else np.from_dlpack(value)
        )
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f"cannot use this {type(value).__name__} as an array: {error}") from None


def empty_tensor(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    return sys.modules["torch"].empty(shape, dtype=torch_dtype(dtype), device="cpu")


def as_tensor(array: Any) -> Any:
    bits = array.view(np.int16) if array.dtype.name == "bfloat16" else array
    return sys.modules["torch"].from_numpy(bits).view(torch_dtype(array.dtype))


def exporter_for(model: Any) -> Callable[[Any], Any]:
    """What turns a NumPy array or number into an array of the model's library, if that has a way."""
    if hasattr(model, "__array_namespace__"):
        return model.__array_namespace__().asarray  # type: ignore[no-any-return]
    importer = as_tensor if is_tensor(model) else importer_of(model)
    return lambda value: importer(np.asarray(value)) if importer else value
