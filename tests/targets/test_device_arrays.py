"""Calls on arrays that live on the device. With the `gpu` fixture, a test also runs on a card."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autotune
from autotune.ir.errors import KernelFault, UsageError
from autotune.testing import device_array
from autotune.transformations import RemainderOffload, Schedule
from examples.stencil import heat
from tests import kernels
from tests.support import assert_agrees_on, assert_same, copies, driver_calls, fetched, random


def softmax(X):
    e = np.exp(X - X.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def standardise(x):
    return (x - x.mean()) / np.sqrt(x.var() + 1)


def several(z, A):
    A[0, 0] = A[1, 1] + 1
    return z * z, A, A.T + 1, np.zeros(3)


def descend(x, A, b):
    for _ in range(4):
        r = b - A @ x
        x += np.dot(r, r) / (np.dot(r, A @ r) + 1) * r


def decay(x):
    rate = 1.0
    for t in range(3):
        x *= rate
        rate = rate * x[t]


def rescale(x, factor):
    x *= factor


def gather(x, at):
    return x[at]


STAYING = [
    (kernels.multiply, kernels.triple()),
    (softmax, (random(2, 3, 37),)),
    (standardise, (random(70),)),
    (several, (random(5) + 1j * random(5, seed=1), random(3, 4))),
    (descend, (random(6), random(6, 6), random(6, seed=1))),
    (decay, (random(9),)),
    (rescale, (random(9), np.array(2.0))),
    (kernels.prefix_sum, (random(20),)),
    (heat.python_function, (*kernels.pair(), 3)),
]


@pytest.mark.parametrize(("function", "args"), STAYING, ids=[f.__name__ for f, _ in STAYING])
def test_nothing_is_copied_and_nothing_waits(gpu, function, args):
    built = autotune.build(function, gpu.arrays(args))
    for _ in range(2):  # the second call takes the shortcut
        assert_agrees_on(gpu, built, function, args)
        assert built.transfers == []
    resident = gpu.arrays(args)
    for call in (built, autotune.build(function, resident)):  # the second has no shortcut yet
        with driver_calls() as counts:
            call(*resident)
        assert counts["waits"] == counts["transfers"] == 0
        assert counts["launches"] or not gpu.emulated


def test_results_are_of_the_callers_type(each_gpu):
    X = each_gpu.array(random(4, 9))
    result = autotune.kernel(softmax)(X)
    assert type(result) is type(X)
    assert_same(autotune.kernel(softmax)(result).get(), softmax(softmax(X.get())))


def test_a_number_comes_back_with_one_wait(gpu):
    x = random(300)
    resident, total = gpu.array(x), autotune.kernel(kernels.total)
    with driver_calls() as counts:
        assert_same(total(resident), kernels.total(x))
    assert counts["waits"] == 1 or not gpu.emulated


def test_a_kernel_that_can_raise_waits_once(gpu):
    x, kernel = gpu.array(random(9)), autotune.kernel(gather)
    good, bad = gpu.arrays((np.array([8, -9, 0]), np.array([8, 9, 0])))
    for _ in range(2):
        with driver_calls() as counts:
            result = kernel(x, good)
        assert counts["waits"] == 1 or not gpu.emulated
        assert_same(result.get(), random(9)[[8, 0, 0]])
        with pytest.raises(IndexError):
            kernel(x, bad)


@pytest.mark.parametrize("resident", [True, False])
def test_an_index_into_an_empty_array_raises(gpu, resident):
    args = np.zeros(0), np.array([0])
    args = gpu.arrays(args) if resident else args
    with pytest.raises(KernelFault):
        autotune.build(gather, args, **gpu.options)(*args)


def test_empty_arrays(gpu):
    assert_agrees_on(gpu, autotune.kernel(kernels.scale), kernels.scale, kernels.pair(0, 4))


WEIGHTS = np.array([1.0, 2.0, 3.0])


def test_small_host_values_travel_without_a_wait(gpu):
    def weigh(x, factor):
        return x * WEIGHTS * factor

    kernel, x = autotune.kernel(weigh), gpu.array(random(2, 3))
    with driver_calls() as counts:
        result = kernel(x, 2 + 1j)
    assert counts["waits"] == 0
    assert_same(result.get(), weigh(random(2, 3), 2 + 1j))


def test_the_host_sees_the_bound_of_a_grid_that_a_kernel_has_changed(gpu):
    def grow(x, n):
        for j in range(n.shape[0]):
            n[j] += 40
        for i in range(n[0]):
            x[i] += 1

    args = random(99), np.array([3, 4])
    assert_agrees_on(gpu, autotune.kernel(grow), grow, args)


def test_work_that_stays_on_the_host_gets_copies(each_gpu):
    args = kernels.triple(3, 4, 5)
    built = autotune.build(kernels.multiply, each_gpu.arrays(args), schedule=Schedule())
    assert_agrees_on(each_gpu, built, kernels.multiply, args)
    assert copies(built) == [("A", "out"), ("B", "out"), ("C", "in"), ("C", "out")]
    built = autotune.build(softmax, each_gpu.arrays([random(2, 3, 4)]), schedule=Schedule())
    assert_agrees_on(each_gpu, built, softmax, (random(2, 3, 4),))


def test_long_sequential_work_stays_on_the_host_unless_asked(gpu):
    def smoothed(x):
        for i in range(1, len(x)):
            x[i] += 0.5 * x[i - 1]

    args = (random(5000),)
    for schedule, count in ((None, 2), (Schedule((RemainderOffload(("i",)),)), 0)):
        built = autotune.build(smoothed, gpu.arrays(args), schedule=schedule)
        assert_agrees_on(gpu, built, smoothed, args)
        assert len(built.transfers) == count


def test_code_that_sizes_share_stays_on_the_device_too():
    kernel = autotune.kernel(kernels.prefix_sum)
    for size in range(5, 10):
        x = device_array(np.ones(size))
        with driver_calls() as counts:
            kernel(x)
        assert counts["transfers"] == 0
        assert x.get()[-1] == size


VIEWS = {
    "transposed": lambda a: a[:6, :6].T,
    "strided": lambda a: a[::2, 1::2],
    "reversed": lambda a: a[5::-1, 5::-1],
    "misaligned": lambda a: a.reshape(-1)[1:37].reshape(6, 6),
}


@pytest.mark.parametrize("dtype", ["int8", "float32", "complex128"])
def test_views_are_read_and_written_through(gpu, dtype):
    kernel = autotune.kernel(kernels.scale)
    for view in VIEWS.values():
        B, A = ((30 * random(12, 12, seed=n)).astype(dtype) for n in range(2))
        ours = gpu.arrays((B, A))
        kernel(*map(view, ours))
        kernels.scale(view(B), view(A))
        assert_same(fetched(ours), (B, A))


def test_a_view_of_more_axes_than_one_launch_takes():
    array = random(*[2] * 10, 3)
    assert_same(device_array(array).T[::2].get(), array.T[::2])


def test_overlapping_views_are_refused_and_interleaved_ones_are_not(gpu):
    kernel, whole = autotune.kernel(kernels.scale), gpu.array(random(8, 4))
    kernel(whole[:4], whole[4:])
    with pytest.raises(UsageError, match="overlap"):
        kernel(whole[:4], whole[2:6])
    expected = whole.get()
    kernel(whole[::2], whole[1::2])
    kernels.scale(expected[::2], expected[1::2])
    assert_same(whole.get(), expected)


def test_numpy_arrays_may_stand_beside_device_arrays(gpu):
    B, A = kernels.pair(40, 50)
    built = autotune.build(kernels.scale, (gpu.array(B), A))
    for factor in (1, 2):
        built(result := gpu.array(B), factor * A)
        assert_same(result.get(), 2 * factor * A + 1)
        assert copies(built) == [("A", "in")]


def test_a_kernel_in_c(gpu, tmp_path):
    (tmp_path / "k.c").write_text(
        "void twice(int n, double a[n][n]) { for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) a[i][j] *= 2; }"
    )
    autotune.load_c(tmp_path / "k.c")(5, array := gpu.array(random(5, 5)))
    assert_same(array.get(), 2 * random(5, 5))


def test_threads_share_a_kernel(gpu):
    kernel, inputs = autotune.kernel(standardise), [random(70, seed=n) for n in range(12)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: kernel(gpu.array(x)).get(), inputs))
    assert_same(found, [standardise(x) for x in inputs])


def test_a_call_runs_on_the_device_of_its_arrays():
    kernel = autotune.kernel(softmax)
    for device in (1, 0, 1):
        result = kernel(device_array(random(4, 9), device=device))
        assert f"device {device}" in repr(result)
        assert_same(result.get(), softmax(random(4, 9)))


@pytest.mark.parametrize(
    ("first", "second", "target", "message"),
    [
        ({}, {"device": 1}, "auto", "device 1, and an earlier one on emulated cuda device 0"),
        ({}, {"target": "hip"}, "auto", "put them on one device"),
        ({}, {}, "hip", 'use target="cuda"'),
        ({}, {}, "cpu", "copy them to the host"),
    ],
)
def test_arrays_in_the_wrong_place(first, second, target, message):
    B, A = kernels.pair()
    with pytest.raises(UsageError, match=message):
        autotune.kernel(kernels.scale, target)(device_array(B, **first), device_array(A, **second))


def test_an_emulated_array_is_a_copy_of_its_own():
    array = np.arange(6, dtype=">i4").reshape(2, 3).T
    made = autotune.testing.device_array(array)
    array[0, 0], twin = 9, copy.deepcopy(made)
    assert (made.shape, made.dtype) == ((3, 2), np.int32)
    assert made.get().tolist() == twin.get().tolist() == [[0, 3], [1, 4], [2, 5]]
    for wrong in ({"a": ["text"]}, {"a": array, "target": "cpu"}, {"a": array, "device": -1}):
        with pytest.raises(UsageError):
            device_array(**wrong)


def python_calls(function, *args):
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return events.count("call") + events.count("c_call")


@pytest.mark.parametrize("resident", [True, False])
def test_python_does_not_run_between_launches(gpu, resident):
    def repeat(C, A, B, steps):
        for _ in range(steps):
            C += A @ B
            C[:] = 0.5 * C

    counts = []
    for steps in (2, 9):
        args = (*kernels.triple(3, 4, 5), steps)
        args = gpu.arrays(args) if resident else args
        built = autotune.build(repeat, args, **gpu.options)
        built(*args)
        counts.append(python_calls(built, *args))
    assert counts[0] == counts[1]
