"""The two callables that users hold: a kernel, and one build of it."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar

from autotune.ir.errors import DatabaseError, IllegalScheduleError, UsageError
from autotune.ir.nodes import Program
from autotune.kernels.shortcuts import MISSED, Shortcuts
from autotune.kernels.source import Call, PythonSource, Source
from autotune.kernels.variants import (
    compile_schedule,
    default_schedule,
    for_any_size,
    run,
    stored_record,
)
from autotune.results.location import Location
from autotune.results.records import Record
from autotune.targets.executable import Executable
from autotune.targets.gpu.arrays import Place
from autotune.targets.gpu_compilers import Resources
from autotune.targets.machine import Target, target_name
from autotune.targets.plan import CopyRecord
from autotune.transformations import Schedule

# Untuned sizes beyond this many share code that takes its sizes at run time.
_MOST_SPECIALISED = 3
_MOST_REMEMBERED = 1024


class Kernel:
    """Runs the best stored schedule for its arguments, else the default. It never searches."""

    # Counts the tunings in this process, each of which may have stored a better schedule.
    generation: ClassVar[int] = 0

    def __init__(
        self,
        function: Callable[..., Any] | Source,
        target: str = "auto",
        db: Location = None,
        strict_fp: bool = False,
    ) -> None:
        if isinstance(function, Source):
            self.definition, self.__signature__ = function, function.signature
            self.__name__ = self.__qualname__ = function.name
        else:
            self.definition = PythonSource(function, strict_fp)
            functools.update_wrapper(self, function)
            self.python_function = function
        self.target = target_name(target)
        self.db = db
        self._generation = Kernel.generation
        self._by_size: dict[object, Executable] = {}
        self._shortcuts = Shortcuts()
        self._generic: dict[tuple[Program, Schedule, Target], Executable] = {}

    def __reduce__(self) -> str:
        return self.__qualname__

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if self._generation != Kernel.generation or len(self._by_size) > _MOST_REMEMBERED:
            self._generation, self._by_size, self._shortcuts = Kernel.generation, {}, Shortcuts()
        if not keywords and (
            (result := self._shortcuts.run(args)) is not MISSED
            or (result := self._shortcuts.search(args)) is not MISSED
        ):
            return result
        call = self.definition.bind(args, keywords)
        target = call.target(self.target)
        place = call.place(target)
        key = call.lifted.program, tuple(call.sizes.values()), target
        executable = self._by_size.get(key)
        if executable is None or not call.meets(executable.artifact.assumptions):
            executable = self._by_size[key] = self._compile(call, target)
        result = run(executable, call, place)
        if not keywords:
            self._shortcuts.learn(executable, call, place, args, self.definition.signature)
        return result

    def _compile(self, call: Call, target: Target) -> Executable:
        record = self._record(call, target)
        schedule = record.schedule if record else default_schedule(call.program, target)
        if len(self._by_size) >= _MOST_SPECIALISED and not (record and record.exact):
            generic = for_any_size(call.program), schedule, target
            with suppress(IllegalScheduleError):  # then the schedule needs to know the sizes
                if generic not in self._generic:
                    self._generic[generic] = compile_schedule(*generic)
                return self._generic[generic]
        return compile_schedule(call.program, schedule, target)

    def _record(self, call: Call, target: Target) -> Record | None:
        program = call.program  # a fault of the call must not pass for one of the database
        try:
            return stored_record(call, target, self.db)
        except (DatabaseError, UsageError) as error:
            warnings.warn(f"`{program.name}` runs its default schedule: {error}", stacklevel=4)
            return None


class Built:
    """One schedule on one target. For other sizes it is proven again, and refused if need be."""

    def __init__(self, definition: Source, call: Call, target: Target, schedule: Schedule) -> None:
        self.definition = definition
        self.target = target
        self.schedule = schedule
        self._executables: dict[Program, Executable] = {}
        self._shortcuts = Shortcuts()
        first = self._executable(call)
        # What the last call ran, unless it took a shortcut.
        self._latest: tuple[Executable, Place | None] | None = None
        self.source = first.artifact.source
        self.host_source = first.artifact.host_source
        self.resources: Resources = first.binary.resources

    @property
    def transfers(self) -> list[CopyRecord]:
        """The copies between host and device that the last call made."""
        if self._latest:
            return self._latest[0].transfers(self._latest[1])
        shortcut = self._shortcuts.latest
        return shortcut.executable.transfers(shortcut.place) if shortcut else []

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        self._latest = None
        if not keywords and (
            (result := self._shortcuts.run(args)) is not MISSED
            or (result := self._shortcuts.search(args)) is not MISSED
        ):
            return result
        call = self.definition.bind(args, keywords)
        call.require_usable(self.target)
        executable = self._executable(call)
        place = call.place(self.target)
        if place and not self.target.emulated and place.device.target.gpu != self.target.gpu:
            raise UsageError(
                f"this was built for a {self.target.device}, and {place} is a "
                f"{place.device.target.device}: build it for that one too"
            )
        self._latest = executable, place
        result = run(executable, call, place)
        if not keywords:
            self._shortcuts.learn(executable, call, place, args, self.definition.signature)
        return result

    def _executable(self, call: Call) -> Executable:
        if call.program not in self._executables:
            self._executables[call.program] = compile_schedule(
                call.program, self.schedule, self.target
            )
        return self._executables[call.program]
