"""What random programs have found, shrunk."""

from autotune.transformations import GpuOffload, LocalAccumulation, Vectorization
from tests.support import agrees, random, refused, scheduled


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

    steps = GpuOffload("j"), LocalAccumulation("_")
    refused(kernel, (random(5), random(5)), *steps, reason="no device buffer", target="cuda")


def test_a_loop_that_splitting_does_not_free_is_not_split_for_ever():
    def kernel(x):
        for i in range(len(x)):
            for j in range(i):
                x[j] += x[i] + x[j // 2]

    agrees(kernel, random(9))
