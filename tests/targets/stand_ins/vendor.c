// A stand-in for libcuda and cuBLAS, or for the HIP runtime and hipBLAS, on top of the emulator.
// It is built against the vendor's header, which so has a say in what each argument means.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

static const struct driver *d;
void *last_stream;

__attribute__((constructor)) static void start(void) {
  __typeof__(autotune_driver) *fill = dlsym(dlopen(getenv("STAND_IN_EMULATOR"), RTLD_NOW), "autotune_driver");
  d = fill(0, 0);
}

// The emulator fixes a function's shared memory when it is found, so each launch finds it again.
struct named { void *module; char *name; unsigned most_shared; };

static int find(void *module, const char *name, unsigned most_shared, void **f) {
  *(struct named *)(*f = malloc(sizeof(struct named))) = (struct named){module, strdup(name), most_shared};
  return d->find(module, name, 0, &(void *){0});
}

static void *with_shared(const struct named *f, unsigned shared) {
  void *found = 0;
  return shared > f->most_shared || d->find(f->module, f->name, shared, &found) ? 0 : found;
}

static int launch(void *f, const unsigned *shapes, unsigned shared, void *stream, void **parameters, void **extra) {
  return extra || d->launch(with_shared(f, shared), shapes, shapes + 3, parameters, last_stream = stream);
}

static int passed(void *event, int not_ready) {
  int answer;
  return d->has_passed(event, &answer), answer ? 0 : not_ready;
}

#define GEMM(name, T, plain)                                                                                   \
  int name(void *handle, int ta, int tb, int m, int n, int k, const T *alpha, T *a, int lda, long long sa, T *b, \
           int ldb, long long sb, const T *beta, T *c, int ldc, long long sc, int batch) {                      \
    struct gemm g = {sizeof(T), m, n, k, batch, *alpha, {a, ta - plain, lda, sa}, {b, tb - plain, ldb, sb},      \
                     {c, 0, ldc, sc}};                                                                          \
    return *beta != 1 || (ta - plain | tb - plain) >> 1 || d->multiply(handle, &g, last_stream);                \
  }
#define SHAPES (unsigned[]){gx, gy, gz, bx, by, bz}

#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

static _Thread_local int current;
const char *hipGetErrorString(hipError_t status) { return d->explain(status); }
hipError_t hipGetLastError(void) { return 0; }
hipError_t hipGetDevice(int *device) { return *device = current, 0; }
hipError_t hipSetDevice(int device) { return d->enter(current = device, &(size_t){0}); }
// The image is the path of the emulator's module.
hipError_t hipModuleLoadData(hipModule_t *module, const void *image) { return d->load(image, (void **)module); }
hipError_t hipModuleGetFunction(hipFunction_t *f, hipModule_t module, const char *name) { return find(module, name, 64 << 10, (void **)f); }
hipError_t hipModuleGetGlobal(hipDeviceptr_t *start, size_t *bytes, hipModule_t module, const char *name) { return d->variable(module, name, start, bytes); }
hipError_t hipModuleLaunchKernel(hipFunction_t f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                                 unsigned shared, hipStream_t s, void **parameters, void **extra) {
  return launch(f, SHAPES, shared, s, parameters, extra);
}
hipError_t hipMemcpyAsync(void *to, const void *from, size_t n, hipMemcpyKind kind, hipStream_t s) {
  return kind == hipMemcpyHostToDevice   ? d->copy_in(to, from, n, s)
         : kind == hipMemcpyDeviceToHost ? d->copy_out(to, from, n, 0, s)
                                         : kind != hipMemcpyDeviceToDevice || d->copy(to, from, n, s);
}
hipError_t hipMemsetAsync(void *to, int byte, size_t n, hipStream_t s) { return d->fill(to, byte, n, s); }
hipError_t hipStreamSynchronize(hipStream_t s) { return d->wait(s); }
hipError_t hipEventCreate(hipEvent_t *e) { return d->new_event((void **)e); }
hipError_t hipEventDestroy(hipEvent_t e) { return d->drop_event(e); }
hipError_t hipEventRecord(hipEvent_t e, hipStream_t s) { return d->record(e, s); }
hipError_t hipEventQuery(hipEvent_t e) { return passed(e, hipErrorNotReady); }
hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t stop) { return d->elapsed(start, stop, ms); }
hipError_t hipStreamIsCapturing(hipStream_t s, hipStreamCaptureStatus *answer) { return d->is_capturing(s, (int *)answer); }
hipError_t hipGraphCreate(hipGraph_t *graph, unsigned flags) { return d->new_draft((void **)graph); }
hipError_t hipGraphAddKernelNode(hipGraphNode_t *node, hipGraph_t graph, const hipGraphNode_t *after, size_t count, const hipKernelNodeParams *p) {
  *node = count ? *after : 0;
  return p->extra || d->add_launch(graph, (void **)node, with_shared((void *)p->func, p->sharedMemBytes), &p->gridDim.x, &p->blockDim.x, p->kernelParams);
}
hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t *ready, hipGraph_t graph, unsigned long long flags) { return *ready = (void *)graph, 0; }
hipError_t hipGraphDestroy(hipGraph_t graph) { return 0; }
hipError_t hipGraphLaunch(hipGraphExec_t ready, hipStream_t s) { return d->replay(ready, s); }
hipError_t hipGraphExecDestroy(hipGraphExec_t ready) { return d->drop_graph(ready); }
int hipblasSetStream(void *handle, void *s) { return last_stream = s, 0; }
GEMM(hipblasSgemmStridedBatched, float, 111)
GEMM(hipblasDgemmStridedBatched, double, 111)

#else
#include <cuda.h>

static _Thread_local size_t contexts[16], depth;
CUresult cuInit(unsigned flags) { return flags; }
CUresult cuGetErrorString(CUresult status, const char **text) { return *text = d->explain(status), 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return *context = (void *)(device + 1L), 0; }
CUresult cuCtxPushCurrent(CUcontext context) { return depth == 16 || d->enter((long)context - 1, &contexts[depth++]); }
CUresult cuCtxPopCurrent(CUcontext *context) { return d->leave(contexts[--depth]); }
CUresult cuModuleLoad(CUmodule *module, const char *path) { return d->load(path, (void **)module); }
CUresult cuModuleGetFunction(CUfunction *f, CUmodule module, const char *name) { return find(module, name, 48 << 10, (void **)f); }
CUresult cuModuleGetGlobal(CUdeviceptr *start, size_t *bytes, CUmodule module, const char *name) { return d->variable(module, name, (void **)start, bytes); }
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction f) {
  return *value = ((struct named *)f)->most_shared, which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
}
CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute which, int value) {
  return ((struct named *)f)->most_shared = value, which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
}
CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream s, void **parameters, void **extra) {
  return launch(f, SHAPES, shared, s, parameters, extra);
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t n, CUstream s) { return d->copy_in((void *)to, from, n, s); }
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t n, CUstream s) { return d->copy_out(to, (void *)from, n, 0, s); }
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t n, CUstream s) { return d->copy((void *)to, (void *)from, n, s); }
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t n, CUstream s) { return d->fill((void *)to, byte, n, s); }
CUresult cuStreamSynchronize(CUstream s) { return d->wait(s); }
CUresult cuEventCreate(CUevent *e, unsigned flags) { return flags & CU_EVENT_DISABLE_TIMING || d->new_event((void **)e); }
CUresult cuEventDestroy(CUevent e) { return d->drop_event(e); }
CUresult cuEventRecord(CUevent e, CUstream s) { return d->record(e, s); }
CUresult cuEventQuery(CUevent e) { return passed(e, CUDA_ERROR_NOT_READY); }
CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent stop) { return d->elapsed(start, stop, ms); }
CUresult cuStreamIsCapturing(CUstream s, CUstreamCaptureStatus *answer) { return d->is_capturing(s, (int *)answer); }
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) { return 0; }
CUresult cuGraphCreate(CUgraph *graph, unsigned flags) { return d->new_draft((void **)graph); }
CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count, const CUDA_KERNEL_NODE_PARAMS *p) {
  *node = count ? *after : 0;
  return p->extra || d->add_launch(graph, (void **)node, with_shared((void *)p->func, p->sharedMemBytes), &p->gridDimX, &p->blockDimX, p->kernelParams);
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long flags) { return *ready = (void *)graph, 0; }
CUresult cuGraphDestroy(CUgraph graph) { return 0; }
CUresult cuGraphLaunch(CUgraphExec ready, CUstream s) { return d->replay(ready, s); }
CUresult cuGraphExecDestroy(CUgraphExec ready) { return d->drop_graph(ready); }
int cublasSetStream_v2(void *handle, void *s) { return last_stream = s, 0; }
GEMM(cublasSgemmStridedBatched, float, 0)
GEMM(cublasDgemmStridedBatched, double, 0)

// The header gives some of the functions above a version in their name.
CUresult cuGetProcAddress(const char *name, void **found, int version, cuuint64_t flags, CUdriverProcAddressQueryResult *result) {
  char versioned[99];
  void *self = dlopen("libcuda.so.1", RTLD_NOW);
  if (!(*found = dlsym(self, strcat(strcpy(versioned, name), "_v2")))) *found = dlsym(self, name);
  return 0;
}
#endif
