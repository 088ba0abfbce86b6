from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import (
    ZERO,
    Expr,
    Load,
    Op,
    Sym,
    all_of,
    can_fail,
    loads,
    op,
    rewrite,
    subexpressions,
    symbols,
)
from autotune.ir.kernels import launch_of
from autotune.ir.linear import is_affine, linear
from autotune.ir.nodes import Assign, Body, Container, Loop, Mode, Program, Statement
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import symbols_in, with_local
from autotune.transformations.bands import longest_band, require_unused, serial_loop
from autotune.transformations.base import LoopName, Transformation, require
from autotune.transformations.made import NewElement, Role


@dataclass(frozen=True)
class _Sweep:
    """A box of maps round one `store`. Each loop runs along its axis at a fixed offset."""

    band: list[Loop]
    store: Assign

    def indices_for(self, cell: Load) -> dict[str, Expr]:
        """The iteration that would store this element."""
        pairs = zip(self.band, cell.args, self.store.target.args, strict=True)
        return {
            s.name: (linear(wanted) - linear(own) + linear(Sym(s.name))).expr()
            for s, wanted, own in pairs
        }


@dataclass(frozen=True)
class SweepFusion(Transformation):
    """Fuse the two sweeps of a time loop, from A to B and back, so that B stays out of memory.

    The fused sweep computes each element of B where it needs it, and goes between A and a copy of A
    by turns. The last steps run as written, and leave B as it should be.

    Example on `relax`: SweepFusion("_t")
    """

    loop: LoopName

    def apply(self, program: Program) -> Program:
        loop, path = serial_loop(program, self.loop)
        problem = f"the sweeps of loop `{loop.name}` cannot be fused"
        require(
            len(loop.body) == 2
            and not loop.locals
            and not launch_of(path)
            and loop.name not in symbols_in(loop.body),
            f"{problem}: it does not repeat two nests that are the same in each step",
        )
        first, second = (_sweep(nest, problem) for nest in loop.body)
        between, state = first.store.target.array, program.containers[second.store.target.array]
        require(
            all(map(is_affine, (loop.start, loop.stop)))
            and state.name in program.visible - {between}
            and all(x.array != between for x in loads(first.store.value))
            and all(
                x == second.store.target for x in loads(second.store.value) if x.array == state.name
            ),
            f"{problem}: they do not go from one argument to another array and back",
        )
        compares = any(
            isinstance(e, Op) and e.dtype == "bool" for e in subexpressions(second.store.value)
        )
        require(
            program.strict_fp or not compares,
            f"{problem}: a comparison might see two roundings of one value",
        )
        other = Container(f"{loop.name}.other", state.dtype, state.shape)
        require_unused(program, [other.name])

        def computed(expr: Expr) -> Expr:
            if not isinstance(expr, Load) or expr.array != between:
                return expr
            require(all(map(is_affine, expr.args)), f"{problem}: a subscript depends on data")
            at = first.indices_for(expr)
            inside = all_of(
                t
                for s in first.band
                for t in (op("le", s.start, at[s.name]), op("lt", at[s.name], s.stop))
            )
            return op("select", inside, substitute(first.store.value, at), expr)

        value = rewrite(second.store.value, computed)

        def sweep(label: str, source: str, target: str) -> Statement:
            def read(expr: Expr) -> Expr:
                return (
                    replace(expr, array=source)
                    if isinstance(expr, Load) and expr.array == state.name
                    else expr
                )

            return _nest(
                label, second.band, replace(second.store.target, array=target), rewrite(value, read)
            )

        axes = [Loop(f"?{axis}", ZERO, size, ()) for axis, size in enumerate(state.shape)]
        cell = [Sym(axis.name) for axis in axes]
        pairs = simplify(
            op("floordiv", op("max", op("sub", op("sub", loop.stop, loop.start), 1), 0), 2)
        )
        sweeps = (
            sweep(f"{loop.name}.there", state.name, other.name),
            sweep(f"{loop.name}.back", other.name, state.name),
        )
        new = (
            _nest(f"{loop.name}.copy", axes, other.at(*cell), state.at(*cell)),
            Loop(f"{loop.name}.pair", ZERO, pairs, sweeps),
            replace(loop, start=simplify(op("add", loop.start, op("mul", 2, pairs)))),
        )
        return with_local(program, loop, new, other)

    def roles(self, before: Program, after: Program) -> Iterator[NewElement]:
        yield NewElement(f"{self.loop}.copy0", Role.COPY, self.loop)
        yield NewElement(f"{self.loop}.pair", Role.OUTER, self.loop)


def _sweep(nest: Statement, problem: str) -> _Sweep:
    band = longest_band(nest) if isinstance(nest, Loop) and nest.mode is Mode.SERIAL else []
    names = {loop.name for loop in band}
    match band and band[-1].body:
        case [Assign(target, value, combine)] if len(target.args) == len(band) and not can_fail(
            value
        ):
            offsets = [
                (linear(e) - linear(Sym(s.name))).expr()
                for e, s in zip(target.args, band, strict=True)
            ]
            fixed = [*offsets, *(e for loop in band for e in (loop.start, loop.stop))]
            if not band[-1].locals and all(is_affine(e) and not symbols(e) & names for e in fixed):
                return _Sweep(
                    band, Assign(target, op(combine, target, value) if combine else value)
                )
    raise IllegalScheduleError(f"{problem}: one is not a box of maps round one store")


def _nest(label: str, band: list[Loop], target: Load, value: Expr) -> Statement:
    indices = {loop.name: Sym(f"{label}{n}") for n, loop in enumerate(band)}
    cell = Load(
        target.array, tuple(simplify(substitute(e, indices)) for e in target.args), target.dtype
    )
    body: Body = (Assign(cell, simplify(substitute(value, indices))),)
    for loop in reversed(band):
        body = (Loop(indices[loop.name].name, loop.start, loop.stop, body),)
    return body[0]
