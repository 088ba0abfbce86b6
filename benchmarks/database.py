"""How reading a database grows with its size.

Run from the repository's root: python -m benchmarks.database
"""

import argparse
import shutil
import sqlite3
import statistics
import tempfile
import timeit
from contextlib import closing
from functools import partial

import autotune
from autotune.results.tables import trials_csv
from examples import matmul


def copy_study(db, copies):
    """Each copy of the one stored study, with all its trials, passes for another kernel."""
    numbers = "WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i <= ?)"
    changes = {
        "autotune_studies": {"id": "i", "fingerprint": "i", "structure": "i", "kernel": "'k' || i"},
        "autotune_trials": {"study_id": "i"},
    }
    with closing(sqlite3.connect(db)) as connection, connection:
        for table, changed in changes.items():
            names = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
            columns = ", ".join(changed.get(name, name) for name in names)
            connection.execute(
                f"{numbers} INSERT INTO {table} SELECT {columns} FROM n, {table}", [copies]
            )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=50, help="in the smaller database")
    parser.add_argument("--trials", type=int, default=40, help="in each study")
    options, args = parser.parse_args(arguments), matmul.inputs(64)
    readers = {
        "lookup": lambda db: [autotune.lookup(matmul.matmul, args, target="cpu", db=db)],
        "trials": autotune.trials,
        "report": autotune.report,
        "export": autotune.export_records,
        "export --csv": trials_csv,
    }
    with tempfile.TemporaryDirectory() as folder:
        autotune.tune(matmul.matmul, args, target="cpu", trials=options.trials, db=f"{folder}/one")
        databases = [
            shutil.copy(f"{folder}/one", f"{folder}/{name}") for name in ("usual", "large")
        ]
        for db, factor in zip(databases, (1, 10), strict=True):
            copy_study(db, factor * options.studies - 1)
        print(
            "| Reader | Usual (s) | Ten times as large (s) | Time grows | Output grows |\n|---|--:|--:|--:|--:|"
        )
        for name, read in readers.items():
            lengths = [len(read(db)) for db in databases]
            rounds = [
                [timeit.timeit(partial(read, db), number=1) for db in databases] for _ in range(3)
            ]
            usual, large = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"| {name} | {usual:.3f} | {large:.3f} | {large / usual:.1f}x | {lengths[1] / lengths[0]:.1f}x |",
                flush=True,
            )


if __name__ == "__main__":
    main()
