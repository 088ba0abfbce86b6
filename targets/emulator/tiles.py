"""Run a kernel for the tensor cores on the emulator's memory, by Triton's interpreter.

The interpreter checks no address, holds bfloat16 as bits and lacks libdevice, so those parts are ours.
"""

from __future__ import annotations

import ctypes
import itertools
import linecache
from contextlib import ExitStack
from ctypes import POINTER, Structure, c_bool, c_char_p, c_int, c_longlong, c_uint, c_void_p
from functools import cache, partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import scipy.special
import triton.language as tl
from triton.runtime import interpreter

from autotune.ir.dtypes import itemsize, numpy_dtype
from autotune.ir.limits import SECTOR_BYTES
from autotune.ir.tile_operators import LIBRARY_FUNCTIONS
from autotune.targets.emulator.arrays import driver_library
from autotune.targets.plan import TileKernel
from autotune.targets.triton_compiler import type_name

_POINTER_BYTES, _PROBLEM_BYTES, _TF32_BITS = 8, 500, 0xFFFFE000


def _structure(**members: Any) -> Any:
    return type("Mirror", (Structure,), {"_fields_": list(members.items())})


# These mirror launch.h.
_Buffer = _structure(
    name=c_char_p,
    data=ctypes.c_size_t,
    written=ctypes.c_size_t,
    bytes=c_longlong,
    itemsize=c_longlong,
)
_Parameter = _structure(bytes=c_uint, pointee=c_uint)
_Kernel = _structure(run=c_void_p, count=c_int, parameters=POINTER(_Parameter))
_Counters = _structure(
    **dict.fromkeys(
        ("global_bytes", "used_bytes", "wide_bytes", "bank_conflicts", "barriers", "atomics"),
        c_longlong,
    )
)
_Request = _structure(
    kernel=c_void_p,
    arguments=POINTER(c_void_p),
    grid=c_uint * 3,
    block=c_uint * 3,
    shared_bytes=c_uint,
    buffers=POINTER(_Buffer),
    count=c_int,
    backwards=c_bool,
    counters=POINTER(_Counters),
    problem=c_void_p,
)
_Launcher = ctypes.CFUNCTYPE(c_bool, POINTER(_Request))
_kept: list[object] = []


class _Fault(Exception):
    """The kernel did what would be wrong on a card."""


@cache
def interpreted(kernel: TileKernel, ordinal: int) -> int:
    """A function that the emulator's driver can launch."""
    file = f"<{kernel.name} {hash(kernel.source)}>"
    linecache.cache[file] = len(kernel.source), None, kernel.source.splitlines(True), file
    exec(compile(kernel.source, file, "exec"), namespace := {"__name__": kernel.name})
    namespace |= _STAND_INS
    function = interpreter.InterpretedFunction(namespace[kernel.name].fn).rewrite()  # type: ignore[attr-defined]
    sizes = [
        (_POINTER_BYTES, itemsize(p[1:])) if p[0] == "*" else (itemsize(p), 0)
        for p in kernel.parameters
    ]
    parameters = (_Parameter * len(sizes))(*sizes)
    described, launcher = (
        _Kernel(None, len(sizes), parameters),
        _Launcher(partial(_launch, kernel, function)),
    )
    _kept.append((described, launcher))
    make = driver_library().emulator_interpreted
    make.restype = c_void_p
    return int(make(ctypes.byref(described), launcher, ordinal))


def _launch(kernel: TileKernel, function: Any, pointer: Any) -> bool:
    request, builder = pointer.contents, interpreter.interpreter_builder
    memory = _Memory(request)
    replaced: dict[str, Any] = {
        "create_masked_load": partial(memory.load, builder.create_masked_load),
        "create_masked_store": partial(memory.store, builder.create_masked_store),
        "create_atomic_rmw": partial(memory.update, builder.create_atomic_rmw),
        "cast_impl": _converted,
        "create_fp_to_fp": lambda value, kind, rounding: _converted(value, kind),
        "create_dot": _dot,
    }
    try:
        with ExitStack() as stack, np.errstate(all="ignore"):
            stack.enter_context(patch.multiple(builder, **replaced))
            stack.callback(interpreter._patch_lang(function).restore)
            arguments = [
                _argument(p, request.arguments[n]) for n, p in enumerate(kernel.parameters)
            ]
            builder.set_grid_dim(*request.grid)
            blocks = list(itertools.product(*map(range, request.grid)))
            for block in blocks[:: -1 if request.backwards else 1]:
                builder.set_grid_idx(*block)
                function(*arguments)
    # An exception cannot pass through the driver, so it becomes the launch's error.
    except BaseException as error:
        text = f"block {builder.grid_idx} {error}" if isinstance(error, _Fault) else repr(error)
        encoded = text.encode()[:_PROBLEM_BYTES] + b"\0"
        ctypes.memmove(request.problem, encoded, len(encoded))
    return memory.has_atomics


def _argument(parameter: str, address: int) -> Any:
    kind = tl.str_to_ty(type_name(parameter), None)
    dtype = np.dtype(interpreter._get_np_dtype(kind))
    data = np.frombuffer(ctypes.string_at(address, dtype.itemsize), dtype).copy()
    return tl.tensor(interpreter.TensorHandle(data, kind), kind)


class _Memory:
    def __init__(self, request: Any) -> None:
        self.request, self.has_atomics = request, False

    def _watch(self, pointers: Any, mask: Any, writes: bool) -> None:
        size = pointers.get_element_ty().primitive_bitwidth // 8
        addresses = np.unique(
            pointers.data[np.broadcast_to(mask.data, pointers.data.shape)]
        ).astype(np.int64)
        if not addresses.size:
            return
        for buffer in self.request.buffers[: self.request.count]:
            if buffer.data <= addresses[0] and addresses[-1] + size <= buffer.data + buffer.bytes:
                break
        else:
            raise _Fault(f"{'writes' if writes else 'reads'} out of bounds")
        written = np.ctypeslib.as_array(
            (ctypes.c_ubyte * buffer.bytes).from_address(buffer.written)
        )
        offsets = (addresses - buffer.data)[:, None] + np.arange(size)
        if writes:
            written[offsets] = 1
        elif not written[offsets].all():
            raise _Fault(f"reads an element of {buffer.name.decode()} that nothing wrote")
        if self.request.counters:
            self.request.counters.contents.global_bytes += SECTOR_BYTES * len(
                np.unique(addresses // SECTOR_BYTES)
            )
            self.request.counters.contents.used_bytes += offsets.size

    def load(self, plain: Any, pointers: Any, mask: Any, *rest: Any) -> Any:
        self._watch(pointers, mask, writes=False)
        return plain(pointers, mask, *rest)

    def store(self, plain: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        self._watch(pointers, mask, writes=True)
        return plain(pointers, value, mask, *rest)

    def update(
        self, plain: Any, operator: Any, pointers: Any, value: Any, mask: Any, *rest: Any
    ) -> Any:
        self._watch(pointers, mask, writes=False)
        self.has_atomics = True
        if self.request.counters:
            self.request.counters.contents.atomics += int(mask.data.sum())
        return plain(operator, pointers, value, mask, *rest)


def _numbers(handle: Any) -> Any:
    return (
        handle.data.view(numpy_dtype("bfloat16"))
        if handle.dtype.scalar == tl.bfloat16
        else handle.data
    )


def _converted(value: Any, kind: Any) -> Any:
    stored = interpreter._get_np_dtype(kind)
    wanted = numpy_dtype("bfloat16") if kind.scalar == tl.bfloat16 else stored
    return interpreter.TensorHandle(_numbers(value).astype(wanted).view(stored), kind.scalar)


def _dot(left: Any, right: Any, sums: Any, precision: Any, *_: Any) -> Any:
    a, b = (_numbers(operand).astype(np.float32) for operand in (left, right))
    if left.dtype.scalar == tl.float32 and precision.name == "TF32":
        a, b = ((x.view(np.uint32) & _TF32_BITS).view(np.float32) for x in (a, b))
    return interpreter.TensorHandle(a @ b + sums.data, sums.dtype.scalar)


def _on_tensors(function: Any, *tensors: Any) -> Any:
    """Apply a NumPy function. The result has the first tensor's dtype."""
    first = tensors[0]
    data = function(*(t.handle.data for t in tensors)).astype(first.handle.data.dtype)
    is_tile = any(t.type.is_block() for t in tensors)
    kind = tl.block_type(first.dtype, list(data.shape)) if is_tile else first.dtype
    return tl.tensor(interpreter.TensorHandle(data, first.dtype), kind)


_STAND_INS: dict[str, Any] = {
    "largest": lambda tile, axis: _on_tensors(partial(np.fmax.reduce, axis=axis), tile),
    "total_of": lambda tile, axis: _on_tensors(partial(np.sum, axis=axis), tile),
    "libdevice": SimpleNamespace(
        **{
            name: partial(_on_tensors, getattr(np, name, None) or getattr(scipy.special, name))
            for name in (*LIBRARY_FUNCTIONS, "pow")
        }
    ),
}
