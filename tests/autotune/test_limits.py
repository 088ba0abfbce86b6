"""Past each stated limit comes a quick, clear refusal, under a cap on memory and time."""

import os
import resource
import subprocess
import sys

import pytest

INPUTS = "import numpy as np\ndef inputs():\n    return (np.ones(4),)\ndef f(x):\n"
DEEP = (
    "".join(f"{'    ' * (n + 1)}for i{n} in range(len(x)):\n" for n in range(19))
    + "    " * 20
    + "x[0] += 1\n"
)
CASES = {
    "statements": (
        "k.py",
        INPUTS
        + "    for a in (1,) + T:\n        for b in T:\n            for c in T:\n                x[0] += a\nT = tuple(range(99))\n",
        "more than 20000 statements",
    ),
    "nesting": ("k.py", INPUTS + DEEP, "more than 16 deep"),
    "expression": ("k.py", INPUTS + f"    x[0] = {' + '.join(['x[1]'] * 900)}\n", "too deeply"),
    "growth": (
        "k.py",
        INPUTS + f"    return {'np.sign(' * 40}x{')' * 40}\n",
        "more than 20000 operations",
    ),
    "c nesting": (
        "k.c",
        f"void f(double *x) {{ x[0] = {'(' * 5000}1{')' * 5000}; }}",
        "too deeply",
    ),
    "file size": ("k.c", " " * (17 << 20), "limit of 16 MiB"),
    "memory": ("k.c", "void f(double x[100000][1000000]) { x[0][0] = 1; }", "choose smaller sizes"),
}


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


@pytest.mark.parametrize("case", CASES)
def test_a_refusal_past_the_limit(case, tmp_path):
    name, source, message = CASES[case]
    (tmp_path / name).write_text(source)
    command = [
        sys.executable,
        "-m",
        "autotune",
        "explain",
        f"{tmp_path / name}:f",
        "--target",
        "cpu",
    ]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        command, capture_output=True, text=True, preexec_fn=capped, env=environment
    )
    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr[-500:]
    assert message in done.stderr
