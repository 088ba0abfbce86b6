"""Shared memory, block-wide reductions, and the guards around their barriers."""

from dataclasses import replace

import numpy as np
import pytest

from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import symbols
from autotune.ir.kernels import is_index_guard
from autotune.ir.limits import architecture
from autotune.ir.nodes import Assign, Barrier
from autotune.ir.tree import map_statements, specialise, walk_paths
from autotune.ir.verifier import verify
from autotune.transformations import (
    BlockCooperation,
    BlockGrouping,
    BoundsPropagation,
    DoubleBuffering,
    GpuOffload,
    LocalAccumulation,
    LoopInterchange,
    LoopTiling,
    NestedParallelization,
    SharedAccumulation,
    SharedMemoryStaging,
)
from benchmarks.gpu_kernels import layer_norm
from examples.softmax import softmax
from tests import kernels
from tests.support import module_from, program_of, random, refused, scheduled

PROPAGATE = BoundsPropagation("i.kernel")


def blur(y, x):
    for i in range(3, x.shape[0] - 3):
        y[i] = x[i - 3] + x[i] + x[i + 3]


STAGED_BLUR = GpuOffload("i", "x", 4), SharedMemoryStaging("i.t", "x")


def test_padding_threads_must_reach_the_barrier(dialect):
    steps = (
        GpuOffload("i", "y", 4),
        NestedParallelization("j", "x", 8),
        SharedMemoryStaging("j.t", "A"),
    )
    refused(kernels.scale, kernels.pair(), *steps, reason="differs between threads", target=dialect)
    scheduled(kernels.scale, kernels.pair(), *steps, PROPAGATE, target=dialect)


def test_a_tile_wider_than_the_block_is_loaded_whole(dialect):
    built = scheduled(blur, (random(33), random(33)), *STAGED_BLUR, PROPAGATE, target=dialect)
    assert "tile0_[10]" in built.source


def test_work_is_guarded_but_barriers_and_copies_are_not():
    program = program_of(blur, (random(33), random(33)), *STAGED_BLUR, PROPAGATE)
    under_map_guard = {
        statement.target.array if isinstance(statement, Assign) else "barrier": any(
            is_index_guard(step) and "i.t" in symbols(step.condition) for step in path
        )
        for statement, path in walk_paths(program.body)
        if isinstance(statement, Assign | Barrier)
    }
    assert under_map_guard == {
        "i.t.tile0.held": False,
        "i.t.tile0": False,
        "barrier": False,
        "y": True,
    }
    assert PROPAGATE.apply(program) == program


def test_guards_follow_effects_not_mentions(dialect):
    def indirect(y, x, A):
        for i in range(y.shape[0]):
            place = i
            if x[i] > 1:
                place = i + 0
            total = 0.0
            for k in range(A.shape[0]):
                total += A[k]
            x[i] = y[place] + total * total

    steps = (
        GpuOffload("i", "x", 8),
        LoopTiling(("k",), (4,)),
        SharedMemoryStaging("k.o", "A"),
        PROPAGATE,
    )
    scheduled(indirect, (random(13), random(13), random(9)), *steps, target=dialect)


def test_a_barrier_under_a_divergent_branch_or_loop_is_illegal(dialect):
    def branching(y, x):
        for i in range(y.shape[0]):
            if y[i] > 1:
                for k in range(4):
                    y[i] += x[k]

    def triangular(y, x):
        for i in range(y.shape[0]):
            for k in range(i):
                y[i] += x[k]

    for function in (branching, triangular):
        steps = GpuOffload("i", "x", 8), SharedMemoryStaging("k", "x"), PROPAGATE
        refused(
            function,
            (random(13), random(13)),
            *steps,
            reason="step 4.*differs between threads",
            target=dialect,
        )


@pytest.mark.parametrize("flag", [0.0, 1.0])
def test_uniform_while_loops_and_both_arms_of_a_branch(dialect, flag):
    def iterate(y, x, flag):
        for i in range(y.shape[0]):
            turns = 0
            while turns < 3:
                if flag > 0.5:
                    for k in range(4):
                        y[i] += x[k]
                else:
                    for m in range(2):
                        y[i] *= x[m + 1]
                turns += 1

    steps = (
        GpuOffload("i", "x", 8),
        SharedMemoryStaging("k", "x"),
        SharedMemoryStaging("m", "x"),
        PROPAGATE,
    )
    scheduled(iterate, (random(13), random(4), flag), *steps, target=dialect)


def test_what_the_kernel_writes_is_not_staged(dialect):
    refused(
        blur,
        (random(9), random(9)),
        GpuOffload("i"),
        SharedMemoryStaging("i.t", "y"),
        reason="writes `y`",
        target=dialect,
    )


@pytest.mark.parametrize(
    "extra", [(), (DoubleBuffering("k.o"),), (BlockGrouping("i.kernel", 3),)], ids=str
)
@pytest.mark.parametrize("shape", [(16, 24, 12), (19, 21, 11), (5, 5, 0)])
def test_a_tiled_reduction(dialect, shape, extra):
    steps = (
        LoopInterchange(("i", "j", "k")),
        LoopTiling(("k",), (4,)),
        GpuOffload("i", "y", 4),
        NestedParallelization("j", "x", 8),
        LocalAccumulation("k.o"),
        SharedMemoryStaging("k.o", "A", vector=2, padding=1, transposed=True),
        SharedMemoryStaging("k.o", "B", vector=4),
    )
    scheduled(kernels.multiply, kernels.triple(*shape), *steps, *extra, PROPAGATE, target=dialect)


@pytest.mark.parametrize(("rows", "threads"), [(1, 256), (3, 8), (4, 64), (2, 128)])
def test_a_reduction_and_its_consumer_in_one_kernel(dialect, rows, threads):
    steps = GpuOffload("i", "y", rows), BlockCooperation("i.t", threads), PROPAGATE
    source = scheduled(softmax, kernels.pair(7, 150), *steps, target=dialect).source
    assert source.count("__global__") == 1
    warp = {"cuda": 32, "hip": 64}[dialect]
    assert f"distance, {min(threads, warp)})" in source
    assert ("__shared__" in source) == (threads > warp)
    scheduled(layer_norm, (*kernels.pair(7, 150), random(150), random(150)), *steps, target=dialect)


def test_one_thread_of_a_row_stores_its_result(dialect):
    steps = GpuOffload("i", "y", 2), BlockCooperation("i.t", 16), PROPAGATE
    scheduled(
        kernels.row_sums,
        (random(7, dtype="int8"), random(7, 50, dtype="int8")),
        *steps,
        target=dialect,
    )


def test_bins_in_shared_memory(dialect):
    steps = GpuOffload("i", "x", 32), SharedAccumulation("i.t", "counts"), PROPAGATE
    scheduled(
        kernels.scatter,
        (np.ones(50, np.int32), random(333, dtype="int32") % 50),
        *steps,
        target=dialect,
    )


def test_threads_that_hand_on_global_memory_need_their_barrier():
    def mirrored(B, A):
        for i in range(A.shape[0]):
            for j in range(A.shape[1]):
                A[i, j] *= 2
            for k in range(A.shape[1]):
                B[i, k] = A[i, A.shape[1] - 1 - k]

    program = program_of(
        mirrored,
        (random(5, 70), random(5, 70)),
        GpuOffload("i", "y", 2),
        BlockCooperation("i.t", 32),
    )
    body = map_statements(program.body, lambda s: [] if isinstance(s, Barrier) else [s])
    with pytest.raises(IllegalScheduleError, match="with no barrier after"):
        verify(specialise(replace(program, body=body), dict(program.sizes)), architecture("cuda"))


@pytest.mark.parametrize(
    ("start", "read", "needs_barrier"),
    [(0, "k", False), (32, "k", False), (0, "k + 32", False), (1, "k", True), (0, "k + 1", True)],
)
def test_a_thread_that_keeps_to_its_elements_needs_no_barrier(tmp_path, start, read, needs_barrier):
    source = f"""
        def f(B, A):
            for i in range(A.shape[0]):
                total = 0.0
                for j in range(A.shape[1]):
                    A[i, j] *= 2
                    total += A[i, j]
                for k in range({start}, A.shape[1] - 32):
                    B[i, k] = A[i, {read}] / total
    """
    function, args = module_from(tmp_path / "rows.py", source).f, (random(3, 99), random(3, 99))
    steps = GpuOffload("i", "y", 1), BlockCooperation("i.t", 32), PROPAGATE
    built = scheduled(function, args, *steps, target="cuda")
    assert ("__syncthreads" in built.source) == needs_barrier
