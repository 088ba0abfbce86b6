// The device calls of a source file that stands alone, on the vendor's runtime. VENDOR is cuda or hip.
#pragma once
#include "calls.h"

template <class T, int count> struct listed { T items[count + 1]; };
// What these two point at lasts until the end of the statement.
template <class T, class... Items> listed<T, sizeof...(Items)> list_of(Items... items) { return {{(T)items...}}; }
template <class T> T *pointer_to(const T &value) { return const_cast<T *>(&value); }

struct code { const void *function; unsigned shared_bytes; };

// The state of one call. Every buffer that it allocates is freed in the order of the stream.
struct call : gpu {
  VENDOR(Stream_t) stream;
  const kernel *kernels;
  const code *functions;
  int *flag = 0;
  int fault = 0;
  bool failed = false;

  int status() const { return failed || fault ? DEVICE_STOPPED : 0; }
  int checked(VENDOR(Error_t) error) { return failed |= error != VENDOR(Success), status(); }

  int wait() {
    int found = 0;
    if (flag) checked(VENDOR(MemcpyAsync)(&found, flag, sizeof found, VENDOR(MemcpyDeviceToHost), stream));
    checked(VENDOR(StreamSynchronize)(stream));
    return fault = found ? found : fault, status();
  }

  int transfer(void *to, const void *from, long long bytes, VENDOR(MemcpyKind) kind) {
    if (bytes <= 0 || failed) return status();
    return checked(VENDOR(MemcpyAsync)(to, from, bytes, kind, stream)), wait();
  }

  int start(code kernel, const long long *grid, const unsigned *block, void **arguments) {
    if (failed || grid[0] <= 0 || grid[1] <= 0 || grid[2] <= 0) return status();
    const dim3 blocks(grid[0], grid[1], grid[2]), threads(block[0], block[1], block[2]);
    if (kernel.shared_bytes)
      checked(VENDOR(FuncSetAttribute)(kernel.function, VENDOR(FuncAttributeMaxDynamicSharedMemorySize),
                                       kernel.shared_bytes));
    return checked(VENDOR(LaunchKernel)(kernel.function, blocks, threads, arguments, kernel.shared_bytes, stream));
  }

  // Without a source, it fills the view with `value`.
  int move(int itemsize, int rank, view to, view from, unsigned long long value) {
    if (rank > KERNEL_AXES) return failed = true, status();
    walk w = {1, itemsize, rank};
    for (int n = 0, axis = rank - 1; n < rank; n++, axis--) {
      w.count *= w.shape[n] = to.shape[axis] > 0 ? to.shape[axis] : 0;
      w.to[n] = to.strides[axis], w.from[n] = from.strides[axis];
    }
    const unsigned block[] = {256, 1, 1};
    const long long blocks = (w.count + block[0] - 1) / block[0], grid[] = {blocks < 65536 ? blocks : 65536, 1, 1};
    void *arguments[] = {&to.start, &from.start, &value, &w};
    return start({(const void *)strided_copy, 0}, grid, block, arguments);
  }

  static call &of(gpu *self) { return *static_cast<call *>(self); }

  call(char **addresses, const kernel *table, const code *compiled, VENDOR(Stream_t) queue)
      : gpu(), stream(queue), kernels(table), functions(compiled) {
    buffers = addresses;
    // A failed index check falls back on element 0, which must exist.
    allocate = [](gpu *g, int n, long long bytes) {
      return of(g).checked(VENDOR(MallocAsync)((void **)&g->buffers[n], bytes > 0 ? bytes : 16, of(g).stream));
    };
    release = [](gpu *g, int n) {
      char *start = g->buffers[n];
      return g->buffers[n] = 0, start ? of(g).checked(VENDOR(FreeAsync)(start, of(g).stream)) : of(g).status();
    };
    copy_in = [](gpu *g, int n, const void *host, long long offset, long long bytes) {
      return of(g).transfer(g->buffers[n] + offset, (const char *)host + offset, bytes, VENDOR(MemcpyHostToDevice));
    };
    copy_out = [](gpu *g, int n, void *host, long long offset, long long bytes, int) {
      return of(g).transfer((char *)host + offset, g->buffers[n] + offset, bytes, VENDOR(MemcpyDeviceToHost));
    };
    launch = [](gpu *g, int n, const long long *grid, void **arguments) {
      return of(g).start(of(g).functions[n], grid, of(g).kernels[n].block, arguments);
    };
    fill = [](gpu *g, int itemsize, int rank, view to, const void *value) {
      unsigned long long bits = 0;
      return memcpy(&bits, value, itemsize), of(g).move(itemsize, rank, to, {0, to.shape, to.strides}, bits);
    };
    copy = [](gpu *g, int itemsize, int rank, view to, view from, char *scratch) {
      if (!scratch || rank > KERNEL_AXES) return of(g).move(itemsize, rank, to, from, 0);
      long long strides[KERNEL_AXES], bytes = itemsize;
      for (int axis = rank - 1; axis >= 0; bytes *= to.shape[axis--]) strides[axis] = bytes;
      const view packed = {scratch, to.shape, strides};
      return of(g).move(itemsize, rank, packed, from, 0), of(g).move(itemsize, rank, to, packed, 0);
    };
    // The caller may capture the stream into a graph of their own.
    collect = submit = [](gpu *g) { return of(g).status(); };
  }

  void watch_faults(int buffer) {
    if (allocate(this, buffer, sizeof *flag)) return;
    checked(VENDOR(MemsetAsync)(flag = (int *)buffers[buffer], 0, sizeof *flag, stream));
  }

  int finish(int found, int flag_buffer) {
    if (flag) wait(), release(this, flag_buffer);
    found &= ~DEVICE_STOPPED;
    return failed || found == OUT_OF_MEMORY ? -1 : found ? found : fault;
  }
};

// The host's side of an array, for the statements that stay on the host.
struct host_memory {
  void *start;
  host_memory(long long bytes) : start(malloc(bytes > 0 ? bytes : 16)) {}
  ~host_memory() { free(start); }
};
