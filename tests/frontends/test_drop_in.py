"""The file that replaces a C function, beside the function as written."""

import re
import signal
import subprocess

import numpy as np
import pytest

import autotune
from autotune.kernels.api import prepare
from autotune.kernels.c_inputs import made_arguments
from autotune.kernels.drop_in import drop_in, header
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
from tests.fuzzing.test_found import TWO_BUFFERS
from tests.support import assert_same, random


def both(tmp_path, source, args, *steps, name="f", flags=(), strict_fp=False):
    """The drop-in file's function, the original, and the file's text."""
    path = saved(tmp_path, HEADERS + source)
    kernel = autotune.load_c(path, name, strict_fp=strict_fp)
    _, call = prepare(
        kernel, made_arguments(kernel.definition, args) if isinstance(args, dict) else args
    )
    target = call.target("cpu")
    schedule = Schedule(steps) if steps else default_schedule(call.program, target)
    text = drop_in(kernel.definition, call, schedule, target)
    ours = by_the_compiler(saved(tmp_path, text, "tuned.c"), kernel, "-fopenmp", *flags)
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


WHOLE_FILE = """#include <assert.h>
#include <stdio.h>
#ifndef SCALE
#define SCALE 2
#endif
#define share fault
static double y1 = 1, allocate[2];  /* as in <math.h> and our own code; caf\xe9 { */
static double half(double v) { return v / 2; }
void smooth(int nx, int ny, const double *in, double *out);
void
smooth(int nx, int ny, const double *in, double *out)  // smooth(...) {
{
  assert(nx > 1 && "too small;");
#ifdef _OPENMP
#pragma omp parallel for
#endif
  for (int i = 1; i < nx; i++)
    for (int j = 0; j < ny; j++) out[i * ny + j] = SCALE * half(in[i * ny + j] + in[(i - 1) * ny + j]) + SHIFT;
}
int main(int count, char **words) {
  static double in[400 * 400], out[400 * 400];
  for (int n = 0; n < 400 * 400; n++) in[n] = n % 7;
  for (int ny = 299; ny < 302; ny++) {
    smooth(count > 1 ? 1 : 300, ny, in, out);
    printf("%g %g %d\\n", out[ny + 3] + y1 + allocate[0], out[299 * ny + 5], __LINE__);
  }
}
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_whole_file_stays_and_serves_any_row_length(tmp_path, newline):
    original = WHOLE_FILE.replace("\n", newline).encode("latin-1")
    (path := tmp_path / "smooth.c").write_bytes(original)
    kernel = autotune.load_c(path, "smooth", defines={"SHIFT": 1})
    _, call = prepare(kernel, made_arguments(kernel.definition, {"nx": 300, "ny": 300}))
    target = call.target("cpu")
    text = drop_in(kernel.definition, call, default_schedule(call.program, target), target)
    written = text.encode("utf-8", "surrogateescape")
    assert original in re.sub(rb" \{ if \(autotune_try.*?\}", b"", written, count=1)
    (tmp_path / "tuned.c").write_bytes(written)
    # In this copy the user's own loop gives itself away.
    (tmp_path / "marked.c").write_bytes(written.replace(b"+ SHIFT;", b"+ 99;"))

    def output(name, *flags, words=()):
        subprocess.run(["gcc", "-O1", "-fopenmp", *flags, name, "-lm"], cwd=tmp_path, check=True)
        done = subprocess.run([tmp_path / "a.out", *words], capture_output=True)
        return done.returncode, done.stdout

    assert output("tuned.c") == output("marked.c") == output("smooth.c", "-DSHIFT=1")
    for other in (["-DSHIFT=1", "-DSCALE=3"], ["-DSHIFT=2"]):
        assert output("tuned.c", *other) == output("smooth.c", *other)
    assert output("tuned.c", words=["small"])[0] == -signal.SIGABRT


@pytest.mark.parametrize("language", ["c", "c++"])
def test_the_header_serves_c_and_cpp(tmp_path, language):
    source = (
        "typedef float real;\nreal corner(int n, const real A[n][n]) { return A[n - 1][n - 1]; }"
    )
    *_, text = both(tmp_path, source, {"n": 9}, name="corner")
    (tmp_path / "corner.h").write_text(header(autotune.load_c(saved(tmp_path, source)).definition))
    array = "A" if language == "c" else "A[0]"
    main = f'#include "corner.h"\nconst float A[2][2] = {{{{1, 2}}, {{3, 4}}}};\nint main() {{ return corner(2, {array}); }}'
    (tmp_path / "main.txt").write_text(main)
    command = ["gcc", "-Werror", "tuned.c", "-x", language, "main.txt", "-lm"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 4
    assert "autotune_try_corner" in text


@pytest.mark.parametrize(
    ("before", "body", "after", "flag"),
    [
        ("#ifndef K\n#define K 2\n#endif", "x[i] *= K;", "#undef K", "-DK=5"),
        ("#ifndef _K\n#define _K 2\n#endif", "x[i] *= _K;", "", "-D_K=5"),
        ("", "\n#ifdef _OPENMP\nx[i] = 1;\n#else\nx[i] = 2;\n#endif\n", "", "-O1"),
        ("", "x[i] = 1;\n#ifndef NDEBUG\nx[i] = 2;\n#endif\n", "", "-O1"),
        (
            "static double max(double a, double b) { return a > b ? a : b; }",
            "x[i] = max(x[i], 1);",
            "",
            "-O1",
        ),
    ],
)
def test_the_build_decides_what_the_file_means(tmp_path, before, body, after, flag):
    source = f"{before}\nvoid f(int n, double *x) {{ for (int i = 0; i < n; i++) {{ {body} }} }}\n{after}\n"
    kernel, args = autotune.load_c(path := saved(tmp_path, source), "f"), (99, random(99))
    call = prepare(kernel, args)[1]
    text = drop_in(kernel.definition, call, Schedule((Multithreading("i"),)), call.target("cpu"))
    files = saved(tmp_path, text, "tuned.c"), path
    assert_alike(*(by_the_compiler(file, kernel, "-fopenmp", flag) for file in files), args)


USUAL_FLAGS = "-O3", "-march=native"


def test_flags_of_the_users_own_do_not_bring_back_a_pass_that_miscompiles(tmp_path):
    source = """void f(double C[7][7], double A[16][16], double B[7][7]) {
      for (int i = 0; i < 7; i++) for (int j = 0; j < 7; j++) for (int k = 0; k < 7; k++)
        C[i][j] += A[7 - i][7 - k] * B[k][j];
    }"""
    args, steps = (random(7, 7), random(16, 16), random(7, 7)), (Normalization(), *TWO_BUFFERS)
    ours, theirs, _ = both(tmp_path, source, args, *steps, flags=USUAL_FLAGS)
    assert_alike(ours, theirs, args)


def test_strict_rounding_holds_under_flags_of_the_users_own(tmp_path):
    source = "void f(int n, double x[n]) { for (int i = 0; i < n; i++) x[i] = x[i] * x[i] - 0.3; }"
    x = random(99)
    ours, _, _ = both(tmp_path, source, (99, x), flags=USUAL_FLAGS, strict_fp=True)
    expected = x * x - 0.3
    ours(99, x)
    np.testing.assert_array_equal(x, expected)


SWEEPS = """static int count = 3, seat = 1;
void f(int steps, int n, double x[n], double y[n], long total[1]) {
  for (int t = 0; t < steps; t++) {
    for (int i = 1; i < n - 1; i++) y[i] = (x[i - 1] + x[i + 1]) / 2;
    for (int j = 1; j < n - 1; j++) { x[j] = y[j] + t; total[0] += j; }
  }
}"""


@pytest.mark.parametrize(
    ("flags", "threads", "limit"),
    [("-fopenmp", 1, 9), ("-fopenmp", 5, 9), ("-fopenmp", 5, 2), ("-std=c11", 5, 9)],
)
def test_one_team_serves_the_loops_of_every_step(tmp_path, flags, threads, limit):
    """The limit makes the team smaller than was asked for. The program's own threads call too."""
    args = 200, 99, random(99), random(99), np.zeros(1, "int64")
    steps = Normalization(), Multithreading("i"), Multithreading("j", 7)
    ours, theirs, text = both(tmp_path, SWEEPS, args, *steps)
    assert "AUTOTUNE_IN_TEAM(is_done" in text
    assert_alike(ours, theirs, args)
    main = """void f(int, int, double *, double *, long *);
    int main(void) {
      int wrong = 0;
      for (int callers = 1; callers < 3; callers++)
        #pragma omp parallel for num_threads(callers) reduction(+: wrong)
        for (int n = 0; n < 40; n++) {
          double x[40] = {0}, y[40];
          long total = 0;
          f(50, n, x, y, &total);
          wrong += total != (n > 2) * 25 * (n - 1) * (n - 2);
        }
      return wrong;
    }"""
    saved(tmp_path, main, "main.c")
    subprocess.run(["gcc", "-Werror", flags, "tuned.c", "main.c", "-lm"], cwd=tmp_path, check=True)
    settings = {"OMP_NUM_THREADS": str(threads), "OMP_THREAD_LIMIT": str(limit)}
    assert subprocess.run([tmp_path / "a.out"], env=settings, timeout=100).returncode == 0
