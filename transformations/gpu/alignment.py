from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.ir.alignment import misalignment
from autotune.ir.dependences import accesses
from autotune.ir.expr import ZERO, Load, Sym, can_fail, loads, op, symbols
from autotune.ir.linear import interval
from autotune.ir.nodes import Program
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import guarded, loops_of, substitute_in, with_replaced
from autotune.transformations.bands import serial_loop
from autotune.transformations.base import (
    ArrayName,
    LoopName,
    Transformation,
    require,
    require_between,
)


@dataclass(frozen=True)
class LoopAlignment(Transformation):
    """Begin a loop a few idle iterations early, where its row of `array` meets a multiple of `elements`.

    Runs of iterations are then aligned in memory, however long the rows are and wherever the loop starts.

    Example on `smooth`: LoopAlignment("i", "y", 4)
    """

    loop: LoopName
    array: ArrayName
    elements: int

    def apply(self, program: Program) -> Program:
        require_between(self.elements, 1, 128, "the number of elements")
        loop, _ = serial_loop(program, self.loop)
        require(
            not any(can_fail(e) or loads(e) for e in (loop.start, loop.stop)),
            f"the bounds of loop `{loop.name}` depend on data",
        )
        runs = [
            access.load
            for access in sorted(accesses(loop.body), key=lambda access: not access.writes)
            if access.load.array == self.array
            and symbols(access.load).isdisjoint(inner.name for inner in loops_of(access.path))
            and loop.name in symbols(access.load)
        ]
        require(runs, f"loop `{loop.name}` does not run along `{self.array}`")
        first = tuple(substitute(e, {loop.name: loop.start}) for e in runs[0].args)
        shift = misalignment(program, Load(self.array, first, runs[0].dtype), self.elements)
        if shift == ZERO:
            return program
        index = simplify(op("sub", op("add", loop.start, Sym(loop.name)), shift))
        tests = [simplify(op("le", loop.start, index)), op("lt", index, loop.stop)]
        body = guarded(tests, substitute_in(loop.body, {loop.name: index}))
        stop = simplify(op("add", op("sub", loop.stop, loop.start), interval(shift, {})[1]))
        return with_replaced(program, loop, replace(loop, start=ZERO, stop=stop, body=body))
