"""Reading and writing the database. Every write is a transaction of its own."""

from __future__ import annotations

import json
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sql
from sqlalchemy.exc import SQLAlchemyError

from autotune.ir.errors import (
    DatabaseError,
    NotADatabaseError,
    UnknownTransformationError,
    UsageError,
)
from autotune.results import schema
from autotune.results.commits import SharedCommits, Write, one_by_one
from autotune.results.location import Location, locate_database, warn_if_on_network

T = TypeVar("T")
_BUSY_SECONDS = 60
_LOCK_NUMBER = int.from_bytes(b"autotune")


class JsonText(str):
    """A JSON column's value that is encoded already."""


class Database:
    """The results database. Reading never creates it, and leaves a released schema as it is.

    A database of another program, or of a newer release, is refused and left unchanged.
    """

    def __init__(self, db: Location) -> None:
        place = locate_database(db)
        try:
            url = (
                sql.make_url(place)
                if isinstance(place, str)
                else sql.URL.create("sqlite", database=str(place))
            )
        except (SQLAlchemyError, ValueError):
            raise NotADatabaseError(
                "the database URL is malformed: write it as scheme://user@host/name"
            ) from None
        self.is_sqlite = url.get_backend_name() == "sqlite"
        if self.is_sqlite and url.database in (None, "", ":memory:"):
            raise NotADatabaseError("a database in memory would lose every result: give a file")
        self.file = Path(url.database or "") if self.is_sqlite and "uri" not in url.query else None
        self.label = str(self.file or url.set(query={}).render_as_string(hide_password=True))
        self._secrets = [
            text for text in (url.password, url.query.get("password")) if isinstance(text, str)
        ]
        if "@" in (url.host or ""):
            raise NotADatabaseError(
                "the database URL is malformed: write an @ in a password as %40"
            )
        if url.drivername in ("postgresql", "postgres"):
            url = url.set(drivername="postgresql+psycopg")
        self._is_current = False
        self._kept: sql.Connection | None = None
        self._commits = SharedCommits()
        # Our threads wait on this lock, which wakes them at once. SQLite's busy handler
        # sleeps and retries.
        self._turn: AbstractContextManager[object] = (
            threading.RLock() if self.is_sqlite else nullcontext()
        )
        with self._errors():
            self.engine = _engine(url)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, ImportError, OSError) as error:
            cause = str(getattr(error, "orig", None) or error).strip()
            for secret in filter(None, self._secrets):
                cause = cause.replace(secret, "***")
            if getattr(error, "name", "") == "psycopg":
                cause += ": install autotune with its `postgres` extra"
            is_other = "not a database" in cause or bool(self.file and self.file.is_dir())
            kind = NotADatabaseError if is_other else DatabaseError
            raise kind(f"cannot use the database {self.label}: {cause}") from None

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Report errors in interpreting stored rows, which are untrusted, as `DatabaseError`."""
        try:
            yield
        except DatabaseError:
            raise
        except UnknownTransformationError as error:
            raise DatabaseError(f"{self.label} holds a schedule with an {error}") from None
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise DatabaseError(f"{self.label} holds a damaged record: {error}") from None

    def lost(self) -> DatabaseError:
        return DatabaseError(f"the database {self.label} was removed or replaced while in use")

    def _version(self, connection: sql.Connection) -> int:
        tables = sql.inspect(connection).get_table_names()
        if schema.version.name not in tables:
            if tables and self.is_sqlite:
                raise NotADatabaseError(
                    f"{self.label} is a database of another program: choose another file"
                )
            return 0
        found = connection.scalar(sql.select(sql.func.max(schema.version.c.version)))
        if not isinstance(found, int) or not 0 < found <= schema.SCHEMA_VERSION:
            raise DatabaseError(
                f"{self.label} has schema version {found}, and this release reads version "
                f"{schema.SCHEMA_VERSION}: upgrade autotune"
            )
        return found

    def require_existing(self) -> None:
        if self.file and not self.file.exists():
            raise UsageError(f"there is no database at {self.label}")

    def read(self, query: sql.Select[Any]) -> Sequence[sql.RowMapping]:
        return [row._mapping for row in self._rows(query)]

    def read_tuples(self, query: sql.Select[Any]) -> list[tuple[Any, ...]]:
        return list(map(tuple, self._rows(query)))

    def _rows(self, query: sql.Select[Any]) -> Sequence[sql.Row[Any]]:
        if self.file and not self.file.exists():
            return []
        if self._is_current and self._commits.is_busy:
            # Between commits that follow each other at once, a reader would never get its turn.
            with self.parsing():
                return self.write(lambda connection: connection.execute(query).all())
        with self._errors(), self.parsing(), self._turn, self.engine.connect() as connection:
            version = schema.SCHEMA_VERSION if self._is_current else self._version(connection)
            later = range(version + 1, schema.SCHEMA_VERSION + 1)
            if all(number in schema.ADDED_COLUMNS for number in later):
                return connection.execute(self._with_columns_of(later, query)).all()
        if not version:
            return []
        self.create()
        return self._rows(query)

    def _with_columns_of(self, versions: range, query: sql.Select[Any]) -> sql.Select[Any]:
        """Hide each older table behind a subquery of its name that has the columns it lacks."""
        missing: dict[str, list[str]] = {}
        for number in versions:
            for table, columns in schema.ADDED_COLUMNS[number].items():
                missing.setdefault(table.name, []).extend(f"{v} AS {n}" for n, v in columns.items())
        for name, values in missing.items():
            # Without the prefix, SQLite would take the subquery for a recursive one.
            stored = f"main.{name}" if self.is_sqlite else name
            widened = sql.text(f"SELECT *, {', '.join(values)} FROM {stored}")
            query = query.add_cte(widened.columns().cte(name))
        return query

    @contextmanager
    def writing(self) -> Iterator[sql.Connection]:
        if self._is_current and self.file and not self.file.exists():
            raise self.lost()
        with self._errors(), self._turn, self._writer() as connection, connection.begin():
            if self.is_sqlite:
                # Take the write lock first: what is read here then stays true until the commit.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def _writer(self) -> Iterator[sql.Connection]:
        """SQLite reads the schema anew for each connection, so a run keeps one for its writes."""
        if not self.is_sqlite or not self._is_current:
            with self.engine.connect() as connection:
                yield connection
            return
        if self._kept is None:
            self._kept = self.engine.connect()
            weakref.finalize(self, self._kept.close)
        yield self._kept

    @contextmanager
    def changing(self) -> Iterator[sql.Connection]:
        """A transaction that excludes other `changing` ones and first migrates the schema."""
        if self.file and not self._is_current:
            with self._errors():
                self.file.parent.mkdir(parents=True, exist_ok=True)
            warn_if_on_network(self.file)
        with self.writing() as connection:
            if self.engine.name == "postgresql":
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_LOCK_NUMBER)))
            if (
                not self._is_current
                and (version := self._version(connection)) < schema.SCHEMA_VERSION
            ):
                from autotune.results.migrations import upgrade  # Alembic is slow to import

                upgrade(connection, version)
            yield connection
        self._is_current = True

    def write(self, operation: Callable[[sql.Connection], T]) -> T:
        """Run it in a `changing` transaction, which other threads' writes may share."""
        result: T = self.write_together(one_by_one, operation)
        return result

    def write_together(self, write: Write, item: object) -> Any:
        return self._commits.write(self.changing, write, item)

    def create(self) -> None:
        with self.changing():
            pass

    def count_trials(self) -> int:
        rows = self.read(sql.select(sql.func.count().label("count")).select_from(schema.trials))
        return sum(row["count"] for row in rows)


@lru_cache(maxsize=16)
def _engine(url: sql.URL) -> sql.Engine:
    options: dict[str, dict[str, Any]] = {
        "sqlite": {"timeout": _BUSY_SECONDS, "check_same_thread": False},
        "postgresql": {"connect_timeout": 20},
    }
    # No pool: a caller's lookup must not leave a connection open for a fork to inherit.
    return sql.create_engine(
        url,
        connect_args=options.get(url.get_backend_name(), {}),
        poolclass=sql.NullPool,
        json_serializer=lambda value: (
            str(value) if isinstance(value, JsonText) else json.dumps(value)
        ),
    )
