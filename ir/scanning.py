"""From sets of statement instances to loops. isl's code generator makes all of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import islpy as isl

from autotune.ir.domains import bounded_by, constraints, substituted
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import FALSE, ZERO, Const, Expr, Sym, can_fail, fold, op, operands_of, symbols
from autotune.ir.isl_context import IslMap, IslSet, parse_union_map
from autotune.ir.linear import Linear, linear
from autotune.ir.nodes import Barrier, Body, Container, If, Loop, Statement, children
from autotune.ir.polyhedra import Formula, ir_name, points, without_parameters
from autotune.ir.simplify import non_negative, simplify, substitute
from autotune.ir.tree import Path, else_arm, find_all, guarded, loops_of, walk

# Gives the statements of a numbered piece at some indices, and the scalars that they need.
Instance = Callable[[int, Sequence[Expr]], tuple[Body, tuple[Container, ...]]]

_OPERATIONS = {
    **{name: name for name in ("add", "sub", "mul", "min", "max", "eq", "le", "lt", "select")},
    **dict.fromkeys(("fdiv_q", "pdiv_q", "div"), "floordiv"),
    # The sign of a `zdiv_r` does not matter: it is only compared with zero.
    **dict.fromkeys(("pdiv_r", "zdiv_r"), "mod"),
    **dict.fromkeys(("and_", "and_then"), "and"),
    **dict.fromkeys(("or_", "or_else"), "or"),
    "minus": "neg",
    "cond": "select",
}
_MIRRORED = {"ge": "le", "gt": "lt"}


def scanned(
    times: Sequence[IslMap],
    labels: Sequence[str],
    known: IslSet,
    instance: Instance,
    keeps_indices: bool = False,
) -> tuple[Body, tuple[Container, ...]]:
    """Loops that run each piece's instances in the order of their times, and what to declare.

    The loops over time coordinate d are called `labels[d]`, with a number if there are several.
    A loop with a stride counts from 0, unless it `keeps_indices` and skips values with a guard.
    """
    schedule = parse_union_map()
    for number, time in enumerate(times):
        schedule = schedule.union(time.set_tuple_name(isl.dim_type.in_, f"S{number}"))
    coordinates = ", ".join(f"c{d}" for d in range(len(labels)))
    # Each piece once: the proofs that follow grow with the square of the copies.
    options = parse_union_map(f"{{ [{coordinates}] -> atomic[x] }}")
    build = isl.AstBuild.from_context(known).set_options(options)
    reader = _Reader(labels, instance, keeps_indices)
    body = reader.body(build.node_from_schedule_map(schedule), ())
    if reader.has_remainders:
        _require_each_once(times, known, reader.visits)
    return body, tuple(reader.locals)


class _Visit(NamedTuple):
    """The loops and guards round one copy of a piece, and the indices that it gets."""

    piece: int
    path: Path
    indices: Sequence[Expr]


def _require_each_once(times: Sequence[IslMap], known: IslSet, visits: Iterable[_Visit]) -> None:
    """When isl writes a rounded quotient as a remainder, it can get a sign wrong."""
    left = [time.domain().intersect_params(known) for time in times]
    is_exact = True
    for piece, path, indices in visits:
        (formula := Formula()).enter(path, hide=True)
        runs = formula.map([Sym(s.name) for s in loops_of(path)], indices).intersect_params(known)
        is_exact = is_exact and runs.is_injective() and runs.range().is_subset(left[piece])
        left[piece] = left[piece].subtract(runs.range())
    if not is_exact or not all(rest.is_empty() for rest in left):
        raise IllegalScheduleError("isl's loops for this order would miss or repeat iterations")


@dataclass(frozen=True)
class Nest:
    """Loops without a body, and the conditions that their bounds could not express."""

    loops: tuple[Loop, ...]
    conditions: tuple[Expr, ...]

    def around(self, body: Body, private: tuple[Container, ...] = ()) -> Body:
        body = guarded(self.conditions, body)
        for loop in reversed(self.loops):
            body, private = (replace(loop, body=body, locals=private),), ()
        return body


def perfect_nest(
    names: Sequence[str],
    forms: Iterable[Linear],
    outer: Iterable[Statement],
    dropped: Sequence[str] = (),
) -> Nest:
    """Loops over `names`, in that order, that visit the points where all forms are non-negative.

    With `dropped` indices, they visit the points for which some value of those would do.
    """
    bounds = tuple(form.expr() for form in forms)
    if any(map(can_fail, bounds)):
        raise IllegalScheduleError("a loop bound may fail, so it must be evaluated where it is")
    around = _connected([form.expr() for form in constraints(outer)], bounds)
    return _perfect_nest(tuple(names), bounds, around, tuple(dropped))


def _connected(candidates: list[Expr], bounds: Iterable[Expr]) -> tuple[Expr, ...]:
    """Those that share a symbol with the bounds, directly or through others. The rest only slow isl."""
    reached = set[str]().union(*map(symbols, bounds))
    while True:
        found = tuple(e for e in candidates if reached & symbols(e))
        if all(symbols(e) <= reached for e in found):
            return found
        reached.update(*map(symbols, found))


@lru_cache(maxsize=4096)
def _perfect_nest(
    names: tuple[str, ...],
    bounds: tuple[Expr, ...],
    around: tuple[Expr, ...],
    dropped: tuple[str, ...],
) -> Nest:
    """Remembered, since neighbouring schedules have most of their loops in common."""
    forms, indices = list(map(linear, bounds)), {*names, *dropped}
    # What isl cannot state, such as a bound that is read from an array, becomes a parameter.
    stand_ins: dict[Expr, Sym] = {}

    def is_convex(form: Linear) -> bool:
        return all(isinstance(a, Sym) or symbols(a).isdisjoint(indices) for a in form.terms)

    def convex_set(given: Iterable[Linear]) -> IslSet:
        conditions = []
        for form in filter(is_convex, given):
            terms: dict[Expr, int] = {
                a if isinstance(a, Sym) else stand_ins.setdefault(a, Sym(f"?{len(stand_ins)}")): c
                for a, c in form.terms.items()
            }
            conditions.append(op("le", 0, Linear(terms, form.constant).expr()))
        return points((), *conditions)

    domain, known = without_parameters(convex_set(forms), dropped), convex_set(map(linear, around))
    loops, tests = _scanned_domain(names, domain.remove_divs(), known)
    atoms = {symbol.name: atom for atom, symbol in stand_ins.items()}
    irregular = [f for f in forms if not is_convex(f) and symbols(f.expr()).isdisjoint(dropped)]
    return Nest(
        tuple(bounded_by(s.name, substituted(constraints([s]), atoms)) for s in loops),
        (*(substitute(test, atoms) for test in tests), *map(non_negative, irregular)),
    )


def _scanned_domain(
    names: Sequence[str], domain: IslSet, known: IslSet
) -> tuple[list[Loop], list[Expr]]:
    """One loop for each name, and the guards that those loops do not imply."""
    values: dict[str, Expr] = {}

    def instance(_: int, indices: Sequence[Expr]) -> tuple[Body, tuple[Container, ...]]:
        values.update(zip(names, indices, strict=True))
        return (Barrier(),), ()  # any statement will do

    same = Formula().map(list(map(Sym, names)), list(map(Sym, names))).intersect_params(domain)
    same = without_parameters(same, names).intersect_params(known)
    if not same.domain().is_bounded():
        raise IllegalScheduleError(
            f"of the loops `{'`, `'.join(names)}`, one has bounds that are not affine in the others"
        )
    body, _ = scanned([same], names, known, instance, keeps_indices=True)
    if not body:
        return [Loop(name, ZERO, ZERO, ()) for name in names], [] if names else [FALSE]
    if any(len(children(statement)) > 1 for statement in walk(body)) or len(body) > 1:
        raise IllegalScheduleError("the iterations do not form one perfect nest")
    # isl leaves out a loop of one iteration, but later steps may refer to it.
    made = {loop.name: loop for loop in find_all(body, Loop)}
    loops = [made.get(n) or Loop(n, values[n], op("add", values[n], 1), ()) for n in names]
    tests = (test for guard in find_all(body, If) for test in operands_of("and", guard.condition))
    return loops, [t for t in tests if not points(loops, op("not", t)).intersect(known).is_empty()]


def names_for(label: str) -> Iterator[str]:
    """The names of the loops over one coordinate, in the order in which they are made."""
    return (label if n == 1 else f"{label}.{n}" for n in count(1))


class _Reader:
    def __init__(self, labels: Sequence[str], instance: Instance, keeps_indices: bool) -> None:
        self.keeps_indices = keeps_indices
        self.names = [names_for(label) for label in labels]
        self.instance = instance
        self.values: dict[str, Expr] = {}
        self.locals: list[Container] = []
        self.visits: list[_Visit] = []
        self.has_remainders = False

    def expr(self, node: Any) -> Expr:
        if node.get_type() == isl.ast_expr_type.int:
            return Const(node.get_val().to_python())
        if node.get_type() == isl.ast_expr_type.id:
            name = node.get_id().get_name()
            return self.values.get(name) or Sym(ir_name(name))
        kind = node.get_op_type().name
        args = [self.expr(node.get_op_arg(n)) for n in range(node.get_op_n_arg())]
        self.has_remainders |= _OPERATIONS.get(kind) == "mod"
        if kind in _MIRRORED:
            return op(_MIRRORED[kind], *args[::-1])
        return simplify(
            fold(kind, args) if kind in ("min", "max") else op(_OPERATIONS[kind], *args)
        )

    def body(self, node: Any, path: Path) -> Body:
        match node.get_type().name:
            case "block":
                children = node.block_get_children()
                parts = (self.body(children.get_at(n), path) for n in range(children.n_ast_node()))
                return tuple(statement for part in parts for statement in part)
            case "if_":
                guard = If(self.expr(node.if_get_cond()), ())
                guard = replace(guard, body=self.body(node.if_get_then_node(), (*path, guard)))
                if not node.if_has_else_node():
                    return (guard,)
                orelse = self.body(node.if_get_else_node(), (*path, else_arm(guard)))
                return (replace(guard, orelse=orelse),)
            case "for_":
                return self.loop(node, path)
        call = node.user_get_expr()
        indices = [self.expr(call.get_op_arg(n)) for n in range(1, call.get_op_n_arg())]
        piece = int(call.get_op_arg(0).get_id().get_name()[1:])
        self.visits.append(_Visit(piece, path, indices))
        body, private = self.instance(piece, indices)
        self.locals += private
        return body

    def loop(self, node: Any, path: Path) -> Body:
        iterator, start = (
            node.for_get_iterator().get_id().get_name(),
            self.expr(node.for_get_init()),
        )
        if node.for_is_degenerate():
            self.values[iterator] = start
            return self.body(node.for_get_body(), path)
        name = next(self.names[int(iterator[1:])])
        test, step = node.for_get_cond(), node.for_get_inc().get_val().to_python()
        assert test.get_op_type().name in ("le", "lt"), "isl gives each loop one upper bound"
        stop: Expr = op("add", self.expr(test.get_op_arg(1)), int(test.get_op_type().name == "le"))
        self.values[iterator] = Sym(name)
        on_stride: list[Expr] = []
        if step != 1 and self.keeps_indices:
            on_stride = [op("eq", op("mod", op("sub", Sym(name), start), step), 0)]
        elif step != 1:
            self.values[iterator] = op("add", start, op("mul", step, Sym(name)))
            start, stop = (
                Const(0),
                op("floordiv", op("add", op("sub", stop, start), step - 1), step),
            )
        outer, self.locals = self.locals, []
        loop = Loop(name, start, simplify(stop), ())
        path = (*path, loop, *(If(test, ()) for test in on_stride))
        body = guarded(on_stride, self.body(node.for_get_body(), path))
        private, self.locals = tuple(self.locals), outer
        return (replace(loop, body=body, locals=private),)
