"""What random programs have found, shrunk."""

import os
import subprocess
import sys

import numpy as np
import pytest

import autotune
from autotune.transformations import (
    AffineTiling,
    GpuOffload,
    LocalAccumulation,
    LoopDistribution,
    LoopInterchange,
    LoopTiling,
    LoopUnrolling,
    Multithreading,
    Normalization,
    Packing,
    SerialOffload,
    TransferMinimization,
    Vectorization,
)
from autotune.transformations.schedule import Schedule
from tests.support import agrees, assert_agrees, random, refused, scheduled


def test_an_inner_loop_of_a_vector_loop_keeps_its_dependences():
    def kernel(A, B, T):
        for i in range(13):
            for k in range(11):
                for j in range(13):
                    A[k, i] = max(A[k, i], 2 * T[k, j])
                    B[j, i] += 0.25 * A[k, j]

    scheduled(kernel, tuple(random(28, 28, seed=n) for n in range(3)), Vectorization("k", 4))


def test_a_host_buffer_does_not_reach_into_a_kernel():
    def kernel(c, p):
        for _ in range(3):
            for j in range(len(c)):
                c[j] += p[j]

    steps = GpuOffload("j"), TransferMinimization(), LocalAccumulation("_")
    refused(kernel, (random(5), random(5)), *steps, reason="no device buffer", target="cuda")


def test_a_loop_that_splitting_does_not_free_is_not_split_for_ever():
    def kernel(x):
        for i in range(len(x)):
            for j in range(i):
                x[j] += x[i] + x[j // 2]

    agrees(kernel, random(9))


def clear_on_two_threads():
    def kernel(A):
        T = np.zeros_like(A)
        return T

    tiles = LoopTiling(("T_0", "T_1"), (4, 16))
    steps = Normalization(), tiles, Vectorization("T_1.i", 16), Multithreading("T_1.o", 1)
    args = (random(24, 24),)
    built = autotune.build(kernel, args, target="cpu", schedule=Schedule(steps))
    for _ in range(1000):
        result = built(*args)
        assert not result.any()
        result.fill(1)  # a later call gets this memory again


def test_a_thread_does_not_store_back_the_cells_of_another():
    code = "from tests.fuzzing.test_found import clear_on_two_threads as run; run()"
    # A thread that has to be woken comes too late to race.
    spinning = os.environ | {"OMP_WAIT_POLICY": "active"}
    done = subprocess.run([sys.executable, "-c", code], env=spinning, capture_output=True)
    assert done.returncode == 0, done.stderr


def test_a_copy_to_the_device_is_not_split_off_from_its_loop():
    def kernel(c):
        for i in range(len(c)):
            for j in range(len(c)):
                c[j] += c[i]
            c[i] *= 0.5

    args, steps = (random(5),), (SerialOffload("j"), TransferMinimization())
    scheduled(kernel, args, *steps, target="cuda")
    refused(kernel, args, *steps, LoopDistribution("i"), reason="across a copy", target="cuda")


def test_an_update_that_is_kept_only_for_its_check_reads_what_was_stored():
    def kernel(x, p):
        unused = np.zeros_like(x)
        for i in range(len(x)):
            x[i] *= 2
            unused[p[i]] += x[i]

    steps = Normalization(), SerialOffload("i"), TransferMinimization()
    scheduled(kernel, (random(5), np.arange(5)), *steps, target="cuda")


def test_a_skew_of_skewed_tiles_is_stopped_by_the_clock(monkeypatch):
    def kernel(A):
        T = np.zeros_like(A)
        return T

    args = (random(9, 9),)
    steps = (
        LoopTiling(("T_1", "T_0"), (4, 2)),
        AffineTiling("T_1.o", ("1 0 0 1, 1 1 0 0, 0 0 1 0",), (2, 3, 16), (1, 2, 0), separate=True),
        AffineTiling(
            "T_1.o.t1", ("1 0 0 0 0, 1 1 0 0 0, 1 1 1 0 0, 0 1 0 1 0",), (4, 2), (2, 0, 1, 3)
        ),
    )
    scheduled(kernel, args, *steps)
    rows = (
        "1 0 0 0 0 0 0 0 1, 0 1 0 0 0 0 0 0 0, 0 0 1 0 0 0 0 0 0, 1 0 0 1 0 0 0 0 1, "
        "1 1 0 0 1 0 0 0 0, 1 0 0 0 1 1 0 0 0, 1 0 0 0 0 0 1 0 0, 0 0 1 1 0 1 0 1 0"
    )
    endless = AffineTiling("T_0.o", (rows,), (1, 0, 3), (0, 7, 4, 1, 3, 2, 5, 6), wavefront=True)
    monkeypatch.setattr("autotune.ir.isl_context._PROOF_SECONDS", 0)
    refused(kernel, args, *steps, endless, reason="step 5.*too intricate .* limit of . s")
    monkeypatch.undo()
    agrees(kernel, random(9, 7))


@pytest.mark.parametrize("strict", [False, True])
def test_a_sum_in_order_keeps_terms_that_it_reads_backwards(strict):
    def kernel(A, B):
        rows = pairs = 0.0
        for i in range(len(A)):
            for k in range(A.shape[1]):
                rows += A[i, A.shape[1] - 1 - k]
        for i in range(len(B)):
            pairs += B[i, 1]
            pairs += B[i, 0]
        return rows, pairs

    compiled = autotune.kernel(kernel, target="cpu", strict_fp=strict)
    assert_agrees(compiled, kernel, (random(100, 3), random(7, 7)))


def test_overlapping_stores_of_an_unrolled_nest_keep_their_order():
    def kernel(A, out):
        T = np.empty((11, 3))
        for i in range(12):
            if i < 11:
                for j in range(3):
                    T[i, j] = A[i, j]
            if i >= 2:
                for j in range(3):
                    T[i - 1, j] += T[i - 2, j]
        for j in range(3):
            for i in range(11):
                out[11 - i, j] -= T[i, j] * A[i + 2, j + 2]

    args = random(24, 24), random(24, 24)
    assert_agrees(autotune.build(kernel, args, schedule=Schedule()), kernel, args)


def test_the_compiler_does_not_move_a_store_before_a_guarded_read():
    def kernel(A, B, y, R, p):
        for i in range(1):
            for j in range(11):
                for k in range(7):
                    if k % 2 == 0:
                        A[p[i], i] += 0.25 * B[i, k] + 0.25 * y[k]
                    B[j, k] += R[j, i + 1] - y[i] * R[0, j // 2]

    args = random(24, 24), random(24, 24), random(24), random(24, 24), np.arange(24, dtype="uint8")
    scheduled(kernel, args, Multithreading("k", 3), LoopUnrolling("i", 4))


TWO_BUFFERS = (
    LoopInterchange(("j", "i", "k")),
    LoopTiling(("j", "i"), (4, 7)),
    LoopInterchange(("k", "i.i", "j.i")),
    Vectorization("j.i", 4),
    LoopUnrolling("i.i", 7),
    LocalAccumulation("k"),
    LoopUnrolling("k", 1),
    Packing("j.o", "i.i"),
)


def test_buffers_that_are_alive_at_once_do_not_share_the_stack():
    def kernel(C, A, B):
        for i in range(7):
            for j in range(7):
                for k in range(7):
                    C[i, j] += A[7 - i, 7 - k] * B[k, j]

    scheduled(kernel, (random(7, 7), random(16, 16), random(7, 7)), *TWO_BUFFERS)


def test_the_compiler_does_not_swap_loops_whose_store_overwrites_itself():
    def kernel(A, x, y):
        for i in range(11):
            for j in range(7):
                y[i + j] = A[j, i] + x[j]

    scheduled(kernel, (random(24, 24), random(24), random(24)), LoopUnrolling("j", 4))


def vectorised_outside(A, B, y):
    for i in range(100):
        for j in range(100):
            y[i + j] = A[0, 2 * j + i] + B[0, j]


def masked_rows(A, B, y):
    T = np.empty((64, 4))
    for i in range(64):
        for j in range(4):
            T[i, j] = y[4 * i + j] if A[0, 4 * i + 3 - j] > 1 else B[0, 4 * i + j]
    return T


def masked_pairs(A, B, y):
    for i in range(64):
        y[2 * i] = B[0, 2 * i + 1] if A[0, 2 * i] > 1 else 0
        y[2 * i + 1] = B[0, 2 * i] if A[0, 2 * i + 1] > 1 else 0


@pytest.mark.parametrize("schedule", [Schedule(), None], ids=["as written", "default"])
@pytest.mark.parametrize("kernel", [vectorised_outside, masked_rows, masked_pairs])
def test_loops_that_gcc_would_miscompile(kernel, schedule):
    args = random(7, 300), random(7, 300) - 3, random(300)
    assert_agrees(autotune.build(kernel, args, target="cpu", schedule=schedule), kernel, args)


def test_loops_from_isl_that_miss_an_iteration_are_refused():
    def kernel(n, A):
        for i in range(n):
            A[i] = 1

    steps = (
        LoopTiling(("i",), (4,)),
        AffineTiling("i.i", ("1 1",), (4,), (0,)),
        LoopInterchange(("i.i.p0", "i.o", "i.i.t0")),
    )
    skew = AffineTiling("i.o", ("1 0 0, 1 1 0",), (4, 4), (0, 1), wavefront=True, separate=True)
    scheduled(kernel, (3, random(9)), *steps)
    refused(kernel, (3, random(9)), *steps, skew, reason="step 5.*miss or repeat iterations")
