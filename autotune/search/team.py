"""Several devices of one model on one search.

Each runs the search loop in a thread of its own, with its own builders. One thread at a time has the
turn, and passes it on while it waits for a build or a timing. A candidate races the incumbent on its
own card, so a card's speed cancels out of its time.
"""

from __future__ import annotations

import math
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice

from autotune.ir.errors import AutotuneError, OutOfTime
from autotune.measure.pools import Processor, WorkerLost
from autotune.measure.worker import ChildLost
from autotune.search.builders import Builders
from autotune.search.runs import Run
from autotune.search.strategies import Preview, Proposal, Strategy
from autotune.search.timing import Timing
from autotune.search_spaces.draft import Draft
from autotune.search_spaces.knobs import Moves


class _Ended(Exception):
    """A helper's search has raised, and the `first` device's is to raise the same."""


class Team:
    """The `first` device starts the run, and decides its final round. Helpers come and go."""

    def __init__(self, run: Run, first: Timing) -> None:
        self._run, self.first = run, first
        self._turn = threading.Condition(threading.Lock())
        self._searching: list[Timing] = []
        self._helpers: dict[Processor, threading.Thread] = {}
        self._leased: dict[Processor, Timing] = {}
        self._own = threading.local()
        # The proposals of lost devices, which are tried again.
        self._orphans: deque[Proposal] = deque()
        self._error: BaseException | None = None
        self._is_over, self._former_seconds = False, 0.0

    def draw(self, moves: Iterable[Moves]) -> list[Draft]:
        return self._builders.draw(moves)

    def look(self, moves: Iterable[Moves]) -> list[Preview]:
        return self._builders.look(moves)

    @property
    def _builders(self) -> Builders:
        """Those of the calling thread's device. A CPU's must not work while it times."""
        timing: Timing = getattr(self._own, "timing", self.first)
        return timing.builders

    @property
    def seconds(self) -> float:
        """How long all have been kept busy."""
        return self._former_seconds + sum(
            t.seconds for t in (self.first, *list(self._leased.values()))
        )

    @contextmanager
    def searching(self, timing: Timing) -> Iterator[None]:
        with self._turn:
            self._own.timing, timing.waiting = timing, self._passing_the_turn
            self._searching.append(timing)
            try:
                yield
            finally:
                self._searching.remove(timing)
                timing.waiting = nullcontext
                if timing is not self.first:
                    self._orphans += timing.builders.proposals
                self._turn.notify_all()

    @contextmanager
    def _passing_the_turn(self) -> Iterator[None]:
        self._turn.notify_all()
        self._turn.release()
        try:
            yield
        finally:
            self._turn.acquire()

    def fill(self, timing: Timing, strategy: Strategy) -> bool:
        """Give a device's builders work. False once it has none, and none can come up."""
        budget, builders = self._run.budget, timing.builders
        while not self._is_over:
            if self._error:
                raise self._error if timing is self.first else _Ended
            left = budget.trials - budget.spent - sum(t.builders.busy for t in self._searching)
            # Near the end, a device that took all that it could would leave others idle.
            share = (budget.trials - budget.spent) / len(self._searching)
            count = int(
                min(
                    builders.free,
                    left,
                    math.ceil(min(share, builders.free + builders.busy)) - builders.busy,
                )
            )
            while count > 0 and self._orphans:
                builders.submit(self._orphans.popleft())
                count -= 1
            for proposal in islice(strategy.propose(count), count) if count > 0 else ():
                builders.submit(proposal)
            if builders.busy or not any(t.builders.busy for t in self._searching):
                return bool(builders.busy)
            self._turn.wait()
            if not budget.allows_more():
                break
        return False

    def recruit(self, search: Callable[[Timing, Callable[[], bool]], None]) -> None:
        """Start `search` on each device that is newly lent. It gets a test of whether to go on."""
        for processor in self._run.driver.loans.lent().keys() - self._helpers.keys():
            helper = threading.Thread(target=self._help, args=(processor, search), daemon=True)
            self._helpers[processor] = helper
            helper.start()

    def _help(
        self, processor: Processor, search: Callable[[Timing, Callable[[], bool]], None]
    ) -> None:
        run, loans, is_lost = self._run, self._run.driver.loans, False

        def is_wanted() -> bool:
            return loans.lent().get(processor, False) and not self._is_over

        try:
            with run.leases.lease(processor) as pool:
                builders = Builders(pool, self.first.builders.space, run.budget)
                timing = self._leased[processor] = Timing(pool, builders)
                if is_wanted() and self._is_loaded(timing):
                    search(timing, is_wanted)
                else:
                    is_lost = is_wanted()
        except (WorkerLost, ChildLost):
            is_lost = True
        except (_Ended, OutOfTime):
            pass
        except BaseException as error:
            with self._turn:
                self._error = self._error or error
                self._turn.notify_all()
        if not self._is_over:
            loans.give_back(processor, is_lost)
        self._former_seconds += (
            self._leased.pop(processor).seconds if processor in self._leased else 0
        )
        del self._helpers[processor]

    def _is_loaded(self, timing: Timing) -> bool:
        assert self.first.loaded
        try:
            timing.baseline(*self.first.loaded)
        except OutOfTime:
            raise
        except AutotuneError as error:
            cause = getattr(error, "cause", error)  # Ray wraps it
            warnings.warn(f"{timing.pool.label} is left out: {cause}", RuntimeWarning, stacklevel=2)
            return False
        return True

    def end_search(self) -> None:
        """Wait until each helper has stored the trial that it is timing."""
        with self._turn:
            self._is_over = True
            self._turn.notify_all()
            self._turn.wait_for(lambda: not self._searching)
        if self._error:
            raise self._error

    def disband(self) -> None:
        """Wait for the helpers to let go of their devices. One that is still in line for its own is left."""
        with self._turn:
            self._is_over = True
            self._turn.notify_all()
        for processor in list(self._leased):
            if helper := self._helpers.get(processor):
                helper.join()
