"""What a call accepts, and what it checks every time."""

import gc
import inspect
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import autotune
from autotune.targets import frames
from autotune.targets.cache import cache_folder
from examples.matmul import matmul
from tests import kernels
from tests.support import assert_agrees, assert_same, random


def test_a_kernel_looks_like_its_function():
    @autotune.kernel(target="cpu")
    def shift(x, by=1.5, *, times=1):
        """Adds."""
        x[0] += by * times

    x = np.zeros(1)
    shift(x)
    shift(times=2, x=x)
    assert x[0] == 4.5
    assert (shift.__name__, shift.__doc__, str(inspect.signature(shift))) == (
        "shift",
        "Adds.",
        "(x, by=1.5, *, times=1)",
    )
    assert pickle.loads(pickle.dumps(matmul)) is matmul


@pytest.mark.parametrize(
    "view",
    [
        lambda base: base[:6, :7],
        lambda base: base[:7, :6].T,
        lambda base: base[::-2, ::2],
        lambda base: np.asfortranarray(base[:6, :7]),
        lambda base: base[:6, :7].astype(">f8"),
    ],
)
def test_views_of_any_layout(view):
    ours, theirs = random(12, 14), random(12, 14)
    source = np.broadcast_to(random(7), (6, 7))
    found, expected = view(ours), view(theirs)
    autotune.kernel(kernels.scale)(found, source)
    kernels.scale(expected, source)
    assert_same((found, ours), (expected, theirs))


def test_overlap_is_checked_at_every_call():
    compiled, A = autotune.kernel(kernels.multiply), random(8, 8)
    assert_agrees(compiled, kernels.multiply, (random(8, 8, seed=1), A, A))
    assert_agrees(compiled, kernels.multiply, (A / 9, A / 9, A / 9))
    assert_agrees(compiled, kernels.multiply, (small := A / 99, small, small))
    before = A.copy()
    with pytest.raises(autotune.AutotuneError, match="`C` and `B` overlap"):
        compiled(A, before, A.T)
    assert (before == A).all()
    autotune.kernel(kernels.scale)(A[:, ::2], A[:, 1::2])
    assert_same(A[:, ::2], 2 * before[:, 1::2] + 1)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((np.broadcast_to(0.0, (2, 2)), np.ones((2, 2))), "`B`, which is read-only"),
        (
            (np.lib.stride_tricks.as_strided(np.ones(3), (2, 2), (8, 8)), np.ones((2, 2))),
            "overlap each other",
        ),
        (({1.0}, np.ones((1, 1))), "`B` is a set"),
        ((np.ones((1, 1)), np.ma.ones((1, 1))), "`A` is a MaskedArray"),
        ((np.ones((1, 1), "M8[s]"), np.ones((1, 1))), "dtype datetime64"),
        ((np.ones((1, 1)),), "missing a required argument: 'A'"),
    ],
)
def test_wrong_calls(args, message):
    with pytest.raises(autotune.AutotuneError, match=message):
        autotune.kernel(kernels.scale)(*args)


def test_many_sizes_share_one_binary_and_each_is_checked():
    def add_rows(C, A, row):
        for j in range(A.shape[1]):
            C[row, j] += A[row - 1, j]

    compiled = autotune.kernel(add_rows, target="cpu")
    before = len(list(cache_folder().glob("*.so")))
    for size in range(2, 22):
        assert_agrees(
            compiled, add_rows, (random(size, size), random(size, size, seed=1), size - 1)
        )
    assert len(list(cache_folder().glob("*.so"))) - before <= 5
    assert_agrees(compiled, add_rows, (random(4, 4), random(4, 4, seed=1), 0))
    with pytest.raises(IndexError):
        compiled(random(4, 3), random(4, 4), 1)


def test_calls_by_keyword_compile_no_python_for_known_shapes():
    @autotune.kernel(target="cpu")
    def shift(x, by):
        x += by

    x = np.zeros(3)
    shift(x, by=1)
    with mock.patch.object(frames.FrameWriter, "define", side_effect=AssertionError):
        shift(x, by=2)
        shift(x, by=3)
    assert x.tolist() == [6, 6, 6]


def test_threads_call_and_compile_at_once():
    compiled = autotune.kernel(kernels.multiply, target="cpu")
    with ThreadPoolExecutor(4) as callers:
        list(
            callers.map(
                lambda n: assert_agrees(compiled, kernels.multiply, kernels.triple(n % 3 + 4)),
                range(12),
            )
        )


def test_more_than_2_to_the_31_elements():
    def mark(A):
        for i in range(A.shape[0]):
            A[i, A.shape[1] - 1] = i + 1

    A = np.zeros((5, 2**29 + 1), np.uint8)
    autotune.kernel(mark, target="cpu")(A)
    assert A[:, -1].tolist() == [1, 2, 3, 4, 5]


def test_a_repeated_call_is_checked_like_the_first():
    def shifted(y, x, by=0.5):
        y[:] = x + by
        return y, x.sum()

    compiled, memory = autotune.kernel(shifted, target="cpu"), random(9)
    for by in ((), (), (2.0,), (3.0,), (4,), (5,)):
        assert_agrees(compiled, shifted, (random(4), random(4, seed=1), *by))
    frozen = np.frombuffer(memory[:4].tobytes())
    unaligned = np.frombuffer(bytearray(33), offset=1)
    assert_same(compiled(unaligned, frozen)[0], frozen + 0.5)
    for args, message in [
        ((memory[:4], memory[3:7]), "overlap"),
        ((frozen, random(4)), "read-only"),
    ]:
        with pytest.raises(autotune.AutotuneError, match=message):
            compiled(*args)


def test_a_kernel_keeps_no_argument_alive():
    compiled = autotune.kernel(kernels.scale, target="cpu")
    for size in range(3, 9):
        args = kernels.pair(size, size)
        compiled(*args)
        references = list(map(weakref.ref, args))
        del args
        gc.collect()
        assert [reference() is None for reference in references] == [True, True]
