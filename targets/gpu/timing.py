"""Time GPU work between two events, with cold caches and with the launches queued in advance."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_float, c_int, c_size_t, c_void_p

from autotune.ir.limits import GpuLimits
from autotune.targets.executable import Executable
from autotune.targets.frames import Frame
from autotune.targets.gpu.arrays import Place
from autotune.targets.gpu.device import runtime

# Even with a small cache, one flush lasts long enough for the host to queue a few launches.
_LEAST_FLUSH_BYTES, _EMULATED_FLUSH_BYTES = 64 << 20, 4096
_MOST_FLUSHES = 16
# For work that takes longer than this, launch latency is negligible.
_SHORT_SECONDS = 2e-3
_Work = ctypes.CFUNCTYPE(c_int, c_void_p)


class _Timing(ctypes.Structure):
    _fields_ = (
        ("stream", c_void_p),
        ("flush", c_void_p),
        ("flush_bytes", c_size_t),
        ("head_start", c_int),
        ("ran_dry", c_int),
        ("milliseconds", c_float),
    )


class _Repeats(ctypes.Structure):
    _fields_ = (
        ("program", c_void_p),
        ("frames", c_void_p),
        ("sizes", c_void_p),
        ("count", c_int),
        ("fetches", c_int),
    )


def flush_bytes(limits: GpuLimits) -> int:
    """Writing twice the size of the caches leaves nothing else in them."""
    return max(2 * (limits.l2_bytes + limits.l3_bytes), _LEAST_FLUSH_BYTES)


class Stopwatch:
    """Times one piece of work. With `runs_ahead`, the host's time to queue the work is excluded.

    The device flushes its caches while the host queues the work. If flushing ends first, the time
    includes some host time. `was_early` is then set, and the next run starts with more flushes.
    """

    def __init__(self, place: Place, runs_ahead: bool) -> None:
        self.place = place
        self.flushes = int(runs_ahead)
        self.was_early = False

    def time_calls(self, executable: Executable, frames: Sequence[Frame]) -> float:
        """Run one call on each frame between one pair of events, and return the mean seconds."""
        addresses = (c_void_p * len(frames))(*(ctypes.addressof(f.addresses) for f in frames))
        repeats = _Repeats(
            executable.loaded(self.place).handle,
            ctypes.addressof(addresses),
            ctypes.addressof(frames[0].sizes),
            len(frames),
            not self.flushes,
        )
        fault, seconds = self._time(runtime().autotune_repeat, ctypes.addressof(repeats))
        if fault:
            raise executable.error(fault)
        return seconds / len(frames)

    def time(self, work: Callable[[], object]) -> float:
        """Time the GPU work that `work` queues on the place's stream, in seconds."""
        raised: list[BaseException] = []

        def guarded(_: object) -> int:
            try:
                work()
            except BaseException as error:  # exceptions cannot propagate through C
                raised.append(error)
            return 0

        _, seconds = self._time(_Work(guarded), None)
        if raised:
            raise raised[0]
        return seconds

    def _time(self, work: object, context: int | None) -> tuple[int, float]:
        place, target = self.place, self.place.device.target
        assert target.gpu
        nbytes = _EMULATED_FLUSH_BYTES if target.emulated else flush_bytes(target.gpu)
        flush = place.empty((nbytes,), "uint8")
        timing = _Timing(place.stream, flush.address, nbytes, self.flushes)
        fault = place.device.call("time", ctypes.addressof(timing), work, context)
        seconds = float(timing.milliseconds) / 1000
        self.was_early = (
            bool(timing.ran_dry) and seconds < _SHORT_SECONDS and 0 < self.flushes < _MOST_FLUSHES
        )
        self.flushes *= 4 if self.was_early else 1
        return fault, seconds
