from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from autotune.ir.dependences import context, dependences, whole
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import ONE, ZERO, Expr, Load, Op, can_fail, const, fold, loads, op, symbols
from autotune.ir.linear import coefficient, is_affine
from autotune.ir.nodes import Assign, Loop, Program, Routine, View
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import Path, with_replaced
from autotune.transformations.bands import longest_band, serial_loop
from autotune.transformations.base import LoopName, Transformation, require
from autotune.transformations.gpu.mapping import on_device
from autotune.transformations.made import NewElement, Role


@dataclass(frozen=True)
class LibraryOffload(Transformation):
    """Hand a nest that is a memset, a memcpy or a (batched) matmul to the vendor's library.

    The node `loop.kernel` does its own transfers until they are extracted. A layout that the
    library does not take gets a plain strided GPU kernel.

    Example on `matmul`: LibraryOffload("i")
    """

    loop: LoopName

    def apply(self, program: Program) -> Program:
        loop, path = serial_loop(program, self.loop)
        launch = on_device(program, f"{loop.name}.kernel", (loop,), path)
        routine = recognise(program, loop, path)
        return with_replaced(program, loop, replace(launch, routine=routine, own_transfers=True))

    def roles(self, before: Program, after: Program) -> Iterator[NewElement]:
        yield NewElement(f"{self.loop}.kernel", Role.KERNEL, self.loop)


def recognise(program: Program, loop: Loop, path: Path) -> Routine:
    problem = f"loop `{loop.name}` is no memset, memcpy or matmul"
    band = longest_band(loop)
    indices = {step.name for step in band}
    store = band[-1].body[0] if len(band[-1].body) == 1 else None
    if not isinstance(store, Assign) or can_fail(store.value) or band[-1].locals:
        raise IllegalScheduleError(f"{problem}: it is not one plain assignment")
    bounds = [e for step in band for e in (step.start, step.stop)]
    require(
        all(is_affine(e) and not symbols(e) & indices for e in bounds),
        f"{problem}: it is not a box",
    )
    target, value = store.target, store.value

    def is_fixed(expr: Expr) -> bool:
        return not symbols(expr) & indices and not any(x.args or x == target for x in loads(expr))

    for conflict in dependences([whole(band)], context(program, path)):
        # A library copies overlapping regions as if it read everything first.
        allowed = conflict.commutes if store.combine else not conflict.first.writes
        require(allowed, f"{problem}: {conflict}")
    if not store.combine and is_fixed(value):
        return Routine("memset", (_view(program, target, band, band),), value)
    if not store.combine and isinstance(value, Load):
        lasts = [symbols(x.args[-1]) & indices if x.args else None for x in (target, value)]
        require(lasts[0] == lasts[1], f"{problem}: it transposes or broadcasts")
        return Routine(
            "memcpy", tuple(_view(program, x, band, band) for x in (target, value)), ZERO
        )
    factors = _factors(value)
    operands = [f for f in factors if isinstance(f, Load) and not is_fixed(f)]
    scales = [f for f in factors if is_fixed(f)]
    is_product = len(operands) == 2 == len(factors) - len(scales)
    require(
        store.combine == "add" and target.dtype in ("float32", "float64") and is_product, problem
    )
    left, right = operands

    def loops_in(*pattern: bool) -> list[Loop]:
        return [
            s for s in band if tuple(s.name in symbols(x) for x in (target, left, right)) == pattern
        ]

    rows, columns, sums = (
        loops_in(True, True, False),
        loops_in(True, False, True),
        loops_in(False, True, True),
    )
    batch = loops_in(True, True, True) + rows[:-1] + columns[:-1]
    require(rows and columns and len(sums) == 1 and len(batch) + 3 == len(band), problem)
    m, n, k = rows[-1], columns[-1], sums[0]
    views = (
        _view(program, x, [*batch, *axes], band)
        for x, axes in ((target, (m, n)), (left, (m, k)), (right, (k, n)))
    )
    return Routine("matmul", tuple(views), fold("mul", [const(1, target.dtype), *scales]))


def _factors(expr: Expr) -> list[Expr]:
    match expr:
        case Op("mul", (left, right)):
            return _factors(left) + _factors(right)
        case Op("neg", (value,)):
            return [const(-1, expr.dtype), *_factors(value)]
    return [expr]


def _view(program: Program, load: Load, axes: Sequence[Loop], band: Sequence[Loop]) -> View:
    shape = program.containers[load.array].shape
    pitches = [fold("mul", shape[axis + 1 :] or [ONE]) for axis in range(len(shape))]

    def flattened(subscripts: Sequence[Expr | int]) -> Expr:
        terms = (op("mul", s, pitch) for s, pitch in zip(subscripts, pitches, strict=True))
        return simplify(fold("add", [ZERO, *terms]))

    strides = []
    for loop in axes:
        steps = [
            c for e in load.args if is_affine(e) and (c := coefficient(e, loop.name)) is not None
        ]
        require(
            len(steps) == len(shape) > 0, f"`{load.array}` is not walked with a constant stride"
        )
        strides.append(flattened(steps))
    first = [substitute(e, {loop.name: loop.start for loop in band}) for e in load.args]
    extents = tuple(simplify(op("max", op("sub", s.stop, s.start), 0)) for s in axes)
    return View(load.array, flattened(first), extents, tuple(strides))
