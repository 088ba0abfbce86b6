"""Decide for each nest whether it runs on the device, and in which structure."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from autotune.ir.dependences import Kind, accesses
from autotune.ir.expr import loads
from autotune.ir.kernel_verifier import TRITON_ADVICE
from autotune.ir.kernels import launch_of
from autotune.ir.limits import CpuLimits, GpuLimits
from autotune.ir.nodes import Body, Launch
from autotune.ir.tree import find_all, locate
from autotune.search_spaces.choosers import FixedChooser
from autotune.search_spaces.contractions import find_contraction
from autotune.search_spaces.cpu.nests import cpu_nest
from autotune.search_spaces.draft import Draft, outermost_loops
from autotune.search_spaces.fusion import FusionPolicy, fuse_neighbours
from autotune.search_spaces.gpu.bins import bins
from autotune.search_spaces.gpu.block_tiles import block_tiles
from autotune.search_spaces.gpu.columns import columns, swept_matrices
from autotune.search_spaces.gpu.grids import grid
from autotune.search_spaces.gpu.recurrences import fuse_time_steps, prepare_scans
from autotune.search_spaces.gpu.rows import rows
from autotune.search_spaces.gpu.runs import find_pattern, runs, windows_innermost
from autotune.search_spaces.gpu.temporaries import recompute_temporaries
from autotune.search_spaces.gpu.tensor_cores import find_groups, tensor_cores
from autotune.transformations import (
    LibraryOffload,
    LoopInterchange,
    SerialOffload,
    TransferExtraction,
)
from autotune.transformations.normal_form.loops import stride_cost

Rule = Callable[[Draft], object]
# A thread holds so many elements in registers. The threads of a row cannot share a private array.
_MOST_PRIVATE = 16
# One thread takes a shorter row by default: most of a warp would have nothing to do.
_SHORTEST_ROW = 16
# Fused loops share out only these rows. Apart, the maps among them would fill the device.
_FEWEST_FUSED_ROWS = 32


@dataclass(frozen=True)
class GpuRules:
    gpu: GpuLimits
    cpu: CpuLimits
    blas: bool

    def body(self, draft: Draft, body: Body) -> None:
        policy = FusionPolicy((Kind.MAP,), _FEWEST_FUSED_ROWS, _MOST_PRIVATE)
        names = self._on_tensor_cores(draft, outermost_loops(body))
        for name in names:
            windows_innermost(draft, name)
        names = recompute_temporaries(draft, fuse_time_steps(draft, names))
        for name in prepare_scans(draft, fuse_neighbours(draft, names, policy)):
            self.nest(draft, name)

    def _on_tensor_cores(self, draft: Draft, names: list[str]) -> list[str]:
        """Return the nests that are left."""
        for group in find_groups(draft, names, self.gpu):
            if not self.gpu.has_triton:
                draft.refusals[f"tensor cores for `{group.core}`"] = TRITON_ADVICE
            elif draft.wants("tensor cores", True, cautious=True, of=group.core):
                draft.attempt_rule(partial(tensor_cores, group=group, gpu=self.gpu))
        return [name for name in names if not launch_of(locate(draft.program, name)[1])]

    def nest(self, draft: Draft, name: str) -> None:
        structures = {
            label: rule for label, rule in self._structures(draft, name) if draft.allows(rule)
        }
        if not structures:
            self.body(draft, draft.loop(name).body)
            if find_all(draft.loop(name).body, Launch):
                draft.attempt(SerialOffload(name))
            return
        # In an outer loop, or with device-resident arrays, running on the host would need
        # too many copies.
        free = not draft.program.resident and not locate(draft.program, name)[1]
        if free and not draft.wants("on device", True, cautious=True, of=name):
            cpu_nest(draft, name, self.cpu)
            return
        best = next(iter(structures))
        chosen = draft.choose("structure", structures, best, cautious=True, of=name)
        if not draft.attempt_rule(structures[chosen]):
            chooser, draft.chooser = draft.chooser, FixedChooser()
            structures[best](draft)
            draft.chooser = chooser

    def _structures(self, draft: Draft, name: str) -> list[tuple[str, Rule]]:
        """The structures that may suit a nest, the most promising first."""
        band = draft.band(name)
        maps, rest = _parallel_first(draft, [loop.name for loop in band])
        if not maps:
            return []
        body = band[-1].body

        def after_interchange(rule: Rule) -> Rule:
            def structure(draft: Draft) -> None:
                draft.add(LoopInterchange((*maps, *rest)))
                rule(draft)

            return structure

        as_grid = ("grid", after_interchange(partial(grid, maps=maps, rest=rest, gpu=self.gpu)))
        as_rows = ("rows", after_interchange(partial(rows, maps=maps, gpu=self.gpu)))
        inner = rest[:1] or outermost_loops(body)
        closest = [
            min((stride_cost(n, body) or math.inf for n in names), default=math.inf)
            for names in (inner, maps)
        ]
        scatters = any(a.writes and loads(a.load)[1:] for a in accesses(body))
        is_long = any(draft.trips(name) >= _SHORTEST_ROW for name in inner)
        is_sum = draft.verdict(maps[0]).kind is Kind.REDUCE and not scatters
        found = (
            [as_rows, as_grid]
            if is_sum or (is_long and closest[0] < closest[1])
            else [as_grid, as_rows]
            if inner
            else [as_grid]
        )
        outermost = band[: len(maps)]
        if [loop.name for loop in outermost] == maps and (
            pattern := find_pattern(draft, outermost)
        ):
            as_runs = "runs", partial(runs, pattern=pattern, gpu=self.gpu)
            found.insert(0 if pattern.is_promising(draft) else len(found), as_runs)
        if len(maps) == len(rest) == 1 and (swept := swept_matrices(draft, name, maps[0], rest[0])):
            rule = partial(columns, across=maps[0], down=rest[0], matrices=swept, gpu=self.gpu)
            found.insert(0, ("columns", after_interchange(rule)))
        if scatters:
            found.insert(0, ("bins", after_interchange(partial(bins, name=maps[0], gpu=self.gpu))))
        if nest := find_contraction(band, draft.trips):
            found.insert(0, ("tiles", partial(block_tiles, nest=nest, gpu=self.gpu)))
        if self.blas or not any(access.combine for access in accesses(body)):
            found.append(("library", partial(_library, name=name)))
        return found


def _parallel_first(draft: Draft, names: list[str]) -> tuple[list[str], list[str]]:
    """The loops of a band that can run outermost and in parallel, and the others."""
    maps: list[str] = []
    for name in names:
        order = (*maps, name, *(other for other in names if other not in (*maps, name)))
        moved = draft.preview(LoopInterchange(order))
        if moved and moved.verdict(name).kind is Kind.MAP:
            maps.append(name)
    if not maps and draft.verdict(names[0]).kind is Kind.REDUCE:
        maps = names[:1]
    return maps, [name for name in names if name not in maps]


def _library(draft: Draft, name: str) -> None:
    kernel = draft.add(LibraryOffload(name)).kernel
    if draft.program.resident or draft.wants("extract transfers", True, cautious=True, of=name):
        draft.add(TransferExtraction(kernel))
