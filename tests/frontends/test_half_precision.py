"""float16 and bfloat16: each operation rounds as NumPy's does, and sums are gathered in float32."""

import pickle

import numpy as np
import pytest
from ml_dtypes import bfloat16

import autotune
from autotune.measure.comparison import Expectation
from autotune.targets.gpu.comparing import agree
from autotune.targets.gpu.libraries import library_of
from tests.support import agrees, assert_agrees_on, assert_same, fetched, random

both = pytest.mark.parametrize("half", [np.float16, bfloat16], ids=["float16", "bfloat16"])


def assert_identical(found, expected):
    for ours, theirs in zip(fetched(found), expected, strict=True):
        assert ours.dtype == theirs.dtype
        ours, theirs = ours.astype(float), theirs.astype(float)
        np.testing.assert_array_equal(ours, theirs)
        assert (np.signbit(ours) == np.signbit(theirs))[theirs == theirs].all()


def conversions(x, singles, doubles, integers):
    return (
        x.astype(np.float32),
        singles.astype(x.dtype),
        doubles.astype(x.dtype),
        integers.astype(x.dtype),
    )


def every_value(half):
    return np.arange(2**16, dtype=np.uint16).view(half)


@both
@np.errstate(all="ignore")
def test_every_value_and_every_tie_converts_as_in_numpy(half):
    exact = np.sort(every_value(half).astype(float))
    ties = (exact[1:] + exact[:-1]) / 2
    near = np.concatenate(
        [exact, ties, ties * (1 + 2**-40), ties * (1 - 2**-40), [65519.99, 65520, 1e300]]
    )
    singles = np.concatenate([near, ties * (1 + 2**-22)]).astype(np.float32)
    args = every_value(half), singles, near, np.arange(-70_000, 70_000, 7)
    assert_identical(autotune.kernel(conversions, "cpu")(*args), conversions(*args))


def arithmetic(x, y, scale):
    chain = (x * y + x) / scale - 0.1
    return (
        chain,
        np.sqrt(np.abs(x)) * 3,
        np.where(x < y, -x, np.maximum(y, 0.3)),
        x // y,
        x + np.float32(1),
    )


@both
@np.errstate(all="ignore")
def test_each_operation_rounds(half, gpu):
    rng = np.random.default_rng(0)
    args = rng.choice(every_value(half), 700), rng.standard_normal(700).astype(half), half(1.7)
    expected, compiled = arithmetic(*args), autotune.kernel(arithmetic, "cpu")
    for _ in range(2):
        assert_identical(compiled(*args), expected)
    assert_identical(autotune.kernel(arithmetic)(*gpu.arrays(args)), expected)


def long_sums(x, A, bins, counts, columns):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * x[i]
        counts[bins[i]] += x[i]
    for i in range(A.shape[0]):
        for j in range(1, A.shape[1]):
            columns[j] += A[i, j]
    return total, x.sum(), A.mean(axis=0), np.dot(x, x)


@both
def test_sums_are_gathered_in_float32(half):
    def arguments(dtype):
        ones = np.ones(6000, dtype), np.ones((4096, 3), dtype), np.arange(6000) % 2
        return *ones, np.ones(3, dtype), np.ones(3, dtype)

    exact = arguments(np.float64)
    expected = [np.asarray(a).astype(half) for a in (*long_sums(*exact), *exact[3:])]
    for schedule in (None, autotune.Schedule()):
        built = autotune.build(long_sums, args := arguments(half), target="cpu", schedule=schedule)
        assert_identical(tuple(map(np.asarray, (*built(*args), *args[3:]))), expected)


def running(x, y):
    total = x[0]
    for i in range(len(x)):
        total += x[i]
        y[i] = total
    for i in range(len(x)):
        y[0] += x[i]


@both
def test_a_sum_that_is_read_on_its_way_or_is_strict_rounds_at_each_step(half):
    x, found, expected = np.ones(3000, half), np.zeros(3000, half), np.zeros(3000, half)
    running(x, expected)
    autotune.kernel(running, "cpu", strict_fp=True)(x, found)
    assert_identical((found,), (expected,))
    autotune.kernel(running, "cpu")(x, found)
    assert_identical((found[1:],), (expected[1:],))


@both
def test_results_have_numpys_dtypes(half, each_gpu):
    def library(A, B):
        weights = np.exp(A - A.max(axis=1, keepdims=True))
        softmax = weights / weights.sum(axis=1, keepdims=True)
        return (
            A @ B,
            softmax,
            np.clip(half(2) * A, 0, 1.5),
            A.argmax(axis=0),
            np.linalg.norm(B[:1], axis=0),
        )

    args = random(5, 19, dtype=half), random(19, 7, dtype=half)
    agrees(library, *args)
    assert_agrees_on(each_gpu, autotune.kernel(library), library, args)


@both
def test_the_real_compilers_take_halves(half, compiled_dialect):
    args = random(9, dtype=half), random(9, dtype=half), half(2)
    assert autotune.build(arithmetic, args, target=compiled_dialect).resources.registers


@both
def test_a_tolerance_takes_a_neighbouring_half_but_no_missing_term(half, gpu):
    expected = random(64, dtype=half)
    neighbour = (expected.view(np.uint16) + 1).view(half)
    wrong = (expected * 1.1).astype(half)
    expectation = Expectation(
        "y", expected, 10_000, coarse_epsilon=float(neighbour[0] - expected[0])
    )
    assert not expectation.mismatch(neighbour)
    assert "elements differ" in expectation.mismatch(wrong)
    arrays = gpu.arrays((neighbour, wrong, expectation.expected, expectation.tolerance))
    near, far, *bounds = (library_of(array).view(array) for array in arrays)
    assert agree(near, *bounds) and not agree(far, *bounds)


def product(C, A, B):
    for i in range(C.shape[0]):
        for k in range(A.shape[1]):
            for j in range(C.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


def test_a_search_finds_no_schedule_wrong():
    args = tuple(random(*shape, dtype=bfloat16) for shape in ((33, 40), (33, 300), (300, 40)))
    result = autotune.tune(product, args, target="cpu", trials=4, seed=0)
    assert set(result.trials["status"]) <= {"ok", "pruned"}
    C, A, B = (a.astype(float) for a in args)
    autotune.kernel(product, "cpu")(*args)
    assert_same(args[0], (C + A @ B).astype(bfloat16))


def test_tf32_is_part_of_a_kernel():
    args = tuple(random(4, 4, dtype="float32") for _ in range(3))
    plain, lax = autotune.kernel(product, "cpu"), autotune.kernel(product, "cpu", allow_tf32=True)
    autotune.pin(lax, args)
    assert autotune.lookup(pickle.loads(pickle.dumps(lax)), args).exact
    assert not (found := autotune.lookup(plain, args)) or not found.exact
    with pytest.raises(autotune.AutotuneError, match="cannot go with `allow_tf32`"):
        autotune.kernel(product, strict_fp=True, allow_tf32=True)
