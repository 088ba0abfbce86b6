"""What a worker is given, and what it reports."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from autotune.targets.executable import Binary


class Status(StrEnum):
    OK = "ok"
    PRUNED = "pruned"
    ILLEGAL = "illegal"
    BUILD_FAILED = "build_failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    WRONG = "wrong"


@dataclass(frozen=True, order=True)
class ThreadUse:
    """How many threads `ran` at all, and the work of all over that on the critical path."""

    ran: int
    busy: float


@dataclass(frozen=True)
class Measurement:
    status: Status
    samples: tuple[float, ...] = ()
    reason: str = ""
    # The time of each outermost loop nest in seconds, keyed by the name of one of its loops.
    nest_seconds: Mapping[str, float] = field(default_factory=dict)
    # Known only on crowded cores.
    threads: ThreadUse | None = None
    # The code that it was raced against, with a sample for each of its own.
    rival: Measurement | None = None

    @property
    def seconds(self) -> float | None:
        return statistics.median(self.samples) if self.samples else None


@dataclass(frozen=True)
class Workload:
    """Host copies of a call's arguments, and the baseline that computes the expected results.

    The kernel never reads the old content of the `poisoned` arrays. `depth` is the length of its
    longest floating-point reduction, or 0 if results must match to the last bit.
    """

    arrays: Mapping[str, Any]
    sizes: Mapping[str, int]
    outputs: tuple[str, ...]
    poisoned: frozenset[str]
    depth: int
    baseline: Binary
    # The arrays that are to live on the device.
    resident: frozenset[str]
    # The epsilon of a half or of TF32, if the kernel rounds to one on its way.
    coarse_epsilon: float = 0.0
    # Results from elsewhere, which the baseline must give too.
    expected: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Reference:
    """The baseline's results, and its time."""

    outputs: Mapping[str, Any]
    seconds: float
