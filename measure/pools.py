"""Where compiling and timing happen. The search sees only `Devices` and `Pool`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from autotune.ir.errors import AutotuneError
from autotune.measure.compilers import Compilers
from autotune.measure.hosting import Exchange, Guest
from autotune.measure.worker import Worker
from autotune.targets.cupy_device import why_missing
from autotune.targets.gpu.libraries import default_place
from autotune.targets.machine import Target, find_target, gpus_here, host

MOST_COMPILERS = 16
# The `place` of this machine's CPU. Compiling for a GPU would disturb its timings.
WHOLE_NODE = "all"


class WorkerLost(AutotuneError):
    """A worker or its node went away. What it was doing can be done again."""


@dataclass(frozen=True)
class Processor:
    """One device, which one study at a time may hold. A node's CPU counts as one.

    A local GPU has an `ordinal`. On a cluster it is None, and Ray chooses the GPU.
    """

    node: str
    place: str
    target: Target
    ordinal: int | None = None
    # On a cluster: the node's CPUs, the OMP_NUM_THREADS for it, and the model of each of its GPUs.
    cpus: float = 1
    threads: str | None = None
    models: tuple[str, ...] = ()

    @property
    def identity(self) -> tuple[str, str]:
        return self.node, self.place


@dataclass(frozen=True)
class Pool:
    """A worker that times code on one device, and a `submit` that runs `width` calls in parallel.

    `share` sends a value to the workers once, and returns a handle to pass to `submit` instead.
    `host` starts a function on the device's own node, if it can travel there: see `hosting`.
    """

    target: Target
    timer: Worker
    submit: Callable[..., Future[Any]]
    width: int
    share: Callable[[Any], Any] = lambda value: value
    label: str = ""
    host: Callable[[Guest, object], Exchange | None] = lambda function, order: None


class Leases(Protocol):
    def lease(self, processor: Processor) -> AbstractContextManager[Pool]: ...


class Devices(Leases, Protocol):
    @property
    def is_starting(self) -> bool:
        """Whether it is a cluster that was seen with no workers, and so may be gaining more."""

    def processors(self, target: str, emulate: bool) -> list[Processor]:
        """The devices of a kind that are there now, whether busy or not."""

    def why_none(self, target: str) -> str: ...

    def ask_for(self, gpus: int, cpus: int) -> None:
        """Tell an autoscaler, if there is one, how many devices there is work for."""


class LocalDevices:
    """This machine: its CPU, or up to so many `gpus`, or so many `emulated` ones.

    The GPU numbered `first`, by default the current one, is listed first, and then its like.
    """

    is_starting = False

    def __init__(self, gpus: float = 1, emulated: int = 1, first: int | None = None) -> None:
        self._gpus, self._emulated, self._first = gpus, emulated, first
        self._sharers = 1

    def processors(self, target: str, emulate: bool) -> list[Processor]:
        found = find_target(target, emulate=emulate, ordinal=self._first)
        if not found.device or not found.gpu:
            return [Processor("here", WHOLE_NODE, found)] * bool(found.device)
        first = default_place(found, self._first).ordinal
        cards = {first: found}
        if found.emulated:
            cards = dict.fromkeys(range(first, first + self._emulated), found)
        elif self._gpus > 1:
            cards |= {n: card for n, card in enumerate(gpus_here(found.name)) if card.device}
        order = sorted(cards, key=lambda n: cards[n].device != found.device)
        self._sharers = int(min(len(order), self._gpus))
        return [Processor("here", f"gpu {n}", cards[n], n) for n in order[: self._sharers]]

    def why_none(self, target: str) -> str:
        return why_missing(target)

    def lease(self, processor: Processor) -> AbstractContextManager[Pool]:
        return local_pool(processor.target, processor.ordinal, self._sharers)

    def ask_for(self, gpus: int, cpus: int) -> None:
        pass


@contextmanager
def local_pool(target: Target, ordinal: int | None = None, sharers: int = 1) -> Iterator[Pool]:
    """A GPU target uses the GPU numbered `ordinal`, and its share of the cores among so many GPUs."""
    ordinal = default_place(target, ordinal).ordinal if target.gpu else 0
    cores, threads = host().cpu.cores, os.environ.get("OMP_NUM_THREADS")
    # A GPU is timed while candidates compile, so the search and the timer each need a core.
    for_a_gpu = max((cores - 1) // sharers - 1, min(cores, 2))
    width = min(for_a_gpu if target.gpu else cores, MOST_COMPILERS)
    with (
        closing(Compilers(width, threads)) as compilers,
        closing(Worker(threads, ordinal)) as timer,
    ):
        yield Pool(
            target, timer, compilers.submit, width, label=f"gpu {ordinal}" * bool(target.gpu)
        )
