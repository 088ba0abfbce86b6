import numpy as np
import pytest

import autotune
from autotune.ir.tree import checks_in
from tests.kernels import multiply, scatter
from tests.support import agrees, program_of, random


def ring(out, x):
    for i in range(x.shape[0]):
        out[i] = x[i - 1] + 2 * x[-1] + 3 * x[(i + 1) % x.shape[0]] + x[-i]


@pytest.mark.parametrize("size", [0, 1, 2, 17])
def test_negative_subscripts_wrap(size):
    agrees(ring, np.zeros(size), random(size))


def test_affine_subscripts_need_no_check_at_run_time():
    def flat(out, x, n, m):
        for i in range(n):
            for j in range(m):
                out[j * n + i] = x[i * m + j]

    args = np.zeros(35), random(35), 5, 7
    agrees(flat, *args)
    assert not checks_in(program_of(flat, args).body)
    assert not checks_in(program_of(ring, (np.zeros(9), random(9))).body)


def test_out_of_range_raises_before_anything_changes():
    C, compiled = np.ones((4, 5)), autotune.kernel(multiply)
    compiled(C.copy(), random(4, 3), random(3, 5))
    with pytest.raises(IndexError, match=r"kernels.py:\d+: `B\[k, j\]`.*axis of size 4") as caught:
        compiled(C, random(4, 3), random(3, 4))
    assert isinstance(caught.value, autotune.AutotuneError)
    assert (C == 1).all()


def test_an_access_that_never_runs_is_no_error():
    def guarded(x, flags):
        for i in range(x.shape[0]):
            if flags[i]:
                x[i] = x[i + 1]
        for _ in range(0):
            x[99] = 1

    agrees(guarded, random(4), np.array([True, False, True, False]))
    with pytest.raises(IndexError, match=r"x\[i \+ 1\]"):
        autotune.kernel(guarded)(random(4), np.ones(4, bool))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "uint64"])
def test_subscripts_from_data(dtype):
    bins = random(50, dtype=dtype) % 7
    agrees(scatter, np.zeros(7), bins - 3 if dtype.startswith("int") else bins)


@pytest.mark.parametrize(("size", "bad"), [(5, 5), (5, -6), (5, 2**40), (0, 0)])
def test_a_bad_subscript_from_data_touches_no_other_memory(size, bad):
    memory = np.zeros(15)
    with pytest.raises(IndexError, match=r"counts\[bins\[i\]\]"):
        autotune.kernel(scatter)(memory[5 : 5 + size], np.array([bad, bad]))
    assert not memory[:5].any()
    assert not memory[5 + size :].any()


def test_a_fault_ends_a_loop_that_would_never_end():
    def follow(links):
        node = 0
        while node != -1:
            node = links[node]

    with pytest.raises(IndexError):
        autotune.kernel(follow)(np.array([1, 99]))


def test_sparse_rows():
    def spmv(y, starts, columns, values, x):
        for i in range(y.shape[0]):
            for n in range(starts[i], starts[i + 1]):
                y[i] += values[n] * x[columns[n]]

    starts = np.array([0, 3, 3, 10, 12], np.int32)
    agrees(spmv, np.zeros(4), starts, random(12, dtype="int32") % 6, random(12), random(6))
