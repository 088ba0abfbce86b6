"""From a call and a schedule to code that runs, and running it."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from autotune.frontends.signature import Fixed, Returned, ReturnShape
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.nodes import Program
from autotune.kernels.source import Call
from autotune.results.location import Location, may_exist
from autotune.results.records import Record
from autotune.search_spaces.space import Space
from autotune.targets.artifact import Artifact, generate
from autotune.targets.cache import cached
from autotune.targets.cupy_device import cupy_module
from autotune.targets.device_arrays import callers_stream
from autotune.targets.executable import Executable, compile_artifact
from autotune.targets.machine import Target
from autotune.transformations import Schedule

_LAYERS = ("ir", "transformations", "search_spaces", "targets")
_MOST_TRIED = 8


@cache
def _release() -> tuple[tuple[str, int, int], ...]:
    """Changes with any file that has a say in the generated code."""
    layers = (Path(str(sys.modules[f"autotune.{name}"].__file__)).parent for name in _LAYERS)
    states = ((file.name, file.stat()) for layer in layers for file in sorted(layer.rglob("*.py")))
    return tuple((name, state.st_size, state.st_mtime_ns) for name, state in states)


@lru_cache(maxsize=256)
def artifact_for(program: Program, schedule: Schedule, target: Target) -> Artifact:
    """Proving and generating take longer than a new process should wait, so the result is kept."""

    def make() -> Artifact:
        return generate(schedule.apply(program, target.gpu), target)

    if not all(type(step).__module__.startswith("autotune.") for step in schedule.steps):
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


def stored_records(call: Call, target: Target, db: Location) -> Iterator[Record]:
    """The stored schedules that are legal for this call, the most fitting first."""
    if not may_exist(db):
        return
    from autotune.results.database import Database  # SQLAlchemy is slow to import
    from autotune.results.lookup import records

    for record in islice(records(Database(db), call.key(target), list(call.sizes)), _MOST_TRIED):
        # That nothing beat the plain loops at one size says nothing about another.
        if (record.exact or record.schedule.steps) and is_legal(
            record.schedule, call.program, target
        ):
            yield record


def compile_schedule(program: Program, schedule: Schedule, target: Target) -> Executable:
    return Executable(compile_artifact(artifact_for(program, schedule, target)))


def for_any_size(program: Program) -> Program:
    return replace(program, sizes=())


def run(executable: Executable, call: Call) -> Any:
    arguments, written = call.arguments, executable.artifact.written
    arguments.check_access(written)
    with callers_stream(arguments.originals.values()), arguments.contiguous(written) as arrays:
        made = executable.temporaries(arrays, arguments.sizes)
        executable.run(arrays | made, arguments.sizes)
    return returned(call.lifted.returns, made, arguments.originals, arguments.on_device)


def returned(
    shape: ReturnShape, made: Mapping[str, Any], given: Mapping[str, Any], on_device: bool
) -> Any:
    match shape:
        case Fixed(value):
            return value
        case Returned(name, weak, scalar, is_complex) if name in made:
            array = made[name]
            if is_complex:
                array = array.view(np.result_type(array, 1j))[..., 0]
            if scalar:
                return array.item() if weak else array[()]
            return cupy_module().asarray(array) if on_device else array
        case Returned(name):
            return given[name]
    return tuple(returned(item, made, given, on_device) for item in shape)
