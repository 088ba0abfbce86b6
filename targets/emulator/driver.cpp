// The emulator's implementation of the table of driver calls.
//
// Device addresses are unmapped on the host, so host code that dereferences one crashes, as it
// would with a GPU. GPU kernels run at launch, but a copy reaches the host only at the next wait.
#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "../gpu/driver.h"
#include "launch.h"

namespace {

// Unused bytes on both sides of a buffer, so that running off its end does not hit another.
const size_t MARGIN = 32 << 10, ALIGNMENT = 256;

struct Allocation { char *raw, *data; unsigned char *written; size_t bytes; int device; std::string name; };
struct Place { Allocation *in; size_t offset; };
struct Module { void *library; int device; };
struct Function { const Kernel *kernel; Launcher *launcher; int device; unsigned shared_bytes; };
struct Launch { const Function *function; Triple grid, block; std::vector<std::string> arguments; };
typedef std::vector<Launch> Graph;
struct Event { double seconds; long long waits; };
struct Arrival { void *to; std::string bytes; };

// Launches keep their state in globals, and so run one at a time.
// The interpreter of Triton's kernels runs Python under this lock, and that may free an array.
std::recursive_mutex lock;
std::map<uintptr_t, Allocation> memory;
// Freed addresses by size. As in a memory pool, the next allocation of that size reuses one.
std::map<size_t, std::vector<uintptr_t>> spare;
uintptr_t unused = uintptr_t(1) << 52;

thread_local int current = -1;
thread_local long long waits;
thread_local Counters counters;
thread_local std::vector<Arrival> arriving;
thread_local std::string problem;

int failure(const std::string &text) { return problem = text, 1; }

#define ENTERED                                     \
  std::lock_guard<std::recursive_mutex> held(lock); \
  if (current < 0) return failure("no device is current")

int locate(const void *address, size_t bytes, Place *place) {
  auto after = memory.upper_bound(uintptr_t(address));
  if (after == memory.begin() || uintptr_t(address) >= unused) return failure("it is given no device memory");
  Allocation &found = (--after)->second;
  *place = {&found, uintptr_t(address) - after->first};
  if (place->offset > found.bytes + MARGIN) return failure("it is given memory that was freed");
  if (place->offset + bytes > found.bytes) return failure("it goes out of bounds of " + found.name);
  return found.device == current ? 0 : failure(found.name + " is on another device");
}

int require_written(Place place, size_t bytes) {
  return memchr(place.in->written + place.offset, 0, bytes)
             ? failure("it reads part of " + place.in->name + " that nothing wrote") : 0;
}

// Run a launch twice from the same memory, with the threads in opposite orders, and compare results.
int execute(Launch launch) {
  const Kernel *kernel = launch.function->kernel;
  std::vector<Buffer> buffers;
  std::vector<void *> arguments;
  for (int n = 0; n < kernel->count; n++) {
    arguments.push_back(&launch.arguments[n][0]);
    long long itemsize = kernel->parameters[n].pointee;
    char **pointer = static_cast<char **>(arguments.back());
    Place place;
    if (!itemsize || !*pointer) continue;
    if (locate(*pointer, 0, &place)) return 1;
    Allocation &in = *place.in;
    *pointer = in.data + place.offset;
    size_t known = 0;
    while (known < buffers.size() && buffers[known].data != in.data) known++;
    if (known == buffers.size()) buffers.push_back({in.name.c_str(), in.data, in.written, (long long)in.bytes, itemsize});
    if (itemsize < buffers[known].itemsize) buffers[known].itemsize = itemsize;
  }
  std::vector<std::string> data, written;
  for (const Buffer &b : buffers) data.emplace_back(b.data, b.bytes), written.emplace_back((char *)b.written, b.bytes);
  char text[512] = "";
  auto run = [&](bool backwards) {
    const Request request = {kernel, arguments.data(), launch.grid, launch.block, launch.function->shared_bytes,
                             buffers.data(), int(buffers.size()), backwards, backwards ? nullptr : &counters, text};
    return launch.function->launcher(&request);
  };
  bool has_atomics = run(false);
  if (*text) return failure(text);
  for (size_t n = 0; n < buffers.size(); n++) {
    std::string forwards(buffers[n].data, buffers[n].bytes);
    memcpy(buffers[n].data, data[n].data(), buffers[n].bytes);
    memcpy(buffers[n].written, written[n].data(), buffers[n].bytes);
    data[n].swap(forwards);
  }
  run(true);
  if (*text) return failure(text);
  for (size_t n = 0; n < buffers.size() && !has_atomics; n++)
    if (memcmp(buffers[n].data, data[n].data(), buffers[n].bytes))
      return failure(std::string(buffers[n].name) + " depends on the order of the threads: it is written " IN_A_RACE);
  return 0;
}

int prepare(void *function, const unsigned *grid, const unsigned *block, void **arguments, Launch *launch) {
  *launch = {static_cast<Function *>(function), {grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}};
  if (!function || launch->function->device != current) return failure("it is not loaded on this device");
  if (!grid[0] || !grid[1] || !grid[2] || grid[0] >> 31 || grid[1] >> 16 || grid[2] >> 16 ||
      uint64_t(block[0]) * block[1] * block[2] - 1 >= 1024)
    return failure("no device takes such a grid or block");
  const Kernel *kernel = launch->function->kernel;
  for (int n = 0; n < kernel->count; n++)
    launch->arguments.emplace_back(static_cast<char *>(arguments[n]), kernel->parameters[n].bytes);
  return 0;
}

// The vendor's code is not at hand, so it is taken to move no more than it must.
int count_library(long long bytes) {
  counters.global_bytes += bytes, counters.used_bytes += bytes, counters.wide_bytes += bytes;
  return 0;
}

// Element (row, column) of one matrix of a batch, before any transposing.
template <class T> int cell(const gemm::matrix &m, long long batch, long long row, long long column, T **found) {
  if (m.transposed) std::swap(row, column);
  Place place;
  if (locate(static_cast<T *>(m.start) + batch * m.step + row + column * m.leading, sizeof(T), &place)) return 1;
  *found = reinterpret_cast<T *>(place.in->data + place.offset);
  return require_written(place, sizeof(T));
}

template <class T> int multiply_as(const gemm &g) {
  if (g.c.transposed || g.c.leading < g.m || g.a.leading < (g.a.transposed ? g.k : g.m) ||
      g.b.leading < (g.b.transposed ? g.n : g.k))
    return failure("BLAS does not take these leading dimensions");
  T *a, *b, *c;
  for (long long matrix = 0; matrix < g.batch; matrix++)
    for (int row = 0; row < g.m; row++)
      for (int column = 0; column < g.n; column++) {
        T sum = 0;
        for (int k = 0; k < g.k && g.scale; k++) {
          if (cell(g.a, matrix, row, k, &a) || cell(g.b, matrix, k, column, &b)) return 1;
          sum += *a * *b;
        }
        if (cell(g.c, matrix, row, column, &c)) return 1;
        *c += T(g.scale) * sum;
      }
  return 0;
}

}  // namespace

extern "C" {

// Mirrored in arrays.py.
struct { long long launches, graphs, products, transfers, waits; } emulator_counts;
// Set this to simulate stream capture: the driver then refuses what a real one would refuse.
int emulator_is_captured;

// The sums over all that this thread has launched.
const Counters *emulator_counters() { return &counters; }

// A function that `launcher` runs in place of compiled code.
void *emulator_interpreted(const Kernel *kernel, Launcher *launcher, int device) {
  return new Function{kernel, launcher, device, 0};
}

// New memory is filled with nonzero bytes. Returns 0 if the host is out of memory.
uintptr_t emulator_allocate(size_t bytes, int device) {
  char *raw = static_cast<char *>(malloc(2 * bytes + 2 * MARGIN + ALIGNMENT));
  if (!raw) return 0;
  char *data = raw + MARGIN + -uintptr_t(raw) % ALIGNMENT, *written = data + bytes + MARGIN;
  memset(data, 101, bytes), memset(written, 0, bytes);
  std::lock_guard<std::recursive_mutex> held(lock);
  std::vector<uintptr_t> &freed = spare[bytes];
  uintptr_t address = freed.empty() ? unused : freed.back();
  if (freed.empty()) unused += (bytes / ALIGNMENT + 1) * ALIGNMENT + 2 * MARGIN;
  else freed.pop_back();
  memory[address] = {raw, data, reinterpret_cast<unsigned char *>(written), bytes, device, "an array"};
  return address;
}

void emulator_free(uintptr_t address) {
  std::lock_guard<std::recursive_mutex> held(lock);
  spare[memory[address].bytes].push_back(address);
  free(memory[address].raw);
  memory.erase(address);
}

const driver *autotune_driver(const char *, const char **) {
  static driver table;
  table.explain = [](int) { return problem.c_str(); };
  table.enter = [](int device, size_t *previous) { return *previous = current, current = device, 0; };
  table.leave = [](size_t previous) { return current = previous, 0; };

  table.load = [](const char *path, void **module) {
    ENTERED;
    void *library = dlopen(path, RTLD_NOW);
    return library ? *module = new Module{library, current}, 0 : failure(dlerror());
  };
  table.find = [](void *in, const char *name, unsigned shared_bytes, void **function) {
    const Module *module = static_cast<Module *>(in);
    auto describe = (const Kernel *(*)())dlsym(module->library, ("emulated_" + std::string(name)).c_str());
    if (!describe) return failure("there is no such kernel");
    Launcher *launcher = (Launcher *)dlsym(module->library, "emulator_launch");
    return *function = new Function{describe(), launcher, module->device, shared_bytes}, 0;
  };
  table.variable = [](void *in, const char *name, void **start, size_t *bytes) {
    ENTERED;
    char *data = static_cast<char *>(dlsym(static_cast<Module *>(in)->library, name));
    Dl_info place;
    ElfW(Sym) *symbol = nullptr;
    if (!data || !dladdr1(data, &place, (void **)&symbol, RTLD_DL_SYMENT) || !symbol)
      return failure("there is no such variable");
    const uintptr_t address = emulator_allocate(*bytes = symbol->st_size, current);
    memory[address].data = data;
    return *start = (void *)address, 0;
  };
  table.launch = [](void *function, const unsigned *grid, const unsigned *block, void **arguments, void *) {
    ENTERED;
    Launch launch;
    return prepare(function, grid, block, arguments, &launch) ? 1 : (emulator_counts.launches++, execute(launch));
  };

  table.claim = [](void *start, size_t bytes, const char *name) {
    std::lock_guard<std::recursive_mutex> held(lock);
    Place place;
    if (locate(start, bytes, &place)) return;  // the error is reported when the buffer is used
    place.in->name = "`" + std::string(name) + "`";
    memset(place.in->written + place.offset, 0, bytes);
  };
  table.copy_in = [](void *to, const void *from, size_t bytes, void *) {
    ENTERED;
    Place place;
    if (locate(to, bytes, &place)) return 1;
    memcpy(place.in->data + place.offset, from, bytes), memset(place.in->written + place.offset, 1, bytes);
    return emulator_counts.transfers++, 0;
  };
  table.copy_out = [](void *to, const void *from, size_t bytes, int defined, void *) {
    ENTERED;
    Place place;
    if (locate(from, bytes, &place) || (defined && require_written(place, bytes))) return 1;
    arriving.push_back({to, std::string(place.in->data + place.offset, bytes)});
    return emulator_counts.transfers++, 0;
  };
  table.copy = [](void *to, const void *from, size_t bytes, void *) {
    ENTERED;
    Place target, source;
    if (locate(to, bytes, &target) || locate(from, bytes, &source)) return 1;
    if (uintptr_t(to) < uintptr_t(from) + bytes && uintptr_t(from) < uintptr_t(to) + bytes)
      return failure("its source and its target overlap");
    memcpy(target.in->data + target.offset, source.in->data + source.offset, bytes);
    memcpy(target.in->written + target.offset, source.in->written + source.offset, bytes);
    return count_library(2 * bytes);
  };
  table.fill = [](void *to, unsigned char byte, size_t bytes, void *) {
    ENTERED;
    Place place;
    if (locate(to, bytes, &place)) return 1;
    memset(place.in->data + place.offset, byte, bytes), memset(place.in->written + place.offset, 1, bytes);
    return count_library(bytes);
  };

  table.use_blas = [](const char *) { return 0; };
  table.multiply = [](void *handle, const gemm *product, void *) {
    ENTERED;
    if (uintptr_t(handle) != uintptr_t(current) + 1) return failure("the BLAS handle is not that of this device");
    emulator_counts.products++;
    const long long m = product->m, n = product->n, k = product->k;
    count_library((m * k + k * n + 2 * m * n) * product->batch * product->itemsize);
    return product->itemsize == 4 ? multiply_as<float>(*product) : multiply_as<double>(*product);
  };

  table.is_capturing = [](void *, int *answer) { return *answer = emulator_is_captured, 0; };
  table.wait = [](void *) {
    ENTERED;
    if (emulator_is_captured) return arriving.clear(), failure("the stream is being captured");
    for (const Arrival &arrival : arriving) memcpy(arrival.to, arrival.bytes.data(), arrival.bytes.size());
    arriving.clear();
    return emulator_counts.waits++, waits++, 0;
  };

  // The times are the emulator's own, and say nothing about a GPU's.
  table.new_event = [](void **event) { return *event = new Event(), 0; };
  table.drop_event = [](void *event) { return delete static_cast<Event *>(event), 0; };
  table.record = [](void *event, void *) {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return *static_cast<Event *>(event) = {now.tv_sec + 1e-9 * now.tv_nsec, waits}, 0;
  };
  table.has_passed = [](void *event, int *answer) { return *answer = static_cast<Event *>(event)->waits < waits, 0; };
  table.elapsed = [](void *start, void *end, float *milliseconds) {
    const Event *first = static_cast<Event *>(start), *last = static_cast<Event *>(end);
    if (last->waits >= waits) return failure("the event has not passed");
    return *milliseconds = 1e3 * (last->seconds - first->seconds), 0;
  };

  table.new_draft = [](void **draft) { return *draft = new Graph(), 0; };
  table.add_launch = [](void *draft, void **last, void *function, const unsigned *grid, const unsigned *block,
                        void **arguments) {
    Graph &graph = *static_cast<Graph *>(draft);
    if (uintptr_t(*last) != graph.size()) return failure("it does not depend on the launch before it");
    graph.emplace_back();
    return *last = (void *)graph.size(), prepare(function, grid, block, arguments, &graph.back());
  };
  table.finish_draft = [](void *draft, void **graph) {
    if (graph) *graph = draft;
    else delete static_cast<Graph *>(draft);
    return 0;
  };
  table.replay = [](void *graph, void *) {
    ENTERED;
    if (emulator_is_captured) return failure("the stream is being captured");
    emulator_counts.graphs++;
    for (const Launch &launch : *static_cast<Graph *>(graph))
      if (execute(launch)) return 1;
    return 0;
  };
  table.drop_graph = [](void *graph) { return delete static_cast<Graph *>(graph), 0; };
  return &table;
}
}
