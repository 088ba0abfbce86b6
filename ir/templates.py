"""A hand-written function with knobs. It takes the place of a program's body, and is never analysed."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol, TypeAlias

from autotune.ir.immutable import node

if TYPE_CHECKING:
    from autotune.ir.nodes import Program

Setting: TypeAlias = bool | int | float | str
Settings: TypeAlias = Mapping[str, Setting]
# A search for allowed knobs changes one more of them at once after each so many tries.
_TRIES_AT_A_DISTANCE, _MOST_TRIES_EACH = 40, 20


@node
class LaunchShape:
    """The `grid` and the `block` along X, Y and Z, and the dynamic shared memory."""

    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int = 0


class Rules(Protocol):
    """The user's functions. They stay in the process that searches or calls."""

    def launch_for(self, knobs: Settings, program: Program) -> LaunchShape | None:
        """None for a C function. Raises `IllegalScheduleError` if the knobs are ruled out."""

    def defaults_for(self, program: Program) -> Settings:
        """The first value of each knob, or the nearest that are allowed at the program's sizes."""


@node
class Template:
    """The `source` has its own headers inlined. `entry` is the function, with any template arguments.

    Each of its parameters has its name and text in `declarations`, and in `operands` the container or
    symbol that is passed for it, or "" for a null pointer. `constants` pairs `__constant__` variables
    with containers. `knobs` and `launch` are empty until a call's sizes are known.
    """

    source: str
    entry: str
    is_c: bool
    flags: tuple[str, ...]
    options: tuple[tuple[str, tuple[Setting, ...]], ...]
    declarations: tuple[tuple[str, str], ...]
    # Whether an array must have the element type that the function declares.
    checks_types: bool = True
    operands: tuple[str, ...] = ()
    constants: tuple[tuple[str, str], ...] = ()
    rules: Rules | None = None
    knobs: tuple[tuple[str, Setting], ...] = ()
    launch: LaunchShape | None = None


def with_knobs(program: Program, knobs: Settings) -> Program:
    """Raises `IllegalScheduleError` if they are ruled out at the program's sizes."""
    template = program.template
    assert template and template.rules, "a worker gets a template whose knobs are set"
    launch = template.rules.launch_for(knobs, program)
    return replace(program, template=replace(template, knobs=tuple(knobs.items()), launch=launch))


def without_rules(program: Program) -> Program:
    assert program.template
    return replace(program, template=replace(program.template, rules=None))


def settings_text(knobs: Settings) -> str:
    return ", ".join(f"{name}={value}" for name, value in knobs.items())


def nearest_allowed(
    wanted: Settings,
    options: Mapping[str, Sequence[Setting]],
    allows: Callable[[Settings], bool],
    tries: int,
) -> Settings | None:
    """Change ever more knobs at random, since a space may be far too large to enumerate.

    The same request always gets the same answer.
    """
    if allows(wanted):
        return wanted
    names = [name for name, values in options.items() if len(values) > 1]
    size, draw = math.prod(map(len, options.values())), random.Random(repr(wanted))
    for number in range(min(tries, _MOST_TRIES_EACH * size + _TRIES_AT_A_DISTANCE * len(names))):
        count = min(1 + number // _TRIES_AT_A_DISTANCE, len(names))
        # Once all have been changed at once, every distance gets its turn again.
        count = draw.randint(1, count) if count == len(names) > 0 else count
        changed = {name: draw.choice(options[name]) for name in draw.sample(names, count)}
        if allows(found := {**wanted, **changed}):
            return found
    return None
