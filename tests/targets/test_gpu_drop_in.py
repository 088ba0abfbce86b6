"""The single CUDA or HIP file: the vendors' compilers build it, and the emulator runs it."""

import copy
import ctypes
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import autotune
from autotune.kernels.api import aim
from autotune.kernels.gpu_drop_in import GpuDropIn
from autotune.kernels.variants import default_schedule
from autotune.targets import gpu_compilers
from autotune.targets.emulator.arrays import driver_library
from autotune.targets.emulator.compiler import compile_driver, compile_emulated
from autotune.targets.gpu.device import driver_table
from autotune.testing import device_array
from tests import kernels
from tests.support import assert_same, fetched, random

ROOT = Path(__file__).parents[2]
TOOLKIT = ROOT / "build/cuda/nvidia/cu13"


def normalised(x, gain):
    total = np.sum(x * x)
    x[:, 1:] = x[:, :-1]
    x[:, 0] = 0
    return x * gain / total, total


def steps(x, counts, bins):
    for _ in range(3):
        x[1:] = 0.5 * (x[1:] + x[:-1])
    for i in range(1, len(x)):
        x[i] += x[i - 1]
    for i in range(len(bins)):
        counts[bins[i]] += 1


CASES = {
    "multiply": (kernels.multiply, lambda n: kernels.triple(n, n + 3, n + 5)),
    "normalised": (normalised, lambda n: (random(n, n + 2), 1.5)),
    "steps": (steps, lambda n: (random(40 * n), np.zeros(100), random(30 * n, dtype="int32"))),
}


def file_for(function, args, dialect):
    _, call, target = aim(function, args, dialect, emulate=True, objective="device")
    return GpuDropIn(call, default_schedule(call.program, target), target)


def on_the_emulator(file, folder):
    """The file's own host code, whose launches go to the file's own kernels under the emulator."""
    dialect, text = file.target.name, file.source()
    (folder / "hip").mkdir()
    for name in ("cuda_runtime.h", "hip/hip_runtime.h"):
        (folder / name).write_text('#include "runtime_api.h"\n')
    (folder / "file.cpp").write_text(text)
    found = re.findall(
        r'extern "C" __global__ void (?:__launch_bounds__\(.*?\) )?(\w*(?:kernel\d+|strided_copy))\(',
        text,
    )
    parts = [re.search(r"(?s)#define strided_copy.*?(?=enum \{ OUT_OF)", text)[0]]
    parts += [
        f"{part}}}"
        for part in re.findall(r"(?s)namespace (?:tuned|general) \{.*?(?=namespace host)", text)
    ]
    used = "".join(
        f"using namespace {file.name}_code{inner};"
        for inner in ("", *(f"::{v}" for v in ("tuned", "general")))
    )
    names = [name.replace("strided_copy", f"{file.name}_strided_copy") for name in found]
    module = compile_emulated("\n".join([*parts, "}", used]), names, file.target.gpu.warp).path()
    folders = (
        folder,
        ROOT / "tests/targets/stand_ins",
        ROOT / "targets/gpu",
        ROOT / "targets/emulator",
    )
    command = [
        "g++",
        "-shared",
        "-fPIC",
        f"-DDIALECT={dialect}",
        *(f"-I{f}" for f in folders),
        "file.cpp",
    ]
    subprocess.run(
        [*command, "-o", "file.so", compile_driver().path(), module], cwd=folder, check=True
    )
    library = ctypes.CDLL(str(folder / "file.so"))
    library.path = ctypes.create_string_buffer(os.fsencode(module))
    ctypes.c_void_p.in_dll(library, "table").value = driver_table(driver_library())
    ctypes.c_void_p.in_dll(library, "module_path").value = ctypes.addressof(library.path)

    def call(*args):
        def as_c(value):
            if isinstance(value, int | float):
                return (ctypes.c_longlong if isinstance(value, int) else ctypes.c_double)(value)
            return ctypes.c_void_p(
                value.ctypes.data if isinstance(value, np.ndarray) else value.data.ptr
            )

        library.enter_device()
        status = getattr(library, f"{file.name}_gpu")(*map(as_c, args), None)
        library.leave_device()
        assert ctypes.c_int.in_dll(library, "live_buffers").value == 0
        return status

    return call


def on_device(values):
    return [device_array(v) if np.ndim(v) else v for v in values]


@pytest.mark.parametrize(
    ("name", "dialect"), [*((name, "cuda") for name in CASES), ("normalised", "hip")]
)
def test_it_runs_at_the_tuned_size_and_at_others(name, dialect, tmp_path):
    function, inputs = CASES[name]
    call = on_the_emulator(file_for(function, inputs(33), dialect), tmp_path)
    for size in (33, 70, 5):
        expected = copy.deepcopy(args := inputs(size))
        returned = function(*expected) or ()
        given, results = on_device(args), on_device(np.zeros_like(r) for r in returned)
        assert call(*given, *results, *(extent for a in args for extent in np.shape(a))) == 0
        assert_same(fetched((*given, *results)), (*expected, *returned))


def test_what_does_not_suit_has_a_status(tmp_path):
    call = on_the_emulator(
        file_for(kernels.scatter, (np.zeros(100), np.arange(100)), "cuda"), tmp_path
    )
    counts, bins = on_device([np.zeros(100), np.arange(100)])
    assert [
        call(counts, bins, 99, 100) > 0,
        call(counts, bins, -1, 9),
        call(counts[1:], bins, 99, 9),
    ] == [True, -2, -2]


def test_a_c_function_needs_no_further_sizes(tmp_path):
    (tmp_path / "f.c").write_text(
        "void f(int n, int m, double *x) { for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) x[i * m + j] += i; }"
    )
    call = on_the_emulator(
        file_for(autotune.load_c(tmp_path / "f.c"), (40, 50, random(2000)), "cuda"), tmp_path
    )
    for n, m in (40, 50), (7, 301):
        x = device_array(np.zeros(n * m))
        assert call(x, n, m) == 0
        assert_same(x.get(), np.arange(n, dtype=float).repeat(m))


def test_the_vendors_compiler_builds_several_and_a_program_links_them(compiled_dialect, tmp_path):
    if (
        compiled_dialect == "cuda"
        and not (TOOLKIT / "bin/nvcc").exists()
        and not os.environ.get("CI")
    ):
        pytest.skip("needs the nvcc that .ci/run installs")
    files = {name: file_for(f, inputs(33), compiled_dialect) for name, (f, inputs) in CASES.items()}
    if compiled_dialect == "cuda":
        compiler = [TOOLKIT / "bin/nvcc", "-arch=sm_90", f"-I{TOOLKIT}/include"]
        linking = [
            f"-I{TOOLKIT}/include",
            TOOLKIT / "lib/libcudart_static.a",
            "-ldl",
            "-lrt",
            "-pthread",
        ]
    else:
        clang, flags = gpu_compilers.hip_toolchain()
        compiler = [*clang.command, *flags, "--offload-arch=gfx90a", "-fPIC", "-x", "hip"]
        # HIP's runtime library is not here.
        linking = [
            f"-I{os.environ.get('ROCM_PATH', '/opt/rocm')}/include",
            "-D__HIP_PLATFORM_AMD__",
            "-shared",
            "-fPIC",
        ]
    for name, file in files.items():
        (tmp_path / f"{name}.cu").write_text(file.source())
        (tmp_path / f"{name}.h").write_text(file.header())
        subprocess.run([*compiler, "-c", f"{name}.cu", "-o", f"{name}.o"], cwd=tmp_path, check=True)
    main = "int main() { return -multiply_gpu(0, 0, 0, -1, 0, 0, 0, 0, 0, 0); }"
    (tmp_path / "main.cpp").write_text("".join(f'#include "{name}.h"\n' for name in files) + main)
    subprocess.run(
        ["g++", "main.cpp", *(f"{name}.o" for name in files), *linking], cwd=tmp_path, check=True
    )
    if compiled_dialect == "cuda":
        assert subprocess.run([tmp_path / "a.out"]).returncode == 2
