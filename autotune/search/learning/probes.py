"""Trip counts and strides, found by working out a program's indices at a few of its iterations.

Tiling, skewing and staging leave bounds and subscripts with `min`, `//` and `%` in them. Numbers
cope with those where formulas would not, and all the probes are worked out at once as one array.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autotune.ir.expr import Check, Const, Expr, Op, Sym, loads
from autotune.ir.nodes import Loop, Program
from autotune.ir.work import UNKNOWN_TRIPS

# The probes, in order: iterations spread over the whole nest, one in its middle, and that one with
# each loop in turn advanced by a step.
_SPREAD, _DEEPEST = 64, 32
_MIDDLE, _FIRST_STEP = _SPREAD, _SPREAD + 1
_COUNT = _FIRST_STEP + _DEEPEST
_FRACTIONS = np.random.default_rng(0).permuted(
    np.tile((np.arange(_SPREAD) + 0.5) / _SPREAD, (_DEEPEST, 1)), axis=1
)
# What data decides is taken to jump about.
_SCATTERED = np.random.default_rng(0).integers(1 << 12, size=_COUNT).astype(float)
_OPERATIONS: Mapping[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    "floordiv": lambda a, b: a // np.maximum(b, 1),
    "mod": lambda a, b: a % np.maximum(b, 1),
    "cast": lambda a: a,
}


@dataclass(frozen=True)
class Level:
    """A loop, its `trips` in the middle of the nest, and how often it `starts` in all."""

    loop: Loop
    trips: float
    starts: float


@dataclass(frozen=True)
class Probes:
    """The values of the indices inside the loops `levels`, in a GPU block of some `block` shape."""

    values: Mapping[str, Any]
    # How many iterations each of the spread probes stands for.
    weights: Any
    levels: tuple[Level, ...] = ()
    block: tuple[int, ...] = ()

    @staticmethod
    def outside(program: Program) -> Probes:
        return Probes({name: float(size) for name, size in program.sizes}, np.ones(_SPREAD))

    @property
    def runs(self) -> float:
        """How often a statement here runs."""
        return float(self.weights.sum()) / _SPREAD

    def repeated(self, times: float) -> Probes:
        return replace(self, weights=self.weights * times)

    def inside(self, loop: Loop) -> Probes:
        depth = min(len(self.levels), _DEEPEST - 1)
        start = self.at(loop.start)
        trips = np.maximum(self.at(loop.stop) - start, 0)
        if loads(loop.start) or loads(loop.stop):
            trips = np.full(_COUNT, float(UNKNOWN_TRIPS))
        steps = np.full(_COUNT, max(trips[_MIDDLE] - 1, 0) // 2)
        steps[:_SPREAD] = np.floor(trips[:_SPREAD] * _FRACTIONS[depth])
        steps[_FIRST_STEP + depth] += 1
        level = Level(loop, max(float(trips[_MIDDLE]), 1), self.runs)
        values = {**self.values, loop.name: start + steps}
        return Probes(values, self.weights * trips[:_SPREAD], (*self.levels, level), self.block)

    def at(self, index: Expr) -> Any:
        """The value of an index at every probe."""
        return np.zeros(_COUNT) + self._value(index)

    def _value(self, index: Expr) -> Any:
        if isinstance(index, Sym):
            return self.values.get(index.name, UNKNOWN_TRIPS)
        if isinstance(index, Const):
            return float(index.value)
        if isinstance(index, Op) and index.op in _OPERATIONS:
            return _OPERATIONS[index.op](*map(self._value, index.args))
        return self._value(index.args[0]) if isinstance(index, Check) else _SCATTERED

    def size(self, extent: Expr) -> float:
        return max(float(self.at(extent)[_MIDDLE]), 1)

    def steps(self, values: Any) -> Any:
        """How far values from `at` move with one step of each loop, the outermost first."""
        depths = np.minimum(np.arange(len(self.levels)), _DEEPEST - 1)
        return np.abs(values[..., _FIRST_STEP + depths] - values[..., _MIDDLE, None])
