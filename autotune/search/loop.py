"""One run of a study: propose, compile, check, time and store, then re-time the finalists."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import TypeAlias

from optuna.samplers import BaseSampler

from autotune.ir.errors import IllegalScheduleError
from autotune.kernels.source import COMPILING, Call
from autotune.measure.pools import Compiled, Pool
from autotune.measure.workload import Measurement, Status
from autotune.results.database import Study
from autotune.results.records import Trial
from autotune.search.proposals import Proposal, Proposer
from autotune.search.workloads import binary_for, load
from autotune.search_spaces.space import Space
from autotune.transformations import Schedule

_FINALISTS = 4
_FINAL_SECONDS = 2.0
_BASELINE_DEADLINE = 1800.0
_MOST_SPILL_BYTES = 256


@dataclass(frozen=True)
class Progress:
    """The state of a search. The times are None until the baseline has run."""

    trials: int
    baseline_seconds: float | None = None
    best_seconds: float | None = None


@dataclass(frozen=True)
class Settings:
    trials: int | None
    timeout: float | None
    began: float
    sampler: Callable[[int], BaseSampler]
    seed: int | None
    blas: bool
    baseline: Schedule
    progress: Callable[[Progress], object]


Batch: TypeAlias = list[tuple[Proposal, Future[Compiled] | None]]


class Search:
    def __init__(self, call: Call, pool: Pool, study: Study, settings: Settings) -> None:
        self.call, self.pool, self.study, self.settings = call, pool, study, settings
        self.trials = study.trials()
        self.proposed = len(self.trials)
        settings.progress(Progress(len(self.trials)))
        with COMPILING:
            self.baseline = binary_for(call, settings.baseline, pool)
        deadline = _BASELINE_DEADLINE if settings.timeout is None else max(settings.timeout, 60)
        self.baseline_seconds = load(call, self.baseline, pool, deadline)
        self.best_seconds = min(
            [self.baseline_seconds, *(t.seconds or math.inf for t in self._ranked())]
        )
        target = pool.target
        space = Space(call.program, target.cpu, target.gpu, settings.blas)
        # A resumed run must not repeat the draws of the first.
        seed = None if settings.seed is None else settings.seed + len(self.trials)
        self.proposer = Proposer(
            space, target, settings.sampler(len(self.trials)), seed, 10 * self.baseline_seconds
        )
        self.proposer.remember(self.trials)
        self._report()

    def _ranked(self) -> list[Trial]:
        return sorted(
            (t for t in self.trials if t.status == Status.OK), key=lambda t: t.seconds or 0
        )

    def _report(self) -> None:
        self.settings.progress(Progress(len(self.trials), self.baseline_seconds, self.best_seconds))

    def _final_budget(self) -> float:
        return min(_FINAL_SECONDS, (self.settings.timeout or math.inf) / 20)

    def _in_time(self) -> bool:
        """Whether there is time for more than the final round. The default is always tried."""
        if self.settings.timeout is None or not self.trials:
            return True
        reserve = self._final_budget() + (_FINALISTS + 2) * self.best_seconds
        return time.monotonic() - self.settings.began + reserve < self.settings.timeout

    def _deadline(self, slowest: float) -> float:
        # A device's first run loads code, and perhaps a library.
        return slowest + (20 if self.pool.target.gpu else 1)

    def run(self) -> None:
        batch = self._next_batch()
        while batch:
            # A CPU is timed with nothing else of ours running; a GPU while the next batch compiles.
            following = self._next_batch() if self.pool.target.gpu else []
            for proposal, compiling in batch:
                if proposal.artifact and proposal.artifact.computes_on_host:
                    wait([future for _, future in batch + following if future])
                if self._in_time():
                    self._store(proposal, compiling.result() if compiling else None)
            batch = following or self._next_batch()
        self._settle()

    def _next_batch(self) -> Batch:
        batch: Batch = []
        budget = math.inf if self.settings.trials is None else self.settings.trials
        # The first results steer all later draws, so the default goes alone.
        while (
            len(batch) < (self.pool.width if self.trials else not self.proposed)
            and self.proposed < budget
        ):
            with COMPILING:
                proposal = self.proposer.propose(self._in_time)
            if proposal is None:
                break
            self.proposed += 1
            batch.append(
                (proposal, self.pool.compile(proposal.artifact) if proposal.artifact else None)
            )
        return batch

    def _measure(self, proposal: Proposal, compiled: Compiled | None) -> Measurement:
        if compiled is None:
            return Measurement(Status.ILLEGAL, reason=proposal.reason)
        if compiled.binary is None:
            return Measurement(Status.BUILD_FAILED, reason=compiled.problem)
        if (spilled := compiled.binary.resources.spill_bytes) > _MOST_SPILL_BYTES and self.trials:
            return Measurement(
                Status.PRUNED, reason=f"each thread spills {spilled} bytes of registers"
            )
        deadline = self._deadline(min(3 * self.baseline_seconds, 30 * self.best_seconds))
        return self.pool.timer.measure(compiled.binary, self.best_seconds, deadline)

    def _store(self, proposal: Proposal, compiled: Compiled | None) -> None:
        measurement = self._measure(proposal, compiled)
        on_device = compiled and compiled.binary and compiled.binary.kernels
        trial = self.study.add(
            Trial(
                len(self.trials),
                measurement.status.value,
                proposal.schedule,
                measurement.seconds,
                measurement.reason,
                proposal.artifact.digest if proposal.artifact else "",
                measurement.samples,
                compiled.seconds if compiled else 0.0,
                proposal.knobs,
                asdict(compiled.binary.resources)
                if compiled and compiled.binary and on_device
                else {},
                proposal.search_state,
            )
        )
        self.trials.append(trial)
        self.proposer.tell(proposal, trial)
        if trial.status == Status.OK and trial.seconds and trial.seconds < self.best_seconds:
            self.best_seconds = trial.seconds
            # Until the final round confirms it, this is what an interrupted run leaves behind.
            self.study.set_best(trial.schedule, trial.seconds, self.baseline_seconds, settled=False)
        self._report()

    def _settle(self) -> None:
        """The best of many timings is a lucky one: time the finalists afresh, and store that."""
        entrants: list[Trial | None] = []
        binaries = []
        for trial in self._ranked()[:_FINALISTS]:
            with COMPILING, suppress(IllegalScheduleError):  # stored by someone else, or edited
                binaries.append(binary_for(self.call, trial.schedule, self.pool))
                entrants.append(trial)
        budget = self._final_budget()
        if self.baseline_seconds < max(3 * self.best_seconds, budget / 20):
            entrants.append(None)
            binaries.append(self.baseline)
        results = self.pool.timer.retime(
            binaries, budget, self._deadline(3 * self.baseline_seconds)
        )
        times: list[tuple[float, Schedule]] = []
        for entrant, result in zip(entrants, results, strict=True):
            if entrant is None:
                self.baseline_seconds = result.seconds or self.baseline_seconds
                continue
            self.study.revise(
                entrant.number, result.status.value, result.seconds, result.samples, result.reason
            )
            if result.seconds is not None:
                times.append((result.seconds, entrant.schedule))
        seconds, schedule = min(
            [(self.baseline_seconds, self.settings.baseline), *times], key=lambda pair: pair[0]
        )
        self.study.set_best(schedule, seconds, self.baseline_seconds, settled=True)
