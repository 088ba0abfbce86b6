"""Host arrays of a library that we know only through DLPack."""

from types import SimpleNamespace

import numpy as np
import pytest

import autotune
from autotune.ir.errors import UsageError
from tests.support import random


class Foreign:
    def __init__(self, inner):
        self.inner = np.asarray(inner)

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()

    def __array_namespace__(self):
        return SimpleNamespace(asarray=Foreign)


def doubled(x):
    return 2 * x


def double(x):
    x *= 2


def test_results_belong_to_the_arguments_library():
    x, kernel = random(4, 6), autotune.kernel(doubled)
    for part in (x, x, x.T, x[:, 1::2]):
        np.testing.assert_array_equal(kernel(Foreign(part)).inner, 2 * part)


def test_it_is_written_in_place_unless_it_is_immutable():
    x, kernel = random(4, 6), autotune.kernel(double)
    kernel(Foreign(x.T))
    x.flags.writeable = False
    with pytest.raises(UsageError, match="read-only"):
        kernel(Foreign(x.T))
    np.testing.assert_array_equal(x, 2 * random(4, 6))
