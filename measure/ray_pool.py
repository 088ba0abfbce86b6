"""The devices of a Ray cluster. A timing actor holds each device, and compilations are tasks."""

from __future__ import annotations

import os
import pickle
import random
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

from autotune.ir.errors import AutotuneError
from autotune.measure.hosting import Answer, Exchange, Guest, Line, Request
from autotune.measure.pools import MOST_COMPILERS, Pool, Processor, WorkerLost
from autotune.measure.ray_nodes import NO_GPU, VISIBLE, RayNodes, on_node
from autotune.measure.ray_runtime import connected
from autotune.measure.worker import Worker

# A GPU's timing actor reserves a fraction of a CPU, so that its node is not leased for CPU timing.
_TIMER_CPUS, _COMPILER_CPUS = 0.01, 0.9
_GPU_COMPILERS = 3
_SECONDS_FOR_ANOTHER_GPU = 15.0


def held_ordinal(held: Sequence[object]) -> int:
    """The ordinal of the GPU that Ray gave this worker. By default Ray hides all the others."""
    name = str(held[0]) if held else "0"
    # On AMD both variables may be set. Ray restricts HIP_VISIBLE_DEVICES, which takes precedence.
    lists = (os.environ.get(variable, "").split(",") for variable in VISIBLE)
    positions = (visible.index(name) for visible in lists if name in visible)
    return min(positions, default=int(name) if name.isdecimal() else 0)


class _Timer(Worker):
    def __init__(self, processor: Processor) -> None:
        import ray

        self._ray, self._processor, self._held = ray, processor, ray.get_gpu_ids()
        self._line = Line()
        super().__init__(processor.threads, held_ordinal(self._held))

    def held(self) -> tuple[str, str]:
        """The model of the device that Ray has given it, and a label for that device."""
        target, models = self._processor.target, self._processor.models
        label = " gpu ".join([f"node {self._processor.node[:8]}", *map(str, self._held[:1])])
        if len(set(models)) == 1:
            return target.device, label
        if target.emulated:
            return models[int(self._held[0]) % len(models)], label
        return self.find_target(target.name, None, False).device, label

    def host(self, pickled: bytes, unfit: Sequence[str]) -> bool:
        """Start a guest, unless it needs code of the user's that this node lacks."""
        try:
            function, order = pickle.loads(pickled)
        except (ImportError, AttributeError):
            return False
        leases = _Leases(self._ray, lambda: unfit)

        def work() -> object:
            with leases.losses():
                pool = leases.pool(self._processor, self, self.held()[1])
                return function(order, pool, leases, self._line)

        self._line.start(work)
        return True

    def exchange(self, answer: Answer | None) -> Request:
        return self._line.exchange(answer)


class _Remote:
    """An actor whose methods are called like a local object's."""

    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray, self._actor = ray, actor

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: self._ray.get(getattr(self._actor, method).remote(*arguments))


class _Leases:
    """`unfit` gives the nodes that must compile nothing."""

    def __init__(self, ray: Any, unfit: Callable[[], Sequence[str]]) -> None:
        self.ray, self._unfit = ray, unfit
        self.actors: list[Any] = []
        self._timer = ray.remote(_Timer)
        self._task = cache(lambda function: ray.remote(max_retries=3)(function))

    @contextmanager
    def lease(self, processor: Processor) -> Iterator[Pool]:
        actors: list[Any] = []
        try:
            with self.losses():
                timer, label = self._holder(processor, actors)
                pool = self.pool(processor, cast(Worker, timer), label)
                yield replace(pool, host=partial(self._host, timer))
        finally:
            self._kill(actors)

    def _holder(self, processor: Processor, actors: list[Any]) -> tuple[_Remote, str]:
        """Ray chooses among a node's GPUs. One of another model is held until it gives the right one."""
        ray, here = self.ray, on_node(self.ray, processor.node)
        # A CPU's timer reserves all the node's CPUs. Its own compilations run only between timings.
        held = {"num_cpus": processor.cpus}
        if processor.target.gpu:
            held = {"num_gpus": int(processor.place != NO_GPU), "num_cpus": _TIMER_CPUS}
        while True:
            actors.append(self._timer.options(**held, scheduling_strategy=here).remote(processor))
            self.actors.append(actors[-1])
            try:
                patience = _SECONDS_FOR_ANOTHER_GPU if len(actors) > 1 else None
                model, label = ray.get(actors[-1].held.remote(), timeout=patience)
            except ray.exceptions.GetTimeoutError:
                # Another job may be holding ours, while it waits for one that we hold.
                self._kill(actors)
                time.sleep(random.uniform(0, _SECONDS_FOR_ANOTHER_GPU))
                continue
            if model == processor.target.device:
                break
        others, actors[:] = actors[:-1], actors[-1:]
        self._kill(others)
        return _Remote(ray, actors[0]), label

    def _kill(self, actors: list[Any]) -> None:
        while actors:
            self.actors.remove(actor := actors.pop())
            if self.ray.is_initialized():
                self.ray.kill(actor)

    def pool(self, processor: Processor, timer: Worker, label: str) -> Pool:
        target = processor.target

        def submit(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
            options: dict[str, Any] = {"num_cpus": _COMPILER_CPUS, "scheduling_strategy": "SPREAD"}
            if not target.gpu:
                options = {"num_cpus": 0, "scheduling_strategy": on_node(self.ray, processor.node)}
            elif unfit := self._unfit():
                options["label_selector"] = {"ray.io/node-id": f"!in({','.join(unfit)})"}
            future: Future[Any] = (
                self._task(function).options(**options).remote(*arguments).future()
            )
            future.set_running_or_notify_cancel()
            return future

        width = _GPU_COMPILERS if target.gpu else min(target.cpu.cores, MOST_COMPILERS)
        return Pool(target, timer, submit, width, self.ray.put, label)

    def _host(self, timer: _Remote, function: Guest, order: object) -> Exchange | None:
        with suppress(pickle.PicklingError, TypeError, ValueError):
            pickled = self.ray.cloudpickle.dumps((function, order))
            return timer.exchange if timer.host(pickled, self._unfit()) else None
        return None

    @contextmanager
    def losses(self) -> Iterator[None]:
        """Ray's errors as our own."""
        errors = self.ray.exceptions
        try:
            yield
        except errors.RayError as error:
            self._after_loss()
            cause = getattr(error, "cause", None)
            if isinstance(error, errors.RayTaskError) and isinstance(cause, AutotuneError):
                raise cause from None
            raise WorkerLost(
                f"a Ray worker failed: {str(error).strip().splitlines()[-1]}"
            ) from None

    def _after_loss(self) -> None:
        pass


class RayDevices(_Leases):
    """A Ray that `is_private` is this machine, and so gains no nodes."""

    def __init__(self, ray: Any, is_private: bool) -> None:
        self._nodes, self._is_private = RayNodes(ray, are_capped=not is_private), is_private
        self._asked = (0, 0)
        super().__init__(ray, self._nodes.refused)
        self.processors, self.why_none = self._nodes.processors, self._nodes.why_none

    @property
    def is_starting(self) -> bool:
        return self._nodes.was_empty and not self._is_private

    def ask_for(self, gpus: int, cpus: int) -> None:
        if (gpus, cpus) != self._asked and not self._is_private:
            from ray.autoscaler.sdk import request_resources

            request_resources(bundles=[{"GPU": 1}] * gpus + [{"CPU": 1}] * cpus)
            self._asked = gpus, cpus

    def _after_loss(self) -> None:
        self._nodes.forget_listing()


@contextmanager
def ray_devices(address: str) -> Iterator[RayDevices]:
    with connected(address) as ray:
        devices = RayDevices(ray, is_private=address == "local")
        try:
            yield devices
        finally:
            for actor in list(devices.actors):
                ray.kill(actor)
            devices.ask_for(0, 0)
