"""The energy of one call, from the counter that NVIDIA's cards have had since Volta."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

from autotune.measure.copies import Copies
from autotune.targets.executable import Executable

# The counter is updated only every 20 to 100 ms, so a reading spans several updates.
_SECONDS, _MOST_SECONDS_TO_AN_UPDATE = 0.4, 2.0
_MOST_CALLS, _MOST_BYTES = 32, 256 << 20


def _joules_each(work: Callable[[], object], counter: Callable[[], float]) -> float:
    """Repeat the work from one update of the counter to a later one. 0 if it stands still."""

    def until_an_update() -> tuple[float, int]:
        before, count, latest = counter(), 0, time.monotonic() + _MOST_SECONDS_TO_AN_UPDATE
        while not count or ((now := counter()) == before and time.monotonic() < latest):
            work()
            count += 1
        return now, count

    (start, _), count, ends = until_an_update(), 0, time.monotonic() + _SECONDS
    while time.monotonic() < ends:
        work()
        count += 1
    end, more = until_an_update()
    return (end - start) / (count + more)


class EnergyMeter:
    """Every call starts from the caller's data. What restoring that takes is measured apart."""

    def __init__(
        self, copies: Copies, sizes: Mapping[str, int], counter: Callable[[], float]
    ) -> None:
        self._copies, self._sizes, self._counter = copies, sizes, counter
        nbytes = sum(array.nbytes for array in copies.pristine.values())
        self._calls = max(min(_MOST_CALLS, _MOST_BYTES // max(nbytes, 1)), 1)
        self._restoring: dict[frozenset[str], float] = {}

    def joules(self, executable: Executable) -> float | None:
        place, written = self._copies.place, executable.artifact.written
        assert place

        def restore_and_run(count: int) -> None:
            for arrays in self._copies.restored(written, self._calls)[:count]:
                executable.run(arrays, self._sizes, place)
            place.wait()

        if written not in self._restoring:
            self._restoring[written] = _joules_each(lambda: restore_and_run(0), self._counter)
        whole = _joules_each(lambda: restore_and_run(self._calls), self._counter)
        return own if (own := (whole - self._restoring[written]) / self._calls) > 0 else None
