from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.ir.dependences import Kind, classify
from autotune.ir.kernels import launch_of, mapped
from autotune.ir.nodes import Loop, Mode, Program, While
from autotune.ir.tree import find_all, locate, with_replaced
from autotune.transformations.accumulation import accumulate
from autotune.transformations.bands import serial_loop
from autotune.transformations.base import LoopName, Transformation, require
from autotune.transformations.tiling import LoopTiling


@dataclass(frozen=True)
class Vectorization(Transformation):
    """Run a loop `lanes` iterations at a time in SIMD registers.

    A reduction keeps one partial result a lane, so lanes beyond a register's hide its latency.

    Example on `row_sums`: Vectorization("j", 4)
    """

    loop: LoopName
    lanes: int

    def apply(self, program: Program) -> Program:
        require(self.lanes in (2, 4, 8, 16, 32, 64, 128), "lanes must be a power of two up to 128")
        loop, path = serial_loop(program, self.loop)
        problem = f"loop `{loop.name}` cannot be vectorised"
        inner = find_all(loop.body, Loop)
        require(not launch_of(path), f"{problem}: it is inside a GPU kernel")
        require(not mapped(path, Mode.VECTOR), f"{problem}: it is inside a vector loop")
        require(
            all(s.mode in (Mode.SERIAL, Mode.UNROLLED) for s in inner),
            f"{problem}: it holds a parallel loop",
        )
        require(not find_all(loop.body, While), f"{problem}: it holds a while loop")
        require(
            not any(c.shape for scope in (loop, *inner) for c in scope.locals),
            f"{problem}: its iterations have arrays of their own",
        )
        verdict = classify(program, loop, path)
        require(verdict.kind is not Kind.FOR, f"{problem}: {verdict.reason}")
        if verdict.kind is Kind.REDUCE:
            program = LoopTiling((self.loop,), (self.lanes,)).apply(program)
            program = accumulate(program, f"{loop.name}.o", verdict.accumulators, f"{loop.name}.i")
            loop, _ = locate(program, f"{loop.name}.i")
        return with_replaced(program, loop, replace(loop, mode=Mode.VECTOR, width=self.lanes))
