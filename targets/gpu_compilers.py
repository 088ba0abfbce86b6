"""Compile GPU kernels without needing a device or a driver: NVRTC for CUDA, clang for HIP."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

from autotune.ir.errors import BuildError, SetupError
from autotune.ir.immutable import node
from autotune.targets.cache import CachedFile, cached
from autotune.targets.toolchain import Compiler, first_errors

_LINKED_AS = "The entry is linked as "


@node
class Resources:
    """The most that any GPU kernel of a module uses, as the compiler reports it."""

    registers: int = 0
    shared_bytes: int = 0
    spill_bytes: int = 0

    @staticmethod
    def most(each: Iterable[Resources]) -> Resources:
        return Resources(*map(max, zip(*map(astuple, each), strict=True)))

    @staticmethod
    def from_log(log: str) -> Resources:
        patterns = (
            r"Used (\d+) registers|  VGPRs: (\d+)",
            r"(\d+) bytes smem|LDS Size \[bytes/block\]: (\d+)",
            r"(\d+) bytes spill stores|ScratchSize \[bytes/lane\]: (\d+)",
        )
        counts = ([int("".join(found)) for found in re.findall(p, log)] for p in patterns)
        return Resources(*(max(found, default=0) for found in counts))


def nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise SetupError(
            f"NVRTC is missing ({str(error).splitlines()[0]}): install autotune with its `cuda` "
            'extra (uv sync --extra cuda, or pip install ".[cuda]"), or `cuda12` for CUDA 12.'
        ) from None
    return nvrtc


def require_compiler(dialect: str, arch: str) -> None:
    """Raise unless code for this architecture can be built here."""
    if dialect == "hip":
        hip_toolchain()
        return
    api = nvrtc()
    known, wanted = api.nvrtcGetSupportedArchs()[1], int(arch.removeprefix("sm_"))
    if wanted not in known:
        extra = "cuda12" if wanted < min(known) else "cuda"
        raise SetupError(
            f"NVRTC {'.'.join(map(str, api.nvrtcVersion()[1:]))} does not compile for {arch}: "
            f'install autotune with its `{extra}` extra (pip install ".[{extra}]")'
        )


def nvrtc_options(arch: str, strict_fp: bool) -> list[str]:
    options = [
        f"--gpu-architecture={arch}",
        f"--fmad={'false' if strict_fp else 'true'}",
        "--ptxas-options=-v",
    ]
    # From 12.9 on, NVRTC caches compilations, and a cache hit does not log resource usage.
    return options + ["--no-cache"] * (tuple(nvrtc().nvrtcVersion()[1:]) >= (12, 9))


def run_nvrtc(
    source: str, arch: str, strict_fp: bool = False, entry: str = "", flags: Sequence[str] = ()
) -> dict[str, bytes]:
    """The `CUBIN`, the `PTX` and the `ProgramLog` of a source, and the linker's `name` for an `entry`."""
    require_compiler("cuda", arch)
    api, options = nvrtc(), nvrtc_options(arch, strict_fp)
    own = {flag.partition("=")[0].lstrip("-") for flag in flags}
    options = [
        *(o for o in options if o.partition("=")[0].lstrip("-") not in own - {"ptxas-options"}),
        *flags,
    ]
    _, program = api.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])

    def fetch(what: str) -> bytes:
        content = bytearray(getattr(api, f"nvrtcGet{what}Size")(program)[1])
        getattr(api, f"nvrtcGet{what}")(program, content)
        # The size of a text counts its final NUL.
        return bytes(content if what == "CUBIN" else content.rstrip(b"\0"))

    try:
        if entry:
            api.nvrtcAddNameExpression(program, entry.encode())
        (status,) = api.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        if status != api.nvrtcResult.NVRTC_SUCCESS:
            log = fetch("ProgramLog").decode(errors="replace")
            raise BuildError(f"NVRTC failed:\n{first_errors(log)}")
        name = {"name": api.nvrtcGetLoweredName(program, entry.encode())[1]} if entry else {}
        return {what: fetch(what) for what in ("CUBIN", "PTX", "ProgramLog")} | name
    finally:
        api.nvrtcDestroyProgram(program)


def hip_toolchain() -> tuple[Compiler, list[str]]:
    """clang, and the flags that point it at ROCm's headers and device libraries."""
    advice = "install ROCm, or clang with libamdhip64-dev and rocm-device-libs"
    # AMD's tools read the first variable, and CuPy and PyTorch the second.
    named = (os.environ.get("ROCM_PATH"), os.environ.get("ROCM_HOME"))
    roots = [Path(p) for p in (*named, "/opt/rocm", "/usr") if p]
    root = next((r for r in roots if (r / "include/hip/hip_runtime.h").exists()), None)
    if root is None:
        raise SetupError(f"HIP's headers are missing: {advice}, and set ROCM_PATH or ROCM_HOME.")
    names = (str(root / "llvm/bin/clang"), *(f"clang-{n}" for n in range(22, 16, -1)), "clang")
    libraries = [f"--rocm-device-lib-path={p}" for p in root.glob("lib/*-linux-*/amdgcn/bitcode")]
    return Compiler.find("HIP_CLANG", names, advice), [f"--rocm-path={root}", *libraries]


def hip_command(arch: str, strict_fp: bool) -> tuple[Compiler, list[str]]:
    compiler, flags = hip_toolchain()
    flags += [f"--offload-arch={arch}", "--cuda-device-only", "--no-gpu-bundle-output", "-O3"]
    return compiler, [*flags, f"-ffp-contract={'off' if strict_fp else 'fast'}"]


def compile_kernels(
    source: str, dialect: str, arch: str, strict_fp: bool
) -> tuple[CachedFile, Resources]:
    code, log = _compiled(source, dialect, arch, strict_fp)
    return code, Resources.from_log(log)


def resources_by_kernel(
    source: str, dialect: str, arch: str, strict_fp: bool
) -> dict[str, Resources]:
    return _by_kernel(_compiled(source, dialect, arch, strict_fp)[1])


def _by_kernel(log: str) -> dict[str, Resources]:
    _, *parts = re.split(r"(?:Compiling entry function '|Function Name: )(\w+)", log)
    return dict(zip(parts[::2], map(Resources.from_log, parts[1::2]), strict=True))


def compile_entry(
    source: str, entry: str, flags: Sequence[str], dialect: str, arch: str
) -> tuple[CachedFile, str, Resources]:
    """Compile a hand-written file. The text is the linker's name for the kernel `entry`."""
    if dialect == "cuda":
        flags = [*flags, *_toolkit_headers()]
    code, log = _compiled(source, dialect, arch, False, entry, flags)
    used, plain = _by_kernel(log), entry.partition("<")[0].rpartition(":")[2]
    names = re.findall(rf"(?m)^{_LINKED_AS}(\w+)", log) or [
        name for name in used if name == plain or f"{len(plain)}{plain}" in name
    ]
    if len(names) != 1:
        raise BuildError(
            f"the file must have one __global__ function `{plain}`, and has {len(names)}"
        )
    return code, names[0], used.get(names[0], Resources())


def _toolkit_headers() -> list[str]:
    """The flag with which NVRTC finds cuda_fp16.h and its like, if they are installed."""
    from cuda.pathfinder import find_nvidia_header_directory

    return [f"-I{folder}"] if (folder := find_nvidia_header_directory("cudart")) else []


def _compiled(
    source: str,
    dialect: str,
    arch: str,
    strict_fp: bool,
    entry: str = "",
    own_flags: Sequence[str] = (),
) -> tuple[CachedFile, str]:
    made: dict[str, bytes] = {}
    if dialect == "cuda":
        options = [*nvrtc_options(arch, strict_fp), *own_flags, entry]
        inputs: object = (source, options, nvrtc().nvrtcVersion()[1:])

        def make() -> None:
            output = run_nvrtc(source, arch, strict_fp, entry, own_flags)
            name = f"\n{_LINKED_AS}".encode() + output["name"] if entry else b""
            made.update(code=output["CUBIN"], log=output["ProgramLog"] + name)
    else:
        compiler, flags = hip_command(arch, strict_fp)
        flags += ["-Rpass-analysis=kernel-resource-usage", *own_flags]
        inputs = (source, compiler, flags)

        def make() -> None:
            code, log = compiler.run(source, ".hip", flags)
            made.update(code=code, log=log.encode())

    def part(name: str) -> bytes:
        if not made:
            make()
        return made[name] or b"\n"

    code = cached(".cubin" if dialect == "cuda" else ".hsaco", inputs, lambda: part("code"))
    log = cached(".log", inputs, lambda: part("log"))
    return code, log.content.decode(errors="replace")
