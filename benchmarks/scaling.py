"""The time and memory of a first call with an empty cache, for ever longer programs.

Run from the repository's root: python -m benchmarks.scaling
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """
import resource
import numpy as np
import autotune
from benchmarks.first_call import clocks

def chain(A, B, C):
    {statements}

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

began, before = clocks(), peak()
autotune.kernel(chain, target="cpu")(*np.zeros((3, 300, 300)))
print(*(now - then for now, then in zip(clocks(), began)), peak() - before)
"""


def slices(count):
    names = "ABC" * (count + 1)
    return [
        f"{names[n]}[1:-1] = {names[n + 1]}[2:] + {n} * {names[n + 2]}[:-2]" for n in range(count)
    ]


def in_a_time_loop(count):
    return ["for _ in range(3):", *(f"    {line}" for line in slices(count))]


def temporaries(count):
    lines = [f"t{n + 2} = {n} * t{n + 1} + t{n} * C" for n in range(count)]
    return ["t0, t1 = A, B", *lines, f"return t{count + 1}"]


def cost(lines):
    """The wall seconds, CPU seconds and MiB."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "chain.py")
        script.write_text(PROGRAM.format(statements="\n    ".join(lines)))
        command = [sys.executable, "-c", f"import runpy; runpy.run_path({str(script)!r})"]
        printed = subprocess.check_output(command, env=os.environ | {"AUTOTUNE_CACHE": folder})
    return [float(word) for word in printed.split()]


def main(arguments=None):
    shapes = {shape.__name__: shape for shape in (slices, in_a_time_loop, temporaries)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--statements", type=int, nargs="+", default=[10, 100, 300])
    parser.add_argument("--programs", nargs="+", choices=shapes, default=list(shapes))
    options = parser.parse_args(arguments)
    print("| Program | Statements | First call, s | of CPU | A statement, ms | MiB |")
    print("|---|---|---|---|---|---|")
    for name in options.programs:
        for count in options.statements:
            wall, cpu, memory = cost(shapes[name](count))
            cells = f"{wall:.2f} | {cpu:.2f} | {1e3 * wall / count:.0f} | {memory:.0f}"
            print(f"| {name.replace('_', ' ')} | {count} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
