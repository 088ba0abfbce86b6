"""Recognise a contraction by its reuse, whatever its spelling and operator."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from autotune.ir.expr import Load, can_fail, loads, symbols
from autotune.ir.kernels import is_index_guard
from autotune.ir.linear import coefficient, is_affine
from autotune.ir.nodes import Assign, If, Loop


@dataclass(frozen=True)
class Contraction:
    """An update whose result has `rows` and contiguous `columns`, each reusing an operand.

    `depth` is the longest loop that it sums over. The `batch` loops index the result too.
    """

    update: Assign
    batch: tuple[str, ...]
    rows: str
    columns: str
    depth: str
    other_sums: tuple[str, ...]

    @property
    def operands(self) -> list[Load]:
        return [load for load in dict.fromkeys(loads(self.update.value)) if load.args]

    @property
    def order(self) -> tuple[str, ...]:
        return (*self.batch, self.rows, self.columns, self.depth, *self.other_sums)


def is_shifted(name: str, sums: Collection[str], update: Assign) -> bool:
    """Whether one subscript has both that loop and a loop of the sum, as a convolution's does."""
    used = (symbols(subscript) for load in loads(update.value) for subscript in load.args)
    return any(name in names and not names.isdisjoint(sums) for names in used)


def find_contraction(band: Sequence[Loop], trips: Callable[[str], int]) -> Contraction | None:
    body = band[-1].body
    if len(body) == 1 and isinstance(body[0], If) and is_index_guard(body[0]):
        body = body[0].body
    update = body[0] if len(body) == 1 else None
    if not isinstance(update, Assign) or not update.combine or can_fail(update.value):
        return None
    target = update.target
    if not target.args or not all(map(is_affine, target.args)):
        return None
    kept = [loop.name for loop in band if loop.name in symbols(target)]
    sums = sorted((loop.name for loop in band if loop.name not in kept), key=trips, reverse=True)
    columns = next((name for name in kept[::-1] if coefficient(target.args[-1], name) == 1), None)
    operands = [symbols(load) for load in loads(update.value)]

    def reused_across(name: str, other: str) -> bool:
        return any(other in used and name not in used for used in operands)

    if not sums or columns is None:
        return None
    candidates = [n for n in kept[::-1] if reused_across(n, columns) and reused_across(columns, n)]
    if not candidates:
        return None
    # Along a sliding window, neighbouring rows share what they read.
    sliding = [n for n in candidates[:1] if is_shifted(n, sums, update) and trips(n) >= 4]
    rows = max(sliding or candidates, key=trips)
    batch = tuple(name for name in kept if name not in (rows, columns))
    return Contraction(update, batch, rows, columns, sums[0], tuple(sums[1:]))
