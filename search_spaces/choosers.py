"""The sources of the decisions that make up a schedule."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping

from autotune.search_spaces.knobs import Knob, Option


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
    """The given moves by knob key. Moves that earlier releases stored are by name."""

    def pick(self, knob: Knob) -> Option:
        return knob.value_after(self.values.get(knob.key, self.values.get(knob.name)))


class RandomChooser(Chooser):
    def __init__(self, seed: int | None) -> None:
        self.random = random.Random(seed)

    def pick(self, knob: Knob) -> Option:
        if knob.cautious and self.random.random() < 0.7:
            return knob.default
        return self.random.choice(knob.options)
