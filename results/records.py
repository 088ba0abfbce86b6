"""What is stored, as plain values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from autotune.ir.errors import DatabaseError, UsageError
from autotune.search_spaces.knobs import Knob
from autotune.transformations import KnobValues, Schedule
from autotune.transformations.schedule import renaming

LONGEST_EXPERIMENT = 100
# What a region of a PyTorch model leaves to PyTorch, once that is measured: nothing, the product or
# convolution that it begins with, or all of it.
FALLBACKS = ("none", "library", "all")


@dataclass(frozen=True)
class StudyKey:
    """Identifies a study. `sizes` are in the order of the program's symbols.

    The `objective` is `host` if the time includes transfers, `device` if the arrays live there.
    """

    fingerprint: str
    target: str
    device: str
    objective: str
    sizes: tuple[int, ...]
    # Kernels with the same loops and subscripts share this, and can borrow each other's schedules.
    structure: str = ""
    # The fingerprint that earlier releases stored, which depends on the kernel's variable names.
    former_fingerprint: str = ""
    # Each experiment has its own trials and budget. A lookup reads them all.
    experiment: str = ""

    @property
    def fingerprints(self) -> tuple[str, ...]:
        return self.fingerprint, self.former_fingerprint or self.fingerprint


@dataclass(frozen=True)
class Record:
    """A best schedule. `origin` is `exact`, `nearest` (other sizes or threads) or `similar` (another kernel).

    `sizes` and the times are those that it was tuned with. `gain_interval` bounds the `gain` with
    95% confidence. Both are None if the schedule was never raced against the default.
    The baseline's time is an estimate if it was run at a reduced size only. For a region of a PyTorch
    model, `fallback` says what is faster in PyTorch: `none`, the `library` call, or `all` of it.

    If the timeout of `tune` ends before anything is timed, the origin is `unmeasured`, the times
    are NaN and the schedule is empty.
    """

    schedule: Schedule
    seconds: float
    sizes: Mapping[str, int]
    origin: str
    baseline_seconds: float
    target: str
    device: str
    objective: str
    pinned: bool = False
    default_seconds: float | None = None
    gain_interval: tuple[float, float] | None = None
    experiment: str = ""
    baseline_is_estimate: bool = False
    fallback: str = ""

    @property
    def gain(self) -> float | None:
        """The default schedule's time over this one's."""
        return self.default_seconds and self.default_seconds / self.seconds

    @property
    def knobs(self) -> dict[str, Any]:
        """The value of each knob of a hand-written kernel. For others it is empty."""
        return knobs_of(self.schedule)

    @property
    def exact(self) -> bool:
        return self.origin == "exact"


@dataclass(frozen=True)
class Gain:
    """The default schedule's time beside a best one's, and the bounds of their ratio."""

    default_seconds: float
    low: float
    high: float


@dataclass(frozen=True)
class Trial:
    """`knobs` has the value of each knob by name, and `offered` each knob as `Knob.to_stored` gives it.

    `features` describe the scheduled program to a cost model.
    """

    number: int
    status: str
    schedule: Schedule
    seconds: float | None = None
    reason: str = ""
    digest: str = ""
    samples: tuple[float, ...] = ()
    compile_seconds: float = 0.0
    knobs: Mapping[str, Any] = field(default_factory=dict)
    resources: Mapping[str, int] = field(default_factory=dict)
    offered: Sequence[Sequence[Any]] = ()
    features: Mapping[str, float] = field(default_factory=dict)
    # The energy of one call, if that was measured.
    joules: float | None = None
    timed_on: str = ""

    def renamed(self, names: Sequence[str]) -> Trial:
        """Its knobs, as they are called in a version of the kernel whose elements have these names."""
        if len(names) != len(self.schedule.names) or tuple(names) == self.schedule.names:
            return self
        rename, knobs, offered = renaming(self.schedule.names, names), {}, []
        for knob in self.offered_knobs():
            shown = knob.renamed(rename)
            knobs[shown.name] = shown.options[knob.options.index(self.knobs[knob.name])]
            offered.append(shown.to_stored())
        return replace(self, knobs=knobs, offered=offered)

    def offered_knobs(self) -> list[Knob]:
        with suppress(KeyError, TypeError, ValueError):
            knobs = list(map(Knob.from_stored, self.offered))
            if all(self.knobs[knob.name] in knob.options for knob in set(knobs)):
                return knobs
        raise DatabaseError(f"the knobs of the stored trial {self.number} are damaged")


def knobs_of(schedule: Schedule) -> dict[str, Any]:
    steps = (step for step in schedule.steps if isinstance(step, KnobValues))
    return {name: value for step in steps for name, value in step.knobs.items()}


def require_experiment(name: object, what: str) -> None:
    if not isinstance(name, str) or len(name) > LONGEST_EXPERIMENT or not name.isprintable():
        raise UsageError(
            f"{what} must be text of up to {LONGEST_EXPERIMENT} printable characters, "
            f"not {name!r:.40}"
        )


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.4g} {unit}"


def gain_text(gain: float, interval: tuple[float, float] | None) -> str:
    if gain == 1:
        return "nothing beat the default"
    return f"{gain:.2f}x the default" + (
        " ({:.2f} to {:.2f})".format(*interval) if interval else ""
    )


def sizes_text(sizes: Mapping[str, int]) -> str:
    shapes: dict[str, list[str]] = {}
    for name, size in sizes.items():
        shapes.setdefault(name.partition(".shape")[0], []).append(str(size))
    return ", ".join(f"{name} {'x'.join(extents)}" for name, extents in shapes.items())
