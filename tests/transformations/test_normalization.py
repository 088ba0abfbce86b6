import pytest

import autotune
from autotune.transformations import LoopTiling, Normalization
from tests import kernels
from tests.support import assert_agrees, random, refused, scheduled, text_of


def ikj(C, A, B):
    for i in range(C.shape[0]):
        for k in range(A.shape[1]):
            a = A[i, k]
            for j in range(C.shape[1]):
                C[i, j] = C[i, j] + a * B[k, j]


def with_scalar(C, A, B):
    for j in range(C.shape[1]):
        for i in range(C.shape[0]):
            total = C[i, j]
            for k in range(A.shape[1]):
                total += A[i, k] * B[k, j]
            C[i, j] = total


@pytest.mark.parametrize("spelling", [kernels.multiply, ikj, with_scalar])
def test_spellings_of_matmul_meet(spelling):
    scheduled(spelling, kernels.triple())
    assert text_of(spelling, kernels.triple(), Normalization()) == (
        "for i in range(0, C.shape[0]):\n"
        "  for k in range(0, A.shape[1]):\n"
        "    for j in range(0, C.shape[1]):\n"
        "      C[i, j] += A[i, k] * B[k, j]\n"
    )


def test_a_sum_stays_apart_from_an_element_that_it_reads():
    def in_place(x, A):
        for i in range(x.shape[0]):
            total = 0.0
            for j in range(x.shape[0]):
                total += A[i, j] * x[j]
            x[i] = total

    scheduled(in_place, (random(6), random(6, 6)))


def test_a_scalar_is_not_forwarded_past_a_store_to_what_it_read():
    def rotate(A):
        for i in range(A.shape[0]):
            pivot = A[i, 0]
            for j in range(A.shape[1]):
                A[i, j] /= pivot

    scheduled(rotate, (random(4, 5),))


def test_it_comes_first():
    refused(
        kernels.scale,
        kernels.pair(),
        LoopTiling(("i",), (4,)),
        Normalization(),
        reason="first step",
    )


def test_a_sum_that_is_scaled_afterwards_still_gets_register_tiles():
    def gemm(C, A, B, alpha):
        for i in range(C.shape[0]):
            for j in range(i, C.shape[1]):
                total = 0.0
                for k in range(A.shape[1]):
                    total += A[i, k] * B[k, j]
                C[i, j] = alpha * total + 0.5 * C[i, j]

    args = random(41, 53), random(41, 37), random(37, 53), 1.5
    built = autotune.build(gemm, args, target="cpu")
    assert "Packing" in str(built.schedule)
    assert_agrees(built, gemm, args)
