"""The devices of a Ray cluster. A timing actor holds each device, and compilations are tasks."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager
from functools import cache
from typing import Any, cast

from autotune.ir.errors import AutotuneError, SetupError
from autotune.measure.pools import MOST_COMPILERS, Pool, Processor, WorkerLost
from autotune.measure.ray_runtime import connected
from autotune.measure.worker import Worker
from autotune.targets.machine import Target, say_why_no_gpu

# A node with the custom resource `autotune_arch:sm_80` emulates that architecture.
_ARCH_RESOURCE = "autotune_arch:"
# `Processor.place` on a node without GPUs, even if the node emulates one.
_NO_GPU = "cpu"
_VISIBLE = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_PROBE_SECONDS, _FRESH_SECONDS = 120, 1.0
# A GPU's timing actor reserves a fraction of a CPU, so that its node is not leased for CPU timing.
_TIMER_CPUS, _COMPILER_CPUS = 0.01, 0.9


def _probe(threads: str | None, name: str, arch: str | None, emulate: bool) -> Target | str:
    """Return this node's target, or the reason why it has none. With `auto`, only GPUs count."""
    for variable in _VISIBLE:
        if os.environ.get(variable) == "":  # how Ray may hide the GPUs from a task that holds none
            del os.environ[variable]
    try:
        with closing(Worker(threads)) as worker:
            found = worker.find_target(name, arch, emulate)
            return worker.why_unusable() if name == "auto" and not found.gpu else found
    except AutotuneError as error:
        return str(error)


def held_ordinal(held: Sequence[object]) -> int:
    """The ordinal of the GPU that Ray gave this worker. By default Ray hides all the others."""
    name = str(held[0]) if held else "0"
    # On AMD both variables may be set. Ray restricts HIP_VISIBLE_DEVICES, which takes precedence.
    lists = (os.environ.get(variable, "").split(",") for variable in _VISIBLE)
    positions = (visible.index(name) for visible in lists if name in visible)
    return min(positions, default=int(name) if name.isdecimal() else 0)


class _Timer(Worker):
    def __init__(self, threads: str | None) -> None:
        import ray

        super().__init__(threads, held_ordinal(ray.get_gpu_ids()))


class _Remote:
    """An actor whose methods are called like a local object's."""

    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray, self._actor = ray, actor

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: self._ray.get(getattr(self._actor, method).remote(*arguments))


class RayDevices:
    def __init__(self, ray: Any) -> None:
        self.ray = ray
        self.threads = os.environ.get("OMP_NUM_THREADS")
        self.actors: list[Any] = []
        self._timer = ray.remote(_Timer)
        self._task = cache(lambda function: ray.remote(max_retries=3)(function))
        self._found: dict[tuple[str, str, bool], Target | str] = {}
        self._nodes: dict[str, dict[str, float]] = {}
        self._listed = 0.0
        self._lock = threading.Lock()

    def _on(self, node: str) -> Any:
        return self.ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)

    def _alive(self) -> dict[str, dict[str, float]]:
        if time.monotonic() - self._listed > _FRESH_SECONDS:
            self._nodes = {
                n["NodeID"]: n["Resources"]
                for n in self.ray.nodes()
                if n["Alive"] and n["Resources"].get("CPU")
            }
            self._listed = time.monotonic()
        return self._nodes

    def processors(self, target: str, emulate: bool) -> list[Processor]:
        with self._lock:
            nodes = self._alive()
            with_gpus = {node: has for node, has in nodes.items() if has.get("GPU")}
            if target == "cpu":
                return self._processors(nodes, target, emulate)
            # A cluster without GPUs can still emulate one on each node.
            gpus = self._processors(with_gpus or (nodes if emulate else {}), target, emulate)
            if gpus or target != "auto" or emulate:
                return gpus
            self._survey(nodes, target, emulate)
            for node, has in nodes.items():
                found = self._found[node, target, emulate]
                if isinstance(found, Target):
                    say_why_no_gpu(f"Ray was not told of a node's {found.device} (--num-gpus)")
                elif found or has.get("GPU"):
                    say_why_no_gpu(f"on a Ray node, {found or 'there is no GPU driver'}")
            return self._processors(nodes, "cpu", emulate)

    def _processors(
        self, nodes: dict[str, dict[str, float]], target: str, emulate: bool
    ) -> list[Processor]:
        self._survey(nodes, target, emulate)
        processors = []
        for node, has in nodes.items():
            if isinstance(found := self._found[node, target, emulate], Target):
                gpus = [f"gpu {n}" for n in range(int(has.get("GPU", 0))) if found.gpu]
                processors += [Processor(node, place, found) for place in gpus or [_NO_GPU]]
        return processors

    def _survey(self, nodes: dict[str, dict[str, float]], target: str, emulate: bool) -> None:
        """Probe the nodes that have not yet been probed for this target."""
        nodes = {n: has for n, has in nodes.items() if (n, target, emulate) not in self._found}
        probes = {}
        for node, has in nodes.items():
            archs = [
                name.removeprefix(_ARCH_RESOURCE) for name in has if name.startswith(_ARCH_RESOURCE)
            ]
            probe = self._task(_probe).options(num_cpus=0, scheduling_strategy=self._on(node))
            probes[node] = probe.remote(
                self.threads, target, archs[0] if archs and emulate else None, emulate
            )
        for node, answer in probes.items():
            try:
                self._found[node, target, emulate] = self.ray.get(answer, timeout=_PROBE_SECONDS)
            except self.ray.exceptions.RayError as error:
                self._found[node, target, emulate] = (
                    f"a node cannot run autotune: {str(error).strip().splitlines()[-1]}"
                )

    def why_none(self, target: str) -> str:
        reasons = {
            found
            for (_, name, _), found in self._found.items()
            if found and isinstance(found, str) and name in (target, "cpu")
        }
        return (
            "; ".join(sorted(reasons))
            or f"no node of the Ray cluster has a {'GPU' if self._nodes and target != 'cpu' else 'CPU'}"
        )

    @contextmanager
    def lease(self, processor: Processor) -> Iterator[Pool]:
        ray, target, here = self.ray, processor.target, self._on(processor.node)
        if target.gpu:
            held = {"num_gpus": int(processor.place != _NO_GPU), "num_cpus": _TIMER_CPUS}
            compilers = {"num_cpus": _COMPILER_CPUS, "scheduling_strategy": "SPREAD"}
        else:
            # Reserve all the node's CPUs. The study's own compilations run only between timings.
            held = {"num_cpus": self._nodes.get(processor.node, {}).get("CPU", 1)}
            compilers = {"num_cpus": 0, "scheduling_strategy": here}
        actor = self._timer.options(**held, scheduling_strategy=here).remote(self.threads)
        self.actors.append(actor)
        timer = cast(Worker, _Remote(ray, actor))

        def submit(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
            future: Future[Any] = (
                self._task(function).options(**compilers).remote(*arguments).future()
            )
            future.set_running_or_notify_cancel()
            return future

        try:
            arch = target.gpu.arch if target.gpu and target.emulated else None
            if (
                found := timer.find_target(target.name, arch, target.emulated)
            ).device != target.device:
                raise SetupError(
                    f"a node has both {target.device} and {found.device}: start a Ray node for each model"
                )
            yield Pool(
                target,
                timer,
                submit,
                3 if target.gpu else min(target.cpu.cores, MOST_COMPILERS),
                ray.put,
            )
        except ray.exceptions.RayError as error:
            self._listed = 0.0
            cause = getattr(error, "cause", None)
            if isinstance(error, ray.exceptions.RayTaskError) and isinstance(cause, AutotuneError):
                raise cause from None
            raise WorkerLost(
                f"a Ray worker failed: {str(error).strip().splitlines()[-1]}"
            ) from None
        finally:
            self.actors.remove(actor)
            if ray.is_initialized():
                ray.kill(actor)


@contextmanager
def ray_devices(address: str) -> Iterator[RayDevices]:
    with connected(address) as ray:
        devices = RayDevices(ray)
        try:
            yield devices
        finally:
            for actor in list(devices.actors):
                ray.kill(actor)
