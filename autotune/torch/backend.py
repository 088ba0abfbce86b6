"""The back end behind `torch.compile(model, backend="autotune")`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import fx
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from autotune.frontends.aten.operators import OPERATORS
from autotune.ir.errors import UnsupportedError, UsageError
from autotune.torch.graphs import operator_name
from autotune.torch.partition import REASON, partitioned
from autotune.torch.regions import Options, Region

Runner = Callable[[fx.GraphModule, list[Any]], Any]
# Core operators that PyTorch can put in terms of ones that we define.
_ALSO_DECOMPOSED = (
    *(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)),
    *("upsample_bilinear2d", "upsample_nearest2d", "var_mean"),
)
# Not a context variable, since a GPU's backward pass runs in a thread of PyTorch's.
_runners: list[Runner] = []


@contextmanager
def run_by(runner: Runner) -> Iterator[None]:
    """Meanwhile, every graph that the back end has made is given to the runner, with its inputs."""
    _runners.append(runner)
    try:
        yield
    finally:
        _runners.remove(runner)


@cache
def _decompositions() -> dict[Any, Any]:
    """To core ATen, but for what we define whole, such as attention."""
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED])
    table = {**core_aten_decompositions(), **more}
    return {
        op: f for op, f in table.items() if op.__name__.removesuffix(".default") not in OPERATORS
    }


def _compiled(options: Options, module: fx.GraphModule, examples: Sequence[Any]) -> Any:
    module.graph.eliminate_dead_code()
    cut = partitioned(module, lambda part: Region(part, options))
    left = {
        f"`{operator_name(x)}`: {x.meta[REASON]}": None
        for x in cut.graph.nodes
        if x.meta.get(REASON)
    }
    if left and not options.fallback:
        raise UnsupportedError(
            "with `fallback` off, these cannot stay with PyTorch:\n" + "\n".join(left)
        )

    def run(args: list[Any]) -> Any:
        return _runners[-1](cut, args) if _runners else cut.forward(*args)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def backend(
    module: fx.GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """Each region looks its schedule up when it first runs. Nothing searches."""
    if mode:
        raise UsageError(
            f"the mode `{mode}` is Inductor's: tune with `autotune.torch.tune` instead"
        )
    return aot_autograd(
        fw_compiler=partial(_compiled, Options.of(options or {})),
        decompositions=_decompositions(),
        partition_fn=min_cut_rematerialization_partition,
    )(module, examples)
