"""How two pieces of code compare, from times that were taken by turns."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

# One pair of runs is taken to be this noisy, until more pairs show otherwise.
_PRIOR_NOISE = 0.1
# Wider than the 1.96 of a single 95% interval, since we look many times and keep the best of several.
_STANDARD_ERRORS = 2.5
# This share of the pairs at each end is discounted, as an interruption may have hit one side.
_TRIMMED = 0.2
# A smaller gain can come from where arrays and code happen to lie in memory.
WINNING_RATIO = 0.98
_TICK_SECONDS = 1e-12


@dataclass(frozen=True)
class Ratio:
    """One time over another. The `error` is half the width of its interval, as a logarithm."""

    value: float = 1.0
    error: float = 0.0

    @staticmethod
    def of(samples: Sequence[float], others: Sequence[float]) -> Ratio:
        """Pair the samples from the last, so that whatever slowed both of a pair cancels."""
        pairs = zip(reversed(samples), reversed(others), strict=False)
        logs = sorted(math.log(max(a, _TICK_SECONDS) / max(b, _TICK_SECONDS)) for a, b in pairs)
        cut = int(_TRIMMED * len(logs))
        kept = logs[cut : len(logs) - cut]
        # Yuen's standard error of a trimmed mean, with the prior as one more observation.
        clipped = [kept[0]] * cut + kept + [kept[-1]] * cut
        squares = _PRIOR_NOISE**2 + len(clipped) * statistics.pvariance(clipped)
        error = _STANDARD_ERRORS * math.sqrt(squares) / len(kept)
        return Ratio(math.exp(statistics.fmean(kept)), error)

    @property
    def low(self) -> float:
        return self.value * math.exp(-self.error)

    @property
    def high(self) -> float:
        return self.value * math.exp(self.error)

    @property
    def wins(self) -> bool:
        """Whether the first time is shorter, with confidence and by enough to matter."""
        return self.high < WINNING_RATIO

    @property
    def may_win(self) -> bool:
        return self.low < WINNING_RATIO

    def __mul__(self, other: Ratio) -> Ratio:
        return Ratio(self.value * other.value, math.hypot(self.error, other.error))
