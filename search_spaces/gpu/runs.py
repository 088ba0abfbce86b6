"""Maps that memory limits: each thread moves aligned runs of 16 bytes, whatever the rows' lengths.

What is read in another pattern, by a stencil, a transpose or a broadcast, goes through shared memory.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from autotune.ir.alignment import has_shifted_rows, misalignment
from autotune.ir.dependences import Kind, accesses
from autotune.ir.dtypes import itemsize
from autotune.ir.expr import Expr, Load, symbols
from autotune.ir.limits import SECTOR_BYTES, WIDEST_BYTES, GpuLimits
from autotune.ir.linear import coefficient, is_affine, linear
from autotune.ir.nodes import Assign, Body, Loop
from autotune.ir.tree import find_all, loops_of, walk_paths, written_names
from autotune.search_spaces.contractions import find_contraction
from autotune.search_spaces.draft import Draft
from autotune.search_spaces.gpu.launching import map_loops, stage, wasteful_reads, widen
from autotune.transformations import (
    BoundsPropagation,
    LocalAccumulation,
    LoopAlignment,
    LoopCollapse,
    LoopInterchange,
    LoopUnrolling,
    SharedMemoryStaging,
    ThreadCoarsening,
)
from autotune.transformations.made import Role

# With fewer iterations, one thread for each is the better way to fill the device.
_FEWEST_POINTS = 1 << 14
_SHORTEST_ROW, _LONG_ROW = 48, 128
_LANES, _LARGEST_WINDOW = 32, 81


@dataclass(frozen=True)
class Pattern:
    """How a nest of maps meets memory. It stores `lead` in runs along the last of its `maps`."""

    maps: tuple[str, ...]
    lead: Load
    run: int
    # The reads that are no aligned runs, by array.
    irregular: dict[str, list[Load]]
    is_transposed: bool
    is_flat: bool
    # The short loops inside the maps.
    windows: tuple[str, ...]

    def halo(self, draft: Draft, name: str) -> int:
        """How far apart the reads of one array lie along a loop."""

        def reach(subscript: Expr) -> tuple[int, int]:
            start = linear(subscript).constant
            return start, start + sum(
                draft.trips(n) - 1 for n in self.windows if n in symbols(subscript)
            )

        offsets = (
            [end for load in found for e in load.args if name in symbols(e) for end in reach(e)]
            for found in self.irregular.values()
        )
        return max((max(each) - min(each) for each in offsets if each), default=0)

    def is_promising(self, draft: Draft) -> bool:
        is_long = self.is_flat or draft.trips(self.maps[-1]) >= _SHORTEST_ROW
        return is_long and math.prod(map(draft.trips, self.maps)) >= _FEWEST_POINTS


def is_window(draft: Draft, body: Body) -> bool:
    """Whether the loops in it are as short as those over a stencil's points, and fixed by the sizes."""
    loops, sizes = find_all(body, Loop), set(draft.program.symbols)
    bounds = (bound for loop in loops for bound in (loop.start, loop.stop))
    return all(is_affine(e) and symbols(e) <= sizes for e in bounds) and all(
        math.prod(draft.trips(s.name) for s in loops_of(path)) <= _LARGEST_WINDOW
        for _, path in walk_paths(body)
    )


def windows_innermost(draft: Draft, name: str) -> None:
    """Let a sum over a stencil's points finish one element at a time, so that its neighbours can fuse with it."""
    band = draft.band(name)
    stored = {n for store in find_all(band[-1].body, Assign) for n in symbols(store.target)}
    maps, sums = (
        [loop.name for loop in band if (loop.name in stored) == kept] for kept in (True, False)
    )
    if maps and sums and math.prod(map(draft.trips, sums)) <= _LARGEST_WINDOW:
        is_sum = all(draft.verdict(loop).kind is Kind.REDUCE for loop in sums)
        if (
            is_sum
            and not find_all(band[-1].body, Loop)
            and not find_contraction(band, draft.trips)
            and name == maps[0]
        ):
            draft.attempt(LoopInterchange((*maps, *sums)))


def find_pattern(draft: Draft, band: Sequence[Loop]) -> Pattern | None:
    body, maps = band[-1].body, [loop.name for loop in band]
    found = [access for access in accesses(body) if access.load.args]
    stores = [access.load for access in found if access.writes]
    windows = [loop.name for loop in find_all(body, Loop)]
    if (
        not is_window(draft, body)
        or not stores
        or not all(is_affine(e) for x in stores for e in x.args)
    ):
        return None
    lead = stores[0]
    x = next((name for name in maps if coefficient(lead.args[-1], name) == 1), None)
    if not x or any(draft.verdict(name).kind is not Kind.MAP for name in maps):
        return None
    moving = list(dict.fromkeys(a.load for a in found if x in symbols(a.load)))
    run = WIDEST_BYTES // max(itemsize(load.dtype) for load in moving)
    reads: dict[str, list[Load]] = defaultdict(list)
    for load in dict.fromkeys(a.load for a in found if symbols(a.load) & {x, *windows}):
        if load.array not in written_names(body) and all(map(is_affine, load.args)):
            reads[load.array].append(load)
    lasts = {
        n
        for found in reads.values()
        for load in found
        if x in symbols(load) - symbols(load.args[-1])
        for n in symbols(load.args[-1])
    }
    others = sorted((name for name in maps if name != x), key=lasts.__contains__)

    def is_regular(load: Load) -> bool:
        shift, wanted = (misalignment(draft.program, each, run) for each in (load, lead))
        is_own = symbols(load) >= set(others[-1:]) and symbols(load).isdisjoint(windows)
        return shift == wanted and coefficient(load.args[-1], x) == 1 and is_own

    irregular = {a: each for a, each in reads.items() if each[1:] or not is_regular(each[0])}
    is_flat = not irregular and all(load.args == lead.args for load in moving)
    is_transposed = not lasts.isdisjoint(others)
    return Pattern((*others, x), lead, run, irregular, is_transposed, is_flat, tuple(windows))


def runs(draft: Draft, pattern: Pattern, gpu: GpuLimits) -> None:
    maps, lead, top = list(pattern.maps), pattern.lead, pattern.maps[0]
    draft.add(LoopInterchange(pattern.maps))
    widen(draft, maps)
    is_short = pattern.is_flat and draft.trips(maps[-1]) < _LONG_ROW
    flat = (
        len(maps) > 1
        and pattern.is_flat
        and draft.wants("runs:collapse", is_short, cautious=True, of=top)
    )
    while len(maps) > (1 if flat else 3):
        at = len(maps) - 2 if flat else 0
        maps[at : at + 2] = draft.add(LoopCollapse(maps[at], maps[at + 1])).all(Role.COLLAPSED)
    run = draft.choose(
        "runs:run", sorted({pattern.run, max(pattern.run // 2, 2)}), pattern.run, of=maps[-1]
    )
    draft.attempt(
        LoopAlignment(maps[-1], lead.array, max(SECTOR_BYTES // itemsize(lead.dtype), run))
    )
    threads, items = _geometry(draft, pattern, maps, run, gpu)
    spread, own = list[str](), dict[str, str]()
    for name in maps:
        made = draft.add(ThreadCoarsening(name, items[name])) if items[name] > 1 else None
        spread.append(made.outer(name) if made else name)
        own |= {made.inner(name): name} if made else {}
    draft.add(LoopInterchange((*spread, *own)))
    axes = "zyx"[-len(maps) :]
    grid = map_loops(draft, list(zip(spread, axes, map(threads.__getitem__, maps), strict=True)))
    # A thread marches through the planes of a volume, and unrolls the rest of its work.
    marching = next(
        (loop for loop, name in own.items() if len(maps) == 3 and name == maps[0]), None
    )
    draft.add(*(LoopUnrolling(loop, items[name]) for loop, name in own.items() if loop != marching))
    for name in pattern.windows:
        draft.attempt(LoopUnrolling(name, max(draft.trips(name), 1)))
    for name in pattern.windows[:1]:
        draft.attempt(LocalAccumulation(name))
    wasteful = wasteful_reads(draft, grid.kernel, gpu) if pattern.irregular else set()
    for array in pattern.irregular:
        if draft.wants("runs:stage", array in wasteful, of=(top, array)):
            steps = (
                SharedMemoryStaging(
                    marching or grid.threads(spread[-1]), array, run, swizzled=True, sliding=slides
                )
                for slides in [True] * bool(marching) + [False]
            )
            any(stage(draft, step, gpu) for step in steps)
    draft.add(BoundsPropagation(grid.kernel))


def _geometry(
    draft: Draft, pattern: Pattern, maps: Sequence[str], run: int, gpu: GpuLimits
) -> tuple[dict[str, int], dict[str, int]]:
    """For each loop, the threads of a block and the items of a thread."""
    *outer, x = maps
    # In a tile, the lanes of a warp lie along one row.
    across = (
        _LANES
        if pattern.irregular and outer
        else 256
        if not outer
        else _strip(draft.trips(x) / run)
    )
    threads = {x: draft.choose("runs:threads", (32, 64, 128, 256, 512), across, of=x)}
    items = {x: run}
    if not outer:
        return threads, items
    y, rows = outer[-1], 256 // across
    count = 1
    if pattern.is_transposed:
        # A row of the source that begins inside a sector wastes it, so such rows must be long.
        source = next(iter(pattern.irregular.values()))[0]
        is_odd = has_shifted_rows(draft.program, source, 2 * run)
        is_roomy = gpu.shared_bytes >= 96 << 10 and len(pattern.irregular) == 1
        rows, count = (
            (16, min(2 * run, 8)) if is_odd and is_roomy else (8, run if not is_odd else 2 * run)
        )
    elif pattern.irregular:
        is_deep = len(outer) > 1 and pattern.halo(draft, outer[0]) and pattern.halo(draft, y) <= 2
        rows, count = 4, 4 if is_deep or len(pattern.irregular) > 2 else 8
    most = gpu.threads_per_block // threads[x]
    threads[y] = draft.choose(
        "runs:threads", [n for n in (1, 2, 4, 8, 16) if n <= most], rows, of=y
    )
    items[y] = draft.choose("runs:items", (1, 2, 4, 8, 16), count, of=y)
    for z in outer[:-1]:
        threads[z] = items[z] = 1
        if halo := pattern.halo(draft, z):
            tiles = math.prod(math.ceil(draft.trips(n) / threads[n] / items[n]) for n in (x, y))
            share = draft.trips(z) * tiles // (4 * gpu.multiprocessors)
            items[z] = draft.choose(
                "runs:planes", (1, 4, 8, 16, 32, 64), max(min(share, 32), 4 * halo), of=z
            )
    return threads, items


def _strip(runs: float) -> int:
    """The widest strip of threads that a row fills well."""
    return next((n for n in (256, 128, 64) if runs >= 0.85 * n * math.ceil(runs / n)), _LANES)
