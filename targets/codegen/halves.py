"""Conversions of float16 and bfloat16, as C that every target compiles without a header.

A GPU has an instruction for most of them. The other forms have no branch, so that they vectorise.
"""

from __future__ import annotations

_WORD = "union { unsigned bits; float number; }"
_HALF = "union { unsigned short bits; _Float16 number; }"

CONVERSIONS = {
    "from_float16": f"""float from_float16(unsigned short half) {{
#if defined(__CUDA_ARCH__)
  float number;
  asm("cvt.f32.f16 %0, %1;" : "=f"(number) : "h"(half));
  return number;
#elif defined(__HIP_DEVICE_COMPILE__)
  {_HALF} x = {{half}};
  return x.number;
#else
  const unsigned size = (half & 0x7fffu) << 13, exponent = size >> 23;
  {_WORD} tiny = {{size + (113u << 23)}}, x;
  tiny.number -= 6.103515625e-05f;
  x.bits = exponent == 0 ? tiny.bits & 0x7fffffff : size + (exponent == 31 ? 224u << 23 : 112u << 23);
  x.bits |= (half & 0x8000u) << 16;
  return x.number;
#endif
}}""",
    "to_float16": f"""unsigned short to_float16(float number) {{
#if defined(__CUDA_ARCH__)
  unsigned short half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(number));
  return half;
#elif defined(__HIP_DEVICE_COMPILE__)
  {_HALF} x;
  x.number = (_Float16)number;
  return x.bits;
#else
  {_WORD} x, tiny;
  x.number = number;
  const int size = x.bits & 0x7fffffff;
  tiny.bits = size;
  tiny.number += 0.5f;
  unsigned half = ((unsigned)size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  half = size < 113 << 23 ? tiny.bits - 0x3f000000 : half;
  half = size >= 143 << 23 ? 0x7c00 : half;
  half = size > 0x7f800000 ? 0x7e00 : half;
  return (unsigned short)(half | (x.bits >> 16 & 0x8000));
#endif
}}""",
    "from_bfloat16": f"""float from_bfloat16(unsigned short half) {{
  {_WORD} x = {{(unsigned)half << 16}};
  return x.number;
}}""",
    "to_bfloat16": f"""unsigned short to_bfloat16(float number) {{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  unsigned short half;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half) : "f"(number));
  return half;
#else
  {_WORD} x;
  x.number = number;
  return (unsigned short)((number != number ? x.bits | 0x400000 : x.bits + 0x7fff + (x.bits >> 16 & 1)) >> 16);
#endif
}}""",
    # Setting the last bit of an inexact float lets a second rounding give what a single one would.
    "round_to_odd": f"""float round_to_odd(double number) {{
  {_WORD} x;
  x.number = (float)number;
  const double near = x.number;
  x.bits = (x.bits - (fabs(near) > fabs(number))) | (near != number);
  return x.number;
}}""",
}
