from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.ir.nodes import CopyIn, CopyOut, Launch, LibraryCall, Loop, Mode, Program
from autotune.ir.tree import find_all, walk, with_replaced
from autotune.transformations.bands import serial_loop
from autotune.transformations.base import LoopName, Transformation, require, require_between


@dataclass(frozen=True)
class GraphReplay(Transformation):
    """Send the launches of `iterations` iterations of a host loop to the device as one graph.

    The launches and their order stay as they are. Each then costs the host next to nothing. It
    comes after the transfers have left the loop.

    Example on `halve`: GpuOffload("i"), TransferMinimization(), GraphReplay("_t", 8)
    """

    loop: LoopName
    iterations: int = 16

    def apply(self, program: Program) -> Program:
        require_between(self.iterations, 1, 512, "the number of iterations")
        loop, path = serial_loop(program, self.loop)
        require(find_all(loop.body, Launch), f"loop `{loop.name}` launches no kernel")
        require(not find_all(loop.body, LibraryCall), f"loop `{loop.name}` calls a library")
        require(
            not any(isinstance(s, CopyIn | CopyOut) for s in walk(loop.body)),
            f"loop `{loop.name}` copies to or from the host: minimise the transfers first",
        )
        require(
            not any(isinstance(s, Loop) and s.mode is Mode.GRAPH for s in (*path, *walk([loop]))),
            f"loop `{loop.name}` is part of a graph already, or holds one",
        )
        return with_replaced(program, loop, replace(loop, mode=Mode.GRAPH, width=self.iterations))
