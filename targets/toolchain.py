"""Finding and running the system's compilers."""

from __future__ import annotations

import math
import os
import platform
import re
import shlex
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from autotune.ir.errors import BuildError, OutOfTime, SetupError, StorageError
from autotune.ir.immutable import node
from autotune.ir.limits import COMPILERS, CpuLimits
from autotune.ir.nodes import HostOptions
from autotune.targets.cache import CachedFile, cached, storing
from autotune.targets.processor import processor_identity

_DEADLINE_SECONDS, _LOG_CHARACTERS = 120, 2000
_COMMANDS = {"gcc": ("gcc",), "clang": ("clang", *(f"clang-{n}" for n in range(22, 13, -1)))}
# Random programs show that gcc 12 gets each of these wrong.
_UNSOUND_GCC_PASSES = (
    # It reorders overlapping stores of straight-line code.
    "-fno-tree-slp-vectorize",
    # It moves a store before a read of its element when it splits a loop.
    "-fno-tree-loop-distribution",
    "-fno-tree-loop-distribute-patterns",
    # It gives two buffers that are alive at once the same place on the stack.
    "-fstack-reuse=none",
)
# It reloads and rewrites elements between a loop's stores, which races with other threads.
_RACY_GCC_PASS = "-fno-predictive-commoning"
_USUAL = HostOptions()
_wanted_by = ContextVar("wanted_by", default=math.inf)


@contextmanager
def compiling_within(seconds: float) -> Iterator[None]:
    """A compiler that this thread has running after so many seconds is killed, with `OutOfTime`."""
    token = _wanted_by.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _wanted_by.reset(token)


@node
class Compiler:
    command: tuple[str, ...]
    # Changes when the compiler is upgraded, and is found without running the compiler.
    identity: str

    @staticmethod
    def find(variable: str, candidates: Sequence[str], advice: str) -> Compiler:
        chosen = shlex.split(os.environ.get(variable, ""))
        for name in chosen[:1] or candidates:
            if path := shutil.which(name):
                real = Path(path).resolve()
                return Compiler(
                    (path, *chosen[1:]), f"{real} {real.stat().st_size} {real.stat().st_mtime}"
                )
        if chosen:
            raise SetupError(
                f"{variable} names `{chosen[0]}`, which is not there. Unset it, or {advice}."
            )
        raise SetupError(f"found none of {', '.join(candidates)}: {advice}, or set {variable}.")

    @property
    def is_clang(self) -> bool:
        return "clang" in self.identity or platform.system() == "Darwin"

    def run(self, source: str, suffix: str, flags: Sequence[str]) -> tuple[bytes, str]:
        """Compile a source text. Return the output file's content and the compiler's log."""
        # A process that runs a bundle starts sooner without these.
        import signal
        import subprocess
        import tempfile

        with (
            storing("a temporary folder", "TMPDIR"),
            tempfile.TemporaryDirectory(prefix="autotune-") as folder,
        ):
            Path(folder, f"kernel{suffix}").write_text(source, encoding="utf-8")
            command = [*self.command, f"kernel{suffix}", *flags, "-o", "output"]
            # Start a new process group, so that a timeout also kills the compiler's children.
            with subprocess.Popen(
                command,
                cwd=folder,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                start_new_session=True,
            ) as process:
                left = _wanted_by.get() - time.monotonic()
                try:
                    log = process.communicate(timeout=min(left, _DEADLINE_SECONDS))[0]
                except subprocess.TimeoutExpired:
                    if left < _DEADLINE_SECONDS:
                        raise OutOfTime("the compiler was still running") from None
                    raise BuildError(f"{self.command[0]} took over {_DEADLINE_SECONDS} s") from None
                finally:
                    if process.poll() is None:
                        os.killpg(process.pid, signal.SIGKILL)
            if process.returncode and "No space left on device" in log:
                raise StorageError(f"cannot compile: the disk that holds {folder} is full")
            if process.returncode:
                raise BuildError(f"{self.command[0]} failed:\n{first_errors(log)}")
            return Path(folder, "output").read_bytes(), log


def first_errors(log: str) -> str:
    """Warnings may come before the first error, and its consequences after it."""
    found = re.search(r"(?m)^.*\berror\b", log)
    return (
        log[found.start() :][:_LOG_CHARACTERS]
        if found and len(log) > _LOG_CHARACTERS
        else log[-_LOG_CHARACTERS:]
    )


def with_includes(*files: Path) -> str:
    """Join our source files and inline their headers, so that the cache key covers those too."""
    seen: set[Path] = set()

    def text(file: Path) -> str:
        if file in seen:
            return ""
        seen.add(file)
        source = file.read_text().replace("#pragma once\n", "")
        return re.sub(r'#include "(.+)"', lambda m: text((file.parent / m[1]).resolve()), source)

    return "".join(map(text, files))


def c_compiler(wanted: str = "") -> Compiler:
    names = (*_COMMANDS.get(wanted, ()), "gcc", "clang", "cc")
    return Compiler.find("CC", names, "install a C compiler (apt install gcc)")


def other_compilers() -> tuple[str, ...]:
    """Those that a search may try. If the user has named one, there are none."""
    installed = [name for name in COMPILERS if any(map(shutil.which, _COMMANDS[name]))]
    return () if os.environ.get("CC") else tuple(installed[1:])


def _gcc_passes_off(source: str) -> list[str]:
    return [*_UNSOUND_GCC_PASSES, *[_RACY_GCC_PASS] * ("autotune_share_out" in source)]


def safety_pragmas(source: str, strict_fp: bool) -> list[str]:
    """Lines that keep the generated code after them right, under the flags of a user's own build."""
    flags = [*_gcc_passes_off(source), *["-ffp-contract=off"] * strict_fp]
    quoted = (f'"{flag.removeprefix("-f")}"' for flag in flags)
    return [
        "#ifndef __clang__",
        f"#pragma GCC optimize({', '.join(quoted)})",
        *["#else", "#pragma STDC FP_CONTRACT OFF"] * strict_fp,
        "#endif",
    ]


def c_flags(
    compiler: Compiler,
    cpu: CpuLimits,
    strict_fp: bool,
    source: str = "",
    options: HostOptions = _USUAL,
) -> list[str]:
    flags = ["-O3", "-std=gnu11", "-fno-math-errno", "-fno-trapping-math"]
    flags += [f"-ffp-contract={'off' if strict_fp else 'fast'}", "-fopenmp-simd"]
    if not compiler.is_clang:
        # Without peeling, gcc never relies on the alignment of an array that is only read.
        flags += [*_gcc_passes_off(source), "--param=vect-max-peeling-for-alignment=0"]
    flags += ["-funroll-loops"] * options.unrolls
    if platform.machine() != "x86_64":
        return [
            *flags,
            f"-march={cpu.instruction_set}" if cpu.instruction_set else "-mcpu=native",
            "-lm",
        ]
    flags += [
        f"-march={cpu.instruction_set or 'native'}",
        f"-mprefer-vector-width={8 * (options.vector_bytes or cpu.vector_bytes)}",
    ]
    if "vector_size" in source and not compiler.is_clang:
        # With its costs for Zen, gcc loads a register tile's operand again for each row.
        flags.append("-mtune=skylake")
    vector_math = compiler.is_clang and platform.libc_ver()[0] == "glibc" and not strict_fp
    return [*flags, *["-fveclib=libmvec"] * vector_math, "-lm"]


def compile_c(
    source: str,
    cpu: CpuLimits,
    strict_fp: bool = False,
    options: HostOptions = _USUAL,
    more_flags: Sequence[str] = (),
) -> CachedFile:
    compiler = c_compiler(options.compiler)
    flags = c_flags(compiler, cpu, strict_fp, source, options)
    flags = ["-fPIC", "-shared", "-pthread", "-DAUTOTUNE_RUNTIME", *flags, *more_flags]

    def make() -> bytes:
        return compiler.run(source, ".c", flags)[0]

    # -march=native means something else on each processor that shares this folder.
    return cached(".so", (source, compiler, flags, processor_identity()), make)
