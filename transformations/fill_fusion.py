from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from autotune.ir.dependences import accesses
from autotune.ir.expr import TRUE, Const, Expr, Load, Op, Sym, all_of, can_fail, loads, op, symbols
from autotune.ir.isl_context import IslMap, exclusive
from autotune.ir.nodes import Assign, If, Launch, Loop, Mode, Program, Statement
from autotune.ir.polyhedra import Formula
from autotune.ir.siblings import siblings, with_siblings
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import (
    Path,
    find_all,
    locate,
    loops_of,
    ranges_at,
    read_names,
    splice,
    touched_names,
    walk_paths,
    written_names,
)
from autotune.transformations.base import ArrayName, LoopName, Transformation, require


@dataclass(frozen=True)
class FillFusion(Transformation):
    """Drop the nest that fills `array` before `loop`. Each element's first update starts from that value.

    Example on `first_columns`: LocalAccumulation("j"), FillFusion("i#2", "y")
    """

    loop: LoopName
    array: ArrayName

    def apply(self, program: Program) -> Program:
        loop, path = locate(program, self.loop)
        problem = f"the filling of `{self.array}` cannot join loop `{loop.name}`"
        row = siblings(program, path)
        end = next(n for n, statement in enumerate(row) if statement is loop)
        start = max(
            (n for n in range(end) if self.array in touched_names(row[n : n + 1])), default=-1
        )
        fill = start >= 0 and filling_of(row[start])
        require(fill and fill[0].target.array == self.array, f"{problem}: no plain nest fills it")
        assert fill
        stores = [
            (s, p)
            for s, p in walk_paths([loop])
            if isinstance(s, Assign) and s.target.array == self.array
        ]
        require(
            len(stores) == 1
            and stores[0][0].combine
            and not find_all([*path, loop], Launch)
            and not any(x.array == self.array for x in _loads_but_target(loop, stores[0][0])),
            f"{problem}: the loop does more with it than one update on the host",
        )
        require(
            written_names(row[start : end + 1]).isdisjoint(x.array for x in loads(fill[0].value)),
            f"{problem}: its value changes meanwhile",
        )
        update, inner = stores[0]
        repeating = [s for s in loops_of(inner) if s.name not in symbols(update.target)]
        require(
            all(isinstance(s.start, Const) and s.mode is Mode.SERIAL for s in repeating),
            f"{problem}: a loop of the sum is parallel, or its start varies",
        )
        is_first = all_of(op("eq", Sym(s.name), s.start) for s in repeating)
        require(
            _is_one_to_one(program, path, fill, (update, inner), is_first),
            f"{problem}: not every element has exactly one first update",
        )
        pairs = zip(fill[0].target.args, update.target.args, strict=True)
        own = {s.name for s in loops_of(fill[1])}
        value = substitute(
            fill[0].value, {a.name: b for a, b in pairs if isinstance(a, Sym) and a.name in own}
        )
        first = replace(
            update,
            value=Op(update.combine or "", (simplify(value), update.value), value.dtype),
            combine=None,
        )
        condition = simplify(is_first, ranges_at(path + inner))
        new = first if condition == TRUE else If(condition, (first,), (update,))
        body = (
            *row[:start],
            *row[start + 1 : end],
            *splice((loop,), update, [new]),
            *row[end + 1 :],
        )
        return with_siblings(program, row, body)


def filling_of(nest: Statement) -> tuple[Assign, Path] | None:
    """The store of a serial nest that sets one element for each of its iterations, and its loops."""
    loops: list[Loop] = []
    while isinstance(nest, Loop) and nest.mode is Mode.SERIAL and len(nest.body) == 1:
        loops.append(nest)
        nest = nest.body[0]
    if not loops or not isinstance(nest, Assign) or nest.combine or can_fail(nest.value):
        return None
    is_plain = all(Sym(loop.name) in nest.target.args for loop in loops)
    return (
        (nest, tuple(loops)) if is_plain and nest.target.array not in read_names((nest,)) else None
    )


def _loads_but_target(loop: Loop, update: Assign) -> list[Load]:
    rest = splice(
        (loop,), update, [Assign(Load("?", update.target.args, update.target.dtype), update.value)]
    )
    return [a.load for a in accesses(rest)]


@exclusive()
def _is_one_to_one(
    program: Program,
    outer: Path,
    fill: tuple[Assign, Path],
    update: tuple[Assign, Path],
    is_first: Expr,
) -> bool:
    """An element must also decide the loops that its subscripts use, so that its first update comes first."""
    is_exact = True

    def reached(store: Assign, inner: Path, condition: Expr, indices: Sequence[str]) -> IslMap:
        nonlocal is_exact
        formula = Formula()
        formula.enter(outer)
        formula.enter(inner, hide=True)
        formula.require(condition)
        formula.assume(program.assumptions)
        found = formula.map(store.target.args, [Sym(name) for name in indices])
        is_exact &= formula.exact
        return found

    moving = [s.name for s in loops_of(update[1]) if s.name in symbols(update[0].target)]
    filled, always = reached(*fill, TRUE, []).domain(), reached(*update, TRUE, moving)
    first = reached(*update, is_first, moving).domain()
    return bool(
        is_exact
        and always.is_single_valued()
        and always.domain().is_subset(first)
        and first.is_equal(filled)
    )
