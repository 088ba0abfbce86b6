"""Generate arguments for a C function from its signature and its array accesses."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from autotune.frontends.c.lift import lift, rows_in
from autotune.frontends.c.signature import Parameter, Role
from autotune.frontends.core.signature import extent_name
from autotune.ir.bounds import resolve
from autotune.ir.dependences import accesses
from autotune.ir.dtypes import FLOATS
from autotune.ir.errors import UsageError, unknown
from autotune.ir.expr import Expr, op
from autotune.ir.footprints import extreme, touched_rows
from autotune.ir.linear import SIZE_LIMIT
from autotune.ir.nodes import Program
from autotune.ir.simplify import evaluate
from autotune.ir.tree import loops_of, touched_names
from autotune.kernels.c_arguments import as_number
from autotune.kernels.c_source import CSource
from autotune.kernels.memory import require_memory
from autotune.kernels.source import Outline

_DEFAULT_FLOAT = 1.5
_LARGEST_INTEGER = 100


def rows_used(program: Program) -> dict[str, Expr]:
    """How many rows of each array the program may touch."""
    used = touched_names(program.body)
    arrays = (c.name for c in program.arguments if c.shape and c.name in used)
    return {name: touched_rows(program, program.body, name).stop for name in arrays}


def scalar_arguments(source: CSource, given: Mapping[str, float]) -> dict[str, Any]:
    """The numbers among the parameters, and among the members of their structs."""
    numbers = {
        name: p
        for name, p in source.parameters.items()
        if not p.origin.is_global and (not p.extents or p.role is Role.CELL)
    }
    for name in sorted(given.keys() - numbers.keys()):
        raise UsageError(unknown("size", name, numbers))
    values: dict[str, float] = {n: 0 for n, p in numbers.items() if p.role is Role.CELL}
    values |= {n: _DEFAULT_FLOAT for n, p in numbers.items() if p.variable.type.dtype in FLOATS}
    values |= given
    if missing := [name for name in numbers if name not in values]:
        raise UsageError(f"`{source.name}` needs {' '.join(f'--size {n}=...' for n in missing)}")
    return {name: as_number(numbers[name], value) for name, value in values.items()}


def made_arguments(source: CSource, given: Mapping[str, float]) -> tuple[Any, ...]:
    """Structs are dicts, and so are arrays of them. Globals keep the values that they have."""
    values = scalar_arguments(source, given)
    arrays = {
        name: p
        for name, p in source.parameters.items()
        if p.extents and p.role is Role.INPUT and not p.origin.is_global
    }
    empty = {n: np.empty([0] * len(p.extents), p.variable.type.dtype) for n, p in arrays.items()}
    shapes = _shapes(source, _assembled(source, values | empty), arrays)
    require_memory(sum(empty[name].itemsize * math.prod(s) for name, s in shapes.items()))
    # Integers may be subscripts, so they stay below every size.
    most = min([_LARGEST_INTEGER, *(shape[0] for shape in shapes.values())])
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values[name] = _filled(random, shape, empty[name].dtype.name, most)
    return tuple(_assembled(source, values).values())


def _assembled(source: CSource, values: Mapping[str, Any]) -> dict[str, Any]:
    roots: dict[str, Any] = {name: {} for name in source.function.names}

    def struct_at(path: Iterable[str]) -> dict[str, Any]:
        return reduce(lambda owner, step: owner.setdefault(step, {}), path, roots)

    for origin in source.function.never_null:
        struct_at(() if origin.is_global else origin.path)
    for name, value in values.items():
        *way, last = source.parameters[name].origin.path
        struct_at(way)[last] = value
    return roots


def _shapes(
    source: CSource, given: Mapping[str, Any], arrays: Mapping[str, Parameter]
) -> dict[str, tuple[int, ...]]:
    """Lift the function for endless arrays, to see how far it reaches into each."""
    arguments = source.arguments(given)
    outline = Outline.of(arguments)
    endless = [e for n, p in arrays.items() for e in (extent_name(n, 0), *p.open_extents)]
    sizes = arguments.sizes | dict.fromkeys(endless, SIZE_LIMIT)
    lengths = {**outline.lengths, **dict.fromkeys(arrays)}
    lifted = lift(source.function, arguments.types, source.known(sizes), lengths, strict_fp=False)
    for name, inner in lifted.row_shapes.items():
        sizes[extent_name(name, 0)] = (
            rows_in(lengths[name], [evaluate(e, sizes) for e in inner]) or 0
        )
    program = resolve(lifted.program, sizes)
    rows = rows_used(program)

    def enough(name: str, counts: Iterable[Expr | None]) -> int:
        found = [evaluate(count, sizes) for count in counts if count]
        if found and min(found) >= SIZE_LIMIT:
            raise UsageError(
                f"only the data says how long `{name}` must be: make the arguments with --inputs FILE:FUNC"
            )
        return max([0, *(count for count in found if count < SIZE_LIMIT)])

    def extent(name: str, axis: int, declared: Expr) -> int:
        if extent_name(name, axis) not in arrays[name].open_extents:
            return evaluate(declared, sizes)
        touched = (a for a in accesses(program.body) if a.load.array == name)
        ends = (extreme(op("add", a.load.args[axis], 1), loops_of(a.path), True) for a in touched)
        return enough(name, [end or declared for end in ends])

    return {
        name: (
            enough(name, [lifted.declared_rows.get(name), rows.get(name)]),
            *(extent(name, axis, e) for axis, e in enumerate(lifted.row_shapes[name], start=1)),
        )
        for name in arrays
    }


def _filled(random: np.random.Generator, shape: tuple[int, ...], dtype: str, most: int) -> Any:
    if dtype not in FLOATS:
        return random.integers(0, max(most, 1), shape).astype(dtype)
    array = random.random(shape, dtype)  # type: ignore[call-overload]
    array += 0.5
    if len(shape) == 2 and shape[0] == shape[1]:
        # A diagonally dominant matrix keeps the results of solvers and factorisations finite.
        array[np.diag_indices(shape[0])] += 2 * shape[0]
    return array
