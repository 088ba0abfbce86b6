"""Find the stores that may go past the CPU's caches."""

from __future__ import annotations

from autotune.ir.dtypes import itemsize
from autotune.ir.expr import Load
from autotune.ir.kernels import launch_of
from autotune.ir.linear import coefficient, interval, is_affine
from autotune.ir.nodes import Assign, Loop, Mode, Program
from autotune.ir.tree import (
    Path,
    exact_ranges,
    extent,
    find_all,
    ranges_at,
    read_names,
    walk_paths,
)

# Only whole cache lines are streamed, so a short row would be mostly its ragged ends.
_LEAST_ROW_BYTES = 2048


def streamable(program: Program, loop: Loop, path: Path) -> tuple[Load, ...]:
    """The rows that a vector loop fills, of arrays that the caller sees and the program never reads."""
    if loop.mode is not Mode.VECTOR or launch_of(path):
        return ()
    stores = find_all(loop.body, Assign)
    length = extent(loop, ranges_at(path, exact_ranges(program)))
    return tuple(
        store.target
        for store in loop.body
        if isinstance(store, Assign)
        and not store.combine
        and length * itemsize(store.target.dtype) >= _LEAST_ROW_BYTES
        and _is_row(store.target, loop.name)
        and sum(other.target.array == store.target.array for other in stores) == 1
        and store.target.array in program.visible - read_names(program.body)
    )


def _is_row(target: Load, index: str) -> bool:
    steps = [coefficient(subscript, index) for subscript in target.args]
    return all(map(is_affine, target.args)) and steps == [0] * (len(steps) - 1) + [1]


def streamed_bytes(program: Program) -> int:
    loops = ((s, path) for s, path in walk_paths(program.body) if isinstance(s, Loop))
    arrays = {
        program.containers[row.array] for s, path in loops for row in streamable(program, s, path)
    }
    return sum(interval(c.elements, exact_ranges(program))[1] * itemsize(c.dtype) for c in arrays)
