"""The softmax of each row: a maximum, a sum and a map."""

import numpy as np

import autotune


@autotune.kernel
def softmax(Y, X):
    rows, columns = X.shape
    for i in range(rows):
        peak = -np.inf
        for j in range(columns):
            peak = max(peak, X[i, j])
        total = 0.0
        for j in range(columns):
            Y[i, j] = np.exp(X[i, j] - peak)
            total += Y[i, j]
        for j in range(columns):
            Y[i, j] /= total


def inputs(M=2048, N=2048):
    X = np.random.default_rng(0).standard_normal((M, N), dtype=np.float32)
    return np.empty_like(X), X
