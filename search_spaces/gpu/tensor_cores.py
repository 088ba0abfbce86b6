"""Contractions and attention on the tensor cores, with the maps around them fused in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from autotune.ir.dtypes import HALVES, itemsize
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.limits import GpuLimits
from autotune.ir.linear import interval
from autotune.ir.nodes import Axis, Program, Softmax, TiledProduct, Tiling
from autotune.ir.tree import (
    exact_ranges,
    locate,
    own_reads,
    ranges_at,
    touched_names,
    written_names,
)
from autotune.search_spaces.contractions import find_contraction
from autotune.search_spaces.draft import Draft, up_to
from autotune.transformations import BlockGrouping, TensorCoreOffload
from autotune.transformations.gpu.tensor_cores import tiled_product

_SIDES = (16, 32, 64, 128, 256)
_ANY_TILING = Tiling(16, 16, 16, 1, 1, 1)
# Nests are fused from so far before and after a contraction.
_MOST_BEFORE, _MOST_AFTER = 16, 6
# A thread's share of the results, which stay in its registers.
_MOST_SUMS = 128


@dataclass(frozen=True)
class Group:
    """Neighbouring nests that make up one `product`. The nest `core` does its last sum."""

    core: str
    loops: tuple[str, ...]
    product: TiledProduct

    @property
    def dtypes(self) -> set[str]:
        left = self.product.left
        operands = (left.query, left.key) if isinstance(left, Softmax) else (left,)
        return {operand.dtype for operand in (*operands, self.product.right)}

    def gains(self, program: Program, gpu: GpuLimits) -> bool:
        """float32 gains only as TF32, or in attention, whose scores then stay out of memory."""
        is_half = len(self.dtypes) == 1 and self.dtypes <= set(HALVES)
        return (
            is_half
            or isinstance(self.product.left, Softmax)
            or (program.allow_tf32 and gpu.has_tf32)
        )


def find_groups(draft: Draft, names: Sequence[str], gpu: GpuLimits) -> list[Group]:
    """The groups among these sibling nests that tensor cores would speed up, each as long as can be."""
    groups: list[Group] = []
    free = list(names) if gpu.has_tensor_cores else []
    # From the end, so that attention is met at its second product and takes in the first.
    for core in reversed(names):
        if core in free and find_contraction(draft.band(core), draft.trips):
            group = _longest(draft.program, tuple(free), core)
            if group and group.gains(draft.program, gpu):
                groups.append(group)
                free = [name for name in free[: free.index(core)] if name not in group.loops]
    return groups


@lru_cache(maxsize=256)
def _longest(program: Program, names: tuple[str, ...], core: str) -> Group | None:
    at = names.index(core)
    nests = {name: locate(program, name)[:1] for name in names}
    lasts, made = [at], set(written_names(nests[core]))
    for n, name in enumerate(names[at + 1 : at + 1 + _MOST_AFTER], start=at + 1):
        if touched_names(nests[name]) & made:
            lasts.append(n)
            made |= written_names(nests[name])
    runs = []
    for last in lasts:
        # Going back from the last user of the result, take in each nest that hands data on.
        loops, needed = tuple[str, ...](), set[str]()
        for n in reversed(range(max(at - _MOST_BEFORE, 0), last + 1)):
            if n in lasts or written_names(nests[names[n]]) & needed:
                loops, needed = (names[n], *loops), needed | touched_names(nests[names[n]])
                runs += [loops] * (n <= at)
    for loops in sorted(runs, key=len, reverse=True):
        with suppress(IllegalScheduleError):
            return Group(core, loops, tiled_product(program, loops, _ANY_TILING)[0])
    return None


def tensor_cores(draft: Draft, group: Group, gpu: GpuLimits) -> None:
    product, core = group.product, group.core
    ranges = ranges_at(locate(draft.program, core)[1], exact_ranges(draft.program))

    def count(axes: Sequence[Axis]) -> int:
        return math.prod(interval(axis.extent, ranges)[1] for axis in axes)

    batch, height, width, terms = map(
        count, (product.batch, product.rows, product.columns, product.depth)
    )
    is_attention, size = isinstance(product.left, Softmax), max(map(itemsize, group.dtypes))

    def blocks(rows: int, columns: int) -> int:
        return batch * math.ceil(height / rows) * math.ceil(width / columns)

    # Rows that are not aligned cannot be copied in the background, and pass through registers.
    is_aligned = not (terms | width) % 8
    tiles = [(128, 256)] * (gpu.generation == 90 and size == 2 and is_aligned) + [
        (128, 128),
        (64, 128),
        (64, 64),
    ]
    # The largest tile that still gives every multiprocessor a block.
    usual = next((tile for tile in tiles if blocks(*tile) >= gpu.multiprocessors), tiles[-1])
    if is_attention:
        usual = 128 if blocks(128, 128) >= gpu.multiprocessors and size == 2 else 64, 128
    # Exact float32 products run on the ordinary cores, with both operands in registers.
    is_exact = size == 4 and not (draft.program.allow_tf32 and gpu.has_tf32)
    # Hopper's instruction takes 64 rows at a time.
    rows = draft.choose("tensor:rows", up_to(_SIDES, max(height, 64)), usual[0], of=core)
    columns = draft.choose("tensor:columns", up_to(_SIDES, width, 1), usual[1], of=core)
    depth = draft.choose(
        "tensor:depth",
        up_to(_SIDES[:-1], terms, 1),
        (128 if (is_aligned or is_attention) and not is_exact else 64) // size,
        of=core,
    )
    held = rows * (columns + depth * is_attention)
    teams = [n for n in (2, 4, 8, 16) if held <= _MOST_SUMS * n * gpu.warp] or [16]
    usual_warps = 8 if held >= 128 * 128 or is_exact else 4
    warps = draft.choose("tensor:warps", teams[:3], usual_warps, of=core)
    keys = count(product.left.features) if isinstance(product.left, Softmax) else rows
    queries = rows * min(keys, 256) * size * is_attention
    room = (gpu.shared_bytes - queries) // (depth * (keys + columns) * size)
    stages = draft.choose(
        "tensor:stages", range(1, max(min(room, 5), 1) + 1), 3 if gpu.generation else 2, of=core
    )
    loops, splits = group.loops, 1
    if not is_attention:
        # With few results and a long sum, more blocks must share it. Then nothing can be fused.
        spare = min(gpu.multiprocessors // max(blocks(rows, columns), 1), terms // 1024)
        splits = draft.choose(
            "tensor:splits",
            up_to((1, 2, 4, 8, 16, 32), terms // depth, 1),
            spare if spare >= 4 else 1,
            of=core,
        )
        loops = (core,) if splits > 1 else _with_prologue(draft, group)
    kernel = draft.add(TensorCoreOffload(loops, rows, columns, depth, warps, stages, splits)).kernel
    if (
        width > columns
        and (together := draft.choose("tensor:block rows", (1, 4, 8, 16), 8, of=core)) > 1
    ):
        draft.add(BlockGrouping(kernel, together))


def _with_prologue(draft: Draft, group: Group) -> tuple[str, ...]:
    """An operand that is computed on its way is computed again for every tile that uses it."""
    update = draft.band(group.core)[-1].body
    operands = {x.array for statement in update for x in own_reads(statement)}
    at = group.loops.index(group.core)
    last = [n for n in range(at) if written_names((draft.loop(group.loops[n]),)) & operands][-1:]
    if not last or draft.wants("tensor:fuse the prologue", True, of=group.core):
        return group.loops
    return group.loops[last[0] + 1 :]
