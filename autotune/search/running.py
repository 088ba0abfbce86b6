"""One job on one device, from its arguments to its stored record."""

from __future__ import annotations

import math
import platform
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from typing import Any

from autotune.ir.errors import AutotuneError, OutOfTime, SetupError
from autotune.ir.tree import written_names
from autotune.kernels.api import prepare
from autotune.kernels.kernel import Kernel
from autotune.kernels.source import Call
from autotune.measure.pools import Devices, Processor, WorkerLost
from autotune.measure.worker import ChildLost
from autotune.results.database import Database
from autotune.results.history import Archive
from autotune.results.lookup import devices_of
from autotune.results.records import StudyKey
from autotune.results.studies import Study
from autotune.search.hosted import tune_on_its_node
from autotune.search.jobs import Job
from autotune.search.loop import tune_study
from autotune.search.restrictions import require_known_patterns
from autotune.search.runs import Driver, Loans, Progress, Run
from autotune.search.workloads import space_of

# How often in a row a job may lose its worker without gaining a trial.
MOST_LOSSES = 3
_NOTABLE_DRIFT = 0.1
_SECONDS_FOR_A_STARTING_CLUSTER = 600.0


class Unmeasured(AutotuneError):
    """The time ran out before even the default schedule had been timed."""

    def __init__(self, message: str, key: StudyKey) -> None:
        super().__init__(message)
        self.key = key


def models_for(job: Job, devices: Devices, database: Database) -> list[str]:
    """The models of device that a job is to run on. Raises if there is none."""
    counts = Counter(
        processor.target.device
        for processor in devices.processors(job.target_name, job.is_emulated)
    )
    if not counts:
        raise SetupError(f"cannot run on {job.target_name}: {devices.why_none(job.target_name)}")
    wanted = (job.device or "").lower()
    if wanted == "each":
        return sorted(counts)
    named = [model for model in counts if wanted == model.lower()] or [
        m for m in counts if wanted in m.lower()
    ]
    if not named:
        raise SetupError(f"no device is a `{job.device}`: there are {'; '.join(sorted(counts))}")
    # A job that is resumed must find its trials, whatever nodes have joined since.
    used = devices_of(database, getattr(job.kernel, "__name__", "")) if len(named) > 1 else set()
    return [min(named, key=lambda model: (model not in used, -counts[model], model))]


def patience_for(devices: Devices, wait: float | None) -> float:
    """How long a job waits for a device that is not there."""
    return _SECONDS_FOR_A_STARTING_CLUSTER * devices.is_starting if wait is None else wait


def ask_for_devices(devices: Devices, jobs: Iterable[Job]) -> None:
    counts = Counter[bool]()
    for job in jobs:
        counts[job.target_name in ("cuda", "hip") and not job.is_emulated] += (
            job.devices if isinstance(job.devices, int) else 1
        )
    devices.ask_for(gpus=counts[True], cpus=counts[False])


def checked_call(job: Job) -> Call:
    args: Sequence[Any] = job.args() if callable(job.args) else job.args
    _, call = prepare(job.kernel, args)
    call.arguments.check_access(written_names(call.program.body))
    return call


@cache
def _versions() -> dict[str, str]:
    packages = {"autotune": "autotune-sdfg", "numpy": "numpy", "islpy": "islpy", "optuna": "optuna"}
    return {"python": platform.python_version()} | {n: version(p) for n, p in packages.items()}


def _warn_of_drift(job: Job, ratios: Sequence[float]) -> None:
    if (drift := max((abs(ratio - 1) for ratio in ratios), default=0)) > _NOTABLE_DRIFT:
        warnings.warn(
            f"the GPU's speed changed by {drift:.0%} while `{job.label}` was tuned. Each trial "
            "was timed by turns with the best so far, so they still compare, but the stored times "
            "are those of the end. Their provenance has the card's clocks and its other processes.",
            RuntimeWarning,
            stacklevel=4,
        )


@dataclass(frozen=True)
class Terms:
    """A run `began` and must end by `latest`, which are monotonic times.

    The first trial and the final round may run for `grace` seconds past its timeout. `in_batch`, what
    earlier runs of the study took counts against that, and the search moves to the device's node.
    """

    began: float
    latest: float = math.inf
    grace: float = math.inf
    in_batch: bool = False


def run_job(
    job: Job,
    call: Call,
    devices: Devices,
    processor: Processor,
    archive: Archive,
    report: Callable[[Progress], object],
    loans: Loans,
    terms: Terms,
) -> Study:
    """Raises `Unmeasured` if the time was too short to time anything."""
    began, latest, target = terms.began, terms.latest, processor.target
    call.require_usable(target)
    call = call.as_timed(job.objective, target)
    if job.only:
        # The search itself needs most of the time.
        checked_by = min(began + (job.timeout or math.inf) / 2, latest)
        require_known_patterns(space_of(call, target, job), checked_by)
    key = replace(call.key(target), experiment=job.experiment)
    study = Study(archive.database, key, call.lifted.program.name, list(call.sizes))
    count, spent, settled = study.state()
    left = math.inf if job.timeout is None else job.timeout - spent * terms.in_batch
    is_spent = left <= 0 or (job.trial_budget is not None and count >= job.trial_budget)
    # A template's `launch` and `reference` are no part of its key, so they are checked anew.
    is_checked = terms.in_batch or not call.program.template
    if settled and is_spent and is_checked and not job.portability:
        report(Progress(count))
        return study
    budget = job.budget(min(began + left, latest), terms.grace)
    seed = None if job.seed is None else int(job.seed)
    provenance: dict[str, Any] = {**_versions(), "sampler": job.strategy_name, "seed": seed}

    def begin(facts: Mapping[str, Any]) -> None:
        if not study.has_begun:  # a search that moves back to the driver begins again
            provenance.update(facts)
            study.begin(provenance, began)

    driver = Driver(study, archive, report, begin, loans)
    try:
        with devices.lease(processor) as pool:
            run = Run(job, call, pool, devices, budget, driver)
            provenance.update(tune_on_its_node(run) if terms.in_batch else tune_study(run))
        if "card" in provenance:
            _warn_of_drift(job, provenance["drift"])
        # A search stops a little early, and must not start again for what that leaves.
        is_timed_out = began + left < latest and not job.portability
        used_up = left if is_timed_out and study.state()[0] < (job.trial_budget or math.inf) else 0
        study.finish(max(time.monotonic() - began, used_up), provenance)
    except OutOfTime as late:
        if not study.has_best():
            cause = getattr(late, "cause", late)  # Ray wraps it
            raise Unmeasured(
                f"nothing of `{job.label}` was timed within the timeout: {cause}. "
                "Give it more time, or smaller sizes.",
                study.key,
            ) from None
    except ChildLost as lost:
        raise WorkerLost(str(lost)) from None
    finally:
        Kernel.generation += 1
    return study
