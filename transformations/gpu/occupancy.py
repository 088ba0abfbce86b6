from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.ir.nodes import Program
from autotune.ir.tree import with_replaced
from autotune.transformations.base import KernelName, Transformation, require_between
from autotune.transformations.gpu.mapping import find_launch


@dataclass(frozen=True)
class MinimumOccupancy(Transformation):
    """Have the compiler use few enough registers for `blocks` blocks to share a multiprocessor.

    It uses `__launch_bounds__`, and has no effect on HIP.

    Example on `smooth`: GpuOffload("i"), MinimumOccupancy("i.kernel", 2)
    """

    kernel: KernelName
    blocks: int

    def apply(self, program: Program) -> Program:
        require_between(self.blocks, 1, 8, "the number of blocks")
        launch, _ = find_launch(program, self.kernel)
        return with_replaced(program, launch, replace(launch, resident_blocks=self.blocks))
