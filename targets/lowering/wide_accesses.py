"""Which accesses of a thread's unrolled loop can be one aligned load or store of up to 16 bytes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from autotune.ir.dtypes import itemsize
from autotune.ir.expr import ZERO, Const, Expr, Load, op
from autotune.ir.kernels import launch_of
from autotune.ir.limits import WIDEST_BYTES
from autotune.ir.linear import coefficient, is_affine, linear
from autotune.ir.nodes import Assign, Container, Loop, Mode, Program, Statement
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import Path, guarded_loads, map_with_paths, own_expressions, written_names
from autotune.targets.machine import Target


def widen_accesses(program: Program, target: Target) -> Program:
    """Mark the accesses of a GPU thread's unrolled loop that can be one aligned load or store."""

    def change(loop: Statement, path: Path) -> Statement:
        if not isinstance(loop, Loop) or not (launch := launch_of(path)):
            return loop
        buffers = {region.array: program.containers[region.array] for region in launch.regions}
        return replace(loop, wide_accesses=tuple(_wide_accesses(loop, buffers)))

    return map_with_paths(program, change)


def _wide_accesses(loop: Loop, buffers: Mapping[str, Container]) -> list[Load]:
    stores = [s for s in loop.body if isinstance(s, Assign)]
    whole = loop.mode is Mode.UNROLLED and (loop.start, loop.stop) == (ZERO, Const(loop.width))
    if not whole or loop.width not in (2, 4, 8, 16) or len(stores) < len(loop.body):
        return []
    found = [pair for s in stores for e in own_expressions(s) for pair in guarded_loads(e, ())]
    atomic = {store.target.array for store in stores if store.atomic}
    written = written_names(loop.body)

    def stands_alone(load: Load) -> bool:
        """A copy in registers must not miss a store through another subscript."""
        return load.array not in written or all(
            x == load for x, _ in found if x.array == load.array
        )

    return [
        load
        for load in dict.fromkeys(load for load, guards in found if not guards)
        if load.array in buffers.keys() - atomic
        and _is_aligned_run(load, loop, buffers[load.array])
        and stands_alone(load)
    ]


def _is_aligned_run(load: Load, loop: Loop, container: Container) -> bool:
    steps = [coefficient(e, loop.name) if is_affine(e) else None for e in load.args]
    if steps != [0] * (len(steps) - 1) + [1]:
        return False
    offset: Expr = ZERO
    for subscript, size in zip(load.args, container.shape, strict=True):
        offset = op("add", op("mul", offset, size), subscript)
    first = linear(simplify(substitute(offset, {loop.name: ZERO})))
    multiple = min(loop.width, WIDEST_BYTES // itemsize(load.dtype))
    return all(n % multiple == 0 for n in (first.constant, *first.terms.values()))
