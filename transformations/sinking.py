from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, groupby

from autotune.ir.dependences import Kind, Part, broken_dependence, classify, context
from autotune.ir.expr import ZERO, Const, Expr, Load, Sym, op, symbols
from autotune.ir.isl_context import IslSet
from autotune.ir.linear import is_affine
from autotune.ir.nodes import Body, Container, Loop, Mode, Program
from autotune.ir.simplify import simplify
from autotune.ir.tree import (
    exact_ranges,
    ranges_at,
    replace_loads,
    substitute_in,
    with_local,
)
from autotune.transformations.bands import require_unused, serial_loop
from autotune.transformations.base import LoopName, Transformation, require

_WIDEST = 4096


@dataclass(frozen=True)
class LoopSinking(Transformation):
    """Move a short loop inside all the loops that it holds: `i` gives `i.1`, `i.2` and so on.

    Its iterations then advance side by side. What each had for itself gains an axis.

    Example on `scale`: LoopTiling(("i",), (4,)), LoopSinking("i.i")
    """

    loop: LoopName

    def apply(self, program: Program) -> Program:
        loop, path = serial_loop(program, self.loop)
        problem = f"loop `{loop.name}` cannot go inside its inner loops"
        require(any(isinstance(s, Loop) for s in loop.body), f"{problem}: it has none")
        if (verdict := classify(program, loop, path)).kind is Kind.FOR:
            require(_keeps_order(loop, context(program, path)), f"{problem}: {verdict.reason}")
        low, high = ranges_at([*path, loop], exact_ranges(program))[loop.name]
        require(
            high - low < _WIDEST and is_affine(loop.start) and is_affine(loop.stop),
            f"{problem}: it is not within a tile",
        )
        lane, numbers = simplify(op("sub", Sym(loop.name), low)), count(1)

        def sunk(owner: Loop) -> tuple[Body, tuple[Container, ...]]:
            """The body of a loop with ours inside, and the locals that the loop keeps."""
            has_loops = any(isinstance(s, Loop) for s in owner.body)
            wide = {
                c.name: replace(c, shape=(*c.shape, Const(high - low + 1)))
                for c in owner.locals
                if has_loops
            }

            def widened(load: Load) -> Load:
                return replace(load, args=(*load.args, lane)) if load.array in wide else load

            body: Body = ()
            for is_loop, group in groupby(
                replace_loads(owner.body, widened), lambda s: isinstance(s, Loop)
            ):
                run = tuple(group)
                if is_loop:
                    body += tuple(around(inner) for inner in run if isinstance(inner, Loop))
                else:
                    name = f"{loop.name}.{next(numbers)}"
                    require_unused(program, [name])
                    run = substitute_in(run, {loop.name: Sym(name)})
                    body += (
                        Loop(name, loop.start, loop.stop, run, () if has_loops else owner.locals),
                    )
            return body, tuple(wide.values())

        def around(inner: Loop) -> Loop:
            bounds = (inner.start, inner.stop)
            require(
                inner.mode is Mode.SERIAL
                and all(is_affine(e) and loop.name not in symbols(e) for e in bounds),
                f"{problem}: the bounds of `{inner.name}` vary with it",
            )
            body, private = sunk(inner)
            return replace(inner, body=body, locals=private)

        body, private = sunk(loop)
        return with_local(program, loop, body, *private)


def _keeps_order(loop: Loop, known: IslSet) -> bool:
    """Whether all that the loop carries still runs forwards once its index counts last."""

    def runs(band: tuple[Loop, ...], place: tuple[Expr, ...]) -> Iterator[Part]:
        groups = groupby(band[-1].body, lambda s: isinstance(s, Loop) and s.name)
        for position, (_, group) in enumerate(groups):
            run, here = tuple(group), (*place, Const(position))
            if isinstance(inner := run[0], Loop):
                yield from runs((*band, inner), (*here, Sym(inner.name)))
            else:
                yield Part(band, run, here)

    index, found = Sym(loop.name), list(runs((loop,), ()))
    length = max((len(part.time) for part in found), default=0)
    places = [part.time + (ZERO,) * (length - len(part.time)) for part in found]
    parts = [replace(part, time=(index, *at)) for part, at in zip(found, places, strict=True)]
    return not broken_dependence(parts, [(*at, index) for at in places], known)
