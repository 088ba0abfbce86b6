"""The public calls that tune, and that list the trials."""

from __future__ import annotations

import platform
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.metadata import version
from numbers import Real
from typing import Any

import pandas as pd
from optuna.samplers import BaseSampler

from autotune.ir.errors import UsageError
from autotune.ir.tree import written_names
from autotune.kernels.api import Function, prepare, require_count
from autotune.kernels.kernel import Kernel
from autotune.kernels.source import COMPILING
from autotune.measure.pools import Pool, local_pool
from autotune.measure.ray_pool import ray_pool
from autotune.results.database import Database
from autotune.results.location import Location
from autotune.results.records import Record
from autotune.results.tables import trial_table
from autotune.search.loop import Progress, Search, Settings
from autotune.search.proposals import quiet_optuna
from autotune.search.samplers import make_sampler
from autotune.targets.machine import target_name
from autotune.transformations import Schedule

DEFAULT_TRIALS = 60


@dataclass(frozen=True)
class TuningResult:
    best: Record
    trials: pd.DataFrame

    @property
    def baseline_seconds(self) -> float:
        return self.best.baseline_seconds

    @property
    def speedup(self) -> float:
        return self.baseline_seconds / self.best.seconds

    def __repr__(self) -> str:
        return (
            f"<TuningResult: {self.best.seconds:.3g} s, {self.speedup:.2f}x the baseline, "
            f"{len(self.trials)} trials on {self.best.device}>"
        )


def trial_budget(trials: int | None, timeout: float | None) -> int | None:
    return DEFAULT_TRIALS if trials is None and timeout is None else trials


def open_pool(ray: str | None, target: str) -> AbstractContextManager[Pool]:
    if not isinstance(ray, str | None):
        raise UsageError(f'`ray` must be None, "local" or the address of a cluster, not {ray!r}')
    return local_pool(target) if ray is None else ray_pool(ray, target)


def tune(
    k: Function,
    args: Sequence[Any],
    *,
    target: str | None = None,
    trials: int | None = None,
    timeout: float | None = None,
    sampler: str | BaseSampler = "neighbour",
    seed: int | None = None,
    db: Location = None,
    ray: str | None = None,
    blas: bool = True,
    baseline: Schedule | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> TuningResult:
    """Search for the fastest schedule for arguments like these, and store it.

    `trials` counts the stored ones too; it is 60 unless there is a `timeout`. Candidates are
    checked against, and must beat, the `baseline`: by default the loops as they were written.
    """
    began = time.monotonic()
    trials = trial_budget(trials, timeout)
    for name, value in (("trials", trials), ("seed", seed)):
        if value is not None:
            require_count(name, value)
    if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
        raise UsageError(f"`timeout` must be a positive number of seconds, not {timeout!r}")
    make_sampler(sampler, seed)
    made, call = prepare(k, args)
    with COMPILING:
        call.arguments.check_access(written_names(call.program.body))
    database = Database(db or made.db)
    settings = Settings(
        trials,
        timeout,
        began,
        lambda stored: make_sampler(sampler, None if seed is None else seed + stored),
        seed,
        blas,
        baseline or Schedule(),
        progress or (lambda _: None),
    )
    with open_pool(ray, target_name(target or made.target)) as pool, quiet_optuna():
        call.require_usable(pool.target)
        key = call.key(pool.target)
        provenance = {
            "autotune": version("autotune-sdfg"),
            "python": platform.python_version(),
            "sampler": sampler if isinstance(sampler, str) else type(sampler).__name__,
            "seed": None if seed is None else int(seed),
        }
        study = database.open_study(key, call.program.name, list(call.sizes), provenance)
        try:
            if trials is None or len(study.trials()) < trials or not study.is_settled():
                Search(call, pool, study, settings).run()
        finally:
            Kernel.generation += 1
    return TuningResult(
        next(database.records(key, list(call.sizes))), trial_table(database, study.id)
    )


def trials(db: Location = None) -> pd.DataFrame:
    """Every stored trial, one a row."""
    return trial_table(Database(db))
