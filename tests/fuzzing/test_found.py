"""What random programs have found, shrunk."""

from autotune.transformations import Vectorization
from tests.support import random, scheduled


def test_an_inner_loop_of_a_vector_loop_keeps_its_dependences():
    def kernel(A, B, T):
        for i in range(13):
            for k in range(11):
                for j in range(13):
                    A[k, i] = max(A[k, i], 2 * T[k, j])
                    B[j, i] += 0.25 * A[k, j]

    scheduled(kernel, tuple(random(28, 28, seed=n) for n in range(3)), Vectorization("k", 4))
