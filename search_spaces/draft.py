"""A schedule in the making: rules read its program, ask its chooser and add steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TypeVar, cast

from autotune.ir.dependences import Verdict, classify
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.nodes import Body, If, Loop, Program, While, children
from autotune.ir.tree import element_names, exact_ranges, locate, ranges_at
from autotune.ir.work import operations, trips
from autotune.search_spaces.choosers import Chooser, FixedChooser, Knob, Option
from autotune.transformations import Schedule, Transformation
from autotune.transformations.bands import longest_band
from autotune.transformations.schedule import applied

T = TypeVar("T", bound=Option)
# Patterns of knob names, each with the options that such knobs may take.
Restrictions = tuple[tuple[str, tuple[Option, ...]], ...]


@dataclass(frozen=True)
class Section:
    """An outermost nest: the knobs that act on it alone, and the loops that it became."""

    name: str
    knobs: frozenset[str]
    loops: frozenset[str]


class Draft:
    def __init__(self, program: Program, chooser: Chooser, only: Restrictions = ()) -> None:
        self.only = only
        self.offered: dict[str, Knob] = {}
        self.program = program
        self.chooser = chooser
        self.steps: tuple[Transformation, ...] = ()
        self.knobs: dict[str, Option] = {}
        # The knobs, and the decisions for which there was only one option.
        self.decided: dict[str, Option] = {}
        self.sections: list[Section] = []
        self._original = program

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.steps, tuple(element_names(self._original)))

    def choose(self, name: str, options: Iterable[T], default: T, cautious: bool = False) -> T:
        """Ask for one of the options. A default that is not among them gives way to the nearest."""
        listed = list(dict.fromkeys(options))
        for pattern, allowed in self.only:
            if fnmatchcase(name, pattern):
                listed = [option for option in listed if option in allowed] or listed
        if default not in listed:
            default = (
                listed[0]
                if isinstance(default, str)
                else min(listed, key=lambda o: abs(int(o) - int(default)))
            )
        self.decided[name] = default
        if len(listed) > 1:
            self.offered[name] = Knob(name, tuple(listed), default, cautious)
            self.decided[name] = self.knobs[name] = self.chooser.pick(self.offered[name])
        return cast(T, self.decided[name])

    def wants(self, name: str, default: bool, cautious: bool = False) -> bool:
        return self.choose(name, (False, True), default, cautious)

    def add(self, *steps: Transformation) -> None:
        for step in steps:
            program = applied(step, self.program)
            if program != self.program:
                self.program, self.steps = program, (*self.steps, step)

    def attempt(self, *steps: Transformation) -> bool:
        return self.attempt_rule(lambda draft: draft.add(*steps))

    def attempt_rule(self, rule: Callable[[Draft], object]) -> bool:
        """Run a rule, and take all of its steps back if one is refused."""
        saved = self.program, self.steps
        try:
            rule(self)
        except IllegalScheduleError:
            self.program, self.steps = saved
            return False
        return True

    def preview(self, *steps: Transformation) -> Draft | None:
        """A separate draft with these steps added, if they are legal."""
        draft = Draft(self.program, FixedChooser())
        return draft if draft.attempt(*steps) else None

    def allows(self, rule: Callable[[Draft], object]) -> bool:
        """Whether a rule is legal with its defaults, and so worth offering."""
        return Draft(self.program, FixedChooser()).attempt_rule(rule)

    def loop(self, name: str) -> Loop:
        return locate(self.program, name)[0]

    def band(self, name: str) -> list[Loop]:
        return longest_band(self.loop(name))

    def verdict(self, name: str) -> Verdict:
        return _verdict(self.program, name)

    def trips(self, name: str) -> int:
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
    found: list[str] = []
    for statement in body:
        if isinstance(statement, Loop):
            found.append(statement.name)
        elif isinstance(statement, If | While):
            found += outermost_loops(children(statement))
    return found


def up_to(options: Iterable[int], limit: int, at_least: int = 2) -> list[int]:
    """The ascending options up to the first that covers the limit; more would change nothing."""
    listed = list(options)
    return listed[: max(sum(option < limit for option in listed) + 1, at_least)]
