"""Recheck a finished program on its own, trusting none of the steps that made it."""

from __future__ import annotations

import math

from autotune.ir.dependences import Kind, classify
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import FALSE, Expr, op, symbols
from autotune.ir.kernel_verifier import verify_kernel
from autotune.ir.limits import GpuLimits
from autotune.ir.linear import is_affine
from autotune.ir.nodes import (
    Alloc,
    Body,
    CopyIn,
    CopyOut,
    Free,
    If,
    Launch,
    Loop,
    Mode,
    Program,
    Statement,
    While,
)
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

MOST_COPIES = 8192


def verify(program: Program, gpu: GpuLimits | None = None) -> None:
    """Raise unless names are in scope, subscripts in bounds and parallel loops free of races."""
    for statement, path in walk_paths(program.body):
        _verify_expressions(program, statement, path)
        copies = math.prod(loop.width for loop in loops_of(path) if loop.mode is Mode.UNROLLED)
        if copies > MOST_COPIES:
            raise IllegalScheduleError(
                f"unrolling makes {copies} copies of a statement, over the limit of {MOST_COPIES}"
            )
        if isinstance(statement, Loop) and statement.mode in (Mode.THREADS, Mode.VECTOR):
            verdict = classify(program, statement, path)
            if verdict.kind is Kind.FOR or (verdict.accumulators and statement.mode is Mode.VECTOR):
                reason = verdict.reason or "its lanes share an accumulator"
                raise IllegalScheduleError(f"loop `{statement.name}` would race: {reason}")
        elif isinstance(statement, Launch):
            if gpu is None:
                raise IllegalScheduleError(
                    "the schedule offloads to a GPU, but the target is a CPU"
                )
            _verify_buffers(program, statement)
            verify_kernel(program, statement, path, gpu)
    for leaked in sorted(_buffers_after(program.body, program.resident) - program.resident):
        raise IllegalScheduleError(f"the device buffer of `{leaked}` is never freed")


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
            for subscript, size in zip(load.args, declared[load.array].shape, strict=True):
                if is_affine(subscript) and not _inside(program, subscript, size, inner):
                    raise IllegalScheduleError(f"`{show(load)}` may be out of bounds")


def _inside(program: Program, subscript: Expr, size: Expr, path: Path) -> bool:
    outside: Expr = op("or", op("lt", subscript, 0), op("le", size, subscript))
    outside = simplify(outside, ranges_at(path, size_ranges(program)))
    return outside == FALSE or points(path, outside, *program.assumptions).is_empty()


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
