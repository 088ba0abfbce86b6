from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.ir.kernels import mapped
from autotune.ir.nodes import Mode, Program
from autotune.ir.tree import walk, with_replaced
from autotune.transformations.base import KernelName, Transformation, require, require_between
from autotune.transformations.gpu.mapping import find_launch


@dataclass(frozen=True)
class BlockGrouping(Transformation):
    """Start the blocks of `rows` grid rows column by column, so that they share operands in L2.

    Example on `scale`: GpuOffload("i", "y", 8), NestedParallelization("j", "x", 8),
    BlockGrouping("i.kernel", 4)
    """

    kernel: KernelName
    rows: int

    def apply(self, program: Program) -> Program:
        require_between(self.rows, 1, 64, "the number of rows")
        launch, _ = find_launch(program, self.kernel)
        axes = {loop.axis for loop in mapped(walk(launch.body), Mode.GPU_BLOCKS)}
        require(
            launch.tiles or {"x", "y"} <= axes,
            f"the grid of `{launch.name}` lacks dimension X or Y",
        )
        return with_replaced(program, launch, replace(launch, block_rows=self.rows))
