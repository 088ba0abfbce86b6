from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from autotune.ir.expr import op
from autotune.ir.linear import is_affine
from autotune.ir.nodes import Loop, Program
from autotune.ir.tree import find_all, with_replaced
from autotune.transformations.bands import part_of, require_unused, serial_loop
from autotune.transformations.base import LoopName, Transformation, require, require_between
from autotune.transformations.made import NewElement


@dataclass(frozen=True)
class LoopPeeling(Transformation):
    """Peel off a loop's first or `last` `count` iterations: `i` gives `i.peel` and `i.rest`.

    Example on `row_sums`: LoopPeeling("i.2", 2)
    """

    loop: LoopName
    count: int
    last: bool = False

    def apply(self, program: Program) -> Program:
        loop, _ = serial_loop(program, self.loop)
        require_between(self.count, 1, 2**31 - 1, "the count")
        require(is_affine(loop.start) and is_affine(loop.stop), "its bounds are not affine")
        # The iterations keep their order, so there is nothing to prove.
        if self.last:
            cut = op("max", loop.start, op("sub", loop.stop, self.count))
        else:
            cut = op("min", loop.stop, op("add", loop.start, self.count))
        first, second = ("rest", "peel") if self.last else ("peel", "rest")
        parts = part_of(loop, first, loop.start, cut), part_of(loop, second, cut, loop.stop)
        require_unused(program, [each.name for each in find_all(parts, Loop)])
        return with_replaced(program, loop, *parts)

    def roles(self, before: Program, after: Program) -> Iterator[NewElement]:
        yield NewElement(f"{self.loop}.peel", "peeled", self.loop)
        yield NewElement(f"{self.loop}.rest", "rest", self.loop)
