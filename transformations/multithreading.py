from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.ir.dependences import Kind, classify
from autotune.ir.kernels import launch_of, mapped
from autotune.ir.nodes import Assign, Launch, Mode, Program
from autotune.ir.tree import find_all, walk, with_replaced
from autotune.transformations.bands import serial_loop
from autotune.transformations.base import LoopName, Transformation, require, require_between


@dataclass(frozen=True)
class Multithreading(Transformation):
    """Run a map or a reduction on the CPU's threads.

    Threads take `chunk` iterations at a time; with 0 each gets one even share. Each thread has its
    own copy of an accumulator.

    Example on `scale`: Multithreading("i")
    """

    loop: LoopName
    chunk: int = 0

    def apply(self, program: Program) -> Program:
        require_between(self.chunk, 0, 2**20, "the chunk")
        loop, path = serial_loop(program, self.loop)
        problem = f"loop `{loop.name}` cannot run on threads"
        require(
            not launch_of(path) and not find_all(loop.body, Launch), f"{problem}: it is GPU work"
        )
        require(
            not mapped([*path, *walk(loop.body)], Mode.THREADS) and not mapped(path, Mode.VECTOR),
            f"{problem}: a loop around or inside it is parallel already",
        )
        verdict = classify(program, loop, path)
        require(verdict.kind is not Kind.FOR, f"{problem}: {verdict.reason}")
        updates = {(s.target.array, s.combine) for s in find_all(loop.body, Assign) if s.combine}
        for name in sorted(verdict.accumulators):
            count = sum(array == name for array, _ in updates)
            require(count == 1, f"{problem}: `{name}` is updated with several operators")
        return with_replaced(program, loop, replace(loop, mode=Mode.THREADS, width=self.chunk))
