from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.ir.nodes import Mode, Program
from autotune.ir.tree import with_replaced
from autotune.transformations.bands import serial_loop
from autotune.transformations.base import LoopName, Transformation, require_between


@dataclass(frozen=True)
class LoopUnrolling(Transformation):
    """Repeat a loop's body `factor` times. A loop no longer than that disappears.

    Example on `smooth`: LoopUnrolling("i", 4)
    """

    loop: LoopName
    factor: int

    def apply(self, program: Program) -> Program:
        require_between(self.factor, 1, 64, "the unroll factor")
        loop, _ = serial_loop(program, self.loop)
        return with_replaced(program, loop, replace(loop, mode=Mode.UNROLLED, width=self.factor))
