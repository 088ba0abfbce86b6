from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import groupby

from autotune.ir.nodes import Assign, Body, If, Launch, LibraryCall, Loop, Program, Statement, While
from autotune.ir.tree import find_all, touched_names, walk, with_replaced
from autotune.transformations.bands import serial_loop
from autotune.transformations.base import LoopName, Transformation, require
from autotune.transformations.gpu.mapping import on_device, with_transfers


@dataclass(frozen=True)
class SerialOffload(Transformation):
    """Run what is left between the kernels of a host loop on one GPU thread.

    That is slow, but the arrays need not travel to the host and back in every iteration.

    Example on `rescale`: GpuOffload("i"), SerialOffload("_t")
    """

    loop: LoopName

    places_transfers = True

    def apply(self, program: Program) -> Program:
        loop, path = serial_loop(program, self.loop)

        def is_host_work(statement: Statement) -> bool:
            plain = isinstance(statement, Assign | If | Loop | While)
            return plain and not any(isinstance(s, Launch | LibraryCall) for s in walk([statement]))

        body: Body = ()
        for on_host, statements in groupby(loop.body, is_host_work):
            group = tuple(statements)
            if on_host and any(program.containers[name].shape for name in touched_names(group)):
                name = f"{loop.name}.serial{len(find_all(body, Launch))}"
                launch = on_device(program, name, group, (*path, loop))
                group = with_transfers(program, launch, (*path, loop))
            body += group
        require(body != loop.body, f"loop `{loop.name}` has no host work on arrays")
        return with_replaced(program, loop, replace(loop, body=body))
