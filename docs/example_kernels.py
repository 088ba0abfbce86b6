"""The kernels on which the docs show each transformation, and their arguments."""

import numpy as np


def scale(B, A):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            B[i, j] = 2 * A[i, j]


def triangle(B, A):
    for i in range(A.shape[0]):
        for j in range(i + 1):
            B[i, j] = A[i, j]


def matmul(C, A, B):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


def half_matmul(C, A, B):
    sums = A.astype(np.float16) @ B.astype(np.float16)
    C[:] = np.maximum(sums, 0)


def row_sums(y, A):
    for i in range(A.shape[0]):
        total = 0.0
        for j in range(A.shape[1]):
            total += A[i, j]
        y[i] = total


def first_columns(y, A):
    for i in range(A.shape[0]):
        y[i] = 1
    for i in range(A.shape[0]):
        for j in range(3):
            y[i] += A[i, j]


def normalise(B, A):
    for i in range(A.shape[0]):
        total = 0.0
        for j in range(A.shape[1]):
            total += A[i, j]
        for j in range(A.shape[1]):
            B[i, j] = A[i, j] / total


def running_sums(B, A):
    for i in range(A.shape[0]):
        for j in range(1, A.shape[1]):
            B[i, j] = B[i, j - 1] + A[i, j]


def two_updates(x, y):
    for i in range(len(x)):
        x[i] = x[i] / 2
        y[i] = y[i] - x[i]


def two_passes(x, y):
    squares = np.empty(len(x))
    for i in range(len(x)):
        squares[i] = x[i] * x[i]
    for j in range(len(x)):
        y[j] = squares[j] + 1


def centred(x, y):
    gaps = x - 0.5
    y[:] = gaps * np.abs(gaps)


def smooth(x, y):
    for i in range(1, len(x) - 1):
        y[i] = x[i - 1] + x[i + 1]


def sweep(x):
    for _t in range(8):
        for i in range(1, len(x)):
            x[i] = (x[i - 1] + x[i]) / 2


def relax(x, y):
    for _t in range(8):
        for i in range(1, len(x) - 1):
            y[i] = x[i - 1] + x[i + 1]
        for j in range(1, len(x) - 1):
            x[j] = y[j - 1] - y[j + 1]


def rescale(x, y):
    for _t in range(8):
        y[0] = y[0] / 2
        for i in range(len(x)):
            x[i] = x[i] * y[0]


def halve(x):
    for _t in range(8):
        for i in range(len(x)):
            x[i] = x[i] / 2


def add_up(x, y):
    for _t in range(8):
        for i in range(len(x)):
            y[i] += x[i]


def pivot(x):
    for k in range(len(x)):
        for i in range(len(x)):
            x[i] = x[i] - x[k]


def histogram(counts, bins):
    for i in range(len(bins)):
        counts[bins[i]] += 1


def softplus(y, x):
    for i in range(len(x)):
        y[i] = np.log(1 + np.exp(x[i]))


def arguments(function):
    """A capital letter is a matrix of 64 by 64, and any other name a vector of 64."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    return tuple(
        np.ones((64, 64) if name.isupper() else 64, np.int32 if function is histogram else float)
        for name in names
    )


def spectrum(A):
    return np.abs(np.fft.fft(A))
