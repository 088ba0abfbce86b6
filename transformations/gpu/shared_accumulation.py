from __future__ import annotations

import math
from dataclasses import dataclass, replace

from autotune.ir.dependences import accesses
from autotune.ir.expr import ZERO, Const, Load, Sym, const, op
from autotune.ir.kernels import block_shape, mapped
from autotune.ir.linear import interval
from autotune.ir.nodes import Assign, Barrier, Container, If, Loop, Mode, Program, Storage
from autotune.ir.operators import identity
from autotune.ir.tree import (
    exact_ranges,
    find_all,
    locate,
    replace_loads,
    splice,
    walk,
    with_replaced,
)
from autotune.transformations.bands import require_unused
from autotune.transformations.base import ArrayName, LoopName, Transformation, require
from autotune.transformations.gpu.mapping import enclosing_kernel


@dataclass(frozen=True)
class SharedAccumulation(Transformation):
    """Let each block scatter into a copy of `array` in shared memory, and merge that once.

    `loop` is the kernel's innermost thread loop.

    Example on `histogram`: GpuOffload("i"), SharedAccumulation("i.t", "counts")
    """

    loop: LoopName
    array: ArrayName

    def apply(self, program: Program) -> Program:
        loop, path = locate(program, self.loop)
        launch = enclosing_kernel(loop.name, path)
        require(
            mapped(walk(launch.body), Mode.GPU_THREADS)[-1:] == [loop],
            f"`{loop.name}` is not the innermost thread loop",
        )
        updates = [s for s in find_all(loop.body, Assign) if s.target.array == self.array]
        operators = {a.combine for a in accesses(launch.body) if a.load.array == self.array}
        require(
            updates
            and len(operators) == 1
            and all(s.atomic and len(s.target.args) == 1 for s in updates),
            f"`{self.array}` is not a vector that the kernel only updates, atomically",
        )
        source, combine = program.containers[self.array], updates[0].combine
        size = interval(source.elements, exact_ranges(program))[1]
        require(0 < size <= 2**14, f"`{self.array}` is too large for shared memory")
        copy = Container(f"{loop.name}.bins", source.dtype, (Const(size),), Storage.SHARED)
        require_unused(program, [copy.name])
        neutral = const(identity(combine or "", source.dtype), source.dtype)
        threads = math.prod(block_shape(launch))
        (rows,) = (region for region in launch.regions if region.array == self.array)
        cleared, merged = Sym(f"{copy.name}.clear"), Sym(f"{copy.name}.merge")
        clear = (Assign(copy.at(cleared), neutral),)
        merge = If(
            op("ne", copy.at(merged), neutral),
            (Assign(source.at(merged), copy.at(merged), combine, True),),
        )
        work = replace_loads(
            loop.body, lambda x: Load(copy.name, x.args, x.dtype) if x.array == self.array else x
        )
        body = (
            Loop(cleared.name, ZERO, Const(size), clear, (), Mode.GPU_TEAM, threads),
            Barrier(),
            *work,
            Barrier(),
            Loop(merged.name, rows.start, rows.stop, (merge,), (), Mode.GPU_TEAM, threads),
            Barrier(),
        )
        kernel = splice(launch.body, loop, [replace(loop, body=body)])
        return with_replaced(
            program, launch, replace(launch, body=kernel, locals=(*launch.locals, copy))
        )
