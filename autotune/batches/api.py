"""The public call that tunes many kernels."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from autotune.batches.dispatch import BatchProgress, Dispatcher, JobResult
from autotune.batches.job_files import read_jobs
from autotune.ir.errors import UsageError
from autotune.results.database import Database
from autotune.results.location import Location
from autotune.search.api import open_devices
from autotune.search.jobs import Job, require_seconds
from autotune.search.optuna_trials import quiet_optuna


def batch(
    jobs: str | os.PathLike[str] | Iterable[Job],
    *,
    db: Location = None,
    ray: str | None = None,
    timeout: float | None = None,
    progress: Callable[[BatchProgress], object] | None = None,
) -> list[JobResult]:
    """Run the jobs of a list or a TOML file. One that fails does not stop the others.

    Budgets count what is stored already, so running again resumes. `timeout` is for this whole run.
    """
    began = time.monotonic()
    listed, overall = (
        read_jobs(Path(jobs)) if isinstance(jobs, str | os.PathLike) else (list(jobs), None)
    )
    if not all(isinstance(job, Job) for job in listed):
        raise UsageError("`jobs` must be the path of a TOML file, or a list of autotune.Job")
    if timeout is not None:
        require_seconds("timeout", timeout)
    database = Database(db)
    database.create()
    with open_devices(ray) as devices, quiet_optuna():
        dispatcher = Dispatcher(listed, devices, database, began + (timeout or overall or math.inf))
        return dispatcher.run(progress or (lambda _: None))
