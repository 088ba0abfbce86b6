"""The workers that turn proposals into binaries, as a search sees them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from autotune.measure.pools import Pool
from autotune.search import candidates
from autotune.search.candidates import Candidate
from autotune.search.strategies import Proposal
from autotune.search_spaces.draft import Draft
from autotune.search_spaces.knobs import Moves
from autotune.search_spaces.space import Space

T = TypeVar("T")


class Builders:
    def __init__(self, pool: Pool, space: Space) -> None:
        self._pool, self._space = pool, pool.share(space)
        self._pending: deque[tuple[Proposal, Future[Candidate]]] = deque()

    @property
    def busy(self) -> int:
        return len(self._pending)

    @property
    def free(self) -> int:
        """A GPU is timed while the next candidates compile. For a CPU they compile in batches."""
        return self._pool.width - self.busy if self._pool.target.gpu or not self.busy else 0

    def start(self, job: Callable[..., T], argument: Any) -> Future[T]:
        """Run one of the functions of `candidates` on a worker."""
        return self._pool.submit(job, self._space, self._pool.target, argument)

    def submit(self, proposal: Proposal) -> None:
        self._pending.append((proposal, self.start(candidates.drawn, proposal.moves)))

    def next_finished(self) -> tuple[Proposal, Candidate]:
        proposal, future = self._pending.popleft()
        return proposal, future.result()

    def draw(self, moves: Iterable[Moves]) -> list[Draft]:
        futures = [self.start(candidates.drafted, each) for each in moves]
        return [future.result() for future in futures]

    def wait(self) -> None:
        wait([future for _, future in self._pending])

    def cancel(self) -> None:
        wait([future for _, future in self._pending if not future.cancel()])
        self._pending.clear()
