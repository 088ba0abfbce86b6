"""Refuse to tune what would not fit in memory, before the system ends the process for it."""

from __future__ import annotations

import os

from autotune.ir.errors import UsageError

# The caller's arrays, the worker's two copies, and the expected results with their tolerances.
_COPIES = 5


def require_memory(argument_bytes: int) -> None:
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if _COPIES * argument_bytes > total:
        raise UsageError(
            f"the arguments take {argument_bytes / 2**30:.1f} GiB, checking needs {_COPIES} times "
            f"that, and this machine has {total / 2**30:.1f} GiB: choose smaller sizes"
        )
