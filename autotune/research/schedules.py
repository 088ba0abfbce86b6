"""Measure given schedules: to pin one, or to learn what each step of one is worth."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd

from autotune.ir.errors import AutotuneError, IllegalScheduleError, UsageError
from autotune.ir.nodes import Program
from autotune.ir.order import stamped
from autotune.kernels.api import Function, aim
from autotune.kernels.kernel import Kernel
from autotune.kernels.source import Call
from autotune.kernels.variants import default_schedule, stored_record
from autotune.measure.pools import local_pool
from autotune.measure.workload import Measurement
from autotune.results.database import Database
from autotune.results.location import Location
from autotune.results.lookup import records
from autotune.results.records import Record
from autotune.results.studies import Study
from autotune.search.candidates import built, described
from autotune.search.references import load_unhurried
from autotune.search.workloads import binary_of
from autotune.search_spaces.space import Space
from autotune.targets.machine import Target
from autotune.transformations import Schedule
from autotune.transformations.schedule import applied

_SECONDS_EACH = 0.3


def _timed(
    call: Call, target: Target, schedules: Sequence[Schedule]
) -> tuple[float, list[Measurement]]:
    """The baseline's seconds, and each schedule checked and timed by turns."""
    call = call.as_timed(None, target)
    space = Space(call.program, target.cpu, target.gpu)
    baseline, *binaries = (binary_of(built(space, target, s)) for s in (Schedule(), *schedules))
    place = call.place(target)
    with local_pool(target, place.ordinal if place else None) as pool:
        seconds = load_unhurried(call, baseline, pool)
        return seconds, pool.timer.retime(
            binaries, _SECONDS_EACH * len(binaries), 100 * seconds + 20
        )


def pin(
    k: Function,
    args: Sequence[Any],
    schedule: Schedule | None = None,
    *,
    target: str | None = None,
    db: Location = None,
    emulate: bool = False,
    objective: str | None = None,
) -> Record:
    """Check and time a schedule, by default the one now in use, and make it the one that calls run."""
    made, call, machine = aim(k, args, target, emulate=emulate, objective=objective)
    database = Database(db or made.db)
    if not isinstance(schedule, Schedule | None):
        raise UsageError("`schedule` must be a Schedule: see Schedule.from_json")
    schedule = schedule or _in_use(call, machine, db or made.db)
    baseline_seconds, (result,) = _timed(call, machine, [schedule])
    if result.seconds is None:
        raise AutotuneError(
            f"the schedule is not pinned, since it is {result.status}: {result.reason}"
        )
    details = described(Space(call.program, machine.cpu), machine, schedule) | {
        "samples": result.samples
    }
    study = Study(database, call.key(machine), call.program.name, list(call.sizes))
    study.set_best(schedule, {}, result.seconds, baseline_seconds, details, pin=True)
    Kernel.generation += 1
    return next(records(database, study.key, list(call.sizes)))


def unpin(
    k: Function,
    args: Sequence[Any],
    *,
    target: str | None = None,
    db: Location = None,
    emulate: bool = False,
    objective: str | None = None,
) -> None:
    """Let the next tuning replace a pinned schedule."""
    made, call, machine = aim(k, args, target, emulate=emulate, objective=objective)
    record = stored_record(call, machine, db or made.db)
    if not (record and record.exact and record.pinned):
        objective = f" and the objective {call.key(machine).objective}" * bool(machine.gpu)
        raise UsageError(
            f"no schedule of `{call.program.name}` is pinned for these sizes{objective}"
        )
    key = replace(call.key(machine), experiment=record.experiment)
    Study(Database(db or made.db), key, call.program.name, list(call.sizes)).unpin()


def _in_use(call: Call, target: Target, db: Location) -> Schedule:
    record = stored_record(call, target, db)
    return (
        record.schedule.in_terms_of(call.program)
        if record
        else default_schedule(call.program, target)
    )


def _without(schedule: Schedule, position: int, program: Program, target: Target) -> Schedule:
    """The schedule without one step, and without the later ones that need it."""
    kept, state = [], stamped(program)
    for step in schedule.steps[:position] + schedule.steps[position + 1 :]:
        with suppress(IllegalScheduleError):
            state = applied(step, state)
            kept.append(step)
    while True:
        with suppress(IllegalScheduleError):
            (shorter := replace(schedule, steps=tuple(kept))).apply(program, target.gpu)
            return shorter
        kept.pop()


def ablate(
    k: Function,
    args: Sequence[Any],
    schedule: Schedule | None = None,
    *,
    target: str | None = None,
    db: Location = None,
    emulate: bool = False,
    objective: str | None = None,
) -> pd.DataFrame:
    """For each step of a schedule, by default the one in use, the `slowdown` without it."""
    made, call, machine = aim(k, args, target, emulate=emulate, objective=objective)
    whole = (schedule or _in_use(call, machine, db or made.db)).in_terms_of(call.program)
    shorter = [_without(whole, n, call.program, machine) for n in range(len(whole.steps))]
    _, (full, *results) = _timed(call, machine, [whole, *shorter])
    rows = [
        (str(step), len(whole.steps) - len(rest.steps) - 1, result.status.value, result.seconds)
        for step, rest, result in zip(whole.steps, shorter, results, strict=True)
    ]
    table = pd.DataFrame(rows, columns=["step", "also_dropped", "status", "seconds"]).astype(
        {"seconds": "float64"}
    )
    return table.assign(slowdown=table["seconds"] / (full.seconds or float("nan")))
