"""The search loop, and the stages of one run of a study."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from autotune.ir.errors import IllegalScheduleError, KernelFault, OutOfTime
from autotune.kernels.source import Call
from autotune.measure.pools import Pool
from autotune.measure.workload import Status
from autotune.results.lookup import starting_points
from autotune.results.records import Trial
from autotune.results.studies import Study
from autotune.search import candidates
from autotune.search.budget import Budget
from autotune.search.builders import Builders
from autotune.search.drift import Drift
from autotune.search.evaluator import Evaluator
from autotune.search.excerpts import excerpt, scratch_study
from autotune.search.finals import Verdict
from autotune.search.jobs import Job
from autotune.search.leaderboard import Leaderboard
from autotune.search.learning.experience import Experience
from autotune.search.references import load_reference
from autotune.search.samplers import make_strategy
from autotune.search.strategies import StartingPoints, Strategy
from autotune.search.timing import Timing
from autotune.search.workloads import binary_of, space_of
from autotune.search_spaces.knobs import Moves

_STARTING_POINTS = 3
# Runs longer than the first figure are ranked on an excerpt that takes about the second.
_LONG_SECONDS, _EXCERPT_SECONDS = 0.4, 0.05
# So many of an excerpt's best are tried at full size, and each is taken to need this long to build.
_CONFIRMED, _BUILD_SECONDS = 3, 2.0


@dataclass(frozen=True)
class Progress:
    """The state of a search. The times are None until the baseline has run."""

    trials: int
    baseline_seconds: float | None = None
    best_seconds: float | None = None
    # How long this run has kept its device busy.
    device_seconds: float = 0.0
    default_seconds: float | None = None


@dataclass(frozen=True)
class Run:
    """One job on the device of a `pool`. `report` may raise to end it.

    `begin` records the run. It starts the device's process, so the first builds are started before.
    """

    job: Job
    call: Call
    pool: Pool
    study: Study
    budget: Budget
    report: Callable[[Progress], object]
    begin: Callable[[], None]


def search(strategy: Strategy, evaluator: Evaluator, run: Run) -> None:
    """Try what the strategy proposes, until it has no more or the budget is spent."""
    budget, builders = run.budget, evaluator.timing.builders
    with budget.searching():
        while budget.allows_more(reserve=evaluator.leaders.final_round_seconds):
            began = evaluator.timing.seconds
            _fill(builders, strategy, budget)
            if not builders.busy:
                return
            for outcome in evaluator.evaluate(*builders.next_finished(), budget.trials):
                # A build can be given up at no cost, but a run that is cut off takes its process along.
                budget.charge(outcome, evaluator.timing.seconds - began)
                strategy.observe(outcome)
            _report(evaluator, run)


def tune_study(run: Run) -> tuple[Verdict, Drift]:
    """Try the starting points, search, and store the best of the final round.

    Raises `OutOfTime` if the budget ends before this run has timed anything to store.
    """
    strategy, evaluator = _start(run)
    search(StartingPoints(_best_on_an_excerpt(evaluator, run), strategy), evaluator, run)
    search(strategy, evaluator, run)
    verdict = evaluator.final_round(run.job.baseline, run.budget.final_seconds)
    times = verdict.baseline_seconds, verdict.winner.seconds, evaluator.timing.seconds
    run.report(
        Progress(run.budget.spent, *times, verdict.gain.default_seconds if verdict.gain else None)
    )
    return verdict, evaluator.timing.drift


def _start(run: Run) -> tuple[Strategy, Evaluator]:
    """Time the baseline. Then take in the stored trials, or else try the starting points."""
    job, study, stored = run.job, run.study, run.study.trials()
    run.report(Progress(len(stored)))
    builders = Builders(run.pool, space_of(run.call, run.pool.target, job), run.budget)
    # A resumed run must not repeat the draws of the first.
    seed = None if job.seed is None else job.seed + len(stored)
    # Other kernels have nothing to teach a template, whose knobs are its own.
    to_learn = 0 if run.call.program.template else run.budget.seconds_left
    experience = Experience.stored(study.database, study.key, to_learn)
    strategy = (
        job.strategy(builders.draw)
        if job.strategy
        else make_strategy(job.sampler, seed, experience, builders.look)
    )
    moves = [] if stored else [{}, *starting_points(study.database, study.key)[:_STARTING_POINTS]]
    # Stored trials may be of another space, as after `only` or a new release.
    default = builders.run(candidates.drafted, {}).schedule if stored else None
    starts = StartingPoints(moves, strategy)

    building = builders.start(candidates.built, job.baseline)
    # The default alone may compile past the deadline, so no other must hold it up.
    _fill(builders, starts, replace(run.budget, trials=min(run.budget.trials, 1)))
    run.begin()
    baseline, timing = binary_of(builders.result(building)), Timing(run.pool, builders)
    leaders = Leaderboard(load_reference(job, run.call, baseline, timing))

    evaluator = Evaluator(study, run.call.program, timing, leaders, default)
    for outcome in evaluator.adopt(stored):
        run.budget.charge(outcome)
        strategy.observe(outcome)
    if stored and not leaders.default:
        starts = StartingPoints([{}], strategy)
    _report(evaluator, run)
    search(starts, evaluator, run)
    return strategy, evaluator


def _best_on_an_excerpt(evaluator: Evaluator, run: Run) -> list[Moves]:
    """If one run takes long, spend most of the time on a search of its first steps."""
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
    timed: list[Trial] = []
    run.pool.timer.set_aside()
    # An excerpt is not the user's kernel, so its times are not kept and it may fail.
    failures = IllegalScheduleError, KernelFault, OutOfTime
    with scratch_study(call, run.pool.target) as study, suppress(*failures):
        short = replace(run, call=call, study=study, budget=job.budget(deadline, _BUILD_SECONDS))
        short = replace(short, report=lambda _: _report(evaluator, run), begin=lambda: None)
        strategy, inner = _start(short)
        leader = _moves_to(inner, [entry.trial for entry in evaluator.leaders.finalists[:1]])
        search(StartingPoints(leader, strategy), inner, short)
        search(strategy, inner, short)
        inner.final_round(job.baseline, short.budget.final_seconds)
        evaluator.timing.seconds += inner.timing.seconds
        timed = [trial for trial in study.trials() if trial.status == Status.OK]
    run.pool.timer.take_back()
    return _moves_to(evaluator, sorted(timed, key=lambda trial: trial.seconds or 0)[:_CONFIRMED])


def _moves_to(evaluator: Evaluator, trials: Iterable[Trial]) -> list[Moves]:
    """The moves that give, in the evaluator's space, the knobs of another space's trials."""
    with suppress(OutOfTime):
        return [evaluator.timing.builders.run(candidates.moves_to, t.knobs) for t in trials]
    return []


def _fill(builders: Builders, strategy: Strategy, budget: Budget) -> None:
    if (count := int(min(builders.free, budget.trials - budget.spent - builders.busy))) > 0:
        for proposal in islice(strategy.propose(count), count):
            builders.submit(proposal)


def _report(evaluator: Evaluator, run: Run) -> None:
    leaders = evaluator.leaders
    best = leaders.incumbent.seconds if leaders.incumbent else leaders.best_seconds
    times = (
        leaders.baseline.seconds,
        best if math.isfinite(best) else None,
        evaluator.timing.seconds,
    )
    run.report(
        Progress(run.budget.spent, *times, leaders.default.seconds if leaders.default else None)
    )
