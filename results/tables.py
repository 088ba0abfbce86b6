"""Stored trials as a DataFrame."""

from __future__ import annotations

import json

import pandas as pd
import sqlalchemy as sql

from autotune.results.database import Database
from autotune.results.schema import runs, studies, trials


def trial_table(database: Database, study_id: int | None = None) -> pd.DataFrame:
    outcome = ("number", "status", "seconds", "schedule", "reason")
    context = ("sizes", "target", "device", "objective", "fingerprint")
    details = ("knobs", "samples", "compile_seconds", "resources")
    columns = [
        studies.c.kernel,
        *(trials.c[name] for name in outcome),
        *(studies.c[name] for name in context),
        *(trials.c[name] for name in details),
        runs.c.provenance,
    ]
    joined = trials.join(studies).join(runs, runs.c.id == trials.c.run_id)
    query = (
        sql.select(*columns, studies.c.size_names)
        .select_from(joined)
        .order_by(studies.c.id, trials.c.number)
    )
    rows = [
        {**row, "sizes": dict(zip(row["size_names"], json.loads(row["sizes"]), strict=True))}
        for row in database.read(
            query if study_id is None else query.where(studies.c.id == study_id)
        )
    ]
    table = pd.DataFrame(rows, columns=[column.name for column in columns])
    return table.astype({"number": "int64", "seconds": "float64"})
