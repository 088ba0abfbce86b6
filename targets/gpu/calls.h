// What generated host code may ask of the device. Each call gives 0, or DEVICE_STOPPED once the
// driver has failed or a kernel is known to have met a fault.
enum { DEVICE_STOPPED = 1 << 30 };

// `bytes` has the size of each of its `count` parameters.
struct kernel { const char *name; unsigned block[3]; int can_fail, count; const unsigned *bytes; };

// A window on device memory. Strides count bytes.
struct view { char *start; const long long *shape, *strides; };

struct gpu {
  // The address of each buffer, or 0 while it is not allocated.
  char **buffers;
  int (*allocate)(struct gpu *, int buffer, long long bytes);
  int (*release)(struct gpu *, int buffer);
  // When a copy returns, the host may read and write its side.
  int (*copy_in)(struct gpu *, int buffer, const void *host, long long offset, long long bytes);
  int (*copy_out)(struct gpu *, int buffer, void *host, long long offset, long long bytes, int defined);
  int (*launch)(struct gpu *, int kernel, const long long *grid, void **arguments);
  int (*fill)(struct gpu *, int itemsize, int rank, struct view to, const void *value);
  // If the two overlap, the copy goes through `scratch`.
  int (*copy)(struct gpu *, int itemsize, int rank, struct view to, struct view from, char *scratch);
  // c += scale * a b over the last two axes.
  int (*multiply)(struct gpu *, int itemsize, int rank, struct view c, struct view a, struct view b, double scale);
  // The launches between these two go to the device together, as a graph.
  int (*collect)(struct gpu *);
  int (*submit)(struct gpu *);
  // For a hand-written kernel, whose `shape` is the grid and then the block.
  int (*launch_shaped)(struct gpu *, const long long *shape, void **arguments);
  int (*set_variable)(struct gpu *, int variable, int buffer, long long bytes);
  // For a library that queues work of its own.
  long long ordinal, stream;
};
