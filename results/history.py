"""The trials of other studies that a search may learn from."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import sqlalchemy as sql

from autotune.ir.errors import DatabaseError
from autotune.results.database import Database
from autotune.results.lookup import distance
from autotune.results.records import StudyKey, Trial
from autotune.results.schema import studies, trials
from autotune.transformations import Schedule


def related_trials(
    database: Database, key: StudyKey, fewest: int, count: int, most: int
) -> Iterator[list[Trial]]:
    """Of `count` studies of this kernel or a similar one, the nearest first, `most` trials each.

    Other experiments on the same sizes and device are left out, so that they stay independent.
    """
    with database.parsing():
        found = [row for row in _studies(database, key, fewest) if _is_related(row, key)]
        found.sort(key=lambda row: distance(row, key))
        others = [row for row in found if distance(row, key) > (False, 0) or _moved(row, key)]
    return _trials(database, others[:count], most)


def unrelated_trials(
    database: Database, key: StudyKey, fewest: int, count: int, most: int
) -> Iterator[list[Trial]]:
    """The same for other kernels: this device's first, and the latest of those."""
    found = [row for row in _studies(database, key, fewest) if not _is_related(row, key)]
    found.sort(key=lambda row: (_moved(row, key), -row["id"]))
    # Many sizes of one kernel teach less than as many kernels.
    latest = {row["fingerprint"]: row for row in reversed(found)}
    found.sort(key=lambda row: row is not latest[row["fingerprint"]])
    return _trials(database, islice(found, count), most)


def _is_related(row: sql.RowMapping, key: StudyKey) -> bool:
    return bool(row["fingerprint"] in key.fingerprints or row["structure"] == key.structure)


def _moved(row: sql.RowMapping, key: StudyKey) -> bool:
    return bool((row["device"], row["objective"]) != (key.device, key.objective))


def _studies(database: Database, key: StudyKey, fewest: int) -> list[sql.RowMapping]:
    """CUDA and HIP share their knobs. An emulator's times say nothing of a card's."""
    names = ("id", "fingerprint", "structure", "target", "device", "objective", "sizes")
    enough = sql.exists().where(trials.c.study_id == studies.c.id, trials.c.number == fewest - 1)
    return [
        row
        for row in database.read(sql.select(*(studies.c[name] for name in names)).where(enough))
        if (row["target"] == "cpu") == (key.target == "cpu")
        and row["device"].startswith("emulated") == key.device.startswith("emulated")
    ]


def _trials(database: Database, rows: Iterable[sql.RowMapping], most: int) -> Iterator[list[Trial]]:
    """Without their schedules, which are slow to parse. A long study gives its two ends."""
    names = ("number", "status", "seconds", "knobs", "offered", "features")
    for row in rows:
        own = trials.c.study_id == row["id"]
        last = sql.select(sql.func.max(trials.c.number)).where(own).correlate(None)
        ends = sql.or_(
            trials.c.number < most // 2, trials.c.number > last.scalar_subquery() - most // 2
        )
        query = sql.select(*(trials.c[name] for name in names)).where(own, ends)
        # Damage to another study is no reason to stop this one.
        with suppress(DatabaseError), database.parsing():
            yield list(map(_trial, database.read(query.order_by(trials.c.number))))


def _trial(row: sql.RowMapping) -> Trial:
    features = {name: float(value) for name, value in (row["features"] or {}).items()}
    trial = Trial(**{**row, "features": features}, schedule=Schedule())
    if not (0 <= (trial.seconds or 0) < math.inf and math.isfinite(sum(features.values()))):
        raise ValueError("a time or a feature is out of range")
    trial.offered_knobs()
    return trial
