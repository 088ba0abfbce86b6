from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from autotune.ir.dependences import Kind, classify
from autotune.ir.expr import ZERO, Const, Sym, can_fail, op
from autotune.ir.linear import linear
from autotune.ir.nodes import Loop, Program
from autotune.ir.simplify import simplify
from autotune.ir.tree import guarded, substitute_in, with_replaced
from autotune.transformations.bands import serial_loop
from autotune.transformations.base import LoopName, Transformation, require, require_between
from autotune.transformations.made import NewElement, Role


@dataclass(frozen=True)
class ThreadCoarsening(Transformation):
    """Split `i` into `i.o`, to be mapped to threads, and `i.c`, the `factor` items of each.

    A thread's items lie `stride` apart: 1 keeps them contiguous, the block size coalesced. It comes
    before the mapping. Once unrolled, aligned runs become 16-byte accesses.

    Example on `halve`: ThreadCoarsening("i", 4)
    """

    loop: LoopName
    factor: int
    stride: int = 1

    def apply(self, program: Program) -> Program:
        require_between(self.factor, 1, 2**16, "the coarsening factor")
        require_between(self.stride, 1, 2**16, "the stride")
        loop, path = serial_loop(program, self.loop)
        problem = f"loop `{loop.name}` cannot be coarsened"
        require(
            not can_fail(loop.start) and not can_fail(loop.stop), f"{problem}: its bounds may fail"
        )
        verdict = classify(program, loop, path)
        require(verdict.kind is not Kind.FOR, f"{problem}: {verdict.reason}")
        thread, item = Sym(f"{loop.name}.o"), Sym(f"{loop.name}.c")
        span = self.factor * self.stride
        group, lane = (linear(op(name, thread, self.stride)) for name in ("floordiv", "mod"))
        index = simplify(
            (linear(loop.start) + group * span + lane + linear(item) * self.stride).expr()
        )
        groups = op("floordiv", op("add", op("sub", loop.stop, loop.start), span - 1), span)
        body = guarded([op("lt", index, loop.stop)], substitute_in(loop.body, {loop.name: index}))
        items = Loop(item.name, ZERO, Const(self.factor), body, loop.locals)
        threads = Loop(thread.name, ZERO, simplify(op("mul", self.stride, groups)), (items,))
        return with_replaced(program, loop, threads)

    def roles(self, before: Program, after: Program) -> Iterator[NewElement]:
        yield NewElement(f"{self.loop}.o", Role.OUTER, self.loop)
        yield NewElement(f"{self.loop}.c", Role.INNER, self.loop)
