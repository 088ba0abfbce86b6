"""Code that takes its sizes at run time, shared by all calls whose sizes are of one magnitude."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import Expr, Sym, op, symbols
from autotune.ir.nodes import Program
from autotune.ir.simplify import evaluate
from autotune.kernels.source import Call
from autotune.kernels.variants import artifact_for, fallbacks, release
from autotune.targets.artifact import Artifact
from autotune.targets.cache import cached, stored
from autotune.targets.executable import Executable, compile_artifact
from autotune.targets.machine import Target
from autotune.transformations import Schedule

# One family needs another binary only for sizes that break what the earlier ones assume.
_MOST_MEMBERS, _MOST_WITH_FIXED_ROWS = 8, 4
_LARGEST_TYPICAL = 1 << 22


def typical(size: int) -> int:
    """The size that stands for all from one power of 16 to the next."""
    return 8 if size < 16 else min(4 << (size.bit_length() - 1) // 4 * 4, _LARGEST_TYPICAL)


def row_lengths(call: Call, target: Target) -> dict[str, int]:
    """The sizes that decide whether a GPU's accesses are aligned. A service seldom varies them."""
    matrices = (c for c in call.program.arguments if len(c.shape) > 1 and target.gpu)
    names = {name for c in matrices for name in symbols(c.shape[-1])}
    return {name: size for name, size in call.sizes.items() if name in names}


def generic_artifact(
    program: Program,
    schedule: Schedule | None,
    target: Target,
    fixed: Mapping[str, int] | None = None,
) -> tuple[Schedule, Artifact] | None:
    """Code for any sizes but the `fixed` ones. None if the schedule needs more of them.

    Without a schedule, it is the default.
    """
    sizes = tuple((fixed or {}).items())
    for chosen in [schedule] if schedule else fallbacks(None, program, target):
        with suppress(IllegalScheduleError):
            artifact = artifact_for(replace(program, sizes=sizes), chosen, target)
            pins = (op("eq", Sym(name), size) for name, size in sizes)
            return chosen, replace(artifact, assumptions=(*artifact.assumptions, *pins))
    return None


class Family:
    """The binaries of one lifted program, under one schedule or under the default for some sizes.

    Its members are listed in the cache, so that a later process needs no others, in whatever order
    it meets the sizes.
    """

    def __init__(self, call: Call, target: Target, schedule: Schedule | None) -> None:
        self._target, self._schedule = target, schedule
        self._sizes = {} if schedule else {n: typical(size) for n, size in call.sizes.items()}
        self._inputs = call.lifted.program, schedule or self._sizes, target, release()
        # A user's step may be edited at any time.
        self._is_cached = not schedule or all(step.is_built_in() for step in schedule.steps)
        self._members: list[tuple[Schedule, Artifact]] = list(self._stored())
        self._loaded: dict[int, Executable] = {}
        self._refused: list[tuple[Expr, ...]] = []

    def _stored(self) -> Iterator[tuple[Schedule, Artifact]]:
        for number in range(_MOST_MEMBERS * self._is_cached):
            if not (file := stored(".member", (self._inputs, number))):
                return
            yield pickle.loads(file.content)

    def find(self, call: Call) -> tuple[Schedule, Executable] | None:
        for number, (schedule, artifact) in enumerate(self._members):
            if call.meets(artifact.assumptions):
                if number not in self._loaded:
                    self._loaded[number] = Executable(compile_artifact(artifact))
                return schedule, self._loaded[number]
        return None

    def refuses(self, call: Call) -> bool:
        """Whether the schedule is known to need the sizes of such a call."""
        return any(map(call.meets, self._refused))

    def extend(self, call: Call) -> tuple[Schedule, Executable] | None:
        if len(self._members) >= _MOST_MEMBERS or self.refuses(call):
            return None
        fixed = (
            row_lengths(call, self._target) if len(self._members) < _MOST_WITH_FIXED_ROWS else {}
        )
        program, sizes = call.program, call.arguments.sizes | self._sizes | fixed
        if all(evaluate(assumption, sizes) for assumption in program.assumptions):
            program = replace(program, sizes=tuple((name, sizes[name]) for name in call.sizes))
        if not (member := generic_artifact(program, self._schedule, self._target, fixed)):
            self._refused.append(program.assumptions)
            return None
        if self._is_cached:
            cached(".member", (self._inputs, len(self._members)), lambda: pickle.dumps(member))
        self._members.append(member)
        return self.find(call)
