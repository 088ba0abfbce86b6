"""The file that replaces a C function, beside the function as written."""

import numpy as np
import pytest

import autotune
from autotune.kernels.api import prepare
from autotune.kernels.c_inputs import made_arguments
from autotune.kernels.drop_in import drop_in
from autotune.kernels.variants import default_schedule
from autotune.transformations import Multithreading, Normalization, Schedule
from tests.frontends.test_c import (
    BODIES,
    HEADERS,
    HELPERS,
    MATMUL,
    SIGNATURE,
    arguments,
    assert_alike,
    by_the_compiler,
    saved,
)
from tests.support import assert_same, random


def both(tmp_path, source, args, *steps, name="f"):
    """The drop-in file's function, the original, and the file's text."""
    path = saved(tmp_path, HEADERS + source)
    kernel = autotune.load_c(path, name)
    _, call = prepare(
        kernel, made_arguments(kernel.definition, args) if isinstance(args, dict) else args
    )
    target = call.target("cpu")
    schedule = Schedule(steps) if steps else default_schedule(call.program, target)
    text = drop_in(kernel.definition, call, schedule, target)
    ours = by_the_compiler(saved(tmp_path, text, "tuned.c"), kernel, "-fopenmp")
    return ours, by_the_compiler(path, kernel), text


@pytest.mark.parametrize("body", [BODIES[9], BODIES[11], BODIES[18], BODIES[22]])
def test_it_replaces_the_original(body, tmp_path):
    ours, theirs, _ = both(tmp_path, f"{HELPERS}{SIGNATURE} {{\n{body}\nreturn 1; }}", arguments())
    for n, m in ((5, 7), (4, 6), (0, 7)):
        assert_alike(ours, theirs, (n, m, *arguments()[2:]))


def test_the_same_array_twice_keeps_its_meaning(tmp_path):
    ours, theirs, _ = both(tmp_path, MATMUL, dict.fromkeys("nmp", 40), name="matmul")
    A, B = random(40, 40), random(40, 40, seed=1) / 40
    for args in [(A * 0, A, B), (A, A, B)]:
        assert_alike(ours, theirs, (40, 40, 40, *args))


@pytest.mark.parametrize(
    "body",
    [
        "for (int i = 0; i < n; i++) y[i] = x[i >> 1] + 1;",
        "for (int i = 0; i < n; i++) y[i] = x[i ^ 1] + 1;",
        "int p = 0; for (int i = 0; i < n; i++) { y[p++] = x[i] + 1; y[p++] = x[i] * 2; }",
    ],
)
def test_overlap_is_seen_whatever_the_subscripts(body, tmp_path):
    source = f"void f(int n, double *x, double *y) {{ {body} }}"
    ours, theirs, _ = both(tmp_path, source, (64, random(200), random(200)))
    for x, y in ((0, 1), (1, 0), (0, 200), (200, 0)):
        found, expected = random(400), random(400)
        ours(64, found[x:], found[y:])
        theirs(64, expected[x:], expected[y:])
        assert_same(found, expected)


@pytest.mark.parametrize(
    ("declared", "subscript", "threaded"),
    [("h[m]", "k[i]", True), ("*h", "i % 50", True), ("*h", "k[i]", False)],
)
def test_threads_gather_into_an_array_of_known_length(declared, subscript, threaded, tmp_path):
    source = f"""void f(int n, int m, const int k[n], double {declared}) {{
      for (int i = 0; i < n; i++) h[{subscript}] += 1; }}"""
    args = 999, 100, random(999, dtype="int32"), np.zeros(100)
    ours, theirs, text = both(tmp_path, source, args, Normalization(), Multithreading("i", 0))
    assert ("omp parallel" in text) == threaded
    assert_alike(ours, theirs, args)


@pytest.mark.parametrize(
    "body",
    [
        "for (int i = 0; i < n; i++) for (int j = 0; j < 64; j++) if (j == k[i]) y[j] += 1;",
        "for (int i = 0; i < n; i++) { y[0] += 1; if (k[i] > 100) y[20] += 1; }",
    ],
)
def test_it_touches_no_cell_that_the_caller_may_lack(body, tmp_path):
    source, k = f"void f(int n, const int *k, double *y) {{ {body} }}", np.arange(5000) % 8
    args = 5000, k.astype("int32"), np.zeros(64)
    kernel = autotune.load_c(saved(tmp_path, source))
    for number, schedule in enumerate(autotune.sample(kernel, args, target="cpu", count=4, seed=0)):
        (folder := tmp_path / str(number)).mkdir()
        ours, theirs, _ = both(folder, source, args, *schedule.steps)
        # Adding zero to a signalling NaN changes its bits.
        found = np.full(64, 0x7FF0000000000001).view("float64")
        found[:8] = 0
        expected = found.copy()
        ours(*args[:2], found)
        theirs(*args[:2], expected)
        assert found.tobytes() == expected.tobytes()


def test_an_unsigned_argument_past_the_sizes(tmp_path):
    source = "double f(uint64_t n, double *y) { y[0] = n; y[1] = n > 5; return n % 10; }"
    ours, theirs, _ = both(tmp_path, source, (9, np.zeros(2)))
    for n in (9, 3, 2**63 + 5):
        assert_alike(ours, theirs, (n, np.zeros(2)))


def test_the_layout_and_the_names_of_the_file_do_not_matter(tmp_path):
    source = """
    enum { OUT_OF_MEMORY = 2 };
    unsigned long const static THREE = 3;
    static double helper(double);
    double f(double y[OUT_OF_MEMORY]) { return helper(y[1]) * THREE; }
    static double helper(double v) { return v + OUT_OF_MEMORY; }
    """
    ours, theirs, _ = both(tmp_path, source, (random(2),))
    assert_alike(ours, theirs, (random(2),))
