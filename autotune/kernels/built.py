"""One build of a kernel: a callable with a fixed schedule and target."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

from autotune.ir.errors import UsageError
from autotune.ir.nodes import Program
from autotune.kernels.forks import without_forks
from autotune.kernels.running import run
from autotune.kernels.shortcuts import MISSED, Shortcuts
from autotune.kernels.source import Call, Source
from autotune.kernels.variants import compile_schedule
from autotune.targets.assembly import assembly_of
from autotune.targets.emulator.counters import Counters, counted_so_far
from autotune.targets.executable import Executable
from autotune.targets.gpu.arrays import Place
from autotune.targets.gpu_compilers import Resources
from autotune.targets.machine import Target, host
from autotune.targets.plan import CopyRecord
from autotune.transformations import Schedule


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
        self._artifact = first.artifact
        self._counters: Counters | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Loaded code cannot travel, so the receiver compiles the schedule for its own processor."""
        return vars(self) | {"_executables": {}, "_shortcuts": None, "_latest": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _shortcuts=Shortcuts())
        self.target = replace(self.target, cpu=host().cpu) if self.target.gpu else host()

    @property
    def transfers(self) -> list[CopyRecord]:
        """The copies between host and device that the last call made."""
        if self._latest:
            return self._latest[0].transfers(self._latest[1])
        shortcut = self._shortcuts.latest
        return shortcut.executable.transfers(shortcut.place) if shortcut else []

    @cached_property
    def assembly(self) -> str:
        """The machine code of the GPU kernels, as text."""
        return assembly_of(self._artifact)

    @property
    def counters(self) -> Counters:
        """What the GPU kernels did in the last call, which must have been emulated."""
        if self._counters is None:
            raise UsageError("`counters` needs a build with emulate=True that has been called")
        return self._counters

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if not self.target.emulated:
            return self._run(args, keywords)
        before = counted_so_far()
        try:
            return self._run(args, keywords)
        finally:
            self._counters = counted_so_far() - before

    def _run(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        self._latest = None
        if not keywords and (
            (result := self._shortcuts.run(args)) is not MISSED
            or (result := self._shortcuts.search(args)) is not MISSED
        ):
            return result
        with without_forks():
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
