"""The workers that turn proposals into binaries, as a search sees them."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from autotune.ir.errors import IllegalScheduleError, OutOfTime
from autotune.ir.templates import without_rules
from autotune.measure.pools import Pool
from autotune.search import candidates
from autotune.search.budget import Budget
from autotune.search.candidates import Candidate
from autotune.search.strategies import Preview, Proposal
from autotune.search_spaces.choosers import MovesChooser
from autotune.search_spaces.draft import Draft
from autotune.search_spaces.knobs import Moves
from autotune.search_spaces.space import Space
from autotune.targets.toolchain import compiling_within
from autotune.transformations import Schedule

T = TypeVar("T")


def _within(seconds: float, job: Callable[..., T], *arguments: Any) -> T:
    with compiling_within(seconds):
        return job(*arguments)


class Builders:
    """Waiting for them raises `OutOfTime` once the budget has no seconds left."""

    def __init__(self, pool: Pool, space: Space, budget: Budget) -> None:
        self._pool, self.space, self.budget = pool, space, budget
        self._shared = None if space.program.template else pool.share(space)
        self._pending: deque[tuple[Proposal, Future[Candidate]]] = deque()

    @property
    def busy(self) -> int:
        return len(self._pending)

    @property
    def proposals(self) -> list[Proposal]:
        return [proposal for proposal, _ in self._pending]

    @property
    def free(self) -> int:
        """A GPU is timed while the next candidates compile. For a CPU they compile in batches."""
        if self._pool.target.gpu:
            return self._pool.width - self.busy
        # In a longer batch, workers spend less of their time waiting for its slowest build.
        is_timed = self.budget.deadline < math.inf
        return 0 if self.busy else self._pool.width * (1 + is_timed)

    def start(self, job: Callable[..., T], argument: Any) -> Future[T]:
        """Run one of the functions of `candidates` on a worker."""
        if self.space.program.template:
            return self._start_for_template(job, argument)
        return self._submit(job, self._shared, argument)

    def _submit(self, job: Callable[..., T], space: Any, argument: Any) -> Future[T]:
        left = self.budget.seconds_left
        limited = (_within, left) if left < math.inf else ()
        return self._pool.submit(*limited, job, space, self._pool.target, argument)

    def _start_for_template(self, job: Callable[..., Any], argument: Any) -> Future[Any]:
        """Its rules are the user's code, so the knobs are chosen here. A worker only compiles."""
        space, done = self.space, Future[Any]()
        if job is candidates.drawn:
            draft = space.draw(MovesChooser(argument))
            space = replace(space, program=without_rules(draft.program))
            return self._submit(
                candidates.from_knobs,
                space,
                (draft.schedule, candidates.preview_of(draft, self._pool.target)),
            )
        if isinstance(argument, Schedule):
            with suppress(IllegalScheduleError):
                program = without_rules(argument.replay(space.program))
                return self._submit(job, replace(space, program=program), argument)
        done.set_result(job(space, self._pool.target, argument))
        return done

    def result(self, future: Future[T]) -> T:
        self._wait_for([future])
        return future.result()

    def run(self, job: Callable[..., T], argument: Any) -> T:
        return self.result(self.start(job, argument))

    def submit(self, proposal: Proposal) -> None:
        self._pending.append((proposal, self.start(candidates.drawn, proposal.moves)))

    def next_finished(self) -> tuple[Proposal, Candidate]:
        """In order, so that a seed repeats a search. Against the clock, one slow build is passed by."""
        ready = self._pending[0]
        if self.budget.spent and (left := self.budget.seconds_left) < math.inf:
            wait([future for _, future in self._pending], max(left, 0), FIRST_COMPLETED)
            ready = next((each for each in self._pending if each[1].done()), ready)
        return ready[0], self.result(ready[1])

    def done_with(self, proposal: Proposal) -> None:
        """Until then it counts as under way."""
        self._pending.remove(next(each for each in self._pending if each[0] is proposal))

    def draw(self, moves: Iterable[Moves]) -> list[Draft]:
        futures = [self.start(candidates.drafted, each) for each in moves]
        self._wait_for(futures)
        return [future.result() for future in futures]

    def look(self, moves: Iterable[Moves]) -> list[Preview]:
        return list(map(self.result, [self.start(candidates.previewed, each) for each in moves]))

    def wait(self) -> None:
        self._wait_for([future for _, future in self._pending])

    def cancel(self) -> None:
        """Drop the proposals. `wait` still waits for one that is being built and not yet overdue."""
        running = [each for each in self._pending if not each[1].cancel()]
        self._pending = deque(running if time.monotonic() < self.budget.deadline else ())

    def _wait_for(self, futures: list[Future[T]]) -> None:
        left = self.budget.seconds_left
        if unfinished := wait(futures, max(left, 0) if left < math.inf else None).not_done:
            for future in unfinished:
                future.cancel()
            raise OutOfTime("code was still being generated or compiled")
