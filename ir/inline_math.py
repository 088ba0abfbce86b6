"""float32's common math functions as C without calls or branches, which any compiler can vectorise.

Each is within 3 units in the last place, and gives C's results for zeros, infinities and NaN. The
polynomials are minimax fits. The texts are templates, as `operators` describes.
"""

from __future__ import annotations


def _polynomial(variable: str, *coefficients: float) -> str:
    """By Horner's rule, from the constant term up."""
    first, *rest = coefficients
    return f"{first}f + {variable} * ({_polynomial(variable, *rest)})" if rest else f"{first}f"


_EXP_SERIES = _polynomial("r", 0.49999997, 0.16666542, 0.0416672044, 0.00836670585, 0.00138824864)
# e^x is (1 + rest) * 2^n. Truncation finds n in any rounding mode, and log(2) comes in two parts, of
# which the first has an exact product with n.
_REDUCED = f"""const int n = (int)(x * 1.44269504f + 256.5f) - 256;
  const float r = x - n * 0.693359375f + n * 2.12194440e-4f;
  const float rest = r + r * r * ({_EXP_SERIES});"""
# e^x - 1, where 2^n is a normal float.
_LESS_ONE = f"""{_REDUCED}
  const union {{ unsigned bits; float value; }} scale = {{(n + 127u) << 23}};
  const float less_one = scale.value * rest + (scale.value - 1);"""
# The lanes that underflow are masked out, since denormal products are slow on some processors.
_EXP = f"""{{
  union {{ float value; unsigned bits; }} given = {{a > 89 ? 89 : a}};
  const unsigned keep = (unsigned)(a < -104) - 1;
  given.bits &= keep;
  const float x = given.value;
  {_REDUCED}
  const union {{ unsigned bits; float value; }} half = {{((n >> 1) + 127u) << 23}};
  const union {{ unsigned bits; float value; }} other = {{((n - (n >> 1) + 127u) << 23) & keep}};
  return (half.value * rest + half.value) * other.value;
}}"""
_EXPM1 = f"""{{
  const float above = a < -20 ? -20 : a, x = above > 89 ? 89 : above;
  {_REDUCED}
  const union {{ unsigned bits; float value; }} half = {{(n + 126u) << 23}};
  return copysignf(n ? 2 * (half.value * rest + (half.value - 0.5f)) : rest, a);
}}"""
_TANH = f"""{{
  const float x = 2 * (fabsf(a) > 10 ? 10 : fabsf(a));
  {_LESS_ONE}
  return copysignf(less_one / (less_one + 2), a);
}}"""
_LOG_OF_COMPLEMENT = _polynomial(
    "size",
    *(-1.12837923, -0.636616468, -0.102814421, 0.019321749),
    *(-0.000205760443, -0.00125171558, 0.000380990008, -4.07065163e-05),
)
_ERF = f"""{{
  const float size = fabsf(a) > 4 ? 4 : fabsf(a), x = size * ({_LOG_OF_COMPLEMENT});
  {_LESS_ONE}
  return copysignf(less_one, a);
}}"""
_LOG_SERIES = _polynomial(
    "f",
    *(-0.499999881, 0.333333254, -0.250015825, 0.200019762, -0.166090772),
    *(0.141817778, -0.132429779, 0.129046977, -0.0762211308),
)
# A normal x is (1 + f) * 2^n, with 1 + f between the square roots of a half and of two.
_SPLIT = f"""union {{ float value; unsigned bits; }} part = {{x}};
  const int n = (int)(part.bits - 0x3f3504f3u) >> 23;
  part.bits -= (unsigned)n << 23;
  const float f = part.value - 1, beyond = f * f * ({_LOG_SERIES});"""
_LOG = f"""{{
  const float x = a < 0x1p-126f ? a * 0x1p24f : a;
  {_SPLIT}
  const float power = n - (a < 0x1p-126f ? 24 : 0);
  const float usual = power * 0.693359375f + (f + (beyond - power * 2.12194440e-4f));
  return (a > 0) & (a < INFINITY) ? usual : a == 0 ? -INFINITY : a < 0 ? NAN : a;
}}"""
_LOG1P = f"""{{
  const float x = 1 + a, lost = (a - (x - 1)) / x;
  {_SPLIT}
  const float usual = n * 0.693359375f + (f + (beyond + lost - n * 2.12194440e-4f));
  return (x > 0) & (a < INFINITY) & (a != 0) ? usual : x == 0 ? -INFINITY : x < 0 ? NAN : a;
}}"""

FUNCTIONS = {"exp": _EXP, "expm1": _EXPM1, "tanh": _TANH, "erf": _ERF, "log": _LOG, "log1p": _LOG1P}
