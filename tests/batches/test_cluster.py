"""Batches on a real Ray cluster of several nodes, whose GPUs the emulator serves."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

import autotune
from autotune.kernels.loading import KernelFile
from autotune.targets.processor import usable_cores
from tests.batches.cluster import Cluster
from tests.batches.test_storage import assert_whole

pytest.importorskip("ray")

ON_CPUS = '[[job]]\nBLUR\ntarget = "cpu"\ntrials = 24\nsizes = [{ N = 40 }, { N = 50 }]\n'
ON_GPUS = """
[defaults]
BLUR
target = "cuda"
emulate = true
objective = "device"
trials = 2

[[job]]
device = "each"

[[job]]
device = "SM_80"
sizes = { N = 9 }

[[job]]
device = "H100"

[[job]]
emulate = false

[[job]]
emulate = false
target = "auto"
trials = 1
"""


@pytest.fixture
def cluster(tmp_path_factory):
    started = Cluster(tmp_path_factory.mktemp("home"))
    yield started
    started.close()


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def driver(cluster, jobs, stderr=None):
    command = [sys.executable, "-m", "autotune", "batch", jobs, "--ray", cluster.address, "--json"]
    environment = cluster.environment | {"AUTOTUNE_DB": os.environ["AUTOTUNE_DB"]}
    return subprocess.Popen(
        command, env=environment, cwd=jobs.parent, stdout=subprocess.PIPE, stderr=stderr, text=True
    )


@pytest.mark.slow
def test_a_timing_belongs_to_the_model_that_made_it(cluster, job_file, tmp_path):
    for arch in ("sm_80", "sm_90"):
        cluster.order(
            "add", arch, {"num_cpus": 2, "num_gpus": 1, "resources": {f"autotune_arch:{arch}": 1}}
        )
    assert_threads_and_autoscaling(cluster)
    printed, said = driver(cluster, job_file(ON_GPUS), subprocess.PIPE).communicate(timeout=250)
    results = json.loads(printed)
    assert [(r["device"], r["status"], r["trials"]) for r in results[:3]] == [
        (f"emulated {arch}", "done", 2) for arch in ("sm_80", "sm_90", "sm_80")
    ]
    assert "no device is a `H100`: there are emulated sm_80; emulated sm_90" in results[3]["reason"]
    assert {r["best"]["objective"] for r in results[:3]} == {"device"}
    trials = autotune.trials()
    emulated = trials[trials["device"].str.startswith("emulated")]
    assert [p["device"] for p in emulated["provenance"]] == list(emulated["device"])
    assert set(emulated["status"]) <= {"ok", "pruned"}
    if results[4]["status"] == "failed":  # as it must without a real GPU
        file = KernelFile(str(tmp_path / "mes noyaux" / "flou é.py"))
        assert "cannot run on cuda" in results[4]["reason"]
        assert autotune.lookup(file.kernel, file.arguments({}), target="cuda") is None
        assert (results[5]["status"], results[5]["best"]["target"]) == ("done", "cpu")
        assert said.count("takes the CPU, since the GPU cannot be used: on a Ray node") == 1


def test_a_driver_without_the_token_is_told_what_it_lacks(cluster, job_file):
    command = [
        sys.executable,
        "-m",
        "autotune",
        "batch",
        job_file(ON_CPUS),
        "--ray",
        cluster.address,
    ]
    for token in ("", "0" * 64):
        environment = cluster.environment | {"RAY_AUTH_TOKEN": token}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == 1
        assert "Give this process the head's token" in done.stderr
        assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_a_batch_survives_the_loss_of_a_candidate_a_worker_a_node_and_the_driver(cluster, job_file):
    def after_progress():
        stored = len(autotune.trials())
        until(lambda: len(autotune.trials()) > stored)

    cluster.order("add", "first", {})
    running = driver(cluster, job_file(ON_CPUS))
    for victim in (0, 1):
        after_progress()
        os.kill(until(cluster.children)[0][victim], signal.SIGKILL)
        time.sleep(0.5)
    after_progress()
    cluster.order("kill", "first")
    for name in ("second", "third"):
        cluster.order("add", name, {})
    after_progress()
    running.kill()
    running.communicate()
    until(lambda: not cluster.children())
    before = autotune.trials()
    assert len(before) < 48

    running = driver(cluster, job_file(ON_CPUS))
    results = json.loads(running.communicate(timeout=250)[0])
    assert [(r["status"], r["trials"]) for r in results] == [("done", 24)] * 2
    assert_whole(None, 2, 24)
    assert set(before["schedule"]) <= set(autotune.trials()["schedule"])
    until(lambda: not cluster.children())


SHARED = """
[defaults]
BLUR
target = "cuda"
emulate = true
objective = "device"
sizes = { N = 5 }

[[job]]
device = "sm_90"
devices = "all"
trials = 30
"""


@pytest.mark.slow
def test_one_job_waits_for_nodes_uses_all_of_its_model_and_survives_losing_one(
    cluster, job_file, tmp_path
):
    running = driver(cluster, job_file(SHARED), subprocess.PIPE)
    assert running.stderr.readline().startswith("waiting: blur N=5: cannot run on cuda")

    # A node whose autotune says that it is another version.
    (stale := tmp_path / "stale" / "autotune_sdfg-0.0.7.dist-info").mkdir(parents=True)
    (stale / "METADATA").write_text("Name: autotune-sdfg\nVersion: 0.0.7\n")
    cluster.order("add", "stale", {"num_gpus": 1, "env_vars": {"PYTHONPATH": str(stale.parent)}})
    # Ray gives out the first GPU first, and that is of the other model.
    both = {"autotune_arch:sm_80": 1, "autotune_arch:sm_90": 1}
    cluster.order("add", "mixed", {"num_cpus": 2, "num_gpus": 2, "resources": both})
    until(lambda: len(autotune.trials()))
    cluster.order("add", "plain", {"num_cpus": 2, "num_gpus": 1})
    until(lambda: autotune.trials()["timed_on"].nunique() == 2)
    cluster.order("kill", "plain")

    printed, said = running.communicate(timeout=250)
    assert running.returncode == 0, said
    assert [(r["status"], r["trials"]) for r in json.loads(printed)] == [("done", 30)]
    assert_whole(None, 1, 30)
    assert autotune.trials()["timed_on"][0].endswith("gpu 1")
    assert re.search(r"the node \S+ \(\w+\) has autotune 0.0.7 .*, and the driver 0.1", said)


ON_THE_DRIVER = """
import os, sys
from ray.experimental.internal_kv import _internal_kv_get
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from autotune.measure.ray_pool import ray_devices

with ray_devices(sys.argv[1]) as devices:
    print([processor.target.cpu.cores for processor in devices.processors("cpu", False)])
    devices.ask_for(gpus=3, cpus=0)
    state = get_cluster_resource_state(devices.ray._private.worker.global_worker.gcs_client)
    print(state.cluster_resource_constraints, _internal_kv_get(b"autoscaler_resource_request"))
"""


def assert_threads_and_autoscaling(cluster):
    """As a RayJob starts it. A node gets as many threads as it declares CPUs and may use."""
    environment = cluster.environment | {
        "OMP_NUM_THREADS": "1",
        "RAY_JOB_CONFIG_JSON_ENV_VAR": "{}",
    }
    command = [sys.executable, "-c", ON_THE_DRIVER, cluster.address]
    threads, asked = subprocess.check_output(command, env=environment, text=True).split("\n", 1)
    assert json.loads(threads) == [min(2, usable_cores())] * 2
    assert "GPU" in asked and ("count: 3" in asked or asked.count("GPU") == 3)
