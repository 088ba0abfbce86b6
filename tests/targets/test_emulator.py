"""Planted faults: the emulator must report each of them."""

import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from autotune.ir.errors import DeviceError
from autotune.kernels.api import aim
from autotune.kernels.variants import artifact_for, run
from autotune.targets.executable import Executable, compile_artifact
from autotune.testing import device_array
from autotune.transformations import GpuOffload, Schedule

TILE = "__shared__ float tile[8]; tile[t] = in[t];"
COPY = (
    "__shared__ float tile[8]; __pipeline_memcpy_async(tile + t, in + t, 4); __pipeline_commit();"
)
KERNELS = {
    "waits": (f"{COPY} __pipeline_wait_prior(0); __syncthreads(); out[t] = tile[7 - t];", None),
    "no_wait": (f"{COPY} __syncthreads(); out[t] = tile[7 - t];", "before its copy was waited for"),
    "waits_for_too_few": (
        f"{COPY} __pipeline_wait_prior(1); out[t] = tile[t];",
        "before its copy was waited for",
    ),
    "waits_after_the_barrier": (
        f"{COPY} __syncthreads(); __pipeline_wait_prior(0); out[t] = tile[7 - t];",
        "waited for|race",
    ),
    "past_dynamic_memory": (
        "extern __shared__ float room[]; room[t + 1] = 0;",
        "writes out of bounds",
    ),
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


def copy(out, source):
    for t in range(8):
        out[t] = source[t]


def call_built(build, convert=np.asarray):
    """Call `copy`, with the binary that `build` makes of its generated code."""
    args = convert(np.zeros(8, np.float32)), convert(np.arange(8, dtype=np.float32))
    _, call, target = aim(copy, args, "cuda", emulate=True)
    artifact = artifact_for(call.program, Schedule((GpuOffload("t", "x", 8),)), target)
    run(Executable(build(artifact)), call, call.place(target))
    return args[0]


def in_host_code(old, new):
    def build(artifact):
        assert old in artifact.host_source
        edited = artifact.host_source.replace(old, new, 1)
        return compile_artifact(replace(artifact, host_source=edited))

    return build


def launch(name):
    """One module holds all the kernels, and the host code gets the one that is named."""
    source = "".join(
        f'extern "C" __global__ void {name}(float *out, float *in) {{ int t = threadIdx.x; {body} }}\n'
        for name, (body, _) in KERNELS.items()
    )

    def build(artifact):
        every = replace(artifact.plan, kernels=tuple(KERNELS), shared_bytes=(32,) * len(KERNELS))
        binary = compile_artifact(replace(artifact, device_source=source, plan=every))
        chosen = replace(artifact, plan=replace(artifact.plan, kernels=(name,)))
        return replace(binary, artifact=chosen, kernels=binary.kernels[:1])

    return call_built(build).tolist()


@pytest.mark.parametrize("name", [name for name, (_, fault) in KERNELS.items() if fault])
def test_a_fault_in_a_kernel(name):
    with pytest.raises(DeviceError, match=KERNELS[name][1]):
        launch(name)
    assert launch("reverses") == launch("waits") == [7, 6, 5, 4, 3, 2, 1, 0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("gpu->release(gpu, 0)", "0", "`out`: it leaks"),
        ("gpu->release(gpu, 1)", "gpu->release(gpu, 0)", "`out`: it is freed twice"),
        ("gpu->launch(gpu, 0, (long long[]){1LL", "gpu->launch(gpu, 0, (long long[]){0LL", "`out` that nothing wrote"),
        ("source_, 0LL, 32LL", "source_, 4LL, 32LL", "out of bounds of `source`"),
        ("&gpu->buffers[1]", "&(void *){source_}", "no device memory"),
        ("fault |= gpu->launch", "gpu->release(gpu, 1); fault |= gpu->launch", "reads out of bounds"),
        ("(long long[]){1LL, 1LL", "(long long[]){1LL, 65536LL", "no device takes such a grid"),
    ],
)  # fmt: skip
def test_a_fault_in_host_code(old, new, message):
    with pytest.raises(DeviceError, match=message):
        call_built(in_host_code(old, new))


def test_host_code_that_touches_device_memory_crashes():
    assert call_built(compile_artifact, device_array).get().tolist() == list(range(8))
    script = (
        "from tests.targets.test_emulator import *\n"
        "call_built(in_host_code('int fault = 0;', 'int fault = *gpu->buffers[1];'), device_array)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGSEGV


def test_python_cannot_read_device_memory_either():
    array = device_array(np.arange(3))
    with pytest.raises(TypeError, match="get"):
        np.asarray(array)
    with pytest.raises(ValueError, match="integers and slices"):
        array[[0, 1]]
