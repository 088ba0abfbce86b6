"""Give loops one shape however they were written: split apart, and ordered by stride."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from autotune.ir.dependences import accesses
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import symbols
from autotune.ir.nodes import Body, Loop, Program
from autotune.ir.tree import find_all, locate, with_replaced
from autotune.transformations.bands import longest_band
from autotune.transformations.distribution import separable_groups, split
from autotune.transformations.interchange import LoopInterchange


def distributed(program: Program) -> Program:
    """Give each inner loop a nest of its own. Plain statements in a row stay together."""
    for name in [loop.name for loop in reversed(find_all(program.body, Loop))]:
        loop, path = locate(program, name)
        if not find_all(loop.body, Loop):
            continue
        groups: list[Body] = []
        for group in separable_groups(program, loop, path)[0]:
            if groups and not find_all(groups[-1] + group, Loop):
                groups[-1] += group
            else:
                groups.append(group)
        if len(groups) > 1:
            program = with_replaced(program, loop, *split(loop, groups))
    return program


def stride_cost(name: str, body: Body) -> int:
    """How far the accesses of a body jump from one iteration of a loop to the next."""
    cost = 0
    for access in set(accesses(body)):
        axes = [n for n, e in enumerate(reversed(access.load.args)) if name in symbols(e)]
        cost += 8 ** max(axes) * (1 + access.writes) if axes else 0
    return cost


def by_stride(band: Sequence[Loop]) -> list[str]:
    """Long strides first. A loop that moves no access keeps its place."""
    costs = {loop.name: stride_cost(loop.name, band[-1].body) for loop in band}
    moving = sorted((name for name, cost in costs.items() if cost), key=lambda name: -costs[name])
    return [moving.pop(0) if cost else name for name, cost in costs.items()]


def ordered_by_stride(program: Program) -> Program:
    done: set[str] = set()
    for name in [loop.name for loop in find_all(program.body, Loop)]:
        if name not in done:
            band = longest_band(locate(program, name)[0])
            with suppress(IllegalScheduleError):  # then the band without this loop gets its turn
                program = LoopInterchange(tuple(by_stride(band))).apply(program)
                done.update(loop.name for loop in band)
    return program
