"""Where NumPy rounds, orders or refuses in a way that the plain formula does not."""

import copy

import numpy as np
import pytest

import autotune
from tests.support import agrees, assert_same, kernel_from

SPECIAL = np.array([-np.inf, -0.0, 4.0, 0.0, np.inf] * 5)
BYTES = np.arange(3, 6, dtype="uint8")


def identical(tmp_path, body, *args):
    function = kernel_from(tmp_path, body, len(args))
    with np.errstate(all="ignore"):
        expected = function(*copy.deepcopy(args))
    assert repr(autotune.kernel(function, target="cpu")(*args)) == repr(expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_on_the_edges_of_bins(dtype):
    def counts(x, bins):
        return np.histogram(x, bins)

    kernel = autotune.kernel(counts, target="cpu")
    assert kernel(np.arange(1, 12) / 10, 10)[0].tolist() == [1, 2, 0, 1, 1, 2, 0, 1, 1, 2]
    for bins in range(3, 40):
        x = (np.arange(1, bins + 2) / 10).astype(dtype)
        np.testing.assert_equal(kernel(x, bins), counts(x, bins))


@pytest.mark.parametrize(
    "formula",
    [
        "np.linspace(a, 7.3, 997)",
        "np.linspace(np.float32(a), np.float32(7.3), 997, endpoint=False)",
        "np.linspace(-70.1, 70 + a, 1403, dtype=np.int64)",
        "np.arange(0.1, 99.9, 0.1)",
        "np.arange(0.1, 99.9, 0.1, dtype=np.float32)",
    ],
)
def test_ranges_have_numpys_last_bit(tmp_path, formula):
    function = kernel_from(tmp_path, f"return {formula}", 1)
    np.testing.assert_array_equal(
        autotune.kernel(function, target="cpu")(0.1), function(0.1), strict=True
    )


def test_closeness_at_the_very_limit():
    def close(a, b, rtol, atol):
        return np.allclose(a, b, rtol, atol)

    kernel = autotune.kernel(close, target="cpu")
    for b in np.random.default_rng(0).random((200, 1)):
        for a in (b + (0.3 + 0.7 * b), np.nextafter(b + (0.3 + 0.7 * b), 9)):
            assert kernel(a, b, 0.7, 0.3) == close(a, b, 0.7, 0.3)


@pytest.mark.parametrize(
    ("body", "args"),
    [
        *(("return a ** b", (SPECIAL, p)) for p in (0.5, np.float64(0.5), np.full(1, 0.5), 3.0)),
        ("return np.power(a, b)", (SPECIAL.astype("float32"), 0.5)),
        ("a **= b\nreturn a", (SPECIAL, 0.5)),
        ("a[:3] = a[::2]\nreturn a", (np.arange(6.0),)),
        ("a[2::2] = a[:3]\nreturn a", (np.arange(8.0),)),
        ("a[3:] = a[::2]\nreturn a", (np.arange(6.0),)),
        (
            "s = np.where(a[0] > 0, 1.0, 2.0)\nfor v in a:\n    s = s + v\nreturn s",
            (np.arange(4.0),),
        ),
        (
            "s = np.where(a[0] > 0, 1.0, 2.0)\nif a[1] > 0:\n    s = a[1]\nreturn s",
            (np.arange(4.0),),
        ),
        ("a[::2] += a[:3]\nreturn a", (np.arange(6.0),)),
        ("a[::2] = a[:3].copy()\nreturn a", (np.arange(6.0),)),
        ("a[1] = a[:, 1]\nreturn a", (np.arange(9.0).reshape(3, 3),)),
        ("d = np.diagonal(a)\na[0, 0] = 7\nreturn d + 1", (np.zeros((3, 3)),)),
        ("return np.where(a > 0, a, 2)", (1.5,)),
        ("r = np.where(a > 0, a, 2)\ns = r\ns += 1\nreturn r", (1.5,)),
        ("s = 0.0\nfor v in a:\n    s = np.where(v > s, v, s)\nreturn s + 1", (np.arange(4.0),)),
        *((f"return np.arange({given})", (np.uint64(3),)) for given in ("a", "a, a + a")),
        ("return np.arange(a)", (np.uint8(3),)),
        ("return min(a[0], 300)", (BYTES,)),
        ("return max(a[0], -1) + np.uint8(255)", (BYTES,)),
    ],
)
def test_the_very_same_value_and_type(tmp_path, body, args):
    identical(tmp_path, body, *copy.deepcopy(args))


@pytest.mark.parametrize(
    ("body", "argument", "reason"),
    [
        ("a[::2] = a[:3]", np.arange(6.0), "different strides"),
        ("a[:, 2] = a[1]", np.arange(9.0).reshape(3, 3), "different strides"),
        ("np.diagonal(a)[0] = 1", np.zeros((3, 3)), "read-only"),
        ("d = np.diag(a)[1:]\nd += 1", np.zeros((3, 3)), "read-only"),
        ("np.add.at(a.diagonal(), 0, 1)", np.zeros((3, 3)), "read-only"),
        ("np.diagonal(a).real[0] = 1", np.zeros((3, 3), complex), "read-only"),
        ("np.diagonal(a).reshape(3, 1)[0] = 1", np.zeros((3, 3)), "read-only|copy"),
        ("return np.linalg.norm(a, axis=(0, 1, 2))", np.ones((2, 2, 2)), "norm"),
        ("return np.arange(-2, a, dtype=np.uint64)", 3, "below uint64"),
    ],
)
def test_refusals_change_nothing(tmp_path, body, argument, reason):
    given = copy.copy(argument)
    with pytest.raises(autotune.AutotuneError, match=reason):
        autotune.kernel(kernel_from(tmp_path, body, 1), target="cpu")(given)
    assert_same(given, argument)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_roots_over_the_whole_range(dtype):
    def root(z):
        return np.sqrt(z)

    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 1, limits.max / 2, limits.max, np.inf]
    parts = [sign * float(size) for size in sizes for sign in (1, -1)]
    z = np.array([complex(x, y) for x in parts for y in parts], dtype)
    found, expected = autotune.kernel(root, target="cpu")(z), root(z)
    for part in (np.real, np.imag):
        np.testing.assert_allclose(
            part(found), part(expected), rtol=8 * limits.eps, atol=limits.tiny
        )


def test_changed_defaults_take_effect():
    def shift(x, by=1.0, *, times=1):
        return x + by * times

    kernel, x = autotune.kernel(shift, target="cpu"), np.zeros(3)
    for by, times in ((1.0, 1), (1.0, 1), (2.0, 1), (2.0, 3)):
        shift.__defaults__, shift.__kwdefaults__["times"] = (by,), times
        assert_same(kernel(x), shift(x))
    agrees(shift, x)


def test_the_dtype_float64_is_not_taken_for_none():
    def converted(k, x):
        return np.zeros_like(k, x.dtype), np.asarray(k, x.dtype), x.dtype is None

    agrees(converted, np.arange(3), np.ones(3))
