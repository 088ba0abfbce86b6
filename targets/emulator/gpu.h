// CPU definitions of the built-ins that generated CUDA and HIP code uses. The code is compiled with
// -fsanitize=thread, but runtime.cpp supplies the sanitizer's hooks, and so sees every memory
// access.
#pragma once
#include <math.h>
#include <string.h>

#include <type_traits>
#include <utility>

#include "launch.h"

#define UNWATCHED __attribute__((no_sanitize("thread", "alignment"), noinline))

extern "C" {
Triple emulator_index(int which);
// Gives the number of true votes.
int emulator_barrier(int line, bool vote);
// Waits for these lanes of the warp, or with 0 for those that are active.
Meeting emulator_meet(unsigned long long bits, unsigned long long lanes, int width, bool orders_accesses, int line);
unsigned long long emulator_offered(const Meeting *meeting, int lane);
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
#define __shared__ __attribute__((aligned(8192))) thread_local
#define __syncthreads() (void)emulator_barrier(__LINE__, false)
#ifndef WARP
#define WARP 64
#endif

UNWATCHED static double __longlong_as_double(long long bits) {
  double number;
  memcpy(&number, &bits, sizeof number);
  return number;
}

// `source` gives the lane to read, from the own `lane` and the `first` one of its section of the warp.
#define SHUFFLE(name, source)                                                                                   \
  template <class T>                                                                                            \
  UNWATCHED T name##_sync(unsigned long long mask, T value, int by, int width = WARP, int line = __builtin_LINE()) { \
    unsigned long long bits = 0;                                                                                \
    memcpy(&bits, &value, sizeof value);                                                                        \
    const Meeting meeting = emulator_meet(bits, mask, width, false, line);                                      \
    const int lane = meeting.own_lane, first = lane / width * width;                                            \
    bits = emulator_offered(&meeting, source);                                                                  \
    return memcpy(&value, &bits, sizeof value), value;                                                          \
  }                                                                                                             \
  template <class T> T name(T value, int by, int width = WARP, int line = __builtin_LINE()) {                   \
    return name##_sync(0, value, by, width, line);                                                              \
  }
SHUFFLE(__shfl, first + (by & (width - 1)))
SHUFFLE(__shfl_up, lane - by < first ? lane : lane - by)
SHUFFLE(__shfl_down, lane + by < first + width ? lane + by : lane)
SHUFFLE(__shfl_xor, (lane ^ by) < first + width ? lane ^ by : lane)

#define ATOMIC(name, commutes_exactly, result)                                            \
  template <class T> UNWATCHED T name(T *cell, std::common_type_t<T> value) {             \
    emulator_atomic(cell, sizeof value, commutes_exactly, __builtin_return_address(0));   \
    const T old = *cell;                                                                  \
    return *cell = result, old;                                                           \
  }
ATOMIC(atomicAdd, false, old + value)
ATOMIC(atomicMax, true, value > old ? value : old)

template <class T> UNWATCHED T atomicCAS(T *cell, std::common_type_t<T> expected, std::common_type_t<T> wanted) {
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
template <class T> constexpr unsigned pointee_bytes<T *> = sizeof(std::conditional_t<std::is_void<T>::value, char, T>);

// Races are found for units of at most so many bytes. Hand-written code may take an element apart.
#ifndef COARSEST
#define COARSEST 16
#endif

// Without an unnamed namespace, the loader would merge same-named kernels of different modules.
namespace {
template <class Function, Function *kernel> struct Described;
template <class... Parameters, void (*kernel)(Parameters...)> struct Described<void(Parameters...), kernel> {
  UNWATCHED static void run(void **addresses) {
    call(kernel, addresses, std::make_integer_sequence<int, sizeof...(Parameters)>());
  }
  UNWATCHED static const Kernel *description() {
    static constexpr Parameter parameters[] = {{sizeof(Parameters), pointee_bytes<Parameters> < COARSEST ? pointee_bytes<Parameters> : COARSEST}..., {}};
    static constexpr Kernel described = {run, sizeof...(Parameters), parameters};
    return &described;
  }
};
}

// The driver finds the kernel, which may be an instance of a template, under `name`.
#define EMULATED(name, ...)                                          \
  extern "C" UNWATCHED const Kernel *emulated_##name() {             \
    return Described<std::remove_pointer_t<std::decay_t<decltype(__VA_ARGS__)>>, __VA_ARGS__>::description(); \
  }
