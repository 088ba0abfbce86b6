"""Free a sum from the scalar that it is gathered in, so that its loops can nest perfectly."""

from __future__ import annotations

from dataclasses import replace

from autotune.ir.dead_code import without_dead_code
from autotune.ir.dependences import Part, context, meetings
from autotune.ir.expr import Const, Sym, can_fail, const, loads, op, symbols
from autotune.ir.footprints import extreme
from autotune.ir.nodes import Assign, Container, Loop, Program
from autotune.ir.simplify import simplify
from autotune.ir.tree import (
    Path,
    find_all,
    locate,
    loops_of,
    replace_loads,
    splice,
    touched_names,
    with_local,
    with_replaced,
)
from autotune.ir.work import sums_in_blocks
from autotune.transformations.bands import longest_band


def with_sums_freed(program: Program) -> Program:
    for name in [loop.name for loop in find_all(program.body, Loop) if loop.locals]:
        for container in locate(program, name)[0].locals:
            loop, path = locate(program, name)
            users = [s for s in loop.body if container.name in touched_names((s,))]
            match users:
                case [Assign(_, Const(), None) as first, Loop() as inner, Assign() as last] if (
                    not container.shape
                ):
                    match longest_band(inner)[-1].body:
                        case [Assign(target, value, str()) as update] if (
                            target == container.at() and target not in loads(value)
                        ):
                            merged = _into_destination(
                                program, loop, path, (first, inner, last), update
                            )
                            program = merged or _into_array(program, loop, path, update) or program
    return without_dead_code(program)


def _into_destination(
    program: Program, loop: Loop, path: Path, users: tuple[Assign, Loop, Assign], update: Assign
) -> Program | None:
    """`s = 0; for k: s += t; C[i, j] += s` adds its terms to `C[i, j]` itself."""
    first, inner, last = users
    scalar, destination = update.target, last.target
    is_plain = first.value == const(0, scalar.dtype)
    if (
        not is_plain
        or (update.combine, last.combine) != ("add", "add")
        or last.value not in (scalar, op("neg", scalar))
    ):
        return None
    if (
        can_fail(destination)
        or loads(destination)[1:]
        or sums_in_blocks(destination, (*path, loop))
    ):
        return None
    between = loop.body[loop.body.index(inner) : loop.body.index(last)]
    probe, others = Part((), (Assign(destination, first.value),), ()), Part((), between, ())
    if any(meetings([probe], [others], context(program, (*path, loop)))):
        return None
    direct = Assign(
        destination, update.value if last.value == scalar else op("neg", update.value), "add"
    )
    body = splice(splice(loop.body, last, ()), update, [direct])
    return with_replaced(program, loop, replace(loop, body=body))


def _into_array(program: Program, loop: Loop, path: Path, update: Assign) -> Program | None:
    """The scalar of a matrix product becomes a matrix, whatever is done with it afterwards."""
    outer = path[-1] if path else None
    if not isinstance(outer, Loop) or outer.body != (loop,):
        return None
    varying = {frozenset(symbols(x) & {outer.name, loop.name}) for x in loads(update.value)}
    if not {frozenset([outer.name]), frozenset([loop.name])} <= varying:
        return None
    shape, subscripts = [], []
    for axis in (outer, loop):
        around = loops_of(path)
        low, high = (
            extreme(axis.start, around, largest=False),
            extreme(axis.stop, around, largest=True),
        )
        if low is None or high is None:
            return None
        shape.append(simplify(op("max", op("sub", high, low), 0)))
        subscripts.append(simplify(op("sub", Sym(axis.name), low)))
    matrix = Container(update.target.array, update.target.dtype, tuple(shape))
    body = replace_loads(loop.body, lambda x: matrix.at(*subscripts) if x == update.target else x)
    private = tuple(c for c in loop.locals if c.name != matrix.name)
    return with_local(
        program, outer, (replace(outer, body=(replace(loop, body=body, locals=private),)),), matrix
    )
