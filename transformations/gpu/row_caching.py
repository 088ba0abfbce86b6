from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from autotune.ir.dependences import accesses
from autotune.ir.expr import ZERO, Const, Expr, Load, Sym, op, symbols
from autotune.ir.kernels import is_index_guard, mapped
from autotune.ir.linear import coefficient, is_affine
from autotune.ir.nodes import Assign, Body, Container, If, Loop, Mode, Program, Statement, Storage
from autotune.ir.simplify import evaluate, simplify
from autotune.ir.tree import (
    find_all,
    guarded,
    locate,
    replace_loads,
    substitute_in,
    touched_names,
    with_replaced,
    written_names,
)
from autotune.transformations.base import ArrayName, LoopName, Transformation, require
from autotune.transformations.gpu.cooperation import row_work

_MOST_ELEMENTS = 128
_INDEX, _LANE = Sym("?index"), Sym("?lane")


class _Pass(NamedTuple):
    """A shared loop over the row. Its `tests` and `body` are in terms of `_INDEX` and `_LANE`."""

    stop: Expr
    lanes: int
    tests: tuple[Expr, ...]
    body: Body
    private: tuple[Container, ...]


@dataclass(frozen=True)
class RowCaching(Transformation):
    """Keep the row of each of the `arrays` in the registers of the threads that share it.

    However many loops pass over a row, it is then read once and stored once. `loop` is the thread
    loop whose iterations the threads along X share.

    Example on `normalise`: GpuOffload("i", "y", 1), BlockCooperation("i.t", 2),
    RowCaching("i.t", ("A",))
    """

    loop: LoopName
    arrays: tuple[ArrayName, ...]

    def apply(self, program: Program) -> Program:
        row, _ = locate(program, self.loop)
        work, arrays = row_work(row), list(dict.fromkeys(self.arrays))
        users = {n: s for n, s in enumerate(work.body) if touched_names((s,)) & set(arrays)}
        require(
            set(arrays) <= touched_names(work.body) and all(map(_is_shared, users.values())),
            f"the arrays are used outside the loops that the threads of `{row.name}` share",
        )
        loops = mapped(users.values(), Mode.GPU_THREADS)
        passes = dict(zip(users, map(_as_pass, loops), strict=True))
        like, threads, sizes = passes[min(passes)], loops[0].width, dict(program.sizes)
        require(
            all(p[:3] == like[:3] for p in passes.values()),
            "the loops cover different parts of the row",
        )
        require(
            is_affine(like.stop) and symbols(like.stop) <= sizes.keys(),
            "the row's length is not known",
        )
        turns = max(math.ceil(evaluate(like.stop, sizes) / threads), 1)
        require(
            turns * like.lanes * len(arrays) <= _MOST_ELEMENTS, "the row is too long for registers"
        )
        shape = Const(threads), Const(turns), Const(like.lanes)

        def spread(name: str, each: _Pass) -> Loop:
            thread, turn, lane = (Sym(name + end) for end in ("", ".turn", ".lane"))
            index = op("add", op("mul", threads, turn), thread)
            body = guarded([op("lt", _INDEX, each.stop), *each.tests], each.body)
            places: dict[str, Expr] = {
                _INDEX.name: index,
                _LANE.name: lane,
                "?thread": thread,
                "?turn": turn,
            }
            body = substitute_in(body, places)
            body = (Loop(lane.name, ZERO, shape[2], body, each.private, Mode.UNROLLED, each.lanes),)
            body = (Loop(turn.name, ZERO, shape[1], body, (), Mode.UNROLLED, turns),)
            return Loop(name, ZERO, shape[0], body, (), Mode.GPU_THREADS, threads, "x")

        parts: list[Body] = [(statement,) for statement in work.body]
        before, after, held, cells = dict[int, Body](), dict[int, Body](), [], {}
        for number, array in enumerate(arrays):
            own = {n: p for n, p in passes.items() if array in touched_names(p.body)}
            element = _only_element(array, list(own.values()), like.lanes)
            held.append(
                Container(f"{row.name}.held{number}", element.dtype, shape, Storage.REGISTERS)
            )
            cells[element] = cell = held[-1].at(Sym("?thread"), Sym("?turn"), _LANE)
            first = next(a for a in accesses(own[min(own)].body) if a.load.array == array)
            if not first.writes or first.combine or first.path:
                fetch = like._replace(body=(Assign(cell, element),), private=())
                before[min(own)] = (
                    *before.get(min(own), ()),
                    spread(f"{held[-1].name}.fetch", fetch),
                )
            is_live = array in program.visible | touched_names(with_replaced(program, row).body)
            if array in written_names(work.body) and (is_live or min(own) in before):
                store = like._replace(body=(Assign(element, cell),), private=())
                after[max(own)] = (
                    *after.get(max(own), ()),
                    spread(f"{held[-1].name}.store", store),
                )
        for (n, each), loop in zip(passes.items(), loops, strict=True):
            cached = each._replace(body=replace_loads(each.body, lambda x: cells.get(x, x)))
            parts[n] = (*before.get(n, ()), spread(loop.name, cached), *after.get(n, ()))
        body = tuple(statement for part in parts for statement in part)
        body = body if work is row else (replace(work, body=body),)
        program = with_replaced(program, row, replace(row, body=body, locals=(*row.locals, *held)))
        fits = simplify(op("le", like.stop, turns * threads))
        return replace(program, assumptions=(*program.assumptions, fits))


def _is_shared(statement: Statement) -> bool:
    return any(s.axis == "x" and s.start == ZERO for s in mapped([statement], Mode.GPU_THREADS))


def _as_pass(loop: Loop) -> _Pass:
    inner, lanes, names = loop, 1, {loop.name: _INDEX}
    match loop.body:
        case [Loop(name, Const(0), Const(int(count)), _, _, Mode.UNROLLED) as items]:
            inner, lanes, names[name] = items, count, _LANE
    require(not find_all(inner.body, Loop), f"loop `{loop.name}` holds other loops")
    body = substitute_in(inner.body, names)
    private = tuple(dict.fromkeys(loop.locals + inner.locals))
    match body:
        case [If(condition, guarded_body) as guard] if is_index_guard(guard):
            return _Pass(loop.stop, lanes, (condition,), guarded_body, private)
    return _Pass(loop.stop, lanes, (), body, private)


def _only_element(array: str, passes: list[_Pass], lanes: int) -> Load:
    """Every iteration must have an element of its own, and the same one in each pass."""
    found = [access for p in passes for access in accesses(p.body) if access.load.array == array]
    element = found[0].load
    steps = [(coefficient(e, _INDEX.name), coefficient(e, _LANE.name)) for e in element.args]
    require(
        all(access.load == element for access in found)
        and all(map(is_affine, element.args))
        and (lanes, int(lanes > 1)) in steps,
        f"the loops do not all take the elements of `{array}` one by one",
    )
    stores = (s for p in passes for s in find_all(p.body, Assign) if s.target.array == array)
    require(not any(store.atomic for store in stores), f"other rows update `{array}` too")
    return element
