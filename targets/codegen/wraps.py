"""A loop with the branches of its index arithmetic taken out."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from autotune.ir.expr import Expr, Sym, fold, op
from autotune.ir.nodes import Loop
from autotune.ir.simplify import substitute
from autotune.targets.codegen.expressions import bare

if TYPE_CHECKING:
    from autotune.targets.codegen.host import HostWriter


def write_invariants(writer: HostWriter, loop: Loop) -> None:
    """They may read memory that is there only if the loop runs."""
    with writer.braces(f"if ({bare(writer.value(op('lt', loop.start, loop.stop)))})"):
        for number, invariant in enumerate(loop.invariants):
            fixed = Sym(f"{loop.name}?fixed{number}")
            writer.line(f"const long long {writer.value(fixed)} = {bare(writer.value(invariant))};")
            writer.known_as[invariant] = fixed
        writer.loop(replace(loop, invariants=()))
        writer.known_as.clear()


def write_stretches(writer: HostWriter, loop: Loop) -> None:
    """Within a stretch, each subscript that wraps round is the index plus a shift."""
    start, stop = Sym(f"{loop.name}?from"), Sym(f"{loop.name}?to")
    first, last, limit = map(writer.value, (start, stop, loop.stop))

    def at_start(expr: Expr) -> str:
        return bare(writer.value(substitute(expr, {loop.name: start})))

    header = f"long long {first} = {writer.value(loop.start)}, {last}; {first} < {limit}; {first} = {last}"
    with writer.braces(f"for ({header})"):
        steps = fold("min", [op("sub", loop.stop, start), *dict(loop.wraps).values()])
        writer.line(f"{last} = {at_start(op('add', start, steps))};")
        for number, (subscript, _) in enumerate(loop.wraps):
            shift = Sym(f"{loop.name}?shift{number}")
            value = at_start(op("sub", subscript, start))
            writer.line(f"const long long {writer.value(shift)} = {value};")
            writer.known_as[subscript] = op("add", Sym(loop.name), shift)
        writer.loop(replace(loop, start=start, stop=stop, wraps=()))
        writer.known_as.clear()
