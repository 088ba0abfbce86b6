"""Where a run of neighbouring elements starts in memory, and which runs can move as one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from autotune.ir.dtypes import itemsize
from autotune.ir.expr import ZERO, Const, Expr, Load, Op, Sym, can_fail, loads, op, symbols
from autotune.ir.limits import WIDEST_BYTES
from autotune.ir.linear import Linear, coefficient, is_affine, linear
from autotune.ir.nodes import Assign, Body, Container, If, Loop, Mode, Program, Statement
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import find_all, guarded_loads, own_expressions, walk, written_names


def flat_offset(load: Load, container: Container, sizes: Mapping[str, int]) -> Linear:
    """The element's position in its array, at these sizes."""
    offset: Expr = ZERO
    for subscript, size in zip(load.args, container.shape, strict=True):
        offset = op("add", op("mul", offset, size), subscript)
    return _rejoined(linear(simplify(substitute(offset, {n: Const(v) for n, v in sizes.items()}))))


def _rejoined(form: Linear) -> Linear:
    """Collapsed loops split their index, and `n * (i // n) + i % n` is `i` again."""
    for atom, factor in form.terms.items():
        match atom:
            case Op("mod", (value, Const(int(divisor)))):
                quotient = simplify(op("floordiv", value, divisor))
                if form.terms.get(quotient) == factor * divisor:
                    return _rejoined(form.without(atom).without(quotient) + linear(value) * factor)
    return form


def _residues(form: Linear, modulus: int) -> Linear:
    """A form that leaves the same remainder, with the smallest coefficients."""
    for atom, factor in form.terms.items():
        match atom:
            case Op("mod", (value, Const(int(divisor)))) if not divisor * factor % modulus:
                return _residues(form.without(atom) + linear(value) * factor, modulus)
    terms = {atom: factor % modulus for atom, factor in form.terms.items() if factor % modulus}
    return Linear(terms, form.constant % modulus)


def misalignment(program: Program, load: Load, elements: int) -> Expr:
    """How far an element lies past a multiple of so many, at the program's sizes. 0 if unknown.

    Steps only shift their work by it, so they stay right at other sizes.
    """
    offset = flat_offset(load, program.containers[load.array], dict(program.sizes))
    rest = _residues(offset, elements).expr()
    return simplify(op("mod", rest, elements)) if is_affine(rest) else ZERO


def has_shifted_rows(program: Program, load: Load, elements: int) -> bool:
    """Whether the rows that an access reaches may begin off a multiple of so many elements."""
    return (
        misalignment(program, Load(load.array, (*load.args[:-1], ZERO), load.dtype), elements)
        != ZERO
    )


def is_run(load: Load, index: str, container: Container, sizes: Mapping[str, int]) -> bool:
    """Whether consecutive values of the index reach neighbours in memory."""
    is_plain = load.args and all(map(is_affine, load.args))
    return bool(is_plain) and coefficient(flat_offset(load, container, sizes).expr(), index) == 1


def _is_window(statement: Statement) -> bool:
    """Whether it is a loop with constant bounds, which runs at least once."""
    match statement:
        case Loop(_, Const(start), Const(stop), mode=Mode.UNROLLED | Mode.SERIAL):
            return start < stop
    return False


def _unconditional(body: Body) -> Iterator[Statement]:
    for statement in body:
        yield from _unconditional(statement.body) if isinstance(statement, Loop) else [statement]


def wide_accesses(loop: Loop, body: Body, memory: Mapping[str, Container]) -> list[Load]:
    """The accesses to `memory` that one aligned load or store can make for a whole unrolled loop.

    One that is the same in every iteration is among them. `body` stands for the loop's own.
    """
    whole = loop.mode is Mode.UNROLLED and (loop.start, loop.stop) == (ZERO, Const(loop.width))
    is_plain = all(isinstance(s, Assign | If) or _is_window(s) for s in walk(body))
    if not whole or loop.width not in (2, 4, 8, 16) or not is_plain:
        return []
    inner, always = {s.name for s in find_all(body, Loop)}, list(_unconditional(body))
    found = (pair for s in always for e in own_expressions(s) for pair in guarded_loads(e, ()))
    certain = [load for load, guards in found if not guards and not symbols(load) & inner]
    every = {x for s in walk(body) for e in own_expressions(s) for x in loads(e)}
    unsuited = {s.target.array for s in always if isinstance(s, Assign) and s.atomic}
    unsuited |= written_names(tuple(s for s in always if isinstance(s, If)))
    written = written_names(body)

    def suits(load: Load) -> bool:
        # A copy in registers must not miss a store through another subscript.
        if load.array in written and any(x != load for x in every if x.array == load.array):
            return False
        if loop.name not in symbols(load):
            return load.array not in written and not loads(load)[1:] and not can_fail(load)
        container = memory[load.array]
        if not is_run(load, loop.name, container, {}):
            return False
        first = flat_offset(load, container, {}).without(Sym(loop.name))
        return _residues(first, min(loop.width, WIDEST_BYTES // itemsize(load.dtype))) == Linear({})

    wide = [x for x in dict.fromkeys(certain) if x.array in memory.keys() - unsuited and suits(x)]
    is_async = any(isinstance(s, Assign) and s.is_async for s in body)
    return [] if is_async and len(wide) < 2 else wide
