"""Legal rewrites of a program, one a file, and the schedules that they make up."""

import importlib
import pkgutil

from autotune.transformations.accumulation import LocalAccumulation
from autotune.transformations.affine_tiling import AffineTiling
from autotune.transformations.base import Transformation
from autotune.transformations.distribution import LoopDistribution
from autotune.transformations.fill_fusion import FillFusion
from autotune.transformations.fusion import LoopFusion
from autotune.transformations.gpu.alignment import LoopAlignment
from autotune.transformations.gpu.block_grouping import BlockGrouping
from autotune.transformations.gpu.bounds_propagation import BoundsPropagation
from autotune.transformations.gpu.call_offload import CallOffload
from autotune.transformations.gpu.coarsening import ThreadCoarsening
from autotune.transformations.gpu.collapse import LoopCollapse
from autotune.transformations.gpu.cooperation import BlockCooperation
from autotune.transformations.gpu.double_buffering import AsyncPipelining, DoubleBuffering
from autotune.transformations.gpu.folding import ThreadFolding
from autotune.transformations.gpu.graph_replay import GraphReplay
from autotune.transformations.gpu.idle_blocks import IdleBlockSkipping
from autotune.transformations.gpu.library_offload import LibraryOffload
from autotune.transformations.gpu.nested_parallelization import NestedParallelization
from autotune.transformations.gpu.occupancy import MinimumOccupancy
from autotune.transformations.gpu.offload import GpuOffload
from autotune.transformations.gpu.remainder_offload import RemainderOffload
from autotune.transformations.gpu.row_caching import RowCaching
from autotune.transformations.gpu.scans import CarryForwarding, ScanSplitting
from autotune.transformations.gpu.serial_offload import SerialOffload
from autotune.transformations.gpu.shared_accumulation import SharedAccumulation
from autotune.transformations.gpu.staging import SharedMemoryStaging
from autotune.transformations.gpu.sweep_fusion import SweepFusion
from autotune.transformations.gpu.tensor_cores import TensorCoreOffload
from autotune.transformations.gpu.transfer_extraction import TransferExtraction
from autotune.transformations.gpu.transfer_minimization import TransferMinimization
from autotune.transformations.gpu.warp_tiling import WarpTiling
from autotune.transformations.gpu.widening import LoopWidening
from autotune.transformations.host_options import CompilerOptions, StreamingStores, ThreadLimit
from autotune.transformations.interchange import LoopInterchange
from autotune.transformations.knob_values import KnobValues
from autotune.transformations.math_staging import MathStaging
from autotune.transformations.multithreading import Multithreading
from autotune.transformations.normalization import Normalization
from autotune.transformations.packing import Packing
from autotune.transformations.padding import TilePadding
from autotune.transformations.privatization import ArrayPrivatization
from autotune.transformations.recomputation import Recomputation
from autotune.transformations.schedule import Schedule
from autotune.transformations.sinking import LoopSinking
from autotune.transformations.splitting import LoopSplitting
from autotune.transformations.tiling import LoopTiling
from autotune.transformations.unrolling import LoopUnrolling
from autotune.transformations.vectorization import Vectorization

__all__ = [
    "AffineTiling",
    "ArrayPrivatization",
    "AsyncPipelining",
    "BlockCooperation",
    "BlockGrouping",
    "BoundsPropagation",
    "CallOffload",
    "CarryForwarding",
    "CompilerOptions",
    "DoubleBuffering",
    "FillFusion",
    "GpuOffload",
    "GraphReplay",
    "IdleBlockSkipping",
    "KnobValues",
    "LibraryOffload",
    "LocalAccumulation",
    "LoopAlignment",
    "LoopCollapse",
    "LoopDistribution",
    "LoopFusion",
    "LoopInterchange",
    "LoopSinking",
    "LoopSplitting",
    "LoopTiling",
    "LoopUnrolling",
    "LoopWidening",
    "MathStaging",
    "MinimumOccupancy",
    "Multithreading",
    "NestedParallelization",
    "Normalization",
    "Packing",
    "Recomputation",
    "RemainderOffload",
    "RowCaching",
    "ScanSplitting",
    "Schedule",
    "SerialOffload",
    "SharedAccumulation",
    "SharedMemoryStaging",
    "StreamingStores",
    "SweepFusion",
    "TensorCoreOffload",
    "ThreadCoarsening",
    "ThreadFolding",
    "ThreadLimit",
    "TilePadding",
    "TransferExtraction",
    "TransferMinimization",
    "Transformation",
    "Vectorization",
    "WarpTiling",
]

# The list above is for type checkers. A step in a new file needs no entry there to be exported.
for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
for _name, _step in Transformation.registry.items():
    if _step.is_built_in() and _name not in __all__:
        globals()[_name] = _step
        __all__ += [_name]
