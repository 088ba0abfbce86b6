"""Timing on cores that other processes use too.

Turns cancel a slowdown that hits all code alike, but a busy neighbour does not: it costs threaded code
far more than serial code. So on crowded cores a run is given the time that it would take alone.
All this reads Linux's /proc. Elsewhere the cores never count as crowded.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from autotune.measure.workload import ThreadUse
from autotune.targets.cpu.runtime import excess_seconds

# Other processes may take this much of one of our cores before it counts.
_TOLERATED_CORES = 0.4
# The seconds of a core beyond that which make it crowded, and the most that are remembered.
_CROWDED_SECONDS, _MOST_SECONDS = 0.06, 0.6
# How Linux numbers the CPU clocks of a process and of a thread.
_PROCESS_CLOCK, _THREAD_CLOCK = 2, 6
HAS_SCHEDULER_TIMES = Path("/proc/self/schedstat").exists()


def _cpu_seconds(identifier: int, kind: int) -> float:
    return time.clock_gettime(~identifier << 3 | kind)


def _others_seconds(process: int, cores: set[int]) -> float:
    """How long these cores have worked for anything but the process, from an arbitrary start."""
    names, ticks = {f"cpu{core}" for core in cores}, 0
    for name, *counts in map(str.split, Path("/proc/stat").read_text().splitlines()):
        if name in names:
            ticks += sum(map(int, counts[:3]))  # user, nice and system
    return ticks / os.sysconf("SC_CLK_TCK") - _cpu_seconds(process, _PROCESS_CLOCK)


class Crowd:
    """Watches whether other processes leave enough cores for so many `threads`."""

    def __init__(self, threads: int) -> None:
        self.is_present = False
        self._threads, self._excess = threads, 0.0

    @contextmanager
    def watching(self, process: int) -> Iterator[None]:
        """Watch while the `process` is all that we have running."""
        before = None
        with suppress(OSError):
            if HAS_SCHEDULER_TIMES:
                cores = os.sched_getaffinity(process)
                before, began = _others_seconds(process, cores), time.monotonic()
        try:
            yield
        finally:
            with suppress(OSError):  # the process has crashed
                if before is not None:
                    taken = _others_seconds(process, cores) - before
                    self.note(taken, time.monotonic() - began, len(cores))

    def note(self, taken: float, seconds: float, cores: int) -> None:
        """Within so many `seconds`, others have `taken` this much time on the `cores`."""
        allowed = (max(cores - self._threads, 0) + _TOLERATED_CORES) * seconds
        # Each core's time is counted in coarse ticks, whose errors add up.
        scale = math.sqrt(max(cores / 2, 1))
        self._excess = min(max(self._excess + (taken - allowed) / scale, 0), _MOST_SECONDS)
        self.is_present = self._excess > (0 if self.is_present else _CROWDED_SECONDS)


def _thread_times() -> dict[str, tuple[float, float]]:
    """For each thread of this process, its seconds on a core and its seconds in line for one."""
    found = {}
    for thread in os.listdir("/proc/self/task"):
        with suppress(OSError), open(f"/proc/self/task/{thread}/schedstat", "rb", 0) as file:
            waited = int(file.read().split()[1]) / 1e9
            found[thread] = _cpu_seconds(int(thread), _THREAD_CLOCK), waited
    return found


class ThreadClocks:
    """Started before a run. Threads must sleep when they wait, or their spinning counts as work."""

    def __init__(self) -> None:
        self._before, self._excess = _thread_times(), excess_seconds()

    def alone(self, seconds: float) -> tuple[float, ThreadUse | None]:
        """What a run of so many `seconds` would have taken alone, and how it used its threads."""
        worked, waited = {}, 0.0
        for thread, (work, wait) in _thread_times().items():
            work_before, wait_before = self._before.get(thread, (0, 0))
            worked[int(thread)] = min(work - work_before, seconds)
            waited += wait - wait_before
        # Each threaded loop lasts as long as its longest share, whichever thread had that.
        path = worked.get(threading.get_native_id(), 0) + excess_seconds() - self._excess
        if not (path := max([path, *worked.values()])):
            return seconds, None
        use = ThreadUse(sum(work > 0 for work in worked.values()), sum(worked.values()) / path)
        # It also takes at least what is left without any waiting.
        return max(path, seconds - waited), use
