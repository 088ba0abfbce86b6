"""An autotuner for compute kernels: plain loops in, the best CPU or GPU schedule out."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

# In a checkout the other layers are folders beside this one.
if (Path(__file__).parent.parent / "pyproject.toml").exists():
    __path__.append(str(Path(__file__).parent.parent))

from autotune.ir.errors import AutotuneError
from autotune.kernels.api import build, kernel, load_c, lookup, sample
from autotune.kernels.kernel import Built, Kernel
from autotune.results.records import Record
from autotune.transformations import Schedule

if TYPE_CHECKING:
    from autotune.search.api import TuningResult, trials, tune

__all__ = [
    "AutotuneError",
    "Built",
    "Kernel",
    "Record",
    "Schedule",
    "TuningResult",
    "build",
    "kernel",
    "load_c",
    "lookup",
    "sample",
    "trials",
    "tune",
]


def __getattr__(name: str) -> Any:
    """Optuna and pandas are imported only by those who tune."""
    if name not in ("TuningResult", "trials", "tune"):
        raise AttributeError(f"module 'autotune' has no attribute {name!r}")
    from autotune.search import api

    return getattr(api, name)
