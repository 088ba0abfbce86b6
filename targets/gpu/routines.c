// Library nodes: filling, copying and multiplying strided views.
// The driver or the vendor's BLAS does the work if it takes the layout, and else a kernel of strided.cu.
#include <limits.h>

#include "runtime.h"
#include "strided.h"

enum { MOST_BLOCKS = 1 << 16 };

struct axis { long long extent, to, from; };

int launch_over(struct call *call, const struct kernel *kernel, void *function, long long count, void **arguments) {
  long long blocks = (count + THREADS - 1) / THREADS;
  return launch_kernel(call, kernel, function, (unsigned[]){blocks < MOST_BLOCKS ? blocks : MOST_BLOCKS, 1, 1},
                       arguments);
}

static int is_empty(int rank, const long long *shape) {
  for (int n = 0; n < rank; n++)
    if (shape[n] <= 0) return 1;
  return 0;
}

static int by_stride(const void *first, const void *second) {
  long long a = llabs(((const struct axis *)first)->to), b = llabs(((const struct axis *)second)->to);
  return (a > b) - (a < b);
}

// Sorts the axes innermost first and merges contiguous ones. Axis 0 is a run of adjacent bytes.
static int merge_axes(struct axis *axes, int itemsize, int rank, struct view to, struct view from) {
  int count = 1, merged = 1;
  axes[0] = (struct axis){itemsize, 1, 1};
  for (int n = 0; n < rank; n++)
    if (to.shape[n] > 1) axes[count++] = (struct axis){to.shape[n], to.strides[n], from.strides[n]};
  qsort(axes + 1, count - 1, sizeof *axes, by_stride);
  for (int n = 1; n < count; n++) {
    struct axis *last = &axes[merged - 1];
    if (axes[n].to == last->extent * last->to && axes[n].from == last->extent * last->from)
      last->extent *= axes[n].extent;
    else axes[merged++] = axes[n];
  }
  return merged;
}

// Copies words of `width` bytes, which axis 0 counts. If `from` is null, it fills them with `value`.
static int walk(struct call *call, int width, int rank, const struct axis *axes, char *to, char *from,
                uint64_t value) {
  static const unsigned bytes[] = {sizeof to, sizeof from, sizeof value, sizeof(struct walk)};
  static const struct kernel kernel = {"strided_copy", {THREADS, 1, 1}, 0, 4, bytes};
  if (rank > KERNEL_AXES) {
    const struct axis *outer = &axes[rank - 1];
    for (long long n = 0; n < outer->extent; n++)
      walk(call, width, rank - 1, axes, to + n * outer->to, from ? from + n * outer->from : 0, value);
    return stopped(call);
  }
  struct walk w = {1, width, rank};
  for (int n = 0; n < rank; n++)
    w.count *= w.shape[n] = axes[n].extent, w.to[n] = axes[n].to, w.from[n] = axes[n].from;
  return launch_over(call, &kernel, call->device->strided_copy, w.count, (void *[]){&to, &from, &value, &w});
}

static int walk_words(struct call *call, int width, int rank, struct axis *axes, char *to, char *from,
                      uint64_t value) {
  axes[0] = (struct axis){axes[0].extent / width, width, width};
  int skipped = axes[0].extent == 1;
  return walk(call, width, rank - skipped, axes + skipped, to, from, value);
}

int fill_view(struct gpu *gpu, int itemsize, int rank, struct view to, const void *value) {
  struct call *call = (struct call *)gpu;
  if (is_empty(rank, to.shape)) return stopped(call);
  struct axis axes[rank + 1];
  const unsigned char *bytes = value;
  rank = merge_axes(axes, itemsize, rank, to, to);
  if (rank == 1 && !call->is_collecting && !memcmp(bytes, bytes + 1, itemsize - 1))
    return DRIVE(call, "memset", fill, to.start, *bytes, axes[0].extent, call->stream);
  uint64_t word = 0;
  memcpy(&word, value, itemsize);
  return walk_words(call, itemsize, rank, axes, to.start, 0, word);
}

static int begins_below_end(int itemsize, int rank, struct view first, struct view second) {
  char *start = first.start, *end = second.start + itemsize;
  for (int n = 0; n < rank; n++) {
    if (first.strides[n] < 0) start += (first.shape[n] - 1) * first.strides[n];
    if (second.strides[n] > 0) end += (second.shape[n] - 1) * second.strides[n];
  }
  return start < end;
}

int copy_view(struct gpu *gpu, int itemsize, int rank, struct view to, struct view from, char *scratch) {
  struct call *call = (struct call *)gpu;
  if (is_empty(rank, to.shape)) return stopped(call);
  if (scratch && begins_below_end(itemsize, rank, to, from) && begins_below_end(itemsize, rank, from, to)) {
    long long strides[rank + 1], stride = itemsize;
    for (int n = rank - 1; n >= 0; n--) strides[n] = stride, stride *= to.shape[n];
    struct view between = {scratch, to.shape, strides};
    copy_view(gpu, itemsize, rank, between, from, 0);
    return copy_view(gpu, itemsize, rank, to, between, 0);
  }
  struct axis axes[rank + 1];
  rank = merge_axes(axes, itemsize, rank, to, from);
  if (rank == 1 && !call->is_collecting)
    return DRIVE(call, "memcpy", copy, to.start, from.start, axes[0].extent, call->stream);
  // The widest word to which everything is aligned is the lowest bit that is set in any of these.
  uint64_t bits = 8 | (uintptr_t)to.start | (uintptr_t)from.start | axes[0].extent;
  for (int n = 1; n < rank; n++) bits |= axes[n].to | axes[n].from;
  return walk_words(call, bits & -bits, rank, axes, to.start, from.start, 0);
}

// Whether BLAS takes a matrix with these strides between its rows and its columns.
static int as_matrix(struct matrix *matrix, long long rows, long long columns, long long down, long long across) {
  for (int transposed = 0; transposed < 2; transposed++) {
    long long length = transposed ? columns : rows, lines = transposed ? rows : columns;
    long long within = transposed ? across : down, leading = lines == 1 ? length : transposed ? down : across;
    if ((length == 1 || within == 1) && length <= leading && leading <= INT_MAX) {
      matrix->transposed = transposed, matrix->leading = leading;
      return matrix->step >= 0;
    }
  }
  return 0;
}

static int as_gemm(struct gemm *g, const struct product *p) {
  g->batch = p->batch, g->m = p->m, g->n = p->n, g->k = p->k;
  if ((p->batch | p->m | p->n | p->k) > INT_MAX || !as_matrix(&g->c, p->m, p->n, p->c[1], p->c[2]) ||
      !as_matrix(&g->a, p->m, p->k, p->a[1], p->a[2]) || !as_matrix(&g->b, p->k, p->n, p->b[1], p->b[2]))
    return 0;
  if (g->c.transposed) {  // compute the transposed product instead: C^T = B^T A^T
    *g = (struct gemm){g->itemsize, g->n, g->m, g->k, g->batch, g->scale, g->b, g->a, g->c};
    g->a.transposed ^= 1, g->b.transposed ^= 1, g->c.transposed = 0;
  }
  // The results of a batch must not overlap. With a scale of 0, BLAS would not propagate NaN.
  return g->scale != 0 && (g->batch == 1 || g->c.step >= (g->n - 1LL) * g->c.leading + g->m);
}

static struct view slice(struct view view, long long index) {
  return (struct view){view.start + index * view.strides[0], view.shape + 1, view.strides + 1};
}

int multiply_views(struct gpu *gpu, int itemsize, int rank, struct view c, struct view a, struct view b,
                   double scale) {
  static const unsigned bytes[] = {sizeof c.start, sizeof a.start, sizeof b.start, sizeof scale, sizeof(struct product)};
  static const struct kernel kernel = {"product", {THREADS, 1, 1}, 0, 5, bytes};
  struct call *call = (struct call *)gpu;
  if (is_empty(rank, c.shape) || is_empty(rank, a.shape)) return stopped(call);
  if (rank > 3) {
    for (long long n = 0; n < c.shape[0]; n++)
      multiply_views(gpu, itemsize, rank - 1, slice(c, n), slice(a, n), slice(b, n), scale);
    return stopped(call);
  }
  struct product p = {rank == 3 ? c.shape[0] : 1, c.shape[rank - 2], c.shape[rank - 1], a.shape[rank - 1]};
  for (int n = 0, to = 3 - rank; n < rank; n++, to++)
    p.c[to] = c.strides[n] / itemsize, p.a[to] = a.strides[n] / itemsize, p.b[to] = b.strides[n] / itemsize;
  struct gemm g = {.itemsize = itemsize, .scale = scale, .a = {a.start, .step = p.a[0]},
                   .b = {b.start, .step = p.b[0]}, .c = {c.start, .step = p.c[0]}};
  if (as_gemm(&g, &p)) {
    send_collected(call);
    return DRIVE(call, "matmul", multiply, call->blas, &g, call->stream);
  }
  return launch_over(call, &kernel, itemsize == 4 ? call->device->product32 : call->device->product64,
                     p.batch * p.m * p.n, (void *[]){&c.start, &a.start, &b.start, &scale, &p});
}
