"""Choose a schedule for a call, compile the scheduled program, and run it."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from autotune.frontends.core.signature import Fixed, Returned, ReturnShape, returned_items
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.nodes import Program, Storage
from autotune.kernels.source import Call
from autotune.results.location import Location, may_exist
from autotune.results.records import Record
from autotune.search_spaces.space import Space
from autotune.targets.artifact import Artifact, generate
from autotune.targets.cache import cached
from autotune.targets.executable import Executable, compile_artifact
from autotune.targets.frames import shape_of
from autotune.targets.gpu.arrays import DeviceArray, Place
from autotune.targets.machine import Target
from autotune.transformations import Schedule

_LAYERS = ("ir", "transformations", "search_spaces", "targets")
_MOST_TRIED = 8


@cache
def _release() -> tuple[tuple[str, int, int], ...]:
    """A cache key that changes with any of our files that affects the generated code."""
    layers = (Path(str(sys.modules[f"autotune.{name}"].__file__)).parent for name in _LAYERS)
    files = (
        file for layer in layers for kind in ("*.py", "*.h") for file in sorted(layer.rglob(kind))
    )
    states = ((file.name, file.stat()) for file in files)
    return tuple((name, state.st_size, state.st_mtime_ns) for name, state in states)


@lru_cache(maxsize=256)
def artifact_for(program: Program, schedule: Schedule, target: Target) -> Artifact:
    """Apply a schedule and generate code. This is slow, so the result is cached on disk."""

    def make() -> Artifact:
        return generate(schedule.replay(program), target)

    if not all(step.is_built_in() for step in schedule.steps):
        return make()
    inputs = program, schedule, target, _release()
    artifact: Artifact = pickle.loads(
        cached(".artifact", inputs, lambda: pickle.dumps(make())).content
    )
    return artifact


def is_legal(schedule: Schedule, program: Program, target: Target) -> bool:
    with suppress(IllegalScheduleError):
        artifact_for(program, schedule, target)
        return True
    return False


def default_schedule(program: Program, target: Target) -> Schedule:
    def make() -> bytes:
        with suppress(IllegalScheduleError):
            schedule = Space(program, target.cpu, target.gpu).default()
            artifact_for(program, schedule, target)
            return schedule.to_json().encode()
        return Schedule().to_json().encode()

    return Schedule.from_json(cached(".json", (program, target, _release()), make).content)


def stored_record(call: Call, target: Target, db: Location) -> Record | None:
    """The closest match among the stored schedules that are legal for this call."""
    if not may_exist(db):
        return None
    from autotune.results.database import Database  # SQLAlchemy is slow to import
    from autotune.results.lookup import records

    for record in islice(records(Database(db), call.key(target), list(call.sizes)), _MOST_TRIED):
        # An empty schedule only says that nothing beat the baseline at the size that was tuned.
        if (record.exact or record.schedule.steps) and is_legal(
            record.schedule, call.program, target
        ):
            return record
    return None


def compile_schedule(program: Program, schedule: Schedule, target: Target) -> Executable:
    return Executable(compile_artifact(artifact_for(program, schedule, target)))


def for_any_size(program: Program) -> Program:
    return replace(program, sizes=())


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
