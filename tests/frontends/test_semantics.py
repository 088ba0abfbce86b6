"""Corners of Python and NumPy where a kernel must agree or raise, and never be silently wrong."""

import numpy as np
import pytest

import autotune
from tests.support import agrees, assert_agrees, module_from, random


def defined(tmp_path, body, head="x"):
    indented = body.replace("\n", "\n    ")
    return module_from(
        tmp_path / "corner.py", f"import numpy as np\ndef f({head}):\n    {indented}"
    ).f


@pytest.mark.parametrize(
    "body",
    [
        "for v in x:\n    if v > 5: return x * v",
        "for v in x:\n    if v > 5: return x * v, x + v",
        "for v in x:\n    if v > 5: return v * 1j",
        "for v in x:\n    if v > 5: best = x * v\nreturn best",
        "for v in x:\n    for w in x:\n        if v * w > 25: best = x * v\nreturn best",
        "if x[0] > 0:\n    for v in x:\n        if v > 5: y = x * v\nelse: y = -x\nreturn y",
        "n = 0\nwhile n < 3:\n    if x[n] > 5: return x * n\n    n += 1",
    ],
)
def test_an_array_that_a_loop_may_not_assign(body, tmp_path):
    function = defined(tmp_path, body)
    kernel = autotune.kernel(function, target="cpu")
    assert_agrees(kernel, function, (np.array([1.0, 7, 2]),))
    with pytest.raises(autotune.AutotuneError, match=r"without returning|before it is assigned"):
        kernel(np.array([1.0, 3, 2]))


@pytest.mark.parametrize(
    "body",
    [
        "for v in x:\n    if v > 5: return x * v\nreturn -x",
        "for v in x[:0]:\n    return x * v\nreturn -x",
        "y = x[x > 1]\nz = y\nz *= 2\nreturn y.sum()",
        "M = np.outer(x, x)\ny = np.empty(5)\ny[:] = M @ x + np.multiply(x, 2, out=x)\nreturn y",
        "w = 1 + 0j\nfor v in x: w = w * 0.5j\nreturn x.astype(np.complex64) * w",
        "w = 0j\nfor v in x: w += v\nreturn x.astype(np.complex64) * w",
        "w = 0j\nfor v in x: w = v + w\nreturn x.astype(np.complex64) * w",
        "order = reversed(range(5)) if len(x) else range(5)\nfor i in order: x[i] += x[i - 1]",
        "a, b = reversed((x[0], x[1]))\nreturn a - b",
        "return min(reversed((x[0], x[1])))",
        "a = np.full(5, 200, np.uint8)\nreturn np.einsum('i,i,i->', a, a, x)",
        "return np.allclose(x * 0 - 128.0001, np.full(5, -128, np.int8))",
        "np.clip(x.astype(np.float32), 0, 1, out=x)",
        "z = np.float64(x)\nz[1] = 4",
        "return (x > 1) ** 2",
        "return x.shape == [5], x.shape == (5,)",
        "M = np.outer(x, x)\nreturn M[M > 1].sum(keepdims=True), M.sum(where=M > 1)",
        "u = np.outer(x, x)\nfor row in u:\n    u[-1] += row\n    u = u * 2\nreturn u",
        "for i in range(3):\n    x[0] = i\n    x = x * 2\nreturn x",
        "n = 5\nfor k in range(4):\n    n -= x[k:n].sum() > 3\nreturn n, x[3:0:-1][: n - 2] * 1",
    ],
)
def test_it_agrees(body, tmp_path):
    agrees(defined(tmp_path, body), random(5))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("M = np.outer(x, x)\nM[x > 1] *= x[x > 1]", "do not match"),
        ("M = np.outer(x, x)\nM[x > 1] = x[x > 1]", "do not match"),
        ("z = zip(x, x)\nfor a, b in z: x[0] += a\nfor a, b in z: x[1] += b", "only once"),
        ("z = enumerate((1, 2))\nfor v in x:\n    for a, b in z: x[a] += b", "only once"),
        ("r = reversed(x)\nfor a, b in zip(r, r): x[0] += a", "only once"),
        ("return np.cumsum(x.astype(np.float32), out=x)", "`out` must be float32"),
        ("return np.sum(np.outer(x, x), axis=0, out=np.outer(x, x))", "of rank 1"),
        ("return np.arange(0, 3, 0.5, dtype=int)", "gives floats"),
        ("return x.astype('>f8')", "dtype is not supported"),
        ("return abs(int(x[0] * 0) - 2**62 - 2**62)", "beyond 64 bits"),
        ("return (int(x[0] * 0) - 2**62 - 2**62) // -1", "beyond 64 bits"),
        ("return float(x[0] * 0) ** -1", "division by zero"),
        ("for i in range(1, 3): x[0] += np.squeeze(np.outer(x, x)[:i])[0].sum()", "may be 1"),
        ("return np.array([1, 300], np.uint8)", "does not fit"),
        ("np.copyto(np.zeros(5, int), 2.5)", "does not store float64"),
        ("x.fill(x)", "a number is needed"),
        ("return np.einsum('ii->i', x[None])", "do not match"),
        ("return np.broadcast_to(x[None], (5,))", "drop an axis"),
        ("return np.histogram(x[1:], weights=x)", "assertion"),
        ("return np.stack((x, x), axis=(0, 1))", "a number is needed"),
        ("return float('abc')", "not a number"),
        ("return 1\nyield", "generator"),
    ],
)
def test_it_raises(body, message, tmp_path):
    with pytest.raises(autotune.AutotuneError, match=message):
        autotune.kernel(defined(tmp_path, body), target="cpu")(random(5))


@pytest.mark.parametrize("strict_fp", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        "for row in X: t[0] += row.sum()",
        "for row in X:\n    s = np.float32(0)\n    for v in row: s += v\n    t[0] += s",
    ],
)
def test_float32_sums_stay_in_their_blocks(body, strict_fp, tmp_path):
    total = np.array([2**24], "float32")
    kernel = autotune.kernel(defined(tmp_path, body, "t, X"), target="cpu", strict_fp=strict_fp)
    kernel(total, np.full((3, 4000), 2.0**-6, "float32") * 0.96)
    assert total[0] == 2**24 + 3 * 60


def test_a_long_float32_dot_product_is_accurate(tmp_path):
    x = np.full(4_000_000, 0.1, "float32")
    found = autotune.kernel(defined(tmp_path, "return x @ x"), target="cpu")(x)
    assert found == pytest.approx(40_000, rel=1e-6)


OUTSIDE = """
import numpy as np
class Grid:
    n = 2
    dt = property(lambda self: 1 / self.n)
    axis = property(lambda self: np.arange(5.0))
grid, OPTIONS, OTHER, W = Grid(), {}, {}, np.ones(5)
def helper(x, by=2, *, more=0): return x * by + more
def other(x, by=2, *, more=0): return x / by + more
def f(x):
    y = helper(x) * grid.dt + abs(-W)
    y = y * 2 if OPTIONS else y
    return y + 1 if OTHER == OPTIONS else y
def g(x): return x * grid.axis
"""


@pytest.mark.parametrize(
    "change",
    [
        "grid.n = 4",
        "OPTIONS['a'] = OTHER['a'] = 1",
        "OTHER['a'] = 1",
        "helper.__defaults__ = (3,)",
        "helper.__kwdefaults__['more'] = 1",
        "helper.__code__ = other.__code__",
        "abs = np.negative; W *= -1",
        "W.dtype = np.int64",
    ],
)
def test_a_change_outside_is_noticed(change, tmp_path):
    module = module_from(tmp_path / "outside.py", OUTSIDE)
    kernel = autotune.kernel(module.f, target="cpu")
    assert_agrees(kernel, module.f, (random(5),))
    exec(change, vars(module))
    assert_agrees(kernel, module.f, (random(5),))


def test_a_property_that_makes_an_array_is_refused(tmp_path):
    with pytest.raises(autotune.AutotuneError, match="Pass it as an argument"):
        autotune.kernel(module_from(tmp_path / "outside.py", OUTSIDE).g, target="cpu")(random(5))
