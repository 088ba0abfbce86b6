"""Give the device the results that candidates are checked against."""

from __future__ import annotations

import math
import warnings
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from autotune.ir.errors import IllegalScheduleError, KernelFault
from autotune.kernels.source import Call
from autotune.measure.pools import Pool
from autotune.measure.workload import Status
from autotune.search import candidates
from autotune.search.budget import Budget
from autotune.search.builders import Builders
from autotune.search.jobs import Job
from autotune.search.leaderboard import Baseline
from autotune.search.reductions import smaller_calls, work
from autotune.search.template_checks import FailedBaseline
from autotune.search.timing import Timing
from autotune.search.workloads import SlowBaseline, binary_of, load, space_of
from autotune.search_spaces.space import Space
from autotune.targets.executable import Binary
from autotune.transformations import Schedule

_LIMIT_SECONDS = 1800.0
# The loops as written are given this share of the timeout, but within these seconds.
_SHARE, _LEAST_SECONDS, _MOST_SECONDS = 0.1, 1.0, 10.0
# Operations a second. Plain loops are not tried if they would have to pass the first figure, and
# a reduced size is chosen for the second.
_FASTEST_RATE, _SLOWEST_RATE = 5e9, 5e7
_LEAST_REDUCTION, _OTHER_KNOBS = 16, 12


class _Disagreement(Exception):
    """At a reduced size, the stand-in did not give the results of the loops as written."""


def load_reference(job: Job, call: Call, baseline: Binary, timing: Timing) -> Baseline:
    """Run the baseline. If that is too slow, a default schedule stands in for it at full size."""
    if call.program.template:
        return _load_working_knobs(call, job.baseline, timing)
    if not job.baseline.steps:
        share = _SHARE * job.timeout if job.timeout else _MOST_SECONDS
        patience = min(max(share, _LEAST_SECONDS), _MOST_SECONDS)
        is_worth_trying = work(call) < _FASTEST_RATE * patience
        if is_worth_trying:
            with suppress(SlowBaseline):
                return Baseline(baseline, timing.baseline(call, baseline, patience))
        # A user's rules are among what is to be checked, so they have no part in the stand-in.
        plain = replace(job, only={}, rules=())
        with suppress(_Disagreement):
            if estimate := _load_stand_in(plain, call, timing, patience):
                return Baseline(None, max(estimate, patience * is_worth_trying))
    return Baseline(baseline, timing.baseline(call, baseline, _LIMIT_SECONDS))


def load_unhurried(call: Call, baseline: Binary, pool: Pool) -> float:
    """Load a call outside a search, and give the seconds of its baseline."""
    if not call.program.template:
        return load(call, baseline, pool, _LIMIT_SECONDS)
    space = Space(call.program, pool.target.cpu, pool.target.gpu)
    timing = Timing(pool, Builders(pool, space, Budget(math.inf, math.inf, math.inf)))
    return _load_working_knobs(call, Schedule(), timing).seconds


def _load_working_knobs(call: Call, wanted: Schedule, timing: Timing) -> Baseline:
    """A template's baseline. If a reference shows that its defaults are wrong, others stand in."""
    space, failures = timing.builders.space, list[FailedBaseline]()
    others = islice(space.random(0), _OTHER_KNOBS if call.expected.reference else 0)
    for schedule in dict.fromkeys([wanted if wanted.steps else space.default(), *others]):
        candidate = timing.builders.run(candidates.built, schedule)
        if failures and not candidate.binary:
            continue
        try:
            seconds = timing.baseline(call, binary_of(candidate), _LIMIT_SECONDS)
        except FailedBaseline as failure:
            failures.append(failure)
            continue
        if failures:
            warnings.warn(
                f"the default of `{call.program.name}` fails, and a call with no record would run "
                f"it: {failures[0]}. The baseline is {schedule} instead.",
                RuntimeWarning,
                stacklevel=2,
            )
        return Baseline(candidate.binary, seconds, schedule)
    advice = (
        f"So do {len(failures) - 1} others. If only the rounding differs, give a `tolerance`"
        if call.expected.reference
        else "Put values that work first, or give a `reference`"
    )
    raise FailedBaseline(f"the default of `{call.program.name}` fails: {failures[0]}. {advice}.")


def _load_stand_in(job: Job, call: Call, timing: Timing, patience: float) -> float | None:
    """Check a default schedule at a reduced size, and then run that schedule at full size.

    Returns the estimated seconds of the loops as written, or None if no reduced size served.
    """
    builders = _builders(job, call, timing)
    default = builders.run(candidates.drafted, {}).schedule
    # The count of operations misses the turns of a `while` loop, so it may look small already.
    wanted = min(_SLOWEST_RATE * patience, work(call) / _LEAST_REDUCTION)
    for smaller in smaller_calls(call, wanted):
        # Data that is cut off may fault, as an index into a part that is gone does.
        with suppress(KernelFault, IllegalScheduleError, SlowBaseline):
            checked, seconds = _checked(default, job, smaller, timing, 2 * patience)
            binary = binary_of(builders.run(candidates.built, checked))
            break
    else:
        return None
    timing.baseline(call, binary, _LIMIT_SECONDS)
    return seconds * work(call) / work(smaller)


def _builders(job: Job, call: Call, timing: Timing) -> Builders:
    return Builders(timing.pool, space_of(call, timing.pool.target, job), timing.builders.budget)


def _checked(
    default: Schedule, job: Job, call: Call, timing: Timing, limit: float
) -> tuple[Schedule, float]:
    """A schedule that agrees with the loops as written, and their seconds."""
    builders = _builders(job, call, timing)
    building = builders.start(candidates.built, Schedule())
    scheduled = builders.run(candidates.built, default)
    if not scheduled.binary:  # some of its steps hold only at full size
        scheduled = builders.run(candidates.drawn, {})
    seconds = timing.baseline(call, binary_of(builders.result(building)), limit)
    if not scheduled.binary or timing.check(scheduled.binary, _LIMIT_SECONDS).status != Status.OK:
        raise _Disagreement
    return scheduled.schedule, seconds
