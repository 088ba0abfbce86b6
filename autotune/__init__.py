"""An autotuner for compute kernels: plain loops in, the best CPU or GPU schedule out."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

# In a checkout the other layers are folders beside this one.
if (Path(__file__).parent.parent / "pyproject.toml").exists():
    __path__.append(str(Path(__file__).parent.parent))

from autotune.ir.errors import AutotuneError
from autotune.kernels.kernel import Kernel, kernel, load_c

if TYPE_CHECKING:
    from autotune.batches.api import batch
    from autotune.batches.dispatch import JobResult
    from autotune.kernels.api import build, lookup, sample
    from autotune.kernels.built import Built
    from autotune.kernels.bundles.writing import bundle
    from autotune.kernels.templates.api import template
    from autotune.kernels.templates.t1 import read_t1
    from autotune.research.comparisons import compare
    from autotune.research.replays import replay, to_optuna
    from autotune.research.schedules import ablate, pin, unpin
    from autotune.research.t4 import read_t4
    from autotune.research.t4_writing import write_t4
    from autotune.results.exchange import export_records, import_records
    from autotune.results.records import Record
    from autotune.results.report import report
    from autotune.search.api import TuningResult, trials, tune
    from autotune.search.guided_sampler import GuidedSampler
    from autotune.search.jobs import Job
    from autotune.transformations import Schedule

# The code generator, Optuna, pandas and SQLAlchemy are imported only by those who need them.
_LATE = {
    "batches.api": ("batch",),
    "batches.dispatch": ("JobResult",),
    "kernels.api": ("build", "lookup", "sample"),
    "kernels.built": ("Built",),
    "kernels.bundles.writing": ("bundle",),
    "kernels.templates.api": ("template",),
    "kernels.templates.t1": ("read_t1",),
    "results.records": ("Record",),
    "transformations": ("Schedule",),
    "research.comparisons": ("compare",),
    "research.replays": ("replay", "to_optuna"),
    "research.schedules": ("ablate", "pin", "unpin"),
    "research.t4": ("read_t4",),
    "research.t4_writing": ("write_t4",),
    "results.exchange": ("export_records", "import_records"),
    "results.report": ("report",),
    "search.api": ("TuningResult", "trials", "tune"),
    "search.guided_sampler": ("GuidedSampler",),
    "search.jobs": ("Job",),
}

__all__ = [
    "AutotuneError",
    "Built",
    "GuidedSampler",
    "Job",
    "JobResult",
    "Kernel",
    "Record",
    "Schedule",
    "TuningResult",
    "ablate",
    "batch",
    "build",
    "bundle",
    "compare",
    "export_records",
    "import_records",
    "kernel",
    "load_c",
    "lookup",
    "pin",
    "read_t1",
    "read_t4",
    "replay",
    "report",
    "sample",
    "template",
    "to_optuna",
    "trials",
    "tune",
    "unpin",
    "write_t4",
]


def __getattr__(name: str) -> Any:
    if name in ("search_spaces", "testing", "torch", "transformations"):
        return import_module(f"autotune.{name}")
    for module, names in _LATE.items():
        if name in names:
            return getattr(import_module(f"autotune.{module}"), name)
    raise AttributeError(f"module 'autotune' has no attribute {name!r}")
