from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from autotune.ir.nodes import Program
from autotune.ir.tree import with_replaced
from autotune.transformations.bands import serial_loop
from autotune.transformations.base import LoopName, Transformation
from autotune.transformations.gpu.mapping import on_device, spread, with_transfers
from autotune.transformations.made import NewElement, Role


@dataclass(frozen=True)
class GpuOffload(Transformation):
    """Make a map or a reduction the kernel `loop.kernel`, with one thread for each iteration.

    Example on `smooth`: GpuOffload("i")
    """

    loop: LoopName
    dimension: str = "x"
    block_size: int = 32

    places_transfers = True

    def apply(self, program: Program) -> Program:
        loop, path = serial_loop(program, self.loop)
        launch = on_device(program, f"{loop.name}.kernel", (loop,), path)
        grid = spread(program, loop, path, self.dimension, self.block_size)
        transfers = with_transfers(program, launch, path)
        body = [replace(launch, body=(grid,)) if s is launch else s for s in transfers]
        return with_replaced(program, loop, *body)

    def roles(self, before: Program, after: Program) -> Iterator[NewElement]:
        yield NewElement(f"{self.loop}.kernel", Role.KERNEL, self.loop)
        yield NewElement(f"{self.loop}.b", Role.BLOCKS, self.loop)
        yield NewElement(f"{self.loop}.t", Role.THREADS, self.loop)
