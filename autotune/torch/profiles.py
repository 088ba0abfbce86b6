"""Runs a model once to find its regions and their inputs, and times the ways to run each."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves, tree_map_only

from autotune.torch.backend import run_by
from autotune.torch.graphs import operator_name
from autotune.torch.partition import REASON
from autotune.torch.regions import Region, detached

# A turn is at least this long, so that the clock and the first call's cold caches do not count.
_TURN_SECONDS = 2e-3
_LEAST_ROUNDS, _MOST_ROUNDS = 3, 15


@dataclass
class Step:
    """A region or an operator that stays with PyTorch, with the inputs of the first of its `calls`."""

    name: str
    eager: Callable[..., Any]
    args: tuple[Any, ...]
    region: Region | None = None
    reason: str = ""
    calls: int = 0
    seconds: dict[str, float] = field(default_factory=dict)


class _Recorder(fx.Interpreter):  # type: ignore[misc]
    """Runs a graph with PyTorch's operators alone, so that nothing is compiled yet."""

    def __init__(self, module: fx.GraphModule, steps: dict[object, Step]) -> None:
        super().__init__(module)
        self.steps, self.extra_traceback = steps, False

    def run_node(self, node: fx.Node) -> Any:
        region = node.target if isinstance(node.target, Region) else None
        if not region and not node.meta.get(REASON):
            return super().run_node(node)
        args, keywords = self.fetch_args_kwargs_from_env(node)
        eager = region.part.module.forward if region else partial(node.target, **keywords)
        outline = [
            (x.dtype, x.shape, x.stride() if x.layout is torch.strided else x.layout, x.device)
            if isinstance(x, torch.Tensor)
            else repr(x)
            for x in tree_leaves((args, keywords))
        ]
        name = region.part.graph.name if region else operator_name(node)
        step = Step(name, eager, detached(args), region, node.meta.get(REASON, ""))
        self.steps.setdefault((region.part.graph if region else name, *outline), step).calls += 1
        return eager(*args)


@contextmanager
def _unchanged(tensors: Iterable[Any]) -> Iterator[None]:
    """Running a model moves its running statistics and the random numbers, and may change its inputs."""
    known = (
        x for x in tensors if isinstance(x, torch.Tensor) and not torch.nn.parameter.is_lazy(x)
    )
    copies = [(x, x.detach().clone()) for x in known if x.layout is torch.strided]
    try:
        with torch.random.fork_rng():
            yield
    finally:
        for tensor, before in copies:
            if not torch.equal(tensor, before):
                tensor.data.copy_(before)


def steps_of(
    model: Any, inputs: Sequence[Any] | Mapping[str, Any], training: bool, **compiling: Any
) -> list[Step]:
    """The steps of inference, and with `training` those of the forward and backward passes too."""
    steps: dict[object, Step] = {}
    model = getattr(model, "_orig_mod", model)
    compiled = torch.compile(model, backend="autotune", **compiling)

    owner = getattr(model, "__self__", model)
    module = owner if isinstance(owner, torch.nn.Module) else torch.nn.Module()
    given = list(module.parameters())

    def apart(x: Any) -> Any:
        """From the caller's graph. It is no leaf, so that the model may change it in place."""
        if not x.requires_grad:
            return x
        given.append(x.detach().requires_grad_())
        return given[-1].clone()

    def run() -> list[Any]:
        own = tree_map_only(torch.Tensor, apart, inputs)
        results = compiled(**own) if isinstance(own, Mapping) else compiled(*own)
        return [x for x in tree_leaves(results) if getattr(x, "requires_grad", False)]

    # Past its limit, PyTorch would run one more size of the model without us.
    unlimited = torch._dynamo.config.patch(
        recompile_limit=sys.maxsize, accumulated_recompile_limit=sys.maxsize
    )
    with (
        _unchanged([*module.buffers(), *tree_leaves(inputs)]),
        unlimited,
        run_by(lambda graph, args: _Recorder(graph, steps).run(*args)),
    ):
        with torch.no_grad():
            run()
        with torch.enable_grad():
            results = run() if training else []
            if results and (leaves := [x for x in given if getattr(x, "requires_grad", False)]):
                ones = list(map(torch.ones_like, results))
                torch.autograd.grad(results, leaves, ones, allow_unused=True)
    return list(steps.values())


def _seconds(run: Callable[..., Any], args: tuple[Any, ...], repeats: int) -> float:
    devices = {x.device for x in tree_leaves(args) if isinstance(x, torch.Tensor) and x.is_cuda}

    def now() -> float:
        for device in devices:
            torch.cuda.synchronize(device)
        return time.perf_counter()

    began = now()
    for _ in range(repeats):
        run(*args)
    return (now() - began) / repeats


def by_turns(
    ways: Mapping[str, Callable[..., Any]], args: tuple[Any, ...], seconds: float
) -> dict[str, float]:
    """The median seconds of each way, from about so many `seconds` of turns."""
    samples: dict[str, list[float]] = {name: [] for name in ways}
    with torch.no_grad(), torch.random.fork_rng():
        for run in ways.values():
            run(*args)
        repeats = {
            name: int(_TURN_SECONDS / _seconds(run, args, 1)) + 1 for name, run in ways.items()
        }
        end = time.monotonic() + seconds
        for rounds in range(_MOST_ROUNDS):
            if rounds >= _LEAST_ROUNDS and time.monotonic() > end:
                break
            for name, run in ways.items():
                samples[name].append(_seconds(run, args, repeats[name]))
    return {name: statistics.median(found) for name, found in samples.items()}
