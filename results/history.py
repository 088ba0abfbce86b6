"""The other studies that a search may learn from.

An `Archive` only fetches text. `History` chooses and parses it, and so can run away from the driver.
"""

from __future__ import annotations

import json
import math
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, TypeAlias

import sqlalchemy as sql

from autotune.ir.errors import DatabaseError
from autotune.results.database import Database
from autotune.results.lookup import distance
from autotune.results.records import StudyKey, Trial
from autotune.results.schema import studies, trials
from autotune.results.studies import PREFERRED
from autotune.search_spaces.knobs import Moves, Option
from autotune.transformations import Schedule

Row: TypeAlias = dict[str, Any]
# Damage to another study is no reason to stop this one.
_DAMAGE = DatabaseError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError
_MOST_REMEMBERED = 512
_LAST = sql.select(sql.func.max(trials.c.number)).where(trials.c.study_id == studies.c.id)
_STUDIES = sql.select(
    *(studies.c[name] for name in ("id", "fingerprint", "structure", "target", "device")),
    *(studies.c[name] for name in ("objective", "sizes")),
    sql.cast(studies.c.best_moves, sql.Text).label("moves"),
    _LAST.scalar_subquery().label("last"),
).order_by(*PREFERRED)
_TRIALS = sql.select(
    *(trials.c[name] for name in ("number", "status", "seconds")),
    *(sql.cast(trials.c[name], sql.Text).label(name) for name in ("knobs", "offered", "features")),
).order_by(trials.c.number)


class Archive:
    """The jobs of a batch learn from much the same studies, so it remembers those that it has fetched."""

    def __init__(self, database: Database) -> None:
        self.database, self._turn = database, threading.Lock()
        self._packed = lru_cache(_MOST_REMEMBERED)(self._fetch)

    def studies(self) -> list[tuple[Any, ...]]:
        return self.database.read_tuples(_STUDIES)

    def trials(self, lasts: dict[int, int], most: int) -> list[bytes]:
        """Of some studies, given with their last trials' numbers, as compressed JSON."""
        with self._turn:
            return [self._packed(study, last, most) for study, last in lasts.items()]

    def _fetch(self, study: int, last: int, most: int) -> bytes:
        """A long study gives its two ends."""
        ends = sql.or_(trials.c.number < most // 2, trials.c.number > last - most // 2)
        rows = self.database.read_tuples(_TRIALS.where(trials.c.study_id == study, ends))
        texts = (
            f"[{json.dumps(row[:3], default=str)[1:-1]}, {', '.join(text or '{}' for text in row[3:])}]"
            for row in rows
        )
        return zlib.compress(f"[{', '.join(texts)}]".encode(), 1)

    def best_knobs(self, ids: Sequence[int]) -> list[tuple[Any, ...]]:
        is_best = sql.and_(
            trials.c.study_id == studies.c.id, trials.c.schedule == studies.c.best_schedule
        )
        query = sql.select(sql.cast(trials.c.knobs, sql.Text)).where(is_best, studies.c.id.in_(ids))
        return self.database.read_tuples(query.order_by(studies.c.id))


class History:
    """What an archive has for the study with the `key`."""

    def __init__(self, archive: Archive, key: StudyKey) -> None:
        self._archive, self._key = archive, key

    @cached_property
    def _studies(self) -> list[Row]:
        """Each has its `distance` from the key's study."""
        found = []
        for values in self._archive.studies():
            row = dict(zip(_STUDIES.selected_columns.keys(), values, strict=True))
            with suppress(*_DAMAGE):
                found.append(row | {"distance": distance(row, self._key)})
        return found

    def _is_related(self, row: Row) -> bool:
        return (
            row["fingerprint"] in self._key.fingerprints or row["structure"] == self._key.structure
        )

    def _moved(self, row: Row) -> bool:
        return (row["device"], row["objective"]) != (self._key.device, self._key.objective)

    def _others(self, rows: Iterable[Row]) -> list[Row]:
        """The nearest first. Experiments on the same problem are left out, to stay independent."""
        related = sorted(filter(self._is_related, rows), key=lambda row: row["distance"])
        return [row for row in related if row["distance"] > (False, 0) or self._moved(row)]

    def _teachers(self, fewest: int) -> list[Row]:
        """CUDA and HIP share their knobs. An emulator's times say nothing of a card's."""
        return [
            row
            for row in sorted(self._studies, key=lambda row: row["id"])
            if (row["last"] or 0) + 1 >= fewest
            and (row["target"] == "cpu") == (self._key.target == "cpu")
            and row["device"].startswith("emulated") == self._key.device.startswith("emulated")
        ]

    def related_trials(self, fewest: int, count: int, most: int) -> Iterator[list[Trial]]:
        """Of `count` studies of this kernel or a similar one, the nearest first, `most` trials each."""
        return self._trials(self._others(self._teachers(fewest))[:count], most)

    def unrelated_trials(self, fewest: int, count: int, most: int) -> Iterator[list[Trial]]:
        """The same for other kernels: this device's first, and the latest of those."""
        found = [row for row in self._teachers(fewest) if not self._is_related(row)]
        found.sort(key=lambda row: (self._moved(row), -row["id"]))
        # Many sizes of one kernel teach less than as many kernels.
        latest = {row["fingerprint"]: row for row in reversed(found)}
        found.sort(key=lambda row: row is not latest[row["fingerprint"]])
        return self._trials(list(islice(found, count)), most)

    def starting_points(self) -> list[Moves]:
        """The best knob settings of other sizes, similar kernels and other devices."""
        rows = self._others(row for row in self._studies if row["target"] == self._key.target)
        found: list[Moves] = []
        for text in dict.fromkeys(row["moves"] for row in rows):
            with suppress(*_DAMAGE):
                found += filter(None, [dict(json.loads(text))])
        return found

    def best_on_other_devices(self) -> list[dict[str, Option]]:
        """The knobs of their best trials, for this very problem."""
        ids = [row["id"] for row in self._others(self._studies) if row["distance"] == (False, 0)]
        return [json.loads(text) for (text,) in self._archive.best_knobs(ids)]

    def _trials(self, rows: Sequence[Row], most: int) -> Iterator[list[Trial]]:
        """Without their schedules, which are slow to parse."""
        lasts = {row["id"]: row["last"] for row in rows}
        for packed in self._archive.trials(lasts, most) if rows else ():
            with suppress(*_DAMAGE):
                yield [_trial(*values) for values in json.loads(zlib.decompress(packed))]


def _trial(
    number: int, status: str, seconds: float | None, knobs: Any, offered: Any, stored: Any
) -> Trial:
    features = {name: float(value) for name, value in stored.items()}
    if not (0 <= (seconds or 0) < math.inf and math.isfinite(sum(features.values()))):
        raise ValueError("a time or a feature is out of range")
    trial = Trial(
        number, status, Schedule(), seconds, knobs=knobs, offered=offered, features=features
    )
    trial.offered_knobs()
    return trial
