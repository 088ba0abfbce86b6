"""How many trials a database of other kernels saves, in real searches.

Run from the repository's root: python -m benchmarks.learning
"""

import argparse
import shutil
import sqlite3
import statistics
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

import autotune
from autotune.kernels.c_inputs import made_arguments
from benchmarks.search import SOURCE, recorded

KERNELS = {
    "matmul": {"n": 300},
    "batched": {"b": 16, "n": 90},
    "gram": {"n": 260},
    "min_plus": {"n": 220},
    "convolution": {"n": 28, "c": 48},
    "diffusion_2d": {"steps": 6, "n": 500},
    "laplace_3d": {"n": 100},
    "relaxation": {"steps": 8, "n": 300},
    "blur": {"n": 900},
    "elimination": {"n": 240},
    "substitution": {"n": 200},
    "time_warp": {"n": 800},
    "smoothing": {"n": 700},
    "softmax": {"n": 400},
    "normal_equations": {"n": 900},
    "transpose": {"n": 1200},
}
# Timings that are this near count as equal.
NOISE = 1.02


def without(name, db, copy):
    shutil.copy(db, copy)
    with closing(sqlite3.connect(copy)) as connection, connection:
        own = "SELECT id FROM autotune_studies WHERE kernel = ?"
        for table in ("trials", "runs"):
            connection.execute(f"DELETE FROM autotune_{table} WHERE study_id IN ({own})", [name])
        connection.execute("DELETE FROM autotune_studies WHERE kernel = ?", [name])
    return copy


def gains(name, db, count, seed):
    """The default's time over the best so far, after each trial."""
    kernel = autotune.load_c(SOURCE, name, target="cpu")
    args = made_arguments(kernel.definition, KERNELS[name])
    seconds = autotune.tune(kernel, args, trials=count, seed=seed, db=db).trials["seconds"]
    return np.pad(seconds[0] / np.fmin.accumulate(seconds), (0, count - len(seconds)), "edge")


def needed(curve, gain):
    return 1 + int((curve * NOISE < gain).sum())


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=list(KERNELS), help="to search anew")
    parser.add_argument("--known", nargs="+", default=list(KERNELS), help="in the database")
    parser.add_argument("--recorded", type=int, default=110, help="trials of each known kernel")
    parser.add_argument("--trials", type=int, default=30, help="of each new search")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--db", help="keep the recordings here, and use those that it has")
    options = parser.parse_args(arguments)
    print("| Kernel | Gain, empty | Gain, taught | Trials, empty | Trials, taught |")
    print(f"|---|{'--:|' * 4}")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        db = Path(options.db or f"{folder}/known")
        counts = autotune.trials(db)["kernel"].value_counts()
        for name in options.known:
            if counts.get(name, 0) < options.recorded:
                recorded(name, KERNELS[name], options.recorded, db)
        for name in options.kernels:
            databases = f"{folder}/{name}.empty", without(name, db, f"{folder}/{name}.taught")
            empty, taught = (gains(name, each, options.trials, options.seed) for each in databases)
            # The goal is the lesser of the two gains, which favours neither search.
            goal = min(empty[-1], taught[-1])
            rows.append([empty[-1], taught[-1], needed(empty, goal), needed(taught, goal)])
            print("| {} | {:.2f}x | {:.2f}x | {} | {} |".format(name, *rows[-1]), flush=True)
    means = map(statistics.geometric_mean, zip(*rows, strict=True))
    print("| Geometric mean | {:.2f}x | {:.2f}x | {:.1f} | {:.1f} |".format(*means))


if __name__ == "__main__":
    main()
