"""Choose a schedule for a call, and compile the scheduled program."""

from __future__ import annotations

import pickle
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from autotune.ir.errors import IllegalScheduleError
from autotune.ir.kernel_verifier import TRITON_ADVICE
from autotune.ir.nodes import Program
from autotune.kernels.running import run as run
from autotune.kernels.source import Call
from autotune.results.location import Location, may_exist, revision
from autotune.results.records import Record
from autotune.search_spaces.space import Space
from autotune.targets.artifact import Artifact, generate
from autotune.targets.cache import cached
from autotune.targets.executable import Executable, compile_artifact
from autotune.targets.machine import Target
from autotune.transformations import Schedule

_LAYERS = ("ir", "transformations", "search_spaces", "targets")
_MOST_TRIED = 8


@cache
def release() -> tuple[tuple[str, int, int], ...]:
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

    if program.template or not all(step.is_built_in() for step in schedule.steps):
        return make()
    inputs = program, schedule, target, release()
    artifact: Artifact = pickle.loads(
        cached(".artifact", inputs, lambda: pickle.dumps(make())).content
    )
    return artifact


def is_legal(schedule: Schedule, program: Program, target: Target) -> bool:
    with suppress(IllegalScheduleError):
        artifact_for(program, schedule, target)
        return True
    return False


def mention_triton(space: Space) -> None:
    if space.misses_tensor_cores:
        warnings.warn(
            f"`{space.program.name}` runs on the GPU's ordinary cores. Its products could use the "
            f"tensor cores, whose peak is several times higher, but {TRITON_ADVICE}.",
            RuntimeWarning,
            stacklevel=2,
        )


def default_schedule(program: Program, target: Target) -> Schedule:
    space = Space(program, target.cpu, target.gpu)
    if program.template:
        return space.default()
    mention_triton(space)

    def make() -> bytes:
        with suppress(IllegalScheduleError):
            schedule = space.default()
            artifact_for(program, schedule, target)
            return schedule.to_json().encode()
        return Schedule().to_json().encode()

    return Schedule.from_json(cached(".json", (program, target, release()), make).content)


def candidates(
    call: Call, target: Target, db: Location, remembered: dict[Any, Any]
) -> Iterator[Record]:
    """The closest matches among the stored schedules. Rows are `remembered` until the database changes."""
    if not may_exist(db):
        return
    from autotune.results.database import Database  # SQLAlchemy is slow to import
    from autotune.results.lookup import records, rows_for

    key, state = call.key(target), revision(db)
    kernel = replace(key, sizes=())
    if remembered.get(kernel, [None])[0] != state:
        database = Database(db)
        remembered[kernel] = state, database, rows_for(database, key)
    _, database, rows = remembered[kernel]
    for record in islice(records(database, key, list(call.sizes), rows), _MOST_TRIED):
        # An empty schedule only says that nothing beat the baseline at the size that was tuned.
        is_of_use = record.exact or record.schedule.steps
        # Nothing can prove that knobs suit another hand-written source.
        if is_of_use and not (record.origin == "similar" and call.lifted.program.template):
            yield record


def stored_record(call: Call, target: Target, db: Location) -> Record | None:
    """The closest match among the stored schedules that are legal for this call."""
    program = call.program  # a fault of the call must not pass for one of the database
    legal = (r for r in candidates(call, target, db, {}) if is_legal(r.schedule, program, target))
    return next(legal, None)


def compile_schedule(program: Program, schedule: Schedule, target: Target) -> Executable:
    return Executable(compile_artifact(artifact_for(program, schedule, target)))


def for_any_size(program: Program) -> Program:
    return replace(program, sizes=())


def fallbacks(schedule: Schedule | None, program: Program, target: Target) -> Iterator[Schedule]:
    """What to try in turn for code that takes its sizes at run time. The last relies on none."""
    yield from [schedule] if schedule else []
    yield default_schedule(program, target)
    yield default_schedule(for_any_size(program), target)
