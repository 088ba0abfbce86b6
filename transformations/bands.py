"""Perfectly nested loops, and the one way in which their iterations are put in a new order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from autotune.ir.dependences import broken_dependence, context, whole
from autotune.ir.domains import constraints, substituted
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import Expr, Sym
from autotune.ir.kernels import is_index_guard
from autotune.ir.linear import Linear
from autotune.ir.nodes import Body, Container, If, Loop, Mode, Program, Statement
from autotune.ir.scanning import perfect_nest
from autotune.ir.simplify import simplify
from autotune.ir.tree import (
    Path,
    element_names,
    guarded,
    local_names,
    locate,
    map_statements,
    replace_loads,
    substitute_in,
    with_replaced,
)
from autotune.transformations.base import require


@dataclass(frozen=True)
class Band:
    """`loops` nest directly in one another. `top` is the first as it stands in the program."""

    top: Loop
    loops: tuple[Loop, ...]
    path: Path

    @property
    def names(self) -> list[str]:
        return [loop.name for loop in self.loops]


def only_child(loop: Loop) -> Loop | None:
    """The loop that makes up this one's body, with any index guard between them moved into it."""
    body, tests = loop.body, []
    while len(body) == 1 and isinstance(body[0], If) and is_index_guard(body[0]):
        tests.append(body[0].condition)
        body = body[0].body
    if len(body) != 1 or not isinstance(body[0], Loop) or loop.locals:
        return None
    return replace(body[0], body=guarded(tests, body[0].body)) if tests else body[0]


def longest_band(loop: Loop) -> list[Loop]:
    loops = [loop]
    while (child := only_child(loops[-1])) and child.mode is Mode.SERIAL:
        loops.append(child)
    return loops


def serial_loop(program: Program, name: str) -> tuple[Loop, Path]:
    loop, path = locate(program, name)
    require(loop.mode is Mode.SERIAL, f"loop `{name}` already runs as {loop.mode}")
    return loop, path


def perfect_band(program: Program, names: Sequence[str]) -> Band:
    """The band of exactly these loops, in the order that the program has them."""
    require(len(set(names)) == len(names), "a loop is named twice")
    top, path = min((serial_loop(program, name) for name in names), key=lambda found: len(found[1]))
    loops = longest_band(top)[: len(names)]
    for name in sorted(set(names) - {loop.name for loop in loops}):
        raise IllegalScheduleError(
            f"loop `{name}` is not directly inside `{loops[-1].name}` with nothing beside it"
        )
    return Band(top, tuple(loops), path)


def require_unused(program: Program, names: Iterable[str]) -> None:
    for name in sorted(set(names) & set(element_names(program))):
        raise IllegalScheduleError(f"the name `{name}` is taken: this step was applied before")


def reorder(
    program: Program,
    band: Band,
    new: Mapping[str, Expr],
    what: str,
    old: Mapping[str, Expr] | None = None,
    limits: Iterable[Linear] = (),
) -> Program:
    """Run the band under the `new` indices, given outermost first in terms of the present ones.

    `old` gives the indices that disappear in terms of the new ones, which also obey `limits`.
    """
    require_unused(program, new.keys() - set(band.names))
    part = whole(band.loops)
    if broken := broken_dependence([part], [tuple(new.values())], context(program, band.path)):
        raise IllegalScheduleError(f"{broken}: {what}")
    forms = [*substituted(constraints(band.loops), old or {}), *limits]
    body: Body = substitute_in(part.body, old or {})
    nest = perfect_nest(list(new), forms, band.path).around(body, band.loops[-1].locals)
    return with_replaced(program, band.top, *nest)


def with_suffix(
    body: Body, private: tuple[Container, ...], suffix: str
) -> tuple[Body, tuple[Container, ...]]:
    """A copy of some statements and their locals, with new names for all that they declare."""
    declared = {c.name for c in private} | local_names(body)

    def renamed(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(replace(c, name=f"{c.name}.{suffix}") for c in containers)

    def relabelled(statement: Statement) -> list[Statement]:
        if not isinstance(statement, Loop):
            return [statement]
        name = f"{statement.name}.{suffix}"
        inner = substitute_in(statement.body, {statement.name: Sym(name)})
        return [replace(statement, name=name, body=inner, locals=renamed(statement.locals))]

    body = replace_loads(
        body, lambda x: replace(x, array=f"{x.array}.{suffix}") if x.array in declared else x
    )
    return map_statements(body, relabelled), renamed(private)


def part_of(loop: Loop, suffix: str, start: Expr, stop: Expr) -> Statement:
    """A copy of a loop over part of its range. It and all inside it get `.suffix` on their names."""
    (part,), _ = with_suffix(
        (replace(loop, start=simplify(start), stop=simplify(stop)),), (), suffix
    )
    return part
