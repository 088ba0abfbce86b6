import os
import subprocess
import sys

import pytest

from tests.fuzzing.programs import check


@pytest.mark.parametrize("seed", range(12))
def test_on_the_cpu(seed, tmp_path):
    assert check(seed, tmp_path, "cpu") > 0


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("style", ["arrays", "c"])
def test_arrays_and_c(seed, style, tmp_path):
    assert check(seed, tmp_path, "cpu" if seed else "cuda", 2, style) > 0


@pytest.mark.parametrize("seed", range(2))
def test_on_emulated_gpus(seed, dialect, tmp_path):
    assert check(100 * len(dialect) + seed, tmp_path, dialect, count=2) > 0


@pytest.mark.slow
def test_under_the_sanitizers():
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    sanitized = {
        "CC": "gcc -fsanitize=address,undefined -fno-sanitize-recover=all",
        "LD_PRELOAD": f"{runtime} libstdc++.so.6",
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    command = [sys.executable, "-m", "tests.fuzzing.programs", "51", "54"]
    done = subprocess.run(command, env=os.environ | sanitized, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
