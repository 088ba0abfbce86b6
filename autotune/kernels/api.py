"""The public calls that need no search: `lookup`, `sample` and `build`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from numbers import Integral
from types import MethodType
from typing import Any

from autotune.ir.errors import IllegalScheduleError, UsageError
from autotune.ir.nodes import Launch, Program
from autotune.ir.tree import find_all
from autotune.kernels.built import Built
from autotune.kernels.kernel import Kernel
from autotune.kernels.kernel import kernel as kernel
from autotune.kernels.kernel import load_c as load_c
from autotune.kernels.source import Call
from autotune.kernels.variants import default_schedule, stored_record
from autotune.results.location import Location
from autotune.results.records import Record
from autotune.search_spaces.choosers import FixedChooser
from autotune.search_spaces.space import Space
from autotune.targets.artifact import generate
from autotune.targets.machine import Target
from autotune.targets.tensors import is_module
from autotune.transformations import Schedule

Function = Callable[..., Any]
# A space is taken to be used up after this many draws in a row that bring nothing new.
_PATIENCE = 100


def prepare(k: Function, args: Sequence[Any], layouts: bool = True) -> tuple[Kernel, Call]:
    if not isinstance(args, tuple | list):
        raise UsageError(
            f"`args` must be a tuple of the kernel's arguments, not {type(args).__name__}"
        )
    if isinstance(k, MethodType):
        return prepare(k.__func__, (k.__self__, *args), layouts)
    if is_module(k):
        raise UsageError(
            f"`{type(k).__name__}` is a PyTorch module: tune it with `autotune.torch.tune`"
        )
    made = k if isinstance(k, Kernel) else Kernel(k)
    return made, made.definition.bind(args, layouts=layouts)


def aim(
    k: Function,
    args: Sequence[Any],
    target: str | None,
    *,
    arch: str | None = None,
    emulate: bool = False,
    objective: str | None = None,
    layouts: bool = True,
) -> tuple[Kernel, Call, Target]:
    """The kernel, the call under that objective, and what it is to run on."""
    made, call = prepare(k, args, layouts)
    machine = call.target(made.target_for(target), arch, emulate)
    return made, call.with_objective(objective, machine), machine


def require_count(name: str, value: object, least: int = 0) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise UsageError(f"`{name}` must be a whole number of at least {least}, not {value!r}")


def lookup(
    k: Function,
    args: Sequence[Any],
    *,
    target: str | None = None,
    db: Location = None,
    emulate: bool = False,
    objective: str | None = None,
) -> Record | None:
    """The stored schedule for these sizes, else the nearest size's, else a similar kernel's."""
    made, call, machine = aim(k, args, target, emulate=emulate, objective=objective)
    return stored_record(call, machine, db or made.db)


def _has_kernels(program: Program, or_libraries: bool) -> bool:
    return any(or_libraries or not launch.routine for launch in find_all(program.body, Launch))


def sample(
    k: Function,
    args: Sequence[Any],
    *,
    target: str | None = None,
    count: int = 10,
    seed: int | None = None,
    arch: str | None = None,
    blas: bool = False,
    objective: str | None = None,
) -> list[Schedule]:
    """Up to `count` legal schedules that each give different code. It needs no device."""
    require_count("count", count)
    _, call, machine = aim(k, args, target, arch=arch, objective=objective)
    found: dict[str, Schedule] = {}
    space = Space(call.program, machine.cpu, machine.gpu, blas)
    offloads = _has_kernels(space.draw(FixedChooser()).program, blas)
    draws = space.random(seed)

    def is_new(schedule: Schedule) -> bool:
        known = len(found)
        with suppress(IllegalScheduleError):
            program = schedule.replay(call.program)
            if program.template:
                found.setdefault(str(schedule), schedule)
            elif not offloads or _has_kernels(program, blas):
                found.setdefault(generate(program, machine).digest, schedule)
        return len(found) > known

    while len(found) < count and any(map(is_new, islice(draws, _PATIENCE))):
        pass
    return list(found.values())


def build(
    k: Function,
    args: Sequence[Any],
    *,
    target: str | None = None,
    schedule: Schedule | None = None,
    emulate: bool = False,
    arch: str | None = None,
) -> Built:
    """Compile one schedule, or the default. With `emulate`, GPU code runs on the CPU."""
    if not isinstance(schedule, Schedule | None):
        raise UsageError(
            "`schedule` must be a Schedule: see Schedule.from_json and Record.schedule"
        )
    made, call, machine = aim(k, args, target, arch=arch, emulate=emulate)
    return Built(
        made.definition, call, machine, schedule or default_schedule(call.program, machine)
    )
