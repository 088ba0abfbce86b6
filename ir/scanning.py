"""From statement instances and their new times to loops, through isl's code generator."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import islpy as isl

from autotune.ir.expr import Const, Expr, Sym, fold, op
from autotune.ir.isl_context import IslMap, IslSet, parse_union_map
from autotune.ir.nodes import Body, Container, If, Loop
from autotune.ir.polyhedra import ir_name
from autotune.ir.simplify import simplify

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
    times: Sequence[IslMap], labels: Sequence[str], known: IslSet, instance: Instance
) -> tuple[Body, tuple[Container, ...]]:
    """Loops that run each piece's instances in the order of their times, and what to declare.

    The loops over time coordinate d are called `labels[d]`, with a number if there are several.
    """
    schedule = parse_union_map()
    for number, time in enumerate(times):
        schedule = schedule.union(time.set_tuple_name(isl.dim_type.in_, f"S{number}"))
    coordinates = ", ".join(f"c{d}" for d in range(len(labels)))
    # Each piece once: the proofs that follow grow with the square of the copies.
    options = parse_union_map(f"{{ [{coordinates}] -> atomic[x] }}")
    build = isl.AstBuild.from_context(known).set_options(options)
    reader = _Reader(labels, instance)
    return reader.body(build.node_from_schedule_map(schedule)), tuple(reader.locals)


def names_for(label: str) -> Iterator[str]:
    """The names of the loops over one coordinate, in the order in which they are made."""
    return (label if n == 1 else f"{label}.{n}" for n in count(1))


class _Reader:
    def __init__(self, labels: Sequence[str], instance: Instance) -> None:
        self.names = [names_for(label) for label in labels]
        self.instance = instance
        self.values: dict[str, Expr] = {}
        self.locals: list[Container] = []

    def expr(self, node: Any) -> Expr:
        if node.get_type() == isl.ast_expr_type.int:
            return Const(node.get_val().to_python())
        if node.get_type() == isl.ast_expr_type.id:
            name = node.get_id().get_name()
            return self.values.get(name) or Sym(ir_name(name))
        kind = node.get_op_type().name
        args = [self.expr(node.get_op_arg(n)) for n in range(node.get_op_n_arg())]
        if kind in _MIRRORED:
            return op(_MIRRORED[kind], *args[::-1])
        return simplify(
            fold(kind, args) if kind in ("min", "max") else op(_OPERATIONS[kind], *args)
        )

    def body(self, node: Any) -> Body:
        match node.get_type().name:
            case "block":
                children = node.block_get_children()
                parts = (self.body(children.get_at(n)) for n in range(children.n_ast_node()))
                return tuple(statement for part in parts for statement in part)
            case "if_":
                then = self.body(node.if_get_then_node())
                orelse = self.body(node.if_get_else_node()) if node.if_has_else_node() else ()
                return (If(self.expr(node.if_get_cond()), then, orelse),)
            case "for_":
                return self.loop(node)
        call = node.user_get_expr()
        indices = [self.expr(call.get_op_arg(n)) for n in range(1, call.get_op_n_arg())]
        body, private = self.instance(int(call.get_op_arg(0).get_id().get_name()[1:]), indices)
        self.locals += private
        return body

    def loop(self, node: Any) -> Body:
        iterator, start = (
            node.for_get_iterator().get_id().get_name(),
            self.expr(node.for_get_init()),
        )
        if node.for_is_degenerate():
            self.values[iterator] = start
            return self.body(node.for_get_body())
        name = next(self.names[int(iterator[1:])])
        test, step = node.for_get_cond(), node.for_get_inc().get_val().to_python()
        assert test.get_op_type().name in ("le", "lt"), "isl gives each loop one upper bound"
        stop: Expr = op("add", self.expr(test.get_op_arg(1)), int(test.get_op_type().name == "le"))
        self.values[iterator] = Sym(name)
        if step != 1:
            self.values[iterator] = op("add", start, op("mul", step, Sym(name)))
            start, stop = (
                Const(0),
                op("floordiv", op("add", op("sub", stop, start), step - 1), step),
            )
        outer, self.locals = self.locals, []
        body = self.body(node.for_get_body())
        private, self.locals = tuple(self.locals), outer
        return (Loop(name, start, simplify(stop), body, private),)
