"""How near the search comes to the optimum of exhaustive T4 tables, with and without the others.

Each folder holds one kernel's tables, a file NAME_T4.json or NAME_T4.json.gz for each device.
Run from the repository's root: python -m benchmarks.transfer FOLDER...
"""

import argparse
from pathlib import Path

import numpy as np

import autotune


def shares(table, prior, lengths, options):
    """The optimum's time over the best so far after each of the `lengths`, as a mean over seeds."""
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    steps = autotune.replay(table, options.sampler, seeds=seeds, length=max(lengths), prior=prior)
    curve = (table["seconds"].min() / steps["best_seconds"]).groupby(steps["trial"]).mean()
    return [curve[min(length, len(curve))] for length in lengths]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--sampler", default="guided")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args(arguments)
    print("| Kernel | Device | Alone, 20 | 60 | 100 | With the others, 20 | 60 |")
    print(f"|---|---|{'--:|' * 5}")
    rows = []
    for folder in options.folders:
        tables = [autotune.read_t4(path) for path in sorted(folder.glob("*_T4.json*"))]
        if not tables:
            parser.error(f"{folder} has no file that is named NAME_T4.json or NAME_T4.json.gz")
        for table in tables:
            others = [other for other in tables if other is not table]
            alone = shares(table, [], (20, 60, 100), options)
            rows.append([*alone, *shares(table, others, (20, 60), options)])
            cells = " | ".join(f"{share:.2f}" for share in rows[-1])
            print(f"| {table['kernel'][0]} | {table['device'][0]} | {cells} |", flush=True)
    print(f"| Mean | | {' | '.join(f'{share:.3f}' for share in np.mean(rows, axis=0))} |")


if __name__ == "__main__":
    main()
