#pragma once
#ifdef __SSE2__
// The compilers' own names, since their header of intrinsics takes longer to read than a kernel.
#ifdef __AVX__
typedef float autotune_lanes __attribute__((vector_size(32)));
#define autotune_store_past_cache __builtin_ia32_movntps256
#else
typedef float autotune_lanes __attribute__((vector_size(16)));
#define autotune_store_past_cache __builtin_ia32_movntps
#endif
#ifdef __clang__
#undef autotune_store_past_cache
#define autotune_store_past_cache(to, lanes) __builtin_nontemporal_store(lanes, (autotune_lanes *)(to))
#endif
#define autotune_fence() __builtin_ia32_sfence()
// Whole cache lines go past the cache, and the ragged ends through it.
static inline void autotune_stream(void *target, const void *source, size_t bytes) {
  char *to = (char *)target;
  const char *from = (const char *)source;
  const size_t head = -(size_t)to % 64 < bytes ? -(size_t)to % 64 : bytes;
  const size_t end = bytes - (bytes - head) % 64;
  if (head) __builtin_memcpy(to, from, head);
  for (size_t done = head; done < end; done += sizeof(autotune_lanes)) {
    autotune_lanes lanes;
    __builtin_memcpy(&lanes, from + done, sizeof lanes);
    autotune_store_past_cache((float *)(to + done), lanes);
  }
  if (end < bytes) __builtin_memcpy(to + end, from + end, bytes - end);
}
#else
#define autotune_fence()
#define autotune_stream __builtin_memcpy
#endif
