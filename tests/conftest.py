import importlib.util
import os

import numpy as np
import pytest

from autotune.ir.errors import SetupError
from autotune.targets import cupy_device, gpu_compilers
from autotune.testing import device_array

# On ROCm, CuPy shares PyTorch's runtime only if PyTorch is loaded first.
if os.path.exists("/dev/kfd") and importlib.util.find_spec("torch"):
    importlib.import_module("torch")


def pytest_addoption(parser):
    parser.addoption(
        "--samples", type=int, default=3, help="sampled schedules for each kernel and target"
    )
    parser.addoption("--slow", action="store_true", help="run the slow tests too, as CI does")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    # A test that runs pytest itself passes its own cache on.
    os.environ["AUTOTUNE_CACHE"] = os.environ.get("TESTS_CACHE") or str(
        tmp_path_factory.mktemp("binaries")
    )
    # Two threads show every race, and a many-core machine would only make tests slower.
    os.environ["OMP_NUM_THREADS"] = "2"
    # Tests run side by side, and a thread that spins would starve the one that it waits for.
    os.environ["OMP_WAIT_POLICY"] = "passive"
    # For the same reason, Ray's workers must not yield to every other process.
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (Ray's own spelling)
    # Without its bytecode, each of the many child processes would compile the whole package.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    path = tmp_path / "results.db"
    monkeypatch.setenv("AUTOTUNE_DB", str(path))
    return path


@pytest.fixture(params=["cuda", "hip"])
def dialect(request):
    return request.param


class Gpu:
    """A place for device arrays, with the keywords that send NumPy's there too."""

    def __init__(self, dialect, emulated):
        self.options = {"target": dialect, "emulate": emulated}
        self.emulated = emulated

    def array(self, array):
        if self.emulated:
            return device_array(array, self.options["target"])
        return cupy_device.cupy_module().asarray(np.array(array, order="C"))

    def arrays(self, args):
        return tuple(self.array(a) if isinstance(a, np.ndarray) else a for a in args)


ON_A_CARD = pytest.param("card", marks=pytest.mark.gpu)


def _gpu(name):
    return Gpu(cupy_device.find_card().dialect, False) if name == "card" else Gpu(name, True)


@pytest.fixture(params=["cuda", ON_A_CARD])
def gpu(request):
    """The same test runs on the emulator and on a card."""
    return _gpu(request.param)


@pytest.fixture(params=["cuda", "hip", ON_A_CARD])
def each_gpu(request):
    return _gpu(request.param)


@pytest.fixture
def compiled_dialect(dialect):
    """A dialect whose real compiler is here. In CI both must be."""
    try:
        gpu_compilers.nvrtc() if dialect == "cuda" else gpu_compilers.hip_toolchain()
    except SetupError as missing:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(missing))
    return dialect


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not cupy_device.find_card():
        pytest.skip("no GPU")
    if item.get_closest_marker("slow") and not item.config.option.slow:
        pytest.skip("slow: pass --slow")
