// The table of driver calls, from NVIDIA's libcuda of CUDA 12.0 or later.
#include <pthread.h>

#include "vendor.h"

typedef unsigned long long pointer;
typedef struct CUctx_st *context;
typedef struct CUmod_st *module;
typedef struct CUfunc_st *function;
typedef struct CUstream_st *stream;
typedef struct CUevent_st *event;
typedef struct CUgraph_st *graph;
typedef struct CUgraphNode_st *node;
typedef struct CUgraphExec_st *ready_graph;
typedef struct cublasContext *blas;

struct CUDA_KERNEL_NODE_PARAMS_v2_st;
struct launch_node { function kernel; unsigned grid[3], block[3], shared_bytes; void **arguments, *unused[3]; };

// Each function is looked up with the CUDA version that introduced this signature.
#define FUNCTIONS(X)                                                                             \
  X(cuInit, 2000, (unsigned))                                                                    \
  X(cuGetErrorString, 6000, (unsigned, const char **))                                           \
  X(cuDeviceGet, 2000, (int *, int))                                                             \
  X(cuDevicePrimaryCtxRetain, 7000, (context *, int))                                            \
  X(cuCtxPushCurrent, 4000, (context))                                                           \
  X(cuCtxPopCurrent, 4000, (context *))                                                          \
  X(cuModuleLoad, 2000, (module *, const char *))                                                \
  X(cuModuleGetFunction, 2000, (function *, module, const char *))                               \
  X(cuModuleGetGlobal, 3020, (pointer *, size_t *, module, const char *))                        \
  X(cuFuncGetAttribute, 2020, (int *, unsigned, function))                                       \
  X(cuFuncSetAttribute, 9000, (function, unsigned, int))                                         \
  X(cuLaunchKernel, 4000, (function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
                           unsigned, stream, void **, void **))                                  \
  X(cuMemcpyHtoDAsync, 3020, (pointer, const void *, size_t, stream))                            \
  X(cuMemcpyDtoHAsync, 3020, (void *, pointer, size_t, stream))                                  \
  X(cuMemcpyDtoDAsync, 3020, (pointer, pointer, size_t, stream))                                 \
  X(cuMemsetD8Async, 3020, (pointer, unsigned char, size_t, stream))                             \
  X(cuStreamSynchronize, 2000, (stream))                                                         \
  X(cuEventCreate, 2000, (event *, unsigned))                                                    \
  X(cuEventDestroy, 4000, (event))                                                               \
  X(cuEventRecord, 2000, (event, stream))                                                        \
  X(cuEventQuery, 2000, (event))                                                                 \
  X(cuEventElapsedTime, 2000, (float *, event, event))                                           \
  X(cuStreamIsCapturing, 10000, (stream, unsigned *))                                            \
  X(cuThreadExchangeStreamCaptureMode, 10010, (unsigned *))                                      \
  X(cuGraphCreate, 10000, (graph *, unsigned))                                                   \
  X(cuGraphAddKernelNode, 12000,                                                                 \
    (node *, graph, const node *, size_t, const struct CUDA_KERNEL_NODE_PARAMS_v2_st *))         \
  X(cuGraphInstantiateWithFlags, 11040, (ready_graph *, graph, unsigned long long))              \
  X(cuGraphDestroy, 10000, (graph))                                                              \
  X(cuGraphLaunch, 10000, (ready_graph, stream))                                                 \
  X(cuGraphExecDestroy, 10000, (ready_graph))

#define BLAS_FUNCTIONS(X)                                     \
  X(cublasSetStream_v2, (blas, stream))                       \
  X(cublasSgemmStridedBatched, GEMM_PARAMETERS(blas, float)) \
  X(cublasDgemmStridedBatched, GEMM_PARAMETERS(blas, double))

#define MEMBER(name, parameters) unsigned(*name##_) parameters;
#define VERSIONED_MEMBER(name, version, parameters) unsigned(*name##_) parameters;
static struct { FUNCTIONS(VERSIONED_MEMBER) BLAS_FUNCTIONS(MEMBER) } cuda;
typedef unsigned (*finder)(const char *, void **, int, unsigned long, unsigned *);

enum { LEGACY_STREAM = 1, NOT_READY = 600, RELAXED = 2, PLAIN = 0, INVALID_DEVICE = 101, MOST_DYNAMIC_SHARED = 8 };

#ifdef CUDATYPEDEFS_H
#define CHECK_VERSIONED(name, version, parameters) SAME_TYPE(__typeof__(cuda.name##_), PFN_##name##_v##version);
FUNCTIONS(CHECK_VERSIONED)
SAME_TYPE(finder, __typeof__(&cuGetProcAddress_v2));
SAME_VALUE(LEGACY_STREAM, CU_GET_PROC_ADDRESS_LEGACY_STREAM);
SAME_VALUE(NOT_READY, CUDA_ERROR_NOT_READY);
SAME_VALUE(RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED);
SAME_VALUE(INVALID_DEVICE, CUDA_ERROR_INVALID_DEVICE);
SAME_VALUE(MOST_DYNAMIC_SHARED, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
SAME_VALUE(0, CU_STREAM_CAPTURE_STATUS_NONE);
SAME_VALUE(sizeof(struct launch_node), sizeof(CUDA_KERNEL_NODE_PARAMS_v2));
SAME_PLACE(struct launch_node, kernel, CUDA_KERNEL_NODE_PARAMS_v2, func);
SAME_PLACE(struct launch_node, grid, CUDA_KERNEL_NODE_PARAMS_v2, gridDimX);
SAME_PLACE(struct launch_node, block, CUDA_KERNEL_NODE_PARAMS_v2, blockDimX);
SAME_PLACE(struct launch_node, arguments, CUDA_KERNEL_NODE_PARAMS_v2, kernelParams);
#endif
#ifdef CUBLAS_API_H_
#define CHECK(name, parameters) SAME_TYPE(__typeof__(cuda.name##_), __typeof__(&name));
BLAS_FUNCTIONS(CHECK)
SAME_VALUE(PLAIN, CUBLAS_OP_N);
SAME_VALUE(PLAIN + 1, CUBLAS_OP_T);
#endif

static const char *explain(int status) {
  const char *text = 0;
  if (status < 0) return explain_blas(status);
  return cuda.cuGetErrorString_(status, &text) ? "an unknown error" : text;
}

// CuPy and PyTorch keep their memory in a device's primary context.
static int enter(int ordinal, size_t *previous) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static context primary[256];
  int device, status = 0;
  *previous = 0;  // the driver keeps a stack of contexts
  if ((size_t)ordinal >= sizeof primary / sizeof *primary) return INVALID_DEVICE;
  pthread_mutex_lock(&lock);
  if (!primary[ordinal] && !(status = cuda.cuDeviceGet_(&device, ordinal)))
    status = cuda.cuDevicePrimaryCtxRetain_(&primary[ordinal], device);
  pthread_mutex_unlock(&lock);
  return status ? status : (int)cuda.cuCtxPushCurrent_(primary[ordinal]);
}

static int leave(size_t previous) { return cuda.cuCtxPopCurrent_(&(context){0}); }

static int load(const char *path, void **loaded) { return cuda.cuModuleLoad_((module *)loaded, path); }

static int find(void *in, const char *name, unsigned shared_bytes, void **handle) {
  function kernel;
  int allowed = 0, status = cuda.cuModuleGetFunction_(&kernel, in, name);
  if (!status && shared_bytes) status = cuda.cuFuncGetAttribute_(&allowed, MOST_DYNAMIC_SHARED, kernel);
  // The limit only ever rises, since another handle of this kernel may need more.
  if (!status && shared_bytes > (unsigned)allowed)
    status = cuda.cuFuncSetAttribute_(kernel, MOST_DYNAMIC_SHARED, shared_bytes);
  return status ? status : remember(kernel, shared_bytes, handle);
}

static int variable(void *in, const char *name, void **start, size_t *bytes) {
  pointer found = 0;
  int status = cuda.cuModuleGetGlobal_(&found, bytes, in, name);
  return *start = (void *)found, status;
}

static int launch(void *handle, const unsigned *grid, const unsigned *block, void **arguments, void *on) {
  const struct found *kernel = handle;
  return cuda.cuLaunchKernel_(kernel->function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                              kernel->shared_bytes, on, arguments, 0);
}

static int copy_in(void *to, const void *from, size_t bytes, void *on) {
  return cuda.cuMemcpyHtoDAsync_((pointer)to, from, bytes, on);
}

static int copy_out(void *to, const void *from, size_t bytes, int defined, void *on) {
  return cuda.cuMemcpyDtoHAsync_(to, (pointer)from, bytes, on);
}

static int copy(void *to, const void *from, size_t bytes, void *on) {
  return cuda.cuMemcpyDtoDAsync_((pointer)to, (pointer)from, bytes, on);
}

static int fill(void *to, unsigned char byte, size_t bytes, void *on) {
  return cuda.cuMemsetD8Async_((pointer)to, byte, bytes, on);
}

static int use_blas(const char *path) {
  void *library = dlopen(path, RTLD_LAZY);
#define FIND_BLAS(name, parameters) if (!library || !(cuda.name##_ = dlsym(library, #name))) return NO_BLAS;
  BLAS_FUNCTIONS(FIND_BLAS)
  return 0;
}

// CuPy sets the handle's stream anew before each of its own calls.
static int multiply(void *handle, const struct gemm *g, void *on) {
  int status = cuda.cublasSetStream_v2_(handle, on);
  if (!status)
    status = g->itemsize == 4 ? CALL_GEMM(cuda.cublasSgemmStridedBatched_, float, handle, g, PLAIN)
                              : CALL_GEMM(cuda.cublasDgemmStridedBatched_, double, handle, g, PLAIN);
  return -status;
}

static int wait_for(void *on) { return cuda.cuStreamSynchronize_(on); }
static int new_event(void **made) { return cuda.cuEventCreate_((event *)made, 0); }
static int drop_event(void *old) { return cuda.cuEventDestroy_(old); }
static int record(void *mark, void *on) { return cuda.cuEventRecord_(mark, on); }

static int has_passed(void *mark, int *answer) {
  int status = cuda.cuEventQuery_(mark);
  *answer = !status;
  return status == NOT_READY ? 0 : status;
}

static int elapsed(void *start, void *end, float *milliseconds) {
  return cuda.cuEventElapsedTime_(milliseconds, start, end);
}

static int is_capturing(void *on, int *answer) { return cuda.cuStreamIsCapturing_(on, (unsigned *)answer); }

static int new_draft(void **draft) { return cuda.cuGraphCreate_((graph *)draft, 0); }

static int add_launch(void *draft, void **last, void *handle, const unsigned *grid, const unsigned *block,
                      void **arguments) {
  const struct found *kernel = handle;
  struct launch_node parameters = {kernel->function, {grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]},
                                   kernel->shared_bytes, arguments};
  node before = *last;
  return cuda.cuGraphAddKernelNode_((node *)last, draft, before ? &before : 0, before != 0, (void *)&parameters);
}

// Instantiating or destroying a graph could invalidate an ongoing capture, except in relaxed mode.
static int finish_draft(void *draft, void **ready) {
  unsigned mode = RELAXED;
  cuda.cuThreadExchangeStreamCaptureMode_(&mode);
  int status = ready ? cuda.cuGraphInstantiateWithFlags_((ready_graph *)ready, draft, 0) : 0;
  cuda.cuGraphDestroy_(draft);
  cuda.cuThreadExchangeStreamCaptureMode_(&mode);
  return status;
}

static int drop_graph(void *ready) {
  unsigned mode = RELAXED;
  cuda.cuThreadExchangeStreamCaptureMode_(&mode);
  int status = cuda.cuGraphExecDestroy_(ready);
  cuda.cuThreadExchangeStreamCaptureMode_(&mode);
  return status;
}

static int replay(void *ready, void *on) { return cuda.cuGraphLaunch_(ready, on); }

const struct driver *autotune_driver(const char *path, const char **problem) {
  static const struct driver table = VENDOR_TABLE;
  void *library = dlopen(path, RTLD_LAZY);
  if (!library) return *problem = dlerror(), NULL;
  finder address_of = dlsym(library, "cuGetProcAddress_v2");
  if (!address_of) return *problem = "the driver is older than CUDA 12", NULL;
#define FIND(name, version, parameters)                                                                 \
  if (address_of(#name, (void **)&cuda.name##_, version, LEGACY_STREAM, &(unsigned){0}) || !cuda.name##_) \
    return *problem = "the driver lacks " #name, NULL;
  FUNCTIONS(FIND)
  int status = cuda.cuInit_(0);
  if (status) return *problem = explain(status), NULL;
  return &table;
}
