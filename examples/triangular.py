"""A symmetric rank-k update of the lower triangle: C = beta * C + alpha * A @ A.T."""

import numpy as np

import autotune


@autotune.kernel
def rank_update(C, A, alpha, beta):
    for i in range(C.shape[0]):
        for j in range(i + 1):
            C[i, j] *= beta
            for k in range(A.shape[1]):
                C[i, j] += alpha * A[i, k] * A[j, k]


def inputs(N=800, K=600):
    rng = np.random.default_rng(0)
    return rng.random((N, N)), rng.random((N, K)), 1.5, 0.5
