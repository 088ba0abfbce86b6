import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv to build the wheel")
def test_the_wheel_is_one_package_that_works_outside_the_checkout(tmp_path):
    left_out = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    source = shutil.copytree(Path(__file__).parents[2], tmp_path / "source", ignore=left_out)
    subprocess.run(["uv", "build", "--quiet", "--wheel", "--out-dir", tmp_path, source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert {path.name.partition("_")[0] for path in (tmp_path / "site").iterdir()} == {"autotune"}
    shutil.copy(source / "examples/softmax.py", tmp_path / "mine.py")
    # A user's files may share their names with our folders.
    for name in ("ir", "measure", "results"):
        (tmp_path / f"{name}.py").write_text("raise RuntimeError")

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, text=True
        )

    assert python("-c", "import autotune.ir as m; print(m.__file__)").startswith(str(tmp_path))
    small = "mine.py", "--size", "M=9", "--size", "N=33", "--json"
    assert (
        json.loads(python("-m", "autotune", "tune", *small, "--target", "cpu", "--trials", "2"))[
            "trials"
        ]
        == 2
    )
    assert (
        json.loads(python("-m", "autotune", "check", *small, "--target", "cuda", "--count", "1"))[
            "failed"
        ]
        == 0
    )
