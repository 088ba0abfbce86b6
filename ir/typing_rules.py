"""The verifier's type rules: every operator is known, and has the right operand count and types."""

from __future__ import annotations

from functools import lru_cache

from autotune.ir.dtypes import DTYPES
from autotune.ir.errors import IllegalScheduleError, unknown
from autotune.ir.expr import REDUCTIONS, Check, Const, Expr, Op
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
    # Skip constants, whose literals suit any type, and the condition of a `select`.
    dtypes = {arg.dtype for arg in expr.args[expr.op == "select" :] if not isinstance(arg, Const)}
    if not row.gives_bool and expr.op != "cast":
        dtypes.add(expr.dtype)
    if len(expr.args) != row.arity:
        problem = f"`{expr.op}` takes {row.arity} operand{'s' * (row.arity > 1)}"
    elif not row.template(expr.dtype):
        problem = f"`{expr.op}` cannot give {expr.dtype}"
    elif len(dtypes) > 1:
        problem = f"it mixes {' and '.join(sorted(dtypes))} without a cast"
    else:
        return
    raise IllegalScheduleError(f"`{show(expr)}` is malformed: {problem}")
