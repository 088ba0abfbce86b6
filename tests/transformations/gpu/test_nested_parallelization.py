import numpy as np
import pytest

import autotune
from autotune.ir.limits import architecture
from autotune.transformations import (
    GpuOffload,
    LocalAccumulation,
    LoopTiling,
    LoopWidening,
    NestedParallelization,
    Schedule,
    SharedMemoryStaging,
)
from examples.softmax import softmax
from tests import kernels
from tests.support import assert_agrees, random, refused, scheduled

NESTED = GpuOffload("i", "y", 4), NestedParallelization("j", "x", 8)


@pytest.mark.parametrize("dimensions", ["xy", "yx", "zx", "yz"])
def test_any_loop_on_any_dimension(dialect, dimensions):
    steps = GpuOffload("i", dimensions[0], 3), NestedParallelization("j", dimensions[1], 5)
    assert (
        f"j_t_ = threadIdx.{dimensions[1]}"
        in scheduled(kernels.scale, kernels.pair(), *steps, target=dialect).source
    )


def test_the_parent_must_be_a_gpu_map(dialect):
    refused(
        kernels.scale,
        kernels.pair(),
        NestedParallelization("j"),
        reason="not inside a GPU kernel",
        target=dialect,
    )
    refused(
        kernels.multiply,
        kernels.triple(),
        *NESTED,
        reason="not directly in a GPU map",
        target=dialect,
    )


def test_bounds_from_an_enclosing_map_need_widening(dialect):
    def lower(A):
        for i in range(A.shape[0]):
            for j in range(i):
                A[i, j] = i

    def upper(A):
        for i in range(A.shape[0]):
            for j in range(i, A.shape[0]):
                A[i, j] = i

    def strided(A):
        for i in range(A.shape[0]):
            for j in range(0, A.shape[0], i + 1):
                A[i, j] = i

    for triangle in (lower, upper):
        refused(triangle, (random(19, 19),), *NESTED, reason="bounds depend on `i", target=dialect)
        scheduled(triangle, (random(19, 19),), LoopWidening("i", "j"), *NESTED, target=dialect)
    refused(strided, (random(19, 19),), *NESTED, reason="cannot be spread", target=dialect)


def test_bounds_loaded_inside_the_kernel_are_refused(dialect):
    def ragged(A, lengths):
        for i in range(A.shape[0]):
            for j in range(lengths[i]):
                A[i, j] = 0

    refused(
        ragged,
        (random(5, 5), np.arange(5)),
        *NESTED,
        reason="bounds depend on `stop`",
        target=dialect,
    )


def test_a_block_strides_over_the_grid_past_its_limit(dialect):
    def fill(x):
        for i in range(x.shape[0]):
            x[i] += i

    built = scheduled(fill, (np.zeros(100, np.int32),), GpuOffload("i", "y", 1), target=dialect)
    assert "gridDim" not in built.source
    size = architecture(dialect).grid[1] + 10
    assert_agrees(built, fill, (np.zeros(size, np.int32),))
    assert (
        "+= gridDim.y"
        in scheduled(
            fill, (np.zeros(size, np.int32),), GpuOffload("i", "y", 1), target=dialect
        ).source
    )


def test_indices_widen_with_the_array(dialect):
    def index_type(rows):
        huge = np.broadcast_to(np.float32(0), (rows, 2**16))
        source = autotune.build(
            kernels.scale, (huge[:], huge), target=dialect, schedule=Schedule(NESTED), emulate=True
        ).source
        return "long long" if "* 65536LL" in source else "int"

    assert [index_type(2**14), index_type(2**16)] == ["int", "long long"]


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([GpuOffload("i", "y", 64), NestedParallelization("j", "x", 32)], "2048 threads a block"),
        ([GpuOffload("i", "x", 4), NestedParallelization("j", "x", 4)], "dimension X is taken"),
        ([GpuOffload("i", "x", 1024), SharedMemoryStaging("i.t", "A")], "bytes of shared memory"),
    ],
)
def test_limits(dialect, steps, reason):
    refused(kernels.scale, kernels.pair(), *steps, reason=reason, target=dialect)


def test_the_limit_of_an_axis_is_the_architectures():
    step = GpuOffload("i", "z", 128)
    refused(kernels.scale, kernels.pair(), step, reason="128 threads along Z", target="cuda")
    scheduled(kernels.scale, kernels.pair(), step, target="hip")


def tied(B, C, D, A):
    for i in range(A.shape[0]):
        factor = np.sqrt(A[i, 0])
        D[i] = factor
        for j in range(B.shape[1]):
            B[i, j] = factor * j
        for k in range(C.shape[1]):
            C[i, k] = factor + k


@pytest.mark.parametrize("widths", [(9, 30), (0, 0)])
def test_independent_siblings_run_again_on_each_thread(dialect, widths):
    args = *(random(6, width) for width in widths), random(6), random(6, 2)
    scheduled(tied, args, *NESTED, NestedParallelization("k", "x", 8), target=dialect)
    refused(
        tied,
        args,
        *NESTED,
        NestedParallelization("k", "x", 4),
        reason="share dimension X",
        target=dialect,
    )


def test_a_sibling_may_not_consume_what_the_loop_produces(dialect):
    def first_of_row(D, B, A):
        for i in range(A.shape[0]):
            factor = np.sqrt(A[i, 0])
            for j in range(A.shape[1]):
                B[i, j] = factor * j
            D[i] = B[i, 1] + factor

    with pytest.raises(autotune.AutotuneError, match=r"`B\[.*1\]` is read beside a nested map"):
        autotune.build(
            first_of_row,
            (random(13), *kernels.pair()),
            target=dialect,
            schedule=Schedule(NESTED),
            emulate=True,
        )
    refused(softmax, kernels.pair(), *NESTED, reason="only part of `peak`", target=dialect)


def test_a_sibling_may_not_read_modify_write(dialect):
    def counting(D, B, A):
        for i in range(A.shape[0]):
            factor = np.sqrt(A[i, 0])
            D[i] += factor
            for j in range(A.shape[1]):
                B[i, j] = factor * j

    refused(
        counting,
        (random(13), *kernels.pair()),
        *NESTED,
        reason=r"`D\[.*updated beside",
        target=dialect,
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint64"])
def test_a_nested_reduction_is_private_then_atomic(dialect, dtype):
    steps = (
        LoopTiling(("j",), (8,)),
        GpuOffload("i", "x", 4),
        NestedParallelization("j.o", "y", 2),
        LocalAccumulation("j.i"),
    )
    source = scheduled(
        kernels.row_sums,
        (random(13, dtype=dtype), random(13, 37, dtype=dtype)),
        *steps,
        target=dialect,
    ).source
    assert "atomicAdd" in source
    assert f"atomic_add_{dtype}(&y_[(4 * i_b_) + i_t_], j_i_sum_)" in source


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_other_operators_merge_by_compare_and_swap(dialect, dtype):
    def extremes(largest, product, A):
        for i in range(A.shape[0]):
            for j in range(A.shape[1]):
                largest[i] = np.maximum(largest[i], A[i, j])
                product[i] *= A[i, j]

    args = random(5, dtype=dtype), random(5, dtype=dtype), random(5, 21, dtype=dtype)
    assert "atomicCAS" in scheduled(extremes, args, *NESTED, target=dialect).source


def test_an_operator_that_does_not_commute_stays_sequential(dialect):
    def alternating(y, A):
        for i in range(A.shape[0]):
            for j in range(A.shape[1]):
                y[i] = A[i, j] - y[i]

    refused(
        alternating,
        (random(5), random(5, 9)),
        *NESTED,
        reason="in an earlier iteration",
        target=dialect,
    )


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16"])
def test_narrow_accumulators_stay_sequential(dialect, dtype):
    args = random(5, dtype=dtype), random(5, 9, dtype=dtype)
    refused(kernels.row_sums, args, *NESTED, reason="32 or 64 bits", target=dialect)


def test_strict_fp_forbids_floating_point_atomics(dialect):
    strict = autotune.kernel(kernels.row_sums, strict_fp=True)
    refused(
        strict, (random(5), random(5, 9)), *NESTED, reason="in an earlier iteration", target=dialect
    )
    scheduled(
        strict, (random(5, dtype="int32"), random(5, 9, dtype="int32")), *NESTED, target=dialect
    )
