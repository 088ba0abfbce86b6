// CPU definitions of the built-ins that generated CUDA and HIP code uses. The code is compiled with
// -fsanitize=thread, but runtime.cpp supplies the sanitizer's hooks, and so sees every memory
// access.
#pragma once
#include <math.h>
#include <string.h>

#include <utility>

#include "launch.h"

#define UNWATCHED __attribute__((no_sanitize("thread", "alignment"), noinline))

extern "C" {
Triple emulator_index(int which);
void emulator_barrier(int line);
unsigned long long emulator_shuffle(unsigned long long bits, int distance, int width, int line);
void emulator_atomic(void *address, int size, bool commutes_exactly, void *instruction);
char *emulator_dynamic_shared();
void emulator_begin_iteration(int line);
void emulator_end_iteration();
void __pipeline_memcpy_async(void *to, const void *from, size_t size);
void __pipeline_commit();
void __pipeline_wait_prior(size_t pending);
}

// compiler.py puts one of these at the top of every loop's body.
struct EmulatedIteration {
  EmulatedIteration(int line) { emulator_begin_iteration(line); }
  ~EmulatedIteration() { emulator_end_iteration(); }
};

#define threadIdx emulator_index(0)
#define blockIdx emulator_index(1)
#define blockDim emulator_index(2)
#define gridDim emulator_index(3)
#define __global__
#define __device__
#define __restrict__
#define __forceinline__ inline
#define __launch_bounds__(...)
// The alignment leaves a gap after each array, so that running off its end does not hit the next.
#define __shared__ static __attribute__((section("emulator_shared"), aligned(8192)))
#define __syncthreads() emulator_barrier(__LINE__)
#define __shfl_xor(value, distance, width) shuffle(value, distance, width, __LINE__)
#define __shfl_xor_sync(mask, value, distance, width) __shfl_xor(value, distance, width)

UNWATCHED static double __longlong_as_double(long long bits) {
  double number;
  memcpy(&number, &bits, sizeof number);
  return number;
}

template <class T> UNWATCHED T shuffle(T value, int distance, int width, int line) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = emulator_shuffle(bits, distance, width, line);
  memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T> UNWATCHED void atomicAdd(T *cell, T value) {
  emulator_atomic(cell, sizeof value, false, __builtin_return_address(0));
  *cell += value;
}

template <class T> UNWATCHED void atomicMax(T *cell, T value) {
  emulator_atomic(cell, sizeof value, true, __builtin_return_address(0));
  if (value > *cell) *cell = value;
}

template <class T> UNWATCHED T atomicCAS(T *cell, T expected, T wanted) {
  emulator_atomic(cell, sizeof wanted, false, __builtin_return_address(0));
  T seen = *cell;
  if (seen == expected) *cell = wanted;
  return seen;
}

template <class T> UNWATCHED T argument(void **addresses, int position) {
  return *static_cast<T *>(addresses[position]);
}

template <class... Parameters, int... Positions>
UNWATCHED void call(void (*kernel)(Parameters...), void **addresses, std::integer_sequence<int, Positions...>) {
  kernel(argument<Parameters>(addresses, Positions)...);
}

template <class T> constexpr unsigned pointee_bytes = 0;
template <class T> constexpr unsigned pointee_bytes<T *> = sizeof(T);

// Without an unnamed namespace, the loader would merge same-named kernels of different modules.
namespace {
template <class Function, Function *kernel> struct Described;
template <class... Parameters, void (*kernel)(Parameters...)> struct Described<void(Parameters...), kernel> {
  UNWATCHED static void run(void **addresses) {
    call(kernel, addresses, std::make_integer_sequence<int, sizeof...(Parameters)>());
  }
  UNWATCHED static const Kernel *description() {
    static constexpr Parameter parameters[] = {{sizeof(Parameters), pointee_bytes<Parameters>}..., {}};
    static constexpr Kernel described = {run, sizeof...(Parameters), parameters};
    return &described;
  }
};
}

#define EMULATED(kernel) \
  extern "C" UNWATCHED const Kernel *emulated_##kernel() { return Described<decltype(kernel), kernel>::description(); }
