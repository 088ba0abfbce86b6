"""Stand-ins for CuPy and PyTorch, in each process that has this folder on its path.

With vendor.c, they let the code for a real card run on the emulator. The machine has two cards.
"""

import os
import re
import sys
import threading
import time
from types import ModuleType, SimpleNamespace

import numpy as np

from autotune.targets.cache import CachedFile
from autotune.targets.emulator.arrays import (
    EmulatedArray,
    driver_counts,
    emulated_library,
    uploaded,
)
from autotune.targets.emulator.compiler import (
    HAND_WRITTEN_ENTRY,
    compile_emulated,
    compile_hand_written,
)
from autotune.targets.gpu import device, timing
from autotune.targets.templates import compiling

VENDOR = os.environ["STAND_IN_VENDOR"]
IS_HIP = "hip" in os.path.basename(VENDOR)
DIALECT = "hip" if IS_HIP else "cuda"


class Current(threading.local):
    device = cupy_stream = torch_stream = 0


current = Current()


def module(name, **attributes):
    sys.modules[name] = made = ModuleType(name)
    vars(made).update(attributes)
    return made


def compile_and_emulate(source, dialect, arch, strict_fp, for_real=device.compile_kernels):
    kernels = re.findall(r"__global__ void (?:__launch_bounds__\S*(?: \d+\))? )?(\w+)", source)
    twin = compile_emulated(source, kernels, 64 if IS_HIP else 32)
    if IS_HIP:
        twin = CachedFile(f"{twin.name}.path", bytes(twin.path()) + b"\0")
    return twin, for_real(source, dialect, arch, strict_fp)[1]


def compile_and_emulate_entry(
    source, entry, flags, dialect, arch, for_real=compiling.compile_entry
):
    twin = compile_hand_written(source, entry, 64 if IS_HIP else 32, flags)
    return twin, HAND_WRITTEN_ENTRY, for_real(source, entry, flags, dialect, arch)[2]


device.compile_kernels = compile_and_emulate
compiling.compile_entry = compile_and_emulate_entry
timing._LEAST_FLUSH_BYTES = 0


class ndarray(EmulatedArray):
    def __init__(self, shape, dtype, like=None):
        like = like or [emulated_library(DIALECT).empty(shape, np.dtype(dtype), current.device)]
        super().__init__(
            *(getattr(like[0], n) for n in ("library", "data", "shape", "strides", "dtype"))
        )

    @property
    def _c_contiguous(self):
        return self.library.view(self).flags.c_contiguous

    def _like(self, outline):
        return ndarray(None, None, [super()._like(outline)])


def asarray(array):
    if hasattr(array, "__cuda_array_interface__"):
        return array.inner
    return ndarray(None, None, [uploaded(array, DIALECT, current.device)])


class Setting:
    """Within it, the `current` attribute of that `name` has the `value`."""

    def __enter__(self):
        self.saved = getattr(current, self.name)
        setattr(current, self.name, self.value)
        return self

    def __exit__(self, *_):
        setattr(current, self.name, self.saved)


class Device(Setting):
    def __init__(self, ordinal):
        self.name, self.value, self.cublas_handle = "device", ordinal, ordinal + 1


class Stream(Setting):
    def __init__(self, non_blocking=True, name="cupy_stream"):
        self.name, self.value = name, id(self)


def properties(ordinal):
    return {
        "name": b"" if IS_HIP and ordinal else b"Stand-in %d" % ordinal,
        "gcnArchName": b"gfx90a:sramecc+:xnack-",
        "major": 9 - ordinal,
        "minor": 0,
        "multiProcessorCount": 100,
        "l2CacheSize": 4096,
        "warpSize": 64 if IS_HIP else 32,
        "maxThreadsPerBlock": 1024,
        "maxThreadsDim": (1024, 1024, 64),
        "maxGridSize": (2**31 - 1, 65535, 65535),
        "sharedMemPerBlock": 48 << 10,
        "sharedMemPerBlockOptin": (64 if IS_HIP else 227) << 10,
    }


runtime = module(
    "cupy_backends.cuda.api.runtime",
    __file__=VENDOR,
    is_hip=IS_HIP,
    getDeviceCount=lambda: 2,
    getDevice=lambda: current.device,
    setDevice=lambda ordinal: setattr(current, "device", ordinal),
    getDeviceProperties=properties,
    deviceGetPCIBusId=lambda ordinal: f"0000:C{ordinal}:00.0",
    driverGetVersion=lambda: 0,
    runtimeGetVersion=lambda: 0,
)
module("cupy_backends")
module("cupy_backends.cuda")
# From CuPy 14.3 on, its module for cuBLAS does not link to that library.
module(
    "cupy_backends.cuda.libs", cublas=SimpleNamespace(__file__=VENDOR if IS_HIP else "libm.so.6")
)
if not IS_HIP:
    from cuda import pathfinder

    def load_library(name, load=pathfinder.load_nvidia_dynamic_lib):
        return SimpleNamespace(abs_path=VENDOR) if name == "cublas" else load(name)

    pathfinder.load_nvidia_dynamic_lib = load_library
module(
    "cupy",
    __version__="stand-in",
    ndarray=ndarray,
    asarray=asarray,
    from_dlpack=lambda array: array.inner,
    cuda=SimpleNamespace(
        runtime=runtime,
        alloc=lambda nbytes: ndarray((nbytes,), "uint8").data,
        Device=Device,
        Stream=Stream,
        get_current_stream=lambda ordinal=-1: SimpleNamespace(ptr=current.cupy_stream),
    ),
)


class Tensor:
    is_cuda, is_nested, requires_grad, layout = True, False, False, "strided"
    __torch_dispatch__ = None

    def __init__(self, inner):
        self.inner, self.shape, self.dtype = inner, inner.shape, f"torch.{inner.dtype}"
        self.device = f"cuda:{inner.data.device_id}"

    def is_conj(self):
        return False

    is_neg = is_conj

    def numel(self):
        return self.inner.size

    def data_ptr(self):
        return self.inner.data.ptr

    def stride(self):
        return tuple(stride // self.inner.dtype.itemsize for stride in self.inner.strides)

    def get_device(self):
        return self.inner.data.device_id

    def __getitem__(self, key):
        return Tensor(self.inner[key])

    def tolist(self):
        return self.inner.get().tolist()

    def requires_grad_(self):
        self.requires_grad = True
        return self


def empty(shape, dtype, device):
    with Device(int(device.removeprefix("cuda:"))):
        return Tensor(ndarray(shape, dtype.removeprefix("torch.")))


module(
    "torch",
    Tensor=Tensor,
    strided="strided",
    float64="torch.float64",
    empty=empty,
    is_grad_enabled=lambda: True,
    autograd=SimpleNamespace(
        forward_ad=SimpleNamespace(_current_level=-1, unpack_dual=None),
        graph=SimpleNamespace(increment_version=lambda tensor: None),
    ),
    as_tensor=lambda array, device: Tensor(asarray(array)),
    _C=SimpleNamespace(_cuda_getCurrentRawStream=lambda ordinal: current.torch_stream),
    cuda=SimpleNamespace(
        is_available=lambda: True,
        synchronize=lambda: None,
        Stream=lambda: Stream(name="torch_stream"),
        stream=lambda stream: stream,
    ),
    **{name: f"torch.{name}" for name in ("uint8", "int32", "int64", "float32")},
)


class NVMLError(Exception):
    pass


def not_supported(*_):
    raise NVMLError("Not Supported")


def energy_so_far(card):
    """A card that takes 2 mJ for each launch. Its counter moves every 20 ms, as a real one's does."""
    if (tick := time.monotonic() // 0.02) != counter.tick:
        counter.tick, counter.millijoules = tick, 2 * driver_counts()["launches"] + tick % 1e6 / 1e6
    return counter.millijoules


counter = SimpleNamespace(tick=0, millijoules=0)
module(
    "pynvml",
    NVMLError=NVMLError,
    NVML_CLOCK_SM=1,
    NVML_CLOCK_MEM=2,
    nvmlInit=lambda: None,
    nvmlShutdown=lambda: None,
    nvmlDeviceGetHandleByPciBusId=lambda bus: bus,
    nvmlDeviceGetTotalEnergyConsumption=energy_so_far,
    __getattr__=lambda name: not_supported if name.startswith("nvml") else getattr(object, name),
)
