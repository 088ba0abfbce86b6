"""The main job: tune for a GPU, store the schedule, and serve a call on device arrays."""

import json
import subprocess
import sys

import numpy as np
import pytest

import autotune
from autotune.ir.errors import UsageError
from autotune.kernels.api import aim
from autotune.kernels.variants import compile_schedule, default_schedule
from autotune.measure import device_timer
from autotune.measure.copies import Copies
from autotune.targets.gpu.arrays import on_host
from autotune.testing import device_array
from autotune.transformations import GpuOffload, GraphReplay, Schedule
from examples import matmul
from tests import kernels
from tests.support import assert_agrees_on, assert_same, driver_calls, random


def row_norms(X):
    return np.sqrt((X * X).sum(axis=2))


def assert_serves(gpu, function, args):
    """The stored schedule is found by device arrays, is right, and copies nothing."""
    record = autotune.lookup(function, resident := gpu.arrays(args))
    assert (record.origin, record.objective) == ("exact", "device")
    with driver_calls() as counts:
        autotune.kernel(function)(*resident)
    assert counts["transfers"] == 0
    built = autotune.build(function, resident, schedule=record.schedule)
    assert_agrees_on(gpu, built, function, args)
    assert built.transfers == []


def command(*words):
    run = [sys.executable, "-m", "autotune", *words, "examples/matmul.py", "--size", "N=12"]
    return subprocess.run(run, capture_output=True, text=True)


def test_from_the_command_line(each_gpu):
    flags = ["--target", each_gpu.options["target"], *["--emulate"] * each_gpu.emulated]
    done = command("tune", *flags, "--objective", "device", "--trials", "3", "--json")
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert (summary["objective"], summary["trials"]) == ("device", 3)
    assert set(summary["statuses"]) <= {"ok", "pruned"}
    assert_serves(each_gpu, matmul.matmul, matmul.inputs(12))


def test_the_command_line_suggests_the_device_objective():
    flags = "--target", "cuda", "--emulate"
    done = command("tune", *flags, "--trials", "1")
    assert "with transfers" in done.stdout
    assert "tune with --objective device" in done.stderr
    assert (
        "a record for --objective host" in command("best", *flags, "--objective", "device").stderr
    )


@pytest.mark.parametrize(
    ("function", "args"),
    [(kernels.multiply, kernels.triple(5, 6, 7)), (row_norms, (random(3, 4, 9),))],
    ids=["2-D", "3-D"],
)
def test_on_device_arrays(each_gpu, function, args):
    resident = each_gpu.arrays(args)
    result = autotune.tune(function, resident, trials=2, seed=0)
    assert set(result.trials["status"]) <= {"ok", "pruned"}
    assert_same(tuple(array.get() for array in resident), args)
    assert_serves(each_gpu, function, args)
    if each_gpu.emulated:
        assert autotune.lookup(function, args, **each_gpu.options, objective="device").exact
        assert autotune.lookup(function, args, **each_gpu.options) is None
        real = each_gpu.options["target"]
        assert autotune.lookup(function, args, target=real, objective="device") is None


def test_the_host_objective_with_device_arrays():
    args = kernels.pair(3, 4)
    autotune.tune(kernels.scale, tuple(map(device_array, args)), trials=1, objective="host")
    assert autotune.lookup(kernels.scale, args, target="cuda", emulate=True).objective == "host"


def test_on_a_cpu_the_objective_changes_nothing_but_a_wrong_one_is_refused():
    args = kernels.pair(3, 4)
    autotune.tune(kernels.scale, args, target="cpu", trials=1, objective="device")
    assert autotune.lookup(kernels.scale, args, target="cpu").objective == "host"
    with pytest.raises(UsageError, match="did you mean `device`"):
        autotune.tune(kernels.scale, args, objective="devise")


def test_the_worker_takes_the_device_of_the_arguments():
    args = tuple(device_array(a, device=2) for a in kernels.pair(3, 4))
    assert autotune.tune(kernels.scale, args, trials=1).trials["provenance"][0]["ordinal"] == 2


def test_a_pin_serves_device_arrays():
    args, schedule = kernels.pair(3, 4), Schedule((GpuOffload("i"),))
    autotune.pin(kernels.scale, args, schedule, target="cuda", emulate=True, objective="device")
    assert autotune.lookup(kernels.scale, tuple(map(device_array, args))).pinned


def halve(x, steps):
    for _t in range(steps):
        for i in range(x.shape[0]):
            x[i] /= 2


@pytest.mark.parametrize("graphs", [False, True])
def test_a_short_call_is_repeated_between_one_pair_of_events(gpu, monkeypatch, graphs):
    monkeypatch.setattr(device_timer, "_REGION_SECONDS", 1e3)
    _, call, target = aim(halve, (np.ones(3), 2), **gpu.options, objective="device")
    schedule = Schedule((GpuOffload("i"), *[GraphReplay("_t")] * graphs))
    copies = Copies(call.arguments.arrays, call.program.resident, call.place(target))
    executable = compile_schedule(call.program, schedule, target)
    timer = device_timer.DeviceTimer(executable, copies, call.arguments.sizes)
    while timer.attempt() is None:
        pass
    with driver_calls() as counts:
        assert timer.attempt() > 0
    assert timer.repeats == 32
    # Each repeat began with the caller's data.
    assert {tuple(on_host(arrays["x"])) for arrays in copies.sets} == {(0.25,) * 3}
    if gpu.emulated:
        wanted = {"launches": 64 * (not graphs), "graphs": 32 * graphs, "transfers": 0, "waits": 1}
        assert wanted.items() <= counts.items()


@pytest.mark.parametrize("objective", ["device", "host"])
def test_only_the_host_objective_times_transfers(objective):
    _, call, target = aim(kernels.total, (np.ones(40),), "cuda", emulate=True, objective=objective)
    executable = compile_schedule(call.program, default_schedule(call.program, target), target)
    copies = Copies(call.arguments.arrays, call.program.resident, call.place(target))
    with driver_calls() as counts:
        device_timer.DeviceTimer(executable, copies, call.arguments.sizes).attempt()
    assert bool(counts["transfers"]) == (objective == "host")
