"""Whole-array NumPy code, beside NumPy."""

import numpy as np
import pytest

import autotune
from tests.support import agrees, assert_agrees, module_from, random


def function_of(tmp_path, lines, parameters="A, B, x, n"):
    body = "".join(f"    {line}\n" for line in lines.split("\n"))
    return module_from(tmp_path / "code.py", f"import numpy as np\ndef f({parameters}):\n{body}").f


def arguments():
    return random(5, 7), random(7, 5), random(7) - 1, random(7, dtype="int32") % 5


EXPRESSIONS = [
    "A[::-2, 1:100:3], A[-100:2, None, ..., ::-1], A[4:2], A[..., 0], x[5:1:-2]",
    "A.T * B, A + x, x[:, None] * x, A[:, :1] - A[:1], np.flip(A), np.flip(A, 1)",
    "A.reshape(7, 5) + B, A.ravel(), A.T.flatten(), A.reshape(5, -1, 1), np.reshape(A.T, 35)",
    "np.swapaxes(A[None], 0, 2), np.moveaxis(A[None], 0, -1), A[None].transpose(2, 0, 1)",
    "np.squeeze(A[:1]), np.expand_dims(A, 1), np.broadcast_to(x, (2, 7)), np.roll(A, -2, 1)",
    "np.where(A > 1, A, 0), A.clip(0.7, 1.2), (A * 9).astype(np.int8), np.round(A, 2), A**0.5",
    "(n * 100).astype(np.uint8) + np.uint8(200), n // 2 % 3, ~n & 6 | n << 2, n / 2, n + 0.5",
    "np.add.outer(x, n), np.maximum.reduce(A), np.multiply.accumulate(A, 1), np.outer(x, A)",
    "A.sum(), A.sum(0), np.prod(A, -1), A.min(1, keepdims=True), np.max(A, (0, 1)), n.sum()",
    "A.mean(0), np.var(A, 1, ddof=1), A.std(), n.mean(), (A > 1).any(0), np.all(A > 0)",
    "A.argmin(), A.argmax(1), np.argmax(n), np.cumsum(A), A.cumsum(1), np.count_nonzero(n)",
    "A @ B, A @ x, x @ B, x @ x, np.dot(A, B), A.dot(2), np.exp(A) @ B, n @ n, np.inner(A, A)",
    "A[:, None, :] @ B[None], np.dot(A[None], B[None]), np.tensordot(A, B, ([0, 1], [1, 0]))",
    "np.einsum('ij,jk,kl', A, B, A), np.einsum('ii', A[:, :5]), np.einsum('...j,j->...', A, x)",
    "np.eye(3, 4, 1), np.arange(9, 2, -3), np.arange(0, 1, 0.3), np.linspace(0, x[0], 6)",
    "np.full((2, 3), 7), np.ones_like(n), np.zeros_like(A, np.int8), np.triu(A, 1), np.tril(A)",
    "A[n], A[n, n], A[:, n], A[[0, -1]], A[n[:, None], n], A[None][0, :, n], x[n][::2]",
    "A[A > 1].sum(), x[x < 0].mean(), A[A > 1].max(), A[:, x > 0].std(), (A[A > 1] * 2).min()",
    "np.concatenate((A, B.T), 1), np.stack([x, n]), np.hstack((x, 1)), np.vstack((A, x))",
    "np.trace(A), np.diag(x), np.diag(A), np.diff(A), np.linalg.norm(A, axis=0), np.cov(A)",
    "np.linalg.cholesky(A @ A.T), np.histogram(x, 3), np.array([[1, 2], [3, x[0]]]), sum(A)",
    "(A + 1j) * B.T, (A - 2j) / (x + 1j), np.exp(1j * A), np.sqrt(x + 0j), abs(A + 1j) ** 2",
    "(A * 1j) ** 3, (A + 1j) ** x, np.conj(A + 1j).imag, ((A + 1j) @ B).sum(), (A * 1j).var()",
    "(A + 1j).astype(np.complex64) * 2, np.angle(x + 1j), np.vdot(x * 1j, x), complex(x[0], 1)",
]
STATEMENTS = [
    "x[1:] = x[:-1]\nA[:, :-1] += A[:, 1:]\nB[:] = B[::-1]\nA[:, :5] = A[:, :5].T",
    "A -= A[0]\nB /= B[2, 2]\nA[:] = np.minimum(A, A[:, 2, None] + A[2])",
    "x[n] += 1\nnp.add.at(A, (n, n), x)\nn[n] = n[::-1]\nB[[0, 2], 1:] = 0",
    "A[A > 1] = 0\nx[x < 0] *= -x[x < 0]\nB[x > 0.2] += 1\nn[n == n[0]] = 9",
    "np.multiply(A, 2, out=A)\nnp.add(x, 1, x)\nnp.matmul(A, B, out=B[:5])\nA.sum(0, out=x)",
    "row = A[1]\nold = row * 1\nrow += 1\nA.T[0] = 5\nreturn old, row.sum()",
    "for i in range(7):\n    x[:i] += 0.1 * np.flip(x[:i])\n    B[i:, 0] = B[i:] @ A[:, i] / 9",
    "for i in range(6):\n    part = x[n[i] : n[i + 1]] * 2\n    B[i, 0] = part.sum() + len(part)",
    "for t in range(3):\n    x = x / 2 + x[::-1]\nreturn x",
    "y = x.copy()\nwhile y.max() < 9:\n    old = y\n    y = y * y + 1\n    x += y - old\nreturn y",
    "C = B.T\nfor t in range(len(x)):\n    C[1:] = A[:-1] / 2\n    A, C = C, A\nreturn A.sum()",
    "if x[0] > 0:\n    y = x + 1\nelse:\n    y = x - 1\nreturn y",
    "for i in range(5):\n    last = A[i] * i\nreturn last",
    "s = 0\nfor v in x:\n    s += v * 1j\n    s = s * (0.5 + 1j)\nreturn s",
    "b = A[np.array(1)]\nb[0] = 7\nc = x.conj()\nc[1] = 2\nd = np.zeros_like(A)\nd.ravel()[3] = 1\nreturn d",
    "s = A[:, 0].ravel().sum() + np.einsum('ii->i', A[:, :5]).sum()\nA += s\nreturn np.ones((*A.shape, 2))",
    "y = x.astype(float, copy=False)\ny += 1\nreturn np.allclose(A, A + 1e-9), np.allclose(x, n)",
    "first, second = A[:2]\nm, k = (A.shape + (1,))[:2]\nreturn first * m, second * k",
]


@pytest.mark.parametrize("code", [*(f"return {e}" for e in EXPRESSIONS), *STATEMENTS])
def test_it_agrees_with_numpy(code, tmp_path):
    agrees(function_of(tmp_path, code), *arguments())


@pytest.mark.parametrize(
    "code", [f"return {EXPRESSIONS[n]}" for n in (8, 11, 16)] + STATEMENTS[:10]
)
def test_on_the_emulated_gpu(code, tmp_path):
    function, args = function_of(tmp_path, code), arguments()
    assert_agrees(autotune.build(function, args, target="cuda", emulate=True), function, args)


def test_complex_arguments_of_any_layout(tmp_path):
    function = function_of(tmp_path, "Z *= c\nZ.real += W.imag\nreturn Z[0, 0], Z @ W.T", "Z, W, c")
    Z = random(4, 6) + 1j * random(4, 6, seed=1)
    agrees(function, Z, np.asfortranarray(Z.astype("complex64")), 2 - 1j)


def test_one_kernel_follows_the_shapes_of_each_call(tmp_path):
    function = function_of(tmp_path, "return A[1:-1] + B[2:, -3:]", "A, B")
    compiled = autotune.kernel(function)
    for first, second in [((6, 3), (6, 9)), ((6, 1), (6, 2)), ((3, 3), (9, 1)), ((1, 3), (2, 3))]:
        assert_agrees(compiled, function, (random(*first), random(*second)))


def test_a_long_float32_sum_is_as_accurate_as_numpys(tmp_path):
    function, x = function_of(tmp_path, "return x.sum()", "x"), np.full(3_000_000, 0.1, "float32")
    plain = autotune.build(function, (x,), schedule=autotune.Schedule())
    assert plain(x) == pytest.approx(function(x), rel=1e-6)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x[0] = 9; A += B", "shapes do not match: 5 against 7"),
        ("x[0] = 9; x[:] = A @ A", "shapes do not match"),
        ("x[0] = x[:0].max()", "an empty array has no extreme"),
        ("n += x", "does not store float64 into int32"),
        ("x[0] = A.sum(2)", "no axis 2 in rank 2"),
        ("x[0] = A.reshape(4, 4)[0, 0]", "cannot reshape"),
        ("return np.linalg.inv(A)", "must be square"),
        ("return np.save('file', A)", "cannot be called in a kernel"),
        ("return A.clip(1, 2, casting='no')", "this form of the call"),
        ("y = A[:, 0].ravel(); y -= 1", "may share memory with `y`"),
        ("y = np.broadcast_to(x, (2, 7)); x += 1; return y", "may share memory with `y`"),
        ("y = np.einsum('ij->ji', A); y[0, 1] = 5", "may share memory with `y`"),
        ("x[:] = x * 1j", "a real number is needed"),
        ("y = A.T.reshape(35); A[0] = 0; return y", "may share memory with `y`"),
    ],
)
def test_errors_name_the_place_and_change_nothing(code, message, tmp_path):
    args = arguments()
    with pytest.raises(autotune.AutotuneError, match=f"code.py:3: `.*{message}"):
        autotune.kernel(function_of(tmp_path, code))(*args)
    for found, expected in zip(args, arguments(), strict=True):
        np.testing.assert_array_equal(found, expected)
