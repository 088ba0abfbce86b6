"""The verifier's type rules: every operator is known, and has the right operand count and types."""

from __future__ import annotations

from functools import lru_cache

from autotune.ir.dtypes import DTYPES, FLOATS
from autotune.ir.errors import IllegalScheduleError, unknown
from autotune.ir.expr import REDUCTIONS, Check, Expr, Op
from autotune.ir.nodes import AllReduce, Assign, Statement
from autotune.ir.operators import CHECKS, OPERATORS
from autotune.ir.printer import show
from autotune.ir.tree import own_expressions


def verify_types(statement: Statement) -> None:
    for expr in own_expressions(statement):
        _verify(expr)
    if isinstance(statement, Assign | AllReduce) and statement.combine not in (None, *REDUCTIONS):
        raise IllegalScheduleError(unknown("reduction", statement.combine, REDUCTIONS))


@lru_cache(maxsize=32768)
def _verify(expr: Expr) -> None:
    for arg in expr.args:
        _verify(arg)
    if expr.dtype not in DTYPES:
        raise IllegalScheduleError(unknown("dtype", expr.dtype, DTYPES))
    if not isinstance(expr, Op | Check):
        return
    table = OPERATORS if isinstance(expr, Op) else CHECKS
    if expr.op not in table:
        raise IllegalScheduleError(unknown("operator", expr.op, table))
    row = table[expr.op]
    converts = row.gives_bool or expr.op == "cast" or expr.dtype in FLOATS
    if len(expr.args) != row.arity:
        problem = f"`{expr.op}` takes {row.arity} operand{'s' * (row.arity > 1)}"
    elif not row.template(expr.dtype):
        problem = f"`{expr.op}` cannot give {expr.dtype}"
    elif not converts and any(arg.dtype in FLOATS for arg in expr.args[expr.op == "select" :]):
        problem = f"it makes {expr.dtype} of a float without a cast"
    else:
        return
    raise IllegalScheduleError(f"`{show(expr)}` is malformed: {problem}")
