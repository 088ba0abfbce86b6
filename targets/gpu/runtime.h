// The runtime stands between generated host code and the table of driver calls.
#pragma once
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "calls.h"
#include "driver.h"

// What an exported function gives if the driver failed. `autotune_problem` then says how.
enum { DEVICE_FAILED = -1 };

// Mirrored in device.py. The three kernels are those of strided.cu, and are loaded on demand.
struct device { const struct driver *driver; int ordinal; void *strided_copy, *product32, *product64; };

struct list { uint64_t *words; size_t length, room; };

// A loaded program. A call's frame holds the addresses of `hosted` host containers, then those of
// `buffers` device buffers, then the stream and the BLAS handle. The first `resident` buffers are
// the caller's arrays, and the last is the fault flag if a GPU kernel `can_fail`.
struct program {
  const struct device *device;
  int (*entry)(void **addresses, const long long *sizes, struct gpu *);
  const struct kernel *kernels;
  void **functions;
  int hosted, buffers, resident, can_fail;
  const char **names;
  pthread_mutex_t lock;  // guards the members below
  struct list transfers;
  struct graph *graphs;
  uint64_t submissions;
};

// One run of the host code.
struct call {
  struct gpu gpu;  // comes first, so that a `struct gpu *` can be cast to `struct call *`
  const struct device *device;
  struct program *program;
  void **reserved, *stream, *blas;
  int failed, fault;
  // Whether a kernel that can fail has been launched since the flag was read.
  int may_have_faulted;
  // Set when timing with the launches queued ahead: results and the fault flag are not copied back.
  int is_timed;
  int is_collecting, collected_count;
  struct list transfers, collected;
};

#pragma GCC visibility push(hidden)

// runtime.c. The int results are 0 or DEVICE_STOPPED, as for the calls of `struct gpu`.
int stopped(const struct call *);
int fail(struct call *, const char *what, const char *how);
int checked(struct call *, const char *what, int status);
uint64_t *extend(struct call *, struct list *, size_t words);

// Calls the driver, unless it has failed before.
#define DRIVE(call, what, function, ...) \
  ((call)->failed ? DEVICE_STOPPED : checked(call, what, (call)->device->driver->function(__VA_ARGS__)))

// graphs.c
int launch_kernel(struct call *, const struct kernel *, void *function, const unsigned *grid, void **arguments);
int collect(struct gpu *);
int submit(struct gpu *);
int send_collected(struct call *);
void drop_graphs(struct program *);

// routines.c
enum { THREADS = 256 };
// Launches a kernel of THREADS threads a block, which strides over `count` elements.
int launch_over(struct call *, const struct kernel *, void *function, long long count, void **arguments);
int fill_view(struct gpu *, int itemsize, int rank, struct view to, const void *value);
int copy_view(struct gpu *, int itemsize, int rank, struct view to, struct view from, char *scratch);
int multiply_views(struct gpu *, int itemsize, int rank, struct view c, struct view a, struct view b, double scale);

#pragma GCC visibility pop
