"""The final round. The best of many timings is a lucky one, so the leaders are timed afresh."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from autotune.ir.errors import OutOfTime
from autotune.measure.races import FEWEST_SAMPLES
from autotune.measure.ratios import Ratio
from autotune.measure.workload import Measurement, Status
from autotune.results.records import Gain, Trial
from autotune.search.leaderboard import CLOSE, Entry, Leaderboard, handicap
from autotune.search.timing import Timing
from autotune.transformations import Schedule

_MOST_HEATS = 4


@dataclass(frozen=True)
class Verdict:
    """The `winner`, and the trials whose outcomes the final round has `revised`."""

    winner: Trial
    gain: Gain | None
    baseline_seconds: float
    baseline_samples: Sequence[float] = ()
    revised: Sequence[Trial] = ()
    was_crowded: bool = False
    was_timed: bool = True


@dataclass
class _Tally:
    """A contestant's samples, each with the anchor's from the same turn."""

    own: list[float] = field(default_factory=list)
    anchors: list[float] = field(default_factory=list)
    handicap: Ratio = Ratio()  # noqa: RUF009 (immutable)

    def add(self, result: Measurement, anchor: Measurement) -> None:
        count = min(len(result.samples), len(anchor.samples))
        self.own += result.samples[-count:]
        self.anchors += anchor.samples[-count:]
        self.handicap = Ratio(max(self.handicap.value, handicap(result, anchor).value))

    @property
    def ratio(self) -> Ratio:
        return Ratio.of(self.own, self.anchors)


def gain_of(seconds: float, over_default: Ratio) -> Gain:
    return Gain(seconds / over_default.value, 1 / over_default.high, 1 / over_default.low)


class FinalRound:
    """All are compared with one anchor: the default, or the incumbent if the default is far behind."""

    def __init__(self, timing: Timing, leaders: Leaderboard, baseline: Schedule) -> None:
        self.timing, self.leaders = timing, leaders
        trial = Trial(
            -1, Status.OK, leaders.baseline.schedule or baseline, leaders.baseline.seconds
        )
        self.baseline = Entry(trial, leaders.baseline.binary)
        self.tallies: dict[Entry, _Tally] = {}
        self.failed: list[Trial] = []
        self.anchor: Entry | None = None
        self.was_crowded = False

    def run(self, seconds: float) -> Verdict:
        """Take about so many `seconds`, and as long again if that leaves the winner in doubt."""
        leaders, began = self.leaders, time.monotonic()
        base, best = leaders.baseline.seconds, leaders.best_seconds
        is_worth_timing = base < max(min(3 * best, 1), seconds / 20, CLOSE * best)
        field = leaders.finalists + [self.baseline] * bool(self.baseline.binary and is_worth_timing)
        with suppress(OutOfTime):
            for _ in range(_MOST_HEATS):
                self._heat(field, seconds / (2 if self.tallies else 1))
                field = self._in_doubt(is_late=time.monotonic() - began > 2 * seconds)
                needed = 2 * sum(entry.seconds for entry in field) * self.timing.drift.level
                if not field or needed > self.timing.builders.budget.seconds_left:
                    break
        return self._verdict()

    def _heat(self, field: list[Entry], seconds: float) -> None:
        leaders = self.leaders
        if not field or (len(field) == 1 and field[0].seconds > seconds):
            return
        binaries = [entry.binary for entry in field if entry.binary]
        results = dict(zip(field, self.timing.by_turns(binaries, seconds, leaders), strict=True))
        for entry, result in list(results.items()):
            self.was_crowded |= bool(result.threads)
            if not result.samples:
                del results[entry]
                self.tallies.pop(entry, None)
                leaders.drop(entry)
                outcome = replace(entry.trial, status=result.status.value, reason=result.reason)
                self.failed += [replace(outcome, seconds=None, samples=())]
        anchor = leaders.default if leaders.default in results else leaders.incumbent
        if anchor is not self.anchor:
            self.anchor, self.tallies = anchor if anchor in results else None, {}
        for entry, result in results.items() if self.anchor else ():
            assert self.anchor
            self.tallies.setdefault(entry, _Tally()).add(result, results[self.anchor])

    def _over_default(self, entry: Entry) -> Ratio:
        if not self.anchor or entry is self.anchor or entry not in self.tallies:
            return entry.over_default
        return self.tallies[entry].ratio * self.anchor.over_default

    def _claim(self, entry: Entry) -> Ratio:
        """What must be a win for the entry to replace the default."""
        return self._over_default(entry) * self.tallies[entry].handicap

    def _challengers(self) -> list[Entry]:
        """The most promising first."""
        barred = [self.leaders.default, *[self.baseline] * (not self.leaders.baseline.competes)]
        found = (entry for entry in self.tallies if entry not in barred)
        return sorted(found, key=lambda entry: self._claim(entry).value)

    def _in_doubt(self, is_late: bool) -> list[Entry]:
        """Who needs another heat: those that look like winners, while the first is not sure to be."""
        hopeful = [e for e in self._challengers() if Ratio(self._claim(e).value).wins]
        if not hopeful or not self.anchor or self._claim(first := hopeful[0]).wins:
            return []
        if is_late and len(self.tallies[first].own) >= FEWEST_SAMPLES:
            return []
        return list(dict.fromkeys([self.anchor, *hopeful[:2]]))

    def _winner(self) -> Entry:
        leaders, challengers = self.leaders, self._challengers()
        if not self.tallies:
            return leaders.incumbent or self.baseline
        if not leaders.default:
            return challengers[0]
        return next((e for e in challengers if self._claim(e).wins), leaders.default)

    def _verdict(self) -> Verdict:
        """Every time is put on the scale of the machine's speed in this round."""
        winner, anchor, timed, revised = self._winner(), self.anchor, {}, {}
        if anchor:
            seconds = statistics.median(self.tallies[anchor].own)
            self.timing.drift.note(seconds / anchor.seconds, is_last=True)
            revised = {t.number: t for t in self.leaders.rescaled(seconds / anchor.seconds)}
            timed = {
                entry: replace(
                    entry.trial, seconds=seconds * tally.ratio.value, samples=tuple(tally.own)
                )
                for entry, tally in self.tallies.items()
            }
        base = timed.get(self.baseline, self.baseline.trial)
        revised |= {trial.number: trial for trial in (*timed.values(), *self.failed)}
        best = base if winner is self.baseline else revised.get(winner.trial.number, winner.trial)
        revised.pop(base.number, None)
        gain = (
            gain_of(best.seconds or 0, self._over_default(winner)) if self.leaders.default else None
        )
        return Verdict(
            best,
            gain,
            base.seconds or 0,
            base.samples,
            list(revised.values()),
            self.was_crowded,
            bool(timed),
        )
