// Runs a kernel with one fiber for each thread of a block, and checks every access that it makes.
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <vector>

struct Triple { unsigned x, y, z; };
// Mirrored by a ctypes structure in device.py.
struct Buffer { const char *name; char *data; unsigned char *written; long long bytes, itemsize; };

// The linker marks the section that holds every __shared__ array.
extern "C" __attribute__((weak, visibility("hidden"))) char __start_emulator_shared[], __stop_emulator_shared[];

namespace {

const size_t STACK_BYTES = 256 << 10;
const int RUNNING = 0, FINISHED = -1;

// Who touched an element last. Threads are numbered through the whole grid, from 1.
struct Touch { uint64_t thread; uint32_t epoch; bool several; };
struct History { Touch write, read; };
struct Fiber { ucontext_t context; char *stack; int line; bool started; uint64_t offered[2]; };

struct Launch {
  void (*kernel)(void **);
  void **arguments;
  Triple grid, block, block_index;
  uint64_t threads, first_thread;
  std::vector<Buffer> buffers;
  std::vector<History *> histories;
  std::vector<Fiber> fibers;
  ucontext_t scheduler;
  bool backwards, at_barrier;
  uint64_t current, turn;
  uint32_t epoch, round;
  char *problem;
} run;

char *stacks;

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

#define FAIL(...) (describe(__VA_ARGS__), setcontext(&run.scheduler))

// Whether no barrier stands between that touch and the present thread.
bool unordered(const Touch &touch) {
  if (!touch.thread) return false;
  bool same_block = touch.thread - run.first_thread < run.threads;
  if (same_block && touch.epoch != run.epoch) return false;
  return touch.several || touch.thread != run.first_thread + run.current;
}

enum Kind { READ, WRITE, ATOMIC };

void watch(void *pointer, long long size, Kind kind) {
  char *address = static_cast<char *>(pointer);
  if (size_t(address - run.fibers[run.current].stack) < STACK_BYTES) return;
  const char *verb = kind == READ ? "reads" : "writes";
  for (size_t n = 0; n < run.buffers.size(); n++) {
    const Buffer &buffer = run.buffers[n];
    long long offset = address - buffer.data;
    if (offset < 0 || offset + size > buffer.bytes) continue;
    long long element = offset / buffer.itemsize;
    if (kind != WRITE && !buffer.written[element])
      FAIL("reads element %lld of %s, which nothing wrote", element, buffer.name);
    if (kind == ATOMIC) return;
    History &history = run.histories[n][element];
    if (unordered(kind == READ ? history.write : history.read))
      FAIL("%s element %lld of %s in a race with another thread", verb, element, buffer.name);
    Touch now = {run.first_thread + run.current, run.epoch, false};
    if (kind == WRITE) history.write = now, buffer.written[element] = 1;
    else if (unordered(history.read)) history.read.several = true;
    else history.read = now;
    return;
  }
  FAIL("%s out of bounds", verb);
}

// Threads that finish without waiting share one fiber, which saves the switch between them.
void fiber_main() {
  for (;;) {
    run.kernel(run.arguments);
    Fiber &done = run.fibers[run.current];
    done.line = FINISHED;
    if (run.round || run.turn + 1 == run.threads) setcontext(&run.scheduler);
    run.current = in_order(++run.turn, run.threads);
    run.fibers[run.current].stack = done.stack;
    run.fibers[run.current].started = true;
  }
}

void wait_for_block(int line) {
  Fiber &fiber = run.fibers[run.current];
  fiber.line = line;
  swapcontext(&fiber.context, &run.scheduler);
}

void resume(uint64_t thread) {
  Fiber &fiber = run.fibers[run.current = thread];
  if (!fiber.started) {
    fiber.started = true;
    fiber.stack = stacks + thread * STACK_BYTES;
    getcontext(&fiber.context);
    fiber.context.uc_stack.ss_sp = fiber.stack;
    fiber.context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&fiber.context, fiber_main, 0);
  }
  swapcontext(&run.scheduler, &fiber.context);
}

void run_block() {
  for (Fiber &fiber : run.fibers) fiber.started = false, fiber.line = RUNNING;
  for (run.round = 0;; run.round++) {
    run.at_barrier = false;
    for (run.turn = 0; run.turn < run.threads && !*run.problem; run.turn++)
      resume(in_order(run.turn, run.threads));
    for (uint64_t thread = 1; thread < run.threads && !*run.problem; thread++)
      if (run.fibers[thread].line != run.fibers[0].line) {
        run.current = thread;
        describe("does not reach the same barrier as thread 0: the barrier is divergent");
      }
    if (*run.problem || run.fibers[0].line == FINISHED) return;
    run.epoch += run.at_barrier;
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

// Generated shuffles are reached by the whole block, so they wait like a barrier but order nothing.
unsigned long long emulator_shuffle(unsigned long long bits, int distance, int width, int line) {
  uint32_t slot = run.round % 2;
  run.fibers[run.current].offered[slot] = bits;
  wait_for_block(line);
  uint64_t partner = run.current ^ distance;
  if (distance >= width || width > WARP || partner >= run.threads) FAIL("shuffles beyond its warp");
  return run.fibers[partner].offered[slot];
}

void emulator_atomic(void *address, int size) { watch(address, size, ATOMIC); }

// `problem` holds 512 bytes, and stays empty if the kernel did nothing wrong.
void emulator_launch(void (*kernel)(void **), void **arguments, const Triple *shapes, const Buffer *buffers,
                     int count, int backwards, char *problem) {
  if (!stacks)
    stacks = static_cast<char *>(mmap(nullptr, 1024 * STACK_BYTES, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  run.kernel = kernel, run.arguments = arguments, run.backwards = backwards, run.problem = problem;
  run.grid = shapes[0], run.block = shapes[1];
  run.threads = run.block.x * run.block.y * run.block.z;
  run.fibers.resize(run.threads);
  long long shared_bytes = __stop_emulator_shared - __start_emulator_shared;
  std::vector<unsigned char> shared_written(shared_bytes);
  run.buffers.assign(buffers, buffers + count);
  run.buffers.push_back({"shared memory", __start_emulator_shared, shared_written.data(), shared_bytes, 1});
  run.histories.clear();
  for (const Buffer &buffer : run.buffers)
    run.histories.push_back(static_cast<History *>(calloc(buffer.bytes / buffer.itemsize + 1, sizeof(History))));
  uint64_t blocks = uint64_t(run.grid.x) * run.grid.y * run.grid.z;
  for (uint64_t turn = 0; turn < blocks && !*problem; turn++) {
    run.block_index = unflatten(in_order(turn, blocks), run.grid);
    run.first_thread = 1 + turn * run.threads;
    run_block();
    // Shared memory starts afresh in each block. Only what was written has a history.
    for (long long byte = 0; byte < shared_bytes; byte++)
      if (shared_written[byte]) shared_written[byte] = 0, run.histories.back()[byte] = {};
  }
  for (History *history : run.histories) free(history);
}

#define HOOKS(size)                                                              \
  void __tsan_read##size(void *address) { watch(address, size, READ); }          \
  void __tsan_write##size(void *address) { watch(address, size, WRITE); }        \
  void __tsan_unaligned_read##size(void *address) { watch(address, size, READ); } \
  void __tsan_unaligned_write##size(void *address) { watch(address, size, WRITE); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void *address, long size) { watch(address, size, READ); }
void __tsan_write_range(void *address, long size) { watch(address, size, WRITE); }
void *__tsan_memcpy(void *to, const void *from, size_t size) { return memcpy(to, from, size); }
void *__tsan_memset(void *to, int value, size_t size) { return memset(to, value, size); }
void __tsan_init() {}
void __tsan_func_entry(void *) {}
void __tsan_func_exit() {}
}
