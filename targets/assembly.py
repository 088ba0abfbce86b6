"""The machine code of generated GPU kernels, as text."""

from __future__ import annotations

import importlib.util
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from autotune.ir.errors import BuildError, SetupError, UsageError
from autotune.targets.artifact import Artifact
from autotune.targets.cache import CachedFile
from autotune.targets.executable import compile_artifact
from autotune.targets.gpu_compilers import hip_command


def assembly_of(artifact: Artifact) -> str:
    """NVIDIA's SASS or AMD's assembly. For an emulated build, it is that for the real card."""
    target, plan = replace(artifact.target, emulated=False), artifact.plan
    if not target.gpu:
        raise UsageError("only a build for cuda or hip has `assembly`")
    if not plan or not plan.kernels:
        return ""
    if target.name == "cuda":
        codes = compile_artifact(replace(artifact, target=target)).kernels
        return "\n".join(
            map(_disassembled, {code.module.name: code.module for code in codes}.values())
        )
    texts = []
    for kernel in plan.tile_kernels:
        from autotune.targets.triton_compiler import run_triton

        texts.append(run_triton(kernel, target).text)
    if len(plan.kernels) > len(plan.tile_kernels):
        compiler, flags = hip_command(target.gpu.arch, artifact.strict_fp)
        flags += artifact.hand_written.flags if artifact.hand_written else ()
        texts.append(compiler.run(artifact.device_source, ".hip", [*flags, "-S"])[0].decode())
    return "\n".join(texts)


def _disassembled(cubin: CachedFile) -> str:
    wheels = importlib.util.find_spec("nvidia")
    folders = map(Path, (wheels and wheels.submodule_search_locations) or ())
    found = (str(file) for folder in folders for file in folder.glob("*/bin/nvdisasm"))
    if not (program := next(found, None) or shutil.which("nvdisasm")):
        raise SetupError("nvdisasm is missing: pip install nvidia-cuda-nvdisasm")
    done = subprocess.run([program, "--print-code", cubin.path()], capture_output=True, text=True)
    if done.returncode:
        raise BuildError(f"nvdisasm failed:\n{done.stderr[-2000:]}")
    return done.stdout
