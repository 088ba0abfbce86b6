"""Passes that prepare the CPU's vector code."""

from __future__ import annotations

from dataclasses import replace

from autotune.ir.dtypes import FLOATS, HALVES, itemsize
from autotune.ir.expr import Const, Expr, Load, Op, can_fail, is_small_power, op, rewrite, symbols
from autotune.ir.immutable import changed
from autotune.ir.kernels import launch_of
from autotune.ir.linear import coefficient
from autotune.ir.nodes import Assign, Launch, Loop, Mode, Program, Statement
from autotune.ir.operators import OPERATORS
from autotune.ir.simplify import evaluate, simplify
from autotune.ir.tree import (
    Path,
    checks_in,
    extent,
    find_all,
    local_names,
    loops_of,
    map_own_expressions,
    map_with_paths,
    ranges_at,
    read_names,
    size_ranges,
    written_names,
)
from autotune.targets.machine import Target

# gcc spills the innermost loop's pointers once this many loops around it compete for registers.
_LEAST_DEPTH = 3
# Beside so many iterations, a call costs little.
_LEAST_ROW = 192


def multiply_powers(program: Program, target: Target) -> Program:
    """Compute small whole and half powers of floats by multiplying, except under `strict_fp`."""

    def rule(expr: Expr) -> Expr:
        return Op("small_pow", expr.args, expr.dtype) if is_small_power(expr) else expr

    def change(statement: Statement, path: Path) -> Statement:
        if isinstance(statement, Launch):
            return statement
        return map_own_expressions(statement, lambda expr: rewrite(expr, rule))

    return program if program.strict_fp else map_with_paths(program, change)


def vector_form(expr: Expr) -> Expr:
    if not isinstance(expr, Op) or expr.dtype not in FLOATS or expr.dtype in HALVES:
        return expr
    forms = (f"{prefix}_{expr.op}" for prefix in (expr.dtype, "vector"))
    return changed(expr, op=next((form for form in forms if form in OPERATORS), expr.op))


def use_vector_math(program: Program, target: Target) -> Program:
    """On the host, use the forms of math functions that vectorise well, except under `strict_fp`."""

    def change(statement: Statement, path: Path) -> Statement:
        if isinstance(statement, Launch) or launch_of(path):
            return statement
        return map_own_expressions(statement, lambda expr: rewrite(expr, vector_form))

    return program if program.strict_fp else map_with_paths(program, change)


def choose_vector_code(program: Program, target: Target) -> Program:
    """Write a vector loop in registers where it fits them, else with OpenMP's pragma if that is safe."""

    def change(loop: Statement, path: Path) -> Statement:
        if not isinstance(loop, Loop) or loop.mode is not Mode.VECTOR or launch_of(path):
            return loop
        partial = {p.array for outer in loops_of(path) for p in outer.partial_results}
        lanes = _register_lanes(loop, target.cpu.vector_bytes)
        if lanes and partial.isdisjoint(written_names(loop.body)):
            return replace(loop, mode=Mode.EXPLICIT_VECTOR, width=lanes)
        # gcc applies the pragma to inner loops too, and drops the dependences that they carry.
        # It can also lose lanes of a reduction under it, such as that of the checks' fault code.
        is_flat = all(inner.mode is Mode.FULLY_UNROLLED for inner in find_all(loop.body, Loop))
        return (
            loop if is_flat and not checks_in(loop.body) else replace(loop, mode=Mode.AUTO_VECTOR)
        )

    return map_with_paths(program, change)


def outline_rows(program: Program, target: Target) -> Program:
    """Make a long vector loop deep in a nest a function, so that its pointers stay in registers."""
    ranges = size_ranges(program)

    def change(loop: Statement, path: Path) -> Statement:
        if not isinstance(loop, Loop) or loop.mode is not Mode.VECTOR or launch_of(path):
            return loop
        around = loops_of(path)
        is_row = extent(loop, ranges_at(path, ranges)) >= _LEAST_ROW and not loop.poll_interval
        is_deep = len(around) >= _LEAST_DEPTH and not any(s.partial_results for s in around)
        return replace(loop, is_outlined=is_row and is_deep)

    return map_with_paths(program, change)


def overlap_last_vectors(program: Program, target: Target) -> Program:
    """End a short row with one whole vector, where storing some elements twice changes nothing."""

    def change(loop: Statement, path: Path) -> Statement:
        if not isinstance(loop, Loop) or loop.mode is not Mode.VECTOR or launch_of(path):
            return loop
        if loop.wraps or loop.streamed or loop.poll_interval:  # these are printed in stretches
            return loop
        count = simplify(op("sub", loop.stop, loop.start))
        is_short = isinstance(count, Const) and loop.width < count.value < _LEAST_ROW
        lasting = written_names(loop.body) - local_names([loop])
        is_repeatable = lasting.isdisjoint(read_names(loop.body)) and not any(
            store.combine and store.target.array in lasting for store in find_all(loop.body, Assign)
        )
        is_ragged = is_short and evaluate(count, {}) % loop.width > 0
        return replace(loop, overlaps=is_ragged and is_repeatable)

    return map_with_paths(program, change)


def _register_lanes(loop: Loop, register_bytes: int) -> int:
    """The lanes of a register if the loop is whole registers of plain arithmetic, else 0."""
    stores = [s for s in loop.body if isinstance(s, Assign)]
    dtypes = {store.target.dtype for store in stores}
    if len(stores) < len(loop.body) or len(dtypes) != 1 or not dtypes <= set(FLOATS) - set(HALVES):
        return 0
    if not isinstance(loop.start, Const) or not isinstance(loop.stop, Const) or loop.locals:
        return 0
    count = int(loop.stop.value - loop.start.value)
    lanes = min(register_bytes // itemsize(dtypes.pop()), count & -count)
    plain = all(
        store.combine in (None, "add", "mul")
        and loop.name in symbols(store.target)
        and _is_plain(store.target, loop.name)
        and _is_plain(store.value, loop.name)
        for store in stores
    )
    return lanes if plain and lanes > 1 and 0 < count <= loop.width else 0


def _is_plain(expr: Expr, index: str) -> bool:
    if can_fail(expr):
        return False
    if index not in symbols(expr):
        return True
    if isinstance(expr, Load):
        return [coefficient(e, index) for e in expr.args] == [0] * (len(expr.args) - 1) + [1]
    plain = isinstance(expr, Op) and expr.op in ("add", "sub", "mul", "div", "neg")
    return plain and all(_is_plain(arg, index) for arg in expr.args)
