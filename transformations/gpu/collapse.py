from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from autotune.ir.expr import ZERO, Sym, can_fail, op, symbols
from autotune.ir.linear import is_affine
from autotune.ir.nodes import Loop, Program
from autotune.ir.simplify import evaluate, simplify
from autotune.ir.tree import substitute_in, with_replaced
from autotune.transformations.bands import perfect_band
from autotune.transformations.base import LoopName, Transformation, require
from autotune.transformations.made import NewElement, Role


@dataclass(frozen=True)
class LoopCollapse(Transformation):
    """Run two directly nested loops as the one loop `outer.flat`, in the same order.

    Example on `scale`: LoopCollapse("i", "j")
    """

    outer: LoopName
    inner: LoopName

    def apply(self, program: Program) -> Program:
        band = perfect_band(program, (self.outer, self.inner))
        outer, inner = band.loops
        sizes = dict(program.sizes)
        length = simplify(op("max", op("sub", inner.stop, inner.start), 0))
        require(
            is_affine(length) and symbols(length) <= sizes.keys() and not can_fail(outer.start),
            f"the length of loop `{inner.name}` is not fixed by the sizes",
        )
        # A constant divisor keeps the subscripts within what isl can analyse.
        count = evaluate(length, sizes)
        flat, divisor = Sym(f"{outer.name}.flat"), max(count, 1)
        row = op("add", outer.start, op("floordiv", flat, divisor))
        body = substitute_in(
            inner.body, {inner.name: op("add", inner.start, op("mod", flat, divisor))}
        )
        stop = simplify(op("mul", count, op("sub", outer.stop, outer.start)))
        loop = Loop(flat.name, ZERO, stop, substitute_in(body, {outer.name: row}), inner.locals)
        program = with_replaced(program, band.top, loop)
        return replace(program, assumptions=(*program.assumptions, op("eq", length, count)))

    def roles(self, before: Program, after: Program) -> Iterator[NewElement]:
        yield NewElement(f"{self.outer}.flat", Role.COLLAPSED, self.outer)
