// The table of driver calls. cuda.c, hip.c and the emulator each fill it, and differ in nothing else.
// A call gives 0, or a status that `explain` puts into words. Work on a stream is only queued.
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
  // All other calls stand between these two, which make a device the thread's current one.
  int (*enter)(int device, size_t *previous);
  int (*leave)(size_t previous);

  int (*load)(const char *path, void **module);
  int (*find)(void *module, const char *name, void **function);
  int (*launch)(void *function, const unsigned *grid, const unsigned *block, void **arguments, void *stream);

  // Buffers are cut from the caller's memory pool, so a real driver leaves this one empty. It says
  // that the buffer `name` starts here, and that its first `bytes` hold nothing from now on.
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

  // A graph is built node by node: capturing a stream would fail if another thread waited for the
  // device meanwhile. A launch comes after the `last` one, if any, and then is the last.
  int (*new_draft)(void **draft);
  int (*add_launch)(void *draft, void **last, void *function, const unsigned *grid, const unsigned *block,
                    void **arguments);
  // The draft is gone afterwards. Without a place for the `graph`, that is all.
  int (*finish_draft)(void *draft, void **graph);
  int (*replay)(void *graph, void *stream);
  // The graph may still be running.
  int (*drop_graph)(void *graph);
};

// Each of the three defines this. It gives 0 if it cannot fill the table, and then says why.
#ifdef __cplusplus
extern "C"
#endif
const struct driver *autotune_driver(const char *library, const char **problem);
