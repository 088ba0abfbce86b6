"""Which job holds which device."""

from __future__ import annotations

import time
from collections import Counter

from autotune.measure.pools import WHOLE_NODE, Processor

# A node that has died stays listed for some seconds.
_SECONDS_AFTER_A_LOSS = 30.0


class Ledger:
    """Jobs are known by number."""

    def __init__(self) -> None:
        self.busy: set[tuple[str, str]] = set()
        # For each running job, the further devices that it has, and whether it may keep each.
        self.loans: dict[int, dict[Processor, bool]] = {}
        self._own: dict[int, Processor] = {}
        self._on_node = Counter[str]()
        self._lost_at: dict[tuple[str, str], float] = {}

    def is_free(self, processor: Processor) -> bool:
        if processor.place == WHOLE_NODE:
            return not self._on_node[processor.node]
        return processor.identity not in self.busy and (processor.node, WHOLE_NODE) not in self.busy

    def is_doubtful(self, processor: Processor) -> bool:
        lost_at = self._lost_at.get(processor.identity)
        return lost_at is not None and time.monotonic() - lost_at < _SECONDS_AFTER_A_LOSS

    def start(self, job: int, processor: Processor) -> None:
        self._own[job], self.loans[job] = processor, {}
        self._hold(processor)

    def lend(self, job: int, processor: Processor) -> None:
        self.loans[job][processor] = True
        self._hold(processor)

    def take_back(self, job: int, processor: Processor, was_lost: bool) -> None:
        if self.loans.get(job, {}).pop(processor, None) is not None:
            self._release(processor, was_lost)

    def end(self, job: int, was_lost: bool) -> None:
        self._release(self._own.pop(job), was_lost)
        for processor in self.loans.pop(job):
            self._release(processor, False)

    def _hold(self, processor: Processor) -> None:
        self.busy.add(processor.identity)
        self._on_node[processor.node] += 1

    def _release(self, processor: Processor, was_lost: bool) -> None:
        self.busy.remove(processor.identity)
        self._on_node[processor.node] -= 1
        if was_lost:
            self._lost_at[processor.identity] = time.monotonic()
