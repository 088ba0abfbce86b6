"""Infer array lengths from a C function's declarations and subscripts, since C passes none."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from autotune.frontends.core.signature import extent_name
from autotune.ir.dependences import classify
from autotune.ir.expr import ZERO, Const, Expr, loads, op
from autotune.ir.footprints import hull
from autotune.ir.linear import SIZE_LIMIT
from autotune.ir.nodes import Loop, Mode, Program, While
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import Path, guarded_loads, own_expressions, walk_paths
from autotune.kernels.c_inputs import rows_used
from autotune.kernels.source import Call

ENDLESS = Const(SIZE_LIMIT)


class Lengths:
    """Row counts for a scheduled program that is called from C, without its arrays' lengths."""

    def __init__(self, call: Call, scheduled: Program) -> None:
        self.written, self.scheduled = call.program, scheduled
        self.declared = call.lifted.declared_rows
        self.endless: dict[str, Expr] = {
            extent_name(name, 0): ENDLESS for name in call.lifted.row_shapes
        }
        # Each array's row count: from its subscripts, else from its declaration, else unbounded.
        self.rows: dict[str, Expr] = {}
        for name, used in rows_used(call.program).items():
            used = simplify(substitute(used, self.endless))
            self.rows[name] = simplify(self.declared.get(name, used)) if used == ENDLESS else used
        # The reduction targets of which each thread accumulates into a private copy.
        self.copied = [
            name
            for loop, path in walk_paths(scheduled.body)
            if isinstance(loop, Loop) and loop.mode is Mode.THREADS
            for name in sorted(classify(scheduled, loop, path).accumulators)
            if name in self.rows
        ]

    def conditions(self) -> Iterator[Expr]:
        """Conditions under which speculative accesses touch only elements that surely exist."""
        for name in self.copied:
            yield op("lt", self.rows[name], ENDLESS)
            yield op("le", self.rows[name], self._surely(name, _is_unconditional))
        for name in self.rows:
            if not all(_ignores_data(path) for _, path in _rows_of(self.written, name)):
                in_advance = self._reach(self.scheduled, name, _ignores_data)
                yield op("le", in_advance, self._surely(name, _ignores_data))

    def _surely(self, name: str, counts: Callable[[Path], bool]) -> Expr:
        return op("max", self._reach(self.written, name, counts), self.declared.get(name, ZERO))

    def _reach(self, program: Program, name: str, counts: Callable[[Path], bool]) -> Expr:
        parts = [(row, op("add", row, 1), p) for row, p in _rows_of(program, name) if counts(p)]
        return substitute(hull(program, name, parts).stop, self.endless) if parts else ZERO


def _rows_of(program: Program, name: str) -> Iterator[tuple[Expr, Path]]:
    for statement, path in walk_paths(program.body):
        for expr in own_expressions(statement):
            found = guarded_loads(expr, path)
            yield from ((load.args[0], inner) for load, inner in found if load.array == name)


def _ignores_data(path: Path) -> bool:
    return not any(
        isinstance(step, While) or any(map(loads, own_expressions(step))) for step in path
    )


def _is_unconditional(path: Path) -> bool:
    return _ignores_data(path) and all(isinstance(step, Loop) for step in path)
