from __future__ import annotations

from dataclasses import dataclass

from autotune.ir.dead_code import without_dead_code
from autotune.ir.dependences import accesses
from autotune.ir.dtypes import FLOATS
from autotune.ir.expr import (
    ONE,
    ZERO,
    Expr,
    Load,
    Op,
    Sym,
    can_fail,
    loads,
    subexpressions,
)
from autotune.ir.linear import is_affine
from autotune.ir.nodes import Assign, Launch, Loop, Mode, Program
from autotune.ir.siblings import siblings, with_siblings
from autotune.ir.simplify import substitute
from autotune.ir.tree import (
    Path,
    find_all,
    read_names,
    replace_loads,
    touched_names,
    walk_paths,
    written_names,
)
from autotune.transformations.base import ArrayName, Transformation, require


@dataclass(frozen=True)
class Recomputation(Transformation):
    """Drop a temporary `array` that one map fills, and compute each element where it is read.

    Example on `centred`: Recomputation("gaps")
    """

    array: ArrayName

    def apply(self, program: Program) -> Program:
        problem = f"`{self.array}` cannot be recomputed"
        store, top, path = self._definition(program, problem)
        row = siblings(program, path)
        at = row.index(top)
        end = 1 + max(n for n, s in enumerate(row) if self.array in touched_names((s,)))
        readers = row[at + 1 : end]
        rest = with_siblings(program, row, (*row[:at], *row[end:]))
        require(
            self.array not in touched_names(rest.body) | read_names((top,)),
            f"{problem}: it is read before it is filled, or elsewhere",
        )
        require(
            written_names(readers).isdisjoint(load.array for load in loads(store.value)),
            f"{problem}: what it is made of changes before its last use",
        )
        reads = [a.load for a in accesses(readers) if a.load.array == self.array]
        require(
            all(is_affine(e) for load in reads for e in load.args) and not can_fail(store.value),
            f"{problem}: its value or a subscript may fail",
        )
        require(not find_all(readers, Launch), f"{problem}: a GPU kernel uses it already")
        require(
            program.strict_fp or not _rounds_by_context(store.value),
            f"{problem}: a fused multiply-add might round it differently at each use",
        )

        def recomputed(load: Load) -> Expr:
            if load.array != self.array:
                return load
            pairs = zip(store.target.args, load.args, strict=True)
            return substitute(store.value, {s.name: e for s, e in pairs if isinstance(s, Sym)})

        new = (*row[:at], *replace_loads(readers, recomputed), *row[end:])
        return without_dead_code(with_siblings(program, row, new))

    def _definition(self, program: Program, problem: str) -> tuple[Assign, Loop, Path]:
        """The only store, the outermost loop of its nest, and the path to that loop."""
        stores = [
            (s, path)
            for s, path in walk_paths(program.body)
            if isinstance(s, Assign) and s.target.array == self.array
        ]
        require(
            len(stores) == 1 and not stores[0][0].combine and self.array not in program.visible,
            f"{problem}: it is no temporary with a single store",
        )
        store, path = stores[0]
        shape = program.containers[self.array].shape
        axes = [axis for axis in zip(store.target.args, shape, strict=True) if axis != (ZERO, ONE)]
        nest = [s for s in path[-len(axes) :] if isinstance(s, Loop) and s.mode is Mode.SERIAL]
        require(
            axes
            and len(axes) == len(set(axes)) == len(nest)
            and {(Sym(s.name), s.stop) for s in nest if s.start == ZERO} == set(axes)
            and all(len(s.body) == 1 for s in nest),
            f"{problem}: no nest of its own fills the whole of it",
        )
        return store, nest[0], path[: -len(nest)]


def _rounds_by_context(value: Expr) -> bool:
    """A product may join the sum that reads it, and of two products in a sum either may."""
    sums = (e for e in subexpressions(value) if isinstance(e, Op) and e.op in ("add", "sub"))
    return _is_product(value) or any(all(map(_is_product, e.args)) for e in sums)


def _is_product(value: Expr) -> bool:
    if not isinstance(value, Op) or value.dtype not in FLOATS:
        return False
    passes_on = value.op in ("neg", "select")
    return value.op in ("mul", "square", "pow") or (passes_on and any(map(_is_product, value.args)))
