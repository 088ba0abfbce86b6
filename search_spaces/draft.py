"""A schedule in the making: rules read its program, ask its chooser and add steps."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TypeVar, cast

from autotune.ir.dependences import Verdict, classify
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.nodes import Body, Loop, Program
from autotune.ir.order import stamped
from autotune.ir.tree import element_names, exact_ranges, locate, ranges_at
from autotune.ir.work import operations, trips
from autotune.search_spaces.choosers import Chooser, FixedChooser
from autotune.search_spaces.knobs import Knob, Moves, Option, moves_of
from autotune.search_spaces.roles import Roles, outermost
from autotune.transformations import Schedule, Transformation
from autotune.transformations.bands import longest_band
from autotune.transformations.made import Made, NewElement
from autotune.transformations.schedule import applied

T = TypeVar("T", bound=Option)
# Patterns of knob names, each with the options that such knobs may take.
Restrictions = tuple[tuple[str, tuple[Option, ...]], ...]
# What a knob is about: a loop, or some loops and then some arrays.
Subject = str | tuple[str, ...]


@dataclass(frozen=True)
class Section:
    """A nest that is timed apart: the keys of the knobs that act on it alone, and the loops that it became."""

    name: str
    knobs: frozenset[str]
    loops: frozenset[str]


class Draft:
    """What a rule works on. `program` is the result of the `steps` so far.

    `knobs` has the value of each knob by name, and `refusals` the reason for each refused step.
    Unless it `explores`, only the default schedule is wanted, so a rule need not work out which
    other options would be legal.
    """

    def __init__(
        self, program: Program, chooser: Chooser, only: Restrictions = (), explores: bool = True
    ) -> None:
        self.only = only
        self.explores = explores
        self.offered: dict[str, Knob] = {}
        self.program = stamped(program)
        self.chooser = chooser
        self.steps: tuple[Transformation, ...] = ()
        self.knobs: dict[str, Option] = {}
        # The knobs, and the decisions for which there was only one option.
        self.decided: dict[str, Option] = {}
        self.refusals: dict[str, str] = {}
        self.sections: list[Section] = []
        self.roles = Roles(self.program)
        self._original = program

    @property
    def schedule(self) -> Schedule:
        """The steps so far."""
        return Schedule(self.steps, tuple(element_names(self._original)))

    @property
    def moves(self) -> Moves:
        """What a strategy would propose to get this draft again."""
        return moves_of(self.offered.values(), self.knobs)

    def choose(
        self,
        name: str,
        options: Iterable[T],
        default: T,
        cautious: bool = False,
        of: Subject = (),
    ) -> T:
        """Ask for one of the options. A default that is not among them gives way to the nearest.

        `of` is the loop or loops that the knob is about: `choose("depth", ..., of="k")` is `k:depth`.
        """
        return cast(T, self._decide(self._knob(name, of, options, default, cautious)))

    def wants(self, name: str, default: bool, cautious: bool = False, of: Subject = ()) -> bool:
        """Ask for yes or no."""
        return self.choose(name, (False, True), default, cautious, of)

    def choose_loops(
        self,
        name: str,
        options: Iterable[tuple[str, ...]],
        default: tuple[str, ...],
        cautious: bool = False,
        of: Subject = (),
    ) -> tuple[str, ...]:
        """Ask for one of several sequences of loops. The empty one is shown as `none`."""
        shown = {" ".join(loops) or "none": loops for loops in options}
        knob = self._knob(name, of, shown, " ".join(default) or "none", cautious)
        keys = (", ".join(map(self.roles.of, shown[str(o)])) or "none" for o in knob.options)
        return shown[str(self._decide(replace(knob, option_keys=tuple(keys))))]

    def has_decided(self, name: str, of: Subject = ()) -> bool:
        """Whether a rule has asked for this knob already."""
        return "".join(self._name_parts(name, of)) in self.decided

    def _name_parts(self, name: str, of: Subject) -> tuple[str, ...]:
        """Loops go before the name, as in `i+j:fuse`, and arrays after it, as in `i:stage A`."""
        subjects = (of,) if isinstance(of, str) else of
        arrays = [s for s in subjects[1:] if s in self.program.containers]
        loops = subjects[: len(subjects) - len(arrays)]
        parts = [part for n, loop in enumerate(loops) for part in ("+" * bool(n), loop)]
        parts.append(":" * bool(loops) + name)
        for array in arrays:
            parts[-1:] = [f"{parts[-1]} ", array, ""]
        return tuple(parts)

    def _knob(
        self, name: str, of: Subject, options: Iterable[Option], default: Option, cautious: bool
    ) -> Knob:
        parts, listed = self._name_parts(name, of), list(dict.fromkeys(options))
        shown = "".join(parts)
        for pattern, allowed in self.only:
            if fnmatchcase(shown, pattern):
                listed = [option for option in listed if option in allowed] or listed
        if default not in listed:
            default = (
                listed[0]
                if isinstance(default, str)
                else min(listed, key=lambda o: abs(int(o) - int(default)))
            )
        key = f"{' + '.join(map(self.roles.of, parts[1::2]))}: {name}" if of else name
        return Knob(shown, tuple(listed), default, cautious, key, parts)

    def _decide(self, knob: Knob) -> Option:
        self.decided[knob.name] = knob.default
        if len(knob.options) > 1:
            self.offered[knob.name] = knob
            self.decided[knob.name] = self.knobs[knob.name] = self.chooser.pick(knob)
        return self.decided[knob.name]

    def add(self, *steps: Transformation) -> Made:
        """Apply the steps, and return the loops that they made. Raises if one is refused."""
        elements: tuple[NewElement, ...] = ()
        for step in steps:
            try:
                program = applied(step, self.program)
            except IllegalScheduleError as refusal:
                self.refusals[str(step)] = str(refusal)
                raise
            if program != self.program:
                self.roles.note(made := step.made(self.program, program))
                elements += made.elements
                self.program, self.steps = program, (*self.steps, step)
        return Made(elements)

    def try_add(self, *steps: Transformation) -> Made | None:
        """Like `add`, but if a step is refused, add none and return None."""
        with self.all_or_nothing():
            return self.add(*steps)
        return None

    def attempt(self, *steps: Transformation) -> bool:
        """Whether `try_add` added the steps."""
        return self.try_add(*steps) is not None

    def attempt_rule(self, rule: Callable[[Draft], object]) -> bool:
        """Run a rule, and take all of its steps back if one is refused."""
        with self.all_or_nothing(getattr(getattr(rule, "func", rule), "__name__", "")):
            rule(self)
            return True
        return False

    @contextmanager
    def all_or_nothing(self, rule: str = "") -> Iterator[None]:
        """A refusal ends the `with` block, and takes back the steps that were added in it."""
        saved = self.program, self.steps
        try:
            yield
        except IllegalScheduleError as refusal:
            self.program, self.steps = saved
            if str(refusal) not in self.refusals.values():
                self.refusals[f"the rule `{rule}`"] = str(refusal)

    def scratch(self) -> Draft:
        """A separate draft to try things on. It takes every default, and reports its refusals here."""
        draft = copy.copy(self)
        draft.chooser, draft.only, draft.steps = FixedChooser(), (), ()
        draft.offered, draft.knobs, draft.decided, draft.sections = {}, {}, {}, []
        return draft

    def preview(self, *steps: Transformation) -> Draft | None:
        """A scratch draft with these steps added, if they are legal."""
        draft = self.scratch()
        return draft if draft.attempt(*steps) else None

    def allows(self, rule: Callable[[Draft], object]) -> bool:
        """Whether a rule is legal with its defaults, and so worth offering."""
        return self.scratch().attempt_rule(rule)

    def loop(self, name: str) -> Loop:
        """The loop of that name, as it is now."""
        return locate(self.program, name)[0]

    def band(self, name: str) -> list[Loop]:
        """That loop, and the serial loops that are perfectly nested in it."""
        return longest_band(self.loop(name))

    def outermost_of(self, names: Iterable[str]) -> str:
        """The one of these nested loops that holds the others."""
        return min(names, key=lambda name: len(locate(self.program, name)[1]))

    def verdict(self, name: str) -> Verdict:
        """Whether the loop is a map, a reduction or sequential."""
        return _verdict(self.program, name)

    def trips(self, name: str) -> int:
        """The most iterations that one run of the loop has."""
        loop, path = locate(self.program, name)
        return trips(loop, ranges_at(path, exact_ranges(self.program)))

    def work(self, name: str) -> int:
        """The operations in one run of a loop."""
        loop, path = locate(self.program, name)
        return operations(self.program, (loop,), path)


@lru_cache(maxsize=1024)
def _verdict(program: Program, name: str) -> Verdict:
    return classify(program, *locate(program, name))


def outermost_loops(body: Body) -> list[str]:
    return [loop.name for loop in outermost(body)]


def up_to(options: Iterable[int], limit: int, at_least: int = 2) -> list[int]:
    """The ascending options up to the first that covers the limit; more would change nothing."""
    listed = list(options)
    return listed[: max(sum(option < limit for option in listed) + 1, at_least)]
