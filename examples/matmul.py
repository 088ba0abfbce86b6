"""Matrix multiplication as three plain loops."""

import numpy as np

import autotune


@autotune.kernel
def matmul(C, A, B):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


def inputs(N=768):
    rng = np.random.default_rng(0)
    A, B = rng.random((2, N, N), dtype=np.float32)
    return np.zeros((N, N), np.float32), A, B
