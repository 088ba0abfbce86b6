"""Tune the nests of a program apart: one trial changes them all, and each is judged by its own time."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from autotune.search.guided import GuidedStrategy
from autotune.search.learning.experience import Experience
from autotune.search.strategies import Outcome, Proposal, Strategy
from autotune.search_spaces.knobs import Moves, moves_of

# A nest with a smaller share of the time is left as it is.
_LEAST_SHARE = 0.02
# Every so many proposals are for the whole program, since only those can fuse nests or part them.
_WHOLE_EVERY = 4
_MOST_REPEATS = 3
_REAL_GAIN = 0.99
# A resumed study's best trial has no times by nest. The leader must at least be close to it.
_CLOSE = 1.25


@dataclass
class _Nest:
    strategy: GuidedStrategy
    seen: dict[frozenset[tuple[str, object]], float] = field(default_factory=dict)
    seconds: float = math.inf
    best: Moves = field(default_factory=dict)

    def propose(self) -> Moves:
        """Something new, or else its best."""
        (proposal,) = self.strategy.propose(1)
        return self.best if frozenset(proposal.moves.items()) in self.seen else proposal.moves

    def observe(self, outcome: Outcome) -> None:
        seconds = self.seen.setdefault(frozenset(outcome.moves.items()), outcome.seconds)
        self.strategy.observe(replace(outcome, seconds=seconds))
        if seconds < self.seconds:
            self.seconds, self.best = seconds, outcome.moves


class NestStrategy:
    """It proposes for the nests of the fastest trial so far, the leader, and otherwise asks `whole`."""

    def __init__(self, whole: Strategy, seed: int | None, experience: Experience) -> None:
        self._whole, self._seed, self._experience = whole, seed, experience
        self._nests: dict[str, _Nest] = {}
        self._leader: Outcome | None = None
        self._best_seconds = math.inf
        self._turn = self._repeats = 0
        self._combined: list[Moves] = []

    def propose(self, count: int) -> list[Proposal]:
        by_nest = [Proposal(moves) for _ in range(count) if (moves := self._by_nest()) is not None]
        return [*by_nest, *self._whole.propose(count - len(by_nest))]

    def _by_nest(self) -> Moves | None:
        self._turn += 1
        leader = self._leader
        total = sum(leader.sections.values()) if leader else math.inf
        if not leader or self._repeats >= _MOST_REPEATS or total > _CLOSE * self._best_seconds:
            return None
        owned = {key for section in leader.sections for key in section.knobs}
        shared = [knob for knob in leader.offered if knob.key not in owned]
        nests = [
            (self._nests[section.name], seconds) for section, seconds in leader.sections.items()
        ]
        moves = moves_of(shared, leader.knobs)
        combined = moves | {key: move for nest, _ in nests for key, move in nest.best.items()}
        promised = sum(nest.seconds for nest, _ in nests)
        if promised < _REAL_GAIN * total and combined not in self._combined:
            self._combined.append(combined)
            return combined
        if shared and self._turn % _WHOLE_EVERY == 0:
            return None
        for nest, seconds in nests:
            moves |= nest.propose() if seconds >= _LEAST_SHARE * total else nest.best
        return moves

    def observe(self, outcome: Outcome) -> None:
        self._whole.observe(outcome)
        self._repeats = self._repeats + 1 if outcome.is_repeat else 0
        self._best_seconds = min(self._best_seconds, outcome.seconds)
        if len(outcome.sections) < 2:
            return
        for section, seconds in outcome.sections.items():
            if section.name not in self._nests:
                seed = None if self._seed is None else self._seed + len(self._nests) + 1
                strategy = GuidedStrategy(seed, experience=self._experience, is_partial=True)
                self._nests[section.name] = _Nest(strategy)
            own = [knob for knob in outcome.offered if knob.key in section.knobs]
            self._nests[section.name].observe(Outcome(own, outcome.knobs, seconds))
        if not self._leader or sum(outcome.sections.values()) < sum(self._leader.sections.values()):
            self._leader = outcome
