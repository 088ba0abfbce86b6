"""The public call that tunes many kernels."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from autotune.batches.dispatch import BatchProgress, Dispatcher, JobResult
from autotune.batches.job_files import read_jobs
from autotune.ir.errors import UsageError
from autotune.measure.pools import LocalDevices
from autotune.results.database import Database
from autotune.results.location import Location
from autotune.search.api import open_devices, require_wait
from autotune.search.jobs import Job, require_seconds
from autotune.search.optuna_trials import quiet_optuna
from autotune.targets.tensors import is_module

if TYPE_CHECKING:
    from autotune.torch.plans import Plan


def _plan(job: Job, db: Location) -> Plan:
    from autotune.torch.plans import Plan  # only those who have a module have PyTorch

    return Plan(job, db)


def batch(
    jobs: str | os.PathLike[str] | Iterable[Job],
    *,
    db: Location = None,
    ray: str | None = None,
    timeout: float | None = None,
    progress: Callable[[BatchProgress], object] | None = None,
    wait: float | None = None,
    portability: bool = False,
) -> list[JobResult]:
    """Run the jobs of a list or a TOML file. One that fails does not stop the others.

    Budgets count what is stored already, so running again resumes. `timeout` is for this whole run.
    A job will `wait` so many seconds for its device to join a cluster. With `portability`, each model's
    best knobs are timed on the others afterwards.
    """
    began = time.monotonic()
    listed, overall = (
        read_jobs(Path(jobs)) if isinstance(jobs, str | os.PathLike) else (list(jobs), None)
    )
    if not all(isinstance(job, Job) for job in listed):
        raise UsageError("`jobs` must be the path of a TOML file, or a list of autotune.Job")
    if timeout is not None:
        require_seconds("timeout", timeout)
    require_wait(wait)
    database = Database(db)
    database.create()
    deadline, report = began + (timeout or overall or math.inf), progress or (lambda _: None)
    plans = {id(job): _plan(job, db) for job in listed if is_module(job.kernel)}
    listed = [
        each for job in listed for each in (plans[id(job)].jobs() if id(job) in plans else [job])
    ]
    emulated = max((job.devices for job in listed if isinstance(job.devices, int)), default=1)
    with open_devices(ray, LocalDevices(math.inf, emulated)) as devices, quiet_optuna():
        results = Dispatcher(listed, devices, database, deadline, wait).run(report)
        done = [result for result in results if result.status == "done"] * portability
        crossing = [replace(r.job, device=r.device, portability=True) for r in done]
        again = Dispatcher(crossing, devices, database, deadline, wait).run(report) if done else []
    for plan in plans.values():
        plan.finish((result.job, result.best) for result in results)
    for result, crossed in zip(done, again, strict=True):
        if crossed.status == "done":
            result.best, result.progress = crossed.best, crossed.progress
        else:
            result.status, result.reason = (
                crossed.status,
                f"in timing the others' best: {crossed.reason}",
            )
    return results
