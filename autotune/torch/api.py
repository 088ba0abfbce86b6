"""The public call that tunes a model."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import pandas as pd

from autotune.batches.api import batch
from autotune.batches.dispatch import BatchProgress
from autotune.ir.errors import SetupError, UsageError, unknown
from autotune.results.location import Location
from autotune.search.jobs import Job
from autotune.torch.plans import Plan


def tune(
    model: Callable[..., Any],
    inputs: Sequence[Any] | Mapping[str, Any],
    *,
    timeout: float | None = None,
    trials: int | None = None,
    db: Location = None,
    ray: str | None = None,
    training: bool | None = None,
    dynamic: bool | None = False,
    wait: float | None = None,
    progress: Callable[[BatchProgress], object] | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Tune every region of a module or function for inputs like these, and store what is fastest.

    The regions share the `timeout`, 60 s by default, by the time that they take. `trials` counts for
    each. With `training` it tunes the backward pass too; the default is to do so for a module in training
    mode while gradients are on. `dynamic` is `torch.compile`'s, and the `settings` are those of a `Job`.

    The table has a row for each region, and for each operator that stays with PyTorch.
    """
    for name in settings.keys() - (known := [field.name for field in fields(Job)][2:]):
        raise UsageError(unknown("keyword", name, known))
    if not callable(model) or isinstance(model, type):
        raise UsageError(f"`model` must be a module or a function, not {type(model).__name__}")
    job = Job(model, inputs, timeout=timeout, trials=trials, **settings)  # type: ignore[arg-type]
    plan = Plan(job, db, training, dynamic)
    seconds = plan.search_seconds if 0 < plan.search_seconds < math.inf else None
    results = batch(plan.jobs(), db=db, ray=ray, timeout=seconds, wait=wait, progress=progress)
    for failed in (result for result in results if result.status == "failed"):
        if not failed.device:
            raise SetupError(failed.reason)
        warnings.warn(f"{failed.name} was not tuned: {failed.reason}", RuntimeWarning, stacklevel=2)
    return plan.finish((result.job, result.best) for result in results)
