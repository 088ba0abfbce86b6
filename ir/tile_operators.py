"""The operators that a kernel for the tensor cores can hold, as text in Triton's language."""

from __future__ import annotations

from autotune.ir.dtypes import FLOATS, SIGNED
from autotune.ir.expr import Check, Expr, Op, subexpressions
from autotune.ir.linear import is_affine
from autotune.ir.operators import OPERATORS

_FUNCTION_NAMES = (
    "exp exp2 expm1 log log2 log10 log1p erf erfc sin cos tan atan tanh sqrt floor ceil"
)
LIBRARY_FUNCTIONS = _FUNCTION_NAMES.split()
_SIGNS = {"and": "&", "or": "|", "bitand": "&", "bitor": "|", "bitxor": "^"}

TILE_OPERATORS = {
    **{name: f"{{0}} {row.infix[0]} {{1}}" for name, row in OPERATORS.items() if row.infix},
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _SIGNS.items()},
    **{name: f"libdevice.{name}({{0}})" for name in LIBRARY_FUNCTIONS},
    "pow": "libdevice.pow({0}, {1})",
    "neg": "{0} * -1",
    "not": "~{0}",
    "square": "{0} * {0}",
    "abs": "tl.abs({0})",
    "select": "tl.where({0}, {1}, {2})",
    "min": "tl.where({1} < {0}, {1}, {0})",
    "max": "tl.where({0} < {1}, {1}, {0})",
    "minimum": "tl.where(({0} < {1}) | ({0} != {0}), {0}, {1})",
    "maximum": "tl.where(({1} < {0}) | ({0} != {0}), {0}, {1})",
    # Triton's own `//` and `%` round toward zero. These take a positive divisor.
    "floordiv": "({0} - ({0} % {1} + {1}) % {1}) // {1}",
    "mod": "({0} % {1} + {1}) % {1}",
}


def unsupported_in_tiles(root: Expr) -> str:
    """The first operator in the expression that Triton is not given, if any."""
    for expr in subexpressions(root):
        if isinstance(expr, Check):
            return "an operation that can fail"
        if isinstance(expr, Op) and (
            expr.op not in (*TILE_OPERATORS, "cast")
            or (expr.op in ("floordiv", "mod") and not is_affine(expr))
            or (expr.op == "pow" and expr.dtype not in FLOATS)
            or (expr.op == "neg" and expr.dtype not in FLOATS + SIGNED)
        ):
            return f"`{expr.op}` of {expr.dtype}"
    return ""
