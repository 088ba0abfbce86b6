#pragma once
#include "calls.h"
#if defined(AUTOTUNE_RUNTIME)
#define autotune_threads() autotune_runtime.threads
#define autotune_share_out autotune_runtime.share_out
#define autotune_deals_in_turn() (*autotune_runtime.is_accounting)
#else
#define autotune_deals_in_turn() 0
#endif
// Unless the runtime or team.h has supplied the threads, each loop starts OpenMP's.
#ifndef autotune_share_out
#ifdef _OPENMP
#include <omp.h>
#define autotune_threads() (omp_in_parallel() ? 1 : omp_get_max_threads())
#else
#define autotune_threads() 1
#endif
static int autotune_share_out(autotune_work *work, void *context, int shares) {
  if (shares == 1) return work(context, 0, 1);
  int fault = 0;
#pragma omp parallel for num_threads(shares) reduction(max: fault)
  for (int share = 0; share < shares; share++) {
    const int found = work(context, share, shares);
    fault = found > fault ? found : fault;
  }
  return fault;
}
#endif
// Inlining this and autotune_share_start for every loop would only lengthen the compilation.
__attribute__((noinline, unused)) static int autotune_shares(int most, long long iterations) {
  if (iterations <= 1) return 1;
  return most && most < autotune_threads() ? most : autotune_threads();
}
// The number of a share's next chunk. A thread that waits for a core must not lose its turns if the
// work of each is being counted.
static inline long long autotune_chunk(long long *taken, long long turn, int share, int shares) {
  return autotune_deals_in_turn() ? turn * shares + share : __atomic_fetch_add(taken, 1, __ATOMIC_RELAXED);
}
__attribute__((noinline, unused)) static long long autotune_share_start(long long start, long long stop, int share, int shares) {
  const long long count = stop > start ? stop - start : 0, rest = count % shares;
  return start + count / shares * share + (share < rest ? share : rest);
}
