"""The search loop, and the stages of one run of a study."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from autotune.ir.errors import IllegalScheduleError, KernelFault, OutOfTime
from autotune.measure.workload import Status
from autotune.results.history import Archive, History
from autotune.search import candidates
from autotune.search.builders import Builders
from autotune.search.energy import FrontStrategy
from autotune.search.evaluator import Evaluator
from autotune.search.excerpts import excerpt, scratch_study
from autotune.search.leaderboard import Leaderboard
from autotune.search.learning.experience import Experience
from autotune.search.references import load_reference
from autotune.search.runs import Driver, Run
from autotune.search.runs import Progress as Progress
from autotune.search.samplers import make_strategy
from autotune.search.strategies import Proposal, StartingPoints, Strategy
from autotune.search.team import Team
from autotune.search.timing import Timing
from autotune.search.workloads import binary_of, space_of
from autotune.search_spaces.knobs import Moves, Option

_STARTING_POINTS = 3
# Runs longer than the first figure are ranked on an excerpt that takes about the second.
_LONG_SECONDS, _EXCERPT_SECONDS = 0.4, 0.05
# So many of an excerpt's best are tried at full size, and each is taken to need this long to build.
_CONFIRMED, _BUILD_SECONDS = 3, 2.0


@dataclass(frozen=True)
class Search:
    """A run that has timed its baseline."""

    run: Run
    evaluator: Evaluator
    team: Team

    def on_device(self, strategy: Strategy, timing: Timing, goes_on: Callable[[], bool]) -> None:
        """Try what the strategy proposes, until it has no more or the budget is spent."""
        budget, evaluator, team = self.run.budget, self.evaluator, self.team
        with team.searching(timing), budget.searching():
            while (
                budget.allows_more(reserve=evaluator.leaders.final_round_seconds)
                and goes_on()
                and team.fill(timing, strategy)
            ):
                began = timing.seconds
                with timing.waiting():
                    proposal, candidate = timing.builders.next_finished()
                for outcome in evaluator.evaluate(proposal, candidate, budget.trials, timing):
                    # A build can be given up at no cost, but a run that is cut off takes its process along.
                    budget.charge(outcome, timing.seconds - began)
                    strategy.observe(outcome)
                timing.builders.done_with(proposal)
                if timing is team.first:
                    self.report()

    def alone(self, strategy: Strategy) -> None:
        self.on_device(strategy, self.team.first, lambda: True)

    def with_helpers(self, strategy: Strategy) -> None:
        def recruit() -> bool:
            # Without an incumbent to race, the times of two cards would not compare.
            if self.evaluator.leaders.incumbent:
                self.team.recruit(lambda timing, goes_on: self.on_device(strategy, timing, goes_on))
            return True

        self.on_device(strategy, self.team.first, recruit)
        self.team.end_search()

    def report(self) -> None:
        leaders, budget = self.evaluator.leaders, self.run.budget
        best = leaders.incumbent.seconds if leaders.incumbent else leaders.best_seconds
        times = leaders.baseline.seconds, best if math.isfinite(best) else None, self.team.seconds
        default = leaders.default.seconds if leaders.default else None
        self.run.driver.report(Progress(budget.spent, *times, default, budget.trials_since_gain))


def tune_study(run: Run) -> dict[str, Any]:
    """Try the starting points, search, and store the best of the final round.

    Gives what the run adds to its provenance. Raises `OutOfTime` if the budget ends before it has
    timed anything to store.
    """
    strategy, search = _start(run)
    evaluator, team, target = search.evaluator, search.team, run.pool.target
    try:
        if run.job.portability:
            others = History(run.driver.archive, run.driver.study.key).best_on_other_devices()
            search.alone(StartingPoints(_moves_to(evaluator, others), strategy))
        else:
            search.alone(StartingPoints(_best_on_an_excerpt(search), strategy))
            search.with_helpers(strategy)
        verdict = evaluator.final_round(run.job.baseline, run.budget.final_seconds)
    finally:
        team.disband()
    times = verdict.baseline_seconds, verdict.winner.seconds, team.seconds
    default = verdict.gain.default_seconds if verdict.gain else None
    run.driver.report(Progress(run.budget.spent, *times, default))
    if not target.gpu:
        return {"crowded": verdict.was_crowded}
    facts: dict[str, Any] = {"drift": evaluator.timing.drift.ratios}
    if not target.emulated:
        # An idle card lowers its clocks, so those at the start say little.
        with suppress(OutOfTime):
            facts["card_at_end"] = run.pool.timer.facts(target, False)["card"]
    return facts


def _start(run: Run) -> tuple[Strategy, Search]:
    """Time the baseline. Then take in the stored trials, or else try the starting points."""
    job, study, pool = run.job, run.driver.study, run.pool
    stored, history = study.trials(), History(run.driver.archive, study.key)
    run.driver.report(Progress(len(stored)))
    builders = Builders(pool, space_of(run.call, pool.target, job), run.budget)
    team = Team(run, timing := Timing(pool, builders))
    # A resumed run must not repeat the draws of the first.
    seed = None if job.seed is None else job.seed + len(stored)
    # Other kernels have nothing to teach a template, whose knobs are its own.
    experience = Experience.stored(
        history, 0 if run.call.program.template else run.budget.seconds_left
    )
    strategy = (
        job.strategy(team.draw)
        if job.strategy
        else make_strategy(job.sampler, seed, experience, team.look)
    )
    # Stored trials may be of another space, as after `only` or a new release.
    default = builders.run(candidates.drafted, {}).schedule if stored else None

    building = builders.start(candidates.built, job.baseline)
    # The default alone may compile past the deadline, so no other must hold it up.
    if not stored and run.budget.trials:
        builders.submit(Proposal({}))
    # This starts the device's process, so the first builds are started before.
    pool.timer.allow(run.budget.seconds_left)
    run.driver.begin(pool.timer.facts(pool.target, run.call.program.strict_fp))
    leaders = Leaderboard(
        load_reference(job, run.call, binary_of(builders.result(building)), timing)
    )

    if with_energy := job.energy and _has_energy(run):
        strategy = FrontStrategy(strategy, seed, team.look)
    evaluator = Evaluator(study, run.call.program, timing, leaders, default, with_energy)
    for outcome in evaluator.adopt(stored):
        run.budget.charge(outcome)
        strategy.observe(outcome)
    moves: list[Moves] = (
        [{}] * (not leaders.default) if stored else history.starting_points()[:_STARTING_POINTS]
    )
    search = Search(run, evaluator, team)
    search.report()
    search.alone(StartingPoints(moves, strategy))
    return strategy, search


def _has_energy(run: Run) -> bool:
    if reason := run.pool.timer.why_no_energy():
        warnings.warn(
            f"`{run.job.label}` is tuned for time alone, since {run.pool.target.device} reports "
            f"no energy: {reason}",
            RuntimeWarning,
            stacklevel=2,
        )
    return not reason


def _best_on_an_excerpt(search: Search) -> list[Moves]:
    """If one run takes long, spend most of the time on a search of its first steps."""
    run, evaluator = search.run, search.evaluator
    job, budget, best = run.job, run.budget, evaluator.leaders.best_seconds
    # The first trial may also have probed the baseline's rounding, which is done only once.
    budget.trial_seconds = min(budget.trial_seconds, best + _BUILD_SECONDS)
    confirming = 2 * (best + _BUILD_SECONDS) + budget.final_seconds + _CONFIRMED * best
    deadline = budget.deadline - confirming
    if (
        run.pool.target.gpu
        or run.call.program.template
        or job.trial_budget is not None
        or job.has_own_strategy
        or best < _LONG_SECONDS
        or deadline - time.monotonic() < confirming / 2
        or not (call := excerpt(run.call, _EXCERPT_SECONDS / max(best, _EXCERPT_SECONDS)))
    ):
        return []
    timed = []
    run.pool.timer.set_aside()
    # An excerpt is not the user's kernel, so its times are not kept and it may fail.
    failures = IllegalScheduleError, KernelFault, OutOfTime
    with scratch_study(call, run.pool.target) as study, suppress(*failures):
        driver = Driver(study, Archive(study.database), lambda _: search.report(), lambda _: None)
        short = replace(run, call=call, budget=job.budget(deadline, _BUILD_SECONDS), driver=driver)
        strategy, inner = _start(replace(short, job=replace(job, energy=False)))
        leader = [entry.trial.knobs for entry in evaluator.leaders.finalists[:1]]
        inner.alone(StartingPoints(_moves_to(inner.evaluator, leader), strategy))
        inner.alone(strategy)
        inner.evaluator.final_round(job.baseline, short.budget.final_seconds)
        evaluator.timing.seconds += inner.team.seconds
        timed = [trial for trial in study.trials() if trial.status == Status.OK]
    run.pool.timer.take_back()
    timed.sort(key=lambda trial: trial.seconds or 0)
    return _moves_to(evaluator, [trial.knobs for trial in timed[:_CONFIRMED]])


def _moves_to(evaluator: Evaluator, knobs: Iterable[Mapping[str, Option]]) -> list[Moves]:
    """The moves that give, in the evaluator's space, the knobs of another space's trials."""
    with suppress(OutOfTime):
        return [evaluator.timing.builders.run(candidates.moves_to, each) for each in knobs]
    return []
