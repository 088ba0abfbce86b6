"""The device's part of a search: check and time candidates, each within a limit."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from autotune.kernels.source import Call
from autotune.measure.pools import Pool
from autotune.measure.workload import Measurement
from autotune.search.builders import Builders
from autotune.search.drift import Drift
from autotune.search.leaderboard import Entry, Leaderboard
from autotune.search.workloads import load
from autotune.targets.executable import Binary


class Timing:
    """`seconds` is how long the device has been kept busy. Raises `OutOfTime` past the budget."""

    def __init__(self, pool: Pool, builders: Builders) -> None:
        self.pool, self.builders, self.seconds = pool, builders, 0.0
        self.drift = Drift()
        # What was loaded last, with which another device can be brought to the same state.
        self.loaded: tuple[Call, Binary, float] | None = None
        # In a team, others may work on the search while this device is waited for.
        self.waiting: Callable[[], AbstractContextManager[object]] = nullcontext
        # A GPU's first run loads code, and perhaps a library.
        self._start_up = 20 if pool.target.gpu else 1

    def baseline(self, call: Call, binary: Binary, limit: float) -> float:
        """Hand the arguments to the device, and time the code that candidates are checked against."""
        self.loaded = call, binary, limit
        with self._using_device([binary]):
            return load(call, binary, self.pool, limit)

    def check(self, binary: Binary, limit: float) -> Measurement:
        with self._using_device([binary]):
            return self.pool.timer.check(binary, limit + self._start_up)

    def candidate(self, binary: Binary, holder: Entry | None, slow_seconds: float) -> Measurement:
        """Race the incumbent, if there is one yet."""
        level = self.drift.level
        best = holder.seconds * level if holder else math.inf
        slowest = min(3 * slow_seconds * max(level, 1), (30 if best < 0.1 else 3) * best)
        rival = holder.binary if holder else None
        with self.waiting(), self._using_device([binary, rival or binary]):
            result = self.pool.timer.measure(binary, best, slowest + self._start_up, rival)
        if holder and result.rival and result.rival.seconds:
            self.drift.note(result.rival.seconds / holder.seconds)
        return result

    def joules(self, binary: Binary) -> float | None:
        with self.waiting(), self._using_device([binary]):
            return self.pool.timer.joules(binary)

    def by_turns(
        self, binaries: list[Binary], seconds: float, leaders: Leaderboard
    ) -> list[Measurement]:
        limit = 3 * max(leaders.slow_seconds, leaders.final_round_seconds) + self._start_up
        with self._using_device(binaries):
            return self.pool.timer.retime(binaries, seconds, limit)

    @contextmanager
    def _using_device(self, binaries: Sequence[Binary]) -> Iterator[None]:
        # Code that computes on the host is timed with no compiler of ours running beside it.
        if any(binary.artifact.computes_on_host for binary in binaries):
            self.builders.wait()
        self.pool.timer.allow(self.builders.budget.seconds_left)
        began = time.monotonic()
        yield
        self.seconds += time.monotonic() - began
