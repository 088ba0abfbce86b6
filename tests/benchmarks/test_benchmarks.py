"""The benchmarks' logic, at tiny sizes. No time is asserted."""

import re
from dataclasses import replace
from functools import partial
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest

import autotune
from benchmarks import (
    cpu_examples,
    cpu_suite,
    driver,
    elementwise,
    first_call,
    gpu,
    gpu_calls,
    gpu_counts,
    gpu_report,
    lattice_boltzmann,
    learning,
    neighbours,
    patience,
    scaling,
    search,
    tuner,
)
from benchmarks import database as database_benchmark
from benchmarks.gpu_kernels import CASES
from benchmarks.torch_peers import peers
from examples.study import study
from tests.support import assert_agrees


def stand_in(seconds):
    """The emulator for the GPU, NumPy for CuPy, and made-up times."""
    clock = cycle(seconds)
    build = partial(autotune.build, target="cuda", emulate=True)
    return gpu.Machine(np, build, lambda run: next(clock), lambda f, args, baseline: (baseline, 0))


@pytest.mark.parametrize("case", CASES[::3], ids=lambda case: case.name)
def test_a_row_of_the_gpu_table(case):
    machine = stand_in([0.002, 0.003, 0.008, 0.001] + [0.0015] * bool(case.passes))
    last = "0.75x" if case.passes else "-"
    assert (
        gpu.row(machine, case, case.awkward, rounds=1)
        == f"| {case.name} | 2.000 | 0 | 1.50x | 4.00x | 0.50x | {last} | - | - |"
    )
    args = case.inputs(*case.awkward)
    fixed = machine.build(case.function, args, schedule=gpu.fixed_blocks(case.function, args))
    assert "__global__" in fixed.source
    assert_agrees(fixed, case.function, args)


@pytest.mark.parametrize("name", peers(SimpleNamespace(nn=SimpleNamespace(functional=None))))
def test_pytorchs_columns(name, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    (case,) = (case for case in CASES if case.name == name)
    machine = replace(stand_in([1]), torch=torch)
    assert gpu.row(machine, case, case.awkward, rounds=1).endswith("| 1.00x | 1.00x |")


def test_the_counts_of_a_default_matmul(capsys):
    pytest.importorskip("cuda.bindings")
    gpu_counts.main(["batched_matmul"])
    shares = re.findall(r"(\d+\.\d)% \| \d+ \| 0 \|", capsys.readouterr().out)
    assert len(shares) == 2 and min(map(float, shares)) >= 80


def test_a_wrong_result_stops_the_gpu_benchmark():
    case = replace(CASES[0], peer=lambda xp, C, A, B: C.fill(1))
    with pytest.raises(AssertionError, match="disagrees"):
        gpu.row(stand_in([1]), case, case.awkward, rounds=1)


def test_the_gpu_report_keeps_what_a_failing_or_hanging_step_printed(tmp_path):
    scripts = {
        "good": "import os; print(os.getcwd() + '/file')",
        "bad": "raise SystemExit('no luck')",
        "stuck": "import time; print('so far'); time.sleep(99)",
    }
    steps = [(name, ["-c", text], 2 if name == "stuck" else 99) for name, text in scripts.items()]
    assert not gpu_report.write_report(path := tmp_path / "report.md", "A card", steps)
    endings = r"good: passed.*\n\./file.*bad: failed.*no luck.*stuck: ran out of time.*so far"
    assert re.search(endings, path.read_text(), re.DOTALL)


def test_the_cpu_benchmark_runs(capsys):
    cpu_examples.main(["--size", "21", "--trials", "1", "--rounds", "1"])
    assert len(re.findall(r"\dx \|", capsys.readouterr().out)) == 4


@pytest.mark.parametrize(
    ("module", "arguments", "expected"),
    [
        (cpu_suite, "gram --size 20 --seconds 0.1 --rounds 1", "Tuned over the best peer"),
        (driver, "--devices 3 --seconds 0.001 --trials 60 --each 10", "3 stand-in devices"),
        (search, "transpose --trials 6 --seeds 2", "The engine's cost for heat"),
        (learning, "transpose --recorded 2 --trials 2", "takes 1 when taught"),
        (tuner, "transpose --seconds 0.5 --rounds 1", "| transpose |"),
        (patience, "transpose --size 20 --seconds 0.1 0.2 --rounds 1", "The short search reaches"),
        (neighbours, "transpose --seconds 0", "| transpose |"),
        (database_benchmark, "--studies 2 --trials 1", "| export --csv |"),
        (gpu_calls, "--rounds 1", "Each further launch"),
        (scaling, "--statements 1 --programs temporaries", "| temporaries | 1 |"),
        (first_call, "transpose --rounds 1", "| transpose | "),
        (elementwise, "tanh --size 99 --rounds 1", "Over the ufuncs"),
        (lattice_boltzmann, "--size 8 --steps 1 --rounds 1", "| autotune, loops |"),
    ],
)
@pytest.mark.slow
def test_the_other_benchmarks_run(module, arguments, expected, capsys):
    module.main(arguments.split())
    assert expected in capsys.readouterr().out


def test_the_example_study_runs(tmp_path):
    study(tmp_path, size=24, trials=2)
    assert "softmax" in (tmp_path / "report.html").read_text()
