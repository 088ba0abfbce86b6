"""The stored schedules that may suit a call, the most fitting first."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence

import sqlalchemy as sql

from autotune.results.database import Database
from autotune.results.records import Record, StudyKey
from autotune.results.schema import studies
from autotune.results.studies import PREFERRED, stored_gain
from autotune.search_spaces.knobs import Moves
from autotune.transformations import Schedule

_TUNED = sql.select(*(column for column in studies.c if column.name != "details")).where(
    studies.c.best_schedule.is_not(None)
)


def distance(row: sql.RowMapping, key: StudyKey) -> tuple[bool, float]:
    """Whether a study is of another kernel, and how far its sizes are from the key's."""
    sizes = json.loads(row["sizes"])
    gaps = [abs(math.asinh(a) - math.asinh(b)) for a, b in zip(sizes, key.sizes, strict=False)]
    return row["fingerprint"] not in key.fingerprints, sum(gaps)


def _ranked(database: Database, key: StudyKey, **filters: str) -> list[sql.RowMapping]:
    related = sql.or_(
        studies.c.fingerprint.in_(key.fingerprints), studies.c.structure == key.structure
    )
    rows = database.read(_TUNED.where(related).filter_by(**filters).order_by(*PREFERRED))
    return sorted(rows, key=lambda row: distance(row, key))


def records(database: Database, key: StudyKey, size_names: Sequence[str]) -> Iterator[Record]:
    """One device's records: this kernel's, nearest sizes first, then those of similar kernels.

    Among the experiments of one size a pinned record comes first, and then the fastest.
    """
    with database.parsing():
        for row in _ranked(
            database, key, target=key.target, device=key.device, objective=key.objective
        ):
            sizes, is_own = tuple(json.loads(row["sizes"])), row["fingerprint"] in key.fingerprints
            gain = stored_gain(row)
            yield Record(
                Schedule.from_json(row["best_schedule"]),
                float(row["best_seconds"]),
                dict(zip(size_names if is_own else row["size_names"], sizes, strict=True)),
                "similar" if not is_own else "exact" if sizes == key.sizes else "nearest",
                float(row["baseline_seconds"]),
                key.target,
                key.device,
                key.objective,
                row["pinned"],
                gain.default_seconds if gain else None,
                (gain.low, gain.high) if gain else None,
                row["experiment"],
                bool(row["baseline_is_estimate"]),
            )


def own_record(database: Database, key: StudyKey, size_names: Sequence[str]) -> Record:
    """The record of the key's own experiment, which must have one."""
    return next(r for r in records(database, key, size_names) if r.experiment == key.experiment)


def starting_points(database: Database, key: StudyKey) -> list[Moves]:
    """The best knob settings of other sizes, similar kernels and other devices, to seed a search.

    Experiments on the same problem are there to be compared, so none starts from another's answer.
    """

    def is_same_problem(row: sql.RowMapping) -> bool:
        found = row["device"], row["objective"], tuple(json.loads(row["sizes"]))
        wanted = key.device, key.objective, key.sizes
        return row["fingerprint"] in key.fingerprints and found == wanted

    with database.parsing():
        rows = _ranked(database, key, target=key.target)
        moves = [dict(r["best_moves"]) for r in rows if r["best_moves"] and not is_same_problem(r)]
    return [each for n, each in enumerate(moves) if each not in moves[:n]]


def devices_of(database: Database, kernel: str) -> set[str]:
    query = sql.select(studies.c.device).filter_by(kernel=kernel).distinct()
    return {row["device"] for row in database.read(query)}
