"""One job on one device, from its arguments to its stored record."""

from __future__ import annotations

import math
import platform
import time
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from autotune.ir.errors import AutotuneError, OutOfTime, SetupError
from autotune.ir.tree import written_names
from autotune.kernels.api import prepare
from autotune.kernels.kernel import Kernel
from autotune.kernels.source import Call
from autotune.measure.pools import Devices, Pool, Processor, WorkerLost
from autotune.measure.worker import ChildLost
from autotune.results.database import Database
from autotune.results.lookup import devices_of
from autotune.results.records import StudyKey
from autotune.results.studies import Study
from autotune.search.budget import Budget
from autotune.search.jobs import Job
from autotune.search.loop import Progress, Run, tune_study
from autotune.search.restrictions import require_known_patterns
from autotune.search.workloads import space_of

# How often in a row a job may lose its worker without gaining a trial.
MOST_LOSSES = 3
_NOTABLE_DRIFT = 0.1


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


def checked_call(job: Job) -> Call:
    args: Sequence[Any] = job.args() if callable(job.args) else job.args
    _, call = prepare(job.kernel, args)
    call.arguments.check_access(written_names(call.program.body))
    return call


@cache
def _versions() -> dict[str, str]:
    packages = {"autotune": "autotune-sdfg", "numpy": "numpy", "islpy": "islpy", "optuna": "optuna"}
    return {"python": platform.python_version()} | {n: version(p) for n, p in packages.items()}


def _warn_of_drift(job: Job, drift: float) -> None:
    if drift > _NOTABLE_DRIFT:
        warnings.warn(
            f"the GPU's speed changed by {drift:.0%} while `{job.label}` was tuned. Each trial "
            "was timed by turns with the best so far, so they still compare, but the stored times "
            "are those of the end. Their provenance has the card's clocks and its other processes.",
            RuntimeWarning,
            stacklevel=4,
        )


def _begin(
    study: Study, pool: Pool, call: Call, provenance: dict[str, Any], budget: Budget, began: float
) -> None:
    """Add the device's facts to the `provenance`, and store the start of the run."""
    pool.timer.allow(budget.seconds_left)
    provenance |= pool.timer.facts(pool.target, call.program.strict_fp)
    study.begin(provenance, began)


def run_job(
    job: Job,
    call: Call,
    devices: Devices,
    processor: Processor,
    database: Database,
    report: Callable[[Progress], object],
    began: float,
    latest: float = math.inf,
    resumes_time: bool = False,
    grace: float = math.inf,
) -> Study:
    """With `resumes_time`, what earlier runs of the study took counts against the job's timeout.

    The first trial and the final round may run for `grace` seconds past it. If that is too little
    to time anything, `Unmeasured` is raised.
    """
    call.require_usable(processor.target)
    if processor.ordinal is not None and (place := call.arguments.place):
        # The arrays are on a GPU of this machine, which need not be the current one.
        processor = replace(
            processor, target=call.target(processor.target.name), ordinal=place.ordinal
        )
    call = call.as_timed(job.objective, processor.target)
    # The search itself needs most of the time.
    checked_by = min(began + (job.timeout or math.inf) / 2, latest)
    require_known_patterns(space_of(call, processor.target, job), checked_by)
    key = replace(call.key(processor.target), experiment=job.experiment)
    study = Study(database, key, call.program.name, list(call.sizes))
    count, spent, settled = study.state()
    left = math.inf if job.timeout is None else job.timeout - spent * resumes_time
    if settled and (left <= 0 or (job.trial_budget is not None and count >= job.trial_budget)):
        report(Progress(count))
        return study
    budget = job.budget(min(began + left, latest), grace)
    seed = None if job.seed is None else int(job.seed)
    provenance: dict[str, Any] = {**_versions(), "sampler": job.strategy_name, "seed": seed}
    try:
        with devices.lease(processor) as pool:
            begin = partial(_begin, study, pool, call, provenance, budget, began)
            verdict, drift = tune_study(Run(job, call, pool, study, budget, report, begin))
            provenance |= (
                {"drift": drift.ratios}
                if processor.target.gpu
                else {"crowded": verdict.was_crowded}
            )
            if "card" in provenance:
                # An idle card lowers its clocks, so those at the start say little.
                with suppress(OutOfTime):
                    provenance["card_at_end"] = pool.timer.facts(processor.target, False)["card"]
                _warn_of_drift(job, drift.worst)
        # A search stops a little early, and must not start again for what that leaves.
        used_up = (
            left
            if began + left < latest and study.state()[0] < (job.trial_budget or math.inf)
            else 0
        )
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
