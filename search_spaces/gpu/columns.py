"""Sums down the columns of a wide matrix: each thread takes a run of columns through a chunk of rows."""

from __future__ import annotations

import math

from autotune.ir.alignment import has_shifted_rows
from autotune.ir.dependences import Kind, accesses
from autotune.ir.dtypes import itemsize
from autotune.ir.expr import Load, symbols
from autotune.ir.limits import WIDEST_BYTES, GpuLimits
from autotune.ir.linear import coefficient
from autotune.ir.nodes import Loop
from autotune.ir.tree import find_all
from autotune.search_spaces.draft import Draft
from autotune.search_spaces.gpu.launching import map_loops, stage
from autotune.transformations import (
    BoundsPropagation,
    LocalAccumulation,
    LoopInterchange,
    LoopTiling,
    LoopUnrolling,
    SharedMemoryStaging,
    ThreadCoarsening,
)

_NARROWEST, _SHORTEST = 256, 32


def swept_matrices(draft: Draft, top: str, across: str, down: str) -> list[Load]:
    """What a nest of one map and one sum reads row by row, if it is of that kind and large enough."""
    body = draft.band(top)[-1].body
    found = [a.load for a in accesses(body) if {across, down} <= symbols(a.load)]
    is_large = draft.trips(across) >= _NARROWEST and draft.trips(down) >= _SHORTEST
    is_sum = not find_all(body, Loop) and draft.verdict(down).kind is Kind.REDUCE
    by_rows = all(coefficient(load.args[-1], across) == 1 for load in found)
    return list(dict.fromkeys(found)) if is_large and is_sum and by_rows else []


def columns(draft: Draft, across: str, down: str, matrices: list[Load], gpu: GpuLimits) -> None:
    run = WIDEST_BYTES // max(itemsize(load.dtype) for load in matrices)
    # A thread keeps its columns, so rows of an odd length go through a tile, which should be wide.
    shifted = dict.fromkeys(x.array for x in matrices if has_shifted_rows(draft.program, x, run))
    threads = draft.choose("columns:threads", (32, 64, 128, 256), 128 if shifted else 64, of=across)
    # Each chunk ends with an atomic for every column, so chunks are as long as the device allows.
    strips = math.ceil(draft.trips(across) / (run * threads))
    share = draft.trips(down) * strips // (4 * gpu.multiprocessors)
    chunk = draft.choose(
        "columns:chunk", (32, 64, 128, 256, 512, 1024), max(share, 32 * run), of=down
    )
    rows = draft.choose("columns:rows at once", (4, 8, 16), 8, of=down)
    runs = draft.add(ThreadCoarsening(across, run))
    chunks = draft.add(LoopTiling((down,), (chunk,)))
    steps = draft.add(LoopTiling((within := chunks.inner(down),), (rows,)))
    spread, summed = (
        (runs.outer(across), chunks.outer(down)),
        (steps.outer(within), steps.inner(within)),
    )
    draft.add(LoopInterchange((*spread, *summed, runs.inner(across))))
    kernel = map_loops(draft, [(spread[0], "x", threads), (spread[1], "y", 1)]).kernel
    draft.add(
        LoopUnrolling(runs.inner(across), run),
        LoopUnrolling(summed[1], rows),
        LocalAccumulation(summed[0]),
    )
    for array in shifted:
        if draft.wants("columns:stage", True, of=(across, array)):
            stage(draft, SharedMemoryStaging(summed[0], array, run, swizzled=True), gpu)
    draft.add(BoundsPropagation(kernel))
