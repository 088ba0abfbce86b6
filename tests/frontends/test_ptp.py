import numpy as np
import pytest

import autotune
from tests.support import agrees

VALUES = np.random.default_rng(0).uniform(0, 100, (3, 4, 5))


def whole(a):
    return np.ptp(a)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "float32", "float64"])
def test_dtypes(dtype):
    agrees(whole, VALUES.astype(dtype))


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_axis_and_keepdims(axis, keepdims):
    def spread(a):
        return np.ptp(a, axis=axis, keepdims=keepdims)

    agrees(spread, VALUES)


def test_integers_wrap():
    agrees(whole, np.array([-128, 127], np.int8))


def test_nan():
    agrees(whole, np.array([1.0, np.nan, 3.0]))


def test_a_number():
    agrees(whole, 3.0)


def test_empty_result():
    def rows(a):
        return np.ptp(a, 1)

    agrees(rows, np.empty((0, 3)))


@pytest.mark.parametrize("a", [np.empty(0), np.array([True, False])])
def test_raises_where_numpy_does(a):
    with pytest.raises((ValueError, TypeError)):
        whole(a)
    with pytest.raises(autotune.AutotuneError):
        autotune.kernel(whole, target="cpu")(a)
