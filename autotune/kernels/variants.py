"""From a call and a schedule to code that runs, and running it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.frontends.signature import Fixed, Returned, ReturnShape
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.nodes import Program
from autotune.kernels.source import Call
from autotune.results.location import Location, may_exist
from autotune.results.records import Record
from autotune.search_spaces.space import Space
from autotune.targets.artifact import generate
from autotune.targets.cupy_device import cupy_module
from autotune.targets.device_arrays import callers_stream
from autotune.targets.executable import Executable, compile_artifact
from autotune.targets.machine import Target
from autotune.transformations import Schedule


def is_legal(schedule: Schedule, program: Program, target: Target) -> bool:
    with suppress(IllegalScheduleError):
        schedule.apply(program, target.gpu)
        return True
    return False


def default_schedule(program: Program, target: Target) -> Schedule:
    schedule = Space(program, target.cpu, target.gpu).default()
    return schedule if is_legal(schedule, program, target) else Schedule()


def stored_records(call: Call, target: Target, db: Location) -> Iterator[Record]:
    """The stored schedules that are legal for this call, those of the nearest sizes first."""
    if not may_exist(db):
        return
    from autotune.results.database import Database  # SQLAlchemy is slow to import

    for record in Database(db).records(call.key(target), list(call.sizes)):
        # That nothing beat the plain loops at one size says nothing about another.
        if (record.exact or record.schedule.steps) and is_legal(
            record.schedule, call.program, target
        ):
            yield record


def compile_schedule(program: Program, schedule: Schedule, target: Target) -> Executable:
    return Executable(compile_artifact(generate(schedule.apply(program, target.gpu), target)))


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
