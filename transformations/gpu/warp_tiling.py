from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.ir.nodes import Program
from autotune.ir.tree import with_replaced
from autotune.transformations.base import KernelName, Transformation, require_between
from autotune.transformations.gpu.mapping import find_launch


@dataclass(frozen=True)
class WarpTiling(Transformation):
    """Give each warp a patch of the block that is `width` threads along X, and not a strip.

    A squarer patch reads fewer distinct elements of a contraction's tiles.

    Example on `scale`: GpuOffload("i", "y", 8), NestedParallelization("j", "x", 16),
    WarpTiling("i.kernel", 8)
    """

    kernel: KernelName
    width: int

    def apply(self, program: Program) -> Program:
        require_between(self.width, 1, 64, "the width of a warp")
        launch, _ = find_launch(program, self.kernel)
        return with_replaced(program, launch, replace(launch, warp_width=self.width))
