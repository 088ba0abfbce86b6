"""What the emulator counts, what is estimated without it, and what is done with both."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import autotune
from autotune.ir.limits import architecture
from autotune.ir.roofs import demands, resident_blocks
from autotune.kernels.api import aim
from autotune.targets import machine
from autotune.testing import device_array
from autotune.transformations import (
    BoundsPropagation,
    GpuOffload,
    LoopInterchange,
    LoopUnrolling,
    NestedParallelization,
    Normalization,
    Schedule,
    SharedMemoryStaging,
    ThreadCoarsening,
)
from benchmarks.gpu_kernels import half_matmul, histogram, transpose
from tests.support import assert_agrees, random


def gather(y, x, step, first):
    for i in range(len(y)):
        y[i] = x[first + step * i]


def counted(function, args, *steps):
    """The counters, after checking that the estimate agrees with them."""
    resident = tuple(device_array(a) if isinstance(a, np.ndarray) else a for a in args)
    built = autotune.build(function, resident, schedule=Schedule((Normalization(), *steps)))
    for _ in range(2):
        built(*resident)
    _, call, target = aim(function, resident, None)
    (demand,) = demands(built.schedule.replay(call.program), target.gpu)
    found, estimate = built.counters, demand.traffic
    assert estimate.asked.total() == pytest.approx(found.global_bytes, rel=0.05)
    assert (estimate.bank_conflicts, estimate.barriers, estimate.atomics) == (
        found.bank_conflicts,
        found.barriers,
        found.atomics,
    )
    return found


@pytest.mark.parametrize(
    ("step", "first", "sectors"), [(1, 0, 4), (1, 1, 5), (2, 0, 8), (9, 0, 32), (0, 3, 1)]
)
def test_a_warp_asks_for_whole_sectors(step, first, sectors):
    args = np.zeros(64, np.float32), np.ones(600, np.float32), step, first
    found = counted(gather, args, GpuOffload("i", "x", 64))
    assert found.global_bytes == 2 * 32 * (4 + sectors)
    assert (found.used_bytes, found.wide_bytes) == (256 + (256 if step else 8), 0)


def test_runs_are_counted_as_wide():
    args = np.zeros(256, np.float32), np.ones(256, np.float32)
    steps = ThreadCoarsening("j", 4), LoopUnrolling("j.c", 4), GpuOffload("j.o")

    def doubled(y, x):
        for j in range(len(y)):
            y[j] = 2 * x[j]

    found = counted(doubled, args, *steps)
    assert found.global_bytes == found.used_bytes == found.wide_bytes == 2048


@pytest.mark.parametrize(("padding", "conflicts"), [(0, 32 * 31), (1, 0), (2, 32)])
def test_bank_conflicts_are_the_extra_turns(padding, conflicts):
    steps = (
        GpuOffload("i", "x", 32),
        NestedParallelization("j", "y", 32),
        SharedMemoryStaging("j.t", "A", padding=padding),
        BoundsPropagation("i.kernel"),
    )

    args = np.zeros((32, 32), np.float32), random(32, 32, dtype="float32")
    found = counted(transpose, args, LoopInterchange(("i", "j")), *steps)
    assert (found.bank_conflicts, found.barriers, found.global_bytes) == (conflicts, 2, 8192)


def test_atomics_count_once_for_a_thread():
    args = np.zeros(4, np.int32), np.arange(96, dtype=np.int32) % 4
    built = autotune.build(
        histogram,
        args,
        target="cuda",
        emulate=True,
        schedule=Schedule((Normalization(), GpuOffload("i"))),
    )
    with pytest.raises(autotune.AutotuneError, match="has been called"):
        _ = built.counters
    built(*args)
    assert built.counters.atomics == 96


def test_assembly_is_the_cards_even_for_an_emulated_build(compiled_dialect):
    args = random(128, 256, dtype="float32"), random(256, 128, dtype="float32")
    built = autotune.build(transpose, args[::-1], target=compiled_dialect, emulate=True)
    assert {"cuda": "STG.E.128", "hip": "global_store_dwordx4"}[compiled_dialect] in built.assembly
    with pytest.raises(autotune.AutotuneError, match="cuda or hip"):
        _ = autotune.build(transpose, args, target="cpu").assembly


@pytest.mark.parametrize(
    ("threads", "registers", "shared", "expected"),
    [
        (256, 32, 0, (8, "threads")),
        (256, 128, 16640, (2, "registers")),
        (128, 33, 75 << 10, (3, "shared memory")),
        (32, 16, 0, (32, "blocks")),
    ],
)
def test_occupancy(threads, registers, shared, expected):
    assert resident_blocks(architecture("cuda", "sm_90"), threads, registers, shared) == expected


def test_a_candidate_that_overloads_the_card_is_not_run(monkeypatch):
    monkeypatch.setattr("autotune.search.evaluator._LAUNCH_NANOSECONDS", 0)

    def doubled(B, A):
        for i in range(A.shape[0]):
            for j in range(A.shape[1]):
                B[i, j] = 2 * A[i, j]

    args = np.zeros((512, 64), np.float32), np.ones((512, 64), np.float32)
    options = {"target": "cuda", "emulate": True, "objective": "device", "trials": 8, "seed": 0}
    only = {
        "*dimensions": ["i j", "j i"],
        "*structure": ["grid"],
        "*collapse": [False],
        "*block x": [32],
        "*block y": [4],
        "*coarsen*": [1],
    }
    trials = autotune.tune(doubled, args, only=only, **options).trials
    assert trials["reason"].str.contains("times as much of the card's limits").sum() == 1


def test_halves_work_without_triton_and_a_message_names_it(monkeypatch):
    monkeypatch.setattr(machine, "_with_triton", lambda limits: replace(limits, has_triton=False))
    args = tuple(random(*shape, dtype="float16") for shape in ((9, 21), (9, 7), (7, 21)))
    with pytest.warns(RuntimeWarning, match="tensor cores.*`triton` extra"):
        built = autotune.build(half_matmul, args, target="cuda", emulate=True)
    assert_agrees(built, half_matmul, args)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        autotune.build(half_matmul, args, target="cpu")
