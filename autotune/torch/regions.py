"""A region of a model at run time: our kernel, or what tuning has found to be faster."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch

from autotune.frontends.aten.graph import Graph
from autotune.frontends.aten.table import Kind
from autotune.ir.errors import (
    BuildError,
    DatabaseError,
    IllegalScheduleError,
    UnsupportedError,
    UsageError,
    unknown,
)
from autotune.kernels.api import build, lookup
from autotune.kernels.graph_source import GraphSource
from autotune.kernels.kernel import Kernel
from autotune.results.location import Location, locate_database
from autotune.targets.host_arrays import as_tensor
from autotune.targets.machine import target_name
from autotune.torch.graphs import kind_of, working_operators
from autotune.torch.partition import Part, partitioned
from autotune.torch.threads import with_torch_threads

Run = Callable[..., tuple[Any, ...]]
LIBRARY_IS_FASTER = "the vendor's library is faster"
_MOST_REMEMBERED = 1024


@dataclass(frozen=True)
class Options:
    """What `torch.compile` passes on. The `target` follows the tensors unless it is given."""

    fallback: bool = True
    db: Location = None
    target: str | None = None
    emulate: bool = False

    @staticmethod
    def of(given: Mapping[str, Any]) -> Options:
        names = [field.name for field in fields(Options)]
        for name, value in given.items():
            if name not in names:
                raise UsageError(unknown("option", name, names))
            if name in ("fallback", "emulate") and not isinstance(value, bool):
                raise UsageError(f"the option `{name}` must be True or False, not {value!r:.40}")
        options = Options(**given)
        if target_name(options.target or "cpu") == "cpu" and options.emulate:
            raise UsageError("`emulate` is for the targets cuda and hip")
        return options


@lru_cache(maxsize=1024)
def _kernel(graph: Graph, target: str, db: Path | str | None, allow_tf32: bool) -> Kernel:
    """Equal regions, such as those of repeated layers, share one."""
    return Kernel(GraphSource(graph, for_gpu=target != "cpu"), target, db, allow_tf32=allow_tf32)


class Region:
    def __init__(self, part: Part, options: Options) -> None:
        self.part, self.options = part, options
        self.__name__ = self.__qualname__ = f"region_{part.graph.name}"
        self.is_on_gpu = part.device.type != "cpu"
        wanted = target_name(options.target or "auto")
        self.target = "cpu" if wanted == "auto" and not self.is_on_gpu else wanted
        self._allow_tf32 = self.is_on_gpu and torch.get_float32_matmul_precision() != "highest"
        self._library_call = next(
            (node for node in part.module.graph.nodes if kind_of(node) is Kind.CONTRACTION), None
        )
        orders = [output.order for output in part.graph.outputs]
        # How to turn each result back from the order in which it lies in memory.
        self._turns = [
            None if list(order) == sorted(order) else [order.index(n) for n in range(len(order))]
            for order in orders
        ]
        self._varying = [n for n, shape in enumerate(part.graph.inputs) if None in shape]
        self._runs: dict[object, Run] = {}
        self._generation = Kernel.generation

    @property
    def kernel(self) -> Kernel:
        db = locate_database(self.options.db) if self.options.db else None
        return _kernel(self.part.graph, self.target, db, self._allow_tf32)

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        if self._generation != Kernel.generation or len(self._runs) > _MOST_REMEMBERED:
            self._generation, self._runs = Kernel.generation, {}
        key = tuple([args[n].shape for n in self._varying])
        if run := self._runs.get(key):
            return run(*args)
        try:
            results = (run := self.way(self.fallback_for(args), args))(*args)
        except (BuildError, IllegalScheduleError, UnsupportedError) as error:
            if not self.options.fallback:
                raise
            warnings.warn(f"`{self.part.graph.name}` stays with PyTorch: {error}", stacklevel=2)
            results = (run := self.way("all", args))(*args)
        self._runs[key] = run
        return results

    @property
    def operators(self) -> list[str]:
        return working_operators(self.part.module.graph.nodes)

    @property
    def fallbacks(self) -> list[str]:
        """Those of `FALLBACKS` that differ for this region."""
        return ["none", *["library"] * bool(self._library_call and len(self.operators) > 1), "all"]

    def fallback_for(self, args: tuple[Any, ...]) -> str:
        """What tuning has found. Until then, a GPU's products and convolutions go to its libraries."""
        if not self.options.fallback or self.options.emulate:
            return "none"
        try:
            record = lookup(self.kernel, detached(args))
        except DatabaseError:  # the kernel warns of it
            record = None
        untuned = "library" if self.is_on_gpu and self._library_call else "none"
        return (record.fallback if record else "") or untuned

    @cached_property
    def after_library(self) -> Any:
        """The region as PyTorch's call of the library, and a kernel for the rest."""
        kept = {self._library_call: LIBRARY_IS_FASTER}
        return partitioned(self.part.module, lambda part: Region(part, self.options), kept)

    def way(self, fallback: str, args: tuple[Any, ...]) -> Run:
        if fallback != "none":
            return (self.after_library if fallback == "library" else self.part.module).forward  # type: ignore[no-any-return]
        if self.options.emulate:
            found = lookup(self.kernel, detached(args), emulate=True)
            return self.running(
                build(
                    self.kernel,
                    detached(args),
                    schedule=found.schedule if found else None,
                    emulate=True,
                )
            )
        return self.running(self.kernel)

    def running(self, code: Callable[..., Any]) -> Run:
        """The region's kernel, or a build of it, as a function of the region's own inputs."""
        turns = self._turns

        def run(*args: Any) -> tuple[Any, ...]:
            results = with_torch_threads(code, *detached(args))
            # A kernel that is given no tensor returns NumPy's arrays.
            results = results if isinstance(results[0], torch.Tensor) else map(as_tensor, results)
            return tuple(
                [x.permute(turn) if turn else x for x, turn in zip(results, turns, strict=True)]
            )

        return run


def detached(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """AOTAutograd sees to the gradients."""
    return tuple([x.detach() if getattr(x, "requires_grad", False) else x for x in args])
