from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from autotune.ir.dependences import Part, context, meetings
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import Expr, Load, can_fail, const, fold, loads, operands_of, symbols
from autotune.ir.nodes import Assign, Body, Loop, Mode, Program
from autotune.ir.operators import identity
from autotune.ir.printer import show
from autotune.ir.tree import (
    Path,
    local_names,
    locate,
    loops_of,
    splice,
    walk_paths,
    with_local,
    written_names,
)
from autotune.transformations.bands import require_unused
from autotune.transformations.base import LoopName, Transformation, require
from autotune.transformations.buffers import Buffer


@dataclass(frozen=True)
class LocalAccumulation(Transformation):
    """Gather a reduction loop's updates in registers, and add them to memory once, after it.

    With `scales_last`, a factor that all terms of a sum share multiplies the sum instead.

    Example on `matmul`: LoopInterchange(("i", "j", "k")), LocalAccumulation("k")
    """

    loop: LoopName
    scales_last: bool = False

    def apply(self, program: Program) -> Program:
        loop, _ = locate(program, self.loop)
        require(loop.mode in (Mode.SERIAL, Mode.UNROLLED), f"loop `{loop.name}` is parallel")
        arrays = {s.target.array for s, _ in _updates(loop) if loop.name not in symbols(s.target)}
        require(arrays, f"loop `{loop.name}` accumulates into nothing")
        return accumulate(program, loop.name, arrays, scales_last=self.scales_last)


def _updates(loop: Loop) -> list[tuple[Assign, Path]]:
    private = local_names([loop])
    found = [(s, path) for s, path in walk_paths([loop]) if isinstance(s, Assign) and s.combine]
    return [(s, path) for s, path in found if s.target.array not in private]


def _scales(update: Assign, path: Path, changing: Collection[str]) -> list[Expr]:
    """The factors that are the same in every term, unless there are no others."""
    indices, factors = {loop.name for loop in loops_of(path)}, operands_of("mul", update.value)
    same = [
        factor
        for factor in factors
        if not symbols(factor) & indices
        and not can_fail(factor)
        and not any(load.args or load.array in changing for load in loads(factor))
    ]
    return same if update.combine == "add" and len(same) < len(factors) else []


def accumulate(
    program: Program, name: str, arrays: Collection[str], lane: str = "", scales_last: bool = False
) -> Program:
    """Privatise the loop's updates of these arrays, with a result for each index of `lane`."""
    loop, path = locate(program, name)
    part = Part((), (loop,), ())
    for meeting in meetings([part], [part], context(program, path)):
        updated = meeting.first.combine or meeting.second.combine
        if meeting.first.load.array in arrays and updated and not meeting.commutes:
            raise IllegalScheduleError(f"{meeting} inside loop `{name}`")
    before: Body = ()
    after: Body = ()
    body: Body = (loop,)
    buffers: list[Buffer] = []
    changing = written_names((loop,))
    for update, inner in _updates(loop):
        target = update.target
        if target.array not in arrays:
            continue
        require(
            not symbols(target) & {name, lane}
            and not can_fail(target)
            and not any(load.array in changing for e in target.args for load in loads(e)),
            f"`{show(target)}` is not the same element throughout loop `{name}`",
        )
        bounds = (e for s in loops_of(inner) for e in (s.start, s.stop))
        require(
            not any(load.array in changing for e in bounds for load in loads(e)),
            f"loop `{name}` computes the bounds of its inner loops",
        )
        label = f"{name}.sum{len(buffers) or ''}"
        buffer = Buffer.over(
            program, label, target.dtype, symbols(target) | {lane}, path, inner, lane
        )
        buffers.append(buffer)
        neutral = const(identity(update.combine or "", target.dtype), target.dtype)
        before += buffer.everywhere("clear").around((Assign(buffer.cell_in("clear"), neutral),))
        moved = buffer.moved(target, "merge")
        assert isinstance(moved, Load)
        scales = _scales(update, inner, changing) if scales_last else []
        total = fold("mul", [*scales, buffer.cell_in("merge")])
        merge = replace(update, target=moved, value=total, original_time=())
        after += buffer.where_used("merge").around((merge,))
        term = (
            fold("mul", [f for f in operands_of("mul", update.value) if f not in scales])
            if scales
            else update.value
        )
        body = splice(body, update, [replace(update, target=buffer.cell, value=term, atomic=False)])
    require_unused(program, [buffer.container.name for buffer in buffers])
    return with_local(program, loop, before + body + after, *(b.container for b in buffers))
