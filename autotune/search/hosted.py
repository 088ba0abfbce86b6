"""A run on its device's own node. The driver then only stores its trials, and can serve many."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, cast

from autotune.kernels.source import Call
from autotune.measure.hosting import Line, Unexpected, serve
from autotune.measure.pools import Leases, Pool
from autotune.results.history import Archive
from autotune.results.records import StudyKey, Trial
from autotune.results.studies import Study, revision_of
from autotune.results.trial_rows import row_of
from autotune.search.jobs import Job
from autotune.search.loop import tune_study
from autotune.search.runs import Driver, Loans, Run


@dataclass(frozen=True)
class Order:
    """A run as it travels. Clocks differ between machines, so it has the `seconds` that are left."""

    job: Job
    call: Call
    key: StudyKey
    seconds: float
    grace: float


def tune_on_its_node(run: Run) -> dict[str, Any]:
    """Like `tune_study`. A search that has the user's own objects in it stays where those are."""
    job, call, driver = run.job, run.call, run.driver
    if job.has_own_strategy or job.rules or call.arguments.place:
        return tune_study(run)
    # The call holds all that is needed of the kernel, whose module a node may lack.
    bare = replace(job, kernel=cast(Any, None), args=(), name=job.label, target=job.target_name)
    # The watches tell whether the user's globals have changed, which only this process can see.
    call = replace(call, lifted=replace(call.lifted, watches=()))
    order = Order(
        bare, call, driver.study.key, run.budget.deadline - time.monotonic(), run.budget.grace
    )
    if not (exchange := run.pool.host(_as_guest, order)):
        return tune_study(run)
    try:
        facts: dict[str, Any] = serve(
            exchange, lambda name: attrgetter(name)(driver), driver.loans.lent
        )
    except Unexpected:
        # Another driver writes to this study too. Here the search sees each of its trials at once.
        return tune_study(run)
    return facts


class _Proxy:
    """One of the driver's objects, whose methods are called over the line."""

    def __init__(self, line: Line, name: str) -> None:
        self._line, self._name = line, name

    def __getattr__(self, method: str) -> Any:
        return partial(self._line.ask, f"{self._name}.{method}")


class _StudyProxy(_Proxy):
    def __init__(self, line: Line, key: StudyKey) -> None:
        super().__init__(line, "study")
        self.key = key

    def add(self, trial: Trial, budget: float) -> Trial:
        """The device goes on to its next trial while this one is stored."""
        self._line.post(trial.number, "study.add_row", row_of(trial), budget)
        return trial

    def revise(self, revised: Sequence[Trial]) -> None:
        self.revise_rows(list(map(revision_of, revised)))


def _as_guest(order: Order, pool: Pool, leases: Leases, line: Line) -> dict[str, Any]:
    driver = Driver(
        cast(Study, _StudyProxy(line, order.key)),
        cast(Archive, _Proxy(line, "archive")),
        partial(line.tell, "report"),
        partial(line.ask, "begin"),
        Loans(lambda: dict(line.news), partial(line.ask, "loans.give_back")),
    )
    budget = order.job.budget(time.monotonic() + order.seconds, order.grace)
    return tune_study(Run(order.job, order.call, pool, leases, budget, driver))
