"""What a GPU kernel asks of memory, worked out from its subscripts for a sample of its warps.

It estimates what the emulator counts, in milliseconds and without running anything.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from autotune.ir.alignment import flat_offset, wide_accesses
from autotune.ir.dependences import accesses, own_accesses
from autotune.ir.dtypes import INDEX, itemsize
from autotune.ir.expr import Const, Expr, Load, Op, Sym, loads, subexpressions, symbols
from autotune.ir.kernels import block_shape, memory_of, synchronises
from autotune.ir.limits import BANK_BYTES, BANKS, SECTOR_BYTES, WIDEST_BYTES, GpuLimits
from autotune.ir.linear import Ranges, interval, is_affine
from autotune.ir.nodes import (
    AXES,
    AllReduce,
    Assign,
    Barrier,
    Body,
    If,
    Launch,
    Loop,
    Mode,
    Program,
    Statement,
    Storage,
    While,
)
from autotune.ir.tree import Path, exact_ranges, loop_range, loops_of, ranges_at
from autotune.ir.work import UNKNOWN_TRIPS, cost_of

_SAMPLES = 192
_FUNCTIONS: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "min": np.minimum,
    "max": np.maximum,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "select": np.where,
}


@dataclass
class Traffic:
    """For one launch. `asked` has the bytes of whole sectors by array, and `least` those it must move.

    `turns` are the cycles that L1 and shared memory take for all requests, `bank_conflicts` included.
    """

    least: dict[str, int]
    asked: Counter[str] = field(default_factory=Counter)
    turns: int = 0
    bank_conflicts: int = 0
    barriers: int = 0
    atomics: int = 0
    # By dtype.
    operations: Counter[str] = field(default_factory=Counter)

    @property
    def over_least(self) -> float:
        return self.asked.total() / max(sum(self.least.values()), 1)


def typical_ranges(program: Program, path: Path) -> dict[str, tuple[int, int]]:
    """The sizes, and the middle iteration of each host loop round a launch."""
    ranges = exact_ranges(program)
    for loop in loops_of(path):
        ranges[loop.name] = (sum(loop_range(loop, ranges)) // 2,) * 2
    return ranges


def least_bytes(program: Program, launch: Launch, ranges: Ranges) -> dict[str, int]:
    """For each array, the box of elements that the kernel reads, and that which it writes."""
    boxes: dict[tuple[str, bool], list[tuple[int, int]]] = {}
    buffers = {region.array for region in launch.regions}
    for access in (a for a in accesses(launch.body) if a.load.array in buffers):
        inside, array = ranges_at(access.path, ranges), access.load.array
        sizes = (interval(size, ranges)[1] for size in program.containers[array].shape)
        spans = (interval(e, inside) for e in access.load.args)
        box = [
            (max(low, 0), min(high, size - 1))
            for (low, high), size in zip(spans, sizes, strict=True)
        ]
        for writes in [False] * bool(not access.writes or access.combine) + [True] * access.writes:
            # What the kernel has stored already need not be read.
            if writes or (array, False) in boxes or (array, True) not in boxes:
                known = boxes.setdefault((array, writes), box)
                known[:] = [
                    (min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(known, box, strict=True)
                ]
    least = Counter[str]()
    for (array, _), box in boxes.items():
        elements = math.prod(max(high - low + 1, 0) for low, high in box)
        least[array] += elements * itemsize(program.containers[array].dtype)
    return dict(least)


def traffic_of(program: Program, launch: Launch, path: Path, gpu: GpuLimits) -> Traffic:
    """For a kernel of our own, in a program that is specialised on its sizes."""
    ranges = typical_ranges(program, path)
    sampler = _Sampler(program, launch, gpu, Traffic(least_bytes(program, launch, ranges)))
    sampler.body(launch.body, sampler.first_warps(ranges))
    return sampler.traffic


@dataclass(frozen=True)
class _Warps:
    """Each row is a warp at one iteration, and stands for `weights` like it. Columns are lanes."""

    values: Mapping[str, Any]
    active: Any
    weights: Any
    # The accesses that the innermost loop has made already, for all of its iterations.
    made: frozenset[Load] = frozenset()
    # The unrolled loops round this place, with their factors.
    unrolled: tuple[tuple[str, int], ...] = ()

    def of(self, expr: Expr) -> Any:
        """The value in each lane, or None if it depends on data."""
        if not is_affine(expr) or not symbols(expr) <= self.values.keys():
            return None
        if isinstance(expr, Const | Sym):
            return expr.value if isinstance(expr, Const) else self.values[expr.name]
        assert isinstance(expr, Op)
        return _FUNCTIONS[expr.op](*map(self.of, expr.args))

    def total(self, counts: Any) -> int:
        return round(float((self.weights * counts).sum()))

    def where(self, condition: Expr, holds: bool = True) -> _Warps:
        value = self.of(condition)
        return self if value is None else replace(self, active=self.active & (value == holds))


class _Sampler:
    def __init__(self, program: Program, launch: Launch, gpu: GpuLimits, traffic: Traffic) -> None:
        self.memory, self.traffic = memory_of(program, launch), traffic
        self.random = np.random.default_rng(0)
        x, y, z = block_shape(launch)
        self.threads, self.warp = x * y * z, gpu.warp
        self.warps = math.ceil(self.threads / gpu.warp)
        warp, lane = self._spread(self.warps), np.arange(gpu.warp)
        number = warp * gpu.warp + lane
        indices = number % x, number // x % y, number // (x * y)
        if width := launch.warp_width:
            across, warp = x // width, warp % (x * y // gpu.warp)
            indices = (
                warp % across * width + lane % width,
                warp // across * (gpu.warp // width) + lane // width,
                indices[2],
            )
        self.indices = dict(zip(AXES, indices, strict=True)) | {"": number}

    def _spread(self, counts: Any) -> Any:
        """For each sample, a number below its count. Together they cover the range evenly."""
        shares = (self.random.permutation(_SAMPLES) + self.random.random(_SAMPLES)) / _SAMPLES
        return (shares[:, None] * counts).astype(np.int64)

    def first_warps(self, ranges: Ranges) -> _Warps:
        values = {name: low for name, (low, high) in ranges.items() if low == high}
        return _Warps(
            values, self.indices[""] < self.threads, np.full(_SAMPLES, self.warps / _SAMPLES)
        )

    def body(self, body: Body, warps: _Warps) -> None:
        for statement in body:
            self.statement(statement, warps)

    def statement(self, statement: Statement, warps: _Warps) -> None:
        for access in own_accesses(statement):
            if access.load not in warps.made:
                is_atomic = isinstance(statement, Assign) and statement.atomic
                self.request(access.load, warps, 1, 2 if access.combine and not is_atomic else 1)
        match statement:
            case Assign(target, value, combine, atomic):
                lanes = warps.total(warps.active.sum(axis=1))
                self.traffic.atomics += lanes * atomic
                self.traffic.operations[target.dtype] += lanes * bool(combine)
                for e in subexpressions(value):
                    if isinstance(e, Op) and e.dtype != INDEX:
                        self.traffic.operations[e.dtype] += lanes * cost_of(e)
            case If(condition, then, orelse):
                self.body(then, warps.where(condition))
                self.body(orelse, warps.where(condition, holds=False))
            case While(_, inner):
                self.body(inner, replace(warps, weights=warps.weights * UNKNOWN_TRIPS))
            case Loop():
                self.loop(statement, warps)
            case Barrier() | AllReduce():
                self.traffic.barriers += warps.total(1 / self.warps) * isinstance(
                    statement, Barrier
                )

    def loop(self, loop: Loop, outer: _Warps) -> None:
        start, stop = outer.of(loop.start), outer.of(loop.stop)
        if start is None or stop is None:
            start, stop = 0, UNKNOWN_TRIPS
        is_shared = loop.mode in (Mode.GPU_THREADS, Mode.GPU_TEAM)
        step, first = (loop.width, self.indices[loop.axis]) if is_shared else (1, 0)
        lengths = np.where(outer.active, -((start - stop) // step), 0)
        counts = lengths.max(axis=1, initial=0, keepdims=True)
        index = start + first + step * self._spread(counts)
        warps = _Warps(
            {**outer.values, loop.name: index},
            outer.active & (index < stop),
            outer.weights * counts[:, 0],
        )
        body, runs = loop.body, replace(warps, weights=outer.weights, unrolled=outer.unrolled)
        match body:
            case [If(condition, then)] if not loads(condition):
                body, runs = then, runs.where(condition)
        runs = replace(runs, values={**runs.values, loop.name: 0})
        wide = [x for x in wide_accesses(loop, body, self.memory) if x not in outer.made]
        for load in wide:
            uses = [a for a in accesses(body) if a.load == load]
            is_read = not uses[0].writes or bool(uses[0].combine)
            count = loop.width if loop.name in symbols(load) else 1
            self.request(load, runs, count, is_read + any(a.writes for a in uses))
        is_unrolled = (
            loop.mode is Mode.UNROLLED and counts.max() <= loop.width and not synchronises(body)
        )
        unrolled = outer.unrolled + ((loop.name, max(int(counts.max()), 1)),) * bool(is_unrolled)
        self.body(loop.body, replace(warps, made=outer.made | frozenset(wide), unrolled=unrolled))

    def request(self, load: Load, warps: _Warps, elements: int, times: int) -> None:
        if not (container := self.memory.get(load.array)):
            return
        sizes = {
            n: int(warps.values[n])
            for e in container.shape
            for n in symbols(e) & warps.values.keys()
        }
        offsets = warps.of(flat_offset(load, container, sizes).expr())
        if offsets is None:
            count = warps.of(container.elements) or 1
            offsets = self.random.integers(0, count, warps.active.shape)
        size = min(elements * itemsize(load.dtype), WIDEST_BYTES)
        times *= elements * itemsize(load.dtype) // size
        addresses = offsets * itemsize(load.dtype)
        if container.storage is not Storage.SHARED:
            sectors = _firsts(addresses // SECTOR_BYTES, warps.active)[1].sum(axis=1)
            self.traffic.asked[load.array] += times * SECTOR_BYTES * warps.total(sectors)
            lines = _firsts(addresses // (BANKS * BANK_BYTES), warps.active)[1].sum(axis=1)
            self.traffic.turns += times * warps.total(lines)
            return
        # The compiler reads an element once for all the copies of an unrolled loop that ignore its index.
        copies = math.prod(n for name, n in warps.unrolled if name not in symbols(load))
        warps, unit = replace(warps, weights=warps.weights / copies), max(size, BANK_BYTES)
        lanes = BANKS * BANK_BYTES // unit
        phases = (_SAMPLES, self.warp // lanes, lanes)
        units = np.broadcast_to(addresses // unit, warps.active.shape).reshape(phases)
        units, is_first = _firsts(units, warps.active.reshape(phases))
        in_bank = (units[..., None] % lanes == np.arange(lanes)) & is_first[..., None]
        turns = in_bank.sum(axis=2).max(axis=2)
        conflicts = np.maximum(turns - 1, 0).sum(axis=1)
        # Lanes that read the same words are served together, whichever phase they are in.
        distinct = _firsts(addresses // unit, warps.active)[1].sum(axis=1)
        self.traffic.turns += times * warps.total(conflicts - -distinct // lanes)
        if not loads(load)[1:]:
            self.traffic.bank_conflicts += times * warps.total(conflicts)


def _firsts(units: Any, active: Any) -> tuple[Any, Any]:
    """The active lanes' units in order, and which of them is the first of its value."""
    idle = np.iinfo(np.int64).max
    ordered = np.sort(np.where(active, units, idle), axis=-1)
    return ordered, (np.diff(ordered, axis=-1, prepend=-idle // 2) != 0) & (ordered != idle)
