"""Transfer nodes, their minimisation, and library nodes."""

from dataclasses import replace

import numpy as np
import pytest

import autotune
from autotune.ir.expr import Const, Sym
from autotune.ir.limits import architecture
from autotune.ir.nodes import Alloc, CopyIn, CopyOut, Free, Launch, Region, Storage
from autotune.ir.tree import substitute_in
from autotune.ir.work import operations
from autotune.transformations import (
    GpuOffload,
    LibraryOffload,
    Schedule,
    SerialOffload,
    TransferExtraction,
    TransferMinimization,
)
from benchmarks.gpu_kernels import batched_matmul, floats
from examples.stencil import heat
from tests import kernels
from tests.support import assert_agrees, copies, program_of, random, refused, scheduled, text_of

MINIMISE = TransferMinimization()


def extracted(loop):
    return LibraryOffload(loop), TransferExtraction(f"{loop}.kernel")


def test_transfers_are_values_with_symbolic_sizes():
    rows = Region("A", Const(0), Sym("n"))
    assert CopyIn(rows) == CopyIn(Region("A", Const(0), Sym("n")))
    others = (
        CopyOut(rows),
        CopyIn(Region("B", Const(0), Sym("n"))),
        CopyIn(Region("A", Const(1), Sym("n"))),
    )
    assert CopyIn(rows) not in others
    assert substitute_in((CopyIn(rows),), {"n": Const(7)}) == (
        CopyIn(Region("A", Const(0), Const(7))),
    )


def test_transfers_are_four_kinds_of_node_and_cost_no_flops():
    plain, offloaded = (
        program_of(kernels.row_sums, (random(32), random(32, 5)), *steps)
        for steps in ([], [GpuOffload("i")])
    )
    assert [type(s) for s in offloaded.body] == [
        Alloc,
        CopyIn,
        Alloc,
        CopyIn,
        Launch,
        CopyOut,
        Free,
        Free,
    ]
    assert operations(offloaded, offloaded.body) == operations(plain, plain.body)


@pytest.mark.parametrize("steps", [0, 1, 5])
def test_a_time_loop_moves_each_array_in_once_and_out_once(dialect, steps):
    args = *kernels.pair(), steps
    built = autotune.build(heat, args, target=dialect, emulate=True)
    assert_agrees(built, heat, args)
    assert copies(built) == [("A", "in"), ("A", "out"), ("B", "in"), ("B", "out")]


def test_minimising_twice_changes_nothing():
    steps = GpuOffload("i"), GpuOffload("i#2"), MINIMISE
    assert text_of(heat, (*kernels.pair(), 3), *steps, MINIMISE) == text_of(
        heat, (*kernels.pair(), 3), *steps
    )


def test_a_use_on_the_host_stops_the_cancelling(dialect):
    def interrupted(y, x, z):
        for i in range(x.shape[0]):
            y[i] = x[i] + 1
            z[i] = x[i] * 2
        y[0] = y[3] * 2
        for j in range(x.shape[0]):
            z[j] += y[j] + x[j]

    built = scheduled(
        interrupted,
        (random(9), random(9), random(9)),
        GpuOffload("i"),
        GpuOffload("j"),
        MINIMISE,
        target=dialect,
    )
    assert copies(built) == [("x", "in"), ("y", "in"), ("y", "out"), ("z", "out")]


def test_regions_of_equal_size_are_not_confused(dialect):
    def halves(x, n):
        for i in range(n):
            x[i] += 1
        for j in range(n, 2 * n):
            x[j] *= 2

    def moving_row(A):
        for t in range(1, A.shape[0] - 1):
            for i in range(A.shape[1]):
                A[t + 1, i] += A[t, i]

    scheduled(halves, (random(30), 10), GpuOffload("i"), GpuOffload("j"), MINIMISE, target=dialect)
    built = scheduled(moving_row, (random(6, 10),), GpuOffload("i"), MINIMISE, target=dialect)
    assert [transfer.nbytes for transfer in built.transfers] == [400, 320]


@pytest.mark.parametrize("limit", [0.0, 3.0, 1e9])
def test_validity_through_branches_and_while_loops(dialect, limit):
    def wander(x, y, limit):
        turns = 0
        while turns < 6 and x[0] < 50:
            if y[1] < limit:
                for i in range(x.shape[0]):
                    x[i] += y[i]
            else:
                x[2] -= 1
                y[1] = 0
            for j in range(x.shape[0]):
                y[j] += x[j]
            turns += 1

    scheduled(
        wander,
        (random(9), random(9), limit),
        GpuOffload("i"),
        GpuOffload("j"),
        MINIMISE,
        target=dialect,
    )


def test_a_temporary_never_travels_but_a_written_argument_does(dialect):
    def staged(unread, z, x):
        t = np.empty_like(x)
        for i in range(x.shape[0]):
            t[i] = unread[i] = x[i] + 1
        for j in range(x.shape[0]):
            z[j] = t[-1 - j]

    built = scheduled(
        staged,
        (random(9), random(9), random(9)),
        GpuOffload("i"),
        GpuOffload("j"),
        MINIMISE,
        target=dialect,
    )
    assert copies(built) == [("unread", "out"), ("x", "in"), ("z", "out")]


def test_scalar_work_between_kernels_can_stay_on_the_device(dialect):
    def eliminate(A):
        for k in range(A.shape[0]):
            A[k, k] = np.sqrt(A[k, k] + A[k - 1, k])
            for i in range(k + 1, A.shape[0]):
                A[k, i] /= A[k, k]

    args = (random(7, 7),)
    assert len(scheduled(eliminate, args, GpuOffload("i"), MINIMISE, target=dialect).transfers) > 7
    assert (
        len(
            scheduled(
                eliminate, args, GpuOffload("i"), SerialOffload("k"), MINIMISE, target=dialect
            ).transfers
        )
        == 2
    )


def test_arrays_that_live_on_the_device_move_only_for_the_host():
    def resident(*steps):
        program = program_of(kernels.scale, kernels.pair())
        program = replace(
            program, arguments=tuple(replace(c, storage=Storage.DEVICE) for c in program.arguments)
        )
        return [type(s).__name__ for s in Schedule(steps).apply(program, architecture("cuda")).body]

    assert resident(GpuOffload("i")) == ["Launch"]
    assert resident() == ["CopyOut", "Loop", "CopyIn"]


def set_map_copy(z, y, x):
    for i in range(x.shape[0]):
        y[i] = 0
    for j in range(x.shape[0]):
        y[j] += x[j] * x[-1 - j]
    for k in range(x.shape[0]):
        z[k] = y[k]


def test_memset_map_and_memcpy_make_no_trip_to_the_host(dialect):
    args = random(50), random(50), random(50)
    steps = *extracted("i"), GpuOffload("j"), *extracted("k"), MINIMISE
    default = autotune.build(set_map_copy, args, target=dialect, emulate=True)
    assert_agrees(default, set_map_copy, args)
    for built in (default, scheduled(set_map_copy, args, *steps, target=dialect)):
        assert copies(built) == [("x", "in"), ("y", "out"), ("z", "out")]


def test_transfers_inside_a_library_node_cannot_be_removed(dialect):
    steps = LibraryOffload("i"), GpuOffload("j"), LibraryOffload("k"), MINIMISE
    built = scheduled(set_map_copy, (random(50), random(50), random(50)), *steps, target=dialect)
    assert copies(built).count(("y", "in")) == 2


def test_extraction_spells_the_transfers_out():
    args = random(50), random(50), random(50)
    body = program_of(set_map_copy, args, *extracted("k")).body[2:]
    assert [type(s) for s in body] == [Alloc, Alloc, CopyIn, Launch, CopyOut, Free, Free]
    assert [s.region.array for s in body if isinstance(s, CopyIn | CopyOut)] == ["y", "z"]
    refused(
        set_map_copy,
        args,
        *extracted("k"),
        TransferExtraction("k.kernel"),
        reason="no transfers of its own",
        target="cuda",
    )


def test_a_memcpy_between_overlapping_regions_of_one_array(dialect):
    def shift_down(x):
        for i in range(20):
            x[i + 2] = x[i + 5]

    def smear_up(x):
        for i in range(20):
            x[i + 5] = x[i + 2]

    scheduled(shift_down, (random(30),), *extracted("i"), MINIMISE, target=dialect)
    refused(smear_up, (random(30),), LibraryOffload("i"), reason="is read after", target=dialect)


def test_a_memset_of_part_of_each_row_keeps_the_rest(dialect):
    def clear(A, value):
        for i in range(1, A.shape[0]):
            for j in range(2, 9, 2):
                A[i, j] = value

    assert ("A", "in") in copies(
        scheduled(clear, (random(5, 11), 2.5), *extracted("i"), target=dialect)
    )


def test_matmul_nodes(dialect):
    def scaled_transposed(C, A, B, alpha):
        for i in range(C.shape[0]):
            for j in range(C.shape[1]):
                for k in range(A.shape[0]):
                    C[i, j] -= alpha * B[k, j] * A[k, i]

    scheduled(kernels.multiply, kernels.triple(), *extracted("i"), target=dialect)
    scheduled(
        batched_matmul, floats((3, 4, 5), (3, 4, 6), (3, 6, 5)), LibraryOffload("b"), target=dialect
    )
    args = random(4, 5), random(6, 4), random(6, 5), 0.25
    scheduled(scaled_transposed, args, *extracted("i"), target=dialect)
    refused(
        kernels.scale,
        kernels.pair(),
        LibraryOffload("i"),
        reason="no memset, memcpy or matmul",
        target=dialect,
    )


def test_the_vendor_blas_is_a_candidate_that_can_be_switched_off():
    def uses_blas(blas):
        schedules = autotune.sample(
            kernels.multiply, kernels.triple(3, 4, 5), target="cuda", count=25, seed=2, blas=blas
        )
        return any(
            isinstance(step, LibraryOffload) for schedule in schedules for step in schedule.steps
        )

    assert uses_blas(True)
    assert not uses_blas(False)
