from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import Sym, op
from autotune.ir.footprints import extreme
from autotune.ir.nodes import Program
from autotune.ir.tree import guarded, loops_of, with_replaced
from autotune.transformations.bands import serial_loop
from autotune.transformations.base import LoopName, Transformation, require


@dataclass(frozen=True)
class LoopWidening(Transformation):
    """Make a triangular loop rectangular within `outer`, with its old bounds as a guard.

    Example on `triangle`: LoopWidening("i", "j")
    """

    outer: LoopName
    loop: LoopName

    def apply(self, program: Program) -> Program:
        loop, path = serial_loop(program, self.loop)
        around = loops_of(path)
        names = [step.name for step in around]
        require(self.outer in names, f"loop `{loop.name}` is not inside `{self.outer}`")
        around = around[names.index(self.outer) :]
        start, stop = extreme(loop.start, around, False), extreme(loop.stop, around, True)
        if start is None or stop is None:
            raise IllegalScheduleError(f"the bounds of loop `{loop.name}` depend on data")
        require((start, stop) != (loop.start, loop.stop), f"loop `{loop.name}` is rectangular")
        tests = [op("le", loop.start, Sym(loop.name))] * (start != loop.start)
        tests += [op("lt", Sym(loop.name), loop.stop)] * (stop != loop.stop)
        wide = replace(loop, start=start, stop=stop, body=guarded(tests, loop.body))
        return with_replaced(program, loop, wide)
