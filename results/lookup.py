"""The stored schedules that may suit a call, the most fitting first."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sql

from autotune.results.database import Database
from autotune.results.records import Record, StudyKey
from autotune.results.schema import studies
from autotune.results.studies import PREFERRED, stored_gain
from autotune.transformations import Schedule

_TUNED = sql.select(*(column for column in studies.c if column.name != "details")).where(
    studies.c.best_schedule.is_not(None)
)


def distance(row: Mapping[Any, Any], key: StudyKey) -> tuple[bool, float]:
    """Whether a study is of another kernel, and how far its sizes are from the key's."""
    sizes = json.loads(row["sizes"])
    gaps = [abs(math.asinh(a) - math.asinh(b)) for a, b in zip(sizes, key.sizes, strict=False)]
    return row["fingerprint"] not in key.fingerprints, sum(gaps)


def _related(database: Database, key: StudyKey, **filters: str) -> Sequence[sql.RowMapping]:
    related = sql.or_(
        studies.c.fingerprint.in_(key.fingerprints), studies.c.structure == key.structure
    )
    return database.read(_TUNED.where(related).filter_by(**filters).order_by(*PREFERRED))


def _model_and_threads(device: str) -> tuple[str, int]:
    found = re.fullmatch(r"(.*), ([1-9][0-9]*) threads", device)
    return (found[1], int(found[2])) if found else (device, 1)


def rows_for(database: Database, key: StudyKey) -> list[sql.RowMapping]:
    """The studies that may serve the key at any size: those of its device, with any thread count."""
    model = _model_and_threads(key.device)[0]
    with database.parsing():
        rows = _related(database, key, target=key.target, objective=key.objective)
        return [row for row in rows if _model_and_threads(row["device"])[0] == model]


def records(
    database: Database,
    key: StudyKey,
    size_names: Sequence[str],
    rows: Sequence[sql.RowMapping] | None = None,
) -> Iterator[Record]:
    """This kernel's records, the nearest in sizes and threads first, then those of similar kernels.

    Among the experiments of one size a pinned record comes first, and then the fastest.
    """

    def rank(row: sql.RowMapping) -> tuple[bool, float]:
        is_other, gap = distance(row, key)
        theirs, ours = (_model_and_threads(device)[1] for device in (row["device"], key.device))
        return is_other, gap + abs(math.log(theirs / ours))

    with database.parsing():
        for row in sorted(rows_for(database, key) if rows is None else rows, key=rank):
            sizes, is_own = tuple(json.loads(row["sizes"])), row["fingerprint"] in key.fingerprints
            gain, is_same = stored_gain(row), (sizes, row["device"]) == (key.sizes, key.device)
            yield Record(
                Schedule.from_json(row["best_schedule"]),
                float(row["best_seconds"]),
                dict(zip(size_names if is_own else row["size_names"], sizes, strict=True)),
                "similar" if not is_own else "exact" if is_same else "nearest",
                float(row["baseline_seconds"]),
                key.target,
                row["device"],
                key.objective,
                row["pinned"],
                gain.default_seconds if gain else None,
                (gain.low, gain.high) if gain else None,
                row["experiment"],
                bool(row["baseline_is_estimate"]),
                row["fallback"] if is_own else "",
            )


def own_record(database: Database, key: StudyKey, size_names: Sequence[str]) -> Record:
    """The record of the key's own study, which must have one."""
    own = {name: getattr(key, name) for name in ("target", "device", "objective", "experiment")}
    rows = _related(database, key, **own, sizes=json.dumps(key.sizes))
    return next(records(database, key, size_names, rows))


def devices_of(database: Database, kernel: str) -> set[str]:
    query = sql.select(studies.c.device).filter_by(kernel=kernel).distinct()
    return {row["device"] for row in database.read(query)}
