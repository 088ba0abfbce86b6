"""Tune the nests of a program apart: one trial changes them all, and each is judged by its own time."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from autotune.results.records import Moves
from autotune.search.candidates import Candidate
from autotune.search.guided import GuidedSampler
from autotune.search.proposals import Proposal, Proposer, moves_of
from autotune.search_spaces.choosers import Knob
from autotune.search_spaces.draft import Section

# A nest with a smaller share of the time is left as it is.
_LEAST_SHARE = 0.02
# Every so many proposals are for the whole program, which alone can fuse nests or part them.
_WHOLE_EVERY = 4
_MOST_REPEATS = 3
_REAL_GAIN = 0.99
# A resumed study's best trial has no times by nest. A leader must at least be close to it.
_CLOSE = 1.25


@dataclass
class _Nest:
    proposer: Proposer
    seen: dict[frozenset[tuple[str, object]], float] = field(default_factory=dict)
    seconds: float = math.inf
    best: Moves = field(default_factory=dict)

    def is_new(self, moves: Moves) -> bool:
        return frozenset(moves.items()) not in self.seen

    def tell(
        self, proposal: Proposal, knobs: Sequence[Knob], candidate: Candidate, seconds: float
    ) -> None:
        moves = moves_of(knobs, candidate.knobs)
        seconds = self.seen.setdefault(frozenset(moves.items()), seconds)
        self.proposer.tell(proposal, knobs, candidate.knobs, seconds)
        if seconds < self.seconds:
            self.seconds, self.best = seconds, moves


class NestProposer:
    """It proposes for the nests of the fastest trial so far, and otherwise asks `whole`."""

    def __init__(self, whole: Proposer, seed: int | None) -> None:
        self.whole, self.seed = whole, seed
        self._nests: dict[str, _Nest] = {}
        self._leader: Candidate | None = None
        self._leader_seconds = math.inf
        self._laps: dict[str, float] = {}
        self._turn = 0
        self._combined: list[Moves] = []

    def propose(self, best_seconds: float) -> Proposal:
        self._turn += 1
        leader = self._leader
        if (
            leader is None
            or self.whole.starts
            or self.whole.repeats >= _MOST_REPEATS
            or self._leader_seconds > _CLOSE * best_seconds
        ):
            return self.whole.propose()
        owned = {name for section in leader.sections for name in section.knobs}
        shared = [knob for knob in leader.offered if knob.name not in owned]
        nests = {section.name: self._nests[section.name] for section in leader.sections}
        moves = moves_of(shared, leader.knobs)
        combined = moves | {k: move for nest in nests.values() for k, move in nest.best.items()}
        total = sum(self._laps.values())
        promised = sum(nest.seconds for nest in nests.values())
        if promised < _REAL_GAIN * total and combined not in self._combined:
            self._combined.append(combined)
            return Proposal(combined)
        if shared and self._turn % _WHOLE_EVERY == 0:
            return self.whole.propose()
        heavy = (name for name in nests if self._laps[name] >= _LEAST_SHARE * total)
        parts = {name: nests[name].proposer.propose() for name in heavy}
        for name, nest in nests.items():
            is_new = name in parts and nest.is_new(parts[name].moves)
            moves |= parts[name].moves if is_new else nest.best
        return Proposal(moves, parts=parts)

    def tell(self, proposal: Proposal, candidate: Candidate, laps: Mapping[str, float]) -> None:
        """`laps` are seconds by the name of a loop. A trial that did not run teaches no nest."""
        if not laps or len(candidate.sections) < 2:
            return
        own = {s.name: sum(laps.get(name, 0) for name in s.loops) for s in candidate.sections}
        for section in candidate.sections:
            knobs = [knob for knob in candidate.offered if knob.name in section.knobs]
            part = proposal.parts.get(section.name, Proposal({}))
            self._nest(section).tell(part, knobs, candidate, own[section.name])
        if sum(laps.values()) < self._leader_seconds:
            self._leader, self._leader_seconds, self._laps = candidate, sum(laps.values()), own

    def _nest(self, section: Section) -> _Nest:
        if section.name not in self._nests:
            seed = None if self.seed is None else (self.seed + len(self._nests) + 1) % 2**32
            self._nests[section.name] = _Nest(Proposer(GuidedSampler(seed), seed, ()))
        return self._nests[section.name]
