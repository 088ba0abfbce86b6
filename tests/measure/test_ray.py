import inspect
import json
import re
import shutil
import socket
import subprocess
import sys

import pytest

import autotune
from autotune.measure.ray_pool import held_ordinal
from tests import kernels

pytest.importorskip("ray")


def test_tuning_through_a_local_ray_stays_on_loopback(tmp_path, monkeypatch):
    home, trace = tmp_path / "home", tmp_path / "trace"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    command = [
        sys.executable,
        "-m",
        "autotune",
        "tune",
        "examples/matmul.py",
        "--size",
        "N=40",
        "--target",
        "cpu",
    ]
    command += ["--trials", "4", "--ray", "local", "--json"]
    if strace := shutil.which("strace"):
        command = [
            strace,
            "-f",
            "--seccomp-bpf",
            "-e",
            "trace=connect,sendto,bind",
            "-o",
            str(trace),
            *command,
        ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert summary["trials"] == 4
    assert set(summary["statuses"]) <= {"ok", "pruned"}
    assert summary["device"].endswith("2 threads")
    assert not (home / ".ray").exists()
    if strace:
        contacts = [line for line in trace.read_text().splitlines() if " bind(" not in line]
        addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', "\n".join(contacts)))
        assert addresses
        assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


OVER_RAY = """
import autotune
from autotune.measure.ray_runtime import connected
from tests.autotune.test_gpu_tuning import assert_serves, kernels, random, row_norms
from tests.conftest import Gpu

with connected("local"):
    for gpu in (Gpu("cuda", True), Gpu("hip", True)):
        for function, args in ((kernels.multiply, kernels.triple(5, 6, 7)), (row_norms, (random(3, 4, 9),))):
            result = autotune.tune(function, gpu.arrays(args), trials=1, ray="local")
            assert set(result.trials["status"]) <= {"ok", "pruned"}
            assert_serves(gpu, function, args)
"""


def test_emulated_device_arrays_are_tuned_through_a_ray_without_gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    subprocess.run([sys.executable, "-c", OVER_RAY], check=True, timeout=280)


@pytest.mark.parametrize(
    ("visible", "held", "ordinal"),
    [("3", [3], 0), ("4,6,7", ["6"], 1), (None, [2], 2), ("", [], 0)],
)
def test_a_timer_takes_the_gpu_that_it_holds_even_if_it_sees_all(
    visible, held, ordinal, monkeypatch
):
    for variable in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        monkeypatch.delenv(variable, raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert held_ordinal(held) == ordinal
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "".join(map(str, held)))
    assert held_ordinal(held) == 0


def test_an_address_with_no_cluster_fails_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(autotune.AutotuneError, match="no Ray cluster answers"):
            autotune.tune(kernels.scale, kernels.pair(), ray=address)
    with pytest.raises(autotune.AutotuneError, match="HOST:PORT"):
        autotune.tune(kernels.scale, kernels.pair(), ray="locl")


def test_the_private_names_that_we_patch_are_still_what_ray_uses():
    from ray._private import node, ray_constants, services, worker

    assert "self.start_api_server(" in inspect.getsource(node.Node.start_head_processes)
    assert isinstance(ray_constants.ENABLE_RAY_CLUSTER, bool)
    assert "ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV" in inspect.getsource(worker)
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services)
