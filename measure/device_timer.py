"""Timing one candidate on a GPU."""

from __future__ import annotations

from collections.abc import Mapping

from autotune.measure.copies import Copies
from autotune.targets.executable import Executable
from autotune.targets.gpu.timing import Stopwatch

# A pair of events costs a few microseconds, so shorter calls are repeated to fill about this long.
_REGION_SECONDS = 200e-6
_MOST_REPEATS, _MOST_REPEAT_BYTES = 32, 256 << 20
# The runtime builds a graph only when it sees the same launch sequence for the second time.
_GRAPH_WARM_UPS = 2


class DeviceTimer:
    """Each repeat runs on its own copy of the arrays, so it starts from fresh, uncached data."""

    def __init__(self, executable: Executable, copies: Copies, sizes: Mapping[str, int]) -> None:
        artifact = executable.artifact
        assert artifact.plan and copies.place
        self.executable, self.copies, self.sizes = executable, copies, sizes
        runs_ahead = artifact.plan.runs_ahead and not artifact.computes_on_host
        self.stopwatch = Stopwatch(copies.place, runs_ahead)
        # 0 until the first run has shown how long a call takes.
        self.repeats = int(not runs_ahead)
        self._warm_ups = _GRAPH_WARM_UPS * artifact.plan.has_graphs
        self._runs = 0

    def attempt(self) -> float | None:
        """The seconds of one call, or None if this run only served to set up the next."""
        executable, count = self.executable, max(self.repeats, 1)
        frames = [
            executable.frame(arrays, self.sizes, self.copies.place)
            for arrays in self.copies.restored(executable.artifact.written, count)
        ]
        seconds = self.stopwatch.time_calls(executable, frames)
        self._runs += 1
        if self._runs <= self._warm_ups or self.stopwatch.was_early:
            return None
        if not self.repeats:
            nbytes = frames[0].nbytes
            wanted = int(_REGION_SECONDS / max(seconds, 1e-9))
            self.repeats = max(min(wanted, _MOST_REPEATS, _MOST_REPEAT_BYTES // max(nbytes, 1)), 1)
            if self.repeats > 1:
                self._runs = 0
                return None
        return seconds
