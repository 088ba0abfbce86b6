"""The four examples, tuned, beside the same loops in C under `gcc -O3 -march=native`.

Run from the repository's root: python -m benchmarks.cpu_examples
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import autotune
from benchmarks.contest import as_c, c_library, interleaved
from examples import matmul, softmax, stencil, triangular

# Each example with the sizes that its C twin takes before the same arguments.
EXAMPLES = [
    (matmul.matmul, matmul.inputs, lambda C, A, B: (*C.shape, A.shape[1])),
    (stencil.heat, stencil.inputs, lambda A, B, steps: A.shape),
    (softmax.softmax, softmax.inputs, lambda Y, X: X.shape),
    (triangular.rank_update, triangular.inputs, lambda C, A, alpha, beta: A.shape),
]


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
        library = c_library(Path(__file__).with_name("example_loops.c"), ["gcc"], folder)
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
            seconds = list(
                interleaved(dict(enumerate([plain, *ours])), args, options.rounds).values()
            )
            ratios.append(seconds[0] / seconds[2])
            cells = " | ".join(f"{1000 * s:.1f}" for s in seconds)
            print(f"| {kernel.__name__} | {cells} | {ratios[-1]:.1f}x | {spent:.0f} |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}x on {best.device}")


if __name__ == "__main__":
    main()
