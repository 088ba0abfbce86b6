"""The worker as a Ray actor, and compilations as Ray tasks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from autotune.ir.errors import AutotuneError, SetupError
from autotune.measure.pools import Pool, timed_compile
from autotune.measure.ray_runtime import connected
from autotune.measure.worker import Worker


class _Actor(Worker):
    def node(self) -> str:
        import ray

        return str(ray.get_runtime_context().get_node_id())


class _Remote:
    """An actor whose methods are called like a local object's."""

    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray, self._actor = ray, actor

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: self._ray.get(getattr(self._actor, method).remote(*arguments))


@contextmanager
def ray_pool(
    address: str, name: str, arch: str | None = None, emulate: bool = False
) -> Iterator[Pool]:
    with connected(address) as ray:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        has_gpu = ray.cluster_resources().get("GPU", 0) >= 1
        if name in ("cuda", "hip") and not has_gpu and not emulate:
            raise SetupError(f"cannot run on {name}: no node of the Ray cluster has a GPU")
        gpus = int(has_gpu and name != "cpu" and not emulate)
        # Holding the GPU makes the actor its only timer.
        actor = ray.remote(num_cpus=0, num_gpus=gpus)(_Actor).remote(
            os.environ.get("OMP_NUM_THREADS")
        )
        timer = cast(_Actor, _Remote(ray, actor))
        try:
            target = timer.find_target(name, arch, emulate)
            # Host code is built for the very processor that will run it.
            beside_timer = NodeAffinitySchedulingStrategy(timer.node(), soft=False)
            task = ray.remote(max_retries=0, num_cpus=0, scheduling_strategy=beside_timer)(
                timed_compile
            )
            yield Pool(target, timer, lambda a: task.remote(a).future(), min(target.cpu.cores, 8))
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, AutotuneError):
                raise cause from None
            raise AutotuneError(f"a Ray worker failed; run again to resume: {error}") from None
        finally:
            ray.kill(actor)
