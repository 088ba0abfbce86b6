"""When a search ends."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from autotune.ir.errors import OutOfTime
from autotune.search.strategies import Outcome

# After so many repeats in a row the space is taken to be used up.
_EXHAUSTED = 100
_REAL_GAIN = 0.99
_MOST_FINAL_SECONDS = 2.0


@dataclass
class Budget:
    """So many `trials` in all, until the monotonic time `deadline`, or `patience` without a gain.

    The first trial and the final round may run for `grace` seconds past the deadline.
    """

    trials: float
    deadline: float
    patience: float
    grace: float = math.inf

    def __post_init__(self) -> None:
        self.spent = 0
        # The time that is set aside for timing the finalists again.
        self.final_seconds = min(_MOST_FINAL_SECONDS, max(self.deadline - time.monotonic(), 0) / 20)
        # What the next trial may take on the device: the longest of the recent ones.
        self.trial_seconds = 0.0
        self._best_seconds, self._last_gain, self._repeats = math.inf, 0, 0
        # How many devices are searching.
        self._searchers = 0

    @property
    def seconds_left(self) -> float:
        """When these are over, whatever is being built or run is given up."""
        grace = 0 if self._searchers and self.spent else self.grace
        return self.deadline + grace - time.monotonic()

    @contextmanager
    def searching(self) -> Iterator[None]:
        """A trial that the deadline cuts off ends the search, unless it was the first."""
        self._searchers += 1
        try:
            yield
        except OutOfTime:
            if not self.spent:
                raise
        finally:
            self._searchers -= 1

    @property
    def trials_since_gain(self) -> int:
        return self.spent - self._last_gain

    def allows_more(self, reserve: float = 0.0) -> bool:
        """Whether another trial would leave `reserve` seconds to spare. The first is always allowed."""
        if self.spent >= self.trials or self._repeats >= _EXHAUSTED:
            return False
        ends = time.monotonic() + self.trial_seconds + self.final_seconds + reserve
        is_gaining = self.trials_since_gain < self.patience
        return not self.spent or (is_gaining and ends < self.deadline)

    def charge(self, outcome: Outcome, seconds: float = 0.0) -> None:
        """Count a trial, whose checking and timing took so many `seconds`."""
        self.trial_seconds = max(0.8 * self.trial_seconds, seconds)
        self._repeats = self._repeats + 1 if outcome.is_repeat else 0
        self.spent += not outcome.is_repeat
        if outcome.seconds < _REAL_GAIN * self._best_seconds:
            self._last_gain = self.spent
        self._best_seconds = min(self._best_seconds, outcome.seconds)
