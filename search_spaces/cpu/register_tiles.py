"""Contractions on the CPU: cache tiles, packed operands and a register tile."""

from __future__ import annotations

import math

from autotune.ir.dtypes import itemsize
from autotune.ir.limits import CpuLimits
from autotune.search_spaces.contractions import Contraction
from autotune.search_spaces.cpu.threads import is_worth_threads
from autotune.search_spaces.draft import Draft, up_to
from autotune.transformations import (
    FillFusion,
    LocalAccumulation,
    LoopInterchange,
    LoopTiling,
    LoopUnrolling,
    Multithreading,
    Packing,
    TilePadding,
    Vectorization,
)
from autotune.transformations.made import Role

_FEW_ROWS = 16
_PANEL_BYTES = 2 << 20


def fuse_fill(draft: Draft, top: str, nest: Contraction, of: str) -> None:
    """Offer to save the pass over memory that sets the results before the sums."""
    step = FillFusion(top, nest.update.target.array)
    if draft.preview(step) and draft.wants("fuse fill", True, of=of):
        draft.add(step)


def register_tiles(draft: Draft, nest: Contraction, cpu: CpuLimits, may_thread: bool) -> None:
    i, j, k = nest.rows, nest.columns, nest.depth
    size = itemsize(nest.update.target.dtype)
    lanes = cpu.vector_bytes // size
    work = max(draft.work(name) for name in nest.order)
    threaded = may_thread and draft.wants("tiles:threads", is_worth_threads(work, cpu), of=i)
    # Packing pays only if several register tiles reuse the copy. With few rows, read the
    # operand in place.
    streams = not draft.wants("pack", draft.trips(i) > _FEW_ROWS, cautious=True, of=j)
    needed = math.ceil(draft.trips(j) / lanes)
    vectors = draft.choose("vectors", up_to((1, 2, 4), needed), min(2, needed), of=j)
    # The accumulators, one row of an operand and a broadcast must all stay in registers.
    most_rows = (cpu.vector_registers - vectors - 1) // vectors
    heights = [n for n in (2, 3, 4, 5, 6, 8, 12, 14) if n <= most_rows]
    # A tile costs one unit for each row, padding included, and about one more for its loads.
    cheapest = min(heights[:7], key=lambda n: math.ceil(draft.trips(i) / n) * (n + 1))
    height = draft.choose(f"rows@{vectors}", heights, cheapest, of=i)
    width = min(vectors * lanes, 128)
    other_depth = math.prod(map(draft.trips, nest.other_sums)) or 1
    depth = draft.choose(
        "depth",
        up_to((8, 16, 32, 64, 128, 192, 256, 384, 512), draft.trips(k)),
        (16 if streams else min(2048 // size, 512)) // other_depth,
        of=k,
    )
    panel = depth * other_depth * size
    # A row block fills up to a third of L2, but each thread needs many blocks to balance the load.
    rows = min(cpu.l2_bytes // 3 // panel, draft.trips(i) // (16 * cpu.cores if threaded else 1))
    row_tiles = draft.choose(
        "row tiles", (1, 2, 4, 6, 8, 12, 16, 24, 32), max(rows // height, 2), of=i
    )
    # Make column blocks equally wide: a narrow last one would repack all rows for little work.
    columns = max(math.ceil(draft.trips(j) / width), 1)
    count = cpu.cores**threaded if streams else round(columns * width * panel / _PANEL_BYTES)
    even = min(math.ceil(columns / max(count, 1)), 256)
    column_tiles = draft.choose(
        "column tiles", sorted({even, *up_to((2, 4, 8, 16, 32, 64, 128, 256), columns)}), even, of=j
    )
    blocks = draft.add(
        LoopInterchange((*nest.batch, j, k, i, *nest.other_sums)),
        LoopTiling((j, k, i), (width * column_tiles, depth, height * row_tiles)),
    )
    block_rows, block_columns, terms = map(blocks.inner, (i, j, k))
    tile = draft.add(
        LoopInterchange((block_columns, block_rows, *nest.other_sums, terms)),
        LoopTiling((block_columns, block_rows), (width, height)),
    )
    tile_rows, tile_columns = tile.inner(block_rows), tile.inner(block_columns)
    draft.add(
        LoopInterchange((*nest.other_sums, terms, tile_rows, tile_columns)),
        Vectorization(tile_columns, width),
        LoopUnrolling(tile_rows, height),
        LocalAccumulation((*nest.other_sums, terms)[0]),
    )
    packed = None if streams else draft.try_add(Packing(blocks.outer(k), tile_rows))
    if draft.wants("pack rows", True, of=i):
        draft.attempt(Packing(blocks.outer(i), tile_columns))
    draft.attempt(TilePadding(tile_columns))
    draft.attempt(TilePadding(tile_rows))
    if (unroll := draft.choose("unroll", (1, 2, 4), 1, of=k)) > 1:
        draft.add(LoopUnrolling(terms, unroll))
    fuse_fill(draft, (*nest.batch, blocks.outer(j))[0], nest, of=i)
    if threaded:
        many = [name for name in nest.batch[:1] if draft.trips(name) >= 2 * cpu.cores]
        choices = [(name,) for name in (*nest.batch[:1], blocks.outer(i), blocks.outer(j))]
        default = many[0] if many else blocks.outer(j if streams else i)
        (loop,) = draft.choose_loops("tiles:thread loop", choices, (default,), of=i)
        if draft.attempt(Multithreading(loop, 1)) and packed and loop == blocks.outer(i):
            draft.attempt(Multithreading(packed.all(Role.COPY)[0]))
