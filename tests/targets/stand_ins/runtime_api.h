// The few calls of the CUDA and HIP runtimes that a drop-in file makes, on the emulator's driver.
#pragma once
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

#include "driver.h"
#include "gpu.h"

#define JOINED(a, b) a##b
#define PREFIXED(a, b) JOINED(a, b)
#define API(name) PREFIXED(DIALECT, name)

extern "C" uintptr_t emulator_allocate(size_t bytes, int device);
extern "C" void emulator_free(uintptr_t start);
// The test sets the first two: the driver's table, and the path of the same kernels as it runs them.
extern "C" { const driver *table; const char *module_path; int live_buffers; }

static size_t previous_device;
extern "C" void enter_device() { table->enter(0, &previous_device); }
extern "C" void leave_device() { table->leave(previous_device); }

typedef void *API(Stream_t);
enum API(Error_t) : int { API(Success) };
enum API(MemcpyKind) { API(MemcpyHostToDevice), API(MemcpyDeviceToHost) };
enum { API(FuncAttributeMaxDynamicSharedMemorySize) };
static API(Error_t) API(FuncSetAttribute)(const void *, int, int) { return API(Success); }
struct dim3 {
  unsigned sizes[3];
  dim3(unsigned x, unsigned y, unsigned z) : sizes{x, y, z} {}
};

static API(Error_t) reported(int status) {
  if (status) fprintf(stderr, "%s\n", table->explain(status));
  return API(Error_t)(status);
}

static API(Error_t) API(MallocAsync)(void **start, size_t bytes, void *) {
  table->claim(*start = (void *)emulator_allocate(bytes, 0), bytes, "temporary");
  return live_buffers++, API(Success);
}

static API(Error_t) API(FreeAsync)(void *start, void *) {
  return emulator_free((uintptr_t)start), live_buffers--, API(Success);
}

static API(Error_t) API(MemcpyAsync)(void *to, const void *from, size_t bytes, API(MemcpyKind) kind, void *stream) {
  return reported(kind == API(MemcpyHostToDevice) ? table->copy_in(to, from, bytes, stream)
                                                  : table->copy_out(to, from, bytes, 0, stream));
}

static API(Error_t) API(MemsetAsync)(void *to, int byte, size_t bytes, void *stream) {
  return reported(table->fill(to, byte, bytes, stream));
}

static API(Error_t) API(StreamSynchronize)(void *stream) { return reported(table->wait(stream)); }

static API(Error_t) API(LaunchKernel)(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared, void *stream) {
  Dl_info symbol;
  void *module, *function;
  dladdr(stub, &symbol);
  int status = table->load(module_path, &module);
  if (!status) status = table->find(module, symbol.dli_sname, shared, &function);
  return reported(status ? status : table->launch(function, grid.sizes, block.sizes, arguments, stream));
}
