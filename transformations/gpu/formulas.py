"""What a sequence of loop nests computes, as one formula for an element of each array that they write."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from autotune.ir.dependences import accesses
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import (
    ONE,
    ZERO,
    Const,
    Expr,
    Load,
    Sym,
    can_fail,
    op,
    rewrite,
    size_of,
    symbols,
)
from autotune.ir.linear import is_affine, linear
from autotune.ir.nodes import Assign, Axis, Loop, Program
from autotune.ir.operators import identity
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import size_ranges
from autotune.transformations.bands import longest_band
from autotune.transformations.base import require

# For each axis of an array, the first subscript and how many there are.
Box = tuple[tuple[Expr, Expr], ...]
_MOST_NODES = 400


@dataclass(frozen=True)
class Reduction:
    """`term` combined over its `axes`. A formula refers to it by a load, with a value for each parameter."""

    combine: str
    parameters: tuple[str, ...]
    axes: tuple[Axis, ...]
    term: Expr


def coordinates(rank: int) -> list[Sym]:
    return [Sym(f"?{axis}") for axis in range(rank)]


class Formulas:
    """`elements` is in terms of `coordinates`, and of what the arrays held before the first nest."""

    def __init__(self, program: Program, nests: Sequence[Loop]) -> None:
        self._program, self._ranges = program, size_ranges(program)
        self.boxes: dict[str, Box] = {}
        self.elements: dict[str, Expr] = {}
        self.reductions: dict[str, Reduction] = {}
        for nest in nests:
            self._add(nest)

    def term(self, reference: Load, indices: Sequence[Expr] = ()) -> Expr:
        """The term of the reduction that a load refers to, at its own axes or at these `indices`."""
        reduction = self.reductions[reference.array]
        values = dict(zip(reduction.parameters, reference.args, strict=True))
        values |= {axis.name: index for axis, index in zip(reduction.axes, indices, strict=False)}
        return simplify(substitute(reduction.term, values))

    def _add(self, nest: Loop) -> None:
        band, problem = longest_band(nest), f"loop `{nest.name}` cannot go to the tensor cores"
        names = {loop.name for loop in band}
        bounds = [e for loop in band for e in (loop.start, loop.stop)]
        require(
            all(is_affine(e) and not symbols(e) & names for e in bounds),
            f"{problem}: it is not a box",
        )
        extents = {
            s.name: simplify(op("max", op("sub", s.stop, s.start), 0), self._ranges) for s in band
        }
        starts = {loop.name: op("add", loop.start, Sym(loop.name)) for loop in band}
        scalars: dict[Expr, Expr] = {}

        def inlined(expr: Expr) -> Expr:
            def read(e: Expr) -> Expr:
                return scalars.get(e) or (
                    self._read(e, extents, problem) if isinstance(e, Load) else e
                )

            return simplify(rewrite(simplify(substitute(expr, starts)), read))

        private = {c.name for loop in band for c in loop.locals if not c.shape}
        stores = [
            s
            for s in band[-1].body
            if isinstance(s, Assign) and not any(map(can_fail, (s.target, s.value)))
        ]
        require(
            len(stores) == len(band[-1].body),
            f"{problem}: it holds more than assignments that cannot fail",
        )
        # Each statement is taken as a nest of its own, which reads what was there before that.
        for target in (store.target for store in stores if store.target.array not in private):
            uses = [a.load for a in accesses(band[-1].body) if a.load.array == target.array]
            is_own = set(uses) == {target} and (names <= symbols(target) or len(uses) == 1)
            require(is_own, f"{problem}: its iterations depend on each other")
        for store in stores:
            target, value = store.target, inlined(store.value)
            require(size_of(value) <= _MOST_NODES, f"{problem}: its formula is too long")
            if target.array in private:
                require(
                    target in scalars or not store.combine,
                    f"{problem}: it updates what it has not set",
                )
                scalars[target] = (
                    op(store.combine, scalars[target], value) if store.combine else value
                )
            else:
                subscripts = tuple(simplify(substitute(e, starts)) for e in target.args)
                self._store(
                    Load(target.array, subscripts, target.dtype),
                    store.combine,
                    value,
                    extents,
                    problem,
                )

    def _box(self, load: Load, extents: dict[str, Expr]) -> tuple[Box, dict[str, Expr]] | None:
        """If each index of the nest runs along an axis of its own: the box, and the indices by coordinate."""
        box, indices = [], dict[str, Expr]()
        for subscript, coordinate in zip(load.args, coordinates(len(load.args)), strict=True):
            name = next(iter(symbols(subscript) & extents.keys()), "")
            first = (linear(subscript) - linear(Sym(name))).expr() if name else subscript
            if not is_affine(first) or symbols(first) & extents.keys() or name in indices:
                return None
            box.append((first, extents.get(name, ONE)))
            indices |= {name: simplify(op("sub", coordinate, first))} if name else {}
        return tuple(box), indices

    def _read(self, load: Load, extents: dict[str, Expr], problem: str) -> Expr:
        if load.array not in self.elements:
            return load
        shape = self._program.containers[load.array].shape
        whole, own = (
            tuple((ZERO, simplify(size, self._ranges)) for size in shape),
            self._box(load, extents),
        )
        require(
            self.boxes[load.array] in (whole, own and own[0]),
            f"{problem}: it reads more of `{load.array}` than was stored",
        )
        places = {c.name: e for c, e in zip(coordinates(len(shape)), load.args, strict=True)}
        return substitute(self.elements[load.array], places)

    def _store(
        self, cell: Load, combine: str | None, value: Expr, extents: dict[str, Expr], problem: str
    ) -> None:
        found = self._box(cell, extents)
        if not found or self.boxes.setdefault(cell.array, found[0]) != found[0]:
            raise IllegalScheduleError(f"{problem}: it does not store one box of `{cell.array}`")
        indices = found[1]
        summed = [name for name in extents if name not in indices]
        require(combine or not summed, f"{problem}: it stores one element again and again")
        if summed and combine:
            label = f"?sum{len(self.reductions)}"
            axes = tuple(Axis(f"{label}.{n}", extents[name]) for n, name in enumerate(summed))
            term = substitute(
                value, {name: Sym(axis.name) for name, axis in zip(summed, axes, strict=True)}
            )
            self.reductions[label] = Reduction(combine, tuple(indices), axes, term)
            value = Load(label, tuple(map(Sym, indices)), cell.dtype)
        if combine:
            before = self._read(cell, extents, problem)
            is_neutral = isinstance(before, Const) and before.value == identity(combine, cell.dtype)
            value = value if is_neutral and summed else op(combine, before, value)
        self.elements[cell.array] = simplify(substitute(value, indices))
