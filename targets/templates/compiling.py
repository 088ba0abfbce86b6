"""Compile a hand-written function, and learn from the binary what it takes."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from autotune.ir.errors import BuildError
from autotune.targets.cache import CachedFile
from autotune.targets.emulator.compiler import HAND_WRITTEN_ENTRY, compile_hand_written
from autotune.targets.gpu_compilers import Resources, compile_entry
from autotune.targets.machine import Target
from autotune.targets.toolchain import compile_c


class Module(NamedTuple):
    """A GPU kernel is found in the `file` under the `name` that the compiler gave it."""

    file: CachedFile
    name: str
    resources: Resources


@lru_cache(maxsize=64)
def compile_function(source: str, entry: str, flags: tuple[str, ...], target: Target) -> Module:
    if not target.gpu:
        threads = ["-fopenmp"] * bool(re.search(r"\bomp\b|\bomp_", source))
        # A missing function must fail here, and the user's own must win over the C library's.
        linking = ["-Wl,--no-undefined,-Bsymbolic"]
        file = compile_c(source, target.cpu, more_flags=(*threads, *linking, *flags))
        return Module(file, entry, Resources())
    if target.emulated:
        try:
            file = compile_hand_written(source, entry, target.gpu.warp, flags)
        except BuildError as error:
            raise BuildError(f"the emulator cannot build it, since {error}") from None
        return Module(file, HAND_WRITTEN_ENTRY, Resources())
    return Module(*compile_entry(source, entry, flags, target.name, target.gpu.arch))
