from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from autotune.ir.expr import Expr, Sym, op
from autotune.ir.linear import is_affine
from autotune.ir.nodes import Program
from autotune.ir.tree import loops_of, with_replaced
from autotune.transformations.bands import part_of, require_unused, serial_loop
from autotune.transformations.base import LoopName, Transformation, require
from autotune.transformations.made import NewElement, Role

_SIDES = ("before", "at", "after")


@dataclass(frozen=True)
class LoopSplitting(Transformation):
    """Cut a loop where it meets an outer index: `i` gives `i.before`, `i.at` and `i.after`.

    Example on `pivot`: LoopSplitting("i", "k")
    """

    loop: LoopName
    pivot: LoopName

    def apply(self, program: Program) -> Program:
        loop, path = serial_loop(program, self.loop)
        require(
            self.pivot in (outer.name for outer in loops_of(path)),
            f"loop `{self.pivot}` is not around `{loop.name}`",
        )
        require(is_affine(loop.start) and is_affine(loop.stop), "the bounds are not affine")
        pivot, past = Sym(self.pivot), op("add", Sym(self.pivot), 1)
        bounds: list[tuple[Expr, Expr]] = [
            (loop.start, op("min", loop.stop, pivot)),
            (op("max", loop.start, pivot), op("min", loop.stop, past)),
            (op("max", loop.start, past), loop.stop),
        ]
        parts = [part_of(loop, side, *span) for side, span in zip(_SIDES, bounds, strict=True)]
        require_unused(program, [f"{loop.name}.{side}" for side in _SIDES])
        return with_replaced(program, loop, *parts)

    def roles(self, before: Program, after: Program) -> Iterator[NewElement]:
        return (NewElement(f"{self.loop}.{side}", Role.PART, self.loop) for side in _SIDES)
