"""Assign each job to a free device. A thread serves each running job, and idle devices are lent."""

from __future__ import annotations

import math
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from autotune.batches.ledger import Ledger
from autotune.ir.errors import AutotuneError, SetupError, StorageError
from autotune.measure.pools import Devices, Processor, WorkerLost
from autotune.results.database import Database
from autotune.results.history import Archive
from autotune.results.lookup import own_record
from autotune.results.records import Record
from autotune.search.jobs import Job
from autotune.search.running import (
    MOST_LOSSES,
    Terms,
    ask_for_devices,
    checked_call,
    models_for,
    patience_for,
    run_job,
)
from autotune.search.runs import Loans, Progress

_TICK_SECONDS, _ROUND_SPACING = 0.5, 20
_UNFINISHED = ("waiting", "running")
# A job is gaining if its best has improved within so many trials.
_GAINING_TRIALS = 40
# A further device takes some seconds to start.
_TRIALS_WORTH_A_DEVICE, _SECONDS_WORTH_A_DEVICE = 4, 10.0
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


def _is_gaining(result: JobResult) -> bool:
    """A job that has asked for several devices counts as gaining throughout."""
    return result.job.devices is not None or result.progress.trials_since_gain < _GAINING_TRIALS


class _Stopped(Exception):
    """The batch is over for a reason that has nothing to do with this job."""


class Dispatcher:
    """A job may `wait` so many seconds for a device that is not there: see `patience_for`."""

    def __init__(
        self,
        jobs: Sequence[Job],
        devices: Devices,
        database: Database,
        deadline: float,
        wait: float | None = None,
    ) -> None:
        self.devices, self.database, self.deadline, self.wait = devices, database, deadline, wait
        self.archive = Archive(database)
        self.results = [JobResult(job, job.label) for job in jobs]
        self.waiting = list(self.results)
        self.running: dict[int, tuple[JobResult, threading.Thread, float]] = {}
        self.ledger, self.lock = Ledger(), threading.Lock()
        self.ended: queue.Queue[tuple[JobResult, BaseException | None]] = queue.Queue()
        self.stop = threading.Event()
        self.known: set[tuple[str, str]] = set()
        self.last_seen: dict[str, float] = {}
        self.losses: dict[int, tuple[int, int]] = {}
        self.began, self.first_counts = time.monotonic(), dict[int, int]()
        # For each job that is for every model, the results that it has so far.
        self.on_each: dict[int, list[JobResult]] = {}

    def run(self, report: Callable[[BatchProgress], object]) -> list[JobResult]:
        next_round = 0.0
        try:
            while self.waiting or self.running:
                if (began := time.monotonic()) >= next_round:
                    self._plan()
                    self._place()
                    report(self._progress())
                    # A round's cost grows with the batch, and must not crowd out the trials.
                    next_round = began + min(
                        _ROUND_SPACING * (time.monotonic() - began), _TICK_SECONDS
                    )
                pause = next_round - time.monotonic()
                with suppress(queue.Empty):
                    is_over = not (self.waiting or self.running)
                    self._finish(
                        *self.ended.get(
                            timeout=0 if is_over else _TICK_SECONDS if pause <= 0 else pause
                        )
                    )
            report(self._progress())
            return self.results
        finally:
            self.stop.set()
            # Give the threads a few seconds to finish and store their current trials.
            latest = time.monotonic() + 10
            for _, thread, _ in self.running.values():
                thread.join(max(latest - time.monotonic(), 0))

    def _plan(self) -> None:
        """Give each job its model, once there is one. A job for every model follows those that join."""
        ask_for_devices(self.devices, (r.job for r in self.results if r.status in _UNFINISHED))
        found: dict[object, list[str] | AutotuneError] = {}

        def models(job: Job) -> list[str] | AutotuneError:
            if (key := (job.target_name, job.is_emulated, job.device, id(job.kernel))) not in found:
                try:
                    found[key] = models_for(job, self.devices, self.database)
                except SetupError as error:
                    found[key] = error
            return found[key]

        for result in (result for result in self.waiting if not result.device):
            if isinstance(named := models(result.job), list):
                result.device, result.reason = named[0], ""
                if (result.job.device or "").lower() == "each":
                    self.on_each[id(result)] = [result]
            else:
                result.reason = str(named)
                if time.monotonic() - self.began >= patience_for(self.devices, self.wait):
                    result.status = "failed"
        for results in self.on_each.values():
            job, named = results[0].job, models(results[0].job)
            for model in named if isinstance(named, list) else ():
                if all(result.device != model for result in results):
                    place = next(n for n, r in enumerate(self.results) if r is results[-1])
                    results.append(JobResult(job, job.label, model))
                    self.results.insert(place + 1, results[-1])
                    self.waiting.append(results[-1])

    def _place(self) -> None:
        now, ledger = time.monotonic(), self.ledger
        unfinished = [r for r in self.results if r.status in _UNFINISHED]
        by_model: dict[str, list[Processor]] = {}
        for kind in {(result.job.target_name, result.job.is_emulated) for result in unfinished}:
            for processor in self.devices.processors(*kind):
                by_model.setdefault(processor.target.device, []).append(processor)
        self.known = {*ledger.busy, *(p.identity for each in by_model.values() for p in each)}
        self.last_seen |= dict.fromkeys(by_model, now)
        with self.lock:
            # They are taken from the end, so one that may be gone is taken last.
            free = {
                model: sorted(
                    filter(ledger.is_free, reversed(each)), key=ledger.is_doubtful, reverse=True
                )
                for model, each in by_model.items()
            }
            for result in self.waiting:
                if result.status == "waiting":
                    self._start(result, free.get(result.device, []), now)
            self.waiting = [result for result in self.waiting if result.status == "waiting"]
            self._lend(free, now)

    def _start(self, result: JobResult, free: list[Processor], now: float) -> None:
        while free and not self.ledger.is_free(free[-1]):
            free.pop()
        if now >= self.deadline:
            result.status, result.reason = "skipped", "the batch ran out of time"
        elif free:
            result.status, processor = "running", free.pop()
            self.ledger.start(id(result), processor)
            thread = threading.Thread(target=self._work, args=(result, processor), daemon=True)
            self.running[id(result)] = result, thread, now
            thread.start()
        elif result.device and now - self.last_seen.setdefault(result.device, now) > max(
            _REJOIN_SECONDS, self.wait or 0
        ):
            result.status, result.reason = "failed", f"no node with {result.device} is left"

    def _lend(self, free: dict[str, list[Processor]], now: float) -> None:
        """Idle devices go to the jobs that want more, those with the fewest first."""
        ledger, awaited = self.ledger, {result.device for result in self.waiting}
        wanting: dict[str, list[JobResult]] = {}
        for result, _, began in self.running.values():
            if result.device not in awaited and self._wants_more(result, began, now):
                wanting.setdefault(result.device, []).append(result)
        for result, _, _ in self.running.values():
            loans = ledger.loans[id(result)]
            is_needed = result.device in awaited or (
                result.device in wanting and not _is_gaining(result)
            )
            if loans and is_needed:
                loans.update(dict.fromkeys(loans, False))
        for model, results in wanting.items():
            for processor in free.get(model, []):
                if not results or not ledger.is_free(processor) or ledger.is_doubtful(processor):
                    continue
                result = min(
                    results, key=lambda r: (len(ledger.loans[id(r)]), r.progress.trials_since_gain)
                )
                ledger.lend(id(result), processor)
                if not self._wants_more(result, self.running[id(result)][2], now):
                    results[:] = [other for other in results if other is not result]

    def _wants_more(self, result: JobResult, began: float, now: float) -> bool:
        job, held = result.job, 1 + len(self.ledger.loans[id(result)])
        trials_left = (
            math.inf if job.trial_budget is None else job.trial_budget - result.progress.trials
        )
        seconds_left = min(began + (job.timeout or math.inf), self.deadline) - now
        return (
            held < job.most_devices
            and not job.portability
            and _is_gaining(result)
            and trials_left > _TRIALS_WORTH_A_DEVICE * (held + 1)
            and seconds_left > _SECONDS_WORTH_A_DEVICE
        )

    def _work(self, result: JobResult, processor: Processor) -> None:
        def report(progress: Progress) -> None:
            self.first_counts.setdefault(id(result), progress.trials)
            result.progress = progress
            if self.stop.is_set():
                raise _Stopped

        def give_back(lent: Processor, was_lost: bool) -> None:
            with self.lock:
                # A helper of an earlier run of this job may end late.
                if self.ledger.loans.get(id(result)) is own:
                    self.ledger.take_back(id(result), lent, was_lost)

        own = self.ledger.loans[id(result)]
        try:
            terms, call = (
                Terms(time.monotonic(), self.deadline, in_batch=True),
                checked_call(result.job),
            )
            loans = Loans(own.copy, give_back)
            study = run_job(
                result.job, call, self.devices, processor, self.archive, report, loans, terms
            )
            result.best = own_record(self.database, study.key, list(call.sizes))
        except BaseException as error:
            self.ended.put((result, error))
        else:
            self.ended.put((result, None))

    def _finish(self, result: JobResult, error: BaseException | None) -> None:
        del self.running[id(result)]
        with self.lock:
            self.ledger.end(id(result), isinstance(error, WorkerLost))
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
            if result.status in _UNFINISHED
        ]
        left = min(sum(needs) / devices, max(self.deadline - time.monotonic(), 0))
        use = sum(result.progress.device_seconds for result in self.results) / max(
            spent * devices, 1e-9
        )
        return BatchProgress(
            self.results, devices, min(use, 1.0), left if left < math.inf else None
        )
