"""Small kernels that several tests use."""

from tests.support import random


def scale(B, A):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            B[i, j] = 2 * A[i, j] + 1


def multiply(C, A, B):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


def skewed(A):
    for i in range(1, A.shape[0]):
        for j in range(A.shape[1] - 1):
            A[i, j] = A[i - 1, j + 1] + 1


def prefix_sum(x):
    for i in range(1, x.shape[0]):
        x[i] = x[i] + x[i - 1]


def total(x):
    result = 0
    for i in range(x.shape[0]):
        result += x[i]
    return result


def row_sums(y, A):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            y[i] += A[i, j]


def scatter(counts, bins):
    for i in range(bins.shape[0]):
        counts[bins[i]] += 1


def pair(m=13, n=37):
    return random(m, n, seed=1), random(m, n)


def triple(m=13, n=19, k=11, dtype="float64"):
    return random(m, n, dtype=dtype), random(m, k, dtype=dtype), random(k, n, dtype=dtype)
