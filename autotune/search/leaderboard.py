"""The fastest trials of a study so far, and the baseline that they must beat."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from autotune.measure.workload import Status
from autotune.results.records import Trial
from autotune.targets.executable import Binary

_FINALISTS = 4
# A trial that runs longer than the second figure stays a finalist only within that factor of the best.
_CLOSE, _QUICK_SECONDS = 1.3, 0.1


@dataclass
class Entry:
    """A trial of an earlier run has no `binary` until it is built again."""

    trial: Trial
    binary: Binary | None = None

    @property
    def seconds(self) -> float:
        return self.trial.seconds or 0.0


class Leaderboard:
    def __init__(self, baseline: Binary, seconds: float) -> None:
        self.baseline, self.baseline_seconds = baseline, seconds
        # Emulated kernels would all lose to loops that run natively.
        self.baseline_competes = not baseline.artifact.target.emulated or bool(baseline.kernels)
        self.default: Entry | None = None
        self.finalists: list[Entry] = []
        self.best_seconds = self._to_beat

    @property
    def _to_beat(self) -> float:
        return self.baseline_seconds if self.baseline_competes else math.inf

    @property
    def slow_seconds(self) -> float:
        """The baseline's time, or the best where that is longer, as under emulation."""
        best = self.best_seconds
        return max(self.baseline_seconds, best if math.isfinite(best) else 0)

    @property
    def final_round_seconds(self) -> float:
        return sum(entry.seconds for entry in self.finalists)

    def add(self, entry: Entry) -> None:
        self.default = self.default if entry.trial.number else entry
        if entry.trial.status == Status.OK and entry.seconds:
            self.best_seconds = min(self.best_seconds, entry.seconds)
            reach = max(_CLOSE * self.best_seconds, _QUICK_SECONDS)
            close = (e for e in (*self.finalists, entry) if e.seconds <= reach)
            ranked = sorted(close, key=lambda e: e.seconds)
            # The default stays in, since what beat it may only have met a quiet spell of the machine.
            self.finalists = [
                e for n, e in enumerate(ranked) if n < _FINALISTS or not e.trial.number
            ]

    def replace_finalists(self, entries: Iterable[Entry]) -> None:
        self.finalists = sorted((e for e in entries if e.seconds), key=lambda e: e.seconds)
        self.best_seconds = min([self._to_beat, *(entry.seconds for entry in self.finalists)])
