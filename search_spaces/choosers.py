"""The sources of the decisions that make up a schedule."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

Option: TypeAlias = bool | int | str


@dataclass(frozen=True)
class Knob:
    """One decision. A `cautious` one is seldom worth moving off its default."""

    name: str
    options: tuple[Option, ...]
    default: Option
    cautious: bool = False

    @property
    def is_ordered(self) -> bool:
        return all(type(option) is int for option in self.options)

    def move_to(self, value: Option) -> Option:
        """A size as its distance from the default, which carries over to other sizes of the problem."""
        return (
            self.options.index(value) - self.options.index(self.default)
            if self.is_ordered
            else value
        )


class Chooser(ABC):
    @abstractmethod
    def pick(self, knob: Knob) -> Option:
        """One of the knob's options."""


class FixedChooser(Chooser):
    """The given values by knob name, and the heuristic's default for the rest."""

    def __init__(self, values: Mapping[str, Option] | None = None) -> None:
        self.values = values or {}

    def pick(self, knob: Knob) -> Option:
        value = self.values.get(knob.name, knob.default)
        return value if value in knob.options else knob.default


class MovesChooser(FixedChooser):
    """Like `FixedChooser`, with sizes given as in `Knob.move_to`."""

    def pick(self, knob: Knob) -> Option:
        move = self.values.get(knob.name)
        if not knob.is_ordered:
            return super().pick(knob)
        position = knob.options.index(knob.default) + (move if type(move) is int else 0)
        return knob.options[min(max(position, 0), len(knob.options) - 1)]


class RandomChooser(Chooser):
    def __init__(self, seed: int | None) -> None:
        self.random = random.Random(seed)

    def pick(self, knob: Knob) -> Option:
        if knob.cautious and self.random.random() < 0.7:
            return knob.default
        return self.random.choice(knob.options)
