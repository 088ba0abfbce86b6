"""The small functions that generated code calls, valid as C, CUDA and HIP."""

from __future__ import annotations

from string import Template

from autotune.ir.dtypes import FLOATS, UNSIGNED, itemsize

C_TYPES = {
    "bool": "unsigned char",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned int",
    "uint64": "unsigned long long",
    "float32": "float",
    "float64": "double",
}


def wrapping_type(dtype: str) -> str:
    """The unsigned type in which an integer's arithmetic wraps and is never promoted."""
    return C_TYPES["uint64" if itemsize(dtype) == 8 else "uint32"]


_BINARY = "$T $name($T a, $T b) "
_CHECKED = "$T $name($T a, $T b, int *fault, int code) "
_RANGE = "$T $name($T x, $T low, $T high, int *fault, int code) "
_REPORT = "int found = bad ? code : 0; *fault = found > *fault ? found : *fault;"

_ANY = {
    "min": _BINARY + "{ return b < a ? b : a; }",
    "max": _BINARY + "{ return a < b ? b : a; }",
    "minimum": _BINARY + "{ return (a < b) | (a != a) ? a : b; }",
    "maximum": _BINARY + "{ return (b < a) | (a != a) ? a : b; }",
    "check_within": _RANGE + "{ int bad = (x < low) | (high < x); $report return x; }",
    "check_outside": _RANGE + "{ int bad = (low <= x) & (x <= high); $report return x; }",
    "check_strictly": _RANGE
    + "{ int bad = !((low <= x) & (x <= high)); $report return bad ? 0 : x; }",
}
_FLOAT = {
    "square": "$T $name($T a) { return a * a; }",
    # glibc's vector form goes one lane at a time once any lane underflows, as masked ones do.
    # The masks are bits, which the compiler cannot turn back into a branch around the call.
    "vector_exp": """$T $name($T a) {
  union { $T value; $U bits; } x = {a};
  $U keep = ($U)(a < ($bits == 32 ? -104 : -746)) - 1;
  x.bits &= keep;
  x.value = exp$f(x.value);
  x.bits &= keep;
  return x.value;
}""",
    # Without a call or a branch. Scaling by a power of two keeps the squares in range.
    "vector_hypot": _BINARY
    + """{
  double x = fabs(a), y = fabs(b), most = x < y ? y : x;
  double down = most > 0x1p500 ? 0x1p-600 : most < 0x1p-400 ? 0x1p600 : 1;
  double up = most > 0x1p500 ? 0x1p600 : most < 0x1p-400 ? 0x1p-600 : 1;
  double length = up * sqrt((x * down) * (x * down) + (y * down) * (y * down));
  return (x == INFINITY) | (y == INFINITY) ? INFINITY : length;
}""",
    "mod": _BINARY
    + """{
  $T r = fmod$f(a, b);
  return r == 0 ? copysign$f(0, b) : (r < 0) != (b < 0) ? r + b : r;
}""",
    "floordiv": _BINARY
    + """{
  if (b == 0) return a / b;
  $T r = fmod$f(a, b), q = (a - r) / b;
  if (r != 0 && (r < 0) != (b < 0)) q -= 1;
  if (q == 0) return copysign$f(0, a / b);
  return q - floor$f(q) > ($T)0.5 ? floor$f(q) + 1 : floor$f(q);
}""",
}
_INTEGER = {
    "square": "$T $name($T a) { return ($T)(($U)a * ($U)a); }",
    "shl": _BINARY + "{ return ($U)b < $bits ? ($T)(($U)a << b) : 0; }",
    "pow": _BINARY
    + """{
  $U result = 1, base = ($U)a;
  for (; b > 0; b >>= 1, base *= base) if (b & 1) result *= base;
  return ($T)result;
}""",
}
_UNSIGNED = {
    "abs": "$T $name($T a) { return a; }",
    "shr": _BINARY + "{ return b < $bits ? a >> b : 0; }",
    "floordiv": _BINARY + "{ return b ? a / b : 0; }",
    "mod": _BINARY + "{ return b ? a % b : 0; }",
}
_SIGNED = {
    "abs": "$T $name($T a) { return a < 0 ? ($T)(0 - ($U)a) : a; }",
    "shr": _BINARY + "{ return a >> (($U)b < $bits ? b : $bits - 1); }",
    "floordiv": _BINARY
    + "{ return b == 0 ? 0 : b == -1 ? ($T)(0 - ($U)a) : a / b - (a % b != 0 && (a < 0) != (b < 0)); }",
    "mod": _BINARY
    + """{
  if (b == 0 || b == -1) return 0;
  $T r = a % b;
  return r != 0 && (r < 0) != (b < 0) ? r + b : r;
}""",
    "check_index": _CHECKED
    + """{
  a = a < 0 ? a + b : a;
  int bad = ($U)a >= ($U)b; $report
  return bad ? 0 : a;
}""",
    "check_add": _CHECKED
    + "{ $T r = ($T)(($U)a + ($U)b); int bad = ((a ^ r) & (b ^ r)) < 0; $report return r; }",
    "check_sub": _CHECKED
    + "{ $T r = ($T)(($U)a - ($U)b); int bad = ((a ^ b) & (a ^ r)) < 0; $report return r; }",
    # A product that wrapped is off by 2^64 or more, far beyond the rounding of a double.
    "check_mul": _CHECKED
    + """{
  $T r = ($T)(($U)a * ($U)b);
  int bad = fabs((double)a * (double)b - (double)r) > 1e18; $report
  return r;
}""",
    "check_pow": _CHECKED
    + """{
  $U result = 1, base = ($U)a;
  double rough = 1, rough_base = (double)a;
  for (; b > 0; b >>= 1, base *= base, rough_base *= rough_base)
    if (b & 1) { result *= base; rough *= rough_base; }
  int bad = fabs(rough - (double)($T)result) > 1e18; $report
  return ($T)result;
}""",
}


def helper(operation: str, dtype: str) -> tuple[str, str] | None:
    """The name and the definition of the function for an operation, if it needs one."""
    integer = _INTEGER | (_UNSIGNED if dtype in (*UNSIGNED, "bool") else _SIGNED)
    text = (_ANY | (_FLOAT if dtype in FLOATS else integer)).get(operation)
    if text is None:
        return None
    name = f"{operation}_{dtype}"
    return name, Template(text).substitute(
        name=name,
        T=C_TYPES[dtype],
        U=wrapping_type(dtype),
        f="f" * (dtype == "float32"),
        bits=8 * itemsize(dtype),
        report=_REPORT,
    )
