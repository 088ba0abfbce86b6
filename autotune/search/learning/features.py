"""A scheduled program as a few dozen numbers, which hold no name and suit any kernel.

They are rough counts of what the hardware must do. The cost model learns what each is worth.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from autotune.ir.dtypes import INDEX, itemsize
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import Load, Op, loads, subexpressions
from autotune.ir.kernels import block_shape, mapped, registers, shared_bytes
from autotune.ir.limits import SECTOR_BYTES, GpuLimits
from autotune.ir.nodes import (
    AllReduce,
    Assign,
    Barrier,
    Body,
    CopyIn,
    CopyOut,
    If,
    Launch,
    Loop,
    Mode,
    Program,
    While,
    children,
)
from autotune.ir.roofs import demands, resident_blocks
from autotune.ir.tree import walk
from autotune.ir.work import UNKNOWN_TRIPS, cost_of
from autotune.search.learning.probes import Level, Probes
from autotune.targets.gpu_compilers import Resources
from autotune.targets.machine import Target

Features = Mapping[str, float]
# The features that only the compiler can tell, and which a draft therefore lacks.
REPORTED = ("reported registers", "reported spill bytes", "reported shared bytes")

# The feature by which a GPU candidate may be pruned: see `ir.roofs.Demand`.
BINDING_LOAD = "load of the binding roofs"

_LINE_BYTES, _PAGE_BYTES = 64, 4096


def features_of(program: Program, target: Target) -> dict[str, float]:
    """Each is the logarithm of one plus a count, or else of a mean that is weighted by work."""
    counter = _Counter(program, target)
    if target.gpu:
        with suppress(IllegalScheduleError):  # the verifier will refuse it
            counter.count_demands(program, target.gpu)
    return counter.features(counter.body(program.body, Probes.outside(program)))


def reported(resources: Resources) -> dict[str, float]:
    counts = resources.registers, resources.spill_bytes, resources.shared_bytes
    return dict(zip(REPORTED, map(_logarithm, counts), strict=True))


def _logarithm(count: float) -> float:
    return round(math.log2(1 + count), 2)


@dataclass(frozen=True)
class _Access:
    load: Load
    # In elements, for each loop around it from the outermost.
    strides: Any
    # The bytes of the cache lines that one run of each of those loops touches, and then one access.
    footprints: Any


@dataclass(frozen=True)
class _Touched:
    """What some statements touch: by array its footprints, and by cache the bytes that miss it."""

    footprints: dict[str, Any]
    misses: Any


class _Counter:
    def __init__(self, program: Program, target: Target) -> None:
        self._containers, self._cpu, self._gpu = program.containers, target.cpu, target.gpu
        cpu, options = target.cpu, program.options
        self._cores = options.threads or cpu.cores
        self._options = {
            "another compiler": bool(options.compiler),
            "compiler's vector bytes": options.vector_bytes,
            "compiler unrolls": options.unrolls,
        }
        self._caches = (
            {"registers": 1 << 10, "L1": 128 << 10, "L2": target.gpu.l2_bytes}
            if target.gpu
            else {
                "registers": cpu.vector_registers * cpu.vector_bytes,
                "half of L1": cpu.l1_bytes // 2,
                "L1": cpu.l1_bytes,
                "half of L2": cpu.l2_bytes // 2,
                "L2": cpu.l2_bytes,
                "L3": 8 * cpu.l2_bytes,
            }
        )
        self._capacities = np.array(list(self._caches.values()))
        self._private: set[str] = set()
        self._counts: dict[str, float] = defaultdict(float)
        self._means: dict[str, float] = defaultdict(float)

    def features(self, whole: _Touched) -> dict[str, float]:
        work = self._counts["operations"] or 1
        misses = {f"bytes past {c}": m for c, m in zip(self._caches, whole.misses, strict=True)}
        found = {
            name: _logarithm(count)
            for name, count in (self._counts | misses | self._options).items()
        }
        found |= {name: round(total / work, 2) for name, total in self._means.items()}
        return {name: value for name, value in found.items() if value}

    def count_demands(self, program: Program, gpu: GpuLimits) -> None:
        for demand in demands(program, gpu):
            traffic, tiles = demand.traffic, demand.launch.tiles
            counts = {
                "sectors": traffic.asked.total() / SECTOR_BYTES,
                "bank conflicts": traffic.bank_conflicts,
                "memory turns": traffic.turns,
                "tensor operations": traffic.operations["tensor"],
                BINDING_LOAD: demand.loads[demand.roof],
            }
            for name, count in counts.items():
                self._counts[name] += demand.runs * count
            if tiles:
                shape = asdict(tiles.tiling) | {"blocks": demand.blocks / gpu.multiprocessors}
                self._counts |= {f"tensor {name}": count for name, count in shape.items()}

    def _weigh(self, work: float, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._means[name] += work * math.log2(1 + value)

    def body(self, body: Body, probes: Probes) -> _Touched:
        footprints: dict[str, Any] = {}
        misses, depth = np.zeros(len(self._caches)), len(probes.levels)
        for statement in body:
            parts = []
            if isinstance(statement, Assign):
                parts = [self._assign(statement, probes)]
            elif isinstance(statement, Loop):
                parts = [self._loop(statement, probes)]
            elif isinstance(statement, Launch):
                parts = self._launch(statement, probes)
            elif isinstance(statement, If | While):
                inner = probes.repeated(UNKNOWN_TRIPS) if isinstance(statement, While) else probes
                self._counts["branches"] += inner.runs
                parts = [self.body(children(statement), inner)]
            elif isinstance(statement, Barrier | AllReduce):
                self._counts["barriers"] += probes.runs
            elif isinstance(statement, CopyIn | CopyOut):
                self._counts["transfers"] += probes.runs
            for part in parts:
                misses += part.misses
                for array, sizes in part.footprints.items():
                    footprints[array] = np.maximum(footprints.get(array, 0), sizes[: depth + 1])
        return _Touched(footprints, misses)

    def _loop(self, loop: Loop, outer: Probes) -> _Touched:
        probes = outer.inside(loop)
        if loop.mode is Mode.GPU_TEAM:
            # The block's threads share these iterations, and the loops around have counted each.
            probes = probes.repeated(1 / math.prod(outer.block))
        elif loop.mode is Mode.THREADS:
            self._counts["thread starts"] += outer.runs
            self._counts["chunks"] += probes.runs / loop.width if loop.width else 0
        elif not loop.mode.on_gpu and not _is_written_out(probes.levels[-1]):
            self._counts["loop starts"] += outer.runs
            self._counts["loop steps"] += probes.runs / max(loop.width, 1)
        inner = self.body(loop.body, probes)
        whole, one_trip = (sum(sizes[n] for sizes in inner.footprints.values()) for n in (-2, -1))
        # A cache that holds one trip keeps what the next trip uses again.
        fits = one_trip <= self._capacities
        return replace(inner, misses=np.where(fits, whole * outer.runs, inner.misses))

    def _launch(self, launch: Launch, outer: Probes) -> list[_Touched]:
        self._counts["library calls" if launch.routine else "launches"] += outer.runs
        if launch.is_opaque or not self._gpu:
            return []
        in_graph = any(level.loop.mode is Mode.GRAPH for level in outer.levels)
        self._counts["launches in graphs"] += outer.runs * in_graph
        try:
            block, shared = block_shape(launch), shared_bytes(launch, self._gpu.warp)
        except IllegalScheduleError:  # the verifier will refuse it
            return []
        before, self._private = self._counts["operations"], registers(launch)
        touched = self.body(launch.body, replace(outer, block=block))
        work = self._counts["operations"] - before
        grid = {s.axis: outer.size(s.stop) for s in mapped(walk(launch.body), Mode.GPU_BLOCKS)}
        blocks, threads = math.prod(grid.values()), math.prod(block)
        self._weigh(work, _occupancy(blocks, threads, shared, self._gpu))
        private = (self._containers[name] for name in self._private)
        facts = {
            "threads along x": block[0],
            "work of a thread": work / (max(outer.runs, 1) * blocks * threads),
            "private elements": sum(outer.size(c.elements) for c in private),
            "block rows": launch.block_rows,
            "blocks asked to fit": launch.resident_blocks,
        }
        self._weigh(work, facts)
        return [touched]

    def _access(self, load: Load, probes: Probes) -> _Access:
        size = itemsize(load.dtype)
        shape = np.array([probes.size(extent) for extent in self._containers[load.array].shape])
        indices = np.array([probes.at(index) for index in load.args])
        offsets = (indices * (np.prod(shape) / np.cumprod(shape))[:, None]).sum(axis=0)
        # From here on the loops go from the innermost outwards, after a column for no loop at all.
        trips = np.array([1, *(level.trips for level in reversed(probes.levels))])
        steps = np.hstack([np.zeros((len(shape), 1)), probes.steps(indices)[:, ::-1]])
        spans = np.minimum(1 + np.cumsum(steps * (trips - 1), axis=1), shape[:, None])
        visited = np.minimum(np.cumprod(np.where(steps > 0, trips, 1), axis=1), spans)
        lines = np.minimum(visited[-1], np.ceil(spans[-1] * size / _LINE_BYTES))
        footprints = _LINE_BYTES * lines * visited[:-1].prod(axis=0)
        footprints = np.minimum(footprints, np.prod(shape) * size)
        return _Access(load, probes.steps(offsets), footprints[::-1])

    def _assign(self, statement: Assign, probes: Probes) -> _Touched:
        found = dict.fromkeys([statement.target, *loads(statement.value)])
        accesses = [self._access(load, probes) for load in found if load.args]
        operations = 1 + sum(
            cost_of(e)
            for e in subexpressions(statement.value)
            if isinstance(e, Op) and e.dtype != INDEX
        )
        work = probes.runs * operations
        self._counts["operations"] += work
        self._counts["atomics"] += probes.runs * statement.atomic
        self._inner_loops(statement, accesses, probes, work)
        if not probes.block:
            self._threads(probes.levels, work)
        footprints: dict[str, Any] = {}
        for access in accesses:
            array = access.load.array
            footprints[array] = np.maximum(footprints.get(array, 0), access.footprints)
        return _Touched(footprints, np.full(len(self._caches), probes.runs * len(accesses) * 8.0))

    def _inner_loops(
        self, statement: Assign, accesses: Sequence[_Access], probes: Probes, work: float
    ) -> None:
        """Count the straight code that the innermost real loop repeats, with its vectors."""
        levels, runs = probes.levels, probes.runs
        real = [n for n, s in enumerate(levels) if not (_is_written_out(s) or s.loop.mode.on_gpu)]
        first = real[-1] if real else 0
        # For each loop from there on, how many of its iterations that code holds.
        widths = {
            n: min(max(level.loop.width, 1), level.trips)
            for n, level in enumerate(levels)
            if n >= first and (level.loop.mode.is_vector or level.loop.mode is Mode.UNROLLED)
        }
        vector = next((n for n in widths if levels[n].loop.mode.is_vector), None)
        most = self._cpu.vector_bytes / itemsize(statement.target.dtype)
        lanes = 1.0 if vector is None else min(widths[vector], most)
        copies = math.prod(widths.values())

        def instructions(access: _Access) -> float:
            elements = math.prod(width for n, width in widths.items() if access.strides[n])
            return elements / (lanes if vector is not None and access.strides[vector] == 1 else 1)

        moving = [a for a in accesses if real and a.strides[first]]
        held = sum(instructions(a) for a in accesses if not (real and a.strides[first]))
        self._counts["instructions"] += work / lanes
        self._counts["code"] += copies / lanes
        self._counts["memory instructions"] += runs * sum(map(instructions, moving)) / copies
        for access in accesses if levels else ():
            along = vector if vector is not None else first
            stride = access.strides[along] * itemsize(access.load.dtype)
            self._counts["gathers"] += runs * (vector is not None and access.strides[along] > 1)
            self._counts["line strides"] += runs * (stride >= _LINE_BYTES)
            self._counts["page strides"] += runs * (stride >= _PAGE_BYTES)
        # An update of one place, or a read of a neighbour just written, waits for the step before.
        own = [a for a in accesses if a.load.array == statement.target.array]
        sums = bool(statement.combine) and not (own and real and own[0].strides[first])
        if sums or (len(own) > 1 and vector is None):
            chains = copies / lanes if vector is not None or not own else instructions(own[0])
            self._counts["dependent steps"] += runs / lanes / chains
        trips = levels[first].trips if real else 1
        leftover = 0 if vector is None else levels[vector].trips % max(levels[vector].loop.width, 1)
        facts = {
            "lanes": lanes,
            "unrolled copies": copies / lanes,
            "registers held": held,
            "streams": sum(map(instructions, moving)),
            "inner trips": trips / widths.get(first, 1),
            "leftover lanes": 0 if vector is None else 16 * leftover / levels[vector].trips,
            "loop depth": len(real),
        }
        self._weigh(work, facts)

    def _threads(self, levels: Sequence[Level], work: float) -> None:
        trips = math.prod(level.trips for level in levels if level.loop.mode is Mode.THREADS)
        busy = trips / math.ceil(trips / self._cores)
        self._counts["operations of a CPU thread"] += work / busy
        self._weigh(work, {"busy cores": busy, "parallel trips": trips})


def _is_written_out(level: Level) -> bool:
    """Whether unrolling or vectors leave no loop."""
    loop = level.loop
    return (loop.mode is Mode.UNROLLED or loop.mode.is_vector) and level.trips <= loop.width


def _occupancy(blocks: float, threads: int, shared: int, gpu: GpuLimits) -> dict[str, float]:
    resident = max(resident_blocks(gpu, threads, 0, shared)[0], 1)
    each = blocks / gpu.multiprocessors
    return {
        "blocks of a multiprocessor": each,
        "threads of a block": threads,
        "idle threads of a warp": -threads % gpu.warp,
        "shared bytes": shared,
        "resident warps": min(resident, each) * threads / gpu.warp,
        "idle multiprocessors": 16 * (1 - each / math.ceil(each)),
    }
