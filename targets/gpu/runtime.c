// Loading a program and running it: buffers, copies, launches and the fault flag.
#include "runtime.h"

#include <stdio.h>

static _Thread_local char problem[1024];

const char *autotune_problem(void) { return problem; }

int stopped(const struct call *call) { return call->failed || call->fault ? DEVICE_STOPPED : 0; }

int fail(struct call *call, const char *what, const char *how) {
  if (!call->failed) snprintf(problem, sizeof problem, "%s: %s", what, how);
  call->failed = 1;
  return DEVICE_STOPPED;
}

int checked(struct call *call, const char *what, int status) {
  return status ? fail(call, what, call->device->driver->explain(status)) : stopped(call);
}

uint64_t *extend(struct call *call, struct list *list, size_t words) {
  if (list->length + words > list->room) {
    size_t room = 2 * (list->length + words);
    uint64_t *larger = realloc(list->words, room * sizeof *larger);
    if (!larger) return fail(call, "the host", "out of memory"), NULL;
    list->words = larger, list->room = room;
  }
  list->length += words;
  return list->words + list->length - words;
}

static int fail_on_buffer(struct call *call, int buffer, const char *how) {
  char what[256];
  snprintf(what, sizeof what, "the buffer of `%s`", call->program->names[buffer]);
  return fail(call, what, how);
}

static void claim(struct call *call, int buffer, size_t bytes) {
  const struct driver *driver = call->device->driver;
  call->gpu.buffers[buffer] = call->reserved[buffer];
  if (driver->claim) driver->claim(call->reserved[buffer], bytes, call->program->names[buffer]);
}

static int allocate(struct gpu *gpu, int buffer, long long bytes) {
  struct call *call = (struct call *)gpu;
  send_collected(call);
  claim(call, buffer, bytes);
  return stopped(call);
}

static int release(struct gpu *gpu, int buffer) {
  struct call *call = (struct call *)gpu;
  if (!gpu->buffers[buffer]) return fail_on_buffer(call, buffer, "it is freed twice");
  gpu->buffers[buffer] = 0;
  return stopped(call);
}

// Also fetches the fault flag, so that reading it needs no separate wait.
static int wait_for_device(struct call *call) {
  int flag = 0;
  if (call->may_have_faulted)
    DRIVE(call, "reading the fault flag", copy_out, &flag, call->reserved[call->program->buffers - 1],
          sizeof flag, 1, call->stream);
  // Wait even after a failure, so that no copy to host memory is left in flight.
  checked(call, "waiting for the device", call->device->driver->wait(call->stream));
  call->may_have_faulted = 0;
  if (flag) call->fault = flag;
  return stopped(call);
}

static void note_transfer(struct call *call, int buffer, int outward, long long bytes) {
  uint64_t *entry = extend(call, &call->transfers, 3);
  if (entry) entry[0] = buffer, entry[1] = outward, entry[2] = bytes;
}

// The caller's memory may be pinned, and the driver reads pinned memory asynchronously, so we must
// wait. It reads small pageable copies at once, so a small copy goes through the stack and needs no
// wait. That does not hold during stream capture, so we wait then too, which correctly fails.
static int copy_in(struct gpu *gpu, int buffer, const void *host, long long offset, long long bytes) {
  struct call *call = (struct call *)gpu;
  if (bytes <= 0 || call->failed) return stopped(call);
  char small[4096];
  const char *source = (const char *)host + offset;
  int must_wait = bytes > (long long)sizeof small;
  send_collected(call);
  if (!must_wait) {
    source = memcpy(small, source, bytes);
    DRIVE(call, "looking at the stream", is_capturing, call->stream, &must_wait);
  }
  DRIVE(call, "a copy to the device", copy_in, gpu->buffers[buffer] + offset, source, bytes, call->stream);
  note_transfer(call, buffer, 0, bytes);
  return must_wait ? wait_for_device(call) : stopped(call);
}

static int copy_out(struct gpu *gpu, int buffer, void *host, long long offset, long long bytes, int defined) {
  struct call *call = (struct call *)gpu;
  if (bytes <= 0 || call->failed || call->is_timed) return stopped(call);
  send_collected(call);
  DRIVE(call, "a copy from the device", copy_out, (char *)host + offset, gpu->buffers[buffer] + offset, bytes,
        defined, call->stream);
  note_transfer(call, buffer, 1, bytes);
  return wait_for_device(call);
}

static int launch(struct gpu *gpu, int number, const long long *grid, void **arguments) {
  struct call *call = (struct call *)gpu;
  const struct kernel *kernel = &call->program->kernels[number];
  if (grid[0] <= 0 || grid[1] <= 0 || grid[2] <= 0) return stopped(call);
  call->may_have_faulted |= kernel->can_fail && !call->is_timed;
  return launch_kernel(call, kernel, call->program->functions[number], (unsigned[]){grid[0], grid[1], grid[2]},
                       arguments);
}

static int launch_shaped(struct gpu *gpu, const long long *shape, void **arguments) {
  struct call *call = (struct call *)gpu;
  struct kernel kernel = *call->program->kernels;
  if (!shape[0] || !shape[1] || !shape[2]) return stopped(call);
  for (int axis = 0; axis < 3; axis++) kernel.block[axis] = shape[3 + axis];
  return launch_kernel(call, &kernel, *call->program->functions, (unsigned[]){shape[0], shape[1], shape[2]},
                       arguments);
}

// Each variable's start and size follow the program's one function.
static int set_variable(struct gpu *gpu, int variable, int buffer, long long bytes) {
  struct call *call = (struct call *)gpu;
  void **found = call->program->functions + 1 + 2 * variable;
  if (bytes > (long long)found[1]) return fail_on_buffer(call, buffer, "it is larger than its `__constant__` variable");
  return bytes ? DRIVE(call, "a copy to constant memory", copy, found[0], gpu->buffers[buffer], bytes, call->stream) : 0;
}

// Returns the number of the check that failed, DEVICE_FAILED or 0. The device must be current.
static int run(struct program *program, void **frame, const long long *sizes, int is_timed) {
  const int count = program->buffers, flag = count - program->can_fail;
  char *buffers[count + 1];
  struct call call = {
      .gpu = {buffers, allocate, release, copy_in, copy_out, launch, fill_view, copy_view, multiply_views,
              collect, submit, launch_shaped, set_variable, program->device->ordinal,
              (long long)frame[program->hosted + count]},
      .device = program->device,
      .program = program,
      .reserved = frame + program->hosted,
      .stream = frame[program->hosted + count],
      .blas = frame[program->hosted + count + 1],
      .is_timed = is_timed,
  };
  memset(buffers, 0, sizeof buffers);
  for (int n = 0; n < program->resident; n++) claim(&call, n, 0);
  if (program->can_fail) {
    claim(&call, flag, sizeof(int));
    DRIVE(&call, "clearing the fault flag", fill, buffers[flag], 0, sizeof(int), call.stream);
  }
  int fault = program->entry(frame, sizes, &call.gpu) & ~DEVICE_STOPPED;
  submit(&call.gpu);
  if (call.may_have_faulted) wait_for_device(&call);
  for (int n = program->resident; n < flag; n++)
    if (buffers[n]) fail_on_buffer(&call, n, "it leaks");
  pthread_mutex_lock(&program->lock);
  free(program->transfers.words);
  program->transfers = call.transfers;
  pthread_mutex_unlock(&program->lock);
  free(call.collected.words);
  return call.failed ? DEVICE_FAILED : fault ? fault : call.fault;
}

// Runs the statement with `call`'s device as the current one, unless that cannot be done.
#define ON_DEVICE(call, ...)                                                           \
  do {                                                                                 \
    size_t previous;                                                                   \
    if (DRIVE(&call, "choosing the device", enter, call.device->ordinal, &previous)) break; \
    __VA_ARGS__;                                                                       \
    call.device->driver->leave(previous);                                              \
  } while (0)

static int outcome(const struct call *call, int fault) { return call->failed ? DEVICE_FAILED : fault; }

int autotune_call(struct program *program, void **frame, const long long *sizes) {
  struct call call = {.device = program->device};
  int fault = 0;
  ON_DEVICE(call, fault = run(program, frame, sizes, 0));
  return outcome(&call, fault);
}

int autotune_load(const struct device *device, const char *path, void **module) {
  struct call call = {.device = device};
  ON_DEVICE(call, DRIVE(&call, "loading the kernels", load, path, module));
  return outcome(&call, 0);
}

int autotune_find(const struct device *device, void *module, const char *name, unsigned shared_bytes,
                  void **function) {
  struct call call = {.device = device};
  ON_DEVICE(call, DRIVE(&call, name, find, module, name, shared_bytes, function));
  return outcome(&call, 0);
}

int autotune_variable(const struct device *device, void *module, const char *name, void **start, size_t *bytes) {
  struct call call = {.device = device};
  ON_DEVICE(call, DRIVE(&call, name, variable, module, name, start, bytes));
  return outcome(&call, 0);
}

int autotune_use_blas(const struct device *device, const char *library) {
  struct call call = {.device = device};
  DRIVE(&call, "a matrix product", use_blas, library);
  return outcome(&call, 0);
}

// `counts` are a program's `hosted`, `buffers`, `resident` and `can_fail`. The caller keeps the arrays alive.
struct program *autotune_new_program(const struct device *device, void *entry, const struct kernel *kernels,
                                     void **functions, const char **names, const int *counts) {
  struct program *program = malloc(sizeof *program);
  if (program)
    *program = (struct program){device, entry, kernels, functions, counts[0], counts[1], counts[2], counts[3],
                                names, PTHREAD_MUTEX_INITIALIZER};
  return program;
}

void autotune_drop_program(struct program *program) {
  struct call call = {.device = program->device};
  if (program->graphs) ON_DEVICE(call, drop_graphs(program));
  free(program->transfers.words);
  free(program);
}

// Writes the buffer, direction and size of each copy in the latest call. Returns the words needed.
size_t autotune_transfers(struct program *program, uint64_t *words, size_t room) {
  pthread_mutex_lock(&program->lock);
  size_t length = program->transfers.length;
  if (length && length <= room) memcpy(words, program->transfers.words, length * sizeof *words);
  pthread_mutex_unlock(&program->lock);
  return length;
}

// What follows works on arrays, outside any program.

int autotune_wait(const struct device *device, void *stream) {
  struct call call = {.device = device, .stream = stream};
  ON_DEVICE(call, wait_for_device(&call));
  return outcome(&call, 0);
}

int autotune_upload(const struct device *device, void *stream, void *to, const void *from, size_t bytes) {
  struct call call = {.device = device, .stream = stream};
  ON_DEVICE(call, DRIVE(&call, "a copy to the device", copy_in, to, from, bytes, stream), wait_for_device(&call));
  return outcome(&call, 0);
}

int autotune_download(const struct device *device, void *stream, void *to, const void *from, size_t bytes) {
  struct call call = {.device = device, .stream = stream};
  ON_DEVICE(call, DRIVE(&call, "a copy from the device", copy_out, to, from, bytes, 0, stream),
            wait_for_device(&call));
  return outcome(&call, 0);
}

int autotune_copy(const struct device *device, void *stream, int itemsize, int rank, const long long *shape,
                  char *to, const long long *to_strides, char *from, const long long *from_strides) {
  struct call call = {.device = device, .stream = stream};
  ON_DEVICE(call, copy_view(&call.gpu, itemsize, rank, (struct view){to, shape, to_strides},
                            (struct view){from, shape, from_strides}, 0));
  return outcome(&call, 0);
}

// `function` is a kernel of compare.cu.
int autotune_compare(const struct device *device, void *stream, void *function, void *found, void *expected,
                     void *tolerance, long long count, int *differs) {
  static const unsigned bytes[] = {sizeof found, sizeof expected, sizeof tolerance, sizeof count, sizeof differs};
  static const struct kernel kernel = {"compare", {THREADS, 1, 1}, 0, 5, bytes};
  struct call call = {.device = device, .stream = stream};
  void *arguments[] = {&found, &expected, &tolerance, &count, &differs};
  if (count) ON_DEVICE(call, launch_over(&call, &kernel, function, count, arguments));
  return outcome(&call, 0);
}

// Mirrored in timing.py.
struct timing {
  void *stream, *flush;
  size_t flush_bytes;
  // How many times the device first writes the flush buffer. That evicts its caches, and gives the
  // host time to queue the work. With 0, it writes once, and the host waits before starting the
  // work.
  int head_start;
  // Outputs: whether the flushes ended before the work was queued, and the time between the events.
  int ran_dry;
  float milliseconds;
};

static int between_events(struct call *call, struct timing *timing, int (*work)(void *), void *context) {
  void *start = 0, *end = 0;
  int fault = 0;
  DRIVE(call, "making an event", new_event, &start);
  DRIVE(call, "making an event", new_event, &end);
  for (int n = 0; n < timing->head_start || !n; n++)
    DRIVE(call, "flushing the cache", fill, timing->flush, 0, timing->flush_bytes, call->stream);
  if (!timing->head_start) wait_for_device(call);
  if (!DRIVE(call, "recording an event", record, start, call->stream)) fault = work(context);
  call->failed |= fault == DEVICE_FAILED;
  DRIVE(call, "recording an event", record, end, call->stream);
  DRIVE(call, "looking at an event", has_passed, start, &timing->ran_dry);
  wait_for_device(call);
  DRIVE(call, "reading the time", elapsed, start, end, &timing->milliseconds);
  if (start) call->device->driver->drop_event(start);
  if (end) call->device->driver->drop_event(end);
  return fault;
}

int autotune_time(const struct device *device, struct timing *timing, int (*work)(void *), void *context) {
  struct call call = {.device = device, .stream = timing->stream};
  int fault = 0;
  ON_DEVICE(call, fault = between_events(&call, timing, work, context));
  return outcome(&call, fault);
}

// Work for `autotune_time`: a run on each of the frames. Mirrored in timing.py.
struct repeats { struct program *program; void ***frames; const long long *sizes; int count, fetches; };

int autotune_repeat(struct repeats *repeats) {
  int fault = 0;
  for (int n = 0; n < repeats->count && !fault; n++)
    fault = run(repeats->program, repeats->frames[n], repeats->sizes, !repeats->fetches);
  return fault;
}
