"""Find the statements that are updates: `x = x op value` with an operator that commutes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from autotune.ir.dtypes import FLOATS, INDEX
from autotune.ir.expr import REDUCTIONS, Check, Expr, Op, can_fail, fold, op, rewrite, symbols
from autotune.ir.linear import interval
from autotune.ir.nodes import Assign, Body, If, Program, Statement
from autotune.ir.tree import find_all, loops_of, map_expressions, map_statements, splice, walk_paths

# This many added 2^40 times, more often than any call can, still fit in 64 bits.
_SMALL = 2**20


def with_reductions(program: Program) -> Program:
    body = map_expressions(program.body, lambda expr: rewrite(expr, _chosen_extreme))
    body = _unchecked_counters(program, map_statements(body, _as_extreme))
    for statement, path in list(walk_paths(body)):
        if isinstance(statement, Assign) and not statement.combine:
            if program.strict_fp and statement.target.dtype in FLOATS:
                continue
            repeats = any(loop.name not in symbols(statement.target) for loop in loops_of(path))
            if update := _as_update(statement, repeats):
                body = splice(body, statement, [update])
    return replace(program, body=body)


def _chosen_extreme(expr: Expr) -> Expr:
    """C's `a < b ? a : b` is a minimum. With floats, `<=` would treat NaN and zeros otherwise."""
    match expr:
        case Op("select", (Op("lt" | "le" as test, (left, right)), then, otherwise)):
            exact = test == "lt" or expr.dtype not in FLOATS
            if exact and {left, right} == {then, otherwise} and not can_fail(expr):
                return op("min" if then == left else "max", otherwise, then)
    return expr


def _as_extreme(statement: Statement) -> list[Statement]:
    """`if x > best: best = x` is Python's `best = max(best, x)`."""
    match statement:
        case If(Op("lt", (left, right)) as test, [Assign(target, value, None)], ()):
            if not can_fail(test) and {left, right} == {target, value}:
                return [Assign(target, op("max" if left == target else "min", target, value))]
    return [statement]


def _unchecked_counters(program: Program, body: Body) -> Body:
    """A variable that starts small and only takes small steps cannot overflow."""

    def step_of(store: Assign) -> Expr:
        match store.value:
            case Check("add" | "sub", (store.target, step)):
                return step
        return store.value

    stores = [s for s in find_all(body, Assign) if not s.target.args and s.target.dtype == INDEX]
    unbounded = {s.target for s in stores if max(map(abs, interval(step_of(s), {}))) > _SMALL}
    unbounded |= {argument.at() for argument in program.arguments}
    for store in stores:
        if store.target not in unbounded and step_of(store) is not store.value:
            assert isinstance(store.value, Check)
            plain = Op(store.value.op, store.value.args, INDEX)
            body = splice(body, store, [replace(store, value=plain)])
    return body


def _terms(expr: Expr, name: str, negated: bool = False) -> Iterator[tuple[Expr, bool]]:
    if isinstance(expr, Op) and (expr.op == name or (name, expr.op) == ("add", "sub")):
        yield from _terms(expr.args[0], name, negated)
        yield from _terms(expr.args[1], name, negated != (expr.op == "sub"))
    else:
        yield expr, negated


def _as_update(store: Assign, repeats: bool) -> Assign | None:
    target, value = store.target, store.value
    if not isinstance(value, Op) or value.op not in (*REDUCTIONS, "sub"):
        return None
    name = "add" if value.op == "sub" else value.op
    left, right = value.args
    if left == target:
        return Assign(target, op("neg", right) if value.op == "sub" else right, name)
    # Python's `max(x, best)` lets a NaN wipe out what came before it, so the order matters.
    if name in ("min", "max") and target.dtype in FLOATS:
        return None
    if right == target and value.op != "sub":
        return Assign(target, left, name)
    # Regrouping a longer chain changes its rounding: that is for real reductions only.
    terms = list(_terms(value, name))
    if not repeats or (target, False) not in terms:
        return None
    terms.remove((target, False))
    return Assign(target, fold(name, [op("neg", e) if minus else e for e, minus in terms]), name)
