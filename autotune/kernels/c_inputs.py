"""Generate arguments for a C function from its signature and its array accesses."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from autotune.frontends.c.lift import lift
from autotune.frontends.core.signature import ArrayType, extent_name
from autotune.ir.bounds import resolve
from autotune.ir.dtypes import FLOATS
from autotune.ir.errors import UsageError, unknown
from autotune.ir.expr import Expr
from autotune.ir.footprints import touched_rows
from autotune.ir.linear import SIZE_LIMIT
from autotune.ir.nodes import Program
from autotune.ir.simplify import evaluate
from autotune.ir.tree import touched_names
from autotune.kernels.arguments import Arguments
from autotune.kernels.c_source import CSource, as_declared
from autotune.kernels.memory import require_memory

_DEFAULT_FLOAT = 1.5
_LARGEST_INTEGER = 100


def rows_used(program: Program) -> dict[str, Expr]:
    """How many rows of each array the program may touch."""
    used = touched_names(program.body)
    arrays = (c.name for c in program.arguments if c.shape and c.name in used)
    return {name: touched_rows(program, program.body, name).stop for name in arrays}


def scalar_arguments(source: CSource, given: Mapping[str, float]) -> dict[str, Any]:
    numbers = {name: p for name, p in source.parameters.items() if not p.extents}
    for name in sorted(given.keys() - numbers.keys()):
        raise UsageError(unknown("size", name, numbers))
    values = {n: _DEFAULT_FLOAT for n, p in numbers.items() if p.variable.type.dtype in FLOATS}
    values |= given
    if missing := [name for name in numbers if name not in values]:
        raise UsageError(f"`{source.name}` needs {' '.join(f'--size {n}=...' for n in missing)}")
    return {name: as_declared(numbers[name], value) for name, value in values.items()}


def made_arguments(source: CSource, given: Mapping[str, float]) -> tuple[Any, ...]:
    values = scalar_arguments(source, given)
    scalars = Arguments(values)
    dtypes = {n: p.variable.type.dtype for n, p in source.parameters.items() if p.extents}
    types = scalars.types | {name: ArrayType(dtype, 1) for name, dtype in dtypes.items()}
    lifted = lift(source.function, types, scalars.sizes, dict.fromkeys(dtypes), strict_fp=False)
    sizes = scalars.sizes | {extent_name(name, 0): SIZE_LIMIT for name in dtypes}
    rows = rows_used(resolve(lifted.program, sizes))
    shapes = {}
    for name in dtypes:
        counts = [e for e in (lifted.declared_rows.get(name), rows.get(name)) if e]
        count = max((n for e in counts if (n := evaluate(e, sizes)) < SIZE_LIMIT), default=None)
        if count is None and counts:
            raise UsageError(
                f"only the data says how long `{name}` must be: make the arguments with --inputs FILE:FUNC"
            )
        shapes[name] = (max(count or 0, 0), *(evaluate(e, sizes) for e in lifted.row_shapes[name]))
    require_memory(sum(np.dtype(dtypes[n]).itemsize * math.prod(s) for n, s in shapes.items()))
    # Integers may be subscripts, so they stay below every size.
    most = min([_LARGEST_INTEGER, *(shape[0] for shape in shapes.values())])
    random = np.random.default_rng(0)
    return tuple(
        values[name] if name in values else _filled(random, shapes[name], dtypes[name], most)
        for name in source.parameters
    )


def _filled(random: np.random.Generator, shape: tuple[int, ...], dtype: str, most: int) -> Any:
    if dtype not in FLOATS:
        return random.integers(0, max(most, 1), shape).astype(dtype)
    array = random.random(shape, dtype)  # type: ignore[call-overload]
    array += 0.5
    if len(shape) == 2 and shape[0] == shape[1]:
        # A diagonally dominant matrix keeps the results of solvers and factorisations finite.
        array[np.diag_indices(shape[0])] += 2 * shape[0]
    return array
