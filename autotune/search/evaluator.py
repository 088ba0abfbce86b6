"""From a built candidate to a stored trial, and from the finalists to the stored best."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace

from autotune.ir.errors import BuildError, OutOfTime
from autotune.ir.nodes import Program
from autotune.ir.roofs import DATA_SHEETS
from autotune.ir.tree import element_names
from autotune.measure.ratios import Ratio
from autotune.measure.workload import Measurement, Status
from autotune.results.records import Trial
from autotune.results.studies import Study
from autotune.search import candidates
from autotune.search.builders import Builders
from autotune.search.candidates import Candidate
from autotune.search.finals import FinalRound, Verdict, gain_of
from autotune.search.leaderboard import Entry, Leaderboard
from autotune.search.learning.features import BINDING_LOAD
from autotune.search.strategies import Outcome, Proposal
from autotune.search.timing import Timing
from autotune.search_spaces.knobs import moves_of
from autotune.transformations import Schedule

_MOST_SPILL_BYTES = 256
# A candidate may put so many times the default's load on the card, besides what a launch hides.
_MOST_LOAD, _LAUNCH_NANOSECONDS = 3, 5000
# What it takes to measure a processor's peak rates, the first time.
_PEAKS_SECONDS = 2.5


def is_same(schedule: Schedule, other: Schedule, program: Program) -> bool:
    return schedule.in_terms_of(program).steps == other.in_terms_of(program).steps


class Evaluator:
    """Without a `default`, the study is new and its first trial is the default."""

    def __init__(
        self,
        study: Study,
        program: Program,
        timing: Timing,
        leaders: Leaderboard,
        default: Schedule | None = None,
        with_energy: bool = False,
    ) -> None:
        self._default, self._with_energy = default, with_energy
        self._joules: dict[str, float | None] = {}
        self.study, self.program, self.timing, self.leaders = study, program, timing, leaders
        # The time of each trial by the digest of its code, and of an earlier run's by its steps too.
        self._seen: dict[object, float] = {}
        self._adopted: set[int] = set()

    @property
    def _count(self) -> int:
        return len(self.leaders.trials)

    def adopt(self, stored: Iterable[Trial]) -> list[Outcome]:
        """Take in trials that another run has stored."""
        outcomes, names = [], element_names(self.program)
        for trial in (trial.renamed(names) for trial in stored):
            seconds = self._note(Entry(trial))
            self._adopted.add(trial.number)
            # After a renaming, or in another release, the same steps give other text.
            self._seen[trial.schedule.in_terms_of(self.program).steps] = seconds
            offered = trial.offered_knobs()
            outcome = Outcome(offered, trial.knobs, seconds, features=trial.features)
            outcomes.append(replace(outcome, joules=trial.joules))
        return outcomes

    def evaluate(
        self, proposal: Proposal, candidate: Candidate, most_trials: float, timing: Timing
    ) -> list[Outcome]:
        """The candidate's outcome, after those that other runs of the study have stored meanwhile."""
        known = self._seen.get(candidate.digest) or self._seen.get(candidate.schedule.steps)
        seconds = known or self.leaders.slow_seconds
        repeat = Outcome(candidate.offered, candidate.knobs, seconds, proposal, is_repeat=True)
        repeat = replace(
            repeat, features=candidate.features, joules=self._joules.get(candidate.digest)
        )
        if known:
            return [repeat]
        result, rival = self._measure(candidate, timing)
        binary = candidate.binary if self._with_energy and result.status is Status.OK else None
        joules = timing.joules(binary) if binary else None
        trial = replace(
            self._as_trial(candidate, result, rival), joules=joules, timed_on=timing.pool.label
        )
        # Another device may have timed the same code meanwhile.
        if candidate.digest in self._seen:
            return [replace(repeat, seconds=self._seen[candidate.digest])]
        return self._stored(self.study.add(trial, most_trials), candidate, result, rival, repeat)

    def _stored(
        self,
        trial: Trial | None,
        candidate: Candidate,
        result: Measurement,
        rival: Entry | None,
        repeat: Outcome,
    ) -> list[Outcome]:
        if trial is None or trial.number != self._count:
            others = self.adopt(self.study.trials(self._count))
            return [
                *others,
                replace(repeat, seconds=self._seen.get(candidate.digest, repeat.seconds)),
            ]
        leaders, entry = self.leaders, Entry(trial, candidate.binary)
        seconds = self._note(entry, result, rival)
        if entry is leaders.incumbent and (entry is leaders.finalists[0] or not trial.number):
            # Until the final round confirms it, this is what an interrupted run leaves behind.
            gain = gain_of(entry.seconds, entry.over_default) if leaders.default else None
            self._set_best(Verdict(trial, gain, leaders.baseline.seconds))
        # The nests were timed by the clock, and the trial's seconds are on the study's scale.
        scale = seconds / (sum(result.nest_seconds.values()) or 1)
        sections = {
            section: scale * own
            for section in candidate.sections
            if (own := sum(result.nest_seconds.get(name, 0) for name in section.loops))
        }
        return [
            replace(
                repeat, seconds=seconds, is_repeat=False, sections=sections, joules=trial.joules
            )
        ]

    def final_round(self, baseline: Schedule, seconds: float) -> Verdict:
        """Time the finalists afresh, and store the winner."""
        leaders, builders, pool = self.leaders, self.timing.builders, self.timing.pool
        builders.cancel()
        self._build(lambda: leaders.finalists, builders)
        verdict = FinalRound(self.timing, leaders, baseline).run(seconds)
        details: dict[str, object] = {
            "samples": verdict.winner.samples,
            "baseline_samples": verdict.baseline_samples,
        }
        # Only a report would miss the rest.
        with suppress(BuildError, OutOfTime):
            details |= builders.run(candidates.described, verdict.winner.schedule)
            if not pool.target.gpu and builders.budget.seconds_left > _PEAKS_SECONDS:
                details |= {"peaks": pool.timer.peaks()}
        if pool.target.gpu and not pool.target.emulated and pool.target.gpu.arch in DATA_SHEETS:
            details |= {"data sheet": DATA_SHEETS[pool.target.gpu.arch]._asdict()}
        self.study.revise(verdict.revised)
        # A round that timed nothing must not overrule an earlier run's, which did.
        is_news = verdict.was_timed or verdict.winner.number not in self._adopted
        if is_news or not self.study.has_best():
            self._set_best(verdict, details)
        return verdict

    def _set_best(self, verdict: Verdict, details: Mapping[str, object] | None = None) -> None:
        trial = verdict.winner
        self.study.set_best(
            trial.schedule,
            moves_of(trial.offered_knobs(), trial.knobs),
            trial.seconds or 0,
            verdict.baseline_seconds,
            details,
            gain=verdict.gain,
            baseline_is_estimate=not self.leaders.baseline.binary,
        )

    def _measure(self, candidate: Candidate, timing: Timing) -> tuple[Measurement, Entry | None]:
        """The result, and the rival that it was raced against."""
        if (refusal := self._refusal(candidate)) or not candidate.binary:
            assert refusal
            return refusal, None
        self._build(lambda: [self.leaders.incumbent], timing.builders)
        rival = self.leaders.incumbent
        return timing.candidate(candidate.binary, rival, self.leaders.slow_seconds), rival

    def _refusal(self, candidate: Candidate) -> Measurement | None:
        if candidate.binary is None:
            status = Status.BUILD_FAILED if candidate.is_legal else Status.ILLEGAL
            return Measurement(status, reason=candidate.reason)
        spilled = candidate.binary.resources.spill_bytes
        # Of a hand-written kernel, even the best may spill.
        if spilled > _MOST_SPILL_BYTES and self._count and not self.program.template:
            reason = f"each thread spills {spilled} bytes of registers"
            return Measurement(Status.PRUNED, reason=reason)
        if reason := self._overload(candidate):
            return Measurement(Status.PRUNED, reason=reason)
        return None

    def _overload(self, candidate: Candidate) -> str:
        """Why the card's limits alone rule a candidate out, if they do."""
        default, holder = self.leaders.default, self.leaders.incumbent
        if not default or not holder or BINDING_LOAD not in default.trial.features:
            return ""
        usual, own = (
            2 ** each.get(BINDING_LOAD, 0) for each in (default.trial.features, candidate.features)
        )
        # The incumbent may be slow for a reason that no roof shows.
        may_win = not self.timing.pool.target.emulated and own < 1e9 * holder.seconds
        if may_win or own < _MOST_LOAD * usual + _LAUNCH_NANOSECONDS:
            return ""
        return f"it asks {own / usual:.1f} times as much of the card's limits as the default does"

    def _as_trial(self, candidate: Candidate, result: Measurement, holder: Entry | None) -> Trial:
        binary, seconds = candidate.binary, result.seconds
        if holder and result.rival:
            seconds = holder.seconds * Ratio.of(result.samples, result.rival.samples).value
        return Trial(
            self._count,
            result.status.value,
            candidate.schedule,
            seconds,
            result.reason,
            samples=result.samples,
            digest=candidate.digest,
            compile_seconds=candidate.compile_seconds,
            knobs=candidate.knobs,
            resources=asdict(binary.resources) if binary and binary.kernels else {},
            offered=[knob.to_stored() for knob in candidate.offered],
            features=candidate.features,
        )

    def _note(
        self, entry: Entry, race: Measurement | None = None, rival: Entry | None = None
    ) -> float:
        """Returns the time that strategies are told. They would learn nothing from a bare failure."""
        seconds = self._seen[entry.trial.digest] = entry.seconds or 10 * self.leaders.slow_seconds
        self._joules[entry.trial.digest] = entry.trial.joules
        is_default = not self.leaders.default and self._is_default(entry.trial)
        self.leaders.add(entry, race, is_default, rival)
        return seconds

    def _is_default(self, trial: Trial) -> bool:
        if self._default is None:
            return not trial.number
        return is_same(trial.schedule, self._default, self.program)

    def _build(self, needed: Callable[[], Iterable[Entry | None]], builders: Builders) -> None:
        """Build stored trials again. One of another release, or that was edited, may drop out."""
        while missing := [entry for entry in needed() if entry and not entry.binary]:
            futures = [builders.start(candidates.built, entry.trial.schedule) for entry in missing]
            for entry, future in zip(missing, futures, strict=True):
                entry.binary = builders.result(future).binary
                if not entry.binary:
                    self.leaders.drop(entry)
