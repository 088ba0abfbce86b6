// A driver that does nothing, so that a call's time is the host's own.
#include "driver.h"

static int nothing() { return 0; }

static int not_capturing(void *stream, int *answer) { return *answer = 0; }

static int some_draft(void **draft) { return *draft = draft, 0; }

static int some_graph(void *draft, void **graph) { return *graph = draft, 0; }

// The emulator has no pool, and asks its driver for each array. These stand in for those calls.
size_t idle_allocate(size_t bytes, int device) {
  static size_t count;
  return (++count % 65536 + 1) << 20;
}

void idle_free(size_t address) {}

// The table of a working driver, with all that a call uses switched off but for choosing the device.
const struct driver *idle_copy_of(const struct driver *working) {
  static struct driver idle;
  void *none = nothing;
  idle = *working;
  idle.launch = none, idle.claim = 0, idle.wait = none;
  idle.copy_in = none, idle.copy_out = none, idle.copy = none, idle.fill = none, idle.multiply = none;
  idle.is_capturing = not_capturing, idle.new_draft = some_draft, idle.add_launch = none;
  idle.finish_draft = some_graph, idle.replay = none, idle.drop_graph = none;
  return &idle;
}
