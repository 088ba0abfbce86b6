"""The time and memory from source to generated code, for a program and one ten times as long.

Run from the repository's root: python -m benchmarks.scaling
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """
import resource, time
import numpy as np
from autotune.kernels.api import prepare
from autotune.search_spaces.space import Space
from autotune.targets.artifact import generate

def chain(A, B, C):
{statements}

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

began, before = time.perf_counter(), peak()
_, call = prepare(chain, tuple(np.ones((3, 300, 300))))
target = call.target("cpu")
generate(Space(call.program, target.cpu).default().apply(call.program), target)
print(time.perf_counter() - began, peak() - before)
"""


def cost(count, folder):
    names = "ABC" * count
    lines = [
        f"    {names[n]}[1:-1] = {names[n + 1]}[2:] + {n} * {names[n + 2]}[:-2]"
        for n in range(count)
    ]
    script = Path(folder, f"chain{count}.py")
    script.write_text(PROGRAM.format(statements="\n".join(lines)))
    return [float(word) for word in subprocess.check_output([sys.executable, script]).split()]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--statements", type=int, default=20)
    count = parser.parse_args(arguments).statements
    with tempfile.TemporaryDirectory() as folder:
        (seconds, memory), (more_seconds, more_memory) = (
            cost(count, folder),
            cost(10 * count, folder),
        )
    print(
        f"{count} statements: {seconds:.2f} s, {memory:.0f} MiB; "
        f"{10 * count}: {more_seconds:.2f} s, {more_memory:.0f} MiB"
    )
    print(
        f"Ten times the statements: {more_seconds / seconds:.1f}x the time, "
        f"{more_memory / max(memory, 1):.1f}x the memory"
    )


if __name__ == "__main__":
    main()
