"""Heat diffusion: a five-point stencil that sweeps back and forth between two grids."""

import numpy as np

import autotune


@autotune.kernel
def heat(A, B, steps):
    rows, columns = A.shape
    for _t in range(steps):
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                B[i, j] = 0.2 * (A[i, j] + A[i, j - 1] + A[i, j + 1] + A[i - 1, j] + A[i + 1, j])
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                A[i, j] = 0.2 * (B[i, j] + B[i, j - 1] + B[i, j + 1] + B[i - 1, j] + B[i + 1, j])


def inputs(N=1000, T=40):
    A = np.random.default_rng(0).random((N, N))
    return A, A.copy(), T
