"""Time a candidate by turns with a rival, for no longer than it takes to tell which is faster."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from autotune.measure.ratios import Ratio
from autotune.measure.workload import Measurement, Status, ThreadUse

# A run this long needs no warm-up, and is too expensive to repeat.
LONG_SECONDS = 0.3
FEWEST_SAMPLES, MOST_SAMPLES = 3, 15
# A candidate this many times slower than the best cannot win by any luck in timing.
HOPELESS = 3.0
# The time for a candidate that is behind, and for one that is ahead but not yet sure to be.
_BEHIND_SECONDS, _AHEAD_SECONDS = 0.08, 0.6
# A rival's long run stands for its speed until so many times its length have passed.
_FRESH_LENGTHS = 10


@dataclass(frozen=True)
class Sample:
    """One timed call. See `Measurement` for the fields."""

    seconds: float
    nest_seconds: Mapping[str, float] = field(default_factory=dict)
    threads: ThreadUse | None = None


def measurement_of(samples: Sequence[Sample]) -> Measurement:
    nests = {
        name: statistics.median(sample.nest_seconds[name] for sample in samples)
        for name in samples[0].nest_seconds
    }
    uses = sorted(sample.threads for sample in samples if sample.threads)
    threads = uses[len(uses) // 2] if uses else None
    return Measurement(Status.OK, tuple(s.seconds for s in samples), "", nests, threads)


class Rival:
    """The code to beat, which stays loaded from one race to the next."""

    def __init__(self, sample: Callable[[], Sample]) -> None:
        self._sample, self._latest, self._taken = sample, Sample(0.0), 0.0

    def sample(self) -> Sample:
        self._latest, self._taken = self._sample(), time.monotonic()
        return self._latest

    def recent_sample(self) -> Sample:
        """A new one, unless that would take long and the last is still fresh."""
        seconds, age = self._latest.seconds, time.monotonic() - self._taken
        is_fresh = seconds > LONG_SECONDS and age < _FRESH_LENGTHS * seconds
        return self._latest if is_fresh else self.sample()


def _cut_if_hopeless(result: Measurement, best: float) -> Measurement:
    if (seconds := min(result.samples)) <= HOPELESS * best + 1e-4:
        return result
    reason = f"cut short at {seconds / best:.1f} times the best time so far"
    return replace(result, status=Status.PRUNED, reason=reason)


def time_alone(first: Sample, sample: Callable[[], Sample], best: float) -> Measurement:
    """Time code that has no rival yet, given its `first` sample."""
    samples, began = [first], time.monotonic() - first.seconds
    if (result := _cut_if_hopeless(measurement_of(samples), best)).status is Status.PRUNED:
        return result
    while len(samples) < MOST_SAMPLES:
        enough = _BEHIND_SECONDS if len(samples) >= FEWEST_SAMPLES else LONG_SECONDS
        if time.monotonic() - began > enough:
            break
        samples.append(sample())
    return measurement_of(samples)


def race(first: Sample, sample: Callable[[], Sample], rival: Rival) -> Measurement:
    """Add pairs of samples to a candidate's `first` until the race is decided, or not worth more."""
    began = time.monotonic() - first.seconds
    ours, theirs = [first], [rival.recent_sample()]
    while not _is_over(ours, theirs, time.monotonic() - began):
        # Each goes first in turn, since one may leave the caches or the clock rate to the other.
        turns = [(theirs, rival.sample), (ours, sample)]
        for samples, take in turns if len(ours) % 2 else reversed(turns):
            samples.append(take())
    result = replace(measurement_of(ours), rival=measurement_of(theirs))
    return _cut_if_hopeless(result, max(each.seconds for each in theirs))


def _is_over(ours: Sequence[Sample], theirs: Sequence[Sample], spent: float) -> bool:
    ratio = Ratio.of([s.seconds for s in ours], [s.seconds for s in theirs])
    is_long = ours[0].seconds + theirs[0].seconds > LONG_SECONDS
    if len(ours) < FEWEST_SAMPLES and not is_long:
        # One interruption can make a short run look slow, or its rival. A second pair is cheap.
        is_cheap = len(ours) == 1 and spent < _BEHIND_SECONDS / 4
        return not ratio.may_win and not is_cheap
    if ratio.wins or not ratio.may_win or len(ours) >= MOST_SAMPLES:
        return True
    return spent > (_BEHIND_SECONDS if ratio.value >= 1 else _AHEAD_SECONDS)
