"""How a device's speed changes during a search: it heats up, throttles, or gets another user."""

from __future__ import annotations

import statistics
import time

_PERIOD_SECONDS = 5.0


class Drift:
    """A level is what some code takes now, over what it took when the search began.

    Each race shows one, from the incumbent's times. `ratios` has the typical level of each period.
    """

    def __init__(self) -> None:
        self.level = 1.0
        self.ratios: list[float] = []
        self._levels: list[float] = []
        self._due = time.monotonic() + _PERIOD_SECONDS

    def note(self, level: float, is_last: bool = False) -> None:
        self.level = level
        self._levels.append(level)
        if is_last or time.monotonic() >= self._due:
            self.ratios.append(statistics.median(self._levels))
            self._levels, self._due = [], time.monotonic() + _PERIOD_SECONDS
