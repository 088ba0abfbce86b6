"""A pass that lets a loop run without its checks, after one test ahead of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from autotune.ir.dtypes import INDEX
from autotune.ir.expr import Check, Const, Expr, Load, Op, Sym, all_of, can_fail, loads, op, symbols
from autotune.ir.immutable import changed
from autotune.ir.kernels import launch_of
from autotune.ir.linear import Interval, unwrapped_interval
from autotune.ir.nodes import Assign, If, Loop, Mode, Program, Statement, children
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import (
    Path,
    extent,
    find_all,
    local_names,
    map_with_paths,
    own_expressions,
    ranges_at,
    size_ranges,
    walk,
    written_names,
)
from autotune.targets.machine import Target

# With operands this small, a product of two of them cannot overflow.
_SMALL = 2**30
_FEWEST_ITERATIONS = 8
_MODES = (Mode.SERIAL, Mode.VECTOR, Mode.AUTO_VECTOR)


def hoist_checks(program: Program, target: Target) -> Program:
    """Mark the checks in the host's innermost loops that their first and last iterations settle."""
    sizes = size_ranges(program)

    def change(loop: Statement, path: Path) -> Statement:
        if not isinstance(loop, Loop) or loop.mode not in _MODES or launch_of(path):
            return loop
        ranges = ranges_at([*path, loop], sizes)
        is_flat = all(isinstance(s, If) or not children(s) for s in walk(loop.body))
        if not is_flat or extent(loop, ranges) < _FEWEST_ITERATIONS:
            return loop
        proof = _Proof(loop, ranges)
        if not proof.checks:
            return loop
        return changed(loop, safe_if=proof.condition(), safe_checks=tuple(proof.checks))

    return map_with_paths(program, change)


def _always_evaluated(expr: Expr) -> Iterator[Expr]:
    is_lazy = isinstance(expr, Op) and expr.op in ("and", "or", "select")
    for operand in expr.args[:1] if is_lazy else expr.args:
        yield from _always_evaluated(operand)
    yield expr


class _Proof:
    """Finds the checks on values that rise or fall evenly, and states when they pass at both ends."""

    def __init__(self, loop: Loop, ranges: dict[str, Interval]) -> None:
        self.loop, self.ranges = loop, dict(ranges)
        self.changing = written_names(loop.body) | local_names([loop])
        # What the loop does not change stands in the formulas as a symbol, and must be small.
        self.operands: dict[Expr, Sym] = {}
        self.scalars: dict[Expr, Expr] = {}
        self.checks: dict[Check, list[Expr]] = {}
        self.ranges[loop.name] = (-_SMALL, _SMALL)
        stores = Counter(store.target.array for store in find_all(loop.body, Assign))
        for statement in loop.body:
            for expr in (e for root in own_expressions(statement) for e in _always_evaluated(root)):
                if isinstance(expr, Check) and expr.op in ("index", "add", "sub", "mul"):
                    self._add(expr)
            match statement:
                case Assign(Load(name, ()) as scalar, value, None) if stores[name] == 1:
                    if formula := self._formula(value):
                        self.scalars[scalar] = formula

    def _add(self, check: Check) -> None:
        if not (value := self._formula(check)):
            return
        if check.op != "index":
            self.checks[check] = []
        elif self._is_invariant(check.args[1]):
            self.checks[check] = [op("le", 0, value), op("lt", value, check.args[1])]

    def _is_invariant(self, expr: Expr) -> bool:
        """It is then read ahead of the loop, which is safe since every iteration would read it."""
        is_fixed = self.changing.isdisjoint(load.array for load in loads(expr))
        return is_fixed and self.loop.name not in symbols(expr) and not can_fail(expr)

    def _formula(self, expr: Expr) -> Expr | None:
        """The value where all checks pass, if it is of the first degree in the index and cannot overflow."""
        if expr.dtype != INDEX:
            return None
        if isinstance(expr, Const) or expr == Sym(self.loop.name):
            return expr
        if self._is_invariant(expr):
            symbol = self.operands.setdefault(expr, Sym(f"?{len(self.operands)}"))
            self.ranges[symbol.name] = (-_SMALL, _SMALL)
            return symbol
        if isinstance(expr, Check) and expr.op == "index":
            return self._formula(expr.args[0]) if self._is_invariant(expr.args[1]) else None
        if not isinstance(expr, Op | Check) or expr.op not in ("add", "sub", "mul"):
            return self.scalars.get(expr)
        operands = [formula for arg in expr.args if (formula := self._formula(arg))]
        if len(operands) < 2 or (
            expr.op == "mul" and all(self.loop.name in symbols(e) for e in operands)
        ):
            return None
        bounds = unwrapped_interval(formula := op(expr.op, *operands), self.ranges)
        return formula if bounds and max(map(abs, bounds)) < 2**62 else None

    def condition(self) -> Expr:
        loop, table = self.loop, {symbol.name: expr for expr, symbol in self.operands.items()}
        ends = loop.start, op("sub", loop.stop, 1)
        small = [
            op("and", op("le", -_SMALL, value), op("le", value, _SMALL))
            for value in (loop.start, loop.stop, *self.operands)
        ]
        passing = [
            substitute(test, table | {loop.name: end})
            for tests in self.checks.values()
            for test in tests
            for end in ends
        ]
        outer = {name: span for name, span in self.ranges.items() if name != loop.name}
        tests = op("lt", loop.start, loop.stop), *small, *passing
        return simplify(all_of(dict.fromkeys(simplify(test, outer) for test in tests)))
