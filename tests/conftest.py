import os

import pytest

from autotune.ir.errors import SetupError
from autotune.targets import cupy_device, gpu_compilers


def pytest_addoption(parser):
    parser.addoption(
        "--samples", type=int, default=4, help="sampled schedules for each kernel and target"
    )


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["AUTOTUNE_CACHE"] = str(tmp_path_factory.mktemp("binaries"))
    # Two threads show every race, and a many-core machine would only make tests slower.
    os.environ["OMP_NUM_THREADS"] = "2"
    # Tests run side by side, and a thread that spins would starve the one that it waits for.
    os.environ["OMP_WAIT_POLICY"] = "passive"


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    path = tmp_path / "results.db"
    monkeypatch.setenv("AUTOTUNE_DB", str(path))
    return path


@pytest.fixture(params=["cuda", "hip"])
def dialect(request):
    return request.param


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
