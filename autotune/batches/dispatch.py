"""Assign each job to a free device. A job runs in its own thread, with that device to itself."""

from __future__ import annotations

import math
import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from autotune.ir.errors import AutotuneError, StorageError
from autotune.measure.pools import Devices, Processor, WorkerLost
from autotune.results.database import Database
from autotune.results.lookup import own_record
from autotune.results.records import Record
from autotune.search.jobs import Job
from autotune.search.loop import Progress
from autotune.search.running import MOST_LOSSES, checked_call, models_for, run_job

_TICK_SECONDS = 0.5
# How long a job waits for its device model to rejoin after the last such device left the cluster.
_REJOIN_SECONDS = 60.0


@dataclass
class JobResult:
    """A job on one device model. `status` is waiting, running, done, failed or skipped."""

    job: Job = field(repr=False)
    name: str
    device: str = ""
    status: str = "waiting"
    reason: str = ""
    progress: Progress = field(default_factory=lambda: Progress(0))
    best: Record | None = None

    @property
    def speedup(self) -> float | None:
        if self.best:
            return self.best.baseline_seconds / self.best.seconds
        state = self.progress
        return (
            state.baseline_seconds / state.best_seconds
            if state.baseline_seconds and state.best_seconds
            else None
        )


@dataclass(frozen=True)
class BatchProgress:
    """`device_use` is the share of the devices' time spent checking and timing."""

    jobs: Sequence[JobResult]
    devices: int
    device_use: float
    seconds_left: float | None


class _Stopped(Exception):
    """The batch is over for a reason that has nothing to do with this job."""


class Dispatcher:
    def __init__(
        self, jobs: Sequence[Job], devices: Devices, database: Database, deadline: float
    ) -> None:
        self.devices, self.database, self.deadline = devices, database, deadline
        self.results = [result for job in jobs for result in self._planned(job)]
        self.waiting = [result for result in self.results if result.status == "waiting"]
        self.busy: dict[tuple[str, str], threading.Thread] = {}
        self.ended: queue.Queue[tuple[JobResult, Processor, BaseException | None]] = queue.Queue()
        self.stop = threading.Event()
        self.known: set[tuple[str, str]] = set()
        self.last_seen: dict[str, float] = {}
        self.losses: dict[int, tuple[int, int]] = {}
        self.began, self.first_counts = time.monotonic(), dict[int, int]()

    def _planned(self, job: Job) -> list[JobResult]:
        try:
            return [
                JobResult(job, job.label, model)
                for model in models_for(job, self.devices, self.database)
            ]
        except StorageError:
            raise
        except AutotuneError as error:
            return [JobResult(job, job.label, status="failed", reason=str(error))]

    def run(self, report: Callable[[BatchProgress], object]) -> list[JobResult]:
        try:
            while self.waiting or self.busy:
                self._start_what_can_run()
                report(self._progress())
                try:
                    self._finish(
                        *self.ended.get(timeout=_TICK_SECONDS if self.busy or self.waiting else 0)
                    )
                except queue.Empty:
                    continue
            report(self._progress())
            return self.results
        finally:
            self.stop.set()
            # Give the threads a few seconds to finish and store their current trials.
            latest = time.monotonic() + 10
            for thread in self.busy.values():
                thread.join(max(latest - time.monotonic(), 0))

    def _start_what_can_run(self) -> None:
        now = time.monotonic()
        free: dict[tuple[str, bool], dict[str, list[Processor]]] = {}
        self.known = set(self.busy)
        for result in self.waiting:
            kind = result.job.target_name, result.job.is_emulated
            if kind not in free:
                free[kind] = {}
                for processor in self.devices.processors(*kind):
                    self.known.add(processor.identity)
                    self.last_seen[processor.target.device] = now
                    free[kind].setdefault(processor.target.device, []).append(processor)
            processors = free[kind].get(result.device, [])
            while processors and processors[-1].identity in self.busy:
                processors.pop()
            if now >= self.deadline:
                result.status, result.reason = "skipped", "the batch ran out of time"
            elif processors:
                result.status, processor = "running", processors.pop()
                self.busy[processor.identity] = threading.Thread(
                    target=self._work, args=(result, processor), daemon=True
                )
                self.busy[processor.identity].start()
            elif now - self.last_seen.setdefault(result.device, now) > _REJOIN_SECONDS:
                result.status, result.reason = "failed", f"no node with {result.device} is left"
        self.waiting = [result for result in self.waiting if result.status == "waiting"]

    def _work(self, result: JobResult, processor: Processor) -> None:
        def report(progress: Progress) -> None:
            self.first_counts.setdefault(id(result), progress.trials)
            result.progress = progress
            if self.stop.is_set():
                raise _Stopped

        try:
            began, call = time.monotonic(), checked_call(result.job)
            study = run_job(
                result.job,
                call,
                self.devices,
                processor,
                self.database,
                report,
                began,
                self.deadline,
                True,
            )
            result.best = own_record(self.database, study.key, list(call.sizes))
        except BaseException as error:
            self.ended.put((result, processor, error))
        else:
            self.ended.put((result, processor, None))

    def _finish(self, result: JobResult, processor: Processor, error: BaseException | None) -> None:
        self.busy.pop(processor.identity).join()
        if isinstance(error, StorageError):
            raise type(error)(f"{error}. Every finished trial is stored: run again to resume.")
        if isinstance(error, WorkerLost):
            trials, losses = self.losses.get(id(result), (-1, 0))
            losses = losses + 1 if trials == result.progress.trials else 1
            self.losses[id(result)] = result.progress.trials, losses
            if losses <= MOST_LOSSES:
                result.status = "waiting"
                self.waiting.insert(0, result)
                return
        result.status = "failed" if error else "done"
        result.reason = (
            "" if not error else str(error) if isinstance(error, AutotuneError) else repr(error)
        )

    def _progress(self) -> BatchProgress:
        spent = time.monotonic() - self.began
        gained = sum(r.progress.trials - self.first_counts.get(id(r), 0) for r in self.results)
        devices = max(len(self.known), 1)
        pace = spent * devices / gained if gained else math.inf
        needs = [
            min(
                result.job.timeout or math.inf,
                math.inf
                if (budget := result.job.trial_budget) is None
                else max(budget - result.progress.trials, 0.5) * pace,
            )
            for result in self.results
            if result.status in ("waiting", "running")
        ]
        left = min(sum(needs) / devices, max(self.deadline - time.monotonic(), 0))
        use = sum(result.progress.device_seconds for result in self.results) / max(
            spent * devices, 1e-9
        )
        return BatchProgress(
            self.results, devices, min(use, 1.0), left if left < math.inf else None
        )
