"""What default GPU schedules ask of a card, from the emulator's counters and the machine code.

It needs no GPU, and reports no time. Run from the repository's root: python -m benchmarks.gpu_counts
"""

import argparse
import re

import numpy as np

import autotune
from autotune.testing import device_array
from benchmarks.gpu_kernels import CASES

TENSOR_INSTRUCTIONS = {"sm_90": "HGMMA", "sm_80": "HMMA", "gfx942": "v_mfma"}
_INSTRUCTION = re.compile(
    r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+\s+)?([A-Z][\w.]*)([^;]*);|^(\.L_x_\d+):", re.M
)


def on_device(args, target="cuda"):
    return tuple(device_array(a, target) if isinstance(a, np.ndarray) else a for a in args)


def main_loop(assembly):
    """The instructions of the innermost loop with the most FFMA."""
    labels, instructions, loops = {}, [], []
    for name, operands, label in _INSTRUCTION.findall(assembly):
        if label:
            labels[label] = len(instructions)
            continue
        instructions.append(name)
        if name.startswith("BRA") and (to := re.search(r"\.L_x_\d+", operands)) and to[0] in labels:
            loops.append(instructions[labels[to[0]] :])
    return max(loops, key=lambda loop: (loop.count("FFMA"), -len(loop)))


def for_card(case, args, arch):
    target = "cuda" if arch.startswith("sm_") else "hip"
    return autotune.build(case.function, args, target=target, arch=arch)


def memory_row(case, sizes):
    args = case.inputs(*sizes)
    built = autotune.build(case.function, resident := on_device(args))
    built(*resident)
    counted = built.counters
    used = autotune.build(case.function, args, target="cuda").resources
    return (
        f"{counted.global_bytes / case.passes(*args):.3f}x",
        f"{counted.wide_bytes / counted.used_bytes:.1%}",
        counted.bank_conflicts,
        used.registers,
        used.spill_bytes,
    )


def product_row(case, sizes):
    built = for_card(case, case.inputs(*sizes), "sm_90")
    loop = main_loop(built.assembly)
    return (
        f"{loop.count('FFMA') / len(loop):.1%}",
        built.resources.registers,
        built.resources.spill_bytes,
    )


def tensor_row(case, sizes):
    args = case.inputs(*sizes)
    for arch, instruction in TENSOR_INSTRUCTIONS.items():
        built = for_card(case, args, arch)
        spilled = built.resources.spill_bytes
        yield f"{built.assembly.count(instruction)}" + f" ({spilled} bytes spilled)" * bool(spilled)


TABLES = (
    (
        lambda case: case.passes,
        memory_row,
        ("Bytes over the least", "In 16-byte accesses", "Bank conflicts", "Registers", "Spilled"),
    ),
    (
        lambda case: not case.passes and not case.is_half,
        product_row,
        ("FFMA in the main loop", "Registers", "Spilled"),
    ),
    (
        lambda case: not case.passes and case.is_half,
        tensor_row,
        [f"{name} on {arch}" for arch, name in TENSOR_INSTRUCTIONS.items()],
    ),
)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", help="all of them by default")
    options = parser.parse_args(arguments)
    chosen = [case for case in CASES if case.name in options.kernels or not options.kernels]
    for belongs, row, columns in TABLES:
        if cases := list(filter(belongs, chosen)):
            print(f"\n| Kernel | Sizes | {' | '.join(columns)} |\n|---|---|{'--:|' * len(columns)}")
        for case in cases:
            for sizes in case.counted:
                cells = case.name, " x ".join(map(str, sizes)), *row(case, sizes)
                print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
