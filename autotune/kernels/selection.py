"""Which schedule a call gets, and whether its code is for those sizes alone."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from autotune.ir.errors import DatabaseError, IllegalScheduleError, UsageError
from autotune.kernels.families import Family, typical
from autotune.kernels.running import Choice
from autotune.kernels.source import Call
from autotune.kernels.variants import candidates, compile_schedule, default_schedule
from autotune.results.location import Location, is_chosen, locate_database, may_exist
from autotune.results.records import Record, sizes_text
from autotune.targets.executable import Executable
from autotune.targets.machine import Target
from autotune.transformations import Schedule

# Untuned sizes beyond this many share code that takes its sizes at run time.
_MOST_SPECIALISED = 3


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=2)


class Selector:
    def __init__(self, db: Location) -> None:
        self._db = db
        self._families: dict[object, Family] = {}
        self._rows: dict[object, object] = {}
        self._specialised = 0

    def choose(self, call: Call, target: Target) -> Choice:
        passed_over = 0
        try:
            for record in self._records(call, target):
                is_tuned = record.origin != "similar" and record.sizes == call.sizes
                with suppress(IllegalScheduleError):
                    found = self._code(call, target, record.schedule, is_tuned)
                    return _choice(call, *found, provenance(record, target))
                passed_over += 1
            why = f"{passed_over} stored schedules do not suit these sizes" * bool(passed_over)
            why = why or f"nothing is stored for this kernel on {target.device or target.name}"
            if not may_exist(self._db):
                why = f"there is no database at {locate_database(self._db)}"
                if is_chosen(self._db):
                    _warn_once(f"kernels run their default schedules, since {why}")
        except DatabaseError as error:
            why = str(error)
            warnings.warn(f"`{call.program.name}` runs its default schedule: {why}", stacklevel=5)
        return _choice(call, *self._code(call, target, None, False), f"the default, since {why}")

    def _records(self, call: Call, target: Target) -> Iterator[Record]:
        try:
            yield from candidates(call, target, self._db, self._rows)
        except UsageError as error:
            raise DatabaseError(str(error)) from None

    def _code(
        self, call: Call, target: Target, schedule: Schedule | None, is_tuned: bool
    ) -> tuple[Schedule, Executable, bool]:
        """The last item is whether the code takes its sizes at run time."""
        if not is_tuned and not call.lifted.program.template:
            key = call.lifted.program, target, schedule or tuple(map(typical, call.sizes.values()))
            if key not in self._families:
                self._families[key] = Family(call, target, schedule)
            family, is_crowded = self._families[key], self._specialised >= _MOST_SPECIALISED
            if found := family.find(call) or (family.extend(call) if is_crowded else None):
                return *found, True
            if is_crowded and schedule and family.refuses(call):
                raise IllegalScheduleError("it would need a binary for each size")
        schedule = schedule or default_schedule(call.program, target)
        executable = compile_schedule(call.program, schedule, target)
        self._specialised += not is_tuned
        return schedule, executable, False


def _choice(
    call: Call, schedule: Schedule, executable: Executable, is_generic: bool, reason: str
) -> Choice:
    # A choice is remembered, and the call would keep the user's arrays alive.
    program = call.lifted.program
    return Choice(executable, reason, is_generic, lambda: str(schedule.in_terms_of(program)))


def provenance(record: Record, target: Target) -> str:
    kernel = "a kernel with the same loops" if record.origin == "similar" else "this kernel"
    device = f" on {record.device}, the nearest thread count" * (record.device != target.device)
    how = "pinned" if record.pinned else "tuned"
    return f"the {record.origin} record, {how} for {kernel} at {sizes_text(record.sizes)}{device}"
