"""The GPU benchmark's kernels: naive loops or array code, their arguments, and the same work in CuPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from examples.matmul import matmul
from examples.softmax import softmax
from examples.stencil import heat
from examples.triangular import rank_update


def transposed_matmul(C, A, B):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            total = 0.0
            for k in range(A.shape[0]):
                total += A[k, i] * B[j, k]
            C[i, j] = total


def batched_matmul(C, A, B):
    for b in range(C.shape[0]):
        for i in range(C.shape[1]):
            for j in range(C.shape[2]):
                for k in range(A.shape[2]):
                    C[b, i, j] += A[b, i, k] * B[b, k, j]


def laplacian_3d(B, A):
    for i in range(1, A.shape[0] - 1):
        for j in range(1, A.shape[1] - 1):
            for k in range(1, A.shape[2] - 1):
                around = A[i - 1, j, k] + A[i + 1, j, k] + A[i, j - 1, k] + A[i, j + 1, k]
                B[i, j, k] = around + A[i, j, k - 1] + A[i, j, k + 1] - 6 * A[i, j, k]


def transpose(B, A):
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            B[j, i] = A[i, j]


def layer_norm(Y, X, gain, bias):
    rows, columns = X.shape
    for i in range(rows):
        mean = 0.0
        for j in range(columns):
            mean += X[i, j]
        mean /= columns
        variance = 0.0
        for j in range(columns):
            variance += (X[i, j] - mean) ** 2
        scale = 1 / np.sqrt(np.float32(variance / columns) + 1e-5)
        for j in range(columns):
            Y[i, j] = (X[i, j] - mean) * scale * gain[j] + bias[j]


def dot(result, x, y):
    for i in range(x.shape[0]):
        result[0] += x[i] * y[i]


def histogram(counts, bins):
    for i in range(bins.shape[0]):
        counts[bins[i]] += 1


def chain(z, x, y):
    scaled = np.empty_like(x)
    for i in range(x.shape[0]):
        scaled[i] = 2 * x[i] + y[i]
    for i in range(x.shape[0]):
        z[i] = np.maximum(scaled[i], 1) * scaled[i]


def numpy_softmax(Y, X):
    weights = np.exp(X - X.max(axis=1, keepdims=True))
    Y[:] = weights / weights.sum(axis=1, keepdims=True)


def matrix_vector(y, A, x):
    y[:] = A @ x


def column_sums(y, A):
    y[:] = A.sum(axis=0)


def running_sums(Y, X):
    Y[:] = np.cumsum(X, axis=1)


def half_matmul(C, A, B):
    C[:] = A @ B


def dense_layer(C, A, B, bias):
    C[:] = np.maximum(A @ B + bias, 0)


def attention(out, Q, K, V):
    scores = Q @ K.mT / math.sqrt(Q.shape[-1])
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    out[:] = weights / weights.sum(axis=-1, keepdims=True) @ V


def array_dense_layer(xp, C, A, B, bias):
    xp.maximum(A @ B + bias, 0, out=C)


def array_attention(xp, out, Q, K, V):
    scores = Q @ K.swapaxes(-1, -2) / math.sqrt(Q.shape[-1])
    weights = xp.exp(scores - scores.max(axis=-1, keepdims=True))
    out[...] = weights / weights.sum(axis=-1, keepdims=True) @ V


def array_matmul(xp, C, A, B):
    xp.matmul(A, B, out=C)


def array_heat(xp, A, B, steps):
    for _ in range(steps):
        for to, of in ((B, A), (A, B)):
            sides = of[1:-1, :-2] + of[1:-1, 2:] + of[:-2, 1:-1] + of[2:, 1:-1]
            to[1:-1, 1:-1] = 0.2 * (of[1:-1, 1:-1] + sides)


def array_laplacian(xp, B, A):
    m = slice(1, -1)
    around = A[:-2, m, m] + A[2:, m, m] + A[m, :-2, m] + A[m, 2:, m]
    B[m, m, m] = around + A[m, m, :-2] + A[m, m, 2:] - 6 * A[m, m, m]


def array_softmax(xp, Y, X):
    xp.exp(X - X.max(axis=1, keepdims=True), out=Y)
    Y /= Y.sum(axis=1, keepdims=True)


def array_layer_norm(xp, Y, X, gain, bias):
    scale = 1 / xp.sqrt(X.var(axis=1, keepdims=True) + 1e-5)
    xp.add((X - X.mean(axis=1, keepdims=True)) * scale * gain, bias, out=Y)


def array_dot(xp, result, x, y):
    result += x @ y


def array_histogram(xp, counts, bins):
    counts += xp.bincount(bins, minlength=counts.size).astype(counts.dtype)


def array_chain(xp, z, x, y):
    scaled = 2 * x + y
    xp.multiply(xp.maximum(scaled, 1), scaled, out=z)


def array_rank_update(xp, C, A, alpha, beta):
    C[...] = xp.tril(beta * C + alpha * (A @ A.T)) + xp.triu(C, 1)


def floats(*shapes):
    """Seeded arrays, the first of them zero."""
    rng = np.random.default_rng(0)
    first, *others = shapes
    return np.zeros(first, np.float32), *(rng.random(s, dtype=np.float32) for s in others)


def halves(*shapes):
    """Like `floats`, in float16 and round 0, so that no sum overflows."""
    first, *others = floats(*shapes)
    return first.astype(np.float16), *((array - 0.5).astype(np.float16) for array in others)


@dataclass(frozen=True)
class Case:
    """`passes` gives the bytes that must move if memory is the limit; a matmul has none.

    It is timed at the `full` sizes, tested at the `awkward` ones, and counted at the `odd` ones too.
    """

    function: Callable
    inputs: Callable
    peer: Callable
    full: tuple[int, ...]
    awkward: tuple[int, ...]
    odd: tuple[int, ...]
    passes: Callable | None = None

    @property
    def counted(self):
        return self.full, self.odd

    @property
    def is_half(self):
        return self.inputs(*self.awkward)[1].dtype.itemsize == 2

    @property
    def name(self):
        return self.function.__name__


def once(*arrays):
    return sum(array.nbytes for array in arrays)


CASES = [
    Case(
        matmul.python_function,
        lambda m, n, k: floats((m, n), (m, k), (k, n)),
        array_matmul,
        (4096,) * 3,
        (37, 41, 19),
        (4001, 3001, 2001),
    ),
    Case(
        transposed_matmul,
        lambda m, n, k: floats((m, n), (k, m), (n, k)),
        lambda xp, C, A, B: xp.matmul(A.T, B.T, out=C),
        (2048,) * 3,
        (35, 21, 23),
        (2001, 2003, 1001),
    ),
    Case(
        batched_matmul,
        lambda b, m, n, k: floats((b, m, n), (b, m, k), (b, k, n)),
        array_matmul,
        (64, 256, 256, 256),
        (3, 19, 17, 11),
        (63, 255, 253, 251),
    ),
    Case(
        rank_update.python_function,
        lambda n, k: (*floats((n, n), (n, k)), 1.5, 0.5),
        array_rank_update,
        (2048, 1024),
        (37, 13),
        (2001, 1001),
    ),
    Case(
        heat.python_function,
        lambda m, n, steps: (*floats((m, n), (m, n))[::-1], steps),
        array_heat,
        (4096, 4096, 4),
        (37, 43, 3),
        (2001, 3001, 1),
        lambda A, B, steps: 2 * steps * once(A, B),
    ),
    Case(
        laplacian_3d,
        lambda *s: floats(s, s),
        array_laplacian,
        (256,) * 3,
        (11, 13, 37),
        (201, 203, 205),
        once,
    ),
    Case(
        transpose,
        lambda m, n: floats((n, m), (m, n)),
        lambda xp, B, A: xp.copyto(B, A.T),
        (4096, 4096),
        (45, 71),
        (2001, 3003),
        once,
    ),
    Case(
        softmax.python_function,
        lambda *s: floats(s, s),
        array_softmax,
        (8192, 2048),
        (13, 301),
        (4001, 1501),
        once,
    ),
    Case(
        numpy_softmax,
        lambda *s: floats(s, s),
        array_softmax,
        (8192, 2048),
        (13, 301),
        (4001, 1501),
        once,
    ),
    Case(
        layer_norm,
        lambda m, n: floats((m, n), (m, n), n, n),
        array_layer_norm,
        (8192, 2048),
        (11, 173),
        (4001, 1501),
        once,
    ),
    Case(dot, lambda n: floats(1, n, n), array_dot, (1 << 24,), (5003,), (10_000_019,), once),
    Case(
        histogram,
        lambda n, bins: (
            np.zeros(bins, np.int32),
            np.random.default_rng(0).integers(0, bins, n, np.int32),
        ),
        array_histogram,
        (1 << 24, 4096),
        (3001, 17),
        (10_000_019, 1001),
        once,
    ),
    Case(chain, lambda n: floats(n, n, n), array_chain, (1 << 24,), (2053,), (10_000_019,), once),
    Case(
        matrix_vector,
        lambda m, n: floats(m, (m, n), n),
        lambda xp, y, A, x: xp.matmul(A, x, out=y),
        (8192, 2048),
        (13, 301),
        (4001, 1501),
        once,
    ),
    Case(
        column_sums,
        lambda m, n: floats(n, (m, n)),
        lambda xp, y, A: A.sum(axis=0, out=y),
        (4096, 4096),
        (67, 45),
        (4001, 1501),
        once,
    ),
    Case(
        running_sums,
        lambda *s: floats(s, s),
        lambda xp, Y, X: xp.cumsum(X, axis=1, out=Y),
        (8192, 2048),
        (13, 301),
        (4001, 1501),
        once,
    ),
    Case(
        half_matmul,
        lambda m, n, k: halves((m, n), (m, k), (k, n)),
        array_matmul,
        (4096,) * 3,
        (37, 41, 19),
        (4001, 3001, 2001),
    ),
    Case(
        dense_layer,
        lambda m, n, k: halves((m, n), (m, k), (k, n), n),
        array_dense_layer,
        (8192, 4096, 1024),
        (37, 41, 19),
        (4001, 3001, 1001),
    ),
    Case(
        attention,
        lambda *s: halves(s, s, s, s),
        array_attention,
        (4, 16, 2048, 64),
        (1, 2, 19, 8),
        (3, 12, 1001, 72),
    ),
]
