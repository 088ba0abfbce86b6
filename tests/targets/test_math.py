"""The quicker forms of elementwise functions that lowering puts in."""

import numpy as np
import pytest
from scipy.special import erf

import autotune
from tests.support import agrees, assert_agrees_on, random

EXPONENTS = (0, 1, 3, 6, 16, -1, -2, -3, -9, -16, 1.5, 2.5, -0.5, -1.5, -8.5, -15.5)


def awkward(dtype):
    """Both signs of the special values, and of magnitudes from the least to the greatest."""
    limits = np.finfo(dtype)
    exponents = np.linspace(limits.minexp - limits.nmant, limits.maxexp - 0.01, 1500)
    values = np.array([0, 1, 2, 3, 10, np.inf, np.nan, *np.exp2(exponents)]).astype(dtype)
    return np.concatenate([values, -values])


def powers(out, x):
    for n, exponent in enumerate(EXPONENTS):
        out[n] = x**exponent


def assert_same_signs(found, expected):
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_powers_are_products_that_are_right_over_the_whole_range(dtype):
    x, limits = awkward(dtype), np.finfo(dtype)
    found, expected = np.empty((2, len(EXPONENTS), len(x)), dtype)
    built = autotune.build(powers, (found, x), target="cpu")
    assert " pow" not in built.source.replace(" power", "")
    built(found, x)
    with np.errstate(all="ignore"):
        powers(expected, x)
    least = 2 * limits.smallest_subnormal
    np.testing.assert_allclose(found, expected, rtol=10 * limits.eps, atol=least)
    assert_same_signs(found, expected)


def cube(x):
    return x**3 + x**-1.5


def test_strict_fp_keeps_the_librarys_power():
    kernel = autotune.kernel(cube, strict_fp=True)
    assert "small_pow" not in autotune.build(kernel, (random(9),), target="cpu").source


def test_small_powers_on_a_gpu(gpu):
    args = (random(70, dtype="float32"),)
    built = autotune.build(cube, gpu.arrays(args), **gpu.options)
    assert "small_pow" in built.source
    assert_agrees_on(gpu, built, cube, args)


def of_two(out, a, b):
    out[0], out[1], out[2] = np.fmod(a, b), a % b, a // b
    out[3], out[4] = np.fmin(a, b), np.fmax(a, b)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_remainders_and_extremes_are_exact(dtype):
    values = awkward(dtype)
    values = np.concatenate([values[:7], -values[:7], values[::23], np.arange(-1, 1, 0.1, dtype)])
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    # Quotients near a whole number round up to it, and large ones are no longer whole floats.
    whole = np.round(2 ** np.linspace(0, np.finfo(dtype).nmant + 2, 2000))
    divisors = random(2000, dtype=dtype)
    a, b = np.append(a, (whole * divisors).astype(dtype)), np.append(b, divisors)
    found, expected = np.empty((2, 5, len(a)), dtype)
    autotune.kernel(of_two, target="cpu")(found, a, b)
    with np.errstate(all="ignore"):
        of_two(expected, a, b)
    np.testing.assert_array_equal(found, expected)
    assert_same_signs(found[:3], expected[:3])


def common_functions(out, x):
    out[0], out[1], out[2] = np.exp(x), np.expm1(x), np.tanh(x)
    out[3], out[4], out[5] = np.log(x), np.log1p(x), erf(x)


def test_float32s_inline_functions_are_within_three_units_of_the_last_place():
    every_kind = np.arange(0, 2**32, 4099, np.uint32).view(np.float32)
    dense = np.linspace(-105, 90, 500_001, dtype=np.float32)
    x = np.concatenate([awkward("float32"), every_kind, dense, dense / 50, np.float32([-1])])
    found, expected = np.empty((6, len(x)), np.float32), np.empty((6, len(x)))
    built = autotune.build(common_functions, (found, x), target="cpu")
    assert "expf" not in built.source
    built(found, x)
    with np.errstate(all="ignore"):
        common_functions(expected, x.astype(np.float64))
        rounded = expected.astype(np.float32)
        usual = np.isfinite(rounded)
        errors = np.where(usual, np.abs(found - expected) / np.spacing(np.abs(rounded)), 0)
    assert errors.max() < 3, errors.max(axis=1)
    np.testing.assert_array_equal(found[~usual], rounded[~usual])
    assert_same_signs(found, rounded)


@pytest.mark.parametrize("width", [7, 8, 9, 30, 33])
def test_a_rows_last_vector_may_overlap_only_if_that_changes_nothing(width):
    def kernel(out, total, x):
        for i in range(len(x)):
            for j in range(x.shape[1]):
                out[i, j] = 2 * x[i, j]
        for j in range(x.shape[1]):
            total[j] += x[0, j]
        for j in range(x.shape[1]):
            x[1, j] = 3 - x[1, j]

    agrees(kernel, *(random(*s, dtype="float32") for s in ((5, width), (width,), (5, width))))
