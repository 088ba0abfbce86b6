"""Lends PyTorch's threads to a kernel. They spin for a while after each operator, on the cores that ours would need."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch

from autotune.targets.cpu.runtime import runtime

T = TypeVar("T")


@cache
def _lending() -> tuple[Any, Any]:
    """A build of PyTorch without OpenMP has nothing to lend."""
    start_team = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return runtime().autotune_borrow_threads, start_team


def with_torch_threads(function: Callable[..., T], *args: Any) -> T:
    borrow, start_team = _lending()
    borrow(start_team)
    try:
        return function(*args)
    finally:
        borrow(None)
