"""The NumPy twins of the kernels in cpu_kernels.c, and the sizes at which both are timed."""

import numpy as np


def matmul(n, C, A, B):
    C += A @ B


def batched(b, n, C, A, B):
    C += A @ B.transpose(0, 2, 1)


def gram(n, G, X):
    G += np.tril(X @ X.T)


def min_plus(n, D, A, B):
    for k in range(n):
        D[:] = np.minimum(D, A[:, k : k + 1] + B[k])


def convolution(n, c, Y, X, W):
    for u in range(3):
        for v in range(3):
            Y += X[u : u + n, v : v + n] @ W[u, v]


def diffusion_1d(steps, n, a, b):
    for _ in range(steps):
        b[1:-1] = 0.25 * (a[:-2] + a[2:]) + 0.5 * a[1:-1]
        a[1:-1] = 0.25 * (b[:-2] + b[2:]) + 0.5 * b[1:-1]


def diffusion_2d(steps, n, A, B):
    for _ in range(steps):
        B[1:-1, 1:-1] = 0.25 * (A[:-2, 1:-1] + A[2:, 1:-1] + A[1:-1, :-2] + A[1:-1, 2:])
        A[1:-1, 1:-1] = 0.25 * (B[:-2, 1:-1] + B[2:, 1:-1] + B[1:-1, :-2] + B[1:-1, 2:])


def laplace_3d(n, Y, X):
    across = X[:-2, 1:-1, 1:-1] + X[2:, 1:-1, 1:-1] + X[1:-1, :-2, 1:-1] + X[1:-1, 2:, 1:-1]
    Y[1:-1, 1:-1, 1:-1] = across + X[1:-1, 1:-1, :-2] + X[1:-1, 1:-1, 2:] - 6 * X[1:-1, 1:-1, 1:-1]


def blur(n, Y, X, T):
    T[:, 1:-1] = X[:, :-2] + X[:, 1:-1] + X[:, 2:]
    Y[1:-1, 1:-1] = (T[:-2, 1:-1] + T[1:-1, 1:-1] + T[2:, 1:-1]) / 9


def elimination(n, A):
    for k in range(n):
        A[k + 1 :, k] /= A[k, k]
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])


def substitution(n, X, L):
    for i in range(n):
        X[i] -= L[i, :i] @ X[:i]
        X[i] /= L[i, i]


def shortest_paths(n, D):
    for k in range(n):
        D[:] = np.minimum(D, D[:, k : k + 1] + D[k])


def smoothing(n, Y, X):
    Y[0] = 0.1 * X[0]
    for i in range(1, n):
        Y[i] = 0.9 * Y[i - 1] + 0.1 * X[i]


def softmax(n, Y, X):
    weights = np.exp(X - X.max(axis=1, keepdims=True))
    Y[:] = weights / weights.sum(axis=1, keepdims=True)


def normal_equations(n, y, A, x):
    y += (A @ x) @ A


def transpose(n, Y, X):
    Y[:] = X.T


def activation(n, y, x):
    y[:] = x * np.tanh(np.log(1 + np.exp(x))) + np.sin(x)


def distance(n, out, x, y):
    out[0] = np.sqrt(np.sum((x - y) ** 2))


# By family: each kernel's name, the version that autotune is given, and its sizes.
# The two recurrences along rows and columns have no form in whole arrays.
SUITE = {
    "Contractions": [
        ("matmul", "C", {"n": 600}),
        ("batched", "NumPy", {"b": 64, "n": 128}),
        ("gram", "C", {"n": 700}),
        ("min_plus", "C", {"n": 500}),
        ("convolution", "C", {"n": 64, "c": 64}),
    ],
    "Stencils": [
        ("diffusion_1d", "C", {"steps": 20, "n": 4_000_000}),
        ("diffusion_2d", "NumPy", {"steps": 10, "n": 2500}),
        ("laplace_3d", "NumPy", {"n": 250}),
        ("relaxation", "C", {"steps": 40, "n": 1000}),
        ("blur", "NumPy", {"n": 3000}),
    ],
    "Solvers and dynamic programming": [
        ("elimination", "C", {"n": 1000}),
        ("substitution", "C", {"n": 700}),
        ("shortest_paths", "C", {"n": 600}),
        ("time_warp", "C", {"n": 3000}),
        ("smoothing", "C", {"n": 2500}),
    ],
    "Memory-bound": [
        ("softmax", "NumPy", {"n": 2500}),
        ("normal_equations", "NumPy", {"n": 3500}),
        ("transpose", "C", {"n": 3000}),
        ("activation", "NumPy", {"n": 4_000_000}),
        ("distance", "NumPy", {"n": 8_000_000}),
    ],
}
