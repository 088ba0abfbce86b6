"""Make the library calls that compiled code asks for, on views of its memory."""

from __future__ import annotations

import ctypes
import hashlib
import pickle
import threading
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property, partial
from importlib import import_module
from itertools import islice
from types import SimpleNamespace
from typing import Any

import numpy as np

from autotune.ir.dtypes import numpy_dtype
from autotune.ir.errors import KernelFault
from autotune.ir.immutable import node
from autotune.ir.libraries import Getter, LibraryFunction, Operand, function_named, leaves, prepared
from autotune.ir.nodes import LibraryCall
from autotune.targets.entry import LIBRARY_FAILED, LIBRARY_HOOK
from autotune.targets.machine import Target

# A generator's handle has a C function and its argument for each direct draw, or zeros.
# A RandomState draws normal numbers in pairs. After those four words, one says who has the spare
# number, and the next holds it. Then come the function for integers, and whether it is to use a mask.
_SPARE = 4
_NUMPY_HAS_SPARE, _NO_SPARE, _HAS_SPARE = range(3)
_MOST_GENERATORS = 256
_ALL_MEMORY: Any = ctypes.c_char * (1 << 56)
_DRAW = ctypes.CFUNCTYPE(ctypes.c_double)
_NUMBERS, _ADDRESSES = ctypes.POINTER(ctypes.c_longlong), ctypes.POINTER(ctypes.c_size_t)


@node
class CallSignature:
    """A library function, with the dtype and rank of each of its operands."""

    function: LibraryFunction
    reads: tuple[tuple[str, int], ...]
    writes: tuple[tuple[str, int], ...]
    values: tuple[str, ...]

    @cached_property
    def counts(self) -> tuple[int, int]:
        """How many addresses and how many numbers the hook gets."""
        kinds = self.reads + self.writes
        return len(kinds) + len(self.values), 2 + 2 * sum(rank for _, rank in kinds)

    @property
    def key(self) -> int:
        parts = self.function.digest, self.function.site.line, self.reads, self.writes, self.values
        return int(hashlib.sha256(repr(parts).encode()).hexdigest()[:15], 16)


def signature_of(call: LibraryCall) -> CallSignature:
    reads, writes = (tuple((x.dtype, len(x.args)) for x in xs) for xs in (call.reads, call.writes))
    return CallSignature(call.function, reads, writes, tuple(value.dtype for value in call.values))


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.error: BaseException | None = None
        # The generators of random numbers that are in use, by the addresses of their handles.
        self.generators: dict[int, Any] = {}
        self.calls: dict[int, tuple[object, _Call]] = {}


_thread = _ThreadState()
_known: dict[int, tuple[CallSignature, Target]] = {}
# A process that times candidates prints nothing, and its unseeded generators repeat themselves.
settings = SimpleNamespace(is_rehearsal=False)


def connect(library: ctypes.CDLL, calls: Iterable[CallSignature], target: Target) -> None:
    for call in calls:
        # The same call on a CPU needs no target, and must not hide a GPU's.
        if target.gpu or call.key not in _known:
            _known[call.key] = call, target
    ctypes.c_void_p.in_dll(library, LIBRARY_HOOK).value = ctypes.cast(_hook, ctypes.c_void_p).value


def failure() -> BaseException:
    """What the library call raised that has just failed on this thread."""
    error, _thread.error = _thread.error, None
    assert error
    return error


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_longlong, _ADDRESSES, _NUMBERS)  # type: ignore[untyped-decorator]
def _hook(key: int, addresses: Any, numbers: Any) -> int:
    signature, target = _known[key]
    try:
        if numbers[0] >= 0:
            from autotune.targets.gpu.library_calls import device_memory

            with (memory := device_memory(target, numbers[0], numbers[1])).in_use():
                _Call(signature, memory, addresses, numbers).run()
            return 0
        # In a loop, the operands are where they were the last time.
        places, extents = signature.counts
        where = addresses[:places], numbers[:extents]
        last = _thread.calls.get(key)
        if not last or last[0] != where:
            last = _thread.calls[key] = where, _Call(signature, HostMemory(), addresses, numbers)
        last[1].run()
    except Exception as error:
        site = signature.function.site
        _thread.error = KernelFault(f"{site}: {type(error).__name__}: {error}")
        _thread.error.__cause__ = error
    except BaseException as error:  # Ctrl-C cannot pass through C
        _thread.error = error
    else:
        return 0
    return LIBRARY_FAILED


class HostMemory:
    """Where a call's arrays are, and so which library works on them."""

    def array(self, address: int, shape: tuple[int, ...], dtype: str) -> Any:
        kind = numpy_dtype(dtype)
        return np.ndarray(shape, kind, _ALL_MEMORY.from_address(address or 1))

    def module(self, name: str) -> str:
        return name

    def in_use(self) -> AbstractContextManager[object]:
        return nullcontext()


class _Call:
    def __init__(
        self, signature: CallSignature, memory: HostMemory, addresses: Any, numbers: Any
    ) -> None:
        self.function, self.memory = signature.function, memory
        kinds = signature.reads + signature.writes
        count = sum(rank for _, rank in kinds)
        whole, used = iter(numbers[2 : 2 + count]), iter(numbers[2 + count : 2 + 2 * count])
        arrays = [
            memory.array(addresses[n], tuple(islice(whole, rank)), dtype)[
                (*map(slice, islice(used, rank)), ...)
            ]
            for n, (dtype, rank) in enumerate(kinds)
        ]
        values = [
            HostMemory().array(addresses[n], (), dtype)
            for n, dtype in enumerate(signature.values, len(kinds))
        ]
        split = len(signature.reads)
        self.operands = {"reads": arrays[:split], "writes": arrays[split:], "values": values}
        self.call = prepared(self.function.call, self.getter, self.find)
        self.results = [(place, self.array(place)) for place in self.function.results]
        self.takes_spare = (
            self.function.is_one_draw and self.function.call.name == "standard_normal"
        )

    def array(self, operand: Operand) -> Any:
        array = self.operands[operand.among][operand.position]
        return array.view(np.result_type(array.dtype, 1j))[..., 0] if operand.is_complex else array

    def getter(self, operand: Operand) -> Getter:
        array = self.array(operand)
        if operand.kind == "generator":
            return partial(_generator, array, array.ctypes.data)
        if operand.kind == "array":
            return lambda: array
        return array.item if operand.kind == "weak" else lambda: array[()]

    def find(self, module: str, name: str) -> Any:
        function = function_named(self.memory.module(module), name)
        if settings.is_rehearsal and name == "print":
            return lambda *_, **__: None
        if settings.is_rehearsal and module == "numpy.random":
            return lambda seed=None: function(seed or 0)
        return function

    def run(self) -> None:
        for (place, target), result in zip(self.results, leaves(self.call()), strict=True):
            if place.kind == "generator":
                _hold(result, target)
                continue
            result = result if hasattr(result, "dtype") else np.asarray(result)
            if place.is_ragged:
                target = target[: len(result)]
                self.operands["writes"][place.position + 1][...] = len(target)
            if (result.shape, result.dtype) != (target.shape, target.dtype):
                raise ValueError(
                    f"for these data `{self.function.call}` gives {result.dtype} of shape "
                    f"{result.shape}, not {target.dtype} of {target.shape}: call it outside the kernel"
                )
            target[...] = result
        if self.takes_spare:
            _take_spare(self.operands["reads"][0])


def _hold(generator: Any, handle: Any) -> None:
    """Fill in the handle, and keep alive all that it points to."""
    handle[:] = 0
    if isinstance(generator, np.random.Generator | np.random.RandomState):
        is_modern = isinstance(generator, np.random.Generator)
        bits = (generator.bit_generator if is_modern else generator._bit_generator).ctypes  # type: ignore[union-attr]
        draws: tuple[Any, Any] = (
            bits.next_double,
            _distributions().random_standard_normal if is_modern else None,
        )
        integers = ctypes.cast(_distributions().random_bounded_uint64_fill, ctypes.c_void_p).value
        handle[_SPARE + 2 :] = integers, not is_modern
        states = bits.state_address, bits.bit_generator.value
    else:
        draws, states = (_DRAW(generator.random), None), (0, 0)
    handle[0:4:2], handle[1:4:2] = (
        [ctypes.cast(f, ctypes.c_void_p).value or 0 for f in draws],
        states,
    )
    held = _thread.generators
    held.pop(handle.ctypes.data, None)
    held[handle.ctypes.data] = generator, draws
    if len(held) > _MOST_GENERATORS:
        del held[next(iter(held))]


def _generator(handle: Any, address: int) -> Any:
    """The generator of a handle, with all its state back."""
    generator = _thread.generators[address][0]
    if owner := handle.item(_SPARE):
        if owner == _HAS_SPARE:
            spare = {"has_gauss": 1, "gauss": handle[_SPARE + 1 :].view(float).item(0)}
            generator.set_state(generator.get_state(legacy=False) | spare)
        handle[_SPARE] = _NUMPY_HAS_SPARE
    return generator


def _take_spare(handle: Any) -> None:
    """Let compiled code make a RandomState's further normal draws, until Python next uses it."""
    generator = _thread.generators[handle.ctypes.data][0]
    state = generator.get_state(legacy=False)
    handle[_SPARE] = _HAS_SPARE if state["has_gauss"] else _NO_SPARE
    handle[_SPARE + 1 :].view(float)[0] = state["gauss"]
    generator.set_state(state | {"has_gauss": 0, "gauss": 0.0})


@cache
def _distributions() -> ctypes.CDLL:
    """NumPy exports the C functions of a Generator's distributions, for CFFI."""
    return ctypes.CDLL(import_module("numpy.random._generator").__file__)


def global_generator(module: str) -> Any:
    """The one behind the functions of `numpy.random` or of `random`."""
    generator = import_module(module).random.__self__
    return type(generator)(0) if settings.is_rehearsal else generator


def load_generator(state: Any) -> Any:
    """A call has a generator's state as an array, which tuning copies and compares like any other."""
    return pickle.loads(state.tobytes())


def store_generator(generator: Any, state: Any) -> None:
    data = pickle.dumps(generator)
    state[:] = np.frombuffer(data.ljust(len(state), b"\0"), np.uint8)


def release(generator: Any) -> None:
    """Being passed to Python has given the generator back what compiled code kept of its state."""
