"""What a service pays: a new shape, code for any size, the C drop-in, and a start from a bundle.

Run from the repository's root: python -m benchmarks.shipping
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import autotune
from autotune.kernels.api import prepare
from autotune.kernels.drop_in import drop_in
from autotune.kernels.families import generic_artifact
from autotune.kernels.running import run
from autotune.kernels.shortcuts import MISSED, Shortcuts
from autotune.targets.executable import Executable, compile_artifact
from autotune.targets.machine import host
from benchmarks.contest import as_c, c_library, interleaved
from benchmarks.cpu_suite import cases, kernel_and_arguments
from examples import softmax

KERNELS = "matmul", "diffusion_2d", "blur", "shortest_paths", "smoothing", "normal_equations"
# Not the example's own inputs, for which NumPy would import its random numbers.
FIRST_RESULT = "from examples.softmax import *; softmax(*(np.ones((33, 65), 'f4') for _ in 'YX'))"


def new_shapes(folder, count):
    """The seconds of each call with a new shape, of a repeated call, and the binaries that were made."""
    kernel = autotune.kernel(softmax.softmax, "cpu", db=folder / "shapes.db")
    autotune.pin(kernel, softmax.inputs(30, 30))
    before, first, again = len(list(folder.glob("cache/*.so"))), [], []
    for shape in np.random.default_rng(0).permutation(count):
        args = softmax.inputs(2 + int(shape) // 100, 2 + int(shape) % 100)
        for times in (first, [], again):
            began = time.perf_counter()
            kernel(*args)
            times.append(time.perf_counter() - began)
    return first, again, len(list(folder.glob("cache/*.so"))) - before


def repeated(executable, kernel, shortcuts, *args):
    """Run some code as a kernel does for a shape that it knows."""
    if shortcuts.run(args) is MISSED:
        run(executable, call := prepare(kernel, args)[1])
        shortcuts.learn(executable, call, None, args, kernel.definition.signature)


def kept_speed(name, sizes, folder, options):
    """At other sizes, the speed of generic code and of the drop-in over that of code for that size."""
    kernel, args = kernel_and_arguments(name, "C", sizes)
    schedule = autotune.tune(
        kernel, args, target="cpu", timeout=options.seconds, db=folder / "db"
    ).best.schedule
    call = prepare(kernel, args)[1]
    member = generic_artifact(call.program, schedule, host()) or generic_artifact(
        call.program, None, host()
    )
    generic = Executable(compile_artifact(member[1]))
    text = drop_in(kernel.definition, call, schedule, host())
    (file := folder / f"{name}.c").write_text(text)
    function = getattr(
        c_library(file, ["gcc", *text.partition("\n")[0].split()[3:-1]], folder), name
    )
    for factor in (0.6, 1.4):
        _, args = kernel_and_arguments(name, "C", sizes | {"n": int(factor * sizes["n"]) | 1})
        contestants = {
            "sized": autotune.build(kernel, args, target="cpu", schedule=member[0]),
            "generic": partial(repeated, generic, kernel, Shortcuts()),
            "drop-in": lambda *given: function(*map(as_c, given)),
        }
        seconds = interleaved(contestants, args, options.rounds)
        yield (
            args[list(sizes).index("n")],
            *(seconds["sized"] / seconds[n] for n in ("generic", "drop-in")),
        )


def starts(folder, rounds):
    """The seconds until a process has NumPy, and until its exit. Then those of a result from a bundle."""
    bundle = autotune.bundle(folder / "bundle", [(softmax.softmax, softmax.inputs(64, 64))], "cpu")
    environment = os.environ | {"AUTOTUNE_BUNDLE": str(bundle), "PATH": ""}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def seconds(script):
        command = [sys.executable, "-c", f"{script}; import time; print(time.monotonic())"]
        began = time.monotonic()
        done = float(subprocess.check_output(command, env=environment))
        return done - began, time.monotonic() - began

    samples = [(*seconds("import numpy"), *seconds(FIRST_RESULT)) for _ in range(rounds)]
    return map(statistics.median, zip(*samples, strict=True))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=KERNELS)
    parser.add_argument("--seconds", type=float, default=10, help="of tuning for each kernel")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--shapes", type=int, default=10_000)
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as name:
        os.environ["AUTOTUNE_CACHE"] = str((folder := Path(name)) / "cache")
        first, again, binaries = new_shapes(folder, options.shapes)
        print(
            f"{options.shapes} shapes: {binaries} binaries. A new one takes "
            f"{1e3 * statistics.median(first):.2f} ms (mean {1e3 * statistics.fmean(first):.2f}), "
            f"and a known one {1e3 * statistics.median(again):.3f} ms."
        )
        print(
            "Importing NumPy: {:.3f} s ({:.3f} s with the exit). A result from a bundle: {:.3f} s "
            "({:.3f} s).".format(*starts(folder, 3 * options.rounds))
        )
        print(
            "\n| Kernel | Tuned at | Run at | Code for any size | C drop-in |\n|---|--:|--:|--:|--:|"
        )
        for kernel, _, sizes in cases(options.kernels):
            for size, generic, in_c in kept_speed(kernel, sizes, folder, options):
                print(
                    f"| {kernel} | {sizes['n']} | {size} | {generic:.2f}x | {in_c:.2f}x |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
