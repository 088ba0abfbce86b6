// Ctrl-C during a long call.
//
// Python runs its signal handlers only between bytecodes. So a call notes the signal in a flag that
// its long loops read, runs the handlers itself, and stops if one of them raises.
#include "pool.c"

// Python's own functions, whose addresses the loader supplies.
static struct python {
  int (*take_lock)(void);
  void (*release_lock)(int);
  int (*check_signals)(void);
  void (*fetch_error)(void **, void **, void **);
  void (*restore_error)(void *, void *, void *);
} python;
static pthread_t main_thread;
static struct sigaction usual_action;
static volatile int is_signalled;
static int is_listening;
// The type, value and traceback of what a handler raised.
static void *error[3];

static int is_main_thread(void) { return pthread_equal(pthread_self(), main_thread); }

static void note_signal(int number, siginfo_t *details, void *context) {
  if (usual_action.sa_flags & SA_SIGINFO) usual_action.sa_sigaction(number, details, context);
  else usual_action.sa_handler(number);
  is_signalled = 1;
}

static void check_signals(void) {
  if (!is_signalled || !is_main_thread()) return;
  if (!error[0]) {
    is_signalled = 0;
    const int state = python.take_lock();
    if (python.check_signals()) python.fetch_error(error, error + 1, error + 2), is_signalled = 1;
    python.release_lock(state);
  }
  if (error[0] && role == CALLER) pool.is_stopping = 1;
}

static int must_stop(void) {
  check_signals();
  return role == WORKER ? pool.is_stopping : is_main_thread() && error[0];
}

static void stop_listening(void) {
  struct sigaction current;
  sigaction(SIGINT, &usual_action, &current);
  // A handler may have installed another meanwhile.
  if (current.sa_sigaction != note_signal) sigaction(SIGINT, &current, 0);
  is_listening = is_signalled = 0;
}

static int run_stoppable(int (*run)(void **, const long long *), void **addresses,
                         const long long *sizes) {
  if (!is_main_thread() || is_listening) return run(addresses, sizes);
  sigaction(SIGINT, 0, &usual_action);
  if (usual_action.sa_handler == SIG_DFL || usual_action.sa_handler == SIG_IGN)
    return run(addresses, sizes);
  struct sigaction action = usual_action;
  action.sa_sigaction = note_signal;
  action.sa_flags |= SA_SIGINFO;
  sigaction(SIGINT, &action, 0);
  is_listening = 1;
  const int fault = run(addresses, sizes);
  stop_listening();
  return error[0] ? STOPPED : fault;
}

// Called with Python's lock held.
void autotune_raise(void) {
  python.restore_error(error[0], error[1], error[2]);
  error[0] = 0;
}

static void after_fork(void) {
  reset_pool();
  has_forked = 1, start_team = 0;
  if (is_listening) stop_listening();
  main_thread = pthread_self();
  error[0] = 0;
}

void autotune_start(const struct python *functions, pthread_t thread, int threads) {
  if (autotune_runtime.threads) return;
  python = *functions, main_thread = thread;
  // Until it has seen a block this large freed, glibc gives the memory of temporaries back after each
  // call, and the next one pays for faulting it in again.
  void *volatile block = malloc(30 << 20);
  free(block);
  reset_pool();
  pthread_atfork(0, 0, after_fork);
  autotune_runtime = (struct autotune_runtime){
      threads, share_out, &autotune_is_accounting, &is_signalled, must_stop, run_stoppable};
}

void autotune_connect(struct autotune_runtime *table) { *table = autotune_runtime; }
