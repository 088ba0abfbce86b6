"""Nests that carry dependences: time tiling for stencils, blocking for solvers, and wavefronts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from autotune.ir.dependences import context
from autotune.ir.dtypes import itemsize
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import symbols
from autotune.ir.isl_context import limited
from autotune.ir.limits import CpuLimits
from autotune.ir.linear import interval
from autotune.ir.nodes import Assign, Program
from autotune.ir.pieces import Piece, Times, pieces_of, proposed_times
from autotune.ir.tree import exact_ranges, find_all, locate, loops_of, touched_names, walk_paths
from autotune.search_spaces.draft import Draft
from autotune.transformations import AffineTiling
from autotune.transformations.affine_tiling import as_text
from autotune.transformations.made import Made
from autotune.transformations.normal_form.loops import stride_cost

_SCHEDULER_OPERATIONS, _SCHEDULER_SECONDS = 1_000_000, 10
_WHOLE = 65536
_SIZES = (4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512, 1024, 4096, _WHOLE)


@dataclass(frozen=True)
class Plan:
    """An affine schedule whose first `depth` dimensions may be tiled.

    `inner_order` orders these dimensions within a tile, with the shortest stride innermost.
    """

    times: Times
    depth: int
    inner_order: tuple[int, ...]
    # Whether its deepest statements are sums, as in a factorisation.
    is_blocked: bool
    # Whether every loop of its deepest statements can be tiled.
    is_complete: bool


@lru_cache(maxsize=256)
def _plan(program: Program, name: str) -> Plan | None:
    loop, path = locate(program, name)
    try:
        with limited(_SCHEDULER_OPERATIONS, _SCHEDULER_SECONDS):
            pieces = pieces_of(loop)
            times, depth = proposed_times(pieces, context(program, path))
    except IllegalScheduleError:
        return None
    most = max(len(piece.indices) for piece in pieces)
    if depth < 2 or most > depth + 1:
        return None
    deepest = [(p, rows) for p, rows in zip(pieces, times, strict=True) if len(p.indices) == most]

    def moved(piece: Piece, row: Sequence[int]) -> str:
        """The loop index that a time dimension advances while the outer dimensions are fixed."""
        return next(
            (s.name for s, f in zip(piece.part.band[::-1], row[-2::-1], strict=True) if f), ""
        )

    def is_summed(d: int) -> bool:
        updates = [(s, p, rows) for p, rows in deepest for s in find_all(p.part.body, Assign)]
        return all(
            s.combine and moved(p, rows[d]) not in symbols(s.target) for s, p, rows in updates
        )

    def stride(d: int) -> float:
        cost = sum(stride_cost(moved(p, rows[d]), p.part.body) for p, rows in deepest)
        return cost or (0 if d else float("inf"))

    is_blocked = depth > 2 and any(map(is_summed, range(depth)))
    # Put reduction dimensions last: tiles that add to the same elements must not run in parallel.
    ranked = sorted(range(depth), key=lambda d: is_blocked and is_summed(d))
    inner = tuple(ranked.index(d) for d in sorted(range(depth), key=lambda d: -stride(d)))
    times = tuple((*(rows[d] for d in ranked), *rows[depth:]) for rows in times)
    return Plan(times, depth, inner, is_blocked, most == depth)


def chosen_plan(draft: Draft, name: str, cpu: CpuLimits, has_vectors: bool) -> Plan | None:
    """Offer skewed tiles for any sequential nest of two loops or more that isl can reorder.

    They are the default if the nest's arrays outgrow L2, and it does more than eight operations for
    each of their bytes. Two cases whose innermost loops vectorise as they are have a higher bar. A
    nest more than three loops deep gets no tiles by default, since they would make those loops too
    short. A stencil, which is a nest that tiles completely and has no sum, gets them only once its
    arrays are 16 times L2, since the last-level cache serves it until then. From there on, three
    steps and one operation a byte are enough.
    """
    loop, ranges, containers = (
        draft.loop(name),
        exact_ranges(draft.program),
        draft.program.containers,
    )
    used = (containers[array] for array in touched_names((loop,)))
    footprint = sum(interval(c.elements, ranges)[1] * itemsize(c.dtype) for c in used)
    depth = max(len(loops_of(path)) for _, path in walk_paths([loop]))
    intensity, is_huge = draft.work(name) / max(footprint, 1), footprint > 16 * cpu.l2_bytes
    may_sweep = has_vectors and is_huge and intensity > 1
    promising = (may_sweep or intensity > 8) and footprint > cpu.l2_bytes
    promising &= not (has_vectors and depth > 3)
    # isl's scheduler can take seconds, so it is asked only when its answer matters.
    plan = partial(_plan, replace(draft.program, sizes=()), name)
    if promising:
        if not (found := plan()):
            return None
        is_stencil = has_vectors and found.is_complete and not found.is_blocked
        promising = (is_huge and draft.trips(name) > 2) if is_stencil else intensity > 8
    return plan() if depth > 1 and draft.wants("skewed tiles", promising, of=name) else None


def skewed_tiles(
    draft: Draft, name: str, plan: Plan, cpu: CpuLimits, has_vectors: bool
) -> Made | None:
    """Choose the tile sizes and the order within a tile. Returns None if the step is refused."""
    depth, times = plan.depth, plan.times
    order, rest = list(plan.inner_order), list(range(depth, len(times[0])))
    diagonal, in_space = not plan.is_blocked and not has_vectors, False
    defaults = [64] * depth if plan.is_blocked or not plan.is_complete else [8] + [16] * (depth - 1)
    if plan.is_complete and not plan.is_blocked:
        defaults[order[-1]] = 128 if diagonal else cpu.l1_bytes // 32 if depth == 2 else _WHOLE
        if has_vectors and depth == 2:
            defaults[0] = _even_steps(draft.trips(name), cpu)
        elif in_space := has_vectors and order == [0, 1, 2]:
            defaults = [16, 64, 256]
        if draft.wants("diagonals", diagonal, cautious=True, of=name):
            # The elements on one diagonal of a sweep do not depend on each other.
            first, second = order[-2:]
            times = tuple(
                (*rows, tuple(map(sum, zip(rows[first], rows[second], strict=True))))
                for rows in times
            )
            order[-2:] = [len(times[0]) - 1, first]
    sizes = tuple(
        draft.choose(f"tile size {d}", sorted({*_SIZES, size}), size, of=name) % _WHOLE
        for d, size in enumerate(defaults)
    )
    if depth > 2 and not plan.is_blocked and draft.wants("fronts in space", in_space, of=name):
        # A front lies across the first two dimensions, and few steps give it few tiles.
        moved = (1, 2, 0, *range(3, len(times[0])))
        times = tuple(tuple(rows[d] for d in moved) for rows in times)
        sizes, order = tuple(sizes[d] for d in moved[:depth]), [moved.index(d) for d in order]
    wavefront = cpu.cores > 1 and draft.wants("wavefront", True, cautious=True, of=name)
    # Where possible, give each piece its own innermost loop, so that it vectorises separately.
    orders = [(*order[:-1], *rest, order[-1]), (*order, *rest)]
    if not rest:
        times = tuple((*rows, (*[0] * (len(rows[0]) - 1), n)) for n, rows in enumerate(times))
        orders[0] = (*order[:-1], len(times[0]) - 1, order[-1])
    steps = [
        AffineTiling(name, as_text(times), sizes, o, wavefront, plan.is_blocked) for o in orders
    ]
    return (draft.try_add(steps[0]) if plan.is_complete else None) or draft.try_add(steps[1])


def _even_steps(steps: int, cpu: CpuLimits) -> int:
    """The steps in a tile, such that the tiles of a front share out evenly among the threads."""
    tiles = cpu.cores * math.ceil(max(steps, 1) / (32 * cpu.cores))
    return max(math.ceil(steps / tiles), 8)
