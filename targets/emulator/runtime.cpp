// Runs a kernel with one fiber for each thread of a block, and checks every access that it makes.
#undef _FORTIFY_SOURCE  // it forbids a longjmp to another stack
#include <link.h>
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

// The linker marks the two ends of the module.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], _end[];
// builtins.h defines this. A hand-written kernel may do what a card allows but our generator never does.
extern "C" __attribute__((weak, visibility("hidden"))) const bool emulator_hand_written;

namespace {

// There is room for more dynamic shared memory than any card has.
const size_t STACK_BYTES = 256 << 10, DYNAMIC_BYTES = 256 << 10;
const int IN_FLIGHT = 2;
enum State { RUNNABLE, AT_BARRIER, WITH_WARP, FINISHED };

// The last access to an element. Threads are numbered across the whole grid, from 1.
struct Touch { uint64_t thread; uint32_t epoch, warp_epoch : 30, several : 1, several_warps : 1; };
struct History { Touch write, read; };
// Fibers switch by _setjmp, which unlike swapcontext makes no system call.
struct Copy { char *to; int size; uint64_t group; char bytes[16]; };
// One iteration of a loop, with the line and the iterations so far of the latest loop inside it.
struct Iteration { uint64_t key; int inner_line; uint64_t inner_count; };
struct Fiber {
  jmp_buf resume;
  State state;
  int line;
  bool started, orders_accesses;
  // `lanes` are those that it waits for, and afterwards those that it met.
  uint64_t lanes, offered, groups;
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
  bool backwards, has_atomics, is_hand_written;
  uint64_t current, offered[WARP];
  // The barriers so far, those of each warp alone, and the true votes at the latest barrier.
  uint32_t epoch, warp_epochs[1024 / WARP], votes;
  char *problem;
  size_t first_shared;
  Counters *counters;
} run;

char *stacks, *dynamic_shared;
WarpRequests requests;
// The module's thread-local storage holds every __shared__ array, and this.
thread_local char among_shared;

Buffer static_shared() {
  Buffer found = {"shared memory", &among_shared};
  dl_iterate_phdr([](dl_phdr_info *module, size_t, void *wanted) {
    Buffer &buffer = *static_cast<Buffer *>(wanted);
    char *start = static_cast<char *>(module->dlpi_tls_data);
    for (int n = 0; n < module->dlpi_phnum; n++)
      if (module->dlpi_phdr[n].p_type == PT_TLS && size_t(buffer.data - start) < module->dlpi_phdr[n].p_memsz)
        return buffer.bytes = buffer.data - start, buffer.data = start, 1;
    return 0;
  }, &found);
  return found.itemsize = 1, found;
}

char *mapped(size_t bytes) {
  return static_cast<char *>(
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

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

bool is_of_this_warp(const Touch &touch) { return (touch.thread - run.first_thread) / WARP == run.current / WARP; }

// Whether another thread made that access, with no barrier between it and the current access.
bool unordered(const Touch &touch) {
  if (!touch.thread) return false;
  bool same_block = touch.thread - run.first_thread < run.threads;
  if (same_block && touch.epoch != run.epoch) return false;
  const bool same_warp = same_block && is_of_this_warp(touch) && !touch.several_warps;
  if (same_warp && touch.warp_epoch != run.warp_epochs[run.current / WARP]) return false;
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
  // People load whole tiles and drop what they do not need. What they do use is then NaN.
  const bool may_be_unwritten = run.is_hand_written && n >= run.first_shared;
  if (!stores && !may_be_unwritten && (buffer.itemsize == 1 ? !*written : !!memchr(written, 0, buffer.itemsize)))
    FAIL("reads element %lld of %s, which nothing wrote", element, buffer.name);
  History &history = run.histories[n][element];
  const char *verb = kind == READ ? "reads" : "writes";
  bool after_write = !stores && unordered(history.write);
  bool after_read = stores && unordered(history.read);
  if (after_write || after_read)
    FAIL("%s element %lld of %s " IN_A_RACE, verb, element, buffer.name);
  Touch now = {run.first_thread + run.current, run.epoch, run.warp_epochs[run.current / WARP]};
  if (stores) history.write = now, memset(written, kind == WRITE ? 1 : IN_FLIGHT, buffer.itemsize);
  else if (unordered(history.read)) history.read.several = true, history.read.several_warps |= !is_of_this_warp(history.read);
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
  // Its own `__constant__` and `__device__` variables.
  if (run.is_hand_written && address >= __ehdr_start && address < _end) return;
  FAIL("%s out of bounds", kind == READ ? "reads" : "writes");
}

void pause_thread(State state, int line) {
  run.fibers[run.current].state = state, run.fibers[run.current].line = line;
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
    pause_thread(FINISHED, 0);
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

// Lets the lanes go on that have all come to one operation of their warp. Returns whether any did.
bool release_lanes(Fiber *lanes, int count) {
  uint64_t present = 0, waiting = 0, group = 0;
  for (int n = 0; n < count; n++) {
    present |= uint64_t(lanes[n].state != FINISHED || !run.is_hand_written) << n;
    waiting |= uint64_t(lanes[n].state == WITH_WARP) << n;
  }
  int first = -1;
  for (int n = 0; n < count; n++) {
    if (!(waiting >> n & 1) || (first >= 0 && lanes[first].line <= lanes[n].line)) continue;
    uint64_t wanted = (lanes[n].lanes & present) | uint64_t(1) << n;
    // With no mask, it meets whoever has come to the same line.
    for (int other = 0; !lanes[n].lanes && other < count; other++)
      wanted |= uint64_t(run.is_hand_written ? waiting >> other & 1 && lanes[other].line == lanes[n].line : 1) << other;
    if (!(wanted & ~waiting)) first = n, group = wanted;
  }
  const uint64_t start = lanes - run.fibers.data();
  if (waiting && !group) {
    run.current = start + __builtin_ctzll(waiting);
    describe("waits for lanes of its warp that never come: the shuffle or vote is divergent");
  }
  if (group) run.warp_epochs[start / WARP] += lanes[first].orders_accesses;
  for (int n = 0; n < count; n++)
    if (group >> n & 1) run.offered[n] = lanes[n].offered, lanes[n].lanes = group, lanes[n].state = RUNNABLE;
  return group;
}

// Runs it until each of its threads has finished, or waits for the whole block.
void run_warp(uint64_t start) {
  const int count = std::min<uint64_t>(WARP, run.threads - start);
  do {
    for (int turn = 0; turn < count && !*run.problem; turn++)
      if (run.fibers[start + in_order(turn, count)].state == RUNNABLE) resume(start + in_order(turn, count));
    if (run.counters) requests.flush(*run.counters);
  } while (!*run.problem && release_lanes(&run.fibers[start], count));
}

void run_block() {
  for (Fiber &fiber : run.fibers) fiber.state = RUNNABLE;
  for (const uint64_t warps = (run.threads + WARP - 1) / WARP;; run.epoch++) {
    for (uint64_t turn = 0; turn < warps && !*run.problem; turn++) run_warp(in_order(turn, warps) * WARP);
    auto is_waiting = [](const Fiber &fiber) { return fiber.state == AT_BARRIER; };
    const auto first = std::find_if(run.fibers.begin(), run.fibers.end(), is_waiting);
    if (*run.problem || first == run.fibers.end()) return;
    run.votes = 0;
    for (run.current = 0; run.current < run.threads; run.current++) {
      Fiber &fiber = run.fibers[run.current];
      // A card does not wait for threads that have returned.
      if (fiber.state == FINISHED && run.is_hand_written) continue;
      if (fiber.line != first->line) return describe("does not reach the same barrier as the others: it is divergent");
      fiber.state = RUNNABLE, run.votes += fiber.offered;
    }
    if (run.counters) run.counters->barriers++;
  }
}

}  // namespace

extern "C" {

Triple emulator_index(int which) {
  const Triple others[] = {{}, run.block_index, run.block, run.grid};
  return which ? others[which] : unflatten(run.current, run.block);
}

int emulator_barrier(int line, bool vote) {
  run.fibers[run.current].offered = vote;
  pause_thread(AT_BARRIER, line);
  return run.votes;
}

Meeting emulator_meet(unsigned long long bits, unsigned long long lanes, int width, bool orders_accesses, int line) {
  if (width > WARP) FAIL("shuffles beyond its warp");
  Fiber &fiber = run.fibers[run.current];
  fiber.offered = bits, fiber.lanes = lanes, fiber.orders_accesses = orders_accesses;
  pause_thread(WITH_WARP, line);
  return {int(run.current % WARP), fiber.lanes, run.offered};
}

unsigned long long emulator_offered(const Meeting *meeting, int lane) {
  if (lane < WARP && meeting->lanes >> lane & 1) return meeting->offered[lane];
  if (!run.is_hand_written) FAIL("shuffles beyond its warp");
  return -1;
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
  if (!stacks) stacks = mapped(1024 * STACK_BYTES), dynamic_shared = mapped(DYNAMIC_BYTES);
  run.is_hand_written = &emulator_hand_written;
  run.kernel = request->kernel->run, run.arguments = request->arguments, run.backwards = request->backwards;
  run.grid = request->grid, run.block = request->block, run.has_atomics = false;
  run.problem = request->problem, run.counters = request->counters;
  run.threads = run.block.x * run.block.y * run.block.z;
  run.fibers.assign(run.threads, Fiber());
  Buffer fixed = static_shared();
  const long long dynamic = request->shared_bytes;
  std::vector<unsigned char> shared_written(fixed.bytes + dynamic);
  fixed.written = shared_written.data();
  run.buffers.assign(request->buffers, request->buffers + request->count);
  run.first_shared = run.buffers.size();
  run.buffers.push_back(fixed);
  run.buffers.push_back({"shared memory", dynamic_shared, fixed.written + fixed.bytes, dynamic, 1});
  run.histories.clear();
  for (const Buffer &buffer : run.buffers)
    run.histories.push_back(static_cast<History *>(calloc(buffer.bytes / buffer.itemsize + 1, sizeof(History))));
  uint64_t blocks = uint64_t(run.grid.x) * run.grid.y * run.grid.z;
  for (uint64_t turn = 0; turn < blocks && !*run.problem; turn++) {
    run.block_index = unflatten(in_order(turn, blocks), run.grid);
    run.first_thread = 1 + turn * run.threads;
    if (run.is_hand_written) memset(fixed.data, 255, fixed.bytes), memset(dynamic_shared, 255, dynamic);
    run_block();
    // Shared memory starts afresh in each block. Generated code reads only what it has written.
    for (size_t n = run.first_shared; n < run.buffers.size(); n++)
      for (long long byte = 0; byte < run.buffers[n].bytes; byte++)
        if (run.buffers[n].written[byte] || run.is_hand_written) run.buffers[n].written[byte] = 0, run.histories[n][byte] = {};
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
void __ubsan_handle_out_of_bounds(void *, void *) { FAIL("indexes an array out of bounds"); }
void __tsan_init() {}
void __tsan_func_entry(void *) {}
void __tsan_func_exit() {}
}
