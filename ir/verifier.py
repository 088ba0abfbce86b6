"""Check a finished program without relying on the proofs of the steps that made it."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from functools import lru_cache

from autotune.ir.dependences import Kind, classify
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import FALSE, Expr, op, symbols
from autotune.ir.isl_context import IslSet, proof_limits
from autotune.ir.kernel_verifier import verify_kernel
from autotune.ir.kernels import mapped
from autotune.ir.limits import GpuLimits
from autotune.ir.linear import is_affine
from autotune.ir.nodes import (
    Alloc,
    Body,
    CopyIn,
    CopyOut,
    Free,
    HeapAlloc,
    HeapFree,
    If,
    Launch,
    LibraryCall,
    Loop,
    Mode,
    Program,
    Statement,
    While,
)
from autotune.ir.order import verify_order
from autotune.ir.polyhedra import points
from autotune.ir.printer import show
from autotune.ir.simplify import simplify
from autotune.ir.tree import (
    Path,
    guarded_loads,
    local_names,
    loops_of,
    own_expressions,
    ranges_at,
    size_ranges,
    touched_names,
    walk_paths,
    written_names,
)
from autotune.ir.typing_rules import verify_types
from autotune.ir.work import statement_count

MOST_COPIES = 8192


def verify(program: Program, gpu: GpuLimits | None = None, is_lowered: bool = False) -> None:
    """Raise `IllegalScheduleError` unless types, scopes, bounds, races and the order are right."""
    with limits_for(program):
        _verify_statements(program, gpu, is_lowered)
        verify_order(program)
    for leaked in sorted(_buffers_after(program.body, program.resident) - program.resident):
        raise IllegalScheduleError(f"the device buffer of `{leaked}` is never freed")
    _verify_heap(program)


def limits_for(program: Program) -> AbstractContextManager[None]:
    return proof_limits(sum(map(statement_count, program.body)))


def _verify_statements(program: Program, gpu: GpuLimits | None, is_lowered: bool) -> None:
    for statement, path in walk_paths(program.body):
        verify_types(statement)
        _verify_expressions(program, statement, path)
        copies = math.prod(s.width for s in mapped(path, Mode.UNROLLED, Mode.FULLY_UNROLLED))
        if copies > MOST_COPIES:
            raise IllegalScheduleError(
                f"unrolling makes {copies} copies of a statement, over the limit of {MOST_COPIES}"
            )
        if isinstance(statement, Loop) and statement.mode.is_parallel_on_cpu:
            verdict, is_vector = classify(program, statement, path), statement.mode.is_vector
            shared = verdict.accumulators - {partial.array for partial in statement.partial_results}
            if verdict.kind is Kind.FOR or (shared and (is_vector or is_lowered)):
                sharers = "lanes" if is_vector else "threads"
                reason = verdict.reason or f"its {sharers} share an accumulator"
                raise IllegalScheduleError(f"loop `{statement.name}` would race: {reason}")
        elif isinstance(statement, LibraryCall):
            _verify_call(statement, path)
        elif isinstance(statement, Launch):
            if gpu is None:
                raise IllegalScheduleError(
                    "the schedule offloads to a GPU, but the target is a CPU"
                )
            _verify_buffers(program, statement)
            verify_kernel(program, statement, path, gpu)


def _verify_call(call: LibraryCall, path: Path) -> None:
    name = call.function.call
    for operand in call.reads + call.writes:
        if any(map(is_affine, operand.args)):
            raise IllegalScheduleError(f"`{name}` needs whole arrays, not `{show(operand)}`")
    if mapped(path, Mode.GRAPH):
        raise IllegalScheduleError(f"a graph cannot hold a call of `{name}`")


def _verify_heap(program: Program) -> None:
    missing = {c.name for c in program.locals if c.on_heap}
    for statement in program.body:
        if isinstance(statement, HeapAlloc):
            missing.discard(statement.array)
        elif isinstance(statement, HeapFree):
            missing.add(statement.array)
        for name in sorted(missing & touched_names((statement,))):
            raise IllegalScheduleError(f"`{name}` is used while it has no memory")


def _verify_buffers(program: Program, launch: Launch) -> None:
    """A later step may have given a kernel an array that was never put on the device."""
    outer = touched_names(launch.body) - local_names([launch])
    needed = {n for n in outer if program.containers[n].shape or n in written_names(launch.body)}
    for name in sorted(needed - {region.array for region in launch.regions}):
        raise IllegalScheduleError(f"kernel `{launch.name}` has no device buffer for `{name}`")


def _verify_expressions(program: Program, statement: Statement, path: Path) -> None:
    scopes = [step.locals for step in path if isinstance(step, Loop | Launch)]
    declared = {c.name: c for scope in (program.arguments, program.locals, *scopes) for c in scope}
    in_scope = {*program.symbols, *(loop.name for loop in loops_of(path))}
    for expr in own_expressions(statement):
        for name in sorted(symbols(expr) - in_scope):
            raise IllegalScheduleError(f"`{name}` is used outside its loop")
        for load, inner in guarded_loads(expr, path):
            if load.array not in declared:
                raise IllegalScheduleError(f"`{load.array}` is used outside its scope")
            container = declared[load.array]
            if (load.dtype, len(load.args)) != (container.dtype, len(container.shape)):
                raise IllegalScheduleError(
                    f"`{show(load)}` does not have its array's rank and dtype"
                )
            for subscript, size in zip(load.args, container.shape, strict=True):
                if is_affine(subscript) and not _inside(program, subscript, size, inner):
                    raise IllegalScheduleError(f"`{show(load)}` may be out of bounds")


def _inside(program: Program, subscript: Expr, size: Expr, path: Path) -> bool:
    outside: Expr = op("or", op("lt", subscript, 0), op("le", size, subscript))
    outside = simplify(outside, ranges_at(path, size_ranges(program)))
    if outside == FALSE:
        return True
    return bool(_reached(path, program.assumptions).intersect(points((), outside)).is_empty())


@lru_cache(maxsize=64)
def _reached(path: Path, assumptions: tuple[Expr, ...]) -> IslSet:
    return points(path, *assumptions)


def _buffers_after(body: Body, live: frozenset[str]) -> frozenset[str]:
    """Follow the device buffers through the host code: none is used dead or allocated twice."""
    for statement in body:
        used: list[str] = []
        match statement:
            case Alloc(array):
                if array in live:
                    raise IllegalScheduleError(f"the device buffer of `{array}` is allocated twice")
                live |= {array}
            case Free(array):
                used = [array]
            case CopyIn(region) | CopyOut(region):
                used = [region.array]
            case Launch(own_transfers=False):
                used = [region.array for region in statement.regions]
            case Loop() | While() | If():
                arms = [statement.body, statement.orelse if isinstance(statement, If) else ()]
                if any(_buffers_after(arm, live) != live for arm in arms):
                    raise IllegalScheduleError("a device buffer outlives the block that made it")
        for array in used:
            if array not in live:
                raise IllegalScheduleError(f"`{array}` has no device buffer where it is used")
        live -= set(used) if isinstance(statement, Free) else set()
    return live
