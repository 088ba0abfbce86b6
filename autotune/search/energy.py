"""Search for the front of time against energy."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import cycle

from autotune.search.guided import GuidedStrategy
from autotune.search.strategies import Look, Outcome, Proposal, Strategy

# The power of the time in what a further search minimises: the energy, and its product with the time.
_WEIGHTS = (0, 1)
# Far beyond any real cost. The searches go by ranks.
_UNKNOWN_COST = 1e30


class FrontStrategy:
    """Every second proposal is that of the search for the `fastest`, and all see each outcome."""

    def __init__(self, fastest: Strategy, seed: int | None, look: Look) -> None:
        self._fastest = fastest
        self._frugal = {weight: GuidedStrategy(seed, look=look) for weight in _WEIGHTS}
        self._turns = cycle(s for frugal in self._frugal.values() for s in (fastest, frugal))

    def propose(self, count: int) -> Iterable[Proposal]:
        return [proposal for _ in range(count) for proposal in next(self._turns).propose(1)]

    def observe(self, outcome: Outcome) -> None:
        self._fastest.observe(outcome)
        for weight, strategy in self._frugal.items():
            cost = outcome.joules * outcome.seconds**weight if outcome.joules else _UNKNOWN_COST
            strategy.observe(replace(outcome, seconds=cost))
