// The threads that share out a loop.
//
// OpenMP's hang in a forked child, and wait at barriers for threads that have no core. Here a share
// goes to whoever claims it first, so the caller waits only for work that has begun.
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "calls.h"
#include "relax.h"

enum { MOST_THREADS = 4096 };
static const double LEAST_SPIN_SECONDS = 50e-6, NAP_SECONDS = 0.02;

static struct pool {
  // A loop is written here before `round` announces it, and stays until `unfinished` is 0.
  _Alignas(64) atomic_ullong round;
  autotune_work *work;
  void *context;
  int shares, rounding;
  _Alignas(64) atomic_int unfinished, fault;
  _Alignas(64) atomic_int is_taken, sleepers, caller_sleeps, is_stopping;
  int workers;
  pthread_mutex_t lock;
  pthread_cond_t begun, finished;
} pool;
// A share is open while it holds the number of the round.
static struct { _Alignas(64) atomic_ullong round; double seconds; } open_shares[MOST_THREADS];
static _Thread_local enum { OUTSIDER, CALLER, WORKER } role;

// How long an idle thread stays awake.
double autotune_spin_seconds;
// While set, each share waits for its own thread and none spins, so that their clocks show the work.
int autotune_is_accounting;
// Meanwhile, by how much the longest share of each loop has exceeded the caller's, in all.
double autotune_excess_seconds;

static void check_signals(void);

static double seconds_on(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

static double now(void) { return seconds_on(CLOCK_MONOTONIC); }

static double worked(void) { return autotune_is_accounting ? seconds_on(CLOCK_THREAD_CPUTIME_ID) : 0; }

static double spin_seconds(void) { return autotune_is_accounting ? 0 : autotune_spin_seconds; }

static void wake(pthread_cond_t *condition) {
  pthread_mutex_lock(&pool.lock);
  pthread_mutex_unlock(&pool.lock);
  pthread_cond_broadcast(condition);
}

// Returns whether the share was still open. Only then may the loop be read.
static int try_share(int share, unsigned long long round) {
  if (open_shares[share].round != round ||
      !atomic_compare_exchange_strong(&open_shares[share].round, &round, 0))
    return 0;
  if (role == WORKER && fegetround() != pool.rounding) fesetround(pool.rounding);
  const double before = worked();
  const int found = pool.work(pool.context, share, pool.shares);
  if (autotune_is_accounting) open_shares[share].seconds = worked() - before;
  for (int worst = 0; found > worst && !atomic_compare_exchange_weak(&pool.fault, &worst, found);) {}
  if (--pool.unfinished == 0 && pool.caller_sleeps) wake(&pool.finished);
  return 1;
}

static unsigned long long next_round(unsigned long long seen, double seconds) {
  // Yielding hands the core to the caller, or to another process, if one is waiting for it.
  for (const double ends = now() + seconds; now() < ends; sched_yield())
    for (int turn = 0; turn < 128; turn++, autotune_relax())
      if (pool.round != seen) return pool.round;
  pthread_mutex_lock(&pool.lock);
  pool.sleepers++;
  while (pool.round == seen) pthread_cond_wait(&pool.begun, &pool.lock);
  pool.sleepers--;
  pthread_mutex_unlock(&pool.lock);
  return pool.round;
}

// A thread keeps to one share, whose data its cache holds from the loop before.
static void *serve(void *number) {
  role = WORKER;
  for (unsigned long long round = 0;;) {
    round = next_round(round, spin_seconds());
    try_share((int)(size_t)number, round);
  }
  return 0;
}

// If the system refuses a thread, the caller does its share.
static void start_workers(int wanted) {
  sigset_t blocked, before;
  pthread_attr_t attributes;
  pthread_t thread;
  sigfillset(&blocked);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, 8 << 20);
  while (pool.workers < wanted &&
         !pthread_create(&thread, &attributes, serve, (void *)(size_t)(pool.workers + 1)))
    pool.workers++;
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &before, 0);
}

// A thread that is this late has probably lost its core, and can have ours if we sleep.
static void wait_for_workers(double began) {
  const double ready = now(), wanted = LEAST_SPIN_SECONDS + (ready - began) / 4;
  const double ends = ready + (wanted < spin_seconds() ? wanted : spin_seconds());
  while (pool.unfinished && now() < ends)
    for (int turn = 0; turn < 16 && pool.unfinished; turn++) autotune_relax();
  while (pool.unfinished) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += NAP_SECONDS * 1e9;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    pthread_mutex_lock(&pool.lock);
    pool.caller_sleeps = 1;
    if (pool.unfinished) pthread_cond_timedwait(&pool.finished, &pool.lock, &until);
    pool.caller_sleeps = 0;
    pthread_mutex_unlock(&pool.lock);
    check_signals();
  }
}

static void count_excess(int shares) {
  double longest = 0;
  for (int share = 0; share < shares; share++)
    longest = open_shares[share].seconds > longest ? open_shares[share].seconds : longest;
  autotune_excess_seconds += longest - open_shares[0].seconds;
}

// OpenMP's call that runs a function on each thread of its team. While a thread has set one, that
// team does the shares of its loops. In a forked child the team is gone.
typedef void team_starter(void (*)(void *), void *, unsigned, unsigned);
static _Thread_local team_starter *start_team;
static int has_forked;

void autotune_borrow_threads(team_starter *starter) { start_team = has_forked ? 0 : starter; }

static void serve_in_team(void *tickets) {
  const int first = role == CALLER ? 0 : atomic_fetch_add((atomic_int *)tickets, 1);
  const int usual_role = role, usual_rounding = fegetround();
  role = role == CALLER ? CALLER : WORKER;
  for (int turn = 0; turn < pool.shares; turn++) try_share((first + turn) % pool.shares, pool.round);
  role = usual_role;
  if (pool.rounding != usual_rounding) fesetround(usual_rounding);
}

// While another call has the threads, this one does the same shares alone, with the same result.
static int share_out(autotune_work *work, void *context, int shares) {
  int fault = 0;
  if (shares == 1 || shares > MOST_THREADS || atomic_exchange(&pool.is_taken, 1)) {
    for (int share = 0; share < shares; share++) {
      const int found = work(context, share, shares);
      fault = found > fault ? found : fault;
    }
    return fault;
  }
  if (!start_team && pool.workers < shares - 1) start_workers(shares - 1);
  const unsigned long long round = pool.round + 1;
  role = CALLER;
  pool.work = work, pool.context = context, pool.shares = shares, pool.rounding = fegetround();
  atomic_store_explicit(&pool.unfinished, shares, memory_order_relaxed);
  atomic_store_explicit(&pool.fault, 0, memory_order_relaxed);
  for (int share = 0; share < shares; share++)
    atomic_store_explicit(&open_shares[share].round, round, memory_order_release);
  pool.round = round;
  atomic_int tickets = 1;
  if (start_team) start_team(serve_in_team, &tickets, 0, 0);
  else if (pool.sleepers) wake(&pool.begun);
  const double began = now();
  for (int share = 0; share < shares && pool.unfinished; share++)
    if (!autotune_is_accounting || share == 0 || share > pool.workers) try_share(share, round);
  if (pool.unfinished) wait_for_workers(began);
  if (autotune_is_accounting) count_excess(shares);
  fault = pool.fault;
  role = OUTSIDER;
  atomic_store_explicit(&pool.is_stopping, 0, memory_order_relaxed);
  atomic_store_explicit(&pool.is_taken, 0, memory_order_release);
  return fault;
}

// A forked child has none of its parent's threads, and starts its own when it needs them.
static void reset_pool(void) {
  for (int share = 0; share < pool.shares; share++) open_shares[share].round = 0;
  pool = (struct pool){.lock = PTHREAD_MUTEX_INITIALIZER,
                       .begun = PTHREAD_COND_INITIALIZER,
                       .finished = PTHREAD_COND_INITIALIZER};
}
