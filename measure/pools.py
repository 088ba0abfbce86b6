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
from autotune.measure.worker import Worker
from autotune.targets.cupy_device import why_missing
from autotune.targets.gpu.libraries import default_place
from autotune.targets.machine import Target, find_target, host

MOST_COMPILERS = 16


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

    @property
    def identity(self) -> tuple[str, str]:
        return self.node, self.place


@dataclass(frozen=True)
class Pool:
    """A worker that times code on one device, and a `submit` that runs `width` calls in parallel.

    `share` sends a value to the workers once, and returns a handle to pass to `submit` instead.
    """

    target: Target
    timer: Worker
    submit: Callable[..., Future[Any]]
    width: int
    share: Callable[[Any], Any] = lambda value: value


class Devices(Protocol):
    def processors(self, target: str, emulate: bool) -> list[Processor]:
        """The devices of a kind that are there now, whether busy or not."""

    def why_none(self, target: str) -> str: ...

    def lease(self, processor: Processor) -> AbstractContextManager[Pool]: ...


class LocalDevices:
    """This machine, which runs one study at a time."""

    def processors(self, target: str, emulate: bool) -> list[Processor]:
        found = find_target(target, emulate=emulate)
        if not found.device:
            return []
        return [
            Processor("here", "all", found, default_place(found).ordinal if found.gpu else None)
        ]

    def why_none(self, target: str) -> str:
        return why_missing(target)

    def lease(self, processor: Processor) -> AbstractContextManager[Pool]:
        return local_pool(processor.target, processor.ordinal)


@contextmanager
def local_pool(target: Target, ordinal: int | None = None) -> Iterator[Pool]:
    """A local pool. A GPU target uses the GPU numbered `ordinal`, or by default the current one."""
    ordinal = default_place(target, ordinal).ordinal if target.gpu else 0
    cores, threads = host().cpu.cores, os.environ.get("OMP_NUM_THREADS")
    # A GPU is timed while candidates compile, so the search and the timer each need a core.
    width = min(max(cores - 2, min(cores, 2)) if target.gpu else cores, MOST_COMPILERS)
    with (
        closing(Compilers(width, threads)) as compilers,
        closing(Worker(threads, ordinal)) as timer,
    ):
        yield Pool(target, timer, compilers.submit, width)
