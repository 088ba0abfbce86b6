"""Set what GPU kernels ask of a card against its limits: occupancy, and the roof that binds."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from autotune.ir.dtypes import HALVES, itemsize
from autotune.ir.expr import Expr, loads, symbols
from autotune.ir.kernels import block_shape, mapped
from autotune.ir.limits import GpuLimits
from autotune.ir.linear import Ranges, interval
from autotune.ir.nodes import Axis, Launch, Mode, Program, Softmax, TiledProduct
from autotune.ir.traffic import Traffic, least_bytes, traffic_of, typical_ranges
from autotune.ir.tree import exact_ranges, specialise, walk, walk_paths
from autotune.ir.work import executions


class DataSheet(NamedTuple):
    """A maker's peak figures, in billions a second. Those of the tensor cores are for dense halves."""

    card: str
    clock: float
    bytes: float
    float32: float
    float64: float
    tensor: float


# One card of each architecture: the same that `ARCHITECTURES` describes.
DATA_SHEETS = {
    "sm_70": DataSheet("V100 SXM2", 1.53, 900, 15_700, 7_800, 125_000),
    "sm_75": DataSheet("T4", 1.59, 320, 8_100, 250, 65_000),
    "sm_80": DataSheet("A100 SXM 80 GB", 1.41, 2_039, 19_500, 9_700, 312_000),
    "sm_86": DataSheet("A40", 1.74, 696, 37_400, 580, 150_000),
    "sm_89": DataSheet("RTX 4090", 2.52, 1_008, 82_600, 1_290, 165_000),
    "sm_90": DataSheet("H100 SXM", 1.98, 3_350, 67_000, 34_000, 989_000),
    "sm_100": DataSheet("B200", 1.97, 8_000, 75_000, 37_000, 2_250_000),
    "sm_120": DataSheet("RTX 5090", 2.41, 1_792, 105_000, 1_640, 210_000),
    "gfx908": DataSheet("MI100", 1.5, 1_229, 23_100, 11_500, 185_000),
    "gfx90a": DataSheet("MI250X, one die", 1.7, 1_638, 23_900, 23_900, 191_000),
    "gfx942": DataSheet("MI300X", 2.1, 5_300, 163_000, 81_700, 1_307_000),
    "gfx1030": DataSheet("RX 6900 XT", 2.25, 512, 23_000, 1_440, 46_000),
    "gfx1100": DataSheet("RX 7900 XTX", 2.5, 960, 61_000, 1_900, 123_000),
}
_MOST_BLOCKS, _REGISTER_STEP = 32, 8
# NVIDIA keeps this much of a multiprocessor's shared memory for each block.
_RESERVED_SHARED_BYTES = 1024


@dataclass(frozen=True)
class Demand:
    """What a GPU kernel asks for in one launch, of which a call makes `runs`.

    `loads` has, for each roof, the nanoseconds that it would take at the data sheet's rate. They are
    bounds for comparing, and no prediction of a time.
    """

    launch: Launch
    runs: int
    blocks: int
    threads: int
    traffic: Traffic
    loads: dict[str, float]

    @property
    def roof(self) -> str:
        return max(self.loads, key=self.loads.__getitem__)


def data_sheet(gpu: GpuLimits) -> DataSheet:
    """That of the vendor's default architecture stands in for one that is not listed."""
    return DATA_SHEETS.get(gpu.arch) or DATA_SHEETS["sm_90" if gpu.generation else "gfx90a"]


def demands(program: Program, gpu: GpuLimits) -> Iterator[Demand]:
    """One for each kernel of a scheduled program. Library calls have none."""
    program, sheet = specialise(program, dict(program.sizes)), data_sheet(gpu)
    for launch, path in walk_paths(program.body):
        if not isinstance(launch, Launch) or launch.routine:
            continue
        ranges = typical_ranges(program, path)
        if launch.tiles:
            blocks, traffic = _of_tiles(
                launch.tiles, Traffic(least_bytes(program, launch, ranges)), ranges
            )
            threads = launch.tiles.tiling.warps * gpu.warp
        else:
            grid = {
                s.axis: interval(s.stop, ranges)[1]
                for s in mapped(walk(launch.body), Mode.GPU_BLOCKS)
            }
            blocks, threads = math.prod(grid.values()), math.prod(block_shape(launch))
            traffic = traffic_of(program, launch, path, gpu)
        counts = Counter(traffic.operations)
        tensor, double = counts.pop("tensor", 0), counts.pop("float64", 0)
        roofs = {
            "memory": sum(traffic.least.values()) / sheet.bytes,
            "L1 and shared memory": traffic.turns / (gpu.multiprocessors * sheet.clock),
            "arithmetic": counts.total() / sheet.float32 + double / sheet.float64,
            "tensor cores": tensor / sheet.tensor,
        }
        yield Demand(
            launch, executions(path, exact_ranges(program)), blocks, threads, traffic, roofs
        )


def _of_tiles(product: TiledProduct, traffic: Traffic, ranges: Ranges) -> tuple[int, Traffic]:
    """The blocks, each of which reads its own strips of the operands."""

    def count(axes: Sequence[Axis]) -> int:
        return math.prod(interval(axis.extent, ranges)[1] for axis in axes)

    tiling, left = product.tiling, product.left
    features = left.features if isinstance(left, Softmax) else ()
    batch, rows, columns, depth = map(
        count, (product.batch, product.rows, product.columns, product.depth)
    )
    down, across = math.ceil(rows / tiling.rows), math.ceil(columns / tiling.columns)

    def ask(expr: Expr, summed: Sequence[Sequence[Axis]]) -> None:
        for load in (load for load in set(loads(expr)) if load.array in traffic.least):
            groups = [
                (product.rows, down),
                (product.columns, across),
                *((axes, 1) for axes in summed),
            ]
            sides = (
                count(axes) if symbols(load) & {a.name for a in axes} else tiles
                for axes, tiles in groups
            )
            traffic.asked[load.array] += batch * math.prod(sides) * itemsize(load.dtype)

    operands = (left.query, left.key, left.score) if isinstance(left, Softmax) else (left,)
    for operand in (*operands, product.right):
        ask(operand, (product.depth, features))
    for store in product.stores:
        ask(store.value, ())
        ask(store.target, ())
    terms = batch * rows * depth * (columns + (across * count(features) if features else 0))
    # TF32 runs at half the rate of halves.
    traffic.operations["tensor"] = 2 * terms * (1 if product.right.dtype in HALVES else 2)
    return batch * down * across * tiling.splits, traffic


def resident_blocks(
    gpu: GpuLimits, threads: int, registers: int, shared_bytes: int
) -> tuple[int, str]:
    """How many such blocks a multiprocessor holds at once, and what allows no more."""
    lanes, reserved = threads + -threads % gpu.warp, _RESERVED_SHARED_BYTES * (gpu.generation >= 80)
    file = 2**16 if gpu.generation or gpu.arch == "gfx908" else 2**17
    limits = {
        "threads": gpu.resident_threads // lanes,
        "blocks": _MOST_BLOCKS,
        "shared memory": (gpu.shared_bytes + reserved) // max(shared_bytes + reserved, 1),
        "registers": file // max(lanes * (registers + -registers % _REGISTER_STEP), 1),
    }
    return min(limits.values()), min(limits, key=limits.__getitem__)
