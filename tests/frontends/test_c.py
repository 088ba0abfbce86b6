"""C functions, beside what the C compiler makes of the same file."""

import copy
import ctypes
import subprocess

import numpy as np
import pytest

import autotune
from autotune.kernels.api import prepare
from autotune.kernels.c_inputs import made_arguments
from autotune.transformations import LoopTiling, Multithreading, Schedule, Vectorization
from tests.support import assert_same, module_from, random, text_of

HEADERS = "".join(
    f"#include <{h}.h>\n"
    for h in ["assert", "math", "stdbool", "stdint", "stdio", "stdlib", "string"]
)
SIGNATURE = "double f(int n, int m, double A[n][m], double *restrict x, int32_t *k, float s)"
MATMUL = """
#include <stddef.h>
typedef double real;
void matmul(size_t n, size_t m, size_t p, real *C, const real *A, const real *B) {
  for (size_t i = 0; i < n; ++i)
    for (size_t j = 0; j < m; ++j) {
      real sum = 0;
      for (size_t k = 0; k < p; ++k) sum += A[i * p + k] * B[k * m + j];
      C[i * m + j] = sum;
    }
}
"""


def saved(tmp_path, source, name="code.c"):
    path = tmp_path / name
    path.write_bytes(source if isinstance(source, bytes) else source.encode())
    return path


def by_the_compiler(path, kernel, *flags):
    library = path.with_suffix(".so")
    subprocess.run(
        ["gcc", "-O1", "-shared", "-fPIC", path, "-o", library, "-lm", *flags], check=True
    )
    function = getattr(ctypes.CDLL(str(library)), kernel.__name__)
    function.restype = (
        None if kernel.definition.function.result.dtype == "void" else ctypes.c_double
    )

    def call(*args):
        types = [p.variable.type for p in kernel.definition.parameters.values()]
        return function(
            *(
                ctypes.c_void_p(None if a is None else a.ctypes.data)
                if t.extents
                else np.ctypeslib.as_ctypes_type(t.dtype)(a)
                for a, t in zip(args, types, strict=True)
            )
        )

    return call


def assert_alike(ours, theirs, args):
    found, expected = copy.deepcopy(args), copy.deepcopy(args)
    assert_same(ours(*found), theirs(*expected))
    assert_same(found, expected)


def arguments():
    return 5, 7, random(5, 7), random(35) - 1, random(35, dtype="int32") - 50, 0.3


BODIES = [
    "int i, j; for (i = n - 1; i >= 0; i--) for (j = m; j > i; j -= 2) A[i][j - 1] += i; return i + 10 * j;",
    "for (int i = 0; i < 35; i++) k[i] = k[i] / 7 * 100 + k[i] % 7 + (i - 9) / 4 - (i - 9) % 4;",
    "unsigned u = n - m; x[0] = u; x[1] = -1 < 1u; x[2] = (char)300 + 'a' + 010; x[3] = 1 / 2 + 1 / 2.0f;",
    "for (int i = 0; i < 35; i++) k[i] = (int)(x[i] * 9) + ((uint8_t)k[i] >> 1 ^ ~i) + !k[i] + abs(k[i]);",
    "for (int i = 0; i < 35; i++) x[i] = x[i] > 0 && k[i] ? sqrt(x[i]) + powf(s, 2) : round(x[i] * 5) * M_PI;",
    "x[0] = NAN; x[1] = isnan(x[0]) != 0; x[2] = fmax(x[0], 1); x[3] = -INFINITY; x[4] = log(-s) != 0;",
    "int c = 0; for (int i = 0; i < 35; i++) { if (k[i] < 0) continue; if (c > 9) break; x[c++] = k[i]; } return c;",
    "int i = 35; while (i--) x[i] *= 2; do { i += 3; if (i % 2) continue; k[i] = 0; } while (i < 20); return i;",
    "for (int i = 1; i < 35; i *= 2) { double i2 = i; { int i = 3; x[i] += i2; } }",
    "double t[m], w[2][2] = {{1, 2}, {3}}; for (int j = 0; j < m; j++) t[j] = A[1][j] * w[1][j % 2]; return t[2] + t[3];",
    "for (int i = 0; i < n; i++) { double *row = x + i * m, *a = &A[i][1]; *row = a[-1] + *(a + 2); }",
    "for (int i = 1; i < n - 1; i++) for (int j = 1; j < m; j++) x[i * m + j] += x[(i + 1) * m + j - 1];",
    "for (int i = 0; i < n; i++) for (int j = 0; j < m + 2; j++) x[i * (m - 1) + j] += j;",
    "double *t = calloc(n * m, sizeof *t); memcpy(t, x, m * sizeof(double)); memset(x, 0, 16); x[9] = t[1] + t[m]; free(t);",
    "double *a = x, *b = x + 17; for (int t = 0; t < n; t++) { for (int i = 1; i < 17; i++) b[i] = a[i - 1] / 2; double *c = a; a = b; b = c; }",
    "for (int i = 0; i < k[0] + 60; i++) { k[0]--; x[i % 35] += 1; }",
    "for (int i = 0; i < n; i++) for (int j = abs(k[i]) % 9; j < abs(k[i + 1]) % 20; j++) A[i][0] += x[j];",
    "enum { LOW = 2, HIGH }; bool big = s > 0.1; assert(n > 0); double a, b; a = b = HIGH + big; return a + b;",
    "for (int i = 0; i < n; i++) scale(m, A[i], clamp(x[i]) + TAPS[i % 3]);",
    "int t[n]; n = m = 2; return sizeof t / sizeof t[0] + sizeof A[0];",
    "for (size_t i = n; i-- > 0;) x[i] += i; for (size_t j = m - 1; j < m; j--) k[j] = j; size_t u = m; while (u--) ; return u;",
    "double *t = malloc(8 * n); if (!t || t == NULL) return 1; t[0] = 2; return t[0];",
    "int W = 2, H = 2; vec v; return area(W, H) + 100 * sizeof v + 10000 * AFTER;",
    "typedef double row[n]; n = 2; row t; return sizeof t;",
    "typedef float T; typedef T V; { typedef double T; V v = 0.1; return v; }",
    "enum { K = sizeof(double), F = 1u << 2, G }; int c = K; { int K = 1; return (n - 20) / c + -F + G * K; }",
    "int c = 0; k[0] = 9; for (int i = 0; i < k[0]; i++) { int32_t *p; p = k; p[0] = 2; c++; } return c;",
    "int c = 0; int32_t t[2] = {10, 0}; k = t; for (int i = 0; i < k[0]; i++) { t[0]--; c++; } return c;",
    "enum { TOP = 1u << 31, LOW = 2 }; for (int i = 0; i < 35; i++) k[i] = (k[i] & TOP) != 0; return TOP / LOW;",
]
HELPERS = """
enum { W = 4, H = 3, SIZE = W * H, AFTER };
typedef double vec[W];
static int area(int W, int H) { return W * H + SIZE; }
static const float TAPS[] = {0.25f, 0.5f, 0.25f};
static inline double clamp(double v) { if (v < 0) return 0; return v; }
void scale(int n, double *v, double by) { for (int i = 0; i < n; i++) v[i] *= by; }
struct other { int a; }; int main(void) { struct other o = {1}; printf("%d", ({ o.a; })); }
"""


@pytest.mark.parametrize("body", BODIES)
def test_it_means_what_it_means_in_c(body, tmp_path):
    path = saved(tmp_path, f"{HEADERS}{HELPERS}{SIGNATURE} {{\n{body}\nreturn 0; }}")
    kernel = autotune.load_c(path, "f", target="cpu")
    assert_alike(kernel, by_the_compiler(path, kernel), arguments())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x[-1] = 0;", "index out of range"),
        ("for (int i = 0; i <= m; i++) A[0][i] = 0;", "index out of range"),
        ("for (size_t i = n; i >= 0; i--) x[0] = 0;", "unsigned counter wraps"),
        ("size_t z = 0; for (size_t i = 0; i <= z - 1; i++) if (k[i]) break;", "counter wraps"),
        ("for (unsigned i = 0; i < -1u; i += 1u << 30) if (++k[0] > 6) break;", "counter wraps"),
        ("for (unsigned i = -6; i <= -1u; i++) if (++k[0] > 9) break;", "counter wraps"),
        ("for (long i = 0; i <= INT64_MAX; i++) if (k[i]) break;", "condition always holds"),
        ("int u; x[0] = u;", "`u` has no value"),
        ('printf("%d", n);', "`printf` cannot be called"),
        ("union p { int a; } q;", "unions"),
        ("void (*g)(void);", "function pointers"),
        ("long double w = 1;", "`long double` is not supported"),
        ("x[0] = 1 +;", "not standard C"),
        ("f(n, m, A, x, k, s);", "recursion"),
    ],
)
def test_refusals_name_file_line_and_construct(body, message, tmp_path):
    path = saved(tmp_path, f"{HEADERS}{SIGNATURE} {{\n{body}\nreturn 0; }}")
    with pytest.raises(autotune.AutotuneError, match=f"code.c:9: `.*{message}"):
        autotune.load_c(path, "f")(*arguments())


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, 2.5, "`n` must be a number that fits int32"),
        (0, 2**31, "`n` must be a number that fits int32"),
        (2, np.ones((7, 5)), r"declares `A` with rows of shape \(7,\)"),
        (3, np.ones(35, "float32"), "`x` of `f` must be an array of float64, not float32"),
    ],
)
def test_wrong_arguments(position, value, message, tmp_path):
    args = list(arguments())
    args[position] = value
    with pytest.raises(autotune.AutotuneError, match=message):
        autotune.load_c(saved(tmp_path, f"{HEADERS}{SIGNATURE} {{ return 0; }}"))(*args)


def test_macros_headers_and_the_choice_of_function(tmp_path):
    (tmp_path / "my headers").mkdir()
    saved(tmp_path, "#define TWICE(v) (2 * (v))\n", "my headers/twice.h")
    source = "#include <twice.h>\nvoid init(T *x) { x[0] = 0; }\nvoid f(T x[N]) {\n#pragma scop\nfor (int i = 0; i < N; i++) x[i] = TWICE(i);\n#pragma endscop\n}"
    path = saved(tmp_path, source, "-é 'odd'.c")
    kernel = autotune.load_c(
        path, defines={"N": 3, "T": "short"}, include_dirs=[tmp_path / "my headers"]
    )
    (x,) = made_arguments(kernel.definition, {})
    kernel(x)
    assert (x.tolist(), x.dtype) == ([0, 2, 4], "int16")
    with pytest.raises(autotune.AutotuneError, match=r"(?s)-I adds a folder.*twice\.h"):
        autotune.load_c(path)


@pytest.mark.parametrize(
    "source",
    [
        MATMUL.replace("\n", "\r\n").encode(),
        b"\xef\xbb\xbf" + MATMUL.lstrip().encode(),
        MATMUL.replace("  ", "\t").encode(),
        f"/* Größe × 数 */{MATMUL}".replace("sum", "größe").encode(),  # noqa: RUF001
        f"// Größe{MATMUL}".encode("latin-1"),
    ],
)
def test_files_as_people_save_them(source, tmp_path):
    def identity(path):
        kernel = autotune.load_c(path)
        _, call = prepare(kernel, made_arguments(kernel.definition, {"n": 2, "m": 3, "p": 4}))
        return call.key(call.target("cpu"))

    assert identity(saved(tmp_path, source, "other.c")) == identity(saved(tmp_path, MATMUL))


def test_flat_subscripts_become_dimensions(tmp_path):
    kernel = autotune.load_c(saved(tmp_path, MATMUL))
    args = made_arguments(kernel.definition, {"n": 2, "m": 3, "p": 4})
    assert [array.shape for array in args[3:]] == [(2, 3), (2, 4), (4, 3)]
    assert "A[i, k] * B[k, j]" in text_of(kernel, args)


def test_every_spelling_of_matmul_reaches_the_same_space(tmp_path):
    source = """
    def ijk(C, A, B):
        for i in range(C.shape[0]):
            for j in range(C.shape[1]):
                for k in range(A.shape[1]):
                    C[i, j] += A[i, k] * B[k, j]
    def ikj(C, A, B):
        for i in range(C.shape[0]):
            for k in range(A.shape[1]):
                for j in range(C.shape[1]):
                    C[i, j] += A[i, k] * B[k, j]
    def operator(C, A, B):
        C += A @ B
    """
    module = module_from(tmp_path / "spellings.py", source)
    arrays = random(90, 70), random(90, 80), random(80, 70)
    in_c = autotune.load_c(saved(tmp_path, MATMUL.replace("] = sum", "] += sum")))
    cases = [(f, arrays) for f in (module.ijk, module.ikj, module.operator)]
    for target in ("cpu", "cuda"):
        outlines = []
        for function, args in [*cases, (in_c, (90, 70, 80, *arrays))]:
            schedules = autotune.sample(function, args, target=target, count=4, seed=0)
            steps = [step.to_dict() for schedule in schedules for step in schedule.steps]
            outlines.append([(step["transformation_type"], step["parameters"]) for step in steps])
        assert all(outline == outlines[0] for outline in outlines)


def test_fma_rounds_once_when_strict(tmp_path):
    source = "double f(double a, double b) { double p = a * b; return fma(a, b, -p); }"
    path = saved(tmp_path, HEADERS + source)
    kernel = autotune.load_c(path, target="cpu", strict_fp=True)
    assert kernel(0.1, 0.7) == by_the_compiler(path, kernel)(0.1, 0.7) != 0


def test_checks_in_a_vector_loop_report_no_fault_of_their_own(tmp_path):
    source = """void f(size_t z, double *x, double *y) {
      for (size_t i = 0; i < z; i++) for (size_t j = 0; j < z; j++)
        y[i * z + j] = i - 1 < z && j - 1 < z ? x[(i - 1) * z + j - 1] : (double)(j - i); }"""
    path, args = saved(tmp_path, HEADERS + source), (33, random(33 * 33), np.zeros(33 * 33))
    kernel = autotune.load_c(path, target="cpu")
    steps = LoopTiling(("j",), (4096,)), Vectorization("j.i", 16), Multithreading("j.o", 0)
    built = autotune.build(kernel, args, target="cpu", schedule=Schedule(steps))
    assert_alike(built, by_the_compiler(path, kernel), args)
