import itertools

import numpy as np
import pytest

import autotune
from tests.support import agrees, random


def test_ranges_with_any_start_and_step():
    def mark(out, start, stop, step):
        for i in range(start, stop, step):
            out[i] += i
        for i in range(stop, start, -2):
            out[i] += 100

    for bounds in [
        (0, 10, 1),
        (2, 11, 3),
        (9, -1, -2),
        (5, 5, 1),
        (7, 2, 1),
        (-4, 3, 2),
        (1, 9, -1),
    ]:
        agrees(mark, np.zeros(12, np.int64), *bounds)
    with pytest.raises(autotune.AutotuneError, match="step is zero"):
        autotune.kernel(mark)(np.zeros(12), 0, 5, 0)


def test_jumps():
    def search(A, wanted):
        skipped = 0
        for i in range(A.shape[0]):
            for j in range(A.shape[1]):
                if A[i, j] % 2:
                    skipped += 1
                    continue
                if A[i, j] == wanted:
                    return i, j, skipped
                if A[i, j] > 90:
                    break
            else:
                A[i, 0] = -1
        return -1, -1, skipped

    A = random(9, 7, dtype="int64")
    for wanted in (int(A[5][A[5] % 2 == 0][0]), 1001):
        agrees(search, A, wanted)


def test_while_with_a_helper_and_a_break():
    def next_term(n, multiplier=3):
        if n % 2 == 0:
            return n // 2
        return multiplier * n + 1

    def collatz(steps, limit):
        for i in range(steps.shape[0]):
            n = i + 1
            while next_term(n, multiplier=3) != 4 or n == 8:
                n = next_term(n)
                steps[i] += 1
                if steps[i] >= limit:
                    break

    agrees(collatz, np.zeros(40, np.int32), 50)


def test_the_loop_variable_outlives_the_loop_and_can_be_reassigned():
    def last(x):
        for i in range(x.shape[0]):
            i = i * 2
            x[i // 2] = i
        return i

    agrees(last, np.zeros(5))
    with pytest.raises(autotune.AutotuneError, match="`i` is read before it is assigned"):
        autotune.kernel(last)(np.zeros(0))


def test_bounds_are_read_once():
    def shrink(n, x):
        for i in range(n[0]):
            n[0] -= 1
            x[i] = n[0]

    agrees(shrink, np.array([5]), np.zeros(5))


def test_values_carried_between_iterations():
    def differences(out, x):
        a, b = 0, 1
        for i in range(x.shape[0]):
            if i > 0:
                out[i] = x[i] - previous + a  # noqa: F821
            previous = x[i]  # noqa: F841
            a, b = b, a + b
            x[i], out[i] = out[i], x[i]

    agrees(differences, np.zeros(20), random(20))


def test_operands_are_evaluated_before_a_helper_changes_them():
    def bump(x):
        x[0] += 1
        return x[0]

    def order(x):
        x[1] = x[0] + bump(x) + x[0]
        x[0] += bump(x)
        x[2] = bump(x) if x[1] > 100 else 0 < x[0] < bump(x)

    agrees(order, np.ones(3))


def test_other_iterables():
    def mixed(out, A, weights):
        for i, (row, weight) in enumerate(zip(A, weights, strict=True), 1):
            for value in reversed(row):
                out[i] = out[i] / 2 + value * weight
        for offset, factor in ((0, 2), (-1, 3)):
            out[offset] *= factor

    agrees(mixed, np.ones(6), random(5, 4), random(5))


def test_short_circuits_guard_subscripts():
    def peaks(out, x):
        n = len(x)
        for i in range(n):
            out[i] = (i + 1 >= n or x[i + 1] < x[i]) and (x[i - 1] < x[i] if i else True)

    agrees(peaks, np.zeros(9, bool), random(9))


def test_local_arrays_and_results():
    def smooth(A, bias=None):
        result = np.zeros_like(A)
        for i in range(A.shape[0]):
            window = np.ones(3, A.dtype)
            for j in range(A.shape[1]):
                window[j % 3] = A[i][j]
                result[i, j] = window[0] + window[1] + window[2]
                if bias is not None:
                    result[i, j] += bias
        return result, A

    for shape, bias in itertools.product([(4, 5), (0, 3)], [None, 2.0]):
        agrees(smooth, random(*shape, dtype="float32"), bias)


def test_an_assertion_on_sizes_fails_before_anything_changes():
    def checked(x, y):
        x[0] = 7
        assert x.shape[0] == y.shape[0]

    x = np.zeros(3)
    with pytest.raises(autotune.AutotuneError, match="assertion fails"):
        autotune.kernel(checked)(x, np.zeros(4))
    assert not x.any()
