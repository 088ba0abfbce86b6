"""What needs CuPy and a card. The tests that take the `gpu` fixture run on one too."""

from types import SimpleNamespace

import numpy as np
import pytest

import autotune
from autotune.cli import doctor
from autotune.ir.errors import UsageError
from autotune.targets.cupy_device import cupy_module, find_card
from benchmarks.gpu_kernels import CASES
from tests import kernels
from tests.support import assert_agrees, assert_same, random

pytestmark = pytest.mark.gpu


def double(A):
    return 2 * A


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_sampled_schedules_equal_python(case):
    args = case.inputs(*case.awkward)
    for schedule in [None, *autotune.sample(case.function, args, count=3, seed=0, blas=True)]:
        assert_agrees(autotune.build(case.function, args, schedule=schedule), case.function, args)


def test_the_doctor_runs_a_kernel():
    assert doctor._gpu().endswith("runs kernels")


def test_work_goes_to_cupys_current_stream():
    cupy, kernel, A = cupy_module(), autotune.kernel(double), random(13, 37)
    for _ in range(2):
        with cupy.cuda.Stream(non_blocking=True):
            assert_same(kernel(cupy.asarray(A)).get(), 2 * A)


def test_a_small_host_value_is_read_before_the_call_returns():
    """Its copy is queued behind a long kernel, and its memory is reused at once."""

    def spin(x, turns):
        for i in range(x.shape[0]):
            for _ in range(turns):
                x[i] = np.sqrt(x[i] + 1)

    def scaled(x, factor):
        return x * factor

    x, kernel = cupy_module().asarray(np.ones(2)), autotune.kernel(scaled)
    kernel(x, 1j)
    autotune.kernel(spin)(cupy_module().asarray(np.ones(2)), 200_000)
    results = [kernel(x, complex(0, n)) for n in range(20)]
    assert [result.get()[0] for result in results] == [complex(0, n) for n in range(20)]


def test_pytorch_tensors():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch is for the CPU")
    kernel, A = autotune.kernel(double), torch.as_tensor(random(8, 4), device="cuda")
    torch.cuda.synchronize()
    for part in (slice(None), slice(None), slice(1, None, 2)):
        with torch.cuda.stream(torch.cuda.Stream()):
            result = kernel(A[part])
            assert isinstance(result, torch.Tensor)
            assert result.tolist() == (2 * random(8, 4)[part]).tolist()
    with pytest.raises(UsageError, match="overlap"):
        autotune.kernel(kernels.scale)(A[:4], A[2:6])
    with pytest.raises(UsageError, match="detach"):
        kernel(A.requires_grad_())


class ByDlpack:
    """An array of some other library."""

    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)

    def __dlpack_device__(self):
        return 10 if find_card().dialect == "hip" else 2, self.inner.data.device_id

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=ByDlpack)


class ReadOnly:
    def __init__(self, inner):
        self.inner = inner
        self.__cuda_array_interface__ = {
            "version": 2,
            "shape": inner.shape,
            "typestr": inner.dtype.str,
            "data": (inner.data.ptr, True),
        }


def test_arrays_of_other_libraries():
    whole, scale = cupy_module().asarray(random(8, 4)), autotune.kernel(kernels.scale)
    result = autotune.kernel(double)(ByDlpack(whole))
    assert isinstance(result, ByDlpack)
    assert_same(result.inner.get(), 2 * random(8, 4))
    for second in (ByDlpack(whole[2:6]), ReadOnly(whole[2:6]), whole[2:6]):
        with pytest.raises(UsageError, match="overlap"):
            scale(ByDlpack(whole[:4]), second)
    with pytest.raises(UsageError, match="read-only"):
        scale(ReadOnly(whole[:4]), whole[4:])


def test_tuning_takes_the_card_of_the_arguments_or_else_the_current_one():
    cupy = cupy_module()
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("one GPU")
    with cupy.cuda.Device(1):
        A = cupy.asarray(random(8, 4))
        results = [autotune.tune(double, (random(8, 4),), trials=1)]
    results.append(autotune.tune(double, (A,), trials=1))
    for result in results:
        assert result.best.device == find_card(1).name
        assert result.trials["provenance"][0]["ordinal"] == 1
    assert autotune.kernel(double)(A).data.device_id == 1
    assert cupy.cuda.runtime.getDevice() == 0


def test_a_trial_says_what_it_ran_on():
    trial = autotune.tune(double, (np.ones(99),), trials=1, objective="device").trials.iloc[0]
    assert trial["resources"]["registers"] > 0
    assert ":" not in trial["provenance"]["arch"]
    assert trial["provenance"]["drift"]
    for moment in ("card", "card_at_end"):
        assert {"core_mhz", "power_limit_watts", "other_processes"} <= trial["provenance"][
            moment
        ].keys()
