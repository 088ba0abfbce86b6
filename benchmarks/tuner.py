"""What a search is worth: its pace, its punctuality, and whether the gain that it reports is real.

Run from the repository's root: python -m benchmarks.tuner --busy 1
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

import numpy as np

import autotune
from autotune.kernels.c_inputs import made_arguments
from autotune.results.records import gain_text
from benchmarks.cpu_suite import SOURCE

# Each takes about a millisecond.
KERNELS = {
    "matmul": {"n": 320},
    "diffusion_2d": {"steps": 10, "n": 400},
    "blur": {"n": 800},
    "transpose": {"n": 800},
    "shortest_paths": {"n": 200},
    "softmax": {"n": 700},
}


@contextmanager
def busy_processes(count):
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def gain_afterwards(kernel, args, schedule, rounds):
    """The default's fastest run over the schedule's. Those are the runs that nothing disturbed."""
    builds = [autotune.build(kernel, args, target="cpu", schedule=s) for s in (None, schedule)]
    times, data = ([], []), [np.array(value) for value in args]
    for _ in range(rounds):
        for built, taken in zip(builds, times, strict=True):
            for _ in range(3):
                for array, pristine in zip(data, args, strict=True):
                    array[...] = pristine
                began = time.perf_counter()
                built(*(value if value.ndim else value[()] for value in data))
                taken.append(time.perf_counter() - began)
    return min(times[0]) / min(times[1])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=list(KERNELS))
    parser.add_argument("--seconds", type=float, default=30, help="of tuning for each kernel")
    parser.add_argument("--busy", type=int, default=0, help="processes that spin during the tuning")
    parser.add_argument("--rounds", type=int, default=50, help="of the comparison afterwards")
    options = parser.parse_args(arguments)
    print(
        "| Kernel | Seconds | Trials a minute | Reported gain | Gain afterwards |\n|---|--:|--:|--:|--:|"
    )
    for name in options.kernels:
        kernel = autotune.load_c(SOURCE, name, target="cpu")
        args = made_arguments(kernel.definition, KERNELS[name])
        with tempfile.TemporaryDirectory() as folder, busy_processes(options.busy):
            tune, began = autotune.tune, time.monotonic()
            result = tune(kernel, args, timeout=options.seconds, seed=0, db=f"{folder}/db")
            seconds = time.monotonic() - began
        reported = gain_text(result.gain, result.gain_interval) if result.gain else "unmeasured"
        found = gain_afterwards(kernel, args, result.best.schedule, options.rounds)
        pace = 60 * len(result.trials) / seconds
        print(f"| {name} | {seconds:.1f} | {pace:.0f} | {reported} | {found:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
