"""Contractions on the CPU whose register tiles read their rows in place.

That suits a convolution, whose neighbouring terms share their cache lines, and a product that is
small or thin, for which packing both operands costs more than it saves.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from autotune.ir.dtypes import itemsize
from autotune.ir.expr import Const, Op, operands_of, symbols
from autotune.ir.limits import CpuLimits
from autotune.ir.linear import coefficient
from autotune.search_spaces.contractions import Contraction, is_shifted
from autotune.search_spaces.cpu.register_tiles import fuse_fill
from autotune.search_spaces.cpu.threads import is_worth_threads
from autotune.search_spaces.draft import Draft, up_to
from autotune.transformations import (
    LocalAccumulation,
    LoopInterchange,
    LoopTiling,
    LoopUnrolling,
    Multithreading,
    Packing,
    TilePadding,
    Vectorization,
)

# Up to so many columns, packing the rows would serve too few tiles.
_FEW_COLUMNS = 128
# Columns whose rows are no longer than this are read in place too.
_SHORT_ROW_BYTES = 256
# So many terms of a tile stay in L1 for the next, where their lines are scattered.
_SCATTERED_TERMS = 144


def _is_contiguous(nest: Contraction, name: str, having: str) -> bool:
    """Whether a loop steps through neighbouring elements of every operand that `having` indexes."""
    return all(
        coefficient(last, name) == 1 and not any(name in symbols(e) for e in others)
        for *others, last in (load.args for load in nest.operands if having in symbols(load))
    )


def _slides(nest: Contraction) -> bool:
    sums = {nest.depth, *nest.other_sums}
    return any(is_shifted(name, sums, nest.update) for name in (nest.rows, nest.columns))


def _should_turn(draft: Draft, nest: Contraction) -> bool:
    """As for a linear layer on a small batch: its weights then need no transposing."""
    rows, columns = draft.trips(nest.rows), draft.trips(nest.columns)
    is_thin = 8 <= rows <= min(2 * _FEW_COLUMNS, columns // 2) and draft.trips(nest.depth) >= 128
    return is_thin and not _slides(nest) and _is_contiguous(nest, nest.depth, nest.columns)


def _turned(nest: Contraction) -> Contraction:
    return replace(nest, rows=nest.columns, columns=nest.rows)


def suits_direct_tiles(draft: Draft, nest: Contraction) -> bool:
    """Whether they are the default. Arithmetic on the rows would be repeated for each tile."""
    if _slides(nest):
        return True
    turns = _should_turn(draft, nest)
    nest = _turned(nest) if turns else nest
    factors = operands_of("mul", nest.update.value)
    is_plain = not any(isinstance(f, Op) and nest.rows in symbols(f) for f in factors)
    bounds = (draft.loop(name) for name in (nest.rows, nest.columns))
    is_box = all(symbols(s.start).union(symbols(s.stop)).isdisjoint(nest.order) for s in bounds)
    rows, columns = draft.trips(nest.rows), draft.trips(nest.columns)
    is_narrow = columns <= _FEW_COLUMNS and columns % 8 == 0
    # So few rows stay in L2 as they lie, while the panels of columns pass by.
    is_flat = 16 < rows <= _FEW_COLUMNS < columns and _is_contiguous(nest, nest.depth, nest.rows)
    return is_plain and is_box and (turns or is_narrow or is_flat)


def _tile_shape(draft: Draft, nest: Contraction, cpu: CpuLimits, lanes: int) -> tuple[int, int]:
    """Its vectors across, and its rows."""
    needed, row_count = math.ceil(draft.trips(nest.columns) / lanes), draft.trips(nest.rows)

    def heights(vectors: int) -> list[int]:
        """The accumulators, one row of an operand and two broadcasts must stay in registers."""
        return up_to(range(2, min((cpu.vector_registers - 2) // vectors, 15)), row_count)

    def cycles(vectors: int, height: int) -> float:
        """For one term of all tiles. Two units multiply, nearly two load, and a sum takes five cycles."""
        across, down = (
            [(whole // size, size), (1, whole % size)]
            for whole, size in ((needed, vectors), (row_count, height))
        )
        tiles = ((a * b, v, h) for a, v in across for b, h in down if v * h)
        return sum(count * max(v * h / 2, (1.5 * v + h) / 1.7, 5) for count, v, h in tiles)

    widths = up_to((1, 2, 3, 4), needed)
    best = min(widths, key=lambda v: min(cycles(v, h) for h in heights(v)))
    vectors = draft.choose("direct vectors", widths, best, of=nest.columns)
    tallest = min(heights(vectors)[::-1], key=lambda h: cycles(vectors, h))
    return vectors, draft.choose(f"direct rows@{vectors}", heights(vectors), tallest, of=nest.rows)


def _depth_block(draft: Draft, nest: Contraction, sums: Sequence[str]) -> int:
    """How much of the outermost sum a tile takes before the next tile has its turn."""
    length, inner = draft.trips(sums[0]), math.prod(map(draft.trips, sums[1:]))
    is_scattered = _slides(nest) or not _is_contiguous(nest, nest.depth, nest.rows)
    wanted = (
        _SCATTERED_TERMS // inner
        if is_scattered and length * inner > 2 * _SCATTERED_TERMS
        else length
    )
    options = sorted({length, *(n for n in (4, 8, 16, 32, 64, 128, 256, 512, 1024) if n < length)})
    return draft.choose("direct depth", options, wanted, of=sums[0])


def direct_tiles(draft: Draft, nest: Contraction, cpu: CpuLimits, may_thread: bool) -> None:
    top, size = draft.outermost_of(nest.order), itemsize(nest.update.target.dtype)
    if not _slides(nest) and draft.wants(
        "turn tiles", _should_turn(draft, nest), cautious=True, of=top
    ):
        nest = _turned(nest)
    i, j, lanes = nest.rows, nest.columns, cpu.vector_bytes // size
    threaded = may_thread and draft.wants(
        "tiles:threads", is_worth_threads(draft.work(top), cpu), of=i
    )
    vectors, height = _tile_shape(draft, nest, cpu, lanes)
    is_ragged = draft.trips(j) % lanes
    is_near = _slides(nest) or draft.trips(j) * size <= _SHORT_ROW_BYTES
    packs = not _is_contiguous(nest, j, j) or draft.wants("pack panel", not is_near, of=j)
    sums = [s.name for s in draft.band(top) if s.name in (nest.depth, *nest.other_sums)]
    is_even = all(isinstance(draft.loop(name).stop, Const) for name in nest.other_sums)
    # A short loop whose length varies would be a poor innermost one.
    if sums[-1] != nest.depth and draft.wants("depth innermost", not is_even, of=nest.depth):
        sums.sort(key=lambda name: name == nest.depth)
    depth = _depth_block(draft, nest, sums) if sums[0] == nest.depth else draft.trips(sums[0])
    if depth < draft.trips(sums[0]):
        order, sizes = (j, sums[0], i), (vectors * lanes, depth, height)
        tile = draft.add(
            LoopInterchange((*nest.batch, *order, *sums[1:])), LoopTiling(order, sizes)
        )
        panel, sums[0] = tile.outer(sums[0]), tile.inner(sums[0])
    else:
        tile = draft.add(
            LoopInterchange((*nest.batch, j, i, *sums)),
            LoopTiling((j, i), (vectors * lanes, height)),
        )
        panel = tile.outer(j)
    rows, columns = tile.inner(i), tile.inner(j)
    draft.add(
        LoopInterchange((*sums, rows, columns)),
        Vectorization(columns, 1 << (vectors * lanes - 1).bit_length()),
        LoopUnrolling(rows, height),
        LocalAccumulation(sums[0]),
    )
    # Left to itself, the compiler unrolls a window's few taps and then runs out of registers.
    draft.attempt(LoopUnrolling(sums[-1], draft.choose("unroll", (1, 2, 4), 1, of=sums[-1])))
    if packs:
        draft.add(Packing(panel, rows))
        if is_ragged:
            draft.attempt(TilePadding(columns))
    outer = (*nest.batch, tile.outer(j), tile.outer(i))
    fuse_fill(draft, outer[0], nest, of=i)
    if threaded:
        counts = {name: draft.trips(name) for name in outer}
        even = [name for name, n in counts.items() if n % cpu.cores == 0 or n >= 4 * cpu.cores]
        default = (even or [max(outer, key=draft.trips)])[0]
        (loop,) = draft.choose_loops("tiles:thread loop", [(n,) for n in outer], (default,), of=i)
        draft.attempt(Multithreading(loop))
