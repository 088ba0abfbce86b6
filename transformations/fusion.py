from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.ir.dependences import Part, broken_dependence, context
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import ONE, ZERO, Expr, Sym, can_fail, loads, op
from autotune.ir.nodes import Assign, Body, If, Loop, Program, Statement, While
from autotune.ir.siblings import siblings, with_siblings
from autotune.ir.simplify import simplify
from autotune.ir.tree import guarded, substitute_in, touched_names, walk, written_names
from autotune.transformations.bands import serial_loop
from autotune.transformations.base import LoopName, Transformation, require, require_between


@dataclass(frozen=True)
class LoopFusion(Transformation):
    """Merge a loop into an earlier one, running `shift` iterations behind. What lies between steps aside.

    Example on `two_passes`: LoopFusion("i", "j")
    """

    first: LoopName
    second: LoopName
    shift: int = 0

    def apply(self, program: Program) -> Program:
        require_between(self.shift, -1024, 1024, "the shift")
        first, path = serial_loop(program, self.first)
        second, _ = serial_loop(program, self.second)
        row = siblings(program, path)
        places = {id(statement): n for n, statement in enumerate(row)}
        first_at, second_at = places[id(first)], places.get(id(second), -1)
        require(second_at > first_at, f"loop `{second.name}` does not follow `{first.name}`")
        ahead: Body = ()
        staying: Body = ()
        for statement in row[first_at + 1 : second_at]:
            if _are_apart(statement, (first, *staying)):
                ahead += (statement,)
            else:
                staying += (statement,)
        require(
            _are_apart(second, staying),
            f"loop `{second.name}` needs what comes after `{first.name}`",
        )
        bounds = (first.start, first.stop, second.start, second.stop)
        changed = written_names((first, second))
        require(
            not any(can_fail(e) or changed & {x.array for x in loads(e)} for e in bounds),
            "the loops' bounds depend on what they compute",
        )
        index, behind = Sym(first.name), op("add", Sym(second.name), self.shift)
        parts = [
            Part((first,), first.body, (ZERO, index)),
            Part((second,), second.body, (ONE, Sym(second.name))),
        ]
        # Each loop keeps its own order, so only the arrays that both use matter.
        unshared = touched_names((first,)) ^ touched_names((second,))
        times: list[tuple[Expr, ...]] = [(index, ZERO), (behind, ONE)]
        if broken := broken_dependence(parts, times, context(program, path), unshared):
            raise IllegalScheduleError(f"{broken}: `{second.name}` cannot join `{first.name}`")
        moved = replace(
            second,
            start=simplify(op("add", second.start, self.shift)),
            stop=simplify(op("add", second.stop, self.shift)),
            body=substitute_in(second.body, {second.name: op("sub", index, self.shift)}),
        )
        start = simplify(op("min", first.start, moved.start))
        stop = simplify(op("max", first.stop, moved.stop))
        body = _within(first, index, start, stop) + _within(moved, index, start, stop)
        fused = Loop(first.name, start, stop, body, first.locals + second.locals)
        new = (*row[:first_at], *ahead, fused, *staying, *row[second_at + 1 :])
        return with_siblings(program, row, new)


def _are_apart(statement: Statement, others: Body) -> bool:
    """Whether their order cannot matter. Transfers and kernels are never moved."""
    own = (statement,)
    return not others or (
        all(isinstance(s, Assign | Loop | If | While) for s in walk((statement, *others)))
        and written_names(own).isdisjoint(touched_names(others))
        and written_names(others).isdisjoint(touched_names(own))
    )


def _within(loop: Loop, index: Sym, start: Expr, stop: Expr) -> Body:
    """The loop's body for a wider range. Guards go innermost, so that inner loops can fuse too."""
    tests = [op("le", loop.start, index)] * (loop.start != start)
    tests += [op("lt", index, loop.stop)] * (loop.stop != stop)

    def sunk(body: Body) -> Body:
        match body:
            case [Loop(_, low, high) as inner] if not any(
                loads(e) or can_fail(e) for e in (low, high)
            ):
                return (replace(inner, body=sunk(inner.body)),)
        return guarded(tests, body)

    return sunk(loop.body) if tests else loop.body
