"""One run's handle on a study. Several runs may write to the same study at once."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import astuple, fields, replace
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sql

from autotune.results.database import Database
from autotune.results.records import Gain, StudyKey, Trial
from autotune.results.schema import runs, studies, trials
from autotune.results.trial_rows import SPENT, Addition, add_trials, row_of
from autotune.search_spaces.knobs import Moves
from autotune.transformations import Schedule

_THIS_STUDY = sql.bindparam("study", type_=sql.Integer)
_CHANGE = studies.update().where(studies.c.id == _THIS_STUDY)
_CHANGE_UNPINNED = _CHANGE.where(~studies.c.pinned)
_BEGIN = runs.insert().returning(runs.c.id)
_REVISE = trials.update().where(
    trials.c.study_id == _THIS_STUDY, trials.c.number == sql.bindparam("trial")
)
# An import can add a second study of a kernel, under its former fingerprint.
PREFERRED = studies.c.pinned.desc(), studies.c.best_seconds.nulls_last()


def study_id(
    connection: sql.Connection, key: StudyKey, kernel: str, size_names: Sequence[str]
) -> int:
    """Return a study's id, creating the study if needed. The caller must hold the database lock."""
    columns = {name: getattr(key, name) for name in ("target", "device", "objective", "experiment")}
    columns["sizes"] = json.dumps(key.sizes)
    same = sql.select(studies.c.id).where(studies.c.fingerprint.in_(key.fingerprints))
    ids = connection.scalars(same.filter_by(**columns).order_by(*PREFERRED)).all()
    found = ids[0] if ids else None
    if len(ids) == 1 and len(set(key.fingerprints)) > 1:
        # Under the present key, the study will survive a renaming.
        connection.execute(studies.update().filter_by(id=found).values(fingerprint=key.fingerprint))
    if found is None:
        new = studies.insert().values(
            **columns,
            fingerprint=key.fingerprint,
            structure=key.structure,
            kernel=kernel,
            size_names=list(size_names),
        )
        found = connection.scalar(new.returning(studies.c.id))
    assert found is not None
    return int(found)


def gain_columns(gain: Gain | None) -> dict[str, float | None]:
    names = "default_seconds", "gain_low", "gain_high"
    return dict(zip(names, astuple(gain), strict=True)) if gain else dict.fromkeys(names)


def stored_gain(row: Mapping[Any, Any]) -> Gain | None:
    values = [row[name] for name in gain_columns(None)]
    return None if None in values else Gain(*map(float, values))


class Study:
    def __init__(
        self, database: Database, key: StudyKey, kernel: str, size_names: Sequence[str]
    ) -> None:
        self.database, self.key = database, key
        self.id = database.write(lambda connection: study_id(connection, key, kernel, size_names))
        self._run_id: int | None = None
        self._began = 0.0

    def begin(self, provenance: Mapping[str, Any], began: float) -> None:
        """Record the start of a run. `began` is a reading of `time.monotonic()`."""
        row = {
            "study_id": self.id,
            "started": datetime.now(UTC),
            "seconds": 0,
            "provenance": provenance,
        }
        self._run_id = self.database.write(lambda connection: connection.scalar(_BEGIN, row))
        self._began = began

    @property
    def has_begun(self) -> bool:
        return self._run_id is not None

    def state(self) -> tuple[int, float, bool]:
        """The trial count, all runs' total seconds, and whether a final round saw every trial."""
        count = sql.select(sql.func.count()).select_from(trials).filter_by(study_id=self.id)
        spent = sql.select(sql.func.sum(runs.c.seconds)).filter_by(study_id=self.id)
        query = sql.select(
            count.scalar_subquery().label("count"),
            spent.scalar_subquery().label("spent"),
            studies.c.settled,
        )
        for row in self.database.read(query.where(studies.c.id == self.id)):
            return row["count"], row["spent"] or 0.0, row["settled"]
        raise self.database.lost()

    def has_best(self) -> bool:
        query = sql.select(studies.c.best_seconds).filter_by(id=self.id)
        return any(row["best_seconds"] is not None for row in self.database.read(query))

    def trials(self, first: int = 0) -> list[Trial]:
        query = sql.select(trials).where(trials.c.study_id == self.id, trials.c.number >= first)
        found = []
        with self.database.parsing():
            for row in self.database.read(query.order_by(trials.c.number)):
                values = {field.name: row[field.name] for field in fields(Trial)}
                values.update(
                    schedule=Schedule.from_json(row["schedule"]),
                    samples=tuple(row["samples"]),
                    features=dict(row["features"] or {}),
                )
                found.append(Trial(**values))
        return found

    def add(self, trial: Trial, budget: float) -> Trial | None:
        """Store a trial under the next number, unless another run has stored it or used up the budget."""
        number = self.add_row(row_of(trial), budget)
        return None if number is None else replace(trial, number=number)

    def add_row(self, row: Mapping[str, Any], budget: float) -> int | None:
        own = {**row, "study_id": self.id, "run_id": self._run_id}
        try:
            addition = Addition(own, budget, time.monotonic() - self._began)
            number: int | None = self.database.write_together(add_trials, addition)
        except LookupError:
            raise self.database.lost() from None
        return number

    def set_best(
        self,
        schedule: Schedule,
        moves: Moves,
        seconds: float,
        baseline_seconds: float,
        details: Mapping[str, Any] | None = None,
        pin: bool = False,
        gain: Gain | None = None,
        baseline_is_estimate: bool = False,
    ) -> None:
        """Store the best schedule. A pinned one is replaced only with `pin`.

        `details` are given if the figures come from a final round.
        """
        values = {
            "best_schedule": schedule.to_json(),
            "best_moves": moves,
            "best_seconds": seconds,
            "baseline_seconds": baseline_seconds,
            "details": details,
            "pinned": pin,
            "baseline_is_estimate": baseline_is_estimate,
            **gain_columns(gain),
        }
        this, settled = {"study": self.id}, {"settled": details is not None and not pin}

        def store(connection: sql.Connection) -> None:
            connection.execute(_CHANGE if pin else _CHANGE_UNPINNED, this | values)
            connection.execute(_CHANGE, this | settled)

        self.database.write(store)

    def finish(self, seconds: float, provenance: Mapping[str, Any]) -> None:
        row = {"run": self._run_id, "seconds": seconds, "provenance": provenance}
        self.database.write(lambda connection: connection.execute(SPENT, row))

    def set_fallback(self, fallback: str) -> None:
        row = {"study": self.id, "fallback": fallback}
        self.database.write(lambda connection: connection.execute(_CHANGE, row))

    def unpin(self) -> None:
        row = {"study": self.id, "pinned": False, "settled": False}
        self.database.write(lambda connection: connection.execute(_CHANGE, row))

    def revise(self, revised: Sequence[Trial]) -> None:
        """Replace the outcomes of trials by those of a later, better measurement."""
        self.revise_rows(list(map(revision_of, revised)))

    def revise_rows(self, revised: Sequence[Mapping[str, Any]]) -> None:
        if rows := [{**row, "study": self.id} for row in revised]:
            self.database.write(lambda connection: connection.execute(_REVISE, rows))


def revision_of(trial: Trial) -> dict[str, Any]:
    outcome = {name: getattr(trial, name) for name in ("status", "seconds", "samples", "reason")}
    return outcome | {"trial": trial.number}
