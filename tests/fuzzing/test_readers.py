"""Damaged files give a result or an AutotuneError, and nothing else."""

import os
import random
import re
from pathlib import Path

import pytest

import autotune
from autotune.batches.job_files import read_jobs
from autotune.kernels.api import prepare
from autotune.kernels.c_inputs import made_arguments
from examples import matmul
from tests.frontends.test_c import BODIES, HELPERS, MATMUL, SIGNATURE, arguments

FIXTURES = Path(__file__).parents[1] / "fixtures"
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "120"))
ODD = [
    "",
    "0",
    "-1",
    "1e999",
    "9" * 30,
    "1.5",
    '""',
    '"x"',
    '"\\u0000"',
    '"\\ud800"',
    "null",
    "true",
    "nan",
    "[]",
    "{}",
    "[[1]]",
    "*",
    "(",
    "é",
    "\0",
]
JOBS = f"""timeout = 9
[defaults]
target = ["cpu"]
only = {{ "*:threads" = ["none"] }}
[[job]]
kernel = "{matmul.__file__}:matmul"
sizes = [{{ N = 8 }}]
trials = 2
device = "each"
defines = []
"""


def damaged(text, seed):
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        words = re.findall(r'"[^"\n]*"|\w+|\s+|.', text)
        solid = [n for n, word in enumerate(words) if word.strip()]
        values = [n for n in solid if len(words[n]) > 1 or words[n].isalnum()]
        for _ in range(rng.choice([1, 1, 2])):
            places = rng.choice([solid, values, values])
            words[rng.choice(places)] = rng.choice([rng.choice(ODD), words[rng.choice(places)]])
        yield "".join(words)


def outcomes(texts, path, read):
    """How many were accepted, and how many refused."""
    counts = [0, 0]
    for text in texts:
        path.write_text(text)
        try:
            read(path)
            counts[0] += 1
        except autotune.AutotuneError:
            counts[1] += 1
        except Exception as error:
            error.add_note(text)
            raise
    return counts


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_schedules(target, tmp_path):
    _, call = prepare(matmul.matmul, matmul.inputs(64))

    def replay(path):
        autotune.Schedule.from_json(path.read_bytes()).apply(call.program, call.target(target).gpu)

    assert all(
        outcomes(damaged((FIXTURES / f"v1-{target}.json").read_text(), 0), tmp_path / "s", replay)
    )


def test_exports(tmp_path):
    def merge(path):
        autotune.import_records(path)
        autotune.report()

    document = (FIXTURES / "v1-records.json").read_text()
    short = re.sub(r'"steps": \[.*\]', '"steps": []}}]', document, flags=re.DOTALL)
    assert all(outcomes(damaged(short, 0), tmp_path / "r", merge))


def test_job_files(tmp_path):
    assert all(outcomes(damaged(JOBS, 0), tmp_path / "jobs.toml", read_jobs))


def test_c_with_its_own_arguments(tmp_path):
    def lift(path):
        kernel = autotune.load_c(path)
        assert prepare(kernel, made_arguments(kernel.definition, dict.fromkeys("nmp", 3)))[
            1
        ].program

    assert all(outcomes(damaged(MATMUL, 0), tmp_path / "k.c", lift))


@pytest.mark.parametrize("body", [1, 7, 9, 10, 13, 18])
def test_c(body, tmp_path):
    def lift(path):
        assert prepare(autotune.load_c(path, "f"), arguments())[1].program

    head = f"typedef int int32_t; typedef unsigned char uint8_t;{HELPERS}{SIGNATURE}"
    texts = [head + text for text in damaged(f"{{ {BODIES[body]} return 0; }}", body)]
    assert all(outcomes(texts[: ROUNDS // 2], tmp_path / "k.c", lift))
