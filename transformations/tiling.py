from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from autotune.ir.expr import Expr, Sym, op
from autotune.ir.linear import Linear, linear
from autotune.ir.nodes import Program
from autotune.transformations.bands import perfect_band, reorder
from autotune.transformations.base import LoopName, Transformation, require, require_between
from autotune.transformations.made import NewElement, Role


@dataclass(frozen=True)
class LoopTiling(Transformation):
    """Cut directly nested loops into tiles: `i` gives `i.o` over the tiles and `i.i` within one.

    Example on `scale`: LoopTiling(("i", "j"), (8, 16))
    """

    loops: tuple[LoopName, ...]
    sizes: tuple[int, ...]

    def apply(self, program: Program) -> Program:
        require(len(self.sizes) == len(self.loops), "each loop needs one tile size")
        band = perfect_band(program, self.loops)
        sizes: dict[str, int] = dict(zip(self.loops, self.sizes, strict=True))
        tiles: dict[str, Expr] = {}
        points: dict[str, Expr] = {}
        old: dict[str, Expr] = {}
        limits: list[Linear] = []
        for name in band.names:
            size, within = sizes[name], linear(Sym(f"{name}.i"))
            require_between(size, 1, 2**20, "a tile size")
            tiles[f"{name}.o"] = op("floordiv", Sym(name), size)
            points[f"{name}.i"] = Sym(name)
            old[name] = (linear(Sym(f"{name}.o")) * size + within).expr()
            limits += [within, within * -1 + size - 1]
        what = f"loops {', '.join(f'`{name}`' for name in band.names)} cannot be tiled together"
        return reorder(program, band, tiles | points, what, old, limits)

    def roles(self, before: Program, after: Program) -> Iterator[NewElement]:
        for loop in self.loops:
            yield NewElement(f"{loop}.o", Role.OUTER, loop)
            yield NewElement(f"{loop}.i", Role.INNER, loop)
