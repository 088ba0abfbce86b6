"""Get scalar temporaries out of the way, so that loops nest perfectly where they can."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial

from autotune.ir.dead_code import without_dead_code
from autotune.ir.dependences import Part, context, meetings
from autotune.ir.expr import Const, Expr, Load, Op, can_fail, loads
from autotune.ir.nodes import Assign, Body, Loop, Program
from autotune.ir.tree import (
    Path,
    all_expressions,
    find_all,
    locate,
    map_bodies,
    own_reads,
    read_names,
    replace_loads,
    touched_names,
    with_replaced,
    written_names,
)


def _swapped(body: Body, old: Load, new: Expr) -> Body:
    return replace_loads(body, lambda load: new if load == old else load, old.array)


def _is_cheap(expr: Expr) -> bool:
    """Whether computing it again at each use costs no more than keeping it."""
    if isinstance(expr, Load) or not expr.args:
        return True
    return (
        isinstance(expr, Op)
        and expr.op in ("mul", "cast", "neg")
        and all(isinstance(arg, Load | Const) for arg in expr.args)
    )


def with_scalars_forwarded(program: Program) -> Program:
    """Put the value of a scalar that is assigned once where it is used."""
    stores = Counter(store.target.array for store in find_all(program.body, Assign))
    reads = Counter(e.array for e in all_expressions(program.body) if isinstance(e, Load))
    in_bounds = {x.array for loop in find_all(program.body, Loop) for x in own_reads(loop)}

    def forward(body: Body, in_loop: bool) -> Body:
        rest: Body = ()
        for statement in reversed(body):
            inner = in_loop or isinstance(statement, Loop)
            statement = map_bodies(statement, partial(forward, in_loop=inner))
            if isinstance(statement, Assign) and in_loop and can_forward(statement, rest):
                rest = _swapped(rest, statement.target, statement.value)
            else:
                rest = (statement, *rest)
        return rest

    def uses(name: str, body: Body) -> int:
        return sum(isinstance(e, Load) and e.array == name for e in all_expressions(body))

    def can_forward(store: Assign, rest: Body) -> bool:
        name = store.target.array
        if store.target.args or stores[name] > 1 or name in in_bounds | program.visible:
            return False
        # The store's own target counts as one of the loads.
        if can_fail(store.value) or store.combine or uses(name, rest) < reads[name] - 1:
            return False
        users = [n for n, statement in enumerate(rest) if name in read_names((statement,))]
        if not users:
            return False
        last = rest[users[-1]]
        before = rest[: users[-1]] if isinstance(last, Assign) else rest[: users[-1] + 1]
        if written_names(before) & {load.array for load in loads(store.value)}:
            return False
        return _is_cheap(store.value) or (isinstance(last, Assign) and uses(name, rest) == 1)

    return without_dead_code(replace(program, body=forward(program.body, False)))


def with_sums_in_place(program: Program) -> Program:
    """Turn `s = 0; for k: s += ...; C[i, j] = f(s)` into updates of `C[i, j]` itself."""
    for name in [loop.name for loop in find_all(program.body, Loop) if loop.locals]:
        for container in locate(program, name)[0].locals:
            loop, path = locate(program, name)
            if not container.shape and (body := _in_place(program, loop, path, container.at())):
                program = with_replaced(program, loop, replace(loop, body=body))
    return without_dead_code(program)


def _in_place(program: Program, loop: Loop, path: Path, scalar: Load) -> Body | None:
    users = [n for n, s in enumerate(loop.body) if scalar.array in touched_names((s,))]
    if not users:
        return None
    span, last = loop.body[users[0] : users[-1]], loop.body[users[-1]]
    if not isinstance(last, Assign) or not last.target.args or not find_all(span, Loop):
        return None
    destination = last.target
    if (
        destination.dtype != scalar.dtype
        or can_fail(destination)
        or any(loads(e) for e in destination.args)
    ):
        return None
    if not isinstance(span[0], Assign) or span[0].target != scalar or last.combine:
        return None
    # Nothing between the first store and the last may look at the element.
    probe = Part((), (Assign(destination, scalar),), ())
    between = Part((), (*span[1:], Assign(scalar, last.value)), ())
    for meeting in meetings([probe], [between], context(program, (*path, loop))):
        if meeting.first.load == destination:
            return None
    return _swapped(loop.body, scalar, destination)
