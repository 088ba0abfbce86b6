"""What a search strategy is, and the two that wrap any other."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from autotune.search_spaces.draft import Draft, Section
from autotune.search_spaces.knobs import Knob, Moves, Option, moves_of

# After so many repeats in a row the proposals turn random.
_STUCK = 12


@dataclass(frozen=True)
class Proposal:
    """A schedule to try, as `moves` of the knobs by their keys. The `note` is the strategy's own."""

    moves: Moves
    note: object = None


@dataclass(frozen=True)
class Outcome:
    """The knobs that the space `offered` for a proposal, the values that they took, and the time.

    A failure counts as ten times the baseline. A stored trial has no `proposal`. A repeat gave the
    same code as an earlier trial, and has that trial's time.
    """

    offered: Sequence[Knob]
    knobs: Mapping[str, Option]
    seconds: float
    proposal: Proposal | None = None
    is_repeat: bool = False
    # The seconds of each outermost nest, if they were timed one by one.
    sections: Mapping[Section, float] = field(default_factory=dict)
    # What a cost model knows of the scheduled program. Trials of earlier releases have none.
    features: Mapping[str, float] = field(default_factory=dict)
    joules: float | None = None

    @property
    def moves(self) -> Moves:
        """Those that took effect."""
        return moves_of(self.offered, self.knobs)


@dataclass(frozen=True)
class Preview:
    """What some moves give, as far as that is known without compiling."""

    offered: Sequence[Knob]
    knobs: Mapping[str, Option]
    features: Mapping[str, float]

    @property
    def moves(self) -> Moves:
        return moves_of(self.offered, self.knobs)


class Strategy(Protocol):
    """It decides what is tried next. It observes every trial of the study, whoever proposed it."""

    def propose(self, count: int) -> Iterable[Proposal]:
        """Up to `count` proposals. The search ends once there are none, and none is under way."""

    def observe(self, outcome: Outcome) -> None:
        """Learn from one trial."""


# Turns moves into drafts, with their programs, on the workers. Nothing is compiled or timed.
Draw: TypeAlias = Callable[[Iterable[Moves]], list[Draft]]
# The same without the programs, so that a table of recorded trials can answer too.
Look: TypeAlias = Callable[[Iterable[Moves]], list[Preview]]


class StartingPoints:
    """Proposes a fixed list, and lets another strategy learn from the outcomes."""

    def __init__(self, moves: Iterable[Moves], learner: Strategy) -> None:
        self._left, self._learner = list(moves), learner

    def propose(self, count: int) -> list[Proposal]:
        taken, self._left = self._left[:count], self._left[count:]
        return list(map(Proposal, taken))

    def observe(self, outcome: Outcome) -> None:
        self._learner.observe(outcome)


class RandomWhenStuck:
    """Proposes at random for as long as another strategy has only found what was tried before."""

    def __init__(self, strategy: Strategy, seed: int | None) -> None:
        self._strategy, self._random, self._repeats = strategy, random.Random(seed), 0
        self._knobs: dict[str, Knob] = {}

    def propose(self, count: int) -> Iterable[Proposal]:
        if self._repeats < _STUCK:
            return self._strategy.propose(count)
        knobs, choice = self._knobs.values(), self._random.choice
        return [
            Proposal({k.key: k.move_to(choice(k.options)) for k in knobs}) for _ in range(count)
        ]

    def observe(self, outcome: Outcome) -> None:
        self._repeats = self._repeats + 1 if outcome.is_repeat else 0
        self._knobs.update((knob.key, knob) for knob in outcome.offered)
        self._strategy.observe(outcome)
