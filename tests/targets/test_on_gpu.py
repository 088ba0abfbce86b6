"""What only a real device can show."""

import numpy as np
import pytest

import autotune
from autotune.targets.cupy_device import cupy_module
from benchmarks.gpu_kernels import CASES
from tests import kernels
from tests.support import assert_agrees, assert_same, copies

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_sampled_schedules_equal_python(case):
    args = case.inputs(*case.awkward)
    for schedule in [None, *autotune.sample(case.function, args, count=5, seed=0, blas=True)]:
        assert_agrees(autotune.build(case.function, args, schedule=schedule), case.function, args)


def test_device_arrays_stay_where_they_are():
    cupy = cupy_module()
    B, A = kernels.pair()
    on_device = cupy.asarray(B.T.copy()).T, cupy.asarray(np.append(0, A))[1:].reshape(A.shape)
    built = autotune.build(kernels.scale, on_device)
    with cupy.cuda.Stream():
        built(*on_device)
        assert_same(on_device[0].get(), 2 * A + 1)
    assert copies(built) == []


def test_pytorch_tensors():
    torch = pytest.importorskip("torch")
    B, A = (torch.from_numpy(array).cuda() for array in kernels.pair())
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.current_stream().wait_stream(torch.cuda.default_stream())
        autotune.kernel(kernels.scale)(B, A)
        assert torch.allclose(B, 2 * A + 1)


@pytest.mark.parametrize("objective", ["host", "device"])
def test_tuning(objective):
    args = kernels.triple(300, 200, 100, "float32")
    args = tuple(map(cupy_module().asarray, args)) if objective == "device" else args
    result = autotune.tune(kernels.multiply, args, trials=8, seed=0)
    assert result.best.objective == objective
    assert set(result.trials["status"]) <= {"ok", "pruned"}
