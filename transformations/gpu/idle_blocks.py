from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.ir.domains import constraints
from autotune.ir.kernels import mapped
from autotune.ir.nodes import Assign, Mode, Program
from autotune.ir.scanning import perfect_nest
from autotune.ir.tree import (
    checks_in,
    guarded,
    local_names,
    loops_of,
    walk,
    walk_paths,
    with_replaced,
)
from autotune.transformations.base import KernelName, Transformation, require
from autotune.transformations.gpu.mapping import find_launch


@dataclass(frozen=True)
class IdleBlockSkipping(Transformation):
    """Let blocks that would store nothing, such as those outside a triangle, end at once.

    Example on `triangle`: LoopWidening("i", "j"), GpuOffload("i", "y", 8),
    NestedParallelization("j", "x", 8), IdleBlockSkipping("i.kernel")
    """

    kernel: KernelName

    def apply(self, program: Program) -> Program:
        launch, outside = find_launch(program, self.kernel)
        private = local_names([launch])
        paths = [
            p
            for s, p in walk_paths(launch.body)
            if isinstance(s, Assign) and s.target.array not in private
        ]
        blocks = mapped(walk(launch.body), Mode.GPU_BLOCKS)
        require(
            len(paths) == 1 and blocks and mapped(paths[0], Mode.GPU_BLOCKS) == blocks,
            f"`{launch.name}` is not one nest of maps around one store",
        )
        require(not checks_in(launch.body), f"every block of `{launch.name}` has checks to make")
        within = [loop.name for loop in loops_of(paths[0]) if loop not in blocks]
        busy = perfect_nest([], constraints(paths[0]), (*outside, *blocks), within).conditions
        return with_replaced(
            program, blocks[-1], replace(blocks[-1], body=guarded(busy, blocks[-1].body))
        )
