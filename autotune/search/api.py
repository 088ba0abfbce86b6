"""The public calls that tune, and that list the trials."""

from __future__ import annotations

import math
import threading
import time
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from optuna.samplers import BaseSampler

from autotune.ir.errors import SetupError, UsageError
from autotune.kernels.api import Function
from autotune.measure.pools import Devices, LocalDevices, Processor, WorkerLost
from autotune.measure.ray_pool import ray_devices
from autotune.results.database import Database
from autotune.results.history import Archive
from autotune.results.location import Location
from autotune.results.lookup import own_record
from autotune.results.records import Record, StudyKey, gain_text
from autotune.results.tables import front, trial_table, with_knob_columns
from autotune.search.jobs import Job, require_seconds
from autotune.search.optuna_trials import quiet_optuna
from autotune.search.running import (
    MOST_LOSSES,
    Terms,
    Unmeasured,
    ask_for_devices,
    checked_call,
    models_for,
    patience_for,
    run_job,
)
from autotune.search.runs import Loans, Progress
from autotune.search.strategies import Draw, Strategy
from autotune.search_spaces.draft import Draft
from autotune.search_spaces.knobs import Option
from autotune.transformations import Schedule

# `tune` returns within its timeout, a tenth more, and 2 s. Some of those go to storing the result.
_GRACE_SHARE, _GRACE_SECONDS = 0.1, 1.55
# How many devices "all" is on the emulator.
_EMULATED_DEVICES = 2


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

    @property
    def baseline_is_estimate(self) -> bool:
        """Whether the loops as written were too slow, and so ran at a reduced size only."""
        return self.best.baseline_is_estimate

    @property
    def default_seconds(self) -> float | None:
        """The time of the default schedule, which a call gets without tuning. None if it failed."""
        return self.best.default_seconds

    @property
    def gain(self) -> float | None:
        """The default schedule's time over the best: what the search has won. 1 if nothing beat it."""
        return self.best.gain

    @property
    def gain_interval(self) -> tuple[float, float] | None:
        """The bounds of the gain, with 95% confidence."""
        return self.best.gain_interval

    @property
    def front(self) -> pd.DataFrame:
        """The trials that no other beats in both `seconds` and `joules`. It needs `energy=True`."""
        return front(self.trials)

    def __repr__(self) -> str:
        gain = f"{gain_text(self.gain, self.gain_interval)}, " if self.gain else ""
        return (
            f"<TuningResult: {self.best.seconds:.3g} s, {gain}{self.speedup:.2f}x the "
            f"{'estimated ' * self.baseline_is_estimate}baseline, "
            f"{len(self.trials)} trials on {self.best.device}>"
        )


def open_devices(ray: str | None, local: LocalDevices) -> AbstractContextManager[Devices]:
    if not isinstance(ray, str | None):
        raise UsageError(f'`ray` must be None, "local" or the address of a cluster, not {ray!r}')
    return nullcontext(local) if ray is None else ray_devices(ray)


def require_wait(wait: object) -> None:
    if wait is not None and (wait != 0 or isinstance(wait, bool)):
        require_seconds("wait", wait)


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
    devices: int | str = 1,
    energy: bool = False,
    wait: float | None = None,
) -> TuningResult:
    """Search for the fastest schedule for arguments like these, and store it.

    `trials` counts the stored ones too; it is 60 unless there is a `timeout`. It returns within
    the `timeout` plus 10% plus 2 s. Candidates are checked against the `baseline`: by default the
    loops as they were written. One replaces the default schedule only if it wins with confidence.

    On a GPU, `objective="device"` times the kernel with its arrays resident, and `"host"` with their
    transfers; the default follows the arguments. With `emulate`, GPU code runs on the CPU.

    A `strategy` takes the place of the `sampler`. It is called with a function that draws schedules.

    An `experiment` is a study of its own, with its own trials and budget. A call of the kernel runs
    the best schedule of all experiments.

    It uses up to so many `devices` of one model, or "all". On a cluster it will `wait` so many seconds
    for the first. With `energy`, it also seeks the `front` of time against energy.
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
        devices=devices,
        energy=energy,
    )
    require_wait(wait)
    call, grace = checked_call(job), _GRACE_SHARE * (timeout or 0) + _GRACE_SECONDS
    database, terms = (
        Database(getattr(k, "db", None) if db is None else db),
        Terms(began, grace=grace),
    )
    # Arrays that are on a GPU of this machine decide the model.
    first = place.ordinal if (place := call.arguments.place) else None
    local = LocalDevices(
        job.most_devices, devices if isinstance(devices, int) else _EMULATED_DEVICES, first
    )
    with open_devices(ray, local) as cluster, quiet_optuna():
        ask_for_devices(cluster, [job])
        for own in local.processors(job.target_name, job.is_emulated)[:1] if ray is None else ():
            job = replace(job, device=own.target.device)
        for losses in range(MOST_LOSSES + 1):
            processor = _awaited(job, cluster, database, wait, began + (timeout or math.inf))
            loans, report = _Siblings(job, cluster, processor).loans, progress or (lambda _: None)
            try:
                study = run_job(
                    job, call, cluster, processor, Archive(database), report, loans, terms
                )
                break
            except Unmeasured as failure:
                warnings.warn(str(failure), RuntimeWarning, stacklevel=2)
                return _unmeasured(failure.key, call.sizes, database)
            except WorkerLost:
                if losses == MOST_LOSSES:
                    raise
                job = replace(job, device=processor.target.device)
    return TuningResult(
        own_record(database, study.key, list(call.sizes)), trial_table(database, study.id)
    )


def _awaited(
    job: Job, devices: Devices, database: Database, wait: float | None, deadline: float
) -> Processor:
    began = time.monotonic()
    while True:
        try:
            (model,) = models_for(job, devices, database)
        except SetupError:
            if time.monotonic() >= min(began + patience_for(devices, wait), deadline):
                raise
            time.sleep(0.5)
        else:
            found = devices.processors(job.target_name, job.is_emulated)
            return next(processor for processor in found if processor.target.device == model)


class _Siblings:
    """Lends a job the other devices of its `first` one's model, as they join. Each is lent once."""

    def __init__(self, job: Job, devices: Devices, first: Processor) -> None:
        self._job, self._devices, self._model = job, devices, first.target.device
        self._used, self._lent = {first.identity}, dict[Processor, bool]()
        self._lock = threading.Lock()
        self.loans = Loans(self._lent_now, self._take_back)

    def _lent_now(self) -> dict[Processor, bool]:
        job = self._job
        with self._lock:
            has_room = len(self._lent) + 1 < job.most_devices
            for processor in (
                self._devices.processors(job.target_name, job.is_emulated) if has_room else ()
            ):
                is_new = (
                    processor.target.device == self._model and processor.identity not in self._used
                )
                if is_new and len(self._lent) + 1 < job.most_devices:
                    self._used.add(processor.identity)
                    self._lent[processor] = True
            return dict(self._lent)

    def _take_back(self, processor: Processor, was_lost: bool) -> None:
        with self._lock:
            del self._lent[processor]


def _unmeasured(key: StudyKey, sizes: Mapping[str, int], database: Database) -> TuningResult:
    """A result that has no times. Nothing is stored, so calls keep the schedule that they had."""
    where = key.target, key.device, key.objective
    best = Record(
        Schedule(), math.nan, sizes, "unmeasured", math.nan, *where, experiment=key.experiment
    )
    return TuningResult(best, trial_table(database, study_id=-1))


def trials(db: Location = None, *, knob_columns: bool = False) -> pd.DataFrame:
    """Every stored trial, one a row. With `knob_columns`, each knob has a column `knob:NAME`."""
    table = trial_table(Database(db))
    return with_knob_columns(table) if knob_columns else table
