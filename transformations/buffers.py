"""Local buffers that are laid out in the order in which loops walk through them."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from autotune.ir.domains import constraints, substituted
from autotune.ir.expr import Const, Expr, Load, Sym, op
from autotune.ir.linear import Interval
from autotune.ir.nodes import Container, Loop, Mode, Program
from autotune.ir.scanning import Nest, perfect_nest
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import Path, exact_ranges, loops_of, ranges_at
from autotune.transformations.base import require

_MOST_ELEMENTS = 2**22


@dataclass(frozen=True)
class Buffer:
    """One axis for each of some `loops` on the `inner` path, which follows the `outer` one."""

    container: Container
    loops: tuple[Loop, ...]
    spans: tuple[Interval, ...]
    outer: Path
    inner: Path

    @staticmethod
    def over(
        program: Program,
        name: str,
        dtype: str,
        indices: Collection[str],
        outer: Path,
        inner: Path,
        last: str = "",
    ) -> Buffer:
        """The axes follow the loops' order, except that the loop named `last` gets the contiguous one."""
        ranges = ranges_at(outer + inner, exact_ranges(program))
        used = (loop for loop in loops_of(inner) if loop.name in indices)
        loops = tuple(sorted(used, key=lambda loop: loop.name == last))
        spans = tuple(ranges[loop.name] for loop in loops)
        shape = [high - low + 1 for low, high in spans]
        require(math.prod(shape) <= _MOST_ELEMENTS, "the buffer would be too large: tile first")
        container = Container(name, dtype, tuple(map(Const, shape)))
        return Buffer(container, loops, spans, outer, inner)

    @property
    def cell(self) -> Load:
        """The element that belongs to the current iteration of the loops."""
        pairs = zip(self.loops, self.spans, strict=True)
        return self.container.at(*(simplify(op("sub", Sym(s.name), low)) for s, (low, _) in pairs))

    def cell_in(self, stage: str) -> Load:
        return self.container.at(*(self.moved(subscript, stage) for subscript in self.cell.args))

    def renaming(self, stage: str) -> dict[str, Expr]:
        prefix = f"{self.container.name}.{stage}"
        return {loop.name: Sym(f"{prefix}{axis}") for axis, loop in enumerate(self.loops)}

    def moved(self, expr: Expr, stage: str) -> Expr:
        """The expression under the indices of a stage's loops."""
        return simplify(substitute(expr, self.renaming(stage)))

    def _like_originals(self, nest: Nest) -> Nest:
        kept = (Mode.UNROLLED, Mode.VECTOR)
        loops = (
            replace(new, mode=old.mode, width=old.width) if old.mode in kept else new
            for new, old in zip(nest.loops, self.loops, strict=True)
        )
        return replace(nest, loops=tuple(loops))

    def everywhere(self, stage: str) -> Nest:
        """Loops over every element."""
        names = (f"{self.container.name}.{stage}{axis}" for axis in range(len(self.loops)))
        spans = zip(names, self.spans, strict=True)
        loops = tuple(Loop(name, Const(low), Const(high + 1), ()) for name, (low, high) in spans)
        return self._like_originals(Nest(loops, ()))

    def where_used(self, stage: str) -> Nest:
        """Loops over the elements that the inner path reaches."""
        names = [loop.name for loop in self.everywhere(stage).loops]
        dropped = [loop.name for loop in loops_of(self.inner) if loop not in self.loops]
        forms = substituted(constraints(self.inner), self.renaming(stage))
        return self._like_originals(perfect_nest(names, forms, self.outer, dropped))
