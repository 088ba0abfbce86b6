import numpy as np
import pytest

from autotune.transformations import (
    CompilerOptions,
    Multithreading,
    StreamingStores,
    Vectorization,
)
from tests.support import random, scheduled


def two_outputs(X, Y, Z):
    for i in range(X.shape[0]):
        for j in range(1, X.shape[1] - 2):
            Y[i, j] = v = X[i, j - 1] + X[i, j + 1]
            Z[i, j + 1] = v * 2


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    "dtypes", [("float32", "float64"), ("float64", "int32"), ("uint8", "int64")]
)
def test_rows_at_every_alignment_keep_their_neighbours(dtypes, compiler):
    args = tuple(random(17, 4111, dtype=t, seed=n) for n, t in enumerate(("uint8", *dtypes)))
    steps = Vectorization("j", 8), Multithreading("i"), StreamingStores(), CompilerOptions(compiler)
    source = scheduled(two_outputs, args, *steps).source
    assert "autotune_stream(&Y_" in source
    assert "autotune_stream(&Z_" in source


def test_what_is_read_or_not_always_written_stays_in_the_cache():
    def kernel(X, Y, Z):
        for j in range(len(X)):
            X[j] += 1
            if X[j] > 2:
                Y[j] = 0
        return np.sum(Z)

    args = tuple(random(3000, seed=n) for n in range(3))
    assert (
        "autotune_stream("
        not in scheduled(kernel, args, Vectorization("j", 4), StreamingStores()).source
    )
