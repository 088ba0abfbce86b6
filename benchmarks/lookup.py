"""What using stored schedules costs, and how well they carry over to other sizes.

Run from the repository's root: python -m benchmarks.lookup
"""

import argparse
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import timeit
from contextlib import closing

import numpy as np

import autotune
from benchmarks.contest import interleaved
from examples import matmul, softmax, stencil

# Each with the size that is tuned, and the one that is then looked up.
CARRIED = [
    (matmul.matmul, matmul.inputs, 500, 830),
    (matmul.matmul, matmul.inputs, 700, 390),
    (stencil.heat, stencil.inputs, 500, 900),
    (softmax.softmax, softmax.inputs, 1500, 800),
]
NEW_PROCESS = """
import sys, time
began = time.perf_counter()
from examples.matmul import inputs, matmul
matmul(*inputs(64))
print(time.perf_counter() - began)
assert not {"optuna", "ray", "pandas"} & set(sys.modules)
"""


def warm_call():
    """A call that does next to nothing, beside a ufunc that does as little."""
    args = matmul.inputs(2)
    calls = (lambda: matmul.matmul(*args), lambda: np.add(args[1], args[2], args[0]))
    return [min(timeit.repeat(call, number=2000, repeat=5)) / 2000 for call in calls]


def new_process(script):
    runs = [float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(6)]
    return statistics.median(runs[1:])


def crowded(db, count):
    """Copy the one stored study and its first trial, a hundred trials to a study."""
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)"
    with closing(sqlite3.connect(db)) as connection, connection:
        for table, rows, changed in (
            (
                "autotune_studies",
                count // 100,
                {"id": "i + 1", "fingerprint": "i", "structure": "i"},
            ),
            (
                "autotune_trials",
                count,
                {
                    "study_id": "2 + (i - 1) / 100",
                    "number": "i % 100",
                    "digest": "i",
                    "schedule": "''",
                    "offered": "'[]'",
                },
            ),
        ):
            names = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
            columns = ", ".join((changed | {"details": "NULL"}).get(name, name) for name in names)
            connection.execute(
                f"{numbers} INSERT INTO {table} SELECT {columns} FROM n, (SELECT * FROM {table} LIMIT 1)",
                [rows],
            )


def carried_over(kernel, inputs, tuned, unseen, seconds, folder):
    args, db = inputs(unseen), f"{folder}/{kernel.__name__}{tuned}"
    autotune.tune(kernel, inputs(tuned), target="cpu", timeout=seconds, seed=0, db=db)
    record = autotune.lookup(kernel, args, target="cpu", db=db)
    own = autotune.tune(kernel, args, target="cpu", timeout=seconds, seed=0, db=f"{db}own").best
    schedules = {"own": own.schedule, "found": record and record.schedule}
    times = interleaved(
        {n: autotune.build(kernel, args, target="cpu", schedule=s) for n, s in schedules.items()},
        args,
        9,
    )
    return times["own"] / times["found"]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="of tuning for each size")
    parser.add_argument("--stored", type=int, default=1_000_000)
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        db = os.environ["AUTOTUNE_DB"] = f"{folder}/db"
        args = matmul.inputs(64)
        autotune.tune(matmul.matmul, args, trials=2)
        print("A warm call: {:.1f} us; np.add: {:.1f} us".format(*(1e6 * t for t in warm_call())))
        numpy_only = (
            "import time; t = time.perf_counter(); import numpy; print(time.perf_counter() - t)"
        )
        print(
            f"A new process: {new_process(NEW_PROCESS):.2f} s; importing NumPy: {new_process(numpy_only):.2f} s"
        )
        times = []
        for count in (0, options.stored):
            if count:
                crowded(db, count)
            times.append(
                statistics.median(
                    timeit.repeat(lambda: autotune.lookup(matmul.matmul, args), number=1, repeat=21)
                )
            )
        print(
            f"A lookup among {options.stored:,} trials: {1000 * times[1]:.1f} ms; among 2: {1000 * times[0]:.1f} ms"
        )
        ratios = [carried_over(*case, options.seconds, folder) for case in CARRIED]
        for (kernel, _, tuned, unseen), ratio in zip(CARRIED, ratios, strict=True):
            print(f"{kernel.__name__} from {tuned} to {unseen}: {ratio:.2f}x of its own tuning")
        print(f"Geometric mean: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
