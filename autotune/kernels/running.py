"""Run compiled code on the arguments of a call, and return what the function would."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import setitem
from typing import Any, NamedTuple

import numpy as np

from autotune.frontends.core.signature import (
    Fixed,
    Given,
    Listed,
    Made,
    Returned,
    ReturnShape,
    Trimmed,
    WithStores,
    returned_items,
)
from autotune.ir.dtypes import numpy_dtype
from autotune.ir.nodes import Storage
from autotune.kernels.source import Call
from autotune.targets.artifact import Artifact
from autotune.targets.executable import Executable
from autotune.targets.frames import shape_of
from autotune.targets.gpu.arrays import DeviceArray, Place
from autotune.targets.host_arrays import empty_tensor, exporter_for, host_view
from autotune.targets.tensors import is_tensor


class Choice(NamedTuple):
    """The code for a call, and the `reason` for it. Generic code takes its sizes at run time."""

    executable: Executable
    reason: str
    is_generic: bool
    schedule_text: Callable[[], str]


class Result(NamedTuple):
    """An array that a call returns. `dtype` is complex where compiled code sees pairs of floats."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    on_device: bool


def results_of(artifact: Artifact, call: Call) -> Iterator[Result]:
    paired = {item.name for item in returned_items(call.lifted.returns) if item.is_complex}
    for container in artifact.results:
        shape, dtype = shape_of(container, call.arguments.sizes), numpy_dtype(container.dtype)
        if container.name in paired:
            shape, dtype = shape[:-1], np.result_type(dtype, 1j)
        yield Result(container.name, shape, dtype, container.storage is Storage.DEVICE)


def run(executable: Executable, call: Call, place: Place | None = None) -> Any:
    arguments, written = call.arguments, executable.artifact.written
    arguments.check_access(written)
    if arguments.objects:
        outside = (watch.value for watch in call.lifted.watches)
        arguments.check_copies(written, isinstance(call.lifted.returns, WithStores), outside)
    model, tensors = arguments.foreign_model, {}

    def empty(result: Result) -> Any:
        if place and result.on_device:
            return place.empty(result.shape, result.dtype)
        if not is_tensor(model):
            return np.empty(result.shape, result.dtype)
        # A tensor that owns its memory can be resized, which one made of an array cannot.
        tensor = empty_tensor(result.shape, result.dtype)
        tensors[id(array := host_view(tensor))] = tensor
        return array

    def exported(value: Any) -> Any:
        if model is None or not isinstance(value, np.ndarray | np.generic):
            return value
        return tensors[id(value)] if id(value) in tensors else exporter_for(model)(value)

    with arguments.contiguous(written, executable.artifact.transferred) as arrays:
        made = {result.name: empty(result) for result in results_of(executable.artifact, call)}
        executable.run(arrays | made, arguments.sizes, place)
    for name, array in made.items():
        if isinstance(array, DeviceArray):
            made[name] = array.place.library.exported(array.owner)
    return returned(call.lifted.returns, made, arguments.originals | arguments.objects, exported)


def returned(
    shape: ReturnShape,
    made: dict[Any, Any],
    given: Mapping[str, Any],
    exported: Callable[[Any], Any] = lambda value: value,
) -> Any:
    """`exported` turns a new array or number of NumPy's into one of the caller's library."""

    def part(inner: ReturnShape) -> Any:
        if not isinstance(inner, Made | Listed | Trimmed):
            return returned(inner, made, given, exported)
        # What the function made once is one object, however often it is returned or stored.
        if id(inner) not in made:
            made[id(inner)] = returned(inner, made, given, exported)
        return made[id(inner)]

    match shape:
        case Returned(name, weak, scalar):
            if name not in made:
                return given[name]
            value = made[name] if not scalar else made[name].item() if weak else made[name][()]
            return value if weak else exported(value)
        case Fixed(value):
            return value
        case Given(name):
            return given[name]
        case Trimmed(array, extents, of_list):
            whole = returned(array, made, given)
            return exported(_trimmed(whole, tuple(map(part, extents)), of_list))
        case Listed():
            return _listed(shape, made, ())
        case Made(kind, keys, items):
            return _made(kind, keys, map(part, items))
        case WithStores(result, members, items):
            for member, (is_set, item) in zip(members, map(part, items), strict=True):
                if not is_set:
                    continue
                if member.is_appended_to:
                    given[member.name].extend(item)
                else:
                    (setitem if member.is_item else setattr)(given[member.owner], member.key, item)
            return part(result)
    return tuple([part(item) for item in shape])


def _trimmed(array: Any, shape: tuple[int, ...], of_list: bool) -> Any:
    if not isinstance(array, np.ndarray):
        return array[tuple(map(slice, shape))]
    if of_list and not shape[0]:
        return np.array([])
    used = array[tuple(map(slice, shape))]
    # A view would keep all the spare room alive.
    return used if 2 * used.size >= array.size and used.flags.c_contiguous else used.copy()


def _made(kind: Any, keys: Sequence[Any], items: Iterable[Any]) -> Any:
    if isinstance(kind, np.dtype):
        columns = [np.asarray(item.get() if hasattr(item, "get") else item) for item in items]
        records = np.zeros(columns[0].shape[: columns[0].ndim - kind[0].ndim], kind)
        for key, column in zip(keys, columns, strict=True):
            records[key] = column
        return records if records.ndim else records[()]
    if issubclass(kind, dict):
        return dict(zip(keys, items, strict=True))
    if issubclass(kind, tuple | list):
        return kind(items) if kind in (tuple, list) else tuple.__new__(kind, items)
    made = kind.__new__(kind)
    for key, item in zip(keys, items, strict=True):
        object.__setattr__(made, key, item)
    return made


def _listed(shape: Listed, made: Mapping[str, Any], at: tuple[int, ...]) -> list[Any]:
    """The list at these positions in the lists round it."""
    count = made[shape.length.name][at].item()

    def column(item: ReturnShape) -> list[Any]:
        if isinstance(item, Listed):
            return [_listed(item, made, (*at, n)) for n in range(count)]
        if isinstance(item, Made):
            return [_made(item.kind, (), row) for row in zip(*map(column, item.items), strict=True)]
        assert isinstance(item, Returned)
        rows = made[item.name][at][:count]
        return rows.tolist() if item.weak else list(rows.copy())

    return column(shape.item)
