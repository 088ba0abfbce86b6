"""One run of a study: propose, compile, check, time and store, then re-time the finalists."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from autotune.ir.errors import BuildError, IllegalScheduleError, KernelFault
from autotune.kernels.source import Call
from autotune.measure.pools import Pool
from autotune.measure.workload import Measurement, Status
from autotune.results.lookup import starting_points
from autotune.results.records import Trial
from autotune.results.studies import Study
from autotune.search import candidates
from autotune.search.apart import NestProposer
from autotune.search.candidates import Candidate
from autotune.search.drift import Drift
from autotune.search.excerpts import excerpt, scratch_study
from autotune.search.jobs import Job
from autotune.search.proposals import Proposal, Proposer, moves_of, offered_in
from autotune.search.samplers import make_sampler
from autotune.search.workloads import binary_of, load, space_of
from autotune.targets.executable import Binary

_FINALISTS, _STARTING_POINTS = 4, 3
_FINAL_SECONDS = 2.0
_BASELINE_DEADLINE = 1800.0
_MOST_SPILL_BYTES = 256
# After so many repeats in a row the space is taken to be used up.
_EXHAUSTED = 100
_REAL_GAIN = 0.99
# A dear trial is timed again only if it is this close to the best.
_CLOSE, _CHEAP_SECONDS = 1.3, 0.1
# Runs longer than the first are ranked on an excerpt that takes about the second.
_LONG_SECONDS, _EXCERPT_SECONDS = 0.4, 0.05
_CONFIRMED, _BUILD_SECONDS = 3, 2.0


@dataclass(frozen=True)
class Progress:
    """The state of a search. The times are None until the baseline has run."""

    trials: int
    baseline_seconds: float | None = None
    best_seconds: float | None = None
    # How long this run has kept its device busy.
    device_seconds: float = 0.0


class Search:
    """It ends by the monotonic time `deadline`. `report` may raise to end it sooner."""

    def __init__(
        self,
        job: Job,
        call: Call,
        pool: Pool,
        study: Study,
        deadline: float,
        report: Callable[[Progress], object],
    ) -> None:
        self.job, self.pool, self.study, self.deadline, self.report = (
            job,
            pool,
            study,
            deadline,
            report,
        )
        self.call = call
        self.budget = math.inf if job.trial_budget is None else job.trial_budget
        self.final_seconds = min(_FINAL_SECONDS, max(deadline - time.monotonic(), 0) / 20)
        self.count, self.last_gain, self.device_seconds, self.longest_trial = 0, 0, 0.0, 0.0
        self.finalists: list[tuple[Trial, Binary | None]] = []
        self.baseline_seconds = self.best_seconds = math.inf
        self.seen: dict[str, float] = {}
        self.drift = Drift()
        self.default: tuple[Trial, Binary | None] | None = None
        self.pending: deque[tuple[Proposal, Future[Candidate]]] = deque()

        stored = study.trials()
        report(Progress(len(stored)))
        self.space = pool.share(space_of(call, pool.target, job))
        # A resumed run must not repeat the draws of the first.
        seed = None if job.seed is None else job.seed + len(stored)
        starts = (
            [] if stored else [{}, *starting_points(study.database, study.key)[:_STARTING_POINTS]]
        )
        self.proposer = Proposer(make_sampler(job.sampler, seed), seed, starts)
        self.nests = NestProposer(self.proposer, seed)
        baseline = pool.submit(candidates.built, self.space, pool.target, job.baseline)
        if not stored:
            self._fill()
        self.baseline = binary_of(baseline.result())
        self._wait_if_on_host(self.baseline)
        patience = _BASELINE_DEADLINE if job.timeout is None else max(job.timeout, 60)
        began = time.monotonic()
        self.baseline_seconds = load(call, self.baseline, pool, patience)
        # Emulated kernels would all lose to loops that run natively.
        self.baseline_competes = not pool.target.emulated or bool(self.baseline.kernels)
        self.best_seconds = self._to_beat
        self.device_seconds += time.monotonic() - began
        self._learn(stored)
        self._report()

    @property
    def _to_beat(self) -> float:
        return self.baseline_seconds if self.baseline_competes else math.inf

    @property
    def _slow_seconds(self) -> float:
        """The baseline's time, or the best where that is longer, as under emulation."""
        best = self.best_seconds
        return max(self.baseline_seconds, best if math.isfinite(best) else 0)

    def _report(self) -> None:
        best = self.best_seconds if math.isfinite(self.best_seconds) else None
        self.report(Progress(self.count, self.baseline_seconds, best, self.device_seconds))

    def _learn(self, trials: list[Trial]) -> None:
        for trial in trials:
            self._note(trial, None)
            self.proposer.tell(
                Proposal({}), offered_in(trial), trial.knobs, self.seen[trial.digest]
            )

    def _note(self, trial: Trial, binary: Binary | None) -> None:
        self.count += 1
        # Samplers learn nothing from a bare failure.
        self.seen[trial.digest] = (trial.seconds or 10 * self._slow_seconds) / self.drift.level
        if self.pool.target.gpu and not trial.number:
            self.default, self.drift.first = (trial, binary), trial.seconds
        if trial.status == Status.OK and trial.seconds:
            if trial.seconds < _REAL_GAIN * self.best_seconds:
                self.last_gain = self.count
            self.best_seconds = min(self.best_seconds, trial.seconds)
            self.finalists.append((trial, binary))
            reach = max(_CLOSE * self.best_seconds, _CHEAP_SECONDS)
            close = (f for f in self.finalists if (f[0].seconds or 0) <= reach)
            ranked = sorted(close, key=lambda f: f[0].seconds or 0)
            # The default stays in: what beat it may only have met a quiet spell of the machine.
            self.finalists = [f for n, f in enumerate(ranked) if n < _FINALISTS or not f[0].number]

    def _goes_on(self) -> bool:
        """Whether there is reason and time for more than the final round. The default is always tried."""
        if self.count >= self.budget or self.proposer.repeats >= _EXHAUSTED:
            return False
        if not self.count:
            return True
        reserve = self.final_seconds + sum(t.seconds or 0 for t, _ in self.finalists)
        stalled = self.count - self.last_gain >= self.job.stall_limit
        return not stalled and time.monotonic() + reserve + self.longest_trial < self.deadline

    def _fill(self) -> None:
        # The first results steer all later draws, so only the starting points go without them.
        while len(self.pending) < min(self.pool.width, self.budget - self.count) and (
            self.count or self.proposer.starts
        ):
            proposal = self.nests.propose(self.best_seconds)
            self.pending.append(
                (
                    proposal,
                    self.pool.submit(
                        candidates.drawn, self.space, self.pool.target, proposal.moves
                    ),
                )
            )

    def _wait_if_on_host(self, binary: Binary | None) -> None:
        if binary and binary.artifact.computes_on_host:
            wait([future for _, future in self.pending])

    def run(self) -> None:
        self._explore(until=len(self.proposer.starts) + len(self.pending))
        self._rehearse()
        self._explore()
        self.drift.note(self._time_default())
        self._settle()

    def _explore(self, until: float = math.inf) -> None:
        while self._goes_on() and until > 0:
            until -= 1
            began = time.monotonic()
            # A CPU is timed with nothing else of ours running; a GPU while the next ones compile.
            if self.pool.target.gpu or not self.pending:
                self._fill()
            proposal, future = self.pending.popleft()
            self._try(proposal, future.result())
            self.longest_trial = max(0.8 * self.longest_trial, time.monotonic() - began)
            if self.drift.has_moved(self._time_default):
                self._retime_finalists()

    def _binary(self, trial: Trial, known: Binary | None) -> Binary | None:
        """One that was stored by another release, or edited, may no longer build."""
        pool = self.pool
        return known or (
            pool.submit(candidates.built, self.space, pool.target, trial.schedule).result().binary
        )

    def _by_turns(self, binaries: list[Binary], budget: float) -> list[Measurement]:
        if any(binary.artifact.computes_on_host for binary in binaries):
            wait([future for _, future in self.pending if not future.cancelled()])
        began = time.monotonic()
        limit = self._time_limit(3 * self._slow_seconds)
        results = self.pool.timer.retime(binaries, budget, limit)
        self.device_seconds += time.monotonic() - began
        return results

    def _time_default(self) -> float | None:
        if not self.default or not (binary := self._binary(*self.default)):
            return None
        self.default = self.default[0], binary
        return self._by_turns([binary], _CHEAP_SECONDS)[0].seconds

    def _retime_finalists(
        self, budget: float = _CHEAP_SECONDS, *others: Binary
    ) -> list[Measurement]:
        """Time them afresh, by turns, and store that. Gives the outcomes of the `others`."""
        built = [(t, binary) for t, known in self.finalists if (binary := self._binary(t, known))]
        results = self._by_turns([*(binary for _, binary in built), *others], budget)
        revised: list[tuple[Trial, Binary | None]] = [
            (
                replace(
                    t, status=r.status.value, seconds=r.seconds, samples=r.samples, reason=r.reason
                ),
                b,
            )
            for (t, b), r in zip(built, results, strict=False)
        ]
        self.study.revise([trial for trial, _ in revised])
        self.finalists = sorted(
            (f for f in revised if f[0].seconds), key=lambda f: f[0].seconds or 0
        )
        fastest = (trial.seconds or 0 for trial, _ in self.finalists)
        self.best_seconds = min([self._to_beat, *fastest])
        return results[len(built) :]

    def _rehearse(self) -> None:
        """Search on an excerpt of a long run, and make its best the next trials of the whole."""
        pool = self.pool
        # The first trial may also have probed the baseline's rounding, which is done once.
        self.longest_trial = min(self.longest_trial, self.best_seconds + _BUILD_SECONDS)
        confirming = 2 * (self.best_seconds + _BUILD_SECONDS) + self.final_seconds
        confirming += _CONFIRMED * self.best_seconds  # their final round
        deadline = self.deadline - confirming
        share = _EXCERPT_SECONDS / max(self.best_seconds, _EXCERPT_SECONDS)
        if (
            pool.target.gpu
            or self.job.trial_budget is not None
            or not isinstance(self.job.sampler, str)  # the caller's own can serve one study only
            or self.best_seconds < _LONG_SECONDS
            or deadline - time.monotonic() < confirming / 2
            or not (short := excerpt(self.call, share))
        ):
            return
        ranked: list[Trial] = []
        pool.timer.set_aside()
        # An excerpt is not the user's kernel: its times are not kept, and it may fail.
        with (
            scratch_study(short, pool.target) as study,
            suppress(IllegalScheduleError, KernelFault),
        ):
            search = Search(self.job, short, pool, study, deadline, lambda _: self._report())
            search._start_from([trial for trial, _ in self.finalists[:1]])
            search.run()
            self.device_seconds += search.device_seconds
            ranked = [trial for trial in study.trials() if trial.status == Status.OK]
        pool.timer.take_back()
        self._start_from(sorted(ranked, key=lambda trial: trial.seconds or 0)[:_CONFIRMED])

    def _start_from(self, trials: list[Trial]) -> None:
        futures = [self.pool.submit(candidates.moves_to, self.space, t.knobs) for t in trials]
        self.proposer.starts += [future.result() for future in futures]

    def _time_limit(self, slowest: float) -> float:
        # A device's first run loads code, and perhaps a library.
        return slowest + (20 if self.pool.target.gpu else 1)

    def _measure(self, candidate: Candidate) -> Measurement:
        binary = candidate.binary
        if binary is None:
            return Measurement(
                Status.BUILD_FAILED if candidate.is_legal else Status.ILLEGAL,
                reason=candidate.reason,
            )
        if (spilled := binary.resources.spill_bytes) > _MOST_SPILL_BYTES and self.count:
            return Measurement(
                Status.PRUNED, reason=f"each thread spills {spilled} bytes of registers"
            )
        self._wait_if_on_host(binary)
        slowest = min(
            3 * self._slow_seconds, (30 if self.best_seconds < 0.1 else 3) * self.best_seconds
        )
        began = time.monotonic()
        measurement = self.pool.timer.measure(binary, self.best_seconds, self._time_limit(slowest))
        self.device_seconds += time.monotonic() - began
        return measurement

    def _try(self, proposal: Proposal, candidate: Candidate) -> None:
        is_repeat = candidate.digest in self.seen
        self.proposer.repeats = self.proposer.repeats + 1 if is_repeat else 0
        if not is_repeat:
            measurement = self._measure(candidate)
            self._store(candidate, measurement)
            # Any other sampler was asked for by name, and gets every trial.
            if self.job.sampler == "guided":
                self.nests.tell(proposal, candidate, measurement.nest_seconds)
        seconds = self.seen.get(candidate.digest, self._slow_seconds)
        self.proposer.tell(proposal, candidate.offered, candidate.knobs, seconds)
        self._report()

    def _store(self, candidate: Candidate, measurement: Measurement) -> None:
        binary = candidate.binary
        new = Trial(
            self.count,
            measurement.status.value,
            candidate.schedule,
            measurement.seconds,
            measurement.reason,
            candidate.digest,
            measurement.samples,
            candidate.compile_seconds,
            candidate.knobs,
            asdict(binary.resources) if binary and binary.kernels else {},
            [(knob.name, knob.options, knob.default) for knob in candidate.offered],
        )
        stored = self.study.add(new, self.budget)
        if stored is None or stored.number != self.count:
            self._learn(self.study.trials(self.count))  # another driver works on this study too
            return
        best = self.best_seconds
        self._note(stored, binary)
        if self.best_seconds < best:
            # Until the final round confirms it, this is what an interrupted run leaves behind.
            moves = moves_of(candidate.offered, candidate.knobs)
            self.study.set_best(stored.schedule, moves, self.best_seconds, self.baseline_seconds)

    def _settle(self) -> None:
        """The best of many timings is a lucky one: time the finalists afresh, and store that."""
        pool = self.pool
        wait([future for _, future in self.pending if not future.cancel()])
        base = Measurement(Status.OK, (self.baseline_seconds,))
        is_close = self.baseline_seconds < 3 * self.best_seconds and self.baseline_seconds < 1
        is_quick = self.baseline_seconds < self.final_seconds / 20
        others = [self.baseline] * (is_close or is_quick)
        for again in self._retime_finalists(self.final_seconds, *others):
            base = again if again.samples else base
        timed = [(Measurement(Status.OK, trial.samples), trial) for trial, _ in self.finalists]
        if self.baseline_competes or not timed:
            timed.insert(0, (base, Trial(0, Status.OK, self.job.baseline)))
        result, winner = min(timed, key=lambda pair: pair[0].seconds or 0)
        details = pool.submit(
            candidates.described, self.space, pool.target, winner.schedule
        ).result()
        details |= {"samples": result.samples, "baseline_samples": base.samples}
        with suppress(BuildError):  # only a report's roofline would miss them
            details |= {} if pool.target.gpu else {"peaks": pool.timer.peaks()}
        self.baseline_seconds, self.best_seconds = base.seconds or 0, result.seconds or 0
        moves = moves_of(offered_in(winner), winner.knobs)
        self.study.set_best(
            winner.schedule, moves, self.best_seconds, self.baseline_seconds, details
        )
        self._report()
