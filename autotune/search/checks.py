"""Verify sampled schedules against the loops as written. GPU ones need no GPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from autotune.ir.errors import BuildError, IllegalScheduleError
from autotune.kernels.api import Function, aim, sample
from autotune.kernels.variants import default_schedule
from autotune.measure.pools import local_pool
from autotune.measure.workload import Measurement, Status
from autotune.search.candidates import built
from autotune.search.references import load_unhurried
from autotune.search.workloads import binary_of
from autotune.search_spaces.space import Space
from autotune.targets.artifact import generate
from autotune.targets.executable import compile_artifact
from autotune.targets.machine import find_target
from autotune.transformations import Schedule

_DEADLINE_SECONDS = 300


@dataclass(frozen=True)
class Checked:
    schedule: Schedule
    status: Status
    reason: str
    # What the code ran on, such as `emulated sm_90`.
    device: str


def check(
    k: Function,
    args: Sequence[Any],
    *,
    target: str | None,
    count: int,
    seed: int | None,
    arch: str | None,
    objective: str | None = None,
) -> Iterator[Checked]:
    """The default schedule and then sampled ones. GPU code is compiled for real, then emulated."""
    _, call, real = aim(k, args, target, arch=arch, objective=objective)
    schedules = [default_schedule(call.program, real)]
    schedules += sample(
        k, args, target=real.name, count=count, seed=seed, arch=arch, objective=objective
    )
    # The workload is a copy on the host, so even a real GPU's arrays can be checked here.
    with local_pool(find_target(real.name, arch, emulate=real.gpu is not None)) as pool:
        space = Space(call.program, real.cpu, real.gpu)
        load_unhurried(call, binary_of(built(space, pool.target, Schedule())), pool)
        for schedule in list(dict.fromkeys(schedules))[:count]:
            try:
                compile_artifact(generate(schedule.replay(call.program), real))
                outcome = pool.timer.check(
                    binary_of(built(space, pool.target, schedule)), _DEADLINE_SECONDS
                )
            except BuildError as error:
                outcome = Measurement(Status.BUILD_FAILED, reason=str(error))
            except IllegalScheduleError as error:
                outcome = Measurement(Status.ILLEGAL, reason=str(error))
            yield Checked(schedule, outcome.status, outcome.reason, pool.target.device)
