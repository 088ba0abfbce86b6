"""PyTorch: kernels as operators, and the tuning of models that `torch.compile` gives to our back end."""

from __future__ import annotations

from importlib.util import find_spec

from autotune.ir.errors import SetupError

if not find_spec("torch"):
    raise SetupError("`autotune.torch` needs PyTorch: install autotune with its `torch` extra")

from autotune.torch.api import tune
from autotune.torch.gradients import op

__all__ = ["op", "tune"]
