"""Reading and writing the database. Every write is a transaction of its own."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import SQLAlchemyError

from autotune.ir.errors import DatabaseError
from autotune.results import schema
from autotune.results.location import Location, locate_database
from autotune.results.records import Record, StudyKey, Trial
from autotune.transformations import Schedule

_BUSY_SECONDS = 60


class Database:
    """Reading creates nothing. A file that is not ours, or is newer, is refused untouched."""

    def __init__(self, db: Location) -> None:
        place = locate_database(db)
        try:
            url = (
                sql.make_url(place)
                if isinstance(place, str)
                else sql.URL.create("sqlite", database=str(place))
            )
        except (SQLAlchemyError, ValueError):
            raise DatabaseError(
                "the database URL is malformed: write it as scheme://user@host/name"
            ) from None
        self.is_sqlite = url.get_backend_name() == "sqlite"
        if self.is_sqlite and url.database in (None, "", ":memory:"):
            raise DatabaseError("a database in memory would lose every result: give a file")
        self.file = Path(url.database or "") if self.is_sqlite and "uri" not in url.query else None
        self.label = str(self.file or url.set(query={}).render_as_string(hide_password=True))
        options = {"timeout": _BUSY_SECONDS} if self.is_sqlite else {}
        with self._errors():
            # No pool: a connection must not outlive its use, or be inherited by a fork.
            self.engine = sql.create_engine(url, connect_args=options, poolclass=sql.NullPool)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, ImportError, OSError) as error:
            cause = getattr(error, "orig", None) or error
            raise DatabaseError(f"cannot use the database {self.label}: {cause}") from None

    def _has_schema(self, connection: sql.Connection) -> bool:
        tables = sql.inspect(connection).get_table_names()
        if schema.version.name not in tables:
            if tables and self.is_sqlite:
                raise DatabaseError(
                    f"{self.label} is a database of another program: choose another file"
                )
            return False
        found = connection.scalar(sql.select(sql.func.max(schema.version.c.version)))
        if found != schema.SCHEMA_VERSION:
            raise DatabaseError(
                f"{self.label} has schema version {found}, and this release reads version "
                f"{schema.SCHEMA_VERSION}: upgrade autotune"
            )
        return True

    def read(self, query: sql.Select[Any]) -> Sequence[sql.RowMapping]:
        if self.file and not self.file.exists():
            return []
        with self._errors(), self.engine.connect() as connection:
            return (
                connection.execute(query).mappings().all() if self._has_schema(connection) else []
            )

    @contextmanager
    def writing(self) -> Iterator[sql.Connection]:
        with self._errors(), self.engine.begin() as connection:
            if self.is_sqlite:
                # Take the write lock first: what is read here then stays true until the commit.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def open_study(
        self, key: StudyKey, kernel: str, size_names: Sequence[str], provenance: Mapping[str, Any]
    ) -> Study:
        if self.file:
            with self._errors():
                self.file.parent.mkdir(parents=True, exist_ok=True)
        columns = {**_identity(key), "sizes": json.dumps(key.sizes)}
        with self.writing() as connection:
            if not self._has_schema(connection):
                schema.metadata.create_all(connection)
                connection.execute(schema.version.insert().values(version=schema.SCHEMA_VERSION))
            study_id = connection.scalar(sql.select(schema.studies.c.id).filter_by(**columns))
            if study_id is None:
                study_id = _insert(
                    connection,
                    schema.studies,
                    **columns,
                    kernel=kernel,
                    size_names=list(size_names),
                )
            run_id = _insert(
                connection,
                schema.runs,
                study_id=study_id,
                started=datetime.now(UTC),
                provenance=provenance,
            )
        return Study(self, study_id, run_id)

    def count_trials(self) -> int:
        rows = self.read(sql.select(sql.func.count().label("count")).select_from(schema.trials))
        return sum(row["count"] for row in rows)

    def records(self, key: StudyKey, size_names: Sequence[str]) -> Iterator[Record]:
        """The best schedules of a kernel on a device, from the nearest size to the farthest."""
        query = sql.select(schema.studies).filter_by(**_identity(key))
        rows = self.read(query.where(schema.studies.c.best_schedule.is_not(None)))
        tuned = [(tuple(json.loads(row["sizes"])), row) for row in rows]

        def distance(sizes: Sequence[int]) -> float:
            pairs = zip(sizes, key.sizes, strict=True)
            return sum(abs(math.asinh(a) - math.asinh(b)) for a, b in pairs)

        for sizes, row in sorted(tuned, key=lambda pair: distance(pair[0])):
            yield Record(
                Schedule.from_json(row["best_schedule"]),
                row["best_seconds"],
                dict(zip(size_names, sizes, strict=True)),
                sizes == key.sizes,
                row["baseline_seconds"],
                key.target,
                key.device,
                key.objective,
            )


def _identity(key: StudyKey) -> dict[str, str]:
    return {name: value for name, value in vars(key).items() if name != "sizes"}


def _insert(connection: sql.Connection, table: sql.Table, **values: Any) -> int:
    return int(connection.execute(table.insert().values(values).returning(table.c.id)).scalar_one())


@dataclass(frozen=True)
class Study:
    """One run's handle on a study."""

    database: Database
    id: int
    run_id: int

    def trials(self) -> list[Trial]:
        query = (
            sql.select(schema.trials).filter_by(study_id=self.id).order_by(schema.trials.c.number)
        )
        found = []
        for row in self.database.read(query):
            values = {field.name: row[field.name] for field in fields(Trial)}
            values.update(
                schedule=Schedule.from_json(row["schedule"]), samples=tuple(row["samples"])
            )
            found.append(Trial(**values))
        return found

    def add(self, trial: Trial) -> Trial:
        """Store a trial under the next free number."""
        with self.database.writing() as connection:
            last = sql.select(sql.func.max(schema.trials.c.number)).filter_by(study_id=self.id)
            latest = connection.scalar(last)
            trial = replace(trial, number=0 if latest is None else latest + 1)
            row = vars(trial) | {"schedule": trial.schedule.to_json()}
            connection.execute(
                schema.trials.insert().values(**row, study_id=self.id, run_id=self.run_id)
            )
            connection.execute(schema.studies.update().filter_by(id=self.id).values(settled=False))
        return trial

    def set_best(
        self, schedule: Schedule, seconds: float, baseline_seconds: float, settled: bool
    ) -> None:
        """`settled` says that the figures come from a final round over all the stored trials."""
        values = {
            "best_schedule": schedule.to_json(),
            "best_seconds": seconds,
            "baseline_seconds": baseline_seconds,
            "settled": settled,
        }
        with self.database.writing() as connection:
            connection.execute(schema.studies.update().filter_by(id=self.id).values(values))

    def is_settled(self) -> bool:
        return bool(
            self.database.read(sql.select(schema.studies).filter_by(id=self.id, settled=True))
        )

    def revise(
        self, number: int, status: str, seconds: float | None, samples: Sequence[float], reason: str
    ) -> None:
        """Replace a trial's outcome by that of a later, better measurement."""
        update = schema.trials.update().filter_by(study_id=self.id, number=number)
        with self.database.writing() as connection:
            connection.execute(
                update.values(status=status, seconds=seconds, samples=samples, reason=reason)
            )
