"""Time loops that are replayed as graphs."""

import ctypes

import numpy as np
import pytest

import autotune
from autotune.ir.errors import DeviceError
from autotune.targets.emulator.arrays import driver_library
from autotune.transformations import (
    GpuOffload,
    GraphReplay,
    LibraryOffload,
    Normalization,
    RemainderOffload,
    Schedule,
    TransferExtraction,
    TransferMinimization,
)
from examples.stencil import heat
from tests import kernels
from tests.conftest import Gpu
from tests.support import assert_agrees_on, assert_same, driver_calls, fetched, random

MINIMISE = TransferMinimization()
SWEEPS = GpuOffload("i"), GpuOffload("i#2")


def built_on(gpu, function, args, *steps):
    schedule = Schedule.from_json(Schedule((Normalization(), *steps)).to_json())
    return autotune.build(function, gpu.arrays(args), schedule=schedule)


def test_a_graph_is_made_when_its_launches_come_again(each_gpu):
    args = *kernels.pair(5, 6), 14
    built = built_on(each_gpu, heat, args, *SWEEPS, GraphReplay("_t", 4))
    assert_agrees_on(each_gpu, built, heat, args)
    built, resident = (
        built_on(each_gpu, heat, args, *SWEEPS, GraphReplay("_t", 4)),
        each_gpu.arrays(args),
    )
    for launches, graphs in ((12, 2), (0, 4)):
        with driver_calls() as counts:
            built(*resident)
        if each_gpu.emulated:
            assert (counts["launches"], counts["graphs"], counts["waits"]) == (launches, graphs, 0)
        heat.python_function(*args)
    assert_same(fetched(resident), args)


def test_a_graph_never_has_the_arguments_of_an_earlier_call(gpu):
    def relax(x, rate, rows):
        for t in range(9):
            for i in range(t, x.shape[0]):
                x[i] = rate * x[i] + t + rows[i]

    args = random(20), 0.5, random(20, seed=1)
    built = built_on(gpu, relax, args, GpuOffload("i"), GraphReplay("t", 2))
    x, rows, other = gpu.arrays((args[0], args[2], random(20, seed=2)))
    for rate, source in [(0.5, rows)] * 3 + [(0.25, rows), (0.5, other), (0.5, rows)]:
        built(x, rate, source)
        relax(args[0], rate, source.get())
        assert_same(x.get(), args[0])


def test_more_lists_of_launches_than_are_kept(gpu):
    def count(x):
        for t in range(140):
            for i in range(x.shape[0]):
                x[i] = x[i] * 0.5 + t

    built, x = built_on(gpu, count, (random(1),), GpuOffload("i", "x", 1), GraphReplay("t", 1)), random(1)  # fmt: skip
    resident = gpu.array(x)
    for _ in range(3):
        built(resident)
        count(x)
    assert_same(resident.get(), x)


def test_library_nodes_keep_their_place_among_the_launches(gpu):
    def step(C, A, B):
        for t in range(6):
            for a in range(C.shape[0]):
                for b in range(C.shape[1]):
                    C[a, b] = 0
            for i in range(C.shape[0]):
                for j in range(C.shape[1]):
                    for k in range(A.shape[1]):
                        C[i, j] += A[i, k] * B[k, j]
            for m in range(A.shape[0]):
                A[m, 0] = C[m, 1] / (t + 9)

    args = kernels.triple(3, 4, 5)
    libraries = [s for n in "ai" for s in (LibraryOffload(n), TransferExtraction(f"{n}.kernel"))]
    built = built_on(gpu, step, args, *libraries, GpuOffload("m"), GraphReplay("t", 2))
    for _ in range(3):
        assert_agrees_on(gpu, built, step, args)


def test_a_fault_in_a_graph_is_raised(gpu):
    def scatter_often(counts, bins):
        for _t in range(8):
            for i in range(bins.shape[0]):
                counts[bins[i]] += 1
            for j in range(bins.shape[0]):
                bins[j] += 1

    args = np.zeros(7, np.int32), np.zeros(3, np.int64)
    built = built_on(
        gpu, scatter_often, args, GpuOffload("i"), GpuOffload("j"), GraphReplay("_t", 2)
    )
    with pytest.raises(IndexError):
        built(*gpu.arrays(args))


def test_under_the_callers_capture_nothing_is_replayed_and_nothing_may_wait():
    gpu, args = Gpu("cuda", True), (*kernels.pair(5, 6), 14)
    built, resident = built_on(gpu, heat, args, *SWEEPS, GraphReplay("_t", 4)), gpu.arrays(args)
    is_captured = ctypes.c_int.in_dll(driver_library(), "emulator_is_captured")
    is_captured.value = 1
    try:
        with driver_calls() as counts:
            built(*resident)
        with pytest.raises(DeviceError, match="being captured"):
            autotune.kernel(heat)(resident[0], args[1], 1)
    finally:
        is_captured.value = 0
    assert (counts["launches"], counts["graphs"]) == (28, 0)


def nested(x):
    for s in range(3):
        for t in range(4):
            for i in range(x.shape[0]):
                x[i] = x[i] * s + t


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ((RemainderOffload(("u",)),), "unknown loop"),
        ((GraphReplay("t"),), "launches no kernel"),
        ((GpuOffload("i"), GraphReplay("t")), "minimise the transfers first"),
        ((GpuOffload("i"), MINIMISE, GraphReplay("t", 0)), "between 1 and 512"),
        ((GpuOffload("i"), MINIMISE, GraphReplay("t"), GraphReplay("s")), "graph already"),
        ((GpuOffload("i"), MINIMISE, GraphReplay("s"), GraphReplay("t")), "graph already"),
    ],
)
def test_refusals(steps, reason):
    with pytest.raises(autotune.AutotuneError, match=reason):
        autotune.build(nested, (random(5),), target="cuda", schedule=Schedule(steps), emulate=True)


@pytest.mark.parametrize("objective", ["host", "device"])
def test_graphs_are_a_knob_for_short_kernels_only(objective):
    def replays(size):
        args = np.empty((size, size)), np.empty((size, size)), 50
        drawn = autotune.sample(heat, args, target="cuda", count=4, seed=0, objective=objective)
        return any(isinstance(step, GraphReplay) for s in drawn for step in s.steps)

    assert replays(20)
    assert not replays(8000)
