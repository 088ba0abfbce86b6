from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from autotune.ir.dependences import accesses
from autotune.ir.expr import Const, Load, can_fail, loads, operands_of, symbols
from autotune.ir.isl_context import IslSet
from autotune.ir.kernels import is_index_guard
from autotune.ir.linear import interval
from autotune.ir.nodes import Assign, If, Launch, Loop, Program, Statement
from autotune.ir.polyhedra import Formula, without_parameters
from autotune.ir.tree import (
    Path,
    exact_ranges,
    guarded,
    locate,
    loops_of,
    map_statements,
    ranges_at,
    walk_paths,
    with_replaced,
)
from autotune.transformations.base import LoopName, Transformation, require


@dataclass(frozen=True)
class TilePadding(Transformation):
    """Run a loop within a tile over the tile's full width, even at the edge of the arrays.

    The extra iterations must touch only buffers, and update cells that nobody reads.

    Example on `add_up`: LoopTiling(("i",), (24,)), LoopInterchange(("i.o", "_t")),
    LocalAccumulation("_t"), Packing("i.o", "_t"), TilePadding("i.i")
    """

    loop: LoopName

    def apply(self, program: Program) -> Program:
        loop, path = locate(program, self.loop)
        problem = f"loop `{loop.name}` cannot be padded"
        low, high = ranges_at([*path, loop], exact_ranges(program))[loop.name]
        require(high - low < 1024 and not loop.mode.on_gpu, f"{problem}: it is not within a tile")
        body = map_statements(loop.body, self._unguarded)
        padded = replace(loop, start=Const(low), stop=Const(high + 1), body=body)
        scopes = [(n, step) for n, step in enumerate(path) if isinstance(step, Loop | Launch)]
        depth_of = {c.name: n for n, scope in scopes for c in scope.locals}
        stores = [
            [(s, p) for s, p in walk_paths([x]) if isinstance(s, Assign)] for x in (loop, padded)
        ]
        for (store, before), (_, after) in zip(*stores, strict=True):
            touched = [x for x in loads(store.value) if x.args] + [store.target]
            require(
                store.combine
                and not can_fail(store.value)
                and all(x.array in depth_of and _fits(program, x, path + after) for x in touched),
                f"{problem}: it touches more than packed operands and a local accumulator",
            )
            depth = depth_of[store.target.array] + 1
            extra = _extra_cells(store.target, path, before, after, depth)
            for access in accesses(path[depth - 1].body):
                if access.load.array == store.target.array and not access.writes:
                    seen = _reached(path[:depth] + access.path, access.load)[0]
                    seen = without_parameters(seen, [s.name for s in loops_of(access.path)])
                    require(
                        extra.intersect(seen).is_empty(),
                        f"{problem}: the extra iterations would change the result",
                    )
        return with_replaced(program, loop, padded)

    def _unguarded(self, statement: Statement) -> Iterable[Statement]:
        if not isinstance(statement, If) or not is_index_guard(statement):
            return [statement]
        tests = operands_of("and", statement.condition)
        return guarded([t for t in tests if self.loop not in symbols(t)], statement.body)


def _fits(program: Program, load: Load, path: Path) -> bool:
    """A buffer has room for whole tiles, which an array that was made private may lack."""
    ranges = ranges_at(path, exact_ranges(program))
    pairs = zip(load.args, program.containers[load.array].shape, strict=True)
    spans = ((interval(subscript, ranges), interval(extent, ranges)) for subscript, extent in pairs)
    return all(low >= 0 and high < least for (low, high), (least, _) in spans)


def _reached(path: Path, load: Load) -> tuple[IslSet, bool]:
    formula = Formula()
    formula.enter(path)
    return formula.set(load.args), formula.exact


def _extra_cells(target: Load, path: Path, before: Path, after: Path, depth: int) -> IslSet:
    """The cells that only padding updates, for one instance of the buffer."""
    old, exact = _reached(path + before, target)
    require(exact, "the loop's bounds or guards are not affine")
    extra = _reached(path + after, target)[0].subtract(old)
    return without_parameters(extra, [s.name for s in loops_of(path[depth:] + after)])
