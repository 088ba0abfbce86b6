"""Planted faults: the emulator must report each of them."""

import numpy as np
import pytest

from autotune.ir.errors import DeviceError
from autotune.targets.device import Driver
from autotune.targets.emulator.compiler import compile_emulated
from autotune.targets.emulator.device import Emulator
from autotune.targets.plan import Allocate, Kernel, Release

TILE = "__shared__ float tile[8]; tile[t] = in[t];"
KERNELS = {
    "reverses": (f"{TILE} __syncthreads(); out[t] = tile[7 - t];", None),
    "no_barrier": (f"{TILE} out[t] = tile[7 - t];", "shared memory"),
    "overwrites_early": (
        f"{TILE} __syncthreads(); out[t] = tile[7 - t]; tile[t] = 0; __syncthreads(); out[t] += tile[0];",
        "race",
    ),
    "divergent": (f"{TILE} if (t < 4) __syncthreads();", "divergent"),
    "two_barriers": ("if (t % 2) __syncthreads();\nelse __syncthreads();", "divergent"),
    "reads_past_the_end": ("out[t] = in[t + 1];", "reads out of bounds"),
    "writes_before_the_start": ("out[t - 1] = in[t];", "writes out of bounds"),
    "reads_past_a_tile": (
        f"{TILE} __syncthreads(); out[t] = tile[t + 1];",
        "out of bounds|nothing wrote",
    ),
    "reads_unwritten": ("out[t] += in[t];", "`out`, which nothing wrote"),
    "forgets_an_atomic": ("in[0] += t;", "race"),
    "last_writer_wins": ("out[0] = in[t];", "order of the threads"),
    "misaligned": (
        "struct alignas(16) V { float x[4]; }; out[t] = ((V *)(in + 1))->x[0];",
        "misaligned",
    ),
    "shuffles_too_far": ("out[t] = __shfl_xor_sync(0xffffffff, in[t], 32, 64);", "beyond its warp"),
}


@pytest.fixture(scope="module")
def library():
    source = "".join(
        f'extern "C" __global__ void {name}(float *out, float *in) {{ int t = threadIdx.x; {body} }}\n'
        for name, (body, _) in KERNELS.items()
    )
    return compile_emulated(source, KERNELS, warp=32).path()


def launch(library, name):
    device = Emulator(library)
    out, source = (device.allocate(label, 8, "float32") for label in ("out", "in"))
    device.copy_in(source, 0, np.arange(8, dtype=np.float32))
    device.launch(
        Kernel(name, (8, 1, 1), ("out", "in"), (), (), False, False), (1, 1, 1), [out, source]
    )
    return out.data.tolist()


@pytest.mark.parametrize("name", [name for name, (_, fault) in KERNELS.items() if fault])
def test_a_fault_in_a_kernel(library, name):
    with pytest.raises(DeviceError, match=KERNELS[name][1]):
        launch(library, name)
    assert launch(library, "reverses") == [7, 6, 5, 4, 3, 2, 1, 0]


@pytest.mark.parametrize(("frees", "message"), [(0, "leaks"), (2, "freed twice")])
def test_a_leak_or_a_double_free(frees, message):
    calls = [Allocate("A", "int8"), *[Release("A")] * frees]
    driver = Driver(Emulator(None), calls, {})
    for number in range(len(calls)):
        driver(number, [], [4])
    with pytest.raises(DeviceError, match=message):
        driver.finish()


def test_bad_copies():
    device = Emulator(None)
    buffer = device.allocate("A", 4, "int8")
    with pytest.raises(DeviceError, match="nothing wrote"):
        device.copy_out(buffer, 0, np.zeros(4, np.int8), temporary=False)
    with pytest.raises(DeviceError, match="out of bounds"):
        device.copy_in(buffer, 1, np.zeros(4, np.int8))
