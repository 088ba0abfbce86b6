"""Faults planted behind the transformations' backs."""

from dataclasses import replace

import pytest

from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import Load, Op, Sym, op
from autotune.ir.limits import architecture
from autotune.ir.nodes import Alloc, Assign, Barrier, Free, HeapAlloc, Loop, Mode
from autotune.ir.tree import find_all, locate, map_statements, specialise, with_replaced
from autotune.ir.verifier import verify
from autotune.targets import lowering
from autotune.targets.artifact import generate
from autotune.targets.machine import find_target
from autotune.transformations import (
    BoundsPropagation,
    GpuOffload,
    Multithreading,
    NestedParallelization,
    Normalization,
    SharedMemoryStaging,
)
from tests import kernels
from tests.support import program_of, random


def rejected(program, reason):
    with pytest.raises(IllegalScheduleError, match=reason):
        verify(specialise(program, dict(program.sizes)), architecture("cuda"))


def with_loop(program, name, **changes):
    loop, _ = locate(program, name)
    return with_replaced(program, loop, replace(loop, **changes))


@pytest.mark.parametrize("mode", [Mode.THREADS, Mode.VECTOR])
def test_a_race(mode):
    program = program_of(kernels.prefix_sum, (random(9),))
    rejected(with_loop(program, "i", mode=mode, width=4), "would race")


def test_an_access_out_of_bounds():
    program = program_of(kernels.scale, kernels.pair())
    longer = op("add", locate(program, "j")[0].stop, 1)
    rejected(with_loop(program, "j", stop=longer), "out of bounds")


def test_an_index_outside_its_loop():
    program = program_of(kernels.scale, kernels.pair())
    loop, _ = locate(program, "j")
    rejected(with_replaced(program, loop, *loop.body), "`j` is used outside its loop")


def test_a_forgotten_atomic():
    program = program_of(kernels.total, (random(99),), Normalization(), GpuOffload("i"))
    (update,) = (store for store in find_all(program.body, Assign) if store.atomic)
    rejected(with_replaced(program, update, replace(update, atomic=False)), "needs an atomic")


@pytest.mark.parametrize("position", [0, 1])
def test_a_missing_barrier(position):
    steps = (
        GpuOffload("i", "y", 4),
        NestedParallelization("j", "x", 8),
        SharedMemoryStaging("j.t", "A"),
        BoundsPropagation("i.kernel"),
    )
    program = program_of(kernels.scale, kernels.pair(), *steps)
    rejected(
        with_replaced(program, find_all(program.body, Barrier)[position]), "barrier is missing"
    )


@pytest.mark.parametrize(
    ("kind", "times", "reason"),
    [
        (Free, 0, "never freed"),
        (Free, 2, "no device buffer"),
        (Alloc, 0, "no device buffer"),
        (Alloc, 2, "allocated twice"),
    ],
)
def test_the_life_of_device_buffers(kind, times, reason):
    program = program_of(kernels.scale, kernels.pair(), GpuOffload("i"))
    body = map_statements(program.body, lambda s: [s] * (times if isinstance(s, kind) else 1))
    rejected(replace(program, body=body), reason)


def test_too_many_copies():
    program = program_of(kernels.multiply, kernels.triple())
    for name in "ijk":
        program = with_loop(program, name, mode=Mode.UNROLLED, width=32)
    rejected(program, "32768 copies")


def test_a_container_outside_its_scope():
    program = program_of(kernels.total, (random(9),))
    rejected(replace(program, locals=()), "outside its scope")


def test_a_buffer_that_outlives_its_block():
    program = program_of(kernels.scale, kernels.pair())
    loop, _ = locate(program, "i")
    rejected(with_loop(program, "i", body=(Alloc("A"), *loop.body)), "outlives the block")


def test_faults_inside_a_kernel():
    def scans(A):
        for i in range(A.shape[0]):
            for j in range(1, A.shape[1]):
                A[i, j] = A[i, j - 1] / 2

    program = program_of(scans, (random(9, 9),), GpuOffload("i"))
    rejected(with_loop(program, "j", mode=Mode.VECTOR, width=4), "host-only")
    rejected(
        with_loop(program, "j", mode=Mode.GPU_THREADS, width=8, axis="y"), "in an earlier iteration"
    )
    rejected(with_loop(program, "j", mode=Mode.GPU_TEAM, width=8), "changed its size")


X = Load("x", (Sym("i"),), "float64")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"value": Op("nonsense", (X,), "float64")}, "unknown operator `nonsense`"),
        ({"value": Op("sqrt", (X, X), "float64")}, "`sqrt` takes 1 operand"),
        ({"value": Op("bitand", (X, X), "float64")}, "`bitand` cannot give float64"),
        ({"value": op("add", X, Sym("i"))}, "makes int64 of a float"),
        ({"value": Op("cast", (X,), "float128")}, "unknown dtype `float128`"),
        ({"value": replace(X, args=())}, "rank and dtype"),
        ({"value": replace(X, dtype="float32")}, "rank and dtype"),
        ({"combine": "sub"}, "unknown reduction `sub`"),
    ],
)
def test_a_malformed_statement(changes, reason):
    program = program_of(kernels.prefix_sum, (random(9),))
    (store,) = find_all(program.body, Assign)
    with pytest.raises(IllegalScheduleError, match=reason):
        generate(with_replaced(program, store, replace(store, **changes)), find_target("cpu"))


def through_a_temporary(x):
    squares = x * x
    return squares.sum() + squares[::-1][0]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda s: [] if isinstance(s, HeapAlloc) else [s], "while it has no memory"),
        (
            lambda s: [replace(s, partial_results=()) if isinstance(s, Loop) else s],
            "share an accumulator",
        ),
    ],
)
def test_a_faulty_lowering_pass(fault, reason, monkeypatch):
    program = program_of(through_a_temporary, (random(9999),), Normalization())
    for loop in [s for s in program.body if isinstance(s, Loop)]:
        program = Multithreading(loop.name).apply(program)
    generate(program, find_target("cpu"))
    passes = (*lowering.PASSES, lambda p, _: replace(p, body=map_statements(p.body, fault)))
    monkeypatch.setattr(lowering, "PASSES", passes)
    with pytest.raises(IllegalScheduleError, match=reason):
        generate(program, find_target("cpu"))
