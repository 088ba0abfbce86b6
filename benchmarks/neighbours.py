"""Threaded default schedules over the same code on one thread, beside processes that spin.

Run from the repository's root: python -m benchmarks.neighbours
"""

import argparse
import copy
import statistics
import time
from dataclasses import replace

import autotune
from autotune.transformations import ThreadLimit
from benchmarks.cpu_suite import cases, kernel_and_arguments
from benchmarks.tuner import busy_processes

# Its threads meet every few microseconds.
SMALL_STENCIL = ("diffusion_2d", "C", {"steps": 500, "n": 200})


def mean_seconds(builds, args, seconds):
    """Means, since a median would hide the calls that wait for a thread without a core."""
    times, ends = [[] for _ in builds], time.monotonic() + seconds
    while time.monotonic() < ends or len(times[0]) < 5:
        for built, taken in zip(builds, times, strict=True):
            data = copy.deepcopy(args)
            began = time.perf_counter()
            built(*data)
            taken.append(time.perf_counter() - began)
    return [statistics.fmean(taken[1:]) for taken in times]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", help="only these")
    parser.add_argument("--busy", type=int, default=1, help="processes that spin")
    parser.add_argument("--seconds", type=float, default=3, help="of timing for each kernel")
    options = parser.parse_args(arguments)
    print("| Kernel | Sizes | One thread (ms) | Threaded over that |\n|---|---|--:|--:|")
    for name, language, sizes in (SMALL_STENCIL, *cases(options.kernels)):
        kernel, args = kernel_and_arguments(name, language, sizes)
        threaded = autotune.build(kernel, args, target="cpu")
        alone = replace(threaded.schedule, steps=(*threaded.schedule.steps, ThreadLimit(1)))
        builds = threaded, autotune.build(kernel, args, target="cpu", schedule=alone)
        with busy_processes(options.busy):
            shared, serial = mean_seconds(builds, args, options.seconds)
        print(f"| {name} | {sizes} | {1000 * serial:.1f} | {shared / serial:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
