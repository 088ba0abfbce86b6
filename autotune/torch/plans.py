"""The tuning of one model: a job for each region that is worth one, and then PyTorch against each kernel."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from autotune.ir.errors import UsageError
from autotune.kernels.api import aim, build, lookup
from autotune.kernels.kernel import Kernel
from autotune.kernels.variants import default_schedule
from autotune.measure.ratios import WINNING_RATIO
from autotune.results.database import Database
from autotune.results.location import Location
from autotune.results.records import Record
from autotune.results.studies import Study
from autotune.search.jobs import Job
from autotune.torch.profiles import Step, by_turns, steps_of
from autotune.torch.regions import LIBRARY_IS_FASTER, Options, Region

DEFAULT_SECONDS = 60.0
# A search needs about this long to try anything but the default.
_LEAST_SEARCH_SECONDS = 3.0
# The share of the budget that goes to each timing of PyTorch against our kernels.
_TIMING_SHARE = 0.06
COLUMNS = ("region", "calls", "share", "eager", "default", "tuned", "pytorch", "reason")


class Plan:
    """`job` has a module or function as its kernel. Making the plan runs it, within the job's timeout."""

    def __init__(
        self, job: Job, db: Location, training: bool | None = None, dynamic: bool | None = False
    ) -> None:
        self.job, began = job, time.monotonic()
        inputs = job.args() if callable(job.args) else job.args
        if not isinstance(inputs, tuple | list | Mapping):
            raise UsageError(
                f"`inputs` must be a tuple or dict of the model's inputs, not {type(inputs).__name__}"
            )
        if training is None:
            training = torch.is_grad_enabled() and getattr(job.kernel, "training", False)
        self.budget = job.timeout or (math.inf if job.trials is not None else DEFAULT_SECONDS)
        self.database = Database(db)
        self.database.create()
        self.steps = steps_of(job.kernel, inputs, training, dynamic=dynamic)
        if not self.steps:
            warnings.warn(
                f"`torch.compile` found no operator in `{job.label}`, so nothing is tuned",
                RuntimeWarning,
                stacklevel=3,
            )
        for step in self.steps:
            if step.region:
                step.region = Region(step.region.part, Options(db=db, target=job.target))
        self._turns = _TIMING_SHARE * min(self.budget, DEFAULT_SECONDS) / max(len(self.steps), 1)
        # Each region that may be tuned, its inputs, and the seconds that it takes of one run.
        self.candidates = [found for step in self.steps for found in self._timed_untuned(step)]
        self.search_seconds = (
            self.budget - (time.monotonic() - began) - len(self.steps) * self._turns
        )

    def _runs_here(self, region: Region) -> bool:
        """Whether the job is for the device that the region's tensors are on."""
        return not self.job.emulate and (region.target != "cpu") == region.is_on_gpu

    def _timed_untuned(self, step: Step) -> Iterator[tuple[Region, tuple[Any, ...], float]]:
        ways, region = {"eager": step.eager}, step.region
        if region and self._runs_here(region):
            ways["default"] = region.running(build(region.kernel, step.args))
            if "library" in region.fallbacks:
                ways["library"] = region.way("library", step.args)
        step.seconds = seconds = by_turns(ways, step.args, self._turns)
        if not region:
            return
        yield region, step.args, step.calls * min(seconds.values())
        # Where the vendor's library is far ahead, the kernel after it is the one that will run.
        if seconds.get("library", math.inf) < 0.8 * seconds.get("default", 0):
            for rest, args in _regions_in(region.after_library, step.args):
                own = by_turns({"rest": rest}, args, self._turns)["rest"]
                yield rest, args, step.calls * own

    def jobs(self) -> list[Job]:
        """They share the time that is left as they share the model's, but for those whose share is too short."""
        left = self.search_seconds
        chosen = sorted(self.candidates, key=lambda candidate: -candidate[2])

        def seconds(weight: float) -> float:
            return left * weight / sum(candidate[2] for candidate in chosen)

        while len(chosen) > 1 and seconds(chosen[-1][2]) < _LEAST_SEARCH_SECONDS:
            chosen.pop()
        return [
            self._job(region, args, seconds(weight)) for region, args, weight in chosen if left > 0
        ]

    def _job(self, region: Region, args: tuple[Any, ...], seconds: float) -> Job:
        job = replace(
            self.job,
            kernel=region.kernel,
            args=args,
            name=f"{self.job.label}: {region.part.graph.name}",
            timeout=seconds if math.isfinite(seconds) else None,
        )
        if not self._runs_here(region):
            return replace(job, objective=job.objective or "device")
        _, call, machine = aim(region.kernel, args, None)
        # A region has no loops as written, and the plainest ones may run for minutes.
        baseline = default_schedule(call.program, machine)
        return replace(
            job, target=machine.name, device=job.device or machine.device, baseline=baseline
        )

    def finish(self, records: Iterable[tuple[Job, Record | None]]) -> pd.DataFrame:
        """Store for each region whether PyTorch is faster, and return a row for each step."""
        found = {job.kernel: record for job, record in records if record}
        rows = pd.DataFrame([self._row(step, found) for step in self.steps], columns=COLUMNS)
        spent = rows["calls"] * rows[["tuned", "eager"]].astype(float).bfill(axis=1)["tuned"]
        Kernel.generation += 1
        rows["share"] = spent / spent.sum()
        return rows.sort_values("share", ascending=False, ignore_index=True)

    def _row(self, step: Step, records: Mapping[Any, Record]) -> dict[str, Any]:
        row = {"region": step.name, "calls": step.calls, "eager": step.seconds["eager"]}
        if not (region := step.region):
            return row | {"tuned": row["eager"], "pytorch": step.name, "reason": step.reason}
        row |= {"pytorch": "", "reason": ""}
        if not self._runs_here(region):
            found = records.get(region.kernel)
            return row | (
                {"default": found.default_seconds, "tuned": found.seconds} if found else {}
            )
        ways = {fallback: region.way(fallback, step.args) for fallback in region.fallbacks}
        default = region.running(built := build(region.kernel, step.args))
        record = lookup(region.kernel, step.args)
        ways |= {"default": default} if record and record.schedule != built.schedule else {}
        seconds = by_turns(ways, step.args, self._turns)
        # PyTorch has to win by enough to matter, and so has all of it against the library's part.
        best = "none"
        for fallback in region.fallbacks:
            best = fallback if seconds[fallback] < WINNING_RATIO * seconds[best] else best
        _, call, machine = aim(region.kernel, step.args, None)
        study = Study(self.database, call.key(machine), call.program.name, list(call.sizes))
        if not study.has_best():
            study.set_best(
                record.schedule if record else built.schedule, {}, seconds["none"], seconds["none"]
            )
        study.set_fallback(best)
        left = {"none": [], "library": region.operators[:1], "all": region.operators}[best]
        return row | {
            "eager": seconds["all"],
            "default": seconds.get("default", seconds["none"]),
            "tuned": seconds[best],
            "pytorch": ", ".join(dict.fromkeys(left)),
            "reason": {"none": "", "library": LIBRARY_IS_FASTER, "all": "PyTorch is faster"}[best],
        }


def _regions_in(module: Any, args: Sequence[Any]) -> list[tuple[Region, tuple[Any, ...]]]:
    interpreter = torch.fx.Interpreter(module, garbage_collect_values=False)
    with torch.no_grad():
        interpreter.run(*args)
    calls = (node for node in module.graph.nodes if isinstance(node.target, Region))
    return [(node.target, interpreter.fetch_args_kwargs_from_env(node)[0]) for node in calls]
