"""Compile one function with Triton. `triton_compiler` runs this file in a process of its own.

Usage: triton_script.py KERNEL.py SETTINGS -o OUTPUT
"""

from __future__ import annotations

import json
import os
import pickle
import re
import runpy
import subprocess
import sys
from typing import Any


def _resources(compiled: Any, knobs: Any) -> tuple[int, int]:
    """The registers of a thread, and the bytes that it spills."""
    if "amdgcn" in compiled.asm:
        text, names = (
            compiled.asm["amdgcn"],
            (r"\.vgpr_count: +", r"\.private_segment_fixed_size: +"),
        )
    else:
        with open("kernel.cubin", "wb") as file:
            file.write(compiled.kernel)
        command = [knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        text, names = subprocess.check_output(command, text=True), ("REG:", "STACK:")
    registers, spilled = (int(re.findall(name + r"(\d+)", text)[0]) for name in names)
    return registers, spilled


def main(path: str, settings: dict[str, Any], output: str) -> None:
    os.environ["TRITON_CACHE_DIR"] = os.path.abspath("cache")
    os.environ.pop("TRITON_INTERPRET", None)
    import triton
    from triton.backends.compiler import GPUTarget

    function = runpy.run_path(path)[settings["name"]]
    types = settings["types"]
    aligned = {(n,): [["tt.divisibility", 16]] for n, kind in enumerate(types) if kind[0] == "*"}
    source = triton.compiler.ASTSource(
        function, dict(zip(function.arg_names, types, strict=True)), {}, aligned
    )
    # How much shared memory the stages take is known only afterwards.
    for stages in range(settings["stages"], 0, -1):
        options = {"num_warps": settings["warps"], "num_stages": stages}
        compiled = triton.compile(source, target=GPUTarget(*settings["target"]), options=options)
        if compiled.metadata.shared <= settings["shared_bytes"]:
            break
    else:
        sys.exit(f"it needs {compiled.metadata.shared} bytes of shared memory")
    facts = compiled.metadata
    if facts.num_warps != settings["warps"] or getattr(facts, "global_scratch_size", 0):
        sys.exit("it needs more warps than it asked for, or scratch memory")
    registers, spilled = _resources(compiled, triton.knobs)
    text = compiled.asm["amdgcn" if "amdgcn" in compiled.asm else "ptx"]
    with open(output, "wb") as file:
        pickle.dump((compiled.kernel, text, (registers, facts.shared, spilled)), file)


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), sys.argv[4])
