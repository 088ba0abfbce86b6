from __future__ import annotations

from dataclasses import dataclass

from autotune.ir.expr import Sym
from autotune.ir.nodes import Program
from autotune.transformations.bands import perfect_band, reorder
from autotune.transformations.base import LoopName, Transformation


@dataclass(frozen=True)
class LoopInterchange(Transformation):
    """Put directly nested loops in the given order, outermost first.

    Example on `scale`: LoopInterchange(("j", "i"))
    """

    order: tuple[LoopName, ...]

    def apply(self, program: Program) -> Program:
        band = perfect_band(program, self.order)
        moved = [(new, old) for new, old in zip(self.order, band.names, strict=True) if new != old]
        if not moved:
            return program
        what = "loop `{}` cannot go outside `{}`".format(*moved[0])
        return reorder(program, band, {name: Sym(name) for name in self.order}, what)
