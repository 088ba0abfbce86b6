from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.ir.expr import ZERO
from autotune.ir.footprints import all_rows
from autotune.ir.kernels import launch_of
from autotune.ir.nodes import Launch, LibraryCall, Program, Routine
from autotune.ir.tree import splice, walk_paths
from autotune.transformations.base import Transformation, require
from autotune.transformations.gpu.mapping import with_transfers


@dataclass(frozen=True)
class CallOffload(Transformation):
    """Let CuPy make the library calls for which it gives NumPy's results, on the device's arrays.

    Example on `spectrum`: CallOffload()
    """

    places_transfers = True

    def apply(self, program: Program) -> Program:
        body = program.body
        for number, (call, path) in enumerate(walk_paths(program.body)):
            if isinstance(call, LibraryCall) and call.function.runs_on_devices:
                require(not launch_of(path), "the calls are on the device already")
                arrays = dict.fromkeys(load.array for load in call.reads + call.writes)
                regions = tuple(all_rows(program, array) for array in arrays)
                launch = Launch(
                    f"call{number}", (call,), regions, routine=Routine("cupy", (), ZERO)
                )
                body = splice(body, call, with_transfers(program, launch, path))
        require(body is not program.body, "there is no call that CuPy can make")
        return replace(program, body=body)
