"""What holds for PyTorch's tensors on any device. PyTorch is never imported: a tensor has loaded it."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

import numpy as np

from autotune.ir.dtypes import ARGUMENT_DTYPES, numpy_dtype
from autotune.ir.errors import UsageError

# What must match for a call to take the fast path. They are checked in this order, since asking a
# sparse or nested tensor for its strides raises.
LIKENESS = (
    *("layout", "is_nested", "requires_grad", "is_conj()", "is_neg()"),
    *("dtype", "shape", "stride()", "device"),
)


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_module(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


def is_module_class(value: object) -> bool:
    base = getattr(sys.modules.get("torch.nn"), "Module", ())
    return isinstance(value, type) and issubclass(value, base)


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


@cache
def torch_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


def tangents_may_exist() -> bool:
    """Whether forward-mode differentiation is under way."""
    return bool(sys.modules["torch"].autograd.forward_ad._current_level >= 0)


def has_tangent(tensor: Any) -> bool:
    unpack = sys.modules["torch"].autograd.forward_ad.unpack_dual
    return tangents_may_exist() and unpack(tensor).tangent is not None


def _obstacle(tensor: Any) -> str:
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        return (
            "it requires a gradient, which a kernel would lose: pass its .detach(), or give "
            "`autotune.torch.op` a kernel for the backward pass"
        )
    if has_tangent(tensor):
        return "it has a forward-mode gradient, which a kernel would lose: pass its .detach()"
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return f"it is a {type(tensor).__name__}: call the kernel through `autotune.torch.op`"
    if tensor.layout is not torch.strided or tensor.is_nested:
        return "it is sparse or nested: pass a dense one"
    if tensor.is_conj() or tensor.is_neg():
        return "its memory does not hold its values yet: pass its .resolve_conj().resolve_neg()"
    if not tensor.is_cuda and not tensor.is_cpu:
        return f"it is on the device {tensor.device}: move it to the CPU or a GPU"
    if tensor.numel() and not tensor.data_ptr():
        return "it has no memory"
    if dtype_name(tensor.dtype) not in ARGUMENT_DTYPES:
        return f"it is {tensor.dtype}: use one of {', '.join(ARGUMENT_DTYPES)}"
    return ""


def usable_dtype(tensor: Any) -> np.dtype[Any]:
    """Raises if a kernel cannot take the tensor."""
    if obstacle := _obstacle(tensor):
        raise UsageError(f"cannot use this tensor, since {obstacle}")
    return numpy_dtype(dtype_name(tensor.dtype))


def note_written(tensor: Any) -> None:
    """Autograd then refuses a backward pass that needs the old values."""
    sys.modules["torch"].autograd.graph.increment_version(tensor)
