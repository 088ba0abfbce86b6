"""Whether a GPU keeps its speed during a search: it heats up, throttles, or gets another user."""

from __future__ import annotations

import time
from collections.abc import Callable

# Checks are at least so many seconds apart, and take at most this share of the time.
_PERIOD_SECONDS, _MOST_SHARE = 5.0, 0.05
_TOLERATED = 0.05


class Drift:
    """`ratios` are the default schedule's times, over its time when the search met it."""

    def __init__(self) -> None:
        self.first: float | None = None
        self.ratios: list[float] = []
        # The ratio at which the leading trials were last timed.
        self.level = 1.0
        self._due = time.monotonic() + _PERIOD_SECONDS

    def note(self, seconds: float | None) -> None:
        if self.first and seconds:
            self.ratios.append(seconds / self.first)

    def has_moved(self, time_default: Callable[[], float | None]) -> bool:
        """Time the default if that is due. True if earlier times no longer compare with new ones."""
        began = time.monotonic()
        if not self.first or began < self._due:
            return False
        self.note(time_default())
        now = time.monotonic()
        self._due = now + max(_PERIOD_SECONDS, (now - began) / _MOST_SHARE)
        if not self.ratios or abs(self.ratios[-1] / self.level - 1) <= _TOLERATED:
            return False
        self.level = self.ratios[-1]
        return True

    @property
    def worst(self) -> float:
        """The largest change, as a share."""
        return max((abs(ratio - 1) for ratio in self.ratios), default=0.0)
