"""The code for real cards, as far as it can be tried without one."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import autotune
from autotune.ir.errors import BuildError, SetupError
from autotune.ir.limits import architecture
from autotune.targets import cupy_device, gpu_compilers, machine
from autotune.targets.emulator.compiler import compile_driver
from autotune.targets.gpu.conditions import conditions
from autotune.targets.gpu.device import SOURCES
from autotune.targets.gpu.timing import flush_bytes
from tests import kernels
from tests.support import assert_agrees

ROOT, STAND_INS = Path(__file__).parents[2], Path(__file__).parent / "stand_ins"
KERNEL = 'extern "C" __global__ void probe(int *cell) { *cell = 1; }\n'


def needed(found, what):
    if not found and not os.environ.get("CI"):
        pytest.skip(f"no {what}")
    assert found, what
    return found


def header_flags(dialect):
    """For each release whose headers are here: NVIDIA's wheels, and those that .ci/run unpacks."""
    if dialect == "hip":
        root = gpu_compilers.hip_toolchain()[1][0].removeprefix("--rocm-path=")
        return [
            ["-D__HIP_PLATFORM_AMD__", f"-I{root}/include", "-include", "hip/hip_runtime_api.h"]
        ]
    wheels = [
        *importlib.util.find_spec("nvidia").submodule_search_locations,
        ROOT / "build/cuda/nvidia",
    ]
    folders = [h.parent for w in wheels for h in Path(w).glob("*/include/cudaTypedefs.h")]
    return [
        [f"-I{folder}", "-include", "cudaTypedefs.h"]
        + ["-include", "cublas_v2.h"]
        * all((folder / n).exists() for n in ("cublas_v2.h", "crt", "cccl"))
        for folder in needed(folders, "CUDA headers")
    ]


def complaints(source, flags):
    command = ["gcc", "-fsyntax-only", "-Wall", "-Werror", f"-I{SOURCES}", *flags, "-xc", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True).stderr


def test_the_table_agrees_with_the_vendors_headers(compiled_dialect):
    source = (SOURCES / f"{compiled_dialect}.c").read_text()
    for flags in header_flags(compiled_dialect):
        assert complaints(source, flags) == ""
        mistakes = [
            ("size_t, stream))", "unsigned, stream))"),
            ("NOT_READY = 600", "NOT_READY = 60"),
        ]
        if "cublas_v2.h" in flags:
            mistakes.append(("PLAIN = 0", "PLAIN = 1"))
        for right, wrong in mistakes:
            assert "has another" in complaints(source.replace(right, wrong), flags)


def test_the_tests_for_a_card_pass_on_stand_ins(compiled_dialect, tmp_path):
    """That runs cuda.c or hip.c, and all that calls CuPy and PyTorch, in this process and the worker's."""
    if cupy_device.find_card():
        pytest.skip("they run on the card itself")
    vendor = tmp_path / ("libcuda.so.1" if compiled_dialect == "cuda" else "libamdhip64.so")
    flags = [f for f in header_flags(compiled_dialect)[0] if f.startswith(("-I", "-D"))]
    build = ["gcc", "-shared", "-fPIC", "-w", f"-I{SOURCES}", *flags, "-o", vendor]
    subprocess.run([*build, STAND_INS / "vendor.c"], check=True)
    environment = os.environ | {
        "PYTHONPATH": str(STAND_INS),
        "LD_LIBRARY_PATH": str(tmp_path),
        "STAND_IN_VENDOR": str(vendor),
        "STAND_IN_EMULATOR": str(compile_driver().path()),
        "TESTS_CACHE": os.environ["AUTOTUNE_CACHE"],
    }
    chosen = "can_raise or scale_of_zero or keep_their_place or a_trial_says"
    if compiled_dialect == "cuda":
        chosen += " or (test_on_gpu and not sampled) or warps_constants or energy_is"
    files = ["tests/targets", "tests/transformations/gpu/test_graphs.py", "tests/templates"]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-k", chosen, *files]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Writes the files of a machine that has not been looked at yet."""

    def forget():
        for remembered in (cupy_device._cupy, cupy_device._card, machine.say_why_no_gpu):
            remembered.cache_clear()

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(cupy_device, "ROOT", tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    forget()
    yield write
    sys.modules.pop("cupy", None)
    forget()


NVIDIA = {"dev/nvidiactl": ""}
NO_DEVICE = "class cuda:\n class runtime:\n  def getDeviceCount(): raise RuntimeError('cudaErrorInsufficientDriver')"
WITHOUT_CUPY = pytest.mark.skipif(
    bool("cupy" in sys.modules or importlib.util.find_spec("cupy")), reason="CuPy is here"
)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        pytest.param(NVIDIA, "CuPy is missing.*`cuda` extra", marks=WITHOUT_CUPY),
        pytest.param({"dev/kfd": ""}, "CuPy is missing.*`rocm` extra", marks=WITHOUT_CUPY),
        (NVIDIA | {"sys/module/nvidia/version": "535.104.05\n", "cupy.py": NO_DEVICE}, "InsufficientDriver.*`cuda12` extra"),
        (NVIDIA | {"cupy.py": "raise ImportError('\\n=====') from ImportError('libcudart.so.13: no such file')"}, "libcudart.so.13"),
        ({"sys/bus/pci/devices/0/vendor": "0x10de\n", "sys/bus/pci/devices/0/class": "0x030200\n"}, "driver is not loaded"),
    ],
)  # fmt: skip
def test_auto_says_once_why_it_takes_the_cpu(system, files, reason):
    system(files)
    with pytest.warns(RuntimeWarning, match=reason) as said:
        for _ in range(2):
            assert_agrees(autotune.kernel(kernels.scale), kernels.scale, kernels.pair())
    assert [warning.category for warning in said].count(RuntimeWarning) == 1
    with pytest.raises(SetupError, match=reason):
        machine.find_target("cuda").require_device()


def test_nothing_is_said_without_a_gpu_or_for_the_cpu(system, recwarn):
    assert machine.find_target("auto").name == "cpu"
    system(NVIDIA)
    cupy_device._cupy.cache_clear()
    machine.find_target("cpu")
    assert not recwarn


@pytest.mark.parametrize("dialect", ["cuda"])
def test_nvrtc(compiled_dialect):
    for _ in range(2):
        log = gpu_compilers.run_nvrtc(KERNEL, "sm_80")["ProgramLog"].decode()
        assert gpu_compilers.Resources.from_log(log).registers > 0
    with pytest.raises(BuildError, match="nonsense") as failure:
        gpu_compilers.run_nvrtc("nonsense", "sm_80")
    assert "\0" not in str(failure.value)
    with pytest.raises(SetupError, match=r"does not compile for sm_35.*`cuda12`"):
        gpu_compilers.run_nvrtc(KERNEL, "sm_35")


@pytest.mark.parametrize("dialect", ["hip"])
def test_rocm_home_and_feature_suffixes(compiled_dialect, monkeypatch):
    flag = gpu_compilers.hip_toolchain()[1][0]
    monkeypatch.delenv("ROCM_PATH", raising=False)
    monkeypatch.setenv("ROCM_HOME", flag.removeprefix("--rocm-path="))
    assert gpu_compilers.hip_toolchain()[1][0] == flag
    assert architecture("hip", "gfx942:sramecc+:xnack-").arch == "gfx942"


@pytest.mark.parametrize(("arch", "mebibytes"), [("gfx942", 256), ("gfx1100", 96), ("gfx950", 256)])
def test_the_flush_covers_amds_last_level_cache(arch, mebibytes):
    facts = dict.fromkeys(
        ["multiProcessorCount", "warpSize", "maxThreadsPerBlock", "sharedMemPerBlock"], 64
    )
    facts |= {"maxThreadsDim": (1024,) * 3, "maxGridSize": (2**31 - 1,) * 3, "l2CacheSize": 4 << 20}
    limits = cupy_device._limits(facts | {"gcnArchName": f"{arch}:xnack-".encode()}, "hip")
    assert limits.arch == arch
    assert flush_bytes(limits) >= 2 * mebibytes << 20


@pytest.fixture
def bus(monkeypatch):
    runtime = SimpleNamespace(deviceGetPCIBusId=lambda _: "0000:C1:00.0")
    cupy = SimpleNamespace(cuda=SimpleNamespace(runtime=runtime))
    monkeypatch.setattr(cupy_device, "cupy_module", lambda: cupy)


def test_the_state_of_an_amd_card(system, bus):
    sensors, kfd = "sys/bus/pci/devices/0000:c1:00.0/hwmon/hwmon3", "sys/class/kfd/kfd"
    system({f"{sensors}/freq1_input": "1700000000\n", f"{sensors}/power1_cap": "300000000\n"})
    for node, location in ((7, 0xC100), (8, 0xC200)):
        system({f"{kfd}/topology/nodes/{node}/properties": f"location_id {location}\ndomain 0\n"})
        system({f"{kfd}/topology/nodes/{node}/gpu_id": f"{node}0\n"})
    for process, gpu, size in (
        (os.getpid(), 70, 9),
        (10**8, 70, 9),
        (10**8 + 1, 70, 0),
        (10**8 + 1, 80, 9),
    ):
        system({f"{kfd}/proc/{process}/vram_{gpu}": f"{size}\n"})
    assert conditions("hip", 0) == {
        "core_mhz": 1700,
        "memory_mhz": None,
        "power_limit_watts": 300,
        "other_processes": [10**8],
    }


def test_the_state_of_an_nvidia_card(bus, monkeypatch):
    nvml = pytest.importorskip("pynvml")

    def unsupported(_):
        raise nvml.NVMLError(nvml.NVML_ERROR_NOT_SUPPORTED)

    for name, answer in {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "DeviceGetHandleByPciBusId": lambda _: "card",
        "DeviceGetClockInfo": lambda _, clock: 1980 if clock == nvml.NVML_CLOCK_SM else 2619,
        "DeviceGetMaxClockInfo": lambda card, _: unsupported(card),
        "DeviceGetEnforcedPowerLimit": lambda _: 700_000,
        "DeviceGetComputeRunningProcesses": lambda _: [
            SimpleNamespace(pid=p) for p in (os.getpid(), 10**8)
        ],
        "DeviceGetGraphicsRunningProcesses": lambda _: [],
    }.items():
        monkeypatch.setattr(nvml, f"nvml{name}", answer)
    assert conditions("cuda", 0) == {
        "core_mhz": 1980,
        "memory_mhz": 2619,
        "power_limit_watts": 700,
        "other_processes": [10**8],
    }
