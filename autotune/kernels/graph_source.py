"""A graph of PyTorch's operators as the source of a kernel."""

from __future__ import annotations

from collections.abc import Mapping

from autotune.frontends.aten.graph import Graph
from autotune.frontends.aten.lift import lift
from autotune.frontends.core.signature import ArgumentType, Lifted
from autotune.kernels.arguments import Arguments
from autotune.kernels.source import Call, Outline, Source, signature_of


class GraphSource(Source):
    """Its kernel takes the graph's inputs, and returns a tuple of new arrays."""

    def __init__(self, graph: Graph, for_gpu: bool) -> None:
        super().__init__(graph.name, "", signature_of(graph.parameters), strict_fp=False)
        self.graph, self.for_gpu = graph, for_gpu

    def arguments(self, given: Mapping[str, object], layouts: bool) -> Arguments:
        # Nothing is written, so an input that comes twice needs no program of its own.
        return Arguments(given, twins=False, layouts=layouts)

    def lift(self, types: Mapping[str, ArgumentType], outline: Outline) -> Lifted:
        return lift(self.graph, types, outline.sizes, self.for_gpu)

    def call(self, lifted: Lifted, arguments: Arguments) -> Call:
        return Call(lifted, arguments)
