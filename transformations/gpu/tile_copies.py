"""How a tile lies in shared memory, and the loops with which a block fills it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from autotune.ir.alignment import misalignment
from autotune.ir.dtypes import itemsize
from autotune.ir.expr import ZERO, Const, Expr, Load, Sym, all_of, const, op
from autotune.ir.kernels import block_shape
from autotune.ir.limits import BANK_BYTES
from autotune.ir.linear import Linear, Ranges, linear
from autotune.ir.nodes import (
    Assign,
    Body,
    Container,
    If,
    Launch,
    Loop,
    Mode,
    Program,
    Statement,
    Storage,
)
from autotune.ir.simplify import simplify
from autotune.ir.tree import guarded
from autotune.transformations.base import require

T = TypeVar("T")


@dataclass(frozen=True)
class Tile:
    """A box of `source`, fetched `vector` neighbours at a time. It may slide along axis 0 with a loop."""

    name: str
    program: Program
    source: Container
    origin: tuple[Linear, ...]
    extents: tuple[int, ...]
    vector: int
    slides_with: Loop | None

    def within(self, subscripts: Sequence[Expr]) -> list[Expr]:
        """The offsets of an element. The planes of a sliding tile form a ring."""
        offsets = [
            (linear(e) - first).expr() for e, first in zip(subscripts, self.origin, strict=True)
        ]
        if self.slides_with:
            offsets[0] = simplify(op("mod", subscripts[0], self.extents[0]))
        return offsets

    def place(self, offsets: Sequence[Expr]) -> list[Expr]:
        return [(first + linear(e)).expr() for first, e in zip(self.origin, offsets, strict=True)]


class Layout(ABC):
    """A tile is copied in slots of one vector each, which the block's threads take in order."""

    def __init__(self, tile: Tile, shape: Sequence[int], slots: Sequence[int]) -> None:
        self.tile, self.slots = tile, list(slots)
        self.container = Container(
            tile.name, tile.source.dtype, tuple(map(Const, shape)), Storage.SHARED
        )

    @abstractmethod
    def cell(self, subscripts: Sequence[Expr]) -> Load:
        """Where an element of the source is kept."""

    @abstractmethod
    def slot(self, digits: Sequence[Expr], lane: Expr) -> tuple[list[Expr], Load, list[Expr]]:
        """The source's subscripts for one lane of a slot, its cell, and the tests that it is in use."""


class PlainLayout(Layout):
    def __init__(self, tile: Tile, padding: int, transposed: bool) -> None:
        require(not tile.slides_with, "a sliding tile must be swizzled")
        self._transposed = transposed
        *rows, columns = self._stored(tile.extents)
        slots = *tile.extents[:-1], tile.extents[-1] // tile.vector
        super().__init__(tile, (*rows, columns + padding), slots)

    def _stored(self, axes: Sequence[T]) -> list[T]:
        return [*axes[:-2], *axes[-2:][::-1]] if self._transposed else list(axes)

    def cell(self, subscripts: Sequence[Expr]) -> Load:
        return self.container.at(*self._stored(self.tile.within(subscripts)))

    def slot(self, digits: Sequence[Expr], lane: Expr) -> tuple[list[Expr], Load, list[Expr]]:
        offsets = [*digits[:-1], simplify(op("add", op("mul", self.tile.vector, digits[-1]), lane))]
        return self.tile.place(offsets), self.container.at(*self._stored(offsets)), []


class SwizzledLayout(Layout):
    """The lanes of the vectors lie apart, each in a tile of its own, in the order of the slots.

    So threads that store whole vectors, or that read runs along a row, meet consecutive words. If
    they read down `axis`, `step` rows apart, such rows are put side by side at an odd pitch.
    Each row is shifted to the right until its vectors are aligned in the source.
    """

    def __init__(self, tile: Tile, axis: int, step: int) -> None:
        self.tile, (*rows, columns) = tile, tile.extents
        any_row = [Sym(f"?{n}") for n in range(len(rows) + 1)]
        self._vectors = pitch = columns // tile.vector + (self._shift(any_row) != ZERO)
        self._down = (axis, step) if axis < len(rows) else None
        if self._down:
            require(not tile.slides_with, "threads read down a sliding tile")
            word = max(BANK_BYTES // itemsize(tile.source.dtype), 1)
            pitch += (word - pitch) % (2 * word)
            rows = [*rows[:axis], *rows[axis + 1 :], step, math.ceil(rows[axis] / step)]
        super().__init__(tile, (tile.vector, *rows, pitch), (*rows, pitch))

    def _shift(self, subscripts: Sequence[Expr]) -> Expr:
        start = self.tile.source.at(*subscripts[:-1], self.tile.origin[-1].expr())
        return misalignment(self.tile.program, start, self.tile.vector)

    def cell(self, subscripts: Sequence[Expr]) -> Load:
        *rows, column = self.tile.within(subscripts)
        if self._down:
            row = rows.pop(self._down[0])
            rows += [op(name, row, self._down[1]) for name in ("mod", "floordiv")]
        column = op("add", column, self._shift(subscripts))
        lane, vector = (op(name, column, self.tile.vector) for name in ("mod", "floordiv"))
        return self.container.at(*map(simplify, (lane, *rows, vector)))

    def slot(self, digits: Sequence[Expr], lane: Expr) -> tuple[list[Expr], Load, list[Expr]]:
        *rows, vector = digits
        if self._down:
            axis, step = self._down
            row = simplify(op("add", op("mul", step, rows.pop()), rows.pop()))
            rows.insert(axis, row)
        tests: list[Expr] = [op("lt", e, n) for e, n in zip(rows, self.tile.extents, strict=False)]
        place = self.tile.place([*rows, op("add", op("mul", self.tile.vector, vector), lane)])
        place[-1] = simplify(op("sub", place[-1], self._shift(place)))
        first = self.tile.within(place)[:1] if self.tile.slides_with else []
        cell = self.container.at(lane, *first, *digits[len(first) :])
        return place, cell, [*tests, op("lt", vector, self._vectors)]


def copy_loops(layout: Layout, launch: Launch) -> tuple[Container, Body]:
    """Two loops: one fetches the tile into registers, the other stores them. Also the registers."""
    tile, source = layout.tile, layout.tile.source
    plane = [Sym(f"{tile.name}.plane")] * bool(tile.slides_with)
    slots = layout.slots[len(plane) :]
    threads, vectors = math.prod(block_shape(launch)), math.prod(slots)
    rounds = math.ceil(vectors / threads)
    require(
        rounds * tile.vector * min(itemsize(source.dtype), 4) <= 256,
        "the tile is too large for a block of this size",
    )
    held = Container(f"{tile.name}.held", source.dtype, (Const(rounds), Const(tile.vector)))
    (rows,) = (region for region in launch.regions if region.array == source.name)
    limits = [(rows.start, rows.stop), *((ZERO, size) for size in source.shape[1:])]
    phases: list[Statement] = []
    for phase in ("fetch", "store"):
        turn, thread, lane = (Sym(f"{tile.name}.{phase}{n}") for n in range(3))
        number = op("add", op("mul", threads, turn), thread)
        ranges = {turn.name: (0, rounds - 1), thread.name: (0, threads - 1)}
        place, cell, tests = layout.slot([*plane, *_unflattened(number, slots, ranges)], lane)
        step: Statement = Assign(cell, register := held.at(turn, lane))
        if phase == "fetch":
            # Guarded by the data's bounds, not the map's: padding threads help to fill the tile.
            inside = [
                t
                for e, (a, b) in zip(place, limits, strict=True)
                for t in (op("le", a, e), op("lt", e, b))
            ]
            zero = Assign(register, const(0, source.dtype))
            step = If(all_of(inside), (Assign(register, source.at(*place)),), (zero,))
        lanes = Loop(lane.name, ZERO, Const(tile.vector), (step,), (), Mode.UNROLLED, tile.vector)
        body = guarded([simplify(t, ranges) for t in (op("lt", number, vectors), *tests)], (lanes,))
        team = Loop(thread.name, ZERO, Const(threads), body, (), Mode.GPU_TEAM, threads)
        phases.append(Loop(turn.name, ZERO, Const(rounds), (team,), (), Mode.UNROLLED, rounds))
    if loop := tile.slides_with:
        depth = tile.extents[0]
        first = op("select", op("eq", Sym(loop.name), loop.start), 0, depth - 1)
        return held, (Loop(plane[0].name, first, Const(depth), tuple(phases)),)
    return held, tuple(phases)


def _unflattened(number: Expr, extents: Sequence[int], ranges: Ranges) -> list[Expr]:
    offsets: list[Expr] = []
    for size in reversed(extents[1:]):
        offsets.append(simplify(op("mod", number, size), ranges))
        number = op("floordiv", number, size)
    return [simplify(number, ranges), *reversed(offsets)]
