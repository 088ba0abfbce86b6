"""Where compiling and timing happen. The search sees only `Pool`."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass

from autotune.ir.errors import BuildError
from autotune.measure.worker import Worker
from autotune.targets.artifact import Artifact
from autotune.targets.executable import Binary, compile_artifact
from autotune.targets.machine import Target, find_target, host


@dataclass(frozen=True)
class Compiled:
    """A binary, or the compiler's complaint."""

    binary: Binary | None
    seconds: float
    problem: str = ""


def timed_compile(artifact: Artifact) -> Compiled:
    began = time.perf_counter()
    try:
        return Compiled(compile_artifact(artifact), time.perf_counter() - began)
    except BuildError as error:
        return Compiled(None, time.perf_counter() - began, str(error))


@dataclass(frozen=True)
class Pool:
    """The `timer` may stand for one behind Ray. `width` compilations can run at once."""

    target: Target
    timer: Worker
    compile: Callable[[Artifact], Future[Compiled]]
    width: int


@contextmanager
def local_pool(name: str, arch: str | None = None, emulate: bool = False) -> Iterator[Pool]:
    target = find_target(name, arch, emulate)
    target.require_device()
    width = min(host().cpu.cores, 8)
    compilers = ThreadPoolExecutor(width)
    try:
        with closing(Worker(os.environ.get("OMP_NUM_THREADS"))) as worker:
            yield Pool(
                target, worker, lambda artifact: compilers.submit(timed_compile, artifact), width
            )
    finally:
        compilers.shutdown(cancel_futures=True)
