"""Compile CUDA or HIP source into a shared library for the CPU."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from autotune.targets.cache import CachedFile, cached
from autotune.targets.toolchain import Compiler, with_includes

_HERE = Path(__file__).parent
_COMMON = ["-std=c++14", "-fPIC", "-w", "-fno-exceptions"]
# Our own headers have their content, so these are empty.
_PROVIDED_HEADERS = ("hip/hip_runtime.h", "hip/hip_fp16.h", "cuda_fp16.h")
HAND_WRITTEN_ENTRY = "entry"


def cpp_compiler() -> Compiler:
    advice = "the GPU emulator needs a C++ compiler (apt install g++)"
    return Compiler.find("CXX", ("g++", "clang++", "c++"), advice)


def compile_driver() -> CachedFile:
    compiler, source = cpp_compiler(), with_includes(_HERE / "driver.cpp")
    flags = [*_COMMON, "-O1", "-shared", "-pthread", "-ldl"]
    return cached(".so", (source, compiler, flags), lambda: compiler.run(source, ".cpp", flags)[0])


def _with_iterations(source: str) -> str:
    """Announce each iteration of a generated loop, for the counters."""
    return re.sub(
        r"(?m)^\s*(for|while) \(.*\) \{$", r"\g<0> EmulatedIteration iteration(__LINE__);", source
    )


def _with_dynamic_shared(source: str) -> str:
    dynamic = (
        r"extern\s+__shared__\s+(?:__(?:attribute|align)__\S+\s+)?([\w\s]+?)\s+(\w+)\s*\[\s*\]\s*;"
    )
    return re.sub(dynamic, r"\1 *const \2 = (\1 *)emulator_dynamic_shared();", source)


def compile_emulated(source: str, kernels: Iterable[str], warp: int) -> CachedFile:
    parts = _with_iterations(source), *(f"EMULATED({name}, {name})" for name in kernels)
    return _compiled("gpu.h", "\n".join(parts), warp, [])


def compile_hand_written(source: str, entry: str, warp: int, flags: Sequence[str]) -> CachedFile:
    """The driver finds the kernel `entry` under the name `HAND_WRITTEN_ENTRY`."""
    macros = [flag for flag in flags if flag.startswith(("-D", "-U"))]
    text = f"{source}\nEMULATED({HAND_WRITTEN_ENTRY}, &{entry})"
    return _compiled("builtins.h", text, warp, ["-std=c++17", "-fsanitize=bounds", *macros])


def _compiled(header: str, source: str, warp: int, more_flags: Sequence[str]) -> CachedFile:
    compiler, runtime_source = cpp_compiler(), with_includes(_HERE / "runtime.cpp")
    runtime_flags = [*_COMMON, "-O2", "-c", f"-DWARP={warp}"]
    runtime = cached(
        ".o",
        (runtime_source, compiler, runtime_flags),
        lambda: compiler.run(runtime_source, ".cpp", runtime_flags)[0],
    )
    text = f"{with_includes(_HERE / header)}\n{_with_dynamic_shared(source)}"
    flags = [*_COMMON, "-O1", "-c", f"-DWARP={warp}", "-fsanitize=thread,alignment"]
    flags += ["-ffp-contract=off", "-fno-strict-aliasing", *more_flags]
    # The counters need each access of the source to stay one instruction.
    flags += [] if compiler.is_clang else ["-fno-tree-sra", "-fno-tree-ch", "-fno-thread-jumps"]
    # Otherwise two modules would share the `__shared__` arrays of a C++ template.
    flags += [] if compiler.is_clang else ["-fno-gnu-unique"]

    def make() -> bytes:
        import tempfile  # a process that runs a bundle compiles nothing

        with tempfile.TemporaryDirectory(prefix="autotune-") as folder:
            Path(folder, "hip").mkdir()
            for name in _PROVIDED_HEADERS:
                Path(folder, name).touch()
            watched = Path(folder, "watched.o")
            watched.write_bytes(compiler.run(text, ".cpp", [*flags, f"-I{folder}"])[0])
            link = ["-shared", "-Wl,-Bsymbolic", str(watched), str(runtime.path())]
            return compiler.run("", ".cpp", link)[0]

    return cached(".so", (text, compiler, flags, runtime.name), make)
