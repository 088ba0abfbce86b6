// The table of driver calls. It is the only difference between cuda.c, hip.c and the emulator. A
// call returns 0, or a status that `explain` describes. Calls that take a stream only queue their
// work.
#pragma once
#include <stddef.h>

// C += scale * A B for each of `batch` column-major matrices, as BLAS has it. Steps count elements.
struct gemm {
  int itemsize, m, n, k, batch;
  double scale;
  struct matrix { void *start; int transposed, leading; long long step; } a, b, c;
};

struct driver {
  const char *(*explain)(int status);
  // `enter` makes a device current for this thread, and `leave` undoes that. All calls that use the
  // device go between the two.
  int (*enter)(int device, size_t *previous);
  int (*leave)(size_t previous);

  int (*load)(const char *path, void **module);
  // Every launch of the function gets `shared_bytes` of dynamic shared memory.
  int (*find)(void *module, const char *name, unsigned shared_bytes, void **function);
  // Where a module's `__constant__` or `__device__` variable is, and how large.
  int (*variable)(void *module, const char *name, void **start, size_t *bytes);
  int (*launch)(void *function, const unsigned *grid, const unsigned *block, void **arguments, void *stream);

  // Tells the emulator that the buffer `name` starts here, and that its first `bytes` are now
  // undefined. Real drivers leave this null, since buffers come from the caller's memory pool.
  void (*claim)(void *start, size_t bytes, const char *name);
  int (*copy_in)(void *to, const void *from, size_t bytes, void *stream);
  // With `defined`, it is a fault if part of the source was never written.
  int (*copy_out)(void *to, const void *from, size_t bytes, int defined, void *stream);
  int (*copy)(void *to, const void *from, size_t bytes, void *stream);
  int (*fill)(void *to, unsigned char byte, size_t bytes, void *stream);

  // `library` is a file that links to the vendor's BLAS, and `handle` is a handle of that BLAS.
  int (*use_blas)(const char *library);
  int (*multiply)(void *handle, const struct gemm *product, void *stream);

  int (*wait)(void *stream);
  // Whether the caller is capturing the stream into a graph of their own.
  int (*is_capturing)(void *stream, int *answer);

  int (*new_event)(void **event);
  int (*drop_event)(void *event);
  int (*record)(void *event, void *stream);
  int (*has_passed)(void *event, int *answer);
  int (*elapsed)(void *start, void *end, float *milliseconds);

  // A graph is built node by node, since stream capture would fail if another thread synchronised
  // the device meanwhile. `add_launch` adds a node that depends on `*last`, if set, and updates
  // `*last`.
  int (*new_draft)(void **draft);
  int (*add_launch)(void *draft, void **last, void *function, const unsigned *grid, const unsigned *block,
                    void **arguments);
  // Destroys the draft, after instantiating it as `*graph` unless `graph` is null.
  int (*finish_draft)(void *draft, void **graph);
  int (*replay)(void *graph, void *stream);
  // May be called while the graph is still running.
  int (*drop_graph)(void *graph);
};

// cuda.c, hip.c and the emulator each define this. On failure it returns null and sets `*problem`.
#ifdef __cplusplus
extern "C"
#endif
const struct driver *autotune_driver(const char *library, const char **problem);
