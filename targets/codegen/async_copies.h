// The emulator has the intrinsics of cuda_pipeline.h, which NVRTC lacks. nvcc's host pass has neither.
#undef ASYNC_COPY
#undef await_copies
#if defined(__CUDA_ARCH__)
#define ASYNC_COPY(to, from, bytes, cache)                                  \
  asm volatile("cp.async." cache ".shared.global [%0], [%1], " #bytes ";" :: \
               "r"((unsigned)__cvta_generic_to_shared(to)), "l"(from) : "memory")
#define await_copies(pending) asm volatile("cp.async.commit_group; cp.async.wait_group " #pending ";" ::: "memory")
#elif defined(__CUDACC__)
#define ASYNC_COPY(to, from, bytes, cache)
#define await_copies(pending)
#else
#define ASYNC_COPY(to, from, bytes, cache) __pipeline_memcpy_async(to, from, bytes)
#define await_copies(pending) __pipeline_commit(), __pipeline_wait_prior(pending)
#endif
#define copy_async_4(to, from) ASYNC_COPY(to, from, 4, "ca")
#define copy_async_8(to, from) ASYNC_COPY(to, from, 8, "ca")
#define copy_async_16(to, from) ASYNC_COPY(to, from, 16, "cg")
