"""Store the trials of many searches with one statement."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sql

from autotune.results.database import JsonText
from autotune.results.records import Trial
from autotune.results.schema import runs, studies, trials

_STUDIES = sql.bindparam("studies", expanding=True, type_=sql.Integer)
_UNSETTLE = (
    studies.update().where(studies.c.id.in_(_STUDIES), studies.c.settled).values(settled=False)
)
_LAST_NUMBER = sql.select(sql.func.max(trials.c.number)).where(trials.c.study_id == studies.c.id)
_LAST = sql.select(studies.c.id, _LAST_NUMBER.scalar_subquery()).where(studies.c.id.in_(_STUDIES))
_SAME_CODE = sql.select(trials.c.number).where(
    trials.c.study_id == sql.bindparam("study"), trials.c.digest == sql.bindparam("code")
)
_INSERT = trials.insert()
SPENT = runs.update().where(runs.c.id == sql.bindparam("run"))
_JSON_COLUMNS = ("samples", "knobs", "resources", "offered")


def row_of(trial: Trial) -> dict[str, Any]:
    """With its JSON as text, so that this work can be done away from the driver."""
    features = {name: float(value) for name, value in trial.features.items()}
    return vars(trial) | {
        **{name: JsonText(json.dumps(getattr(trial, name))) for name in _JSON_COLUMNS},
        "schedule": trial.schedule.to_json(),
        "features": JsonText(json.dumps(features)) if features else None,
    }


class Addition(NamedTuple):
    """The row's own number is how many trials its search knows of. Its run has taken `seconds`."""

    row: dict[str, Any]
    budget: float
    seconds: float


def add_trials(connection: sql.Connection, batch: Sequence[Addition]) -> list[int | None]:
    """Give each its number, or None if its code is known or its budget spent.

    Raises `LookupError` if a study is gone.
    """
    ids = list({addition.row["study_id"] for addition in batch})
    counts = {s: 0 if n is None else n + 1 for s, n in connection.execute(_LAST, {"studies": ids})}
    numbers: list[int | None] = []
    rows, codes = list[dict[str, Any]](), set[tuple[int, str]]()
    for row, budget, _ in batch:
        study, code = row["study_id"], row["digest"]
        # A search that has seen every trial has ruled out a repeat itself.
        is_repeat = (study, code) in codes or (
            row["number"] != counts[study]
            and connection.scalar(_SAME_CODE, {"study": study, "code": code}) is not None
        )
        numbers.append(None if is_repeat or counts[study] >= budget else counts[study])
        if numbers[-1] is not None:
            rows.append(row | {"number": counts[study]})
            codes.add((study, code))
            counts[study] += 1
    if rows:
        connection.execute(_UNSETTLE, {"studies": [row["study_id"] for row in rows]})
        connection.execute(_INSERT, rows)
        connection.execute(SPENT, [{"run": a.row["run_id"], "seconds": a.seconds} for a in batch])
    return numbers
