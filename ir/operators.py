"""The table of operators: their operands, how constants fold, and their text in C, CUDA and HIP.

The text is a template over the operands `$a`, `$b` and `$c`, the result's type `$T`, the unsigned
type `$U` in which that wraps, its `$bits`, and the suffix `$f` of its math functions. Text in
braces is the body of a function, whose parameters are `a` and `b`, or `x`, `low` and `high`.
"""

from __future__ import annotations

import math
import operator as python
from collections.abc import Callable, Mapping
from typing import Any

from autotune.ir import inline_math
from autotune.ir.dtypes import ELEMENT_TYPES, FLOATS, Number, convert, integer_range
from autotune.ir.immutable import node

ANY = "biuf"


@node
class Operator:
    arity: int
    # The template for each group of dtype kinds. A kind that has none is not a legal result.
    text: Mapping[str, str]
    # Computes it on Python's integers, and on floats too if that `is_exact`.
    fold: Callable[..., Any] | None = None
    is_exact: bool = False
    # Its sign and precedence in printed IR.
    infix: tuple[str, int] | None = None
    # C's own operator, for integers whose ranges rule out overflow and negative quotients.
    plain: str = ""
    # For a reduction, the value that changes nothing. Infinity stands for an integer's extreme.
    identity: Number | None = None
    # Whether it is one of C's math functions, and the name of glibc's vector form if it has one.
    is_math: bool = False
    vector_form: str = ""

    def template(self, dtype: str) -> str | None:
        kind = ELEMENT_TYPES[dtype].kind
        return next((text for kinds, text in self.text.items() if kind in kinds), None)

    @property
    def gives_bool(self) -> bool:
        return list(self.text) == ["b"]


def _arithmetic(sign: str, precedence: int, fold: Any, identity: Number | None) -> Operator:
    plain = f"($a {sign} $b)"
    text = {"f": plain, "biu": f"($T)(($U)$a {sign} ($U)$b)"}
    return Operator(2, text, fold, infix=(sign, precedence), plain=plain, identity=identity)


def _comparison(sign: str, fold: Any) -> Operator:
    return Operator(2, {"b": f"($a {sign} $b)"}, fold, is_exact=True, infix=(sign, 3))


def _math(name: str, arity: int = 1, has_vector_form: bool = True) -> Operator:
    text = f"{name}$f({', '.join(['$a', '$b'][:arity])})"
    return Operator(arity, {"f": text}, is_math=True, vector_form=name * has_vector_form)


# These take the place of `REST` in the next templates. While the quotient is a whole float, a fused
# multiply-add gives the exact remainder, several times as fast as the C library.
_LIBRARY_REST = "$T r = fmod$f(a, b);"
_FUSED_REST = """$T r;
#if defined(__FMA__) || defined(__aarch64__)
  const $T x = fabs$f(a), y = fabs$f(b), whole = trunc$f(x / y);
  if (whole < ($bits == 32 ? 0x1p23f : 0x1p52f) && y < INFINITY) {
    r = fma$f(-whole, y, x);
    r = copysign$f(r < 0 ? r + y : r, a);
  } else
#endif
  r = fmod$f(a, b);"""
_FLOAT_MOD = """{
  REST
  return r == 0 ? copysign$f(0, b) : (r < 0) != (b < 0) ? r + b : r;
}"""
_SIGNED_MOD = """{
  if (b == 0 || b == -1) return 0;
  $T r = a % b;
  return r != 0 && (r < 0) != (b < 0) ? r + b : r;
}"""
_FLOAT_FLOORDIV = """{
  if (b == 0) return a / b;
  REST
  $T q = (a - r) / b;
  if (r != 0 && (r < 0) != (b < 0)) q -= 1;
  if (q == 0) return copysign$f(0, a / b);
  return q - floor$f(q) > ($T)0.5 ? floor$f(q) + 1 : floor$f(q);
}"""
_SIGNED_FLOORDIV = "{ return b == 0 ? 0 : b == -1 ? ($T)(0 - ($U)a) : a / b - (a % b != 0 && (a < 0) != (b < 0)); }"
_INTEGER_POW = """{
  $U result = 1, base = ($U)a;
  for (; b > 0; b >>= 1, base *= base) if (b & 1) result *= base;
  return ($T)result;
}"""
# glibc's vector exp goes one lane at a time once any lane underflows, so such lanes are masked out.
# The masks are bits, which the compiler cannot turn back into a branch around the call.
_VECTOR_EXP = """{
  union { $T value; $U bits; } x = {a};
  $U keep = ($U)(a < ($bits == 32 ? -104 : -746)) - 1;
  x.bits &= keep;
  x.value = exp$f(x.value);
  x.bits &= keep;
  return x.value;
}"""
# A NaN comes back as set bits, since gcc cannot vectorise a chain of tests for it.
_VECTOR_EXTREME = """{
  union { $T value; $U bits; } chosen = {TEST ? a : b};
  chosen.bits |= -($U)(a != a) >> 1;
  return chosen.value;
}"""
# This has no call and no branch. Scaling by a power of two keeps the squares in range.
_VECTOR_HYPOT = """{
  double x = fabs(a), y = fabs(b), most = x < y ? y : x;
  double down = most > 0x1p500 ? 0x1p-600 : most < 0x1p-400 ? 0x1p600 : 1;
  double up = most > 0x1p500 ? 0x1p600 : most < 0x1p-400 ? 0x1p-600 : 1;
  double length = up * sqrt((x * down) * (x * down) + (y * down) * (y * down));
  return (x == INFINITY) | (y == INFINITY) ? INFINITY : length;
}"""
# `b` is a constant, so the compiler keeps only the products that it needs. A half power of -0 or of
# -inf is that of its magnitude. A negative power is scaled, lest its divisor leave the range.
_SMALL_POW = """{
  const int n = (int)fabs$f(b), has_root = n != fabs$f(b);
  const $T down = 1 / ($T)(1LL << ($bits == 64 ? 60 : n > 8 ? 6 : 14));
  if (has_root) a = a == 0 || a * 0 != 0 ? fabs$f(a) : a;
  const $T scale = b >= -1 ? 1 : fabs$f(a) > 1 ? down : 1 / down;
  $T x = a * scale, s = scale, power = has_root ? sqrt$f(x) : 1, unit = 1;
  if (has_root) unit = b >= -1 ? 1 : fabs$f(a) > 1 ? sqrt$f(down) : sqrt$f(1 / down);
  if (n & 1) { power *= x; unit *= s; }
  x *= x; s *= s; if (n & 2) { power *= x; unit *= s; }
  x *= x; s *= s; if (n & 4) { power *= x; unit *= s; }
  x *= x; s *= s; if (n & 8) { power *= x; unit *= s; }
  x *= x; s *= s; if (n & 16) { power *= x; unit *= s; }
  return b < 0 ? unit / power : power;
}"""
# Each product adds up to half a unit of error.
LARGEST_SMALL_POWER = 16
_VECTORISED_MATH = "cbrt exp exp2 expm1 log log2 log10 log1p erf erfc sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"  # noqa: E501
_OTHER_MATH = "sqrt floor ceil trunc rint tgamma lgamma"

OPERATORS = {
    # The identity of a sum is -0.0, since 0.0 would turn a sum of -0.0 into 0.0.
    "add": _arithmetic("+", 4, python.add, -0.0),
    "sub": _arithmetic("-", 4, python.sub, None),
    "mul": _arithmetic("*", 5, python.mul, 1),
    "div": Operator(2, {"f": "($a / $b)"}, infix=("/", 5), plain="($a / $b)"),
    "neg": Operator(1, {"f": "(-$a)", "biu": "($T)(-($U)$a)"}, python.neg, True, plain="(-$a)"),
    "floordiv": Operator(
        2,
        {
            "f": _FLOAT_FLOORDIV.replace("REST", _LIBRARY_REST),
            "i": _SIGNED_FLOORDIV,
            "bu": "{ return b ? a / b : 0; }",
        },
        lambda a, b: a // b if b else 0,
        infix=("//", 5),
        plain="($a / $b)",
    ),
    "mod": Operator(
        2,
        {
            "f": _FLOAT_MOD.replace("REST", _LIBRARY_REST),
            "i": _SIGNED_MOD,
            "bu": "{ return b ? a % b : 0; }",
        },
        lambda a, b: a % b if b else 0,
        infix=("%", 5),
        plain="($a % $b)",
    ),
    "pow": Operator(
        2,
        {"f": "pow$f($a, $b)", "biu": _INTEGER_POW},
        lambda a, b: pow(a, max(b, 0), 2**64),
        vector_form="pow",
    ),
    "fma": Operator(3, {"f": "fma$f($a, $b, $c)"}),
    "square": Operator(1, {"f": "{ return a * a; }", "biu": "{ return ($T)(($U)a * ($U)a); }"}),
    "abs": Operator(
        1,
        {"f": "fabs$f($a)", "i": "{ return a < 0 ? ($T)(0 - ($U)a) : a; }", "bu": "{ return a; }"},
        abs,
    ),
    "min": Operator(2, {ANY: "{ return b < a ? b : a; }"}, min, identity=math.inf),
    "max": Operator(2, {ANY: "{ return a < b ? b : a; }"}, max, identity=-math.inf),
    "minimum": Operator(2, {ANY: "{ return (a < b) | (a != a) ? a : b; }"}, identity=math.inf),
    "maximum": Operator(2, {ANY: "{ return (b < a) | (a != a) ? a : b; }"}, identity=-math.inf),
    "shl": Operator(
        2,
        {"biu": "{ return ($U)b < $bits ? ($T)(($U)a << b) : 0; }"},
        lambda a, b: a << b if 0 <= b < 64 else 0,
    ),
    "shr": Operator(
        2,
        {
            "i": "{ return a >> (($U)b < $bits ? b : $bits - 1); }",
            "bu": "{ return b < $bits ? a >> b : 0; }",
        },
        lambda a, b: a >> (b if 0 <= b < 64 else 64),
    ),
    "bitand": Operator(2, {"biu": "($a & $b)"}, python.and_, identity=-1),
    "bitor": Operator(2, {"biu": "($a | $b)"}, python.or_, identity=0),
    "bitxor": Operator(2, {"biu": "($a ^ $b)"}, python.xor, identity=0),
    "invert": Operator(1, {"iu": "($T)~$a"}),
    "lt": _comparison("<", python.lt),
    "le": _comparison("<=", python.le),
    "eq": _comparison("==", python.eq),
    "ne": _comparison("!=", python.ne),
    "or": Operator(2, {"b": "($a || $b)"}, infix=("or", 1)),
    "and": Operator(2, {"b": "($a && $b)"}, infix=("and", 2)),
    "not": Operator(1, {"b": "(!$a)"}, python.not_),
    "select": Operator(3, {ANY: "($a ? $b : $c)"}),
    "cast": Operator(1, {"b": "($a != 0)", "iuf": "($T)$a"}, lambda a: a),
    **{name: _math(name) for name in _VECTORISED_MATH.split()},
    **{name: _math(name, has_vector_form=False) for name in _OTHER_MATH.split()},
    "atan2": _math("atan2", 2),
    **{name: _math(name, 2, False) for name in ("hypot", "copysign", "fmod", "fmin", "fmax")},
    # Lowering puts this in place of a power with a small constant exponent, whole or a half.
    "small_pow": Operator(2, {"f": _SMALL_POW}),
    # Lowering puts these in place of their namesakes on the CPU.
    "vector_exp": Operator(1, {"f": _VECTOR_EXP}, vector_form="exp"),
    **{f"float32_{name}": Operator(1, {"f": text}) for name, text in inline_math.FUNCTIONS.items()},
    "vector_hypot": Operator(2, {"f": _VECTOR_HYPOT}),
    "vector_minimum": Operator(2, {"f": _VECTOR_EXTREME.replace("TEST", "a < b")}),
    "vector_maximum": Operator(2, {"f": _VECTOR_EXTREME.replace("TEST", "b < a")}),
    "vector_fmin": Operator(2, {"f": "{ return (b < a) | (a != a) ? b : a; }"}),
    "vector_fmax": Operator(2, {"f": "{ return (a < b) | (a != a) ? b : a; }"}),
    "vector_fmod": Operator(2, {"f": f"{{\n  {_FUSED_REST}\n  return r;\n}}"}),
    "vector_mod": Operator(2, {"f": _FLOAT_MOD.replace("REST", _FUSED_REST)}),
    "vector_floordiv": Operator(2, {"f": _FLOAT_FLOORDIV.replace("REST", _FUSED_REST)}),
}

_CHECKED_INDEX = """{
  a = a < 0 ? a + b : a;
  int bad = ($U)a >= ($U)b; $report
  return bad ? 0 : a;
}"""
_CHECKED_ADD = (
    "{ $T r = ($T)(($U)a + ($U)b); int bad = ((a ^ r) & (b ^ r)) < 0; $report return r; }"
)
_CHECKED_SUB = (
    "{ $T r = ($T)(($U)a - ($U)b); int bad = ((a ^ b) & (a ^ r)) < 0; $report return r; }"
)
# A product that wrapped is off by 2^64 or more, far beyond the rounding of a double.
_CHECKED_MUL = """{
  $T r = ($T)(($U)a * ($U)b);
  int bad = fabs((double)a * (double)b - (double)r) > 1e18; $report
  return r;
}"""
_CHECKED_POW = """{
  $U result = 1, base = ($U)a;
  double rough = 1, rough_base = (double)a;
  for (; b > 0; b >>= 1, base *= base, rough_base *= rough_base)
    if (b & 1) { result *= base; rough *= rough_base; }
  int bad = fabs(rough - (double)($T)result) > 1e18; $report
  return ($T)result;
}"""

# The operators of `Check` nodes. `$report` records a fault if `bad` is set.
CHECKS = {
    "index": Operator(2, {"i": _CHECKED_INDEX}),
    "add": Operator(2, {"i": _CHECKED_ADD}),
    "sub": Operator(2, {"i": _CHECKED_SUB}),
    "mul": Operator(2, {"i": _CHECKED_MUL}),
    "pow": Operator(2, {"i": _CHECKED_POW}),
    "within": Operator(3, {ANY: "{ int bad = (x < low) | (high < x); $report return x; }"}),
    "outside": Operator(3, {ANY: "{ int bad = (low <= x) & (x <= high); $report return x; }"}),
    "strictly": Operator(
        3, {ANY: "{ int bad = !((low <= x) & (x <= high)); $report return bad ? 0 : x; }"}
    ),
}
_BRANCHING_INDEX = """{
  if (__builtin_expect(($U)a < ($U)b, 1)) return a;
  int bad = a >= 0 || a + b < 0; $report
  return bad ? 0 : a + b;
}"""
_BRANCHING_ARITHMETIC = """{
  $T r;
  if (__builtin_expect(__builtin_NAME_overflow(a, b, &r), 0)) { int bad = 1; $report }
  return r;
}"""
# The same for the CPU's scalar code, where a branch that is never taken costs nearly nothing.
BRANCHING_CHECKS = {
    "index": Operator(2, {"i": _BRANCHING_INDEX}),
    **{
        n: Operator(2, {"i": _BRANCHING_ARITHMETIC.replace("NAME", n)})
        for n in ("add", "sub", "mul")
    },
}


def identity(reduction: str, dtype: str) -> Number:
    """The value that leaves every other one unchanged under a reduction's operator."""
    value = OPERATORS[reduction].identity
    assert value is not None, f"`{reduction}` is no reduction"
    if dtype not in FLOATS and math.isinf(value):
        return convert(integer_range(dtype)[value > 0], dtype)
    return convert(value, dtype)
