from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from autotune.ir.dependences import accesses
from autotune.ir.expr import Expr, Load, Op, Sym, symbols
from autotune.ir.kernels import mapped
from autotune.ir.linear import SIZE_LIMIT, Interval, Linear, coefficient, is_affine, linear
from autotune.ir.nodes import (
    Barrier,
    Body,
    Container,
    Launch,
    Loop,
    Mode,
    Program,
    Statement,
)
from autotune.ir.tree import (
    Path,
    exact_ranges,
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
from autotune.transformations.gpu.tile_copies import PlainLayout, SwizzledLayout, Tile, copy_loops

# The corner of a tile: for each axis, the part of the subscript that the whole block shares.
Corner: TypeAlias = tuple[Expr, ...]


def is_staging_copy(statement: Statement) -> bool:
    return bool(mapped(walk([statement]), Mode.GPU_TEAM))


@dataclass(frozen=True)
class SharedMemoryStaging(Transformation):
    """At the top of `loop`, let the block copy the tiles of `array` that it reads to shared memory.

    Each thread fetches `vector` neighbours at a time. Rows get `padding` against bank conflicts,
    and `transposed` swaps the tile's last two axes. A `swizzled` tile has no conflicts for threads
    that take runs of `vector`, along whichever axis, and its fetches are aligned in rows of any
    length. A `sliding` one keeps the planes that the next iteration needs, and fetches only one.

    Example on `smooth`: GpuOffload("i"), SharedMemoryStaging("i.t", "x")
    """

    loop: LoopName
    array: ArrayName
    vector: int = 1
    padding: int = 0
    transposed: bool = False
    swizzled: bool = False
    sliding: bool = False

    def apply(self, program: Program) -> Program:
        require_between(self.vector, 1, 16, "the vector length")
        require_between(self.padding, 0, 32, "the padding")
        loop, path = locate(program, self.loop)
        launch = enclosing_kernel(loop.name, path)
        require(self.array not in written_names(launch.body), f"the kernel writes `{self.array}`")
        around = {s.name for s in mapped((*path, loop), Mode.GPU_THREADS)}
        inside = mapped(walk(loop.body), Mode.GPU_THREADS) if loop.mode is Mode.GPU_BLOCKS else []
        require(
            around | {s.name for s in inside}
            == {s.name for s in mapped(walk(launch.body), Mode.GPU_THREADS)}
            and not mapped(walk(loop.body), Mode.GPU_BLOCKS),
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
            spans = self._spans(members.values())
            origin = tuple(linear(c) + low for c, (low, _) in zip(corner, spans, strict=True))
            tile = Tile(
                f"{loop.name}.tile{len(staged) + sum(c.name.endswith('.held') for c in loop.locals)}",
                program,
                program.containers[self.array],
                origin,
                tuple(high - low + 1 for low, high in spans),
                self.vector,
                self._sliding_loop(loop, origin),
            )
            layout = (
                SwizzledLayout(tile, *_warp_direction(launch, next(iter(members))))
                if self.swizzled
                else PlainLayout(tile, self.padding, self.transposed)
            )
            cells |= {load: layout.cell(load.args) for load in members}
            registers, phases = copy_loops(layout, launch)
            tiles.append(layout.container)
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

    def _sliding_loop(self, loop: Loop, origin: Sequence[Linear]) -> Loop | None:
        if not self.sliding:
            return None
        steps = [coefficient(form.expr(), loop.name) for form in origin]
        require(
            loop.mode is Mode.SERIAL and len(steps) > 2 and steps == [1] + [0] * (len(steps) - 1),
            f"the tile does not advance by one plane with each iteration of `{loop.name}`",
        )
        return loop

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
                # A shift for alignment is small, and the corner would not be aligned with it.
                shifts = [
                    a for a in form.terms if self.swizzled and isinstance(a, Op) and a.op == "mod"
                ]
                fixed = Linear(
                    {
                        a: c
                        for a, c in form.terms.items()
                        if not symbols(a) & varying and a not in shifts
                    }
                )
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


def _warp_direction(launch: Launch, load: Load) -> tuple[int, int]:
    """The axis along which neighbouring threads read, and how far apart."""
    along_x = [Sym(s.name) for s in mapped(walk(launch.body), Mode.GPU_THREADS) if s.axis == "x"]
    steps = [max((abs(linear(e).terms.get(x, 0)) for x in along_x), default=0) for e in load.args]
    return next(
        ((axis, step) for axis, step in reversed(list(enumerate(steps))) if step),
        (len(steps) - 1, 1),
    )
