"""The first call of a function in a new process with an empty cache, beside Numba's.

Run from the repository's root: python -m benchmarks.first_call [FILE ...]

Each file has a `FUNCTION` and `inputs()`. Without any, the NumPy kernels of the CPU suite are taken.
"""

import argparse
import importlib
import importlib.util
import os
import pickle
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

from benchmarks import cpu_kernels

COMPILERS = {"autotune": "kernel", "numba": "njit"}
# The suite's sizes are cut to this, so that compiling is nearly all that is timed.
LARGEST_SIZE = 200


def clocks():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime


def function_and_arguments(case):
    if case.endswith(".py"):
        sys.path.insert(0, str(Path(case).parent))
        module = importlib.import_module(Path(case).stem)
        return getattr(module.FUNCTION, "py_func", module.FUNCTION), module.inputs()
    return getattr(cpu_kernels, case), pickle.load(sys.stdin.buffer)


def time_here(compiler, case):
    """Print the wall and CPU seconds from decorating to the first result."""
    function, args = function_and_arguments(case)
    decorate = getattr(importlib.import_module(compiler), COMPILERS[compiler])
    warnings.simplefilter("ignore")
    began = clocks()
    decorate(function)(*args)
    print(*(now - then for now, then in zip(clocks(), began, strict=True)))


def first_call(compiler, case, given):
    """The wall and CPU seconds, or None if the compiler refuses the function."""
    script = f"from benchmarks.first_call import time_here; time_here({compiler!r}, {case!r})"
    # A file may decorate its functions for Numba.
    plain = {"NUMBA_DISABLE_JIT": str(int(compiler != "numba"))}
    with tempfile.TemporaryDirectory() as cache:
        done = subprocess.run(
            [sys.executable, "-c", script],
            env=os.environ | plain | dict.fromkeys(("AUTOTUNE_CACHE", "NUMBA_CACHE_DIR"), cache),
            input=given,
            capture_output=True,
        )
    return None if done.returncode else tuple(map(float, done.stdout.split()[-2:]))


def pickled_arguments(case):
    """Made here, since making them would import some of autotune in the timed process."""
    from benchmarks.cpu_suite import cases, kernel_and_arguments

    if case.endswith(".py"):
        return b""
    sizes = {name: min(size, LARGEST_SIZE) for name, size in cases([case])[0][2].items()}
    return pickle.dumps(kernel_and_arguments(case, "NumPy", sizes)[1])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="files, or kernels of the CPU suite")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)
    suite = [case[0] for family in cpu_kernels.SUITE.values() for case in family]
    compilers = list(filter(importlib.util.find_spec, COMPILERS))
    print("| Function | autotune, s | of CPU | Numba, s | of CPU |\n|---|---|---|---|---|")
    ratios = []
    for case in options.cases or [name for name in suite if hasattr(cpu_kernels, name)]:
        given, runs = pickled_arguments(case), {compiler: [] for compiler in COMPILERS}
        for compiler in compilers * options.rounds:
            if None not in runs[compiler] + runs["autotune"]:
                runs[compiler].append(first_call(compiler, case, given))
        ours, theirs = (
            [statistics.median(clock) for clock in zip(*filter(None, found), strict=True)]
            for found in runs.values()
        )
        cells = (" | ".join(f"{s:.2f}" for s in times) or "- | -" for times in (ours, theirs))
        print(f"| {Path(case).stem} | {' | '.join(cells)} |", flush=True)
        if ours and theirs:
            ratios.append([a / b for a, b in zip(ours, theirs, strict=True)])
    if ratios:
        wall, cpu = map(statistics.geometric_mean, zip(*ratios, strict=True))
        print(
            f"On the {len(ratios)} that both compile, a first call takes {wall:.2f}x Numba's time "
            f"and {cpu:.2f}x its CPU time, in geometric mean"
        )


if __name__ == "__main__":
    main()
