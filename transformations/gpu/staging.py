from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

from autotune.ir.dependences import accesses
from autotune.ir.expr import ZERO, Const, Expr, Load, Sym, all_of, const, op, symbols
from autotune.ir.kernels import block_shape, mapped
from autotune.ir.linear import SIZE_LIMIT, Interval, Linear, is_affine, linear
from autotune.ir.nodes import (
    Assign,
    Barrier,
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
from autotune.ir.tree import (
    Path,
    exact_ranges,
    guarded,
    locate,
    loops_of,
    ranges_at,
    replace_loads,
    size_ranges,
    splice,
    walk,
    with_replaced,
    written_names,
)
from autotune.transformations.base import (
    ArrayName,
    LoopName,
    Transformation,
    require,
    require_between,
)
from autotune.transformations.gpu.mapping import enclosing_kernel

T = TypeVar("T")
# The corner of a tile: for each axis, the part of the subscript that the whole block shares.
Corner: TypeAlias = tuple[Expr, ...]


def is_staging_copy(statement: Statement) -> bool:
    return bool(mapped(walk([statement]), Mode.GPU_TEAM))


@dataclass(frozen=True)
class SharedMemoryStaging(Transformation):
    """At the top of `loop`, let the block copy the tiles of `array` that it reads to shared memory.

    Each thread fetches `vector` neighbours at a time. Rows get `padding` against bank conflicts,
    and `transposed` swaps the tile's last two axes.

    Example on `smooth`: GpuOffload("i"), SharedMemoryStaging("i.t", "x")
    """

    loop: LoopName
    array: ArrayName
    vector: int = 1
    padding: int = 0
    transposed: bool = False

    def apply(self, program: Program) -> Program:
        require_between(self.vector, 1, 16, "the vector length")
        require_between(self.padding, 0, 32, "the padding")
        loop, path = locate(program, self.loop)
        launch = enclosing_kernel(loop.name, path)
        require(self.array not in written_names(launch.body), f"the kernel writes `{self.array}`")
        around = {s.name for s in mapped((*path, loop), Mode.GPU_THREADS)}
        require(
            around == {s.name for s in mapped(walk(launch.body), Mode.GPU_THREADS)},
            f"loop `{loop.name}` is not inside all of the kernel's maps",
        )
        copies = tuple(s for s in loop.body if is_staging_copy(s))
        work = tuple(s for s in loop.body if not is_staging_copy(s))
        groups = self._groups(program, work, (*path, loop), around)
        require(groups, f"loop `{loop.name}` reads no affine tile of `{self.array}`")
        tiles: list[Container] = []
        staged: list[Container] = []
        cells: dict[Load, Load] = {}
        for corner, members in groups.items():
            name = f"{loop.name}.tile{len(copies) // 2}"
            spans = self._spans(members.values())
            extents = [high - low + 1 for low, high in spans]
            shape = self._stored(extents)
            shape[-1] += self.padding
            dtype = program.containers[self.array].dtype
            tiles.append(Container(name, dtype, tuple(map(Const, shape)), Storage.SHARED))
            for load in members:
                offsets = zip(load.args, corner, spans, strict=True)
                within = [(linear(e) - linear(c) - low).expr() for e, c, (low, _) in offsets]
                cells[load] = tiles[-1].at(*self._stored(within))
            origin = [linear(c) + low for c, (low, _) in zip(corner, spans, strict=True)]
            registers, phases = self._copy(program, launch, tiles[-1], origin, extents)
            staged.append(registers)
            copies += phases
        work = replace_loads(work, lambda load: cells.get(load, load))
        if work[0] != Barrier():
            work = (Barrier(), *work, Barrier())
        new = replace(loop, body=copies + work, locals=(*loop.locals, *staged))
        body = splice(launch.body, loop, [new])
        return with_replaced(
            program, launch, replace(launch, body=body, locals=(*launch.locals, *tiles))
        )

    def _stored(self, axes: Sequence[T]) -> list[T]:
        return [*axes[:-2], *axes[-2:][::-1]] if self.transposed else list(axes)

    def _groups(
        self, program: Program, work: Body, outer: Path, threads: set[str]
    ) -> dict[Corner, dict[Load, list[Interval]]]:
        """The reads by corner, each with the offsets from it that the block's threads reach."""
        groups: dict[Corner, dict[Load, list[Interval]]] = defaultdict(dict)
        for access in accesses(work):
            load = access.load
            if load.array != self.array or not load.args or not all(map(is_affine, load.args)):
                continue
            varying = threads | {loop.name for loop in loops_of(access.path)}
            # A tile keeps its size whatever the arrays', unless an untiled loop runs through it.
            ranges = ranges_at(outer + access.path, size_ranges(program))
            if any(ranges[name][1] >= SIZE_LIMIT // 2**16 for name in varying & symbols(load)):
                ranges = ranges_at(outer + access.path, exact_ranges(program))
            corner, reach = [], []
            for form in map(linear, load.args):
                fixed = Linear({a: c for a, c in form.terms.items() if not symbols(a) & varying})
                corner.append(fixed.expr())
                reach.append((form - fixed).interval(ranges))
            groups[tuple(corner)][load] = reach
        return groups

    def _spans(self, reaches: Iterable[list[Interval]]) -> list[Interval]:
        spans = [
            (min(s[0] for s in axis), max(s[1] for s in axis))
            for axis in zip(*reaches, strict=True)
        ]
        require(math.prod(b - a + 1 for a, b in spans) <= 2**16, "the tile would be too large")
        low, high = spans[-1]
        # Whole vectors, so that aligned rows give aligned fetches.
        return [*spans[:-1], (low - low % self.vector, high + (-high - 1) % self.vector)]

    def _copy(
        self,
        program: Program,
        launch: Launch,
        tile: Container,
        origin: list[Linear],
        extents: list[int],
    ) -> tuple[Container, Body]:
        """Two loops: one fetches the tile into registers, the other stores them."""
        source = program.containers[self.array]
        threads, vectors = math.prod(block_shape(launch)), math.prod(extents) // self.vector
        rounds = math.ceil(vectors / threads)
        require(rounds * self.vector <= 64, "the tile is too large for a block of this size")
        held = Container(f"{tile.name}.held", source.dtype, (Const(rounds), Const(self.vector)))
        (rows,) = (region for region in launch.regions if region.array == self.array)
        limits = [(rows.start, rows.stop), *((ZERO, size) for size in source.shape[1:])]
        phases: list[Statement] = []
        for phase in ("fetch", "store"):
            turn, thread, lane = (Sym(f"{tile.name}.{phase}{n}") for n in range(3))
            number = op("add", op("mul", threads, turn), thread)
            ranges = {turn.name: (0, rounds - 1), thread.name: (0, threads - 1)}
            offsets = _unflattened(number, [*extents[:-1], extents[-1] // self.vector], ranges)
            offsets[-1] = simplify(op("add", op("mul", self.vector, offsets[-1]), lane))
            cell = held.at(turn, lane)
            step: Statement = Assign(tile.at(*self._stored(offsets)), cell)
            if phase == "fetch":
                place = [
                    (first + linear(offset)).expr()
                    for first, offset in zip(origin, offsets, strict=True)
                ]
                # Guarded by the data's bounds, not the map's: padding threads help to fill the tile.
                inside = [
                    t
                    for e, (a, b) in zip(place, limits, strict=True)
                    for t in (op("le", a, e), op("lt", e, b))
                ]
                zero = Assign(cell, const(0, source.dtype))
                step = If(all_of(inside), (Assign(cell, source.at(*place)),), (zero,))
            lanes = Loop(
                lane.name, ZERO, Const(self.vector), (step,), (), Mode.UNROLLED, self.vector
            )
            body = guarded([simplify(op("lt", number, vectors), ranges)], (lanes,))
            team = Loop(thread.name, ZERO, Const(threads), body, (), Mode.GPU_TEAM, threads)
            phases.append(Loop(turn.name, ZERO, Const(rounds), (team,), (), Mode.UNROLLED, rounds))
        return held, tuple(phases)


def _unflattened(number: Expr, extents: list[int], ranges: Mapping[str, Interval]) -> list[Expr]:
    offsets: list[Expr] = []
    for size in reversed(extents[1:]):
        offsets.append(simplify(op("mod", number, size), ranges))
        number = op("floordiv", number, size)
    return [simplify(number, ranges), *reversed(offsets)]
