"""Jumps, moving pointers and local structs in C, beside what gcc makes of them."""

import re

import numpy as np
import pytest

import autotune
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.nodes import While
from autotune.ir.tree import find_all
from autotune.kernels.api import prepare
from autotune.transformations import Multithreading, Normalization, Schedule
from tests.frontends.test_c import (
    HEADERS,
    SIGNATURE,
    arguments,
    assert_alike,
    by_the_compiler,
    saved,
)
from tests.frontends.test_drop_in import both
from tests.support import random, text_of

HELPERS = """
#include <omp.h>
typedef struct { double x, y, z; } vec3;
struct body { vec3 at; float w[2]; char tag; };
typedef struct node { int n; double *v; struct node *inner; void (*hook)(void); } node;
static const vec3 UP = {.z = 1};
static vec3 add(vec3 a, vec3 b) { a.x += b.x; return (vec3){a.x, a.y + b.y, a.z + b.z}; }
static void cross(vec3 *o, const vec3 *a, const vec3 *b) { o->x = a->y * b->z; o->y = a->x * b->x; }
static const double TAPS[] = {1, 2}, *tap = TAPS;
static int take(int32_t *k) { return k[0]--; }
static int length(const node *s) { return s->n; }
static void swap(double *a, double *b) { double t = *a; *a = *b; *b = t; }
static double next(double **p) { return *(*p)++; }
static double *find(double *p, double *end) { for (; p < end; p++) if (*p > 0.3) return p; return NULL; }
static double total(const double *p, int n) { double t = 0; while (n-- > 0) t += *p++; return t; }
"""
# Each is one function, with several cases, since compiling takes most of the time.
BODIES = {
    "switch": """
      for (int i = 0; i < 35; i++) {
        switch (k[i] % 6) {
          case 0: x[i] += 1;
          case 1: case -1: x[i] *= 2; if (k[i] > 20) break; x[i] -= 5;
          default: x[i] += 7; break;
          case 2: { int j; for (j = 0; j < 9; j++) if (j * j > k[i]) break; x[i] = j; continue; }
          case 3: switch (i & 1) { case 1: x[i] = -1; break; } k[i] = 0;
          case 'a' - 93: k[i] += 1000;
        }
        k[i]++;
      }
      switch (n) { case 5: A[0][0] = 1; case 6: A[0][1] = 2; break; case 7: return 9; }
      switch ((char)m) { case 1: return 1; default: return 2; }""",
    "goto": """
      int i, j, c = 0; double *t = NULL;
      for (i = 0; i < n; i++) {
        for (j = 0; j < m; j++) { if (A[i][j] > 1.3) goto next_row; if (c++ > 11) goto found; }
        x[i] = 0;
      next_row: x[i] += j;
      }
      c = -1;
      found: x[9] = 10 * i + j;
      if (k[0] > 99) goto out;
      t = malloc(n * sizeof *t);
      if (!t) goto fail;
      for (i = 0; i < n; i++) t[i] = i;
      while (1) switch (k[++c] & 3) { case 0: goto done; default: t[1] += 1; }
      fail: c = -2;
      done: x[10] = t[1];
      out: if (t) free(t);
      return c;""",
    "even steps": """
      double *p = x, *end = x + 35; int32_t *q = k + 34; int c = n;
      while (p < end) *p++ += *q--;
      for (p = x; p != end; p += m) *p *= 2;
      for (int i = 0; i < n; i++, ++q) q[1] = i;
      for (p = end - 1; p >= x + 3; p -= 4) *p = p - x;
      do *++q = c; while (--c);
      size_t u = m; while (u--) *p++ -= u;
      for (double (*row)[m] = A; row <= A + 2; row++) (*row)[1] = total(*row, m);
      for (int i = 0; i < n - 9; i++) p++;
      double *all = &A[0][0];
      for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) *all++ += j;
      while (all > &A[1][2]) *--all *= ((double *)A)[m + 1];
      for (double *r = x; r < end; r++) { if (*r < 1) continue; *r = 1; }
      u = m; do *p++ += 1; while (--u); u--;
      return (p - x) + 100 * (q - k) + c + (u > 9);""",
    "uneven steps": """
      double *out = x, *best = NULL, *p = x, *last;
      for (int i = 0; i < n; i++) for (int j = 0; j <= i; j++) *p++ += A[i][j];
      for (p = x; p < x + 35; p++) { if (*p < 0) continue; *out++ = *p; if (!best || *p > *best) best = p; }
      int32_t *q = k; while (*q < 30) q++;
      for (int i = 0; i < n; i++) { last = A[i]; double *r = x + (k[i] & 7); for (int j = 0; j < m; j++) last[j] += *r++; }
      p = k[0] > 0 ? x + 1 : x + 2; last[0] = next(&p); last[1] = next(&p);
      swap(x, &x[4]); p = find(x, x + 35);
      return (out - x) + 100 * (best - x) + 1e4 * (q - k) + (p ? 1e6 * (p - x) : -1);""",
    "structs": """
      vec3 sum = {0}, a = {1, 2, 3}, *alias = &a;
      struct body b[4] = {[1] = {{1, 2}, {3, 4}}, {.tag = 9}}, *heap = calloc(n, sizeof *heap), one;
      for (int i = 0; i < n; i++) { sum = add(sum, i % 2 ? UP : (vec3){x[i], A[i][0]}); heap[i].at = sum; }
      cross(&a, &a, alias); a = (vec3){a.y, a.x, add(a, a).z};
      one = b[1]; one.w[0]++; b[0] = one; cross(&b[3].at, &one.at, &heap[2].at);
      for (struct body *p = b; p < b + 4; p++) x[p - b] = p->at.x + p->at.y * p->w[0] + p->tag;
      node inner = {m, x}, outer = {.inner = &inner};
      for (int i = 0; i < length(outer.inner); i++) inner.v[i + 7] += a.x;
      for (int i = 0; i < inner.n; i++) outer.inner->n--;
      k[0] = 9; for (int i = 0; i < take(k); i++) x[20]++;
      swap(&sum.x, &a.z); memcpy(b, heap, 2 * sizeof *b); memset(&one, 0, sizeof one);
      return sum.x + a.z + b[1].at.z + one.w[1] + inner.n + 100 * sizeof(struct body);""",
    "swapped structs": """
      node *one = malloc(sizeof *one), other = {m - 1, x + 17};
      one->n = m; one->v = x;
      node *a = one, *b = &other;
      for (int t = 0; t < n; t++) {
        for (int i = 1; i < length(a); i++) b->v[i] = a->v[i - 1] / 2 + t;
        node *old = a; a = b; b = old;
      }
      vec3 low = {1}, high = {2};
      return a->v[1] + a->n + (k[0] > 0 ? &low : &high)->x;""",
    "rows": """
      double **t = malloc(n * sizeof *t), **in = malloc(n * sizeof(double *)), *ends[] = {x + 34, x};
      float ***cube = malloc(2 * sizeof *cube);
      for (int i = 0; i < n; i++) { t[i] = calloc(m, sizeof **t); in[i] = x + i * m; }
      for (int i = 0; i < 2; i++) { cube[i] = malloc(n * sizeof(float *)); for (int j = 0; j < n; j++) cube[i][j] = calloc(3, 4); }
      for (int i = 0; i < n; i++) for (int j = 1; j < m; j++) t[i][j] = cube[1][i][j % 3] += in[i][j];
      for (int i = 0; i < n; i++) { double *row = t[i]; t[i] = t[k[i] & 3]; t[k[i] & 3] = row; }
      for (int i = 0; i < n; i++) { memcpy(A[i], t[i], m * sizeof(double)); free(t[i]); }
      return *ends[0] + ends[1][1];""",
    "openmp": """
      #pragma omp parallel for
      for (int i = 1; i < 35; i++) x[i] += x[i - 1];
      double t = 0;
      _Pragma("omp parallel for reduction(+:t)") for (int i = 0; i < 35; i++) t += x[i];
      #pragma omp parallel
      for (int i = omp_get_thread_num(); i < n; i += omp_get_num_threads()) k[i] = i;
      return t;""",
}


def file_of(tmp_path, body):
    return saved(tmp_path, f"{HEADERS}{HELPERS}{SIGNATURE} {{\n{body}\nreturn 0; }}")


@pytest.mark.parametrize("name", BODIES)
def test_it_means_what_it_means_in_c(name, tmp_path):
    path = file_of(tmp_path, BODIES[name])
    kernel = autotune.load_c(path, "f", target="cpu")
    theirs = by_the_compiler(path, kernel, "-lgomp")
    *sizes, A, x, k, s = arguments()
    for data in ((A, x, k), (A / 2, -x, k[::-1].copy()), (A * 2, x, k + 150)):
        if name != "uneven steps" or data[2] is k:
            assert_alike(kernel, theirs, (*sizes, *data, s))


def test_a_pragma_proves_nothing(tmp_path):
    kernel = autotune.load_c(file_of(tmp_path, BODIES["openmp"]), "f")
    with pytest.raises(IllegalScheduleError):
        autotune.build(kernel, arguments(), schedule=Schedule((Multithreading("i"),)))


def test_even_steps_leave_no_while_loop(tmp_path):
    kernel = autotune.load_c(file_of(tmp_path, BODIES["even steps"]), "f")
    assert not find_all(prepare(kernel, arguments())[1].program.body, While)


WALKING = """void f(int n, int m, const double *a, const double *v, double *y) {
  for (int i = 0; i < n; i++, y++) {
    const double *p = v;
    for (int left = m; left--;) if (*p > 1) *y += *a++ * *p++; else *y -= *a++ / *p++;
  }
}"""


def test_walking_pointers_become_subscripts(tmp_path, gpu):
    path, args = saved(tmp_path, WALKING), (9, 7, random(63), random(7), random(9))
    kernel = autotune.load_c(path)
    assert "y[i] + a[i, left] * v[left]" in text_of(kernel, args)
    built = autotune.build(kernel, args, **gpu.options)
    assert_alike(built, by_the_compiler(path, kernel), args)


def test_walking_pointers_in_a_drop_in_file(tmp_path):
    steps = Normalization(), Multithreading("i", 0)
    ours, theirs, text = both(tmp_path, WALKING, {"n": 9, "m": 7}, *steps)
    assert "omp parallel" in text
    for n, m in ((9, 7), (4, 11), (3, 0)):
        assert_alike(ours, theirs, (n, m, random(63), random(11), random(9)))


def test_no_drop_in_file_shares_work_with_its_callers_threads(tmp_path):
    source = "void f(int n, double *x) {\n#pragma omp for\nfor (int i = 0; i < n; i++) x[i]++; }"
    with pytest.raises(autotune.AutotuneError, match="depends on the OpenMP threads"):
        both(tmp_path, source, {"n": 3})


def test_null_is_none(tmp_path):
    source = "void f(int n, const double *b, double *y) { for (int i = 0; i < n; i++) y[i] += b ? b[i] : 1; }"
    ours, theirs, _ = both(tmp_path, source, {"n": 3})
    kernel = autotune.load_c(tmp_path / "code.c", target="cpu")
    assert_alike(kernel, theirs, (3, None, random(3)))
    assert_alike(ours, theirs, (3, None, random(3)))
    with pytest.raises(autotune.AutotuneError, match=r"code\.c:8: .*the pointer is NULL"):
        kernel(3, np.ones(3), None)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for (int c = 36; c--;) *x++ = 0;", "index out of range"),
        ("double *p = A[0]; for (int c = 36; c--;) *p++ = 0;", "index out of range"),
        ("double *p = x + 3; while (p >= x) *--p = 0;", "index out of range"),
        ("again: if (n--) goto again;", "only jump forward"),
        ("goto in; if (n) { in: ; }", "not into a block"),
        ("switch (n) { case 0: do { case 1: ; } while (--m); }", "inside another statement"),
        ("double *p = k[0] ? x : A[0]; *p = 1;", "points at different arrays"),
        (
            "double *p = 0; for (int i = 0; i < n; i++) if (k[i]) p = malloc(8); *p = 1;",
            "different arrays",
        ),
        ("double *r[2] = {x, A[0]}; *r[0] = 1;", "must point into one array"),
        ("double **r = malloc(8); for (int i = 0; i < n; i++) r[0] = malloc(8);", "a second time"),
        ("x[0] = *tap++;", "can only start as NULL"),
        ("return x < A[0];", "same array"),
        ("vec3 v; double *p = &v.x; return p[1];", "only ever point at that one"),
        ("vec3 a, b, *p = &a; if (k[0]) p = &b; a.x = 1;", "back and forth"),
        ("vec3 a, b, *p = &a; while (n--) { b.x++; x[n] = p->x; p = &b; }", "back and forth"),
        ("node all[2]; all[0].v = x;", "pointer in an array of structs"),
        ("node s; s.hook = 0;", "`hook` is of a kind"),
        (
            "node s; int *p = k; for (int i = 0; i < k[0]; i++) *p = 0;",
            "bounds read `k`",
        ),
        ("struct __attribute__((packed)) { char a; int b; } s; return sizeof s;", "packed"),
        ("x[omp_get_thread_num()] = 1;", "certain number of threads"),
    ],
)
def test_refusals(body, message, tmp_path):
    line = (HEADERS + HELPERS).count("\n") + 2
    with pytest.raises(autotune.AutotuneError, match=f"code.c:{line}: `.*{message}"):
        autotune.load_c(file_of(tmp_path, body), "f", target="cpu")(*arguments())


def test_one_refusal_lists_all_that_is_unsupported(tmp_path):
    source = """static int deep(int n) { return deep(n - 1); }
    void f(long double w, int n, double *x) {
      union { int a; } u;
      u.a = w;
      for (int i = 0; i < rand(); i++) {
        x[i] = -sqrt(drand48() + omp_get_wtime());
        x[i] = deep(i);
      }
    }"""
    with pytest.raises(autotune.AutotuneError) as refused:
        autotune.load_c(saved(tmp_path, source))
    assert re.findall(r"code\.c:(\d): `.*?`: (?:the type )?`?(\w+)", str(refused.value)) == [
        ("2", "long"),
        ("3", "unions"),
        ("5", "rand"),
        ("6", "drand48"),
        ("6", "omp_get_wtime"),
        ("1", "recursion"),
    ]
