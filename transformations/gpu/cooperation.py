from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

from autotune.ir.dependences import Kind, accesses, classify, context
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import ONE, ZERO, loads, symbols
from autotune.ir.isl_context import IslSet
from autotune.ir.kernel_verifier import keeps_to_its_thread
from autotune.ir.kernels import is_index_guard, mapped, registers
from autotune.ir.nodes import AllReduce, Assign, Barrier, Body, If, Loop, Mode, Program, Statement
from autotune.ir.tree import (
    find_all,
    local_names,
    locate,
    walk,
    with_replaced,
    written_names,
)
from autotune.transformations.accumulation import accumulate
from autotune.transformations.base import LoopName, Transformation, require, require_between
from autotune.transformations.gpu.mapping import enclosing_kernel, with_atomics
from autotune.transformations.gpu.scans import find_scan, shared_scan


@dataclass(frozen=True)
class BlockCooperation(Transformation):
    """Let `threads` threads along X share each iteration of a GPU map's thread loop.

    They stride through its parallel inner loops together and merge their sums by warp shuffles, so
    that a reduction and its consumer stay in one kernel. With a `scan_run` they share scans too, each
    taking so many neighbours at a time.

    Example on `row_sums`: GpuOffload("i.2", "y", 4), BlockCooperation("i.2.t", 32)
    """

    loop: LoopName
    threads: int
    scan_run: int = 0

    def apply(self, program: Program) -> Program:
        require(self.threads in [2**n for n in range(1, 11)], "threads must be a power of two")
        require_between(self.scan_run, 0, 16, "the run of a scan")
        loop, path = locate(program, self.loop)
        launch = enclosing_kernel(loop.name, path)
        require(loop.mode is Mode.GPU_THREADS, f"`{loop.name}` is not the thread loop of a GPU map")
        require(
            all(s.axis != "x" for s in find_all(launch.body, Loop))
            and not any(s.mode.on_gpu for s in find_all(loop.body, Loop)),
            "it needs the innermost GPU map of a kernel whose dimension X is free",
        )
        inner = [
            s.name for s in row_work(loop).body if isinstance(s, Loop) and s.mode is Mode.SERIAL
        ]
        for name in inner:
            with suppress(IllegalScheduleError):  # then one thread runs it, or each for itself
                program = self._shared_out(program, name)
        loop, path = locate(program, self.loop)
        work = row_work(loop)
        require(mapped(walk(work.body), Mode.GPU_THREADS), f"`{loop.name}` holds no loop to share")
        launch = enclosing_kernel(loop.name, path)
        outputs = written_names(launch.body) - registers(launch)
        inside = (*path, loop) if work is loop else (*path, loop, work)
        body = _with_barriers(self._once(work.body, outputs), outputs, context(program, inside))
        return with_replaced(program, work, replace(work, body=body))

    def _shared_out(self, program: Program, name: str) -> Program:
        loop, path = locate(program, name)
        verdict = classify(program, loop, path)
        private = registers(enclosing_kernel(name, path))
        if verdict.kind is Kind.FOR and self.scan_run:
            stored = written_names((loop,)) & private - local_names([loop])
            require(
                stored == {find_scan(program, loop, path).update.target.array}, "it fills a local"
            )
            return shared_scan(program, name, self.threads, self.scan_run)
        require(verdict.kind is not Kind.FOR, verdict.reason)
        stores = [
            s for s in find_all(loop.body, Assign) if s.target.array not in local_names([loop])
        ]
        inside = {s.name for s in find_all([loop], Loop)}
        moving = {
            s.target.array for s in stores if symbols(s.target) & inside or loads(s.target)[1:]
        }
        sums = verdict.accumulators - moving
        require(private.isdisjoint({s.target.array for s in stores} - sums), "it fills a local")
        known = program.containers.keys()
        if sums:
            program = accumulate(program, name, sums)
            loop, _ = locate(program, name)
        updates = [s for s in find_all(loop.body, Assign) if s.target.array not in known]
        body = with_atomics(loop.body, verdict.accumulators - sums)
        shared = replace(loop, body=body, mode=Mode.GPU_THREADS, width=self.threads, axis="x")
        merges = [AllReduce(update.target, update.combine or "") for update in updates]
        return with_replaced(program, loop, shared, *merges)

    def _once(self, body: Body, outputs: frozenset[str]) -> Body:
        """Leave the stores outside the shared loops to one thread."""
        result: list[Statement] = []
        for position, statement in enumerate(body):
            if written_names((statement,)) & outputs and not mapped(
                walk([statement]), Mode.GPU_THREADS
            ):
                name = f"{self.loop}.first{position}"
                statement = Loop(
                    name, ZERO, ONE, (statement,), (), Mode.GPU_THREADS, self.threads, "x"
                )
            result.append(statement)
        return tuple(result)


def _with_barriers(body: Body, outputs: frozenset[str], known: IslSet) -> Body:
    """Wait wherever one thread may hand memory on to another."""
    result: list[Statement] = []
    for position, statement in enumerate(body):
        result.append(statement)
        pairs = product(accesses((statement,)), accesses(body[position + 1 :]))
        if any(
            first.load.array == second.load.array
            and first.load.array in outputs
            and (first.writes or second.writes)
            and not keeps_to_its_thread(first, second, known)
            for first, second in pairs
        ):
            result.append(Barrier())
    return tuple(result)


def row_work(loop: Loop) -> Loop | If:
    """The loop, or the bounds guard that holds its whole body."""
    first = loop.body[0] if len(loop.body) == 1 else None
    return first if isinstance(first, If) and is_index_guard(first) else loop
