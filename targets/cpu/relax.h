#pragma once
// A thread that spins leaves the core's resources to its sibling.
static inline void autotune_relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}
