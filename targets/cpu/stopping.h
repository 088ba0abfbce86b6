#pragma once
#include "calls.h"
#ifdef AUTOTUNE_RUNTIME
#define autotune_must_stop() \
  (__builtin_expect(*autotune_runtime.is_signalled, 0) && autotune_runtime.must_stop())
#define autotune_stoppable autotune_runtime.run_stoppable
#else
#define autotune_must_stop() 0
#define autotune_stoppable(run, addresses, sizes) run(addresses, sizes)
#endif
