"""How close a short search comes to a long one.

Run from the repository's root: python -m benchmarks.patience
"""

import argparse
import statistics
import tempfile

import autotune
from benchmarks.contest import interleaved
from benchmarks.cpu_suite import cases, kernel_and_arguments

KERNELS = "matmul convolution diffusion_2d relaxation elimination time_warp softmax transpose"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=KERNELS.split())
    parser.add_argument("--seconds", type=float, nargs=2, default=(30, 600), help="of each search")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--size", type=int, help="every size, for a quick run")
    options, shares = parser.parse_args(arguments), []
    print(
        "| Kernel | Trials | Default (ms) | Short (ms) | Long (ms) | Long over short |\n|---|--:|--:|--:|--:|--:|"
    )
    for name, language, sizes in cases(options.kernels):
        sizes = dict.fromkeys(sizes, options.size) if options.size else sizes
        kernel, args = kernel_and_arguments(name, language, sizes)
        builds, counts = {"default": autotune.build(kernel, args, target="cpu")}, []
        for seed, seconds in enumerate(options.seconds):
            with tempfile.TemporaryDirectory() as folder:
                result = autotune.tune(
                    kernel, args, target="cpu", timeout=seconds, seed=seed, db=f"{folder}/db"
                )
            builds[seed] = autotune.build(kernel, args, target="cpu", schedule=result.best.schedule)
            counts.append(str(len(result.trials)))
        _, short, long = times = list(interleaved(builds, args, options.rounds).values())
        shares.append(long / short)
        cells = " | ".join(f"{1000 * seconds:.2f}" for seconds in times)
        print(f"| {name} | {', '.join(counts)} | {cells} | {shares[-1]:.2f} |", flush=True)
    print(
        f"\nThe short search reaches {statistics.geometric_mean(shares):.3f} of the long one's speed."
    )


if __name__ == "__main__":
    main()
