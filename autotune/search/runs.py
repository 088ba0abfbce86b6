"""One run of a study, and what it needs of the driver: the database, a display and further devices."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from autotune.kernels.source import Call
from autotune.measure.pools import Leases, Pool, Processor
from autotune.results.history import Archive
from autotune.results.studies import Study
from autotune.search.budget import Budget
from autotune.search.jobs import Job


@dataclass(frozen=True)
class Progress:
    """The state of a search. The times are None until the baseline has run."""

    trials: int
    baseline_seconds: float | None = None
    best_seconds: float | None = None
    # How long this run has kept its devices busy.
    device_seconds: float = 0.0
    default_seconds: float | None = None
    trials_since_gain: int = 0


@dataclass(frozen=True)
class Loans:
    """The further devices that a run has been `lent`, each with whether it may still keep it.

    The run must `give_back` each, and say whether it was lost.
    """

    lent: Callable[[], Mapping[Processor, bool]] = dict
    give_back: Callable[[Processor, bool], object] = lambda processor, was_lost: None


@dataclass(frozen=True)
class Driver:
    """`report` may raise to end the run. `begin` records it, with the facts of its device."""

    study: Study
    archive: Archive
    report: Callable[[Progress], object]
    begin: Callable[[Mapping[str, Any]], object]
    loans: Loans = field(default_factory=Loans)


@dataclass(frozen=True)
class Run:
    """One job on the device of a `pool`."""

    job: Job
    call: Call
    pool: Pool
    leases: Leases
    budget: Budget
    driver: Driver
