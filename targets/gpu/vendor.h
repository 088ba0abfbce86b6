// Shared by cuda.c and hip.c. Both look up their vendor's functions at run time, and so build
// without the vendor's headers. The tests do include the headers, and a signature or a constant
// that differs from the vendor's then fails to compile.
#pragma once
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

#define SAME_TYPE(ours, theirs) \
  _Static_assert(__builtin_types_compatible_p(ours, theirs), #theirs " has another signature")
#define SAME_VALUE(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), #theirs " has another value")

#define SAME_PLACE(ours, our_member, theirs, their_member) \
  SAME_VALUE(offsetof(ours, our_member), offsetof(theirs, their_member))

// Driver statuses are positive. BLAS statuses are negated to tell them apart.
enum { NO_BLAS = -1000 };

#define GEMM_PARAMETERS(handle, T)                                                                 \
  (handle, unsigned, unsigned, int, int, int, const T *, const T *, int, long long, const T *, int, \
   long long, const T *, T *, int, long long, int)

// `plain` is the vendor's code for an operand that is not transposed, and `plain + 1` for one that is.
#define CALL_GEMM(function, T, handle, g, plain)                                                    \
  function(handle, plain + g->a.transposed, plain + g->b.transposed, g->m, g->n, g->k, &(T){g->scale}, \
           g->a.start, g->a.leading, g->a.step, g->b.start, g->b.leading, g->b.step, &(T){1},        \
           g->c.start, g->c.leading, g->c.step, g->batch)

// What `find` gives. Like its module, it is never freed.
struct found { void *function; unsigned shared_bytes; };

static int remember(void *function, unsigned shared_bytes, void **handle) {
  enum { OUT_OF_MEMORY = 2 };  // for both vendors
  if (!(*handle = malloc(sizeof(struct found)))) return OUT_OF_MEMORY;
  return *(struct found *)*handle = (struct found){function, shared_bytes}, 0;
}

// Both files give their functions these names.
#define VENDOR_TABLE { \
  .explain = explain, .enter = enter, .leave = leave, \
  .load = load, .find = find, .variable = variable, .launch = launch, \
  .copy_in = copy_in, .copy_out = copy_out, .copy = copy, .fill = fill, \
  .use_blas = use_blas, .multiply = multiply, \
  .wait = wait_for, .is_capturing = is_capturing, \
  .new_event = new_event, .drop_event = drop_event, .record = record, \
  .has_passed = has_passed, .elapsed = elapsed, \
  .new_draft = new_draft, .add_launch = add_launch, .finish_draft = finish_draft, \
  .replay = replay, .drop_graph = drop_graph, \
}

static const char *explain_blas(int status) {
  static _Thread_local char text[48];
  if (status == NO_BLAS) return "CuPy's BLAS library cannot be loaded";
  snprintf(text, sizeof text, "BLAS failed with status %d", -status);
  return text;
}
