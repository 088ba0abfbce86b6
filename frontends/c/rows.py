"""Recover the dimensions of a flat array from subscripts such as `i * n + j`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from autotune.ir.expr import ZERO, Const, Expr, Op, Sym, fold, op
from autotune.ir.linear import linear
from autotune.ir.simplify import simplify

# With rows shorter than this, `x[3 * i + 2]` is in row i, and not just before row i + 1.
_LONG_ROW = 8


@dataclass(frozen=True)
class Product:
    """One term of a subscript: an integer factor times some symbols or other expressions."""

    factor: int
    atoms: tuple[Expr, ...] = ()

    def __mul__(self, other: Product) -> Product:
        return Product(
            self.factor * other.factor, tuple(sorted(self.atoms + other.atoms, key=repr))
        )

    def over(self, other: Product) -> Product | None:
        left = Counter(self.atoms)
        left.subtract(other.atoms)
        if self.factor % other.factor or min(left.values(), default=0) < 0:
            return None
        return Product(self.factor // other.factor, tuple(left.elements()))

    def expr(self) -> Expr:
        return simplify(fold("mul", [Const(self.factor), *self.atoms]))


def expanded(expr: Expr) -> list[Product]:
    """Multiply out the brackets of an index expression, and return its terms."""
    form = linear(expr)
    terms = [Product(form.constant)] * bool(form.constant)
    for atom, factor in form.terms.items():
        if isinstance(atom, Op) and atom.op == "mul" and linear(atom).terms == {atom: 1}:
            left, right = map(expanded, atom.args)
            terms += [Product(factor) * a * b for a in left for b in right]
        else:
            terms.append(Product(factor, (atom,)))
    return terms


def strides_of(subscripts: Iterable[Expr], sizes: Mapping[str, int]) -> list[Product]:
    """Return the strides that subscripts use, each a multiple of the next, leaving out 1."""
    values: dict[Product, int] = {}
    for term in (term for subscript in subscripts for term in expanded(subscript)):
        fixed = [atom for atom in term.atoms if isinstance(atom, Sym) and atom.name in sizes]
        if len(fixed) < len(term.atoms):
            stride = Product(abs(term.factor), tuple(fixed))
            values[stride] = stride.factor * math.prod(sizes[atom.name] for atom in fixed)
    chain: list[Product] = []
    for stride in sorted(values, key=lambda s: (-len(s.atoms), -s.factor, repr(s))):
        if stride != Product(1) and values[stride] > 0 and (not chain or chain[-1].over(stride)):
            chain.append(stride)
    return chain


def row_shape(strides: Sequence[Product]) -> tuple[Expr, ...]:
    steps = (
        stride.over(inner)
        for stride, inner in zip(strides, [*strides[1:], Product(1)], strict=False)
    )
    return tuple(step.expr() for step in steps if step)


def split(subscript: Expr, strides: Sequence[Product]) -> list[Expr]:
    """Split a flat subscript into one for each axis. The caller must prove them in range."""
    levels = [*strides, Product(1)]
    parts: list[Expr] = [ZERO] * len(levels)
    for term in expanded(subscript):
        for axis, stride in enumerate(levels):
            if share := term.over(stride):
                parts[axis] = op("add", parts[axis], share.expr())
                break
            if not term.atoms and not stride.atoms:
                nearest = stride.factor // 2 * (stride.factor >= _LONG_ROW)
                rows = (term.factor + nearest) // stride.factor
                parts[axis] = op("add", parts[axis], rows)
                term = Product(term.factor - rows * stride.factor)
    return [simplify(part) for part in parts]
