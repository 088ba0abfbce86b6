import numpy as np
import pytest

import autotune
from autotune.ir.nodes import Alloc, Free
from autotune.ir.tree import find_all
from autotune.transformations import (
    GpuOffload,
    LoopCollapse,
    Multithreading,
    NestedParallelization,
    ThreadCoarsening,
)
from tests import kernels
from tests.support import copies, driver_calls, program_of, random, refused, scheduled


def every_third(y, x, start, stop):
    for i in range(start, stop, 3):
        y[i] = x[i] + i


def two_nests(z, y, x):
    for i in range(x.shape[0]):
        y[i] = x[i] + 1
    for j in range(x.shape[0]):
        z[j] = y[-1 - j]


@pytest.mark.parametrize(("dimension", "block"), [("x", 32), ("y", 7), ("z", 1)])
def test_any_start_stride_dimension_and_block(dialect, dimension, block):
    scheduled(
        every_third,
        (random(200), random(200), 5, 190),
        GpuOffload("i", dimension, block),
        target=dialect,
    )


def test_only_the_touched_rows_are_copied(dialect):
    built = scheduled(
        every_third, (random(1000), random(1000), 500, 510), GpuOffload("i"), target=dialect
    )
    assert [transfer.nbytes for transfer in built.transfers] == [80, 80, 80]


def test_an_empty_range_launches_and_copies_nothing(dialect):
    with driver_calls() as counts:
        built = scheduled(
            every_third, (random(9), random(9), 5, 5), GpuOffload("i"), target=dialect
        )
    assert counts["launches"] == 0
    assert built.transfers == []


def test_the_copy_in_goes_only_if_everything_is_overwritten_unread(dialect):
    def sometimes(B, A):
        for i in range(A.shape[0]):
            for j in range(A.shape[1]):
                if A[i, j] > 1:
                    B[i, j] = 0

    def copies_in(function, args):
        return ("B", "in") in copies(scheduled(function, args, GpuOffload("i"), target=dialect))

    assert not copies_in(kernels.scale, kernels.pair())
    assert copies_in(kernels.scale, (random(13, 40), random(13, 37)))
    assert copies_in(sometimes, kernels.pair())
    assert copies_in(lambda B, A: kernels.row_sums(B, A), (random(13), random(13, 5)))


def test_each_nest_has_buffers_of_its_own(dialect):
    args, steps = (random(50), random(50), random(50)), (GpuOffload("i"), GpuOffload("j"))
    body = program_of(two_nests, args, *steps).body
    assert (
        [s.array for s in find_all(body, Alloc)]
        == [s.array for s in find_all(body, Free)]
        == ["y", "x", "z", "y"]
    )
    assert ("y", "in") in copies(scheduled(two_nests, args, *steps, target=dialect))


def test_a_scalar_result_lives_in_a_buffer(dialect):
    built = scheduled(kernels.total, (random(300),), GpuOffload("i"), target=dialect)
    assert [(t.array, t.nbytes) for t in built.transfers if t.direction == "out"] == [("result", 8)]


def test_locals_go_on_the_threads_stack(dialect):
    def reverse_rows(A):
        for i in range(A.shape[0]):
            row = np.empty(A.shape[1])
            for j in range(A.shape[1]):
                row[j] = A[i, j]
            for k in range(A.shape[1]):
                A[i, k] = row[-1 - k]

    assert copies(scheduled(reverse_rows, (random(40, 5),), GpuOffload("i"), target=dialect)) == [
        ("A", "in"),
        ("A", "out"),
    ]
    refused(
        reverse_rows,
        (random(2, 9000),),
        GpuOffload("i"),
        reason="too large for a thread",
        target=dialect,
    )
    steps = GpuOffload("i"), NestedParallelization("j")
    refused(reverse_rows, (random(4, 5),), *steps, reason="only part of `row`", target=dialect)


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([GpuOffload("i"), GpuOffload("j")], "inside a GPU kernel already"),
        ([GpuOffload("j"), GpuOffload("i")], "on the device already"),
        ([GpuOffload("i"), GpuOffload("i.t")], "already runs as gpu threads"),
        ([Multithreading("i"), GpuOffload("j")], "CPU-parallel"),
        ([GpuOffload("i", "w")], "unknown dimension"),
        ([GpuOffload("i", "x", 0)], "block size must be between 1"),
    ],
)
def test_refusals(dialect, steps, reason):
    refused(kernels.scale, kernels.pair(), *steps, reason=reason, target=dialect)


def test_a_scalar_that_iterations_overwrite_keeps_the_loop_on_the_host(dialect):
    def last(x):
        latest = 0.0
        for i in range(x.shape[0]):
            latest = x[i]
        return latest

    refused(
        last,
        (random(9),),
        GpuOffload("i"),
        reason="`latest` is written after it is written",
        target=dialect,
    )


def test_a_gpu_schedule_is_refused_on_the_cpu():
    refused(kernels.scale, kernels.pair(), GpuOffload("i"), reason="target is a CPU")


def test_overlapping_arguments_do_not_become_independent_copies(dialect):
    x = random(50)
    built = scheduled(every_third, (x, x, 0, 50), GpuOffload("i"), target=dialect)
    assert copies(built) == [("y", "in"), ("y", "out")]
    with pytest.raises(autotune.AutotuneError, match="overlap"):
        built(x[3:], x[:-3], 0, 40)


def test_a_bad_subscript_on_the_device_raises(dialect):
    built = scheduled(
        kernels.scatter, (np.zeros(5), np.arange(70) % 5), GpuOffload("i"), target=dialect
    )
    with pytest.raises(IndexError, match="out of range"):
        built(np.zeros(5), np.arange(70))


@pytest.mark.parametrize("stride", [1, 8])
def test_a_collapsed_and_coarsened_map(dialect, stride):
    steps = (
        LoopCollapse("i", "j"),
        ThreadCoarsening("i.flat", 3, stride),
        GpuOffload("i.flat.o", "x", 8),
    )
    scheduled(kernels.scale, kernels.pair(), *steps, target=dialect)
