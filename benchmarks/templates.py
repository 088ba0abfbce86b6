"""A C template, tuned by autotune and by Kernel Tuner with the same seconds, compiler and flags.

Run from the repository's root: uv run --with kernel_tuner python -m benchmarks.templates
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import autotune
from autotune.targets.machine import host
from autotune.targets.toolchain import c_compiler, c_flags
from autotune.transformations import KnobValues, Schedule
from benchmarks.contest import interleaved

SOURCE, SIZE = Path(__file__).with_name("tiled_product.c"), 384
SIDES = [n for n in range(1, SIZE + 1) if SIZE % n == 0]
KNOBS = {
    "ROWS": SIDES[:8],
    "COLUMNS": SIDES[:12],
    "DEPTH": SIDES[5:],
    "PANEL": SIDES[5:],
    "STEP": SIDES[:6],
    "SIMD": [0, 1],
}
RESTRICTIONS = ["PANEL % COLUMNS == 0", "DEPTH % STEP == 0", "ROWS * COLUMNS <= 256"]
# Kernel Tuner has a C function time itself, and compiles it as C++.
TIMED = """
#include <time.h>
extern "C" float timed(int n, float *C, float *A, float *B) {
  timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start), product(n, C, A, B), clock_gettime(CLOCK_MONOTONIC, &end);
  return 1e3 * (end.tv_sec - start.tv_sec) + 1e-6 * (end.tv_nsec - start.tv_nsec);
}
"""


def allowed(k):
    return (
        k["PANEL"] % k["COLUMNS"] == k["DEPTH"] % k["STEP"] == 0 and k["ROWS"] * k["COLUMNS"] <= 256
    )


def reference(n, C, A, B):
    C[:] = A @ B


def by_kernel_tuner(args, strategy, seconds, seed):
    import kernel_tuner

    random.seed(seed), np.random.seed(seed)
    flags = [f for f in c_flags(c_compiler(), host().cpu, False) if not f.startswith("-std")]
    results, _ = kernel_tuner.tune_kernel(
        "timed",
        f"#define restrict __restrict__\n{SOURCE.read_text()}{TIMED}",
        1,
        [np.int32(SIZE), *(array.copy() for array in args[1:])],
        KNOBS,
        restrictions=list(RESTRICTIONS),
        answer=[None, args[2] @ args[3], None, None],
        atol=1e-2,
        lang="C",
        compiler_options=flags,
        strategy=strategy,
        strategy_options={"time_limit": seconds, "max_fevals": 10**4},
        quiet=True,
    )
    best = min((r for r in results if isinstance(r.get("time"), float)), key=lambda r: r["time"])
    return {name: int(best[name]) for name in KNOBS}, len(results)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("strategies", nargs="*", default=["genetic_algorithm", "dual_annealing"])
    parser.add_argument("--seconds", type=float, default=18)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args(arguments)
    made = autotune.template(SOURCE, "product", KNOBS, allowed, reference=reference)
    args = SIZE, *np.random.default_rng(0).random((3, SIZE, SIZE), np.float32)
    ratios = {strategy: [] for strategy in options.strategies}
    print("| Seed | Tuner | Seconds | Trials | Best (ms) |\n|--:|---|--:|--:|--:|")
    for seed in range(options.seeds):
        found = {}
        with tempfile.TemporaryDirectory() as folder:
            os.environ["AUTOTUNE_CACHE"], began = folder, time.monotonic()
            result = autotune.tune(
                made, args, timeout=options.seconds, seed=seed, db=f"{folder}/db"
            )
            found["autotune"] = result.best.knobs, len(result.trials), time.monotonic() - began
            for strategy in options.strategies:
                # Our final round runs past the timeout, so the peer gets what we took.
                began, allowed_seconds = time.monotonic(), found["autotune"][2]
                found[strategy] = (
                    *by_kernel_tuner(args, strategy, allowed_seconds, seed),
                    time.monotonic() - began,
                )
            built = {
                name: autotune.build(made, args, schedule=Schedule((KnobValues.of(knobs),)))
                for name, (knobs, _, _) in found.items()
            }
            seconds = interleaved(built, args, 101)
        for name, (_, trials, spent) in found.items():
            print(
                f"| {seed} | {name} | {spent:.0f} | {trials} | {1e3 * seconds[name]:.2f} |",
                flush=True,
            )
        for strategy, own in ratios.items():
            own.append(seconds[strategy] / seconds["autotune"])
    for strategy, own in ratios.items():
        print(f"\nOurs is {statistics.geometric_mean(own):.2f}x as fast as that of {strategy}.")


if __name__ == "__main__":
    main()
