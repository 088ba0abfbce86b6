#pragma once
// Does one of so many shares of a loop, and returns a fault code or 0.
typedef int autotune_work(void *context, int share, int shares);
#ifdef AUTOTUNE_RUNTIME
// autotune fills this in when it loads the code.
struct autotune_runtime {
  int threads;
  int (*share_out)(autotune_work *, void *context, int shares);
  const int *is_accounting;
  const volatile int *is_signalled;
  int (*must_stop)(void);
  int (*run_stoppable)(int (*)(void **, const long long *), void **, const long long *);
} autotune_runtime;
#endif
