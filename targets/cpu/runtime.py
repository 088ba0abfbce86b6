"""Load the runtime once for the process, and connect generated code to it."""

from __future__ import annotations

import ctypes
import os
import threading
from functools import cache
from pathlib import Path

from autotune.ir.limits import CpuLimits
from autotune.targets.cache import CachedFile, prebuilt
from autotune.targets.entry import STOPPED
from autotune.targets.machine import host
from autotune.targets.toolchain import compile_c, with_includes

SOURCES = Path(__file__).parent
ROLE = "the runtime of host code"
_PYTHON_FUNCTIONS = (
    *("PyGILState_Ensure", "PyGILState_Release"),
    *("PyErr_CheckSignals", "PyErr_Fetch", "PyErr_Restore"),
)
# By OMP_WAIT_POLICY. The usual time bridges the Python between two calls.
_SPIN_SECONDS = {"passive": 0.0, "active": 1.0}
_USUAL_SPIN_SECONDS = 1e-3
# The first that was loaded serves all code, wherever that came from.
_loaded: dict[str, ctypes.CDLL] = {}


@cache
def header(name: str) -> str:
    """A header without its includes, so that generated code can hold each of them once."""
    lines = (SOURCES / name).read_text().splitlines()
    return "\n".join(line for line in lines if not line.startswith(('#include "', "#pragma once")))


def compile_runtime(cpu: CpuLimits) -> CachedFile:
    source = f"enum {{ STOPPED = {STOPPED} }};\n{with_includes(SOURCES / 'signals.c')}"
    return compile_c(source, cpu)


def runtime() -> ctypes.CDLL:
    if not _loaded:
        # This holds Python's lock during each call, so two threads cannot start it at once.
        library = (prebuilt.get(ROLE) or compile_runtime(host().cpu)).load(ctypes.PyDLL)
        functions = (getattr(ctypes.pythonapi, name) for name in _PYTHON_FUNCTIONS)
        table = (ctypes.c_void_p * len(_PYTHON_FUNCTIONS))(
            *(ctypes.cast(function, ctypes.c_void_p) for function in functions)
        )
        library.autotune_start(
            table, ctypes.c_void_p(threading.main_thread().ident), host().cpu.cores
        )
        policy = os.environ.get("OMP_WAIT_POLICY", "").lower()
        seconds = _SPIN_SECONDS.get(policy, _USUAL_SPIN_SECONDS)
        ctypes.c_double.in_dll(library, "autotune_spin_seconds").value = seconds
        _loaded.setdefault("runtime", library)
    return _loaded["runtime"]


def connected(library: ctypes.CDLL) -> ctypes.CDLL:
    if hasattr(library, "autotune_runtime"):
        runtime().autotune_connect(library.autotune_runtime)
    return library


def account_threads(is_on: bool) -> None:
    """While on, each thread does its own share and never spins, so its clock shows its work."""
    if _loaded:
        ctypes.c_int.in_dll(runtime(), "autotune_is_accounting").value = is_on


def excess_seconds() -> float:
    """How long callers would have waited for other threads on idle cores, while threads were accounted."""
    return ctypes.c_double.in_dll(runtime(), "autotune_excess_seconds").value if _loaded else 0.0
