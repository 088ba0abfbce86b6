from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.ir.nodes import Program
from autotune.ir.tree import with_replaced
from autotune.transformations.base import KernelName, Transformation, require
from autotune.transformations.gpu.mapping import find_launch, with_transfers


@dataclass(frozen=True)
class TransferExtraction(Transformation):
    """Turn the transfers inside a library node into nodes, which can then be minimised.

    Example on `matmul`: LibraryOffload("i"), TransferExtraction("i.kernel")
    """

    kernel: KernelName

    places_transfers = True

    def apply(self, program: Program) -> Program:
        launch, path = find_launch(program, self.kernel)
        require(launch.own_transfers, f"`{launch.name}` does no transfers of its own")
        bare = replace(launch, own_transfers=False)
        return with_replaced(program, launch, *with_transfers(program, bare, path))
