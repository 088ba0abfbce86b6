"""Structs, pointers to rows and globals, as Python gives them to a C function."""

import copy
import ctypes
import pickle
import subprocess
from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import autotune
from autotune.kernels.api import prepare
from autotune.kernels.c_inputs import made_arguments
from autotune.kernels.drop_in import drop_in, header
from autotune.kernels.loading import load_kernel
from autotune.transformations import Multithreading, Schedule
from tests.frontends.test_c import HEADERS, saved
from tests.support import assert_same, fetched, random, text_of

SOURCE = """
typedef struct { int rows, columns; } Shape;
typedef struct Grid { Shape shape; double *now, *next, sum; int steps; const char *name; } Grid;
typedef struct { float by, taps[2]; } Weights;
static int cells(const Grid *g) { return g->shape.rows * g->shape.columns; }
void relax(Grid *g, Weights w) {
  if (!g || !cells(g)) return;
  const int m = g->shape.columns;
  w.taps[1] *= w.by;
  for (int i = 0; i < g->shape.rows; i++)
    for (int j = 0; j < m; j++) g->next[i * m + j] = w.taps[j % 2] * g->now[i * m + j];
  for (int i = 0; i < cells(g); i++) g->sum += g->next[i];
  double *old = g->now; g->now = g->next; g->next = old;
  g->steps++;
}
double relax_twice(int rows, int columns, double *now, double *next) {
  Grid g = {{rows, columns}, now, next, 1};
  for (int t = 0; t < 2; t++) relax(&g, (Weights){2, {3, 4}});
  return g.sum;
}

typedef struct { double x, y; } vec2;
typedef struct { char kind; vec2 at; float history[3]; int hits; } Particle;
typedef struct { int count; Particle *all; } Swarm;
static vec2 towards(vec2 a, vec2 b) { return (vec2){b.x - a.x, b.y - a.y}; }
vec2 pull(Swarm s, const Particle *centre) {
  for (int i = 0; i < s.count; i++) {
    Particle *p = &s.all[i];
    p->at = towards(p->at, centre->at);
    p->history[p->kind % 3] = p->at.x;
  }
  Particle first = s.all[0]; s.all[0] = s.all[1]; s.all[1] = first;
  return first.at;
}
struct link { int value; struct link *next; };
int last(struct link *p) { while (p->next) p = p->next; return p->value; }
void add_to(vec2 *sum, const vec2 *term) { sum->x += term->x; sum->y += term->x; }

static double dot(int m, const double *a, const double *b) { double t = 0; while (m--) t += *a++ * *b++; return t; }
void rows(int n, int m, double **a, float ***cube, double *const y[]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) y[i][j] = dot(m, a[i], *(a + j)) + cube[1][i][j + 1];
}
void reverse(int n, double **a) { for (double **b = a + n - 1; a < b; a++, b--) { double *t = *a; *a = *b; *b = t; t[0]++; } }

int n = 4, calls, i, j;
static double table[2][4] = {{1.0 / 4, -2}}, *extra;
struct { float scale; long seen[2]; } options = {0.1f};
static double noise(void) { static unsigned seed = 7; seed = seed * 1103515245u + 12345u; return seed >> 20; }
void reset(int size) { n = size; memset(table, 0, sizeof table); }
void fill(void) { for (i = 0; i < 2; i++) for (j = 0; j < n - i; j++) table[i][j] = j; }
static double bump(int n) { return calls += n; }
double step(double by) {
  for (i = 0; i < n; i++) table[1][i] += by * table[0][i] + options.scale;
  if (extra) return extra[0];
  options.seen[calls & 1]++;
  return bump(3) + noise() + table[1][1];
}
"""
VEC2 = np.dtype([("x", "f8"), ("y", "f8")], True)
PARTICLE = np.dtype([("kind", "i1"), ("at", VEC2), ("history", "f4", 3), ("hits", "i4")], True)
Shape = namedtuple("Shape", "rows columns")
WEIGHTS = {"by": 2, "taps": (3, 4)}


@dataclass
class Grid:
    shape: Shape
    now: np.ndarray
    next: np.ndarray
    sum: float = 1
    steps: int = 0


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("c"), HEADERS + SOURCE)


@pytest.fixture(scope="module")
def by_gcc(path):
    subprocess.run(["gcc", "-O1", "-shared", "-fPIC", path, "-o", f"{path}.so"], check=True)
    library = ctypes.CDLL(f"{path}.so")
    library.relax_twice.restype = library.step.restype = ctypes.c_double
    return library


def address(array):
    return ctypes.c_void_p(array.ctypes.data)


def struct(*types):
    fields = [(f"m{n}", kind) for n, kind in enumerate(types)]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})


def relaxed_twice(by_gcc):
    now, other = random(5, 6), np.zeros((5, 6))
    return by_gcc.relax_twice(5, 6, address(now), address(other)), now, other, 2


def test_members_are_read_and_set(path, by_gcc):
    relax = autotune.load_c(path, "relax", target="cpu")
    grid = Grid(Shape(5, 6), random(5, 6), np.zeros((5, 6)))
    as_dict, weights = copy.deepcopy(vars(grid)), SimpleNamespace(by=2, taps=np.float32([3, 4]))
    assert "g.now[i, j]" in text_of(relax, (grid, WEIGHTS))
    for _ in range(2):
        relax(grid, WEIGHTS)
        relax(w=weights, g=as_dict)
    for found in (grid, SimpleNamespace(**as_dict)):
        assert_same((found.sum, found.now, found.next, found.steps), relaxed_twice(by_gcc))


def test_members_on_a_device(path, by_gcc, gpu):
    grid = Grid(Shape(5, 6), *gpu.arrays((random(5, 6), np.zeros((5, 6)))))
    relax = autotune.build(autotune.load_c(path, "relax"), (grid, WEIGHTS), **gpu.options)
    for _ in range(2):
        relax(grid, WEIGHTS)
    assert_same(fetched((grid.sum, grid.now, grid.next, grid.steps)), relaxed_twice(by_gcc))


def particles():
    made = np.zeros(9, PARTICLE)
    made["kind"], made["hits"] = range(9), range(9, 18)
    made["at"]["x"], made["at"]["y"] = random(2, 9)
    return made


def test_arrays_of_structs_are_record_arrays(path, by_gcc):
    found, expected = particles(), particles()
    by_gcc.pull.restype = struct(ctypes.c_double, ctypes.c_double)
    swarm = struct(ctypes.c_int, ctypes.c_void_p)(8, address(expected))
    first = by_gcc.pull(swarm, address(expected[8:]))
    pull = autotune.load_c(path, "pull", target="cpu")
    assert pull({"count": 8, "all": found[:8].view(np.recarray)}, found[8]) == (first.m0, first.m1)
    assert found.tobytes() == expected.tobytes()
    with pytest.raises(
        autotune.AutotuneError, match=r"`centre\.at\.x` and `s\.all\.at\.x` overlap"
    ):
        pull({"count": 8, "all": found}, found[3])
    with pytest.raises(IndexError):
        pull({"count": 10, "all": found}, particles()[0])


def test_one_struct_under_two_names(path):
    add_to, pair = autotune.load_c(path, "add_to", target="cpu"), np.ones(2, VEC2)
    add_to(pair, pair[1])
    assert pair.tolist() == [(2, 2), (1, 1)]
    for both in ([{"x": 1, "y": 2}] * 2, (pair, pair[0])):
        with pytest.raises(autotune.AutotuneError, match=r"`sum\.x` and `term\.x` overlap"):
            add_to(*both)


def test_linked_structs_are_refused(path):
    with pytest.raises(autotune.AutotuneError, match="linked structs"):
        autotune.load_c(path, "last")


def test_pointers_to_rows(path, by_gcc):
    def pointers(array):
        inner = [address(r) if r.ndim == 1 else pointers(r) for r in array]
        kept.append((ctypes.c_void_p * len(inner))(*inner))
        return ctypes.cast(kept[-1], ctypes.c_void_p)

    kernel, kept = autotune.load_c(path, "rows"), []
    args = made_arguments(kernel.definition, {"n": 3, "m": 5})
    assert [array.shape for array in args[2:]] == [(3, 5), (2, 3, 4), (3, 3)]
    schedule = Schedule((Multithreading("i", 0),))
    built, expected = autotune.build(kernel, args, target="cpu", schedule=schedule), np.ones((3, 3))
    built(*args)
    by_gcc.rows(3, 5, *map(pointers, (*args[2:4], expected)))
    assert_same(args[4], expected)
    with pytest.raises(IndexError):
        built(3, 6, *args[2:])
    with pytest.raises(autotune.AutotuneError, match="must have 2 dimensions, not 1"):
        built(3, 5, random(15), *args[3:])


def test_swapped_rows_end_up_in_their_new_order(path):
    array = np.arange(6.0).reshape(3, 2)
    autotune.load_c(path, "reverse", target="cpu")(3, array)
    assert array.tolist() == [[4, 5], [2, 3], [1, 1]]


def test_globals_last_from_call_to_call(path, by_gcc):
    step = autotune.load_c(path, "step", target="cpu")
    reset = autotune.load_c(path, "reset", target="cpu", globals=step.globals)
    for turn in range(4):
        if turn == 2:
            assert reset(2) is None
            by_gcc.reset(2)
        assert_same(step(1.5), by_gcc.step(ctypes.c_double(1.5)))
    for name in ("n", "calls", "i"):
        assert step.globals[name] == ctypes.c_int.in_dll(by_gcc, name).value
    assert step.globals["options"]["seen"].tolist() == [2, 2]
    step.globals["extra"] = np.array([8.0])
    assert step(0) == pickle.loads(pickle.dumps(step))(0) == 8


def test_global_counters_do_not_keep_a_loop_sequential(path):
    fill = autotune.load_c(path, "fill")
    autotune.build(fill, (), target="cpu", schedule=Schedule((Multithreading("i#3", 0),)))()
    assert (fill.globals["i"], fill.globals["j"], fill.globals["table"].sum()) == (2, 3, 9)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        (None, "`g` must be a struct"),
        ({}, "`g` needs a member `next`, which this dict lacks"),
        (Grid(Shape(1.5, 1), random(1), random(1)), r"`g\.shape\.rows` must be a number that fits"),
        (Grid(Shape(1, 1), [1.0], random(1)), r"`g\.now` of `relax` must be an array of float64"),
        (
            namedtuple("Fixed", "next")(random(1)),
            r"sets `g\.next`, which this Fixed does not allow",
        ),
    ],
)
def test_wrong_structs(path, grid, message):
    with pytest.raises(autotune.AutotuneError, match=message):
        autotune.load_c(path, "relax")(grid, WEIGHTS)


def test_the_command_line_makes_structs(path):
    kernel, (swarm, centre) = load_kernel(f"{path}:pull", ["s.count=6"], None)
    assert swarm["all"]["history"].shape == (6, 3)
    assert prepare(kernel, (swarm, centre))[1].sizes["s.count"] == 6


@pytest.mark.parametrize(
    ("name", "sizes"), [("add_to", {}), ("rows", {"n": 2, "m": 2}), ("step", {})]
)
def test_what_a_drop_in_file_cannot_pass(path, name, sizes):
    source = (kernel := autotune.load_c(path, name)).definition
    call = prepare(kernel, made_arguments(source, sizes))[1]
    with pytest.raises(autotune.AutotuneError, match=r"code\.c:\d+: .*can pass no structs"):
        drop_in(source, call, Schedule(()), call.target("cpu"))
    with pytest.raises(autotune.AutotuneError, match="can pass no structs"):
        header(source)


@pytest.mark.parametrize("name", ["kernel.cu", "kernel.hip:scale"])
def test_gpu_source_is_not_run_as_python(name):
    with pytest.raises(autotune.AutotuneError, match=r"autotune\.template.*T1 file"):
        load_kernel(name, [], None, ["N=4"])
