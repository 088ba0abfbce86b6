from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.ir.expr import Const
from autotune.ir.kernels import mapped
from autotune.ir.nodes import Mode, Program
from autotune.ir.tree import locate, walk, with_replaced
from autotune.transformations.base import LoopName, Transformation, require
from autotune.transformations.gpu.mapping import enclosing_kernel


@dataclass(frozen=True)
class ThreadFolding(Transformation):
    """Run a GPU map's thread loop on fewer `threads`, in turns, so that a small block has much work.

    Example on `row_sums`: GpuOffload("i.2", "y", 4), ThreadFolding("i.2.t", 2)
    """

    loop: LoopName
    threads: int

    def apply(self, program: Program) -> Program:
        loop, path = locate(program, self.loop)
        launch = enclosing_kernel(loop.name, path)
        require(
            loop.mode is Mode.GPU_THREADS and loop.stop == Const(loop.width),
            f"`{loop.name}` is not the thread loop of a GPU map",
        )
        require(
            self.threads > 0 and not loop.width % self.threads,
            f"{self.threads} threads cannot share {loop.width} iterations evenly",
        )
        require(not mapped(walk(launch.body), Mode.GPU_TEAM), "a tile is staged already")
        return with_replaced(program, loop, replace(loop, width=self.threads))
