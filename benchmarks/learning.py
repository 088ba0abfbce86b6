"""How many trials a database of other kernels saves, replayed on recorded timings.

Run from the repository's root: python -m benchmarks.learning
"""

import argparse
import tempfile

import numpy as np

import autotune
from benchmarks.search import KERNELS, recorded


def gains(table, prior, options):
    """The default's time over the best so far after each trial, as a geometric mean over seeds."""
    steps = autotune.replay(table, seeds=range(options.seeds), length=options.trials, prior=prior)
    curve = np.log(table["seconds"].iloc[0] / steps["best_seconds"]).groupby(steps["trial"]).mean()
    return np.exp(np.pad(curve, (0, options.trials - len(curve)), "edge"))


def row(name, alone, taught):
    steps = len(alone) // 4, len(alone) // 2, len(alone)
    cells = (f"{curve[max(step, 1) - 1]:.2f}x" for curve in (alone, taught) for step in steps)
    return f"| {name} | {' | '.join(cells)} |"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=list(KERNELS))
    parser.add_argument("--recorded", type=int, default=110, help="trials of each kernel")
    parser.add_argument("--trials", type=int, default=20, help="of each replay")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--db", help="keep the recordings here, and use those that it has")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        db = options.db or f"{folder}/db"
        counts = autotune.trials(db)["kernel"].value_counts()
        for name in options.kernels:
            if counts.get(name, 0) < options.recorded:
                recorded(name, options.recorded, db)
        trials = autotune.trials(db)
    steps = f"{options.trials // 4} | {options.trials // 2} | {options.trials}"
    print(f"| Gain over the default | Alone, {steps} | Taught, {steps} |\n|---|{'--:|' * 6}")
    curves = []
    for name in options.kernels:
        own = trials["kernel"] == name
        curves.append([gains(trials[own], prior, options) for prior in ([], [trials[~own]])])
        print(row(name, *curves[-1]), flush=True)
    alone, taught = np.exp(np.log(curves).mean(axis=0))
    print(row("Geometric mean", alone, taught), "\n")
    for count in (options.trials // 2, options.trials):
        needed = 1 + (taught < alone[count - 1]).sum()
        shown = needed if needed <= options.trials else f"over {options.trials}"
        print(f"What {count} trials gain alone takes {shown} when taught")


if __name__ == "__main__":
    main()
