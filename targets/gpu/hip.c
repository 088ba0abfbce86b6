// The table of driver calls, from AMD's HIP runtime.
#include <stdlib.h>

#include "vendor.h"

typedef struct ihipModule_t *module;
typedef struct ihipModuleSymbol_t *function;
typedef struct ihipStream_t *stream;
typedef struct ihipEvent_t *event;
typedef struct ihipGraph *graph;
typedef struct hipGraphNode *node;
typedef struct hipGraphExec *ready_graph;

struct hipKernelNodeParams;
struct launch_node { unsigned block[3]; void *unused, *kernel; unsigned grid[3]; void **arguments; unsigned shared_bytes; };

#define FUNCTIONS(X)                                                                              \
  X(hipGetDevice, (int *))                                                                        \
  X(hipSetDevice, (int))                                                                          \
  X(hipGetLastError, (void))                                                                      \
  X(hipModuleLoadData, (module *, const void *))                                                  \
  X(hipModuleGetFunction, (function *, module, const char *))                                     \
  X(hipModuleGetGlobal, (void **, size_t *, module, const char *))                                \
  X(hipModuleLaunchKernel, (function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
                            unsigned, stream, void **, void **))                                  \
  X(hipMemcpyAsync, (void *, const void *, size_t, unsigned, stream))                             \
  X(hipMemsetAsync, (void *, int, size_t, stream))                                                \
  X(hipStreamSynchronize, (stream))                                                               \
  X(hipEventCreate, (event *))                                                                    \
  X(hipEventDestroy, (event))                                                                     \
  X(hipEventRecord, (event, stream))                                                              \
  X(hipEventQuery, (event))                                                                       \
  X(hipEventElapsedTime, (float *, event, event))                                                 \
  X(hipStreamIsCapturing, (stream, unsigned *))                                                   \
  X(hipGraphCreate, (graph *, unsigned))                                                          \
  X(hipGraphAddKernelNode, (node *, graph, const node *, size_t, const struct hipKernelNodeParams *)) \
  X(hipGraphInstantiateWithFlags, (ready_graph *, graph, unsigned long long))                     \
  X(hipGraphDestroy, (graph))                                                                     \
  X(hipGraphLaunch, (ready_graph, stream))                                                        \
  X(hipGraphExecDestroy, (ready_graph))

#define BLAS_FUNCTIONS(X)                                        \
  X(hipblasSetStream, (void *, stream))                          \
  X(hipblasSgemmStridedBatched, GEMM_PARAMETERS(void *, float)) \
  X(hipblasDgemmStridedBatched, GEMM_PARAMETERS(void *, double))

#define MEMBER(name, parameters) unsigned(*name##_) parameters;
static struct {
  FUNCTIONS(MEMBER) BLAS_FUNCTIONS(MEMBER)
  const char *(*hipGetErrorString_)(unsigned);
} hip;

enum { TO_DEVICE = 1, TO_HOST = 2, WITHIN_DEVICE = 3, NOT_READY = 600, NO_FILE = 301, PLAIN = 111 };

#define CHECK(name, parameters) SAME_TYPE(__typeof__(hip.name##_), __typeof__(&name));
#ifdef HIP_INCLUDE_HIP_HIP_RUNTIME_API_H
FUNCTIONS(CHECK)
CHECK(hipGetErrorString, )
SAME_VALUE(TO_DEVICE, hipMemcpyHostToDevice);
SAME_VALUE(TO_HOST, hipMemcpyDeviceToHost);
SAME_VALUE(WITHIN_DEVICE, hipMemcpyDeviceToDevice);
SAME_VALUE(NOT_READY, hipErrorNotReady);
SAME_VALUE(NO_FILE, hipErrorFileNotFound);
SAME_VALUE(sizeof(struct launch_node), sizeof(hipKernelNodeParams));
SAME_PLACE(struct launch_node, kernel, hipKernelNodeParams, func);
SAME_PLACE(struct launch_node, grid, hipKernelNodeParams, gridDim);
SAME_PLACE(struct launch_node, block, hipKernelNodeParams, blockDim);
SAME_PLACE(struct launch_node, arguments, hipKernelNodeParams, kernelParams);
SAME_VALUE(0, hipStreamCaptureStatusNone);
#endif
#ifdef HIPBLAS_H
BLAS_FUNCTIONS(CHECK)
SAME_VALUE(PLAIN, HIPBLAS_OP_N);
SAME_VALUE(PLAIN + 1, HIPBLAS_OP_T);
#endif

static const char *explain(int status) {
  if (status < 0) return explain_blas(status);
  hip.hipGetLastError_();  // clear the error, or another library would take it for its own
  return hip.hipGetErrorString_(status);
}

static int enter(int device, size_t *previous) {
  int current = 0, status = hip.hipGetDevice_(&current);
  *previous = current;
  return status ? status : (int)hip.hipSetDevice_(device);
}

static int leave(size_t previous) { return hip.hipSetDevice_(previous); }

// Given a path, HIP would keep the file open, and a long search would run out of descriptors.
static int load(const char *path, void **loaded) {
  FILE *file = fopen(path, "rbe");
  if (!file) return NO_FILE;
  long bytes = fseek(file, 0, SEEK_END) ? -1 : ftell(file);
  void *image = bytes > 0 ? malloc(bytes) : 0;  // never freed once loaded, since HIP keeps using it
  rewind(file);
  int is_whole = image && fread(image, bytes, 1, file);
  fclose(file);
  int status = is_whole ? (int)hip.hipModuleLoadData_((module *)loaded, image) : NO_FILE;
  if (status) free(image);
  return status;
}

static int find(void *in, const char *name, unsigned shared_bytes, void **handle) {
  function kernel;
  int status = hip.hipModuleGetFunction_(&kernel, in, name);
  return status ? status : remember(kernel, shared_bytes, handle);
}

static int variable(void *in, const char *name, void **start, size_t *bytes) {
  return hip.hipModuleGetGlobal_(start, bytes, in, name);
}

static int launch(void *handle, const unsigned *grid, const unsigned *block, void **arguments, void *on) {
  const struct found *kernel = handle;
  return hip.hipModuleLaunchKernel_(kernel->function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                    kernel->shared_bytes, on, arguments, 0);
}

static int copy_in(void *to, const void *from, size_t bytes, void *on) {
  return hip.hipMemcpyAsync_(to, from, bytes, TO_DEVICE, on);
}

static int copy_out(void *to, const void *from, size_t bytes, int defined, void *on) {
  return hip.hipMemcpyAsync_(to, from, bytes, TO_HOST, on);
}

static int copy(void *to, const void *from, size_t bytes, void *on) {
  return hip.hipMemcpyAsync_(to, from, bytes, WITHIN_DEVICE, on);
}

static int fill(void *to, unsigned char byte, size_t bytes, void *on) {
  return hip.hipMemsetAsync_(to, byte, bytes, on);
}

static int use_blas(const char *path) {
  void *library = dlopen(path, RTLD_LAZY);
#define FIND_BLAS(name, parameters) if (!library || !(hip.name##_ = dlsym(library, #name))) return NO_BLAS;
  BLAS_FUNCTIONS(FIND_BLAS)
  return 0;
}

// CuPy sets the handle's stream anew before each of its own calls.
static int multiply(void *handle, const struct gemm *g, void *on) {
  int status = hip.hipblasSetStream_(handle, on);
  if (!status)
    status = g->itemsize == 4 ? CALL_GEMM(hip.hipblasSgemmStridedBatched_, float, handle, g, PLAIN)
                              : CALL_GEMM(hip.hipblasDgemmStridedBatched_, double, handle, g, PLAIN);
  return -status;
}

static int wait_for(void *on) { return hip.hipStreamSynchronize_(on); }
static int new_event(void **made) { return hip.hipEventCreate_((event *)made); }
static int drop_event(void *old) { return hip.hipEventDestroy_(old); }
static int record(void *mark, void *on) { return hip.hipEventRecord_(mark, on); }

static int has_passed(void *mark, int *answer) {
  int status = hip.hipEventQuery_(mark);
  *answer = !status;
  if (status == NOT_READY) hip.hipGetLastError_();
  return status == NOT_READY ? 0 : status;
}

static int elapsed(void *start, void *end, float *milliseconds) {
  return hip.hipEventElapsedTime_(milliseconds, start, end);
}

static int is_capturing(void *on, int *answer) { return hip.hipStreamIsCapturing_(on, (unsigned *)answer); }

static int new_draft(void **draft) { return hip.hipGraphCreate_((graph *)draft, 0); }

// HIP treats the address as a module function if it is not the host stub of a GPU kernel.
static int add_launch(void *draft, void **last, void *handle, const unsigned *grid, const unsigned *block,
                      void **arguments) {
  const struct found *kernel = handle;
  struct launch_node parameters = {{block[0], block[1], block[2]}, 0, kernel->function, {grid[0], grid[1], grid[2]},
                                   arguments, kernel->shared_bytes};
  node before = *last;
  return hip.hipGraphAddKernelNode_((node *)last, draft, before ? &before : 0, before != 0, (void *)&parameters);
}

static int finish_draft(void *draft, void **ready) {
  int status = ready ? hip.hipGraphInstantiateWithFlags_((ready_graph *)ready, draft, 0) : 0;
  hip.hipGraphDestroy_(draft);
  return status;
}

static int replay(void *ready, void *on) { return hip.hipGraphLaunch_(ready, on); }
static int drop_graph(void *ready) { return hip.hipGraphExecDestroy_(ready); }

// `path` is a module of CuPy's, so this finds the very runtime that owns CuPy's memory and streams.
const struct driver *autotune_driver(const char *path, const char **problem) {
  static const struct driver table = VENDOR_TABLE;
  void *library = dlopen(path, RTLD_LAZY);
  if (!library) return *problem = dlerror(), NULL;
#define FIND(name, parameters) \
  if (!(hip.name##_ = dlsym(library, #name))) return *problem = "the HIP runtime lacks " #name, NULL;
  FUNCTIONS(FIND)
  FIND(hipGetErrorString, )
  return &table;
}
