"""Short vector loops as explicit GCC vector types, which the compiler keeps in registers."""

from __future__ import annotations

from autotune.ir.dtypes import FLOATS, itemsize
from autotune.ir.expr import Const, Expr, Load, Op, can_fail, symbols
from autotune.ir.linear import coefficient
from autotune.ir.nodes import Assign, Loop
from autotune.targets.codegen.expressions import ARITHMETIC, ExpressionWriter
from autotune.targets.codegen.helpers import C_TYPES


def vector_lanes(loop: Loop, register_bytes: int) -> int:
    """The lanes of a register if the loop is whole registers of plain arithmetic, else 0."""
    stores = [s for s in loop.body if isinstance(s, Assign)]
    dtypes = {store.target.dtype for store in stores}
    if len(stores) < len(loop.body) or len(dtypes) != 1 or not dtypes <= set(FLOATS):
        return 0
    if not isinstance(loop.start, Const) or not isinstance(loop.stop, Const) or loop.locals:
        return 0
    count = int(loop.stop.value - loop.start.value)
    lanes = min(register_bytes // itemsize(dtypes.pop()), count & -count)
    plain = all(
        store.combine in (None, "add", "mul")
        and loop.name in symbols(store.target)
        and _is_plain(store.target, loop.name)
        and _is_plain(store.value, loop.name)
        for store in stores
    )
    return lanes if plain and lanes > 1 and 0 < count <= loop.width else 0


def _is_plain(expr: Expr, index: str) -> bool:
    if can_fail(expr):
        return False
    if index not in symbols(expr):
        return True
    if isinstance(expr, Load):
        return [coefficient(e, index) for e in expr.args] == [0] * (len(expr.args) - 1) + [1]
    plain = isinstance(expr, Op) and expr.op in (*ARITHMETIC, "neg")
    return plain and all(_is_plain(arg, index) for arg in expr.args)


def vector_type(dtype: str, lanes: int) -> tuple[str, str]:
    name, size = f"{dtype}x{lanes}", itemsize(dtype)
    attributes = f"__attribute__((vector_size({size * lanes}), aligned({size})))"
    return name, f"typedef {C_TYPES[dtype]} {name} {attributes};"


def vector_store(writer: ExpressionWriter, store: Assign, index: str, kind: str) -> str:
    def text(expr: Expr) -> str:
        if index not in symbols(expr):
            return writer.value(expr)
        if isinstance(expr, Load):
            return f"*({kind} *)&{writer.element(expr)}"
        assert isinstance(expr, Op)
        operands = list(map(text, expr.args))
        return (
            f"(-{operands[0]})"
            if expr.op == "neg"
            else f"({f' {ARITHMETIC[expr.op]} '.join(operands)})"
        )

    value = text(store.value)
    if index not in symbols(store.value):
        value = f"{value} - ({kind}){{0}}"  # a broadcast that keeps the sign of a zero
    return f"{text(store.target)} {ARITHMETIC.get(store.combine or '', '')}= {value};"
