"""The pass that shortens loop bounds, by what the loops round them imply."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from autotune.ir.expr import Expr, Sym, fold, operands_of
from autotune.ir.immutable import changed
from autotune.ir.kernels import launch_of
from autotune.ir.linear import Linear, Ranges, is_affine, linear, never_wraps
from autotune.ir.nodes import Loop, Program, Statement
from autotune.ir.tree import Path, loops_of, map_with_paths, ranges_at, size_ranges
from autotune.targets.machine import Target


def drop_implied_bounds(program: Program, target: Target) -> Program:
    """On the host, write `min(n, k + 1)` as `k + 1` in a loop where `k < n`, also for unknown `n`."""
    sizes = size_ranges(program)

    def change(loop: Statement, path: Path) -> Statement:
        if not isinstance(loop, Loop) or launch_of(path):
            return loop
        around, ranges = loops_of(path), ranges_at(path, sizes)
        start = _shortened("max", loop.start, around, ranges)
        return changed(loop, start=start, stop=_shortened("min", loop.stop, around, ranges))

    return map_with_paths(program, change)


def _shortened(
    name: Literal["min", "max"], bound: Expr, around: Sequence[Loop], ranges: Ranges
) -> Expr:
    kept, sign = operands_of(name, bound), 1 if name == "min" else -1
    exact = _exact_operands(name, bound, ranges) if kept[1:] else []
    for operand in list(exact):
        others = list(exact)
        others.remove(operand)
        gaps = ((linear(operand) - linear(other)) * sign for other in others)
        if any(_is_never_negative(gap, around, ranges) for gap in gaps):
            exact = others
            kept.remove(operand)
    return fold(name, kept)


def _exact_operands(name: str, bound: Expr, ranges: Ranges) -> list[Expr]:
    """Those that read no memory, and for which the rules of algebra hold."""
    return [e for e in operands_of(name, bound) if is_affine(e) and never_wraps(linear(e), ranges)]


def _is_never_negative(form: Linear, around: Sequence[Loop], ranges: Ranges) -> bool:
    """From the inside out, each index gives way to the end of its loop where the form is least."""
    if form.interval(ranges)[0] >= 0:
        return True
    if not (varying := [n for n, loop in enumerate(around) if Sym(loop.name) in form.terms]):
        return False
    loop, outer = around[varying[-1]], around[: varying[-1]]
    factor, rest = form.terms[Sym(loop.name)], form.without(Sym(loop.name))
    if factor > 0:
        ends = [linear(first) for first in _exact_operands("max", loop.start, ranges)]
    else:
        ends = [linear(stop) - 1 for stop in _exact_operands("min", loop.stop, ranges)]
    return any(_is_never_negative(rest + end * factor, outer, ranges) for end in ends)
