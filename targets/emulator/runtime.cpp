// Runs a kernel with one fiber for each thread of a block, and checks every access that it makes.
#undef _FORTIFY_SOURCE  // it forbids a longjmp to another stack
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <vector>

#include "counting.h"
#include "launch.h"

// The linker marks the section that holds every __shared__ array.
extern "C" __attribute__((weak, visibility("hidden"))) char __start_emulator_shared[], __stop_emulator_shared[];

namespace {

const size_t STACK_BYTES = 256 << 10;
const int FINISHED = -1, IN_FLIGHT = 2;

// The last access to an element. Threads are numbered across the whole grid, from 1.
struct Touch { uint64_t thread; uint32_t epoch; bool several; };
struct History { Touch write, read; };
// Fibers switch by _setjmp, which unlike swapcontext makes no system call.
struct Copy { char *to; int size; uint64_t group; char bytes[16]; };
// One iteration of a loop, with the line and the iterations so far of the latest loop inside it.
struct Iteration { uint64_t key; int inner_line; uint64_t inner_count; };
struct Fiber {
  jmp_buf resume;
  int line;
  bool started;
  uint64_t offered[2], groups;
  std::vector<Copy> copies;
  std::vector<Iteration> iterations;
};

struct Launch {
  void (*kernel)(void **);
  void **arguments;
  Triple grid, block, block_index;
  uint64_t threads, first_thread;
  std::vector<Buffer> buffers;
  std::vector<History *> histories;
  std::vector<Fiber> fibers;
  jmp_buf scheduler;
  bool backwards, at_barrier, has_atomics;
  uint64_t current;
  uint32_t epoch, round;
  char *problem;
  size_t first_shared;
  Counters *counters;
} run;

char *stacks;
WarpRequests requests;
// There is room for more than any card has. Only the bytes that a launch asks for may be used.
alignas(256) char dynamic_shared[256 << 10];

Triple unflatten(uint64_t number, Triple shape) {
  return {unsigned(number % shape.x), unsigned(number / shape.x % shape.y), unsigned(number / shape.x / shape.y)};
}

uint64_t in_order(uint64_t turn, uint64_t count) { return run.backwards ? count - 1 - turn : turn; }

void describe(const char *format, ...) {
  Triple t = unflatten(run.current, run.block), b = run.block_index;
  int used = sprintf(run.problem, "thread (%u, %u, %u) of block (%u, %u, %u) ", t.x, t.y, t.z, b.x, b.y, b.z);
  va_list values;
  va_start(values, format);
  vsnprintf(run.problem + used, 400, format, values);
  va_end(values);
}

#define FAIL(...) (describe(__VA_ARGS__), _longjmp(run.scheduler, 1))

// Whether another thread made that access, with no barrier between it and the current access.
bool unordered(const Touch &touch) {
  if (!touch.thread) return false;
  bool same_block = touch.thread - run.first_thread < run.threads;
  if (same_block && touch.epoch != run.epoch) return false;
  return touch.several || touch.thread != run.first_thread + run.current;
}

// A copy that has started makes its target undefined until it arrives.
enum Kind { READ, WRITE, ATOMIC, COPY_START };

void watch_element(size_t n, long long element, Kind kind) {
  const Buffer &buffer = run.buffers[n];
  unsigned char *written = buffer.written + element * buffer.itemsize;
  const bool stores = kind == WRITE || kind == COPY_START;
  if (!stores && *written == IN_FLIGHT)
    FAIL("reads element %lld of %s before its copy was waited for", element, buffer.name);
  if (!stores && (buffer.itemsize == 1 ? !*written : !!memchr(written, 0, buffer.itemsize)))
    FAIL("reads element %lld of %s, which nothing wrote", element, buffer.name);
  History &history = run.histories[n][element];
  const char *verb = kind == READ ? "reads" : "writes";
  bool after_write = !stores && unordered(history.write);
  bool after_read = stores && unordered(history.read);
  if (after_write || after_read)
    FAIL("%s element %lld of %s in a race with another thread", verb, element, buffer.name);
  Touch now = {run.first_thread + run.current, run.epoch, false};
  if (stores) history.write = now, memset(written, kind == WRITE ? 1 : IN_FLIGHT, buffer.itemsize);
  else if (unordered(history.read)) history.read.several = true;
  else history.read = now;
}

// `instruction` is null for an access that is not counted.
void watch(void *pointer, long long size, Kind kind, void *instruction) {
  char *address = static_cast<char *>(pointer);
  if (size_t(address - stacks - run.current * STACK_BYTES) < STACK_BYTES) return;
  for (size_t n = 0; n < run.buffers.size(); n++) {
    const Buffer &buffer = run.buffers[n];
    long long offset = address - buffer.data;
    if (offset < 0 || offset + size > buffer.bytes) continue;
    for (long long byte = offset; byte < offset + size; byte += buffer.itemsize)
      watch_element(n, byte / buffer.itemsize, kind);
    const bool is_shared = n >= run.first_shared;
    // Whether atomics meet in a bank depends on the data, and no layout can change that.
    if (run.counters && instruction && !(is_shared && kind == ATOMIC)) {
      const uint64_t key = WarpRequests::mixed(run.fibers[run.current].iterations.back().key, uintptr_t(instruction) * 4 + kind);
      requests.add(key, run.current % WARP, uintptr_t(address), size, is_shared);
    }
    return;
  }
  FAIL("%s out of bounds", kind == READ ? "reads" : "writes");
}

void wait_for_block(int line) {
  run.fibers[run.current].line = line;
  if (!_setjmp(run.fibers[run.current].resume)) _longjmp(run.scheduler, 1);
}

// Lets the thread's copies arrive, except those of its last `pending` groups.
void await_copies(int pending) {
  Fiber &fiber = run.fibers[run.current];
  size_t done = 0;
  for (; done < fiber.copies.size() && fiber.copies[done].group + pending < fiber.groups; done++) {
    const Copy &copy = fiber.copies[done];
    watch(copy.to, copy.size, WRITE, nullptr), memcpy(copy.to, copy.bytes, copy.size);
  }
  fiber.copies.erase(fiber.copies.begin(), fiber.copies.begin() + done);
}

// A fiber runs the thread with the same index in each block, one block after another.
void fiber_main() {
  for (;;) {
    run.fibers[run.current].iterations.assign(1, Iteration());
    run.kernel(run.arguments);
    run.fibers[run.current].copies.clear();
    wait_for_block(FINISHED);
  }
}

void resume(uint64_t thread) {
  run.current = thread;
  if (_setjmp(run.scheduler)) return;
  Fiber &fiber = run.fibers[thread];
  if (fiber.started) _longjmp(fiber.resume, 1);
  fiber.started = true;
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = stacks + thread * STACK_BYTES;
  start.uc_stack.ss_size = STACK_BYTES;
  makecontext(&start, fiber_main, 0);
  setcontext(&start);
}

void run_block() {
  for (run.round = 0;; run.round++) {
    run.at_barrier = false;
    for (uint64_t turn = 0; turn < run.threads && !*run.problem; turn++) {
      resume(in_order(turn, run.threads));
      if (run.counters && (turn % WARP == WARP - 1 || turn == run.threads - 1)) requests.flush(*run.counters);
    }
    for (uint64_t thread = 1; thread < run.threads && !*run.problem; thread++)
      if (run.fibers[thread].line != run.fibers[0].line) {
        run.current = thread;
        describe("does not reach the same barrier as thread 0: the barrier is divergent");
      }
    if (*run.problem || run.fibers[0].line == FINISHED) return;
    run.epoch += run.at_barrier;
    if (run.counters) run.counters->barriers += run.at_barrier;
  }
}

}  // namespace

extern "C" {

Triple emulator_index(int which) {
  const Triple others[] = {{}, run.block_index, run.block, run.grid};
  return which ? others[which] : unflatten(run.current, run.block);
}

void emulator_barrier(int line) {
  run.at_barrier = true;
  wait_for_block(line);
}

// The whole block reaches every generated shuffle, so it waits like a barrier, but orders no accesses.
unsigned long long emulator_shuffle(unsigned long long bits, int distance, int width, int line) {
  uint32_t slot = run.round % 2;
  run.fibers[run.current].offered[slot] = bits;
  wait_for_block(line);
  uint64_t partner = run.current ^ distance;
  if (distance >= width || width > WARP || partner >= run.threads) FAIL("shuffles beyond its warp");
  return run.fibers[partner].offered[slot];
}

void emulator_atomic(void *address, int size, bool commutes_exactly, void *instruction) {
  run.has_atomics |= !commutes_exactly;
  if (run.counters) run.counters->atomics++;
  watch(address, size, ATOMIC, instruction);
}

char *emulator_dynamic_shared() { return dynamic_shared; }

void emulator_begin_iteration(int line) {
  if (!run.counters) return;
  std::vector<Iteration> &iterations = run.fibers[run.current].iterations;
  Iteration &outer = iterations.back();
  outer.inner_count = outer.inner_line == line ? outer.inner_count + 1 : 0, outer.inner_line = line;
  iterations.push_back({WarpRequests::mixed(outer.key + line, outer.inner_count)});
}

void emulator_end_iteration() {
  if (run.counters) run.fibers[run.current].iterations.pop_back();
}

void __pipeline_memcpy_async(void *to, const void *from, size_t size) {
  if ((size != 4 && size != 8 && size != 16) || (uintptr_t(to) | uintptr_t(from)) % size)
    FAIL("makes a misaligned access");
  watch(const_cast<void *>(from), size, READ, __builtin_return_address(0));
  watch(to, size, COPY_START, __builtin_return_address(0));
  Fiber &fiber = run.fibers[run.current];
  fiber.copies.push_back({static_cast<char *>(to), int(size), fiber.groups});
  memcpy(fiber.copies.back().bytes, from, size);
}

void __pipeline_commit() { run.fibers[run.current].groups++; }
void __pipeline_wait_prior(size_t pending) { await_copies(pending); }

Launcher emulator_launch;
bool emulator_launch(const Request *request) {
  if (!stacks)
    stacks = static_cast<char *>(mmap(nullptr, 1024 * STACK_BYTES, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  run.kernel = request->kernel->run, run.arguments = request->arguments, run.backwards = request->backwards;
  run.grid = request->grid, run.block = request->block, run.has_atomics = false;
  run.problem = request->problem, run.counters = request->counters;
  run.threads = run.block.x * run.block.y * run.block.z;
  run.fibers.assign(run.threads, Fiber());
  const long long fixed = __stop_emulator_shared - __start_emulator_shared, dynamic = request->shared_bytes;
  std::vector<unsigned char> shared_written(fixed + dynamic);
  run.buffers.assign(request->buffers, request->buffers + request->count);
  run.first_shared = run.buffers.size();
  run.buffers.push_back({"shared memory", __start_emulator_shared, shared_written.data(), fixed, 1});
  run.buffers.push_back({"shared memory", dynamic_shared, shared_written.data() + fixed, dynamic, 1});
  run.histories.clear();
  for (const Buffer &buffer : run.buffers)
    run.histories.push_back(static_cast<History *>(calloc(buffer.bytes / buffer.itemsize + 1, sizeof(History))));
  uint64_t blocks = uint64_t(run.grid.x) * run.grid.y * run.grid.z;
  for (uint64_t turn = 0; turn < blocks && !*run.problem; turn++) {
    run.block_index = unflatten(in_order(turn, blocks), run.grid);
    run.first_thread = 1 + turn * run.threads;
    run_block();
    // Shared memory starts afresh in each block. Only what was written has a history.
    for (size_t n = run.first_shared; n < run.buffers.size(); n++)
      for (long long byte = 0; byte < run.buffers[n].bytes; byte++)
        if (run.buffers[n].written[byte]) run.buffers[n].written[byte] = 0, run.histories[n][byte] = {};
  }
  for (History *history : run.histories) free(history);
  Counters of_a_failed_run = {};
  requests.flush(of_a_failed_run);
  return run.has_atomics;
}

#define WATCH(size, kind) watch(address, size, kind, __builtin_return_address(0))
#define HOOKS(size)                                                      \
  void __tsan_read##size(void *address) { WATCH(size, READ); }           \
  void __tsan_write##size(void *address) { WATCH(size, WRITE); }         \
  void __tsan_unaligned_read##size(void *address) { WATCH(size, READ); } \
  void __tsan_unaligned_write##size(void *address) { WATCH(size, WRITE); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void *address, long size) { WATCH(size, READ); }
void __tsan_write_range(void *address, long size) { WATCH(size, WRITE); }
void *__tsan_memcpy(void *to, const void *from, size_t size) { return memcpy(to, from, size); }
void *__tsan_memset(void *to, int value, size_t size) { return memset(to, value, size); }
void __ubsan_handle_type_mismatch_v1(void *, void *) { FAIL("makes a misaligned access"); }
void __tsan_init() {}
void __tsan_func_entry(void *) {}
void __tsan_func_exit() {}
}
