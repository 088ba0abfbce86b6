"""Stored trials as a DataFrame."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
import sqlalchemy as sql

from autotune.results.database import Database
from autotune.results.location import Location
from autotune.results.records import Trial, sizes_text
from autotune.results.schema import runs, studies, trials
from autotune.transformations import Schedule

# With the sizes, these tell one study from another.
STUDY_COLUMNS = ("kernel", "fingerprint", "target", "device", "objective", "experiment")
TRIAL_COLUMNS = (
    studies.c.kernel,
    *(trials.c[name] for name in ("number", "status", "seconds", "schedule", "reason")),
    *(studies.c[name] for name in ("sizes", "target", "device", "objective", "fingerprint")),
    *(trials.c[name] for name in ("knobs", "samples", "compile_seconds", "resources", "offered")),
    runs.c.provenance,
    studies.c.experiment,
    *(trials.c[name] for name in ("features", "joules", "timed_on")),
)


def trial_table(database: Database, study_id: int | None = None) -> pd.DataFrame:
    joined = trials.join(studies).join(runs, runs.c.id == trials.c.run_id)
    query = (
        sql.select(*TRIAL_COLUMNS, studies.c.size_names, studies.c.id)
        .select_from(joined)
        .order_by(studies.c.id, trials.c.number)
    )
    found = database.read(query if study_id is None else query.where(studies.c.id == study_id))
    with database.parsing():
        latest = {row["id"]: row["schedule"] for row in found}
        rows = [
            {
                **row,
                **_knob_cells(row, latest[row["id"]]),
                "features": dict(row["features"] or {}),
                "sizes": dict(zip(row["size_names"], json.loads(row["sizes"]), strict=True)),
            }
            for row in found
        ]
    table = pd.DataFrame(rows, columns=[column.name for column in TRIAL_COLUMNS])
    return table.astype({"number": "int64", "seconds": "float64", "joules": "float64"})


def _knob_cells(row: Mapping[Any, Any], latest_schedule: str) -> dict[str, Any]:
    """Rename a trial's knobs after the kernel's variable names in the study's latest trial."""
    old, new = (json.loads(text).get("names", []) for text in (row["schedule"], latest_schedule))
    trial = Trial(
        row["number"], "", Schedule((), tuple(old)), knobs=row["knobs"], offered=row["offered"]
    )
    shown = trial.renamed(new)
    offered = [[name, list(options), default] for name, options, default, *_ in shown.offered]
    return {"knobs": shown.knobs, "offered": offered}


def with_knob_columns(table: pd.DataFrame) -> pd.DataFrame:
    knobs = pd.DataFrame(list(table["knobs"]), table.index, dtype=object)
    return table.drop(columns=["knobs", "offered"]).join(knobs.add_prefix("knob:"))


def front(trials: pd.DataFrame) -> pd.DataFrame:
    """The trials that no other beats in both time and energy, the fastest first."""
    known = trials[(trials["status"] == "ok") & (trials["joules"] > 0)]
    known = known.sort_values(["seconds", "joules"])
    return known[known["joules"] < known["joules"].cummin().shift(fill_value=math.inf)]


def _as_cell(value: object) -> object:
    if isinstance(value, dict | list):
        return json.dumps(value)
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@") else value


def matching_trials(db: Location, texts: Iterable[str]) -> pd.DataFrame:
    """The trials of the studies whose kernel, sizes, device or experiment holds each of the texts."""
    database = Database(db)
    database.require_existing()
    table = trial_table(database)
    for text in texts:
        columns = (
            table["kernel"],
            table["sizes"].map(sizes_text),
            table["device"],
            table["experiment"],
        )
        table = table[[any(text in cell for cell in row) for row in zip(*columns, strict=True)]]
    return table


def trials_csv(db: Location) -> str:
    database = Database(db)
    database.require_existing()
    table = with_knob_columns(trial_table(database))
    return table.astype(object).map(_as_cell).to_csv(index=False)
