// Launching GPU kernels, directly or as part of a graph.
//
// Between `collect` and `submit`, launches are only recorded, with their grids and arguments. A
// list that matches an earlier one byte for byte is submitted as one graph. A graph is therefore
// never stale, and no graph is built for a list that occurs only once.
#include "runtime.h"

enum { MOST_GRAPHS = 128, MOST_LAUNCHES = 512 };

struct graph { struct list launches; uint64_t hash, last_used; void *ready; };

// In a recorded list, each launch is followed by its arguments, each padded to whole words.
struct launch { const struct kernel *kernel; void *function; unsigned grid[4]; };

static size_t words_for(size_t bytes) { return (bytes + sizeof(uint64_t) - 1) / sizeof(uint64_t); }

static void write_down(struct call *call, const void *value, size_t bytes) {
  uint64_t *words = extend(call, &call->collected, words_for(bytes));
  if (!words) return;
  words[words_for(bytes) - 1] = 0;
  memcpy(words, value, bytes);
}

int launch_kernel(struct call *call, const struct kernel *kernel, void *function, const unsigned *grid,
                  void **arguments) {
  if (!call->is_collecting)
    return DRIVE(call, kernel->name, launch, function, grid, kernel->block, arguments, call->stream);
  write_down(call, &(struct launch){kernel, function, {grid[0], grid[1], grid[2]}}, sizeof(struct launch));
  for (int n = 0; n < kernel->count; n++) write_down(call, arguments[n], kernel->bytes[n]);
  return ++call->collected_count < MOST_LAUNCHES ? stopped(call) : send_collected(call);
}

// Adds the recorded launches to the graph `draft`, or launches them on the stream if it is null.
static void launch_each(struct call *call, void *draft) {
  void *last = 0;
  for (uint64_t *next = call->collected.words, *end = next + call->collected.length; next < end;) {
    struct launch one;
    memcpy(&one, next, sizeof one);
    next += words_for(sizeof one);
    const struct kernel *kernel = one.kernel;
    void *arguments[kernel->count + 1];
    for (int n = 0; n < kernel->count; n++) arguments[n] = next, next += words_for(kernel->bytes[n]);
    if (draft) DRIVE(call, kernel->name, add_launch, draft, &last, one.function, one.grid, kernel->block, arguments);
    else DRIVE(call, kernel->name, launch, one.function, one.grid, kernel->block, arguments, call->stream);
  }
}

static void make_ready(struct call *call, struct graph *graph) {
  void *draft = 0, *ready = 0;
  DRIVE(call, "making a graph", new_draft, &draft);
  if (call->failed) return;
  launch_each(call, draft);
  checked(call, "making a graph", call->device->driver->finish_draft(draft, call->failed ? 0 : &ready));
  if (!call->failed) graph->ready = ready;
}

static void forget(struct program *program, struct graph *graph) {
  if (graph->ready) program->device->driver->drop_graph(graph->ready);
  free(graph->launches.words);
  *graph = (struct graph){0};
}

// Finds the cached graph for the recorded launches. On a miss, it caches the list and returns null.
static struct graph *recall(struct call *call) {
  struct program *program = call->program;
  const struct list *list = &call->collected;
  const size_t bytes = list->length * sizeof *list->words;
  if (!program->graphs && !(program->graphs = calloc(MOST_GRAPHS, sizeof *program->graphs))) return 0;
  uint64_t hash = 0;
  for (size_t n = 0; n < list->length; n++) hash = (hash + list->words[n]) * 0x9e3779b97f4a7c15;
  struct graph *oldest = program->graphs;
  for (struct graph *graph = oldest; graph < program->graphs + MOST_GRAPHS; graph++) {
    if (graph->hash == hash && graph->launches.length == list->length &&
        !memcmp(graph->launches.words, list->words, bytes)) {
      graph->last_used = ++program->submissions;
      return graph;
    }
    if (graph->last_used < oldest->last_used) oldest = graph;
  }
  forget(program, oldest);
  uint64_t *words = malloc(bytes);
  if (words) *oldest = (struct graph){{memcpy(words, list->words, bytes), list->length}, hash, ++program->submissions};
  return 0;
}

// Submits the recorded launches. Any other stream operation must call this first, to stay in order.
int send_collected(struct call *call) {
  if (!call->collected_count) return stopped(call);
  // A caller who captures the stream is making a graph of their own, which cannot launch another.
  int is_captured = 0;
  DRIVE(call, "looking at the stream", is_capturing, call->stream, &is_captured);
  if (!call->failed) {
    pthread_mutex_lock(&call->program->lock);
    struct graph *graph = is_captured ? 0 : recall(call);
    if (graph && !graph->ready) make_ready(call, graph);
    if (graph) DRIVE(call, "launching a graph", replay, graph->ready, call->stream);
    pthread_mutex_unlock(&call->program->lock);
    if (!graph) launch_each(call, 0);
  }
  call->collected.length = call->collected_count = 0;
  return stopped(call);
}

int collect(struct gpu *gpu) {
  ((struct call *)gpu)->is_collecting = 1;
  return stopped((struct call *)gpu);
}

int submit(struct gpu *gpu) {
  ((struct call *)gpu)->is_collecting = 0;
  return send_collected((struct call *)gpu);
}

void drop_graphs(struct program *program) {
  for (int n = 0; n < MOST_GRAPHS; n++) forget(program, &program->graphs[n]);
  free(program->graphs);
}
