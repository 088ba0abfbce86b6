"""The public calls that tune, and that list the trials."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import pandas as pd
from optuna.samplers import BaseSampler

from autotune.ir.errors import UsageError
from autotune.kernels.api import Function
from autotune.measure.pools import Devices, LocalDevices, WorkerLost
from autotune.measure.ray_pool import ray_devices
from autotune.results.database import Database
from autotune.results.location import Location
from autotune.results.lookup import own_record
from autotune.results.records import Record
from autotune.results.tables import trial_table, with_knob_columns
from autotune.search.jobs import Job
from autotune.search.loop import Progress
from autotune.search.optuna_trials import quiet_optuna
from autotune.search.running import MOST_LOSSES, checked_call, models_for, run_job
from autotune.search.strategies import Draw, Strategy
from autotune.search_spaces.draft import Draft
from autotune.search_spaces.knobs import Option
from autotune.transformations import Schedule


@dataclass(frozen=True)
class TuningResult:
    """The `best` record of a study, and all its `trials`, those of earlier runs included."""

    best: Record
    trials: pd.DataFrame

    @property
    def baseline_seconds(self) -> float:
        """The time of the baseline, by default the loops as written."""
        return self.best.baseline_seconds

    @property
    def speedup(self) -> float:
        """The baseline's time over the best."""
        return self.baseline_seconds / self.best.seconds

    def __repr__(self) -> str:
        return (
            f"<TuningResult: {self.best.seconds:.3g} s, {self.speedup:.2f}x the baseline, "
            f"{len(self.trials)} trials on {self.best.device}>"
        )


def open_devices(ray: str | None) -> AbstractContextManager[Devices]:
    if not isinstance(ray, str | None):
        raise UsageError(f'`ray` must be None, "local" or the address of a cluster, not {ray!r}')
    return nullcontext(LocalDevices()) if ray is None else ray_devices(ray)


def tune(
    k: Function,
    args: Sequence[Any],
    *,
    target: str | None = None,
    trials: int | None = None,
    timeout: float | None = None,
    sampler: str | BaseSampler = "guided",
    seed: int | None = None,
    db: Location = None,
    ray: str | None = None,
    patience: int | None = None,
    blas: bool = True,
    baseline: Schedule | None = None,
    only: Mapping[str, Collection[Option]] | None = None,
    rules: Sequence[Callable[[Draft], object]] = (),
    progress: Callable[[Progress], object] | None = None,
    emulate: bool = False,
    objective: str | None = None,
    strategy: Callable[[Draw], Strategy] | None = None,
    experiment: str | None = None,
) -> TuningResult:
    """Search for the fastest schedule for arguments like these, and store it.

    `trials` counts the stored ones too; it is 60 unless there is a `timeout`. Candidates are
    checked against, and must beat, the `baseline`: by default the loops as they were written.

    On a GPU, `objective="device"` times the kernel with its arrays resident, and `"host"` with their
    transfers; the default follows the arguments. With `emulate`, GPU code runs on the CPU.

    A `strategy` takes the place of the `sampler`. It is called with a function that draws schedules.

    An `experiment` is a study of its own, with its own trials and budget. A call of the kernel runs
    the best schedule of all experiments.
    """
    began = time.monotonic()
    job = Job(
        k,
        args,
        target=target,
        trials=trials,
        timeout=timeout,
        patience=patience,
        sampler=sampler,
        seed=seed,
        blas=blas,
        baseline=baseline or Schedule(),
        only=only or {},
        rules=rules,
        emulate=emulate,
        objective=objective,
        strategy=strategy,
        experiment="" if experiment is None else experiment,
    )
    call = checked_call(job)
    database = Database(getattr(k, "db", None) if db is None else db)
    with open_devices(ray) as devices, quiet_optuna():
        for losses in range(MOST_LOSSES + 1):
            (model,) = models_for(job, devices, database)
            processor = next(
                s
                for s in devices.processors(job.target_name, job.is_emulated)
                if s.target.device == model
            )
            try:
                study = run_job(
                    job, call, devices, processor, database, progress or (lambda _: None), began
                )
                break
            except WorkerLost:
                if losses == MOST_LOSSES:
                    raise
    return TuningResult(
        own_record(database, study.key, list(call.sizes)), trial_table(database, study.id)
    )


def trials(db: Location = None, *, knob_columns: bool = False) -> pd.DataFrame:
    """Every stored trial, one a row. With `knob_columns`, each knob has a column `knob:NAME`."""
    table = trial_table(Database(db))
    return with_knob_columns(table) if knob_columns else table
