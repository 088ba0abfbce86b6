"""The fastest trials of a study so far, and the default and the baseline that they must beat.

A trial's seconds are those of the rival that it raced, times their ratio. So all trials are on the
scale of the first, however the machine's speed has changed since.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from autotune.measure.ratios import Ratio
from autotune.measure.workload import Measurement, Status
from autotune.results.records import Trial
from autotune.targets.executable import Binary
from autotune.transformations import Schedule

_FINALISTS = 4
# On crowded cores threads sleep between loops. Waking them can slow short loops down this much.
_FEWER_THREADS = 10.0
# A trial that runs longer than the second figure stays a finalist only within that factor of the best.
CLOSE, _QUICK_SECONDS = 1.3, 0.1


@dataclass(frozen=True)
class Baseline:
    """It has no `binary` if it was too slow to run at full size. Its time is then an estimate."""

    binary: Binary | None
    seconds: float
    # Where it is not the job's own.
    schedule: Schedule | None = None

    @property
    def competes(self) -> bool:
        """Emulated kernels would all lose to loops that run natively."""
        binary = self.binary
        return binary is not None and (not binary.artifact.target.emulated or bool(binary.kernels))


@dataclass(eq=False)
class Entry:
    """A trial of an earlier run has no `binary` until it is built again."""

    trial: Trial
    binary: Binary | None = None
    over_default: Ratio = Ratio()  # noqa: RUF009 (immutable)

    @property
    def seconds(self) -> float:
        return self.trial.seconds or 0.0


def handicap(challenger: Measurement, holder: Measurement) -> Ratio:
    """Crowded cores cannot show what threads are worth, so a change in their use counts against it."""
    if not challenger.threads or not holder.threads:
        return Ratio()
    if challenger.threads.ran < holder.threads.ran:
        return Ratio(_FEWER_THREADS)
    change = challenger.threads.busy / holder.threads.busy
    return Ratio(max(change, 1 / change))


class Leaderboard:
    """The `incumbent` is what candidates race: the default, until one beats it with confidence."""

    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline
        self.trials: list[Trial] = []
        self.default: Entry | None = None
        self.incumbent: Entry | None = None
        self._fastest: list[Entry] = []

    @property
    def best_seconds(self) -> float:
        to_beat = self.baseline.seconds if self.baseline.competes else math.inf
        return min([to_beat, *(entry.seconds for entry in self._fastest)])

    @property
    def slow_seconds(self) -> float:
        """The baseline's time, or the incumbent's where that is longer, as under emulation."""
        return max(self.baseline.seconds, self.incumbent.seconds if self.incumbent else 0)

    @property
    def finalists(self) -> list[Entry]:
        """The fastest first. They include the incumbent, and the default unless it is far behind."""
        reach = max(CLOSE * self._fastest[0].seconds, _QUICK_SECONDS) if self._fastest else 0
        close = [e for e in (*self._fastest, self.default) if e and e.seconds <= reach]
        return list(dict.fromkeys([*close, *filter(None, [self.incumbent])]))

    @property
    def final_round_seconds(self) -> float:
        return sum(entry.seconds for entry in self.finalists)

    def add(
        self, entry: Entry, race: Measurement | None, is_default: bool, rival: Entry | None = None
    ) -> None:
        """Take in a trial, with its `race` against a `rival` if it had one.

        The rival was the incumbent then. Another device may have found a better one since.
        """
        self.trials.append(entry.trial)
        # A default that is tried late can be far behind, and the gain still needs its time.
        if not entry.seconds or (entry.trial.status != Status.OK and not is_default):
            return
        self._fastest = sorted((*self._fastest, entry), key=lambda e: e.seconds)[:_FINALISTS]
        self.default = entry if is_default else self.default
        if not (holder := self.incumbent):
            self.incumbent = entry
            return
        ratio, penalty = Ratio.of([entry.seconds], [holder.seconds]), Ratio()
        if race and race.rival:
            ratio, penalty = Ratio.of(race.samples, race.rival.samples), handicap(race, race.rival)
        entry.over_default = ratio * (rival or holder).over_default
        if race and race.rival and rival:
            ratio *= Ratio(rival.seconds / holder.seconds)
        if is_default:
            # In a resumed study, the others were so far compared with the first trial.
            for other in {holder, *self._fastest}:
                other.over_default = Ratio.of([other.seconds], [entry.seconds])
            entry.over_default = Ratio()
        if (ratio * penalty).wins:
            self.incumbent = entry

    def drop(self, entry: Entry) -> None:
        """Take out a trial that no longer builds, or that failed when it ran again."""
        self._fastest = [other for other in self._fastest if other is not entry]
        self.default = None if entry is self.default else self.default
        if entry is self.incumbent:
            self.incumbent = self.default or next(iter(self._fastest), None)

    def rescaled(self, factor: float) -> list[Trial]:
        return [replace(t, seconds=t.seconds * factor) for t in self.trials if t.seconds]
