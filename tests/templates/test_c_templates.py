"""Hand-written C functions, tuned for real on the CPU."""

import json
import subprocess
import sys

import numpy as np
import pytest

import autotune
from autotune.ir.errors import UsageError
from tests.support import output_of

SMOOTH = """// Lissage à trois points
typedef float real;
static double smooth(int rows, int columns, real out[rows][columns], const real (*in)[columns], real weight) {
  double total = 0;
  #pragma omp parallel for reduction(+ : total) if (THREADS)
  for (int i = 0; i < rows; i++) {
    #pragma GCC unroll UNROLL
    for (int j = 0; j < columns; j++) total += out[i][j] = weight * FACTOR * in[i][j] / FACTOR;
  }
  return total;
}
"""


def smooth(rows, columns, out, source, weight):
    out[:] = weight * source
    return float(out.sum(dtype=float))


def matrices(rows=30, columns=50):
    source = np.random.default_rng(0).random((rows, columns), np.float32)
    return rows, columns, np.zeros_like(source), source, 0.25


KNOBS = {"THREADS": [False, True], "UNROLL": [0, 4], "FACTOR": [0.5, 2.0]}


def test_it_is_tuned_and_returns_its_result(write, tmp_path):
    made = autotune.template(write("smooth.c", SMOOTH), "smooth", KNOBS, reference=smooth)
    result = autotune.tune(made, matrices(), trials=4, seed=0)
    assert set(result.trials["status"]) <= {"ok", "pruned"}
    assert [type(value) for value in result.best.knobs.values()] == [bool, int, float]
    for args in (matrices(), matrices(7, 3)) * 2:
        assert made(*args) == pytest.approx(args[3].sum() / 4, rel=1e-5)
        assert np.array_equal(args[2], args[3] / 4)

    for name in ("results.json", "results.json.gz"):
        autotune.write_t4(result.trials, tmp_path / name)
        again = autotune.read_t4(tmp_path / name)
        assert list(again["seconds"]) == pytest.approx(list(result.trials["seconds"]))
    first = json.loads((tmp_path / "results.json").read_text())["results"][0]
    assert first["configuration"] == {"THREADS": False, "UNROLL": 0, "FACTOR": 0.5}
    autotune.tune(made, matrices(7, 3), trials=1)
    with pytest.raises(UsageError, match="one study, and these trials are of 2"):
        autotune.write_t4(autotune.trials(), tmp_path / "both.json")


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("cp1252", "\n"), ("utf-8", "\r")]
)
def test_a_file_as_editors_save_it(write, encoding, newline):
    made = autotune.template(
        write("à b.c", SMOOTH.replace("\n", newline), encoding), "smooth", KNOBS
    )
    assert made(*matrices()) == pytest.approx(smooth(*matrices()))
    with pytest.raises(UsageError, match="save it as UTF-8"):
        autotune.template(write("wide.c", SMOOTH, "utf-16"), "smooth", KNOBS)


FAULTY = """
void copy(long n, float *y, float *x) {
  for (long i = 0; i < n + (FAULT == 1) - (FAULT == 2); i++) y[i] = x[i % n];
  if (FAULT == 3) *(volatile int *)0 = 0;
  if (FAULT == 4) x[0] = 0;
  while (FAULT == 5);
}
"""


def test_faults_show_even_if_the_outputs_are_right_already(write):
    made = autotune.template(write("copy.c", FAULTY), "copy", {"FAULT": range(6)})
    x = np.arange(1, 100, dtype=np.float32)
    result = autotune.tune(made, (99, x.copy(), x), trials=6)
    found = {row.knobs["FAULT"]: (row.status, row.reason) for row in result.trials.itertuples()}
    assert [found[n][0] for n in range(6)] == [
        "ok",
        "wrong",
        "wrong",
        "crashed",
        "wrong",
        "timed_out",
    ]
    assert found[1][1] == "it writes outside `y`"
    assert result.best.knobs == {"FAULT": 0}


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (lambda n, y, x: x + 0, "returns its result"),
        (lambda n, y: None, "`reference` of `copy` failed: TypeError"),
        (lambda n, y, x: np.copyto(y, x * 1.001), r"y\[0\] is 1.0 where the reference has 1.001.*`tolerance`"),
    ],
)  # fmt: skip
def test_a_reference_that_does_not_fit(write, reference, message):
    made = autotune.template(write("copy.c", FAULTY), "copy", {"FAULT": [0]}, reference=reference)
    with pytest.raises(autotune.AutotuneError, match=message):
        autotune.tune(made, (9, np.zeros(9, "f4"), np.ones(9, "f4")), trials=1)


def test_a_tolerance(write):
    def rough(n, y, x):
        y[:] = x * 1.001

    made = autotune.template(
        write("copy.c", FAULTY), "copy", {"FAULT": [0]}, reference=rough, tolerance=0.01
    )
    result = autotune.tune(made, (9, np.zeros(9, "f4"), np.ones(9, "f4")), trials=1)
    assert list(result.trials["status"]) == ["ok"]
    # The stored trial has the same key, but must not pass for a check against another tolerance.
    strict = autotune.template(write("copy.c", FAULTY), "copy", {"FAULT": [0]}, reference=rough)
    with pytest.raises(autotune.AutotuneError, match="where the reference has"):
        autotune.tune(strict, (9, np.zeros(9, "f4"), np.ones(9, "f4")), trials=1)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((1, np.zeros(1), np.zeros(1, "f4")), "array of float32, not of float64"),
        ((1, 2.0, np.zeros(1, "f4")), "`y` .* must be an array"),
        ((0.5, np.zeros(1, "f4"), np.zeros(1, "f4")), "a whole number"),
        ((1, np.broadcast_to(np.float32(0), 1), np.zeros(1, "f4")), "read-only"),
    ],
)
def test_wrong_arguments(write, args, message):
    with pytest.raises(UsageError, match=message):
        autotune.template(write("copy.c", FAULTY), "copy", {"FAULT": [0]})(*args)


MODULE = """
import numpy as np, autotune, pathlib
copy = autotune.template(pathlib.Path(__file__).with_name("copy.c"), "copy", {"FAULT": [0, 2]})
def inputs(n=9):
    return n, np.zeros(n, "f4"), np.ones(n, "f4")
"""


def test_job_files_commands_and_bundles(write, tmp_path):
    def command(*words):
        done = subprocess.run(
            [sys.executable, "-m", "autotune", *words], cwd=tmp_path, capture_output=True, text=True
        )
        return done.stdout + done.stderr

    write("copy.c", FAULTY), write("made.py", MODULE)
    jobs = write("jobs.toml", '[[job]]\nkernel = "made.py"\ntrials = 2\nsizes = [{n = 5}, {n = 8}]')
    assert [(r.status, r.best.knobs) for r in autotune.batch(jobs)] == [("done", {"FAULT": 0})] * 2
    assert "#define FAULT 0\n" in command("best", "made.py", "--source")
    assert "FAULT: 0, 2" in command("explain", "made.py")
    assert '"invalidity": "correctness"' in command("export", "--t4", "--study", "n 8")
    assert "Wrote" in command("bundle", "made.py")
    script = "from made import *; print(copy(*(args := inputs(77))), args[1].sum())"
    assert output_of(tmp_path, script, AUTOTUNE_BUNDLE="bundle", PATH="") == "None 77.0\n"
    write("copy.c", FAULTY.replace("x[i % n]", "-x[i % n]"))
    with pytest.raises(AssertionError, match="stale"):
        output_of(tmp_path, script, AUTOTUNE_BUNDLE="bundle")
