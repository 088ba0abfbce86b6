// The interface between the emulator's driver and a compiled module of GPU kernels.
#pragma once

#include <stdint.h>

// How a problem ends if threads race. Mirrored in device.py.
#define IN_A_RACE "in a race with another thread"

struct Triple { unsigned x, y, z; };

// The `lanes` that came to one operation of a warp, and the bits that each has `offered`.
struct Meeting { int own_lane; uint64_t lanes; const uint64_t *offered; };

// `written` has a flag for each byte. Races are detected per element of `itemsize` bytes.
struct Buffer { const char *name; char *data; unsigned char *written; long long bytes, itemsize; };

// `pointee` is the size of what a pointer points at, and 0 for a parameter that is no pointer.
struct Parameter { unsigned bytes, pointee; };
struct Kernel { void (*run)(void **arguments); int count; const Parameter *parameters; };

// Mirrored in counters.py, which says what each means.
struct Counters { long long global_bytes, used_bytes, wide_bytes, bank_conflicts, barriers, atomics; };

// Mirrored in tiles.py. `problem` holds 512 bytes, and stays empty if the kernel did nothing wrong.
// The result says whether atomics ran, which makes the rounding depend on the order of the threads.
struct Request {
  const Kernel *kernel;
  void **arguments;
  Triple grid, block;
  unsigned shared_bytes;
  const Buffer *buffers;
  int count;
  bool backwards;
  Counters *counters;  // null if this run is not counted
  char *problem;
};
typedef bool Launcher(const Request *);
