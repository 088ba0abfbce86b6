"""Explicit vector loops as GCC's vector types, which the compiler keeps in registers."""

from __future__ import annotations

from string import Template

from autotune.ir.dtypes import C_TYPES, itemsize
from autotune.ir.expr import Expr, Load, Op, symbols
from autotune.ir.nodes import Assign, Loop
from autotune.ir.operators import OPERATORS
from autotune.targets.codegen.expressions import ExpressionWriter


def vector_store(writer: ExpressionWriter, store: Assign, loop: Loop) -> str:
    """One register's worth of a statement in the loop."""
    dtype, size = store.target.dtype, itemsize(store.target.dtype)
    vector = f"{dtype}x{loop.width}"
    attributes = f"__attribute__((vector_size({size * loop.width}), aligned({size})))"
    writer.types[vector] = f"typedef {C_TYPES[dtype]} {vector} {attributes};"

    def text(expr: Expr) -> str:
        if loop.name not in symbols(expr):
            return writer.value(expr)
        if isinstance(expr, Load):
            return f"*({vector} *)&{writer.element(expr)}"
        assert isinstance(expr, Op)
        operands = dict(zip("ab", map(text, expr.args), strict=False))
        return Template(OPERATORS[expr.op].plain).substitute(operands)

    value = text(store.value)
    if loop.name not in symbols(store.value):
        value = f"{value} - ({vector}){{0}}"  # a broadcast that keeps the sign of a zero
    infix = OPERATORS[store.combine].infix if store.combine else None
    return f"{text(store.target)} {infix[0] if infix else ''}= {value};"
