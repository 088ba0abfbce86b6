"""From a built candidate to a stored trial, and from the finalists to the stored best."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace

from autotune.ir.errors import BuildError
from autotune.ir.nodes import Program
from autotune.ir.tree import element_names
from autotune.measure.workload import Measurement, Status
from autotune.results.records import Trial
from autotune.results.studies import Study
from autotune.search import candidates
from autotune.search.candidates import Candidate
from autotune.search.drift import Drift
from autotune.search.leaderboard import Entry, Leaderboard
from autotune.search.strategies import Outcome, Proposal
from autotune.search.timing import Timing
from autotune.search_spaces.knobs import moves_of
from autotune.targets.executable import Binary
from autotune.transformations import Schedule

_MOST_SPILL_BYTES = 256
_DRIFT_CHECK_SECONDS = 0.1


class Evaluator:
    def __init__(
        self, study: Study, program: Program, timing: Timing, leaders: Leaderboard
    ) -> None:
        self.study, self.program, self.timing, self.leaders = study, program, timing, leaders
        self.drift = Drift()
        self._count = 0
        # The time of each trial by the digest of its code, and of an earlier run's by its steps too.
        self._seen: dict[object, float] = {}

    def adopt(self, stored: Iterable[Trial]) -> list[Outcome]:
        """Take in trials that another run has stored."""
        outcomes, names = [], element_names(self.program)
        for trial in (trial.renamed(names) for trial in stored):
            seconds = self._note(Entry(trial))
            # After a renaming, or in another release, the same steps give other text.
            self._seen[trial.schedule.in_terms_of(self.program).steps] = seconds
            outcomes.append(Outcome(trial.offered_knobs(), trial.knobs, seconds))
        return outcomes

    def evaluate(
        self, proposal: Proposal, candidate: Candidate, most_trials: float
    ) -> list[Outcome]:
        """The candidate's outcome, after those that other runs of the study have stored meanwhile."""
        known = self._seen.get(candidate.digest) or self._seen.get(candidate.schedule.steps)
        seconds = known or self.leaders.slow_seconds
        repeat = Outcome(candidate.offered, candidate.knobs, seconds, proposal, is_repeat=True)
        if known:
            return [repeat]
        result = self._measure(candidate)
        trial = self.study.add(self._as_trial(candidate, result), most_trials)
        if trial is None or trial.number != self._count:
            others = self.adopt(self.study.trials(self._count))
            return [*others, replace(repeat, seconds=self._seen.get(candidate.digest, seconds))]
        best = self.leaders.best_seconds
        seconds = self._note(Entry(trial, candidate.binary))
        if self.leaders.best_seconds < best:
            # Until the final round confirms it, this is what an interrupted run leaves behind.
            self._set_best(trial, self.leaders.best_seconds)
        if self.drift.has_moved(self._time_default):
            self._retime_finalists(_DRIFT_CHECK_SECONDS)
        sections = {
            section: sum(result.nest_seconds.get(name, 0) for name in section.loops)
            for section in (candidate.sections if result.nest_seconds else ())
        }
        return [replace(repeat, seconds=seconds, is_repeat=False, sections=sections)]

    def final_round(self, baseline: Schedule, seconds: float) -> None:
        """The best of many timings is a lucky one, so time the finalists afresh and store that."""
        leaders, builders, pool = self.leaders, self.timing.builders, self.timing.pool
        builders.cancel()
        self.drift.note(self._time_default())
        base = Measurement(Status.OK, (leaders.baseline_seconds,))
        is_close = leaders.baseline_seconds < min(3 * leaders.best_seconds, 1)
        is_quick = leaders.baseline_seconds < seconds / 20
        for again in self._retime_finalists(seconds, *[leaders.baseline] * (is_close or is_quick)):
            base = again if again.samples else base
        trials = [entry.trial for entry in leaders.finalists]
        if leaders.baseline_competes or not trials:
            trials.insert(0, Trial(0, Status.OK, baseline, base.seconds, samples=base.samples))
        winner = min(trials, key=lambda trial: trial.seconds or 0)
        details = builders.start(candidates.described, winner.schedule).result()
        details |= {"samples": winner.samples, "baseline_samples": base.samples}
        with suppress(BuildError):  # only a report's roofline would miss them
            details |= {} if pool.target.gpu else {"peaks": pool.timer.peaks()}
        leaders.baseline_seconds, leaders.best_seconds = base.seconds or 0, winner.seconds or 0
        self._set_best(winner, leaders.best_seconds, details)

    def _set_best(
        self, trial: Trial, seconds: float, details: dict[str, object] | None = None
    ) -> None:
        moves = moves_of(trial.offered_knobs(), trial.knobs)
        self.study.set_best(trial.schedule, moves, seconds, self.leaders.baseline_seconds, details)

    def _measure(self, candidate: Candidate) -> Measurement:
        if candidate.binary is None:
            status = Status.BUILD_FAILED if candidate.is_legal else Status.ILLEGAL
            return Measurement(status, reason=candidate.reason)
        if (spilled := candidate.binary.resources.spill_bytes) > _MOST_SPILL_BYTES and self._count:
            reason = f"each thread spills {spilled} bytes of registers"
            return Measurement(Status.PRUNED, reason=reason)
        return self.timing.candidate(candidate.binary, self.leaders)

    def _as_trial(self, candidate: Candidate, result: Measurement) -> Trial:
        binary = candidate.binary
        trial = Trial(
            self._count,
            result.status,
            candidate.schedule,
            digest=candidate.digest,
            compile_seconds=candidate.compile_seconds,
            knobs=candidate.knobs,
            resources=asdict(binary.resources) if binary and binary.kernels else {},
            offered=[knob.to_stored() for knob in candidate.offered],
        )
        return _with_result(trial, result)

    def _note(self, entry: Entry) -> float:
        """Returns the time that strategies are told. They would learn nothing from a bare failure."""
        seconds = (entry.seconds or 10 * self.leaders.slow_seconds) / self.drift.level
        self._count, self._seen[entry.trial.digest] = self._count + 1, seconds
        self.leaders.add(entry)
        if self.timing.pool.target.gpu and not entry.trial.number:
            self.drift.first = entry.trial.seconds
        return seconds

    def _binary(self, entry: Entry) -> Binary | None:
        """A schedule that another release stored, or that was edited, may no longer build."""
        if not entry.binary:
            built = self.timing.builders.start(candidates.built, entry.trial.schedule)
            entry.binary = built.result().binary
        return entry.binary

    def _time_default(self) -> float | None:
        default = self.leaders.default
        if not self.drift.first or not default or not (binary := self._binary(default)):
            return None
        return self.timing.by_turns([binary], _DRIFT_CHECK_SECONDS, self.leaders)[0].seconds

    def _retime_finalists(self, seconds: float, *others: Binary) -> list[Measurement]:
        """Time them by turns with the `others`, and store that. Returns the results of the others."""
        built = [(e.trial, binary) for e in self.leaders.finalists if (binary := self._binary(e))]
        results = self.timing.by_turns([*(b for _, b in built), *others], seconds, self.leaders)
        revised = [Entry(_with_result(t, r), b) for (t, b), r in zip(built, results, strict=False)]
        self.study.revise([entry.trial for entry in revised])
        self.leaders.replace_finalists(revised)
        return results[len(built) :]


def _with_result(trial: Trial, result: Measurement) -> Trial:
    status, seconds, samples = result.status.value, result.seconds, result.samples
    return replace(trial, status=status, seconds=seconds, samples=samples, reason=result.reason)
