import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import autotune
from autotune.cli import main

COMMAND = [sys.executable, "-m", "autotune"]
SMALL = ["examples/matmul.py", "--size", "N=48", "--target", "cpu"]


@pytest.fixture
def run(monkeypatch, capsys):
    def invoke(*arguments):
        monkeypatch.setattr(sys, "argv", ["autotune", *map(str, arguments)])
        with pytest.raises(SystemExit) as caught:
            main()
        return caught.value.code or 0, *capsys.readouterr()

    return invoke


def test_tune_then_best_then_a_call_in_another_process(run):
    assert run("best", *SMALL)[0] == 1
    status, out, err = run("tune", *SMALL, "--trials", 3, "--json")
    tuned = json.loads(out)
    assert (status, tuned["trials"]) == (0, 3)
    assert "best" in err
    assert json.loads(run("best", *SMALL, "--json")[1])["schedule"] == tuned["schedule"]
    assert "speed-up" in run("best", *SMALL)[1]
    assert "autotune_run" in run("best", *SMALL, "--source")[1]
    script = (
        "import sys, autotune, numpy as np; from examples.matmul import matmul, inputs\n"
        "C, A, B = inputs(48); autotune.kernel(matmul, target='cpu')(C, A, B)\n"
        "assert np.allclose(C, A @ B) and not {'optuna', 'ray', 'pandas'} & set(sys.modules)\n"
        "print(autotune.lookup(matmul, (C, A, B), target='cpu').schedule.to_json())"
    )
    assert json.loads(subprocess.check_output([sys.executable, "-c", script])) == tuned["schedule"]


def processes_using(database):
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [environment.parent.name] * (
                str(database).encode() in environment.read_bytes()
            )
        except OSError:
            continue
    return found


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_keeps_its_trials_and_resumes(ending, status, run, database):
    with subprocess.Popen(
        [*COMMAND, "tune", *SMALL, "--trials", "9999"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        while len(autotune.trials()) < 2:
            assert process.poll() is None
            time.sleep(0.1)
        process.send_signal(ending)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    kept = autotune.trials()
    assert (
        json.loads(run("tune", *SMALL, "--trials", len(kept) + 1, "--json")[1])["trials"]
        == len(kept) + 1
    )
    assert list(autotune.trials()["schedule"][:-1]) == list(kept["schedule"])
    assert processes_using(database) == []


def test_explain(run):
    status, out, _ = run("explain", "examples/stencil.py:heat", "--target", "cuda")
    assert status == 0
    assert "Loop _t: sequential" in out
    assert re.search(
        r"occupancy  \d+%.*\n +traffic    1\.1\dx the minimum.* 0 bank.*\n +roof +bound by memory",
        out,
    )
    assert (
        "no       LoopFusion(i, i#2, shift=0): `A[i#2, j#2]` is written after `A[i - 1, j]`" in out
    )
    loops = json.loads(run("explain", *SMALL, "--json")[1])["loops"]
    assert [(loop["name"], loop["kind"]) for loop in loops] == [
        ("i", "map"),
        ("k", "reduce"),
        ("j", "map"),
    ]


def test_check(run, compiled_dialect):
    sizes = "--size", "M=5", "--size", "N=37"
    status, out, _ = run(
        "check", "examples/softmax.py", *sizes, "--target", compiled_dialect, "--count", 2
    )
    assert status == 0
    assert out.startswith("2 of 2 schedules agree with the loops as written, on emulated")


def test_doctor(run, monkeypatch):
    assert run("doctor")[0] == 0
    monkeypatch.setenv("CC", "no-such-compiler")
    status, out, _ = run("doctor", "--json")
    assert status == 1
    assert "apt install gcc" in json.loads(out)[0]["detail"]


def test_a_users_file_with_inputs_from_another(run, tmp_path):
    (tmp_path / "mein kernel.py").write_text("print('hello')\ndef double(x):\n    x[0] *= 2\n")
    (tmp_path / "data.py").write_text("import numpy\ndef make(n):\n    return [numpy.ones(n)]\n")
    arguments = (
        "explain",
        tmp_path / "mein kernel.py",
        "--inputs",
        f"{tmp_path}/data.py:make",
        "--json",
    )
    assert json.loads(run(*arguments, "--size", "n = 1e3")[1])["kernel"] == "double"
    assert "add --size n=" in run(*arguments)[2]
    assert "failed at line 3: ValueError" in run(*arguments, "--size", "n=-1")[2]
    assert "has no function `inputs`" in run(*arguments[:2])[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "cannot read missing.py"),
        (["examples/matmul.py:matmull"], "did you mean `matmul`"),
        (["examples/matmul.py", "--size", "n=3"], "unknown size `n`"),
        (["examples/matmul.py", "--size", "N=1,024"], "NAME=NUMBER"),
        (["examples/matmul.py", "--size", "N=3", "--size", "N=4"], "given twice"),
        (["examples/matmul.py", "--target", "gpu"], "unknown target"),
        (["pyproject.toml"], "SyntaxError"),
    ],
)
def test_wrong_calls_end_with_status_2(run, arguments, message):
    status, out, err = run("tune", *arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_from_a_c_file_to_a_pinned_exported_and_reported_schedule(run, tmp_path):
    source = tmp_path / "scale.c"
    source.write_text("void scale(int n, REAL *x) { for (int i = 0; i < n; i++) x[i] *= 2; }")
    kernel = [source, "-DREAL=float", "--target", "cpu", "--size", "n=999"]
    assert run("tune", *kernel[:-2])[::2] == (2, "error: `scale` needs --size n=...\n")
    assert run("tune", *kernel, "--trials", 2)[0] == 0
    assert "if (autotune_try_scale(n, (void *)x, 0)) return;" in run("best", *kernel, "--source")[1]
    schedule = json.loads(run("best", *kernel, "--schedule")[1])
    unroll = {
        "transformation_type": "LoopUnrolling",
        "parameters": {"factor": 3},
        "subgraph": {"0": {"element_id": "i"}},
    }
    (tmp_path / "edited.json").write_text(json.dumps(schedule | {"steps": [unroll]}))
    assert "pinned" in run("pin", *kernel, "--schedule", tmp_path / "edited.json")[1]
    assert "without LoopUnrolling(i, factor=3)" in run("ablate", *kernel)[1]
    assert run("export", "-o", tmp_path / "records.json")[0] == 0
    other = ["--db", tmp_path / "other.db"]
    assert run("import", tmp_path / "records.json", *other)[1] == "1 added, 0 replaced, 0 kept\n"
    assert run("report", *other, "-o", tmp_path / "report.html")[0] == 0
    assert "factor=3" in (tmp_path / "report.html").read_text()
    assert "is the database itself" in run("report", *other, "-o", other[1])[2]
