"""What is stored, as plain values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from autotune.transformations import Schedule


@dataclass(frozen=True)
class StudyKey:
    """What a timing belongs to. `sizes` are in the order of the program's symbols.

    The `objective` is `host` if the time includes transfers, `device` if the arrays live there.
    """

    fingerprint: str
    target: str
    device: str
    objective: str
    sizes: tuple[int, ...]


@dataclass(frozen=True)
class Record:
    """A best schedule. Unless it is `exact`, it was tuned and timed for other `sizes`."""

    schedule: Schedule
    seconds: float
    sizes: Mapping[str, int]
    exact: bool
    baseline_seconds: float
    target: str
    device: str
    objective: str


@dataclass(frozen=True)
class Trial:
    """`search_state` is whatever the search needs to pick up from here."""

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
    search_state: Mapping[str, Any] = field(default_factory=dict)
