"""Give the device the results that candidates are checked against."""

from __future__ import annotations

from contextlib import suppress

from autotune.ir.errors import IllegalScheduleError, KernelFault
from autotune.kernels.source import Call
from autotune.measure.workload import Status
from autotune.search import candidates
from autotune.search.builders import Builders
from autotune.search.jobs import Job
from autotune.search.leaderboard import Baseline
from autotune.search.reductions import smaller_calls, work
from autotune.search.timing import Timing
from autotune.search.workloads import SlowBaseline, binary_of, space_of
from autotune.targets.executable import Binary
from autotune.transformations import Schedule

_LIMIT_SECONDS = 1800.0
# The loops as written are given this share of the timeout, but within these seconds.
_SHARE, _LEAST_SECONDS, _MOST_SECONDS = 0.1, 1.0, 10.0
# Operations a second. Plain loops are not tried if they would have to pass the first figure, and
# a reduced size is chosen for the second.
_FASTEST_RATE, _SLOWEST_RATE = 5e9, 5e7


def load_reference(job: Job, call: Call, baseline: Binary, timing: Timing) -> Baseline:
    """Run the baseline. If that is too slow, the default schedule stands in for it at full size."""
    if not job.baseline.steps:
        share = _SHARE * job.timeout if job.timeout else _MOST_SECONDS
        patience = min(max(share, _LEAST_SECONDS), _MOST_SECONDS)
        is_worth_trying = work(call) < _FASTEST_RATE * patience
        if is_worth_trying:
            with suppress(SlowBaseline):
                return Baseline(baseline, timing.baseline(call, baseline, patience))
        if estimate := _load_default(job, call, timing, patience):
            return Baseline(None, max(estimate, patience * is_worth_trying))
    return Baseline(baseline, timing.baseline(call, baseline, _LIMIT_SECONDS))


def _load_default(job: Job, call: Call, timing: Timing, patience: float) -> float | None:
    """Check the default schedule at a reduced size, and then run it at full size.

    Returns the estimated seconds of the loops as written, or None if no reduced size served.
    """
    default = timing.builders.run(candidates.drafted, {}).schedule
    for smaller in smaller_calls(call, _SLOWEST_RATE * patience):
        # Data that is cut off may fault, as an index into a part that is gone does.
        seconds = None
        with suppress(KernelFault, IllegalScheduleError, SlowBaseline):
            seconds = _checked(default, job, smaller, timing, 2 * patience)
        if seconds and (binary := timing.builders.run(candidates.built, default).binary):
            timing.baseline(call, binary, _LIMIT_SECONDS)
            return seconds * work(call) / work(smaller)
    return None


def _checked(default: Schedule, job: Job, call: Call, timing: Timing, limit: float) -> float | None:
    """The seconds of the loops as written, if the default schedule agrees with them."""
    pool = timing.pool
    builders = Builders(pool, space_of(call, pool.target, job), timing.builders.budget)
    building = builders.start(candidates.built, Schedule())
    scheduled = builders.run(candidates.built, default)
    if not scheduled.binary:  # some of its steps hold only at full size
        scheduled = builders.run(candidates.drawn, {})
    seconds = timing.baseline(call, binary_of(builders.result(building)), limit)
    is_right = (
        scheduled.binary and timing.check(scheduled.binary, _LIMIT_SECONDS).status is Status.OK
    )
    return seconds if is_right else None
