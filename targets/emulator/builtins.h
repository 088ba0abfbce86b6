// The further built-ins that hand-written CUDA and HIP kernels use.
#pragma once
#define COARSEST 4
#include <assert.h>
#include <float.h>
#include <limits.h>
#include <stdio.h>

#include "gpu.h"

extern "C" __attribute__((visibility("hidden"))) const bool emulator_hand_written = true;

#define __host__
#define __constant__
#define __grid_constant__
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition)
constexpr int warpSize = WARP;

#define VECTORS(name, T)                                                                       \
  struct name##1 { T x; };                                                                     \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                           \
  struct name##3 { T x, y, z; };                                                               \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };                \
  inline name##1 make_##name##1(T x) { return {x}; }                                           \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                                   \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                           \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(char, signed char) VECTORS(uchar, unsigned char) VECTORS(short, short) VECTORS(ushort, unsigned short)
VECTORS(int, int) VECTORS(uint, unsigned) VECTORS(long, long) VECTORS(ulong, unsigned long)
VECTORS(longlong, long long) VECTORS(ulonglong, unsigned long long) VECTORS(float, float) VECTORS(double, double)

#ifdef __FLT16_MAX__
typedef _Float16 __half, half;
inline float __half2float(half value) { return value; }
inline half __float2half(float value) { return value; }
#endif

// As on a card, a number wins over NaN.
template <class A, class B> std::common_type_t<A, B> min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> std::common_type_t<A, B> max(A a, B b) { return b > a || a != a ? b : a; }
template <class T> T __ldg(const T *address) { return *address; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return min(max(x, 0.f), 1.f); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __frcp_rn(float x) { return 1 / x; }
inline int __mul24(int a, int b) { return a * b; }
inline unsigned __umul24(unsigned a, unsigned b) { return a * b; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __ffs __builtin_ffs
#define __ffsll __builtin_ffsll
#define __trap __builtin_trap
#define __float2int_rn lrintf
#define __fmaf_rn fmaf
#define __fsqrt_rn sqrtf
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __sincosf sincosf

#define SAME_BITS(name, To, From) \
  UNWATCHED static To name(From from) { To to; return memcpy(&to, &from, sizeof to), to; }
SAME_BITS(__float_as_int, int, float) SAME_BITS(__int_as_float, float, int)
SAME_BITS(__float_as_uint, unsigned, float) SAME_BITS(__uint_as_float, float, unsigned)
SAME_BITS(__double_as_longlong, long long, double)

ATOMIC(atomicSub, false, old - value)
ATOMIC(atomicMin, false, value < old ? value : old)
ATOMIC(atomicExch, false, value)
ATOMIC(atomicAnd, false, old & value)
ATOMIC(atomicOr, false, old | value)
ATOMIC(atomicXor, false, old ^ value)
ATOMIC(atomicInc, false, old >= value ? 0 : old + 1)
ATOMIC(atomicDec, false, !old || old > value ? value : old - 1)

#define __syncthreads_count(vote) emulator_barrier(__LINE__, vote)
#define __syncthreads_or(vote) int(emulator_barrier(__LINE__, vote) > 0)
#define __syncthreads_and(vote) int(!emulator_barrier(__LINE__, !(vote)))
inline void __threadfence() {}
inline void __threadfence_block() {}

typedef std::conditional_t<WARP == 32, unsigned, unsigned long long> LaneMask;
UNWATCHED static void __syncwarp(LaneMask mask = -1, int line = __builtin_LINE()) { emulator_meet(0, mask, 0, true, line); }
UNWATCHED static LaneMask __ballot_sync(LaneMask mask, bool vote, int line = __builtin_LINE()) {
  const Meeting meeting = emulator_meet(vote, mask, 0, false, line);
  LaneMask votes = 0;
  for (int lane = 0; lane < WARP; lane++) votes |= LaneMask(meeting.lanes >> lane & meeting.offered[lane] & 1) << lane;
  return votes;
}
#define __any_sync(mask, vote) int(__ballot_sync(mask, vote) != 0)
#define __all_sync(mask, vote) int(__ballot_sync(mask, !(vote)) == 0)
#define __ballot(vote) __ballot_sync(0, vote)
#define __any(vote) __any_sync(0, vote)
#define __all(vote) __all_sync(0, vote)
#define __activemask() __ballot(true)
