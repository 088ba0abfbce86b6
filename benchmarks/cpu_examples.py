"""The four examples, tuned, beside the same loops in C under `gcc -O3 -march=native`.

Run from the repository's root: python -m benchmarks.cpu_examples
"""

import argparse
import copy
import ctypes
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import autotune
from examples import matmul, softmax, stencil, triangular

# Each example with the sizes that its C twin takes before the same arguments.
EXAMPLES = [
    (matmul.matmul, matmul.inputs, lambda C, A, B: (*C.shape, A.shape[1])),
    (stencil.heat, stencil.inputs, lambda A, B, steps: A.shape),
    (softmax.softmax, softmax.inputs, lambda Y, X: X.shape),
    (triangular.rank_update, triangular.inputs, lambda C, A, alpha, beta: A.shape),
]


def gcc_library(folder):
    library = Path(folder, "loops.so")
    source = Path(__file__).with_name("example_loops.c")
    subprocess.run(
        ["gcc", "-O3", "-march=native", "-shared", "-fPIC", source, "-o", library, "-lm"],
        check=True,
    )
    return ctypes.CDLL(str(library))


def as_c(value):
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return ctypes.c_double(value) if isinstance(value, float) else ctypes.c_long(value)


def interleaved(contestants, args, rounds):
    """The median seconds of each. All start from the same data, and must agree on the result."""
    times, results = [[] for _ in contestants], [None] * len(contestants)
    for _ in range(rounds + 1):
        for n, run in enumerate(contestants):
            results[n] = copy.deepcopy(args)
            began = time.perf_counter()
            run(*results[n])
            times[n].append(time.perf_counter() - began)
    for result in results[1:]:
        for found, expected in zip(result, results[0], strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-4)
    return [statistics.median(samples[1:]) for samples in times]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--size", type=int, help="the first size of every example, for a quick run")
    options = parser.parse_args(arguments)
    ratios = []
    print(
        "| Kernel | gcc (ms) | Default (ms) | Tuned (ms) | Tuned over gcc | Tuning (s) |\n|---|--:|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as folder:
        library = gcc_library(folder)
        for kernel, inputs, sizes in EXAMPLES:
            args = inputs(options.size) if options.size else inputs()
            began = time.perf_counter()
            best = autotune.tune(
                kernel, args, target="cpu", trials=options.trials, seed=0, db=f"{folder}/db"
            ).best
            spent = time.perf_counter() - began

            def plain(*given, name=kernel.__name__, sizes=sizes):
                getattr(library, name)(*map(as_c, (*sizes(*given), *given)))

            ours = [
                autotune.build(kernel, args, target="cpu", schedule=s)
                for s in (None, best.schedule)
            ]
            seconds = interleaved([plain, *ours], args, options.rounds)
            ratios.append(seconds[0] / seconds[2])
            cells = " | ".join(f"{1000 * s:.1f}" for s in seconds)
            print(f"| {kernel.__name__} | {cells} | {ratios[-1]:.1f}x | {spent:.0f} |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}x on {best.device}")


if __name__ == "__main__":
    main()
