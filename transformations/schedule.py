"""A schedule: the steps that turn the user's loops into what runs."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from autotune.ir.errors import IllegalScheduleError, UsageError, unknown
from autotune.ir.limits import GpuLimits
from autotune.ir.nodes import Program
from autotune.ir.order import stamped, verify_order
from autotune.ir.tracing import with_stamps_mended
from autotune.ir.tree import element_names, specialise
from autotune.ir.verifier import limits_for, verify
from autotune.transformations.base import Transformation, expect
from autotune.transformations.gpu.transfer_minimization import TransferMinimization
from autotune.transformations.gpu.transfer_order import require_transfers_kept

FORMAT_VERSION = 1
_KEYS = ("version", "names", "steps")


@lru_cache(maxsize=4096)
def _outcome(step: Transformation, program: Program) -> Program | str:
    try:
        with limits_for(program):
            return _rewritten(step, program) if step.is_built_in() else _checked(step, program)
    except IllegalScheduleError as refusal:
        return str(refusal)


def _rewritten(step: Transformation, program: Program) -> Program:
    after = step.apply(program)
    if not step.places_transfers:
        require_transfers_kept(program, after)
    return after


def _checked(step: Transformation, program: Program) -> Program:
    """A user's step may drop the statements' stamps, so its order is verified at once, by itself."""
    sizes, before = dict(program.sizes), stamped(program)
    after = _rewritten(step, before)
    if after == before:
        return program
    verify_order(specialise(program, sizes))
    verify_order(specialise(with_stamps_mended(before, after), sizes))
    return stamped(after)


def applied(step: Transformation, program: Program) -> Program:
    """`step.apply(program)`, remembered: candidates share many of their first steps."""
    outcome = _outcome(step, program)
    if isinstance(outcome, str):
        raise IllegalScheduleError(outcome)
    return outcome


def renaming(old: Sequence[str], new: Sequence[str]) -> Callable[[str], str]:
    """From one list of a kernel's elements to another. `i.o` follows `i`, as the JSON format says."""
    table = dict(zip(old, new, strict=True))

    def rename(name: str) -> str:
        base, dot, derivation = name.partition(".")
        return table.get(base, base) + dot + derivation

    return rename


@dataclass(frozen=True)
class Schedule:
    """A list of transformations. The empty one leaves the loops as they were written.

    `names` lists the kernel's elements as they were called when the schedule was made, so that it
    still applies after the user renames a variable.
    """

    steps: tuple[Transformation, ...] = ()
    names: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n".join(map(str, self.steps)) or "(the loops as written)"

    def in_terms_of(self, program: Program) -> Schedule:
        """The same schedule, with the names that this program gives its elements."""
        current = tuple(element_names(program))
        if len(current) != len(self.names) or current == self.names:
            return self
        rename = renaming(self.names, current)
        return Schedule(tuple(step.renamed(rename) for step in self.steps), current)

    def replay(self, program: Program) -> Program:
        """Apply every step and put in the program's sizes. The verifier has yet to see the result."""
        steps, program = self.in_terms_of(program).steps, stamped(program)
        for number, step in enumerate(steps, start=1):
            try:
                program = applied(step, program)
            except IllegalScheduleError as error:
                raise IllegalScheduleError(f"step {number}, {step}: {error}") from None
        if program.template:
            return program
        if program.resident:
            # Whatever stayed on the host needs copies of the arrays that live on the device.
            program = applied(TransferMinimization(), program)
        return specialise(program, dict(program.sizes))

    def apply(self, program: Program, gpu: GpuLimits | None = None) -> Program:
        """Like `replay`, and verify the result."""
        program = self.replay(program)
        verify(program, gpu)
        return program

    def to_json(self) -> str:
        """The schedule in format version 1."""
        steps = [step.to_dict() for step in self.steps]
        return json.dumps({"version": FORMAT_VERSION, "names": self.names, "steps": steps})

    @staticmethod
    def from_json(text: str | bytes) -> Schedule:
        """Raises `UsageError`, with the place, if the text is no schedule."""
        try:
            parsed = json.loads(text.encode() if isinstance(text, str) else text)
        except (ValueError, TypeError, RecursionError) as error:
            raise UsageError(f"the schedule is not valid JSON: {error}") from None
        document = expect(parsed, dict, "a schedule")
        version = expect(document.get("version"), int, "the schedule's `version`")
        if version != FORMAT_VERSION:
            raise UsageError(
                f"the schedule has format version {version}, and this release reads version "
                f"{FORMAT_VERSION}: upgrade autotune"
            )
        for key in sorted(document.keys() - set(_KEYS)):
            raise UsageError(unknown("key of a schedule", key, _KEYS))
        steps = expect(document.get("steps"), list, "the schedule's `steps`")
        names = expect(document.get("names", []), list, "the schedule's `names`")
        return Schedule(
            tuple(map(Transformation.from_dict, steps)),
            tuple(expect(name, str, "a name") for name in names),
        )
