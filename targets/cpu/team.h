#pragma once
#include "calls.h"
#include "relax.h"
#ifdef _OPENMP
// One team of OpenMP's threads serves all loops of a call, since starting it for each takes
// microseconds. A thread keeps to one seat, and the caller does any share that is not yet begun.
#include <omp.h>
#include <sched.h>
enum { AUTOTUNE_IDLE, AUTOTUNE_OPEN, AUTOTUNE_BUSY, AUTOTUNE_DISMISSED };
struct autotune_seat { _Alignas(64) int state; int fault, shares; autotune_work *work; void *context; };
static _Thread_local struct autotune_seat *autotune_seats;
static _Thread_local int autotune_seat_count;
static inline int autotune_state(struct autotune_seat *seat, unsigned turn) {
  if (turn % 128 == 127) sched_yield();
  autotune_relax();
  return __atomic_load_n(&seat->state, __ATOMIC_ACQUIRE);
}
static void autotune_try_share(struct autotune_seat *seat, int share) {
  int expected = AUTOTUNE_OPEN;
  if (!__atomic_compare_exchange_n(&seat->state, &expected, AUTOTUNE_BUSY, 0, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) return;
  seat->fault = seat->work(seat->context, share, seat->shares);
  __atomic_store_n(&seat->state, AUTOTUNE_IDLE, __ATOMIC_RELEASE);
}
static int autotune_share_in_team(autotune_work *work, void *context, int shares) {
  struct autotune_seat *seats = autotune_seats;
  for (int share = 1; share < shares; share++) {
    seats[share].work = work, seats[share].context = context, seats[share].shares = shares;
    __atomic_store_n(&seats[share].state, AUTOTUNE_OPEN, __ATOMIC_RELEASE);
  }
  int fault = work(context, 0, shares);
  for (int share = 1; share < shares; share++) autotune_try_share(&seats[share], share);
  for (int share = 1; share < shares; share++) {
    for (unsigned turn = 0; autotune_state(&seats[share], turn) != AUTOTUNE_IDLE; turn++) {}
    fault = seats[share].fault > fault ? seats[share].fault : fault;
  }
  return fault;
}
static void autotune_serve(struct autotune_seat *seat, int share) {
  for (unsigned turn = 0, state; (state = autotune_state(seat, turn)) != AUTOTUNE_DISMISSED; turn++)
    if (state == AUTOTUNE_OPEN) autotune_try_share(seat, share), turn = 0;
}
#define autotune_threads() (autotune_seats ? autotune_seat_count : omp_in_parallel() ? 1 : omp_get_max_threads())
#define autotune_share_out autotune_share_in_team
#define AUTOTUNE_IN_TEAM(statement) do { \
    const int count = autotune_threads(); \
    struct autotune_seat seats[count]; \
    for (int seat = 0; seat < count; seat++) seats[seat].state = AUTOTUNE_IDLE; \
    _Pragma("omp parallel num_threads(count)") \
    if (omp_get_thread_num()) autotune_serve(&seats[omp_get_thread_num()], omp_get_thread_num()); \
    else { \
      autotune_seats = seats, autotune_seat_count = count; \
      statement; \
      autotune_seats = 0; \
      for (int seat = 1; seat < count; seat++) __atomic_store_n(&seats[seat].state, AUTOTUNE_DISMISSED, __ATOMIC_RELEASE); \
    } \
  } while (0)
#else
#define AUTOTUNE_IN_TEAM(statement) statement
#endif
