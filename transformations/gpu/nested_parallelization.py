from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from autotune.ir.kernel_verifier import verify_mapping, verify_siblings
from autotune.ir.kernels import block_shape, is_index_guard, mapped
from autotune.ir.nodes import Mode, Program
from autotune.ir.tree import locate, with_replaced
from autotune.transformations.bands import serial_loop
from autotune.transformations.base import LoopName, Transformation, require
from autotune.transformations.gpu.mapping import enclosing_kernel, find_launch, spread
from autotune.transformations.made import NewElement, Role


@dataclass(frozen=True)
class NestedParallelization(Transformation):
    """Give a map or reduction inside a GPU map a dimension of the grid of its own.

    A reduction then uses atomics.

    Example on `scale`: GpuOffload("i", "y", 8), NestedParallelization("j", "x", 8)
    """

    loop: LoopName
    dimension: str = "y"
    block_size: int = 8

    def apply(self, program: Program) -> Program:
        loop, path = serial_loop(program, self.loop)
        kernel = enclosing_kernel(loop.name, path)
        parent = next(step for step in reversed(path) if not is_index_guard(step))
        require(
            mapped([parent], Mode.GPU_THREADS), f"loop `{loop.name}` is not directly in a GPU map"
        )
        grid = spread(program, loop, path, self.dimension, self.block_size)
        program = with_replaced(program, loop, grid)
        launch, outside = find_launch(program, kernel.name)
        block_shape(launch)
        verify_mapping(program, launch, *locate(program, grid.name))
        verify_siblings(program, launch, outside)
        return program

    def roles(self, before: Program, after: Program) -> Iterator[NewElement]:
        yield NewElement(f"{self.loop}.b", Role.BLOCKS, self.loop)
        yield NewElement(f"{self.loop}.t", Role.THREADS, self.loop)
