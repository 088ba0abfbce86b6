"""What the nodes of a Ray cluster offer. Each is probed once for each kind of target."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import closing
from itertools import cycle, islice
from typing import Any, NamedTuple

from autotune.ir.errors import AutotuneError
from autotune.measure.pools import Processor
from autotune.measure.releases import this_release
from autotune.measure.worker import Worker
from autotune.targets.machine import Target, say_why_no_gpu
from autotune.targets.processor import usable_cores

# A node with the custom resource `autotune_arch:sm_80` emulates that architecture.
_ARCH_RESOURCE = "autotune_arch:"
# `Processor.place` on a node without GPUs, even if the node emulates one.
NO_GPU = "cpu"
VISIBLE = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_PROBE_SECONDS, _FRESH_SECONDS = 120, 1.0


class _Node(NamedTuple):
    name: str
    resources: dict[str, float]

    @property
    def gpus(self) -> int:
        return int(self.resources.get("GPU", 0))


class _Found(NamedTuple):
    """A target for each of a node's GPUs, or else one. `threads` is the OMP_NUM_THREADS for it."""

    targets: list[Target]
    threads: str | None


def users_threads() -> str | None:
    """Ray gives the driver of a job, as under KubeRay, a 1 that no user has asked for."""
    threads = os.environ.get("OMP_NUM_THREADS")
    return None if threads == "1" and "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else threads


def _probe(
    node: _Node, threads: str | None, is_capped: bool, name: str, emulate: bool
) -> _Found | str:
    """What this node has, or the reason why it has nothing. With `auto`, only GPUs count."""
    for variable in VISIBLE:
        if os.environ.get(variable) == "":  # how Ray may hide the GPUs from a task that holds none
            del os.environ[variable]
    if is_capped and not threads:
        threads = str(max(min(usable_cores(), int(node.resources["CPU"])), 1))
    archs: list[str | None] = [
        resource.removeprefix(_ARCH_RESOURCE)
        for resource, count in sorted(node.resources.items())
        if resource.startswith(_ARCH_RESOURCE)
        for _ in range(int(count))
    ]
    try:
        with closing(Worker(threads)) as worker:
            if emulate:
                wanted = islice(cycle(archs or [None]), node.gpus or 1)
                return _Found([worker.find_target(name, arch, True) for arch in wanted], threads)
            found = worker.find_target(name, None, False)
            if name == "auto" and not found.gpu:
                return worker.why_unusable()
            each = worker.gpus(found.name)[: node.gpus] if found.gpu else []
            return _Found(each or [found], threads)
    except AutotuneError as error:
        return str(error)


def _release_reader() -> Callable[[], str]:
    """A nested function travels as code, and so runs whatever release a node has."""

    def read() -> str:
        from importlib import import_module, metadata

        try:
            return str(import_module("autotune.measure.releases").this_release())
        except ModuleNotFoundError:
            return f"{metadata.version('autotune-sdfg')} (an earlier code)"

    return read


def on_node(ray: Any, node: str) -> Any:
    return ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)


class RayNodes:
    """If the nodes `are_capped`, each uses no more threads than the CPUs that it declares."""

    def __init__(self, ray: Any, are_capped: bool) -> None:
        self._ray, self._are_capped, self._threads = ray, are_capped, users_threads()
        self._probe, self._release = (
            ray.remote(max_retries=3)(f) for f in (_probe, _release_reader())
        )
        self._found: dict[tuple[str, str, bool], list[Processor] | str] = {}
        self._refusals: dict[str, str] = {}
        self._nodes: dict[str, _Node] = {}
        self._listed = 0.0
        self._lock = threading.Lock()
        self.was_empty = False

    def forget_listing(self) -> None:
        self._listed = 0.0

    def _alive(self) -> dict[str, _Node]:
        if time.monotonic() - self._listed > _FRESH_SECONDS:
            self._nodes = {
                n["NodeID"]: _Node(
                    f"{n['NodeManagerHostname']} ({n['NodeID'][:8]})", n["Resources"]
                )
                for n in self._ray.nodes()
                if n["Alive"] and n["Resources"].get("CPU")
            }
            self._listed, self.was_empty = time.monotonic(), self.was_empty or not self._nodes
        return self._nodes

    def processors(self, target: str, emulate: bool) -> list[Processor]:
        with self._lock:
            nodes = self._alive()
            with_gpus = {name: node for name, node in nodes.items() if node.gpus}
            if target == "cpu":
                return self._processors(nodes, target, emulate)
            # A cluster without GPUs can still emulate one on each node.
            gpus = self._processors(with_gpus or (nodes if emulate else {}), target, emulate)
            if gpus or target != "auto" or emulate:
                return gpus
            self._survey(nodes, target, emulate)
            for name, node in nodes.items():
                found = self._found[name, target, emulate]
                if isinstance(found, list):
                    say_why_no_gpu(
                        f"Ray was not told of a node's {found[0].target.device} (--num-gpus)"
                    )
                elif (found or node.gpus) and not self._refusals[name]:
                    say_why_no_gpu(f"on a Ray node, {found or 'there is no GPU driver'}")
            return self._processors(nodes, "cpu", emulate)

    def _processors(self, nodes: dict[str, _Node], target: str, emulate: bool) -> list[Processor]:
        self._survey(nodes, target, emulate)
        found = (self._found[name, target, emulate] for name in nodes)
        return [processor for each in found if isinstance(each, list) for processor in each]

    def _ask_each(self, task: Any, arguments: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
        ray, answers = self._ray, {}
        asked = {
            name: task.options(num_cpus=0, scheduling_strategy=on_node(ray, name)).remote(*own)
            for name, own in arguments.items()
        }
        for name, answer in asked.items():
            try:
                answers[name] = ray.get(answer, timeout=_PROBE_SECONDS)
            except ray.exceptions.RayError as error:
                answers[name] = AutotuneError(str(error).strip().splitlines()[-1])
        return answers

    def _survey(self, nodes: dict[str, _Node], target: str, emulate: bool) -> None:
        new = {
            name: node for name, node in nodes.items() if (name, target, emulate) not in self._found
        }
        strangers = {name: () for name in new if name not in self._refusals}
        for name, release in self._ask_each(self._release, strangers).items():
            self._refusals[name] = _refusal(new[name], release)
        probes = {
            name: (node, self._threads, self._are_capped, target, emulate)
            for name, node in new.items()
            if not self._refusals[name]
        }
        answers = self._ask_each(self._probe, probes)
        for name, node in new.items():
            found = self._refusals[name] or answers[name]
            self._found[name, target, emulate] = (
                _offered(name, node, found) if isinstance(found, _Found) else str(found)
            )

    def why_none(self, target: str) -> str:
        reasons = {
            found
            for (_, name, _), found in self._found.items()
            if found and isinstance(found, str) and name in (target, "cpu")
        }
        kind = "GPU" if self._nodes and target != "cpu" else "CPU"
        return "; ".join(sorted(reasons)) or f"no node of the Ray cluster has a {kind}"

    def refused(self) -> list[str]:
        return [name for name, refusal in self._refusals.items() if refusal]


def _refusal(node: _Node, release: object) -> str:
    if release == this_release():
        return ""
    problem = (
        f"the node {node.name} has autotune {release}, and the driver {this_release()}"
        if isinstance(release, str)
        else f"the node {node.name} cannot run autotune: {release}"
    )
    warnings.warn(f"{problem}. It gets no work.", RuntimeWarning, stacklevel=2)
    return problem


def _offered(name: str, node: _Node, found: _Found) -> list[Processor]:
    models = tuple(target.device for target in found.targets)
    return [
        Processor(
            name,
            f"gpu {number}" if node.gpus and target.gpu else NO_GPU,
            target,
            cpus=node.resources["CPU"],
            threads=found.threads,
            models=models,
        )
        for number, target in enumerate(found.targets)
        if target.device
    ]
