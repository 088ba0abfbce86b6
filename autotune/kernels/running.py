"""Run compiled code on the arguments of a call, and return what the function would."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from autotune.frontends.core.signature import Fixed, Returned, ReturnShape, returned_items
from autotune.ir.nodes import Storage
from autotune.kernels.source import Call
from autotune.targets.artifact import Artifact
from autotune.targets.executable import Executable
from autotune.targets.frames import shape_of
from autotune.targets.gpu.arrays import DeviceArray, Place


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
        shape, dtype = shape_of(container, call.arguments.sizes), np.dtype(container.dtype)
        if container.name in paired:
            shape, dtype = shape[:-1], np.result_type(dtype, 1j)
        yield Result(container.name, shape, dtype, container.storage is Storage.DEVICE)


def run(executable: Executable, call: Call, place: Place | None = None) -> Any:
    arguments, written = call.arguments, executable.artifact.written
    arguments.check_access(written)
    with arguments.contiguous(written) as arrays:
        made = {
            name: (place if place and on_device else np).empty(shape, dtype)
            for name, shape, dtype, on_device in results_of(executable.artifact, call)
        }
        executable.run(arrays | made, arguments.sizes, place)
    for name, array in made.items():
        if isinstance(array, DeviceArray):
            made[name] = array.place.library.exported(array.owner)
    return returned(call.lifted.returns, made, arguments.originals)


def returned(shape: ReturnShape, made: Mapping[str, Any], given: Mapping[str, Any]) -> Any:
    if isinstance(shape, Returned):
        name, weak, scalar, _ = shape
        if name not in made:
            return given[name]
        return made[name] if not scalar else made[name].item() if weak else made[name][()]
    if isinstance(shape, Fixed):
        return shape.value
    return tuple([returned(item, made, given) for item in shape])
