"""Races, the final round, and what a result says about the default."""

import os
import random
import subprocess
import sys
import time

import pytest

import autotune
from autotune.cli.output import record_json, record_text
from autotune.measure import crowding, races
from autotune.measure.crowding import Crowd, ThreadClocks
from autotune.measure.races import Rival, Sample, race
from autotune.measure.ratios import Ratio
from autotune.measure.worker import Worker
from autotune.measure.workload import Measurement, Status, ThreadUse
from autotune.search import drift
from autotune.search.strategies import Proposal
from tests import kernels

on_linux = pytest.mark.skipif(not crowding.HAS_SCHEDULER_TIMES, reason="needs Linux's /proc")


def noisy(seconds, count, source, noise=0.1):
    """One run in ten is interrupted."""
    return [
        seconds * source.lognormvariate(0, noise) * (5 if source.random() < 0.1 else 1)
        for _ in range(count)
    ]


def test_an_interval_holds_the_true_ratio_and_equals_seldom_win():
    source = random.Random(0)
    equals = [Ratio.of(noisy(1, 15, source), noisy(1, 15, source)) for _ in range(400)]
    assert sum(ratio.low < 1 < ratio.high for ratio in equals) >= 0.95 * 400
    assert sum(ratio.wins for ratio in equals) <= 4
    assert sum(Ratio.of(noisy(0.7, 15, source), noisy(1, 15, source)).wins for _ in range(100)) > 75


@pytest.mark.parametrize(
    ("ratio", "status", "pairs"),
    [(9, "pruned", 2), (1.5, "ok", 2), (0.5, "ok", 3), (1.04, "ok", 7), (0.98, "ok", 15)],
)
def test_a_race_is_as_long_as_it_is_close(ratio, status, pairs, monkeypatch):
    monkeypatch.setattr(races.time, "monotonic", lambda: 0.0)
    result = race(Sample(ratio / 1e3), lambda: Sample(ratio / 1e3), Rival(lambda: Sample(1e-3)))
    assert (result.status, len(result.samples), len(result.rival.samples)) == (status, pairs, pairs)


def test_a_long_rival_does_not_run_again_for_each_slow_candidate():
    runs = []
    rival = Rival(lambda: runs.append(1) or Sample(5.0))
    assert [race(Sample(8.0), None, rival).rival.samples for _ in range(3)] == [(5.0,)] * 3
    assert len(runs) == 1


def test_cores_count_as_crowded_only_while_others_take_ours():
    def after(crowd, taken, cores):
        crowd.note(2 * taken, 2, cores)
        return crowd.is_present

    crowd = Crowd(threads=2)
    assert [after(crowd, taken, 2) for taken in (0.1, 0.7, 0.35, 0)] == [False, True, True, False]
    assert [after(Crowd(threads=2), taken, 8) for taken in (5, 7)] == [False, True]


@on_linux
def test_a_busy_neighbour_is_noticed_and_its_time_is_not_counted():
    allowed, crowd = os.sched_getaffinity(0), Crowd(threads=1)
    os.sched_setaffinity(0, {min(allowed)})
    neighbour = subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"])
    try:
        with crowd.watching(os.getpid()):
            clocks, began, worked = ThreadClocks(), time.monotonic(), time.thread_time()
            while time.thread_time() - worked < 0.5:
                pass
            seconds = time.monotonic() - began
            alone, _ = clocks.alone(seconds)
    finally:
        neighbour.kill()
        neighbour.wait()
        os.sched_setaffinity(0, allowed)
    assert 0.5 <= alone < 0.75 * seconds
    assert crowd._excess > 0


class Machine:
    """Decides the times: `seconds` are those of each trial in turn, and the last of any other code."""

    def __init__(self, monkeypatch, seconds, threads=(), slowdown=lambda trials: 1, noise=0.0):
        self.seconds, self.threads, self.slowdown, self.noise = seconds, threads, slowdown, noise
        self.digests, self.source = [], random.Random(0)
        monkeypatch.setattr(Worker, "measure", self.measure)
        monkeypatch.setattr(Worker, "retime", lambda _, codes, *limits: list(map(self.time, codes)))

    def time(self, binary, rival=None):
        digest = binary.artifact.digest
        number = self.digests.index(digest) if digest in self.digests else -1
        seconds = self.seconds[number] * self.slowdown(len(self.digests))
        samples = [seconds * (1 + self.noise * self.source.uniform(-1, 1)) for _ in range(15)]
        threads = ThreadUse(*self.threads[number]) if self.threads else None
        return Measurement(Status.OK, tuple(samples), "", {}, threads, rival and self.time(rival))

    def measure(self, binary, best, deadline, rival):
        self.digests.append(binary.artifact.digest)
        return self.time(binary, rival)


def tune(trials, **options):
    return autotune.tune(kernels.scale, kernels.pair(3, 40), trials=trials, seed=0, **options)


def test_a_result_tells_the_gain_over_the_default(monkeypatch):
    Machine(monkeypatch, [2e-3, 1e-3, 9e-3], noise=0.1)
    result = tune(2, target="cpu")
    low, high = result.gain_interval
    assert 1.7 < low < result.gain == result.default_seconds / result.best.seconds < high < 2.3
    assert autotune.lookup(kernels.scale, kernels.pair(3, 40), target="cpu") == result.best
    shown = f"{result.gain:.2f}x the default ({low:.2f} to {high:.2f})"
    assert all(shown in text for text in (repr(result), record_text("k", result.best)))
    assert shown in autotune.report()
    assert record_json("k", result.best)["gain"] == result.gain


@pytest.mark.parametrize(
    "machine",
    [
        {"seconds": [1e-3, 0.97e-3, 9e-3], "noise": 0.3},
        {"seconds": [1e-3, 0.3e-3, 0.3e-3], "threads": [(2, 1.2), (1, 1), (1, 1)]},
        {"seconds": [1e-3, 0.8e-3, 9e-3], "threads": [(2, 1.5), (2, 2), (1, 1)]},
    ],
    ids=["within the noise", "fewer threads in a crowd", "more work in a crowd"],
)
def test_a_doubtful_winner_does_not_replace_the_default(monkeypatch, machine):
    Machine(monkeypatch, **machine)
    result = tune(2, target="cpu")
    assert result.best.schedule.to_json() == result.trials["schedule"][0]
    assert (result.gain, result.default_seconds) == (1, result.best.seconds)
    assert "nothing beat the default" in record_text("k", result.best)
    assert result.trials["provenance"][0]["crowded"] == ("threads" in machine)


def test_trials_still_compare_when_the_card_slows_down(monkeypatch):
    class Noting:
        def __init__(self, draw):
            self.knob = next(k for k in draw([{}])[0].offered.values() if len(k.options) > 2)
            self.left = [o for o in self.knob.options if o != self.knob.default]

        def propose(self, count):
            return [Proposal({self.knob.key: self.knob.move_to(self.left.pop())})]

        def observe(self, outcome):
            told.append(outcome.seconds)

    told = []
    Machine(monkeypatch, [1.0, 0.9, 0.8, 0.7], slowdown=lambda trials: 2 if trials > 2 else 1)
    monkeypatch.setattr(drift, "_PERIOD_SECONDS", 0)
    result = tune(3, target="cuda", emulate=True, objective="device", strategy=Noting)
    assert told == pytest.approx([1.0, 0.9, 0.8])
    assert list(result.trials["seconds"]) == pytest.approx([2.0, 1.8, 1.6])
    assert result.gain == pytest.approx(1.25)
    assert result.trials["provenance"][0]["drift"] == pytest.approx([1, 2, 2])
