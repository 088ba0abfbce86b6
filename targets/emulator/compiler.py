"""Compile CUDA or HIP source into a shared library for the CPU."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

from autotune.targets.cache import CachedFile, cached
from autotune.targets.toolchain import Compiler, with_includes

_HERE = Path(__file__).parent
_COMMON = ["-std=c++14", "-fPIC", "-w", "-fno-exceptions"]


def cpp_compiler() -> Compiler:
    advice = "the GPU emulator needs a C++ compiler (apt install g++)"
    return Compiler.find("CXX", ("g++", "clang++", "c++"), advice)


def compile_driver() -> CachedFile:
    compiler, source = cpp_compiler(), with_includes(_HERE / "driver.cpp")
    flags = [*_COMMON, "-O1", "-shared", "-pthread", "-ldl"]
    return cached(".so", (source, compiler, flags), lambda: compiler.run(source, ".cpp", flags)[0])


def _marked(source: str) -> str:
    """Announce each iteration of a loop, for the counters, and give dynamic shared memory a place."""
    source = re.sub(
        r"(?m)^\s*(for|while) \(.*\) \{$", r"\g<0> EmulatedIteration iteration(__LINE__);", source
    )
    dynamic = r"extern __shared__ (?:__attribute__\S+ )?([\w ]+) (\w+)\[\];"
    return re.sub(dynamic, r"\1 *const \2 = (\1 *)emulator_dynamic_shared();", source)


def compile_emulated(source: str, kernels: Iterable[str], warp: int) -> CachedFile:
    compiler = cpp_compiler()
    header, runtime_source = (with_includes(_HERE / name) for name in ("gpu.h", "runtime.cpp"))
    runtime_flags = [*_COMMON, "-O2", "-c", f"-DWARP={warp}"]
    runtime = cached(
        ".o",
        (runtime_source, compiler, runtime_flags),
        lambda: compiler.run(runtime_source, ".cpp", runtime_flags)[0],
    )
    text = "\n".join([header, _marked(source), *(f"EMULATED({name})" for name in kernels)])
    flags = [
        *_COMMON,
        "-O1",
        "-c",
        "-fsanitize=thread,alignment",
        "-ffp-contract=off",
        "-fno-strict-aliasing",
    ]
    # The counters need each access of the source to stay one instruction.
    flags += [] if compiler.is_clang else ["-fno-tree-sra", "-fno-tree-ch", "-fno-thread-jumps"]

    def make() -> bytes:
        with tempfile.TemporaryDirectory(prefix="autotune-") as folder:
            # Stub out HIP's header, since the emulator's gpu.h already provides its content.
            Path(folder, "hip").mkdir()
            Path(folder, "hip/hip_runtime.h").touch()
            watched = Path(folder, "watched.o")
            watched.write_bytes(compiler.run(text, ".cpp", [*flags, f"-I{folder}"])[0])
            link = ["-shared", "-Wl,-Bsymbolic", str(watched), str(runtime.path())]
            return compiler.run("", ".cpp", link)[0]

    return cached(".so", (text, compiler, flags, runtime.name), make)
