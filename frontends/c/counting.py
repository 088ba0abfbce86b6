"""Recognises the loops that only count, and finds their ranges."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

from pycparser import c_ast

from autotune.frontends.c.parsing import STEPS, Node, walk
from autotune.frontends.c.scopes import integer_syntax
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import index
from autotune.frontends.core.table import FUNCTIONS
from autotune.frontends.core.values import Scalar, SymbolicSequence, Value
from autotune.ir.dtypes import INDEX, UNSIGNED, integer_range
from autotune.ir.expr import ONE, Const, op

UPWARD = {"<": 0, "<=": 1}
DOWNWARD = {">": 0, ">=": -1}


def targets_in(node: Node) -> Iterator[Node]:
    for part in walk(node):
        if isinstance(part, c_ast.Assignment):
            yield part.lvalue
        elif isinstance(part, c_ast.UnaryOp) and part.op in STEPS:
            yield part.expr


def storage_names(nodes: Iterable[Node]) -> set[str]:
    """For each member or element among the nodes, the name of the member or else of the array."""
    names = set()
    for node in nodes:
        is_deref = isinstance(node, c_ast.UnaryOp) and node.op == "*"
        if is_deref or isinstance(node, c_ast.ArrayRef | c_ast.StructRef):
            named = (part for part in walk(node) if isinstance(part, c_ast.ID | c_ast.StructRef))
            names |= {getattr(first, "field", first).name for first in islice(named, 1)}
    return names


def step_of(node: Node) -> tuple[str, str, Node]:
    """Return the variable that a loop's last clause changes, the direction and the amount."""
    match node:
        case c_ast.UnaryOp(expr=c_ast.ID(name=name)) if node.op in STEPS:
            return name, node.op[-1], integer_syntax(1)
        case c_ast.Assignment(op="+=" | "-=", lvalue=c_ast.ID(name=name)):
            return name, node.op[0], node.rvalue
        case c_ast.Assignment(
            op="=", lvalue=c_ast.ID(name=name), rvalue=c_ast.BinaryOp(op="+" | "-") as total
        ):
            if getattr(total.left, "name", None) == name:
                return name, total.op, total.right
    return "", "", None


def checked_range(symbol: str, dtypes: set[str], builder: Builder, *bounds: Value) -> Value:
    """Return a loop's `range`, and check that its counter reaches the end without wrapping.

    The `dtypes` are those in which the counter is stored and compared.
    """
    start, stop, step = (index(builder, bound) for bound in bounds)
    upward = symbol in UPWARD
    # An inclusive bound at the end of the integers has wrapped around to the other end.
    if symbol in ("<=", ">=") and stop == Const(integer_range(INDEX)[not upward]):
        raise builder.refuse("the loop's condition always holds", "Leave the condition out")
    towards = op("lt", 0, step) if upward else op("lt", step, 0)
    if not builder.decide(towards):
        builder.require(towards, "the loop's step does not lead towards its end")
    items = FUNCTIONS[range](builder, *bounds)
    if dtypes & {*UNSIGNED}:
        last = final_counter(builder, items).expr
        tests = [
            op("le", 0, start),
            op("le", int(symbol == "<="), stop) if upward else op("le", 0, last),
        ]
        if upward and "uint32" in dtypes:
            tests.append(op("le", stop if step == ONE else last, integer_range("uint32")[1]))
        for test in tests:
            if not builder.decide(test):
                builder.require(test, "the loop's unsigned counter wraps around")
    return items


def final_counter(builder: Builder, items: Value) -> Scalar:
    """Return the counter's value after its loop has finished."""
    assert isinstance(items, SymbolicSequence)
    return Scalar.typed(
        index(builder, items.item(builder.simplify(op("max", items.start, items.stop))))
    )
