"""The steps from an empty database to the current schema. A released step never changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import sqlalchemy as sql
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import JSON, Boolean, Column, DateTime, Double, ForeignKey, Integer, String, Text


def _required(name: str, kind: Any, *more: ForeignKey) -> Column[Any]:
    return Column(name, kind, *more, nullable=False)


def _to_version_1(operations: Operations) -> None:
    operations.create_table("autotune_schema", Column("version", Integer, primary_key=True))
    operations.create_table(
        "autotune_studies",
        Column("id", Integer, primary_key=True),
        *(Column(name, String(64), nullable=False) for name in ("fingerprint", "structure")),
        *(Column(name, String(16), nullable=False) for name in ("target", "objective")),
        Column("device", String(255), nullable=False),
        *(_required(name, Text) for name in ("sizes", "kernel")),
        _required("size_names", JSON),
        *(Column(name, Double) for name in ("baseline_seconds", "best_seconds")),
        Column("best_schedule", Text),
        *(Column(name, JSON) for name in ("best_moves", "details")),
        *(_required(name, Boolean) for name in ("settled", "pinned")),
        sql.UniqueConstraint("fingerprint", "target", "device", "objective", "sizes"),
    )
    operations.create_index("autotune_studies_by_structure", "autotune_studies", ["structure"])
    operations.create_table(
        "autotune_runs",
        Column("id", Integer, primary_key=True),
        _required("study_id", Integer, ForeignKey("autotune_studies.id")),
        Column("started", DateTime(timezone=True), nullable=False),
        _required("seconds", Double),
        _required("provenance", JSON),
    )
    operations.create_index("autotune_runs_by_study", "autotune_runs", ["study_id"])
    operations.create_table(
        "autotune_trials",
        Column("study_id", Integer, ForeignKey("autotune_studies.id"), primary_key=True),
        Column("number", Integer, primary_key=True),
        _required("run_id", Integer, ForeignKey("autotune_runs.id")),
        Column("status", String(16), nullable=False),
        Column("seconds", Double),
        *(_required(name, Text) for name in ("schedule", "reason")),
        Column("digest", String(64), nullable=False),
        _required("compile_seconds", Double),
        *(_required(name, JSON) for name in ("samples", "knobs", "resources", "offered")),
    )
    operations.create_index(
        "autotune_trials_by_code", "autotune_trials", ["study_id", "digest"], unique=True
    )


def _to_version_2(operations: Operations) -> None:
    operations.add_column("autotune_trials", Column("features", JSON))
    # PostgreSQL has named the old constraint itself. In SQLite it has no name until it is given one.
    (old,) = sql.inspect(operations.get_bind()).get_unique_constraints("autotune_studies")
    with operations.batch_alter_table(
        "autotune_studies", naming_convention={"uq": "old_%(table_name)s"}
    ) as table:
        table.add_column(Column("experiment", String(100), nullable=False, server_default=""))
        for name in ("default_seconds", "gain_low", "gain_high"):
            table.add_column(Column(name, Double))
        table.add_column(Column("baseline_is_estimate", Boolean))
        table.drop_constraint(old["name"] or "old_autotune_studies", type_="unique")
        table.create_unique_constraint(
            "autotune_studies_identity", [*old["column_names"], "experiment"]
        )


def _to_version_3(operations: Operations) -> None:
    operations.add_column("autotune_trials", Column("joules", Double))
    operations.add_column(
        "autotune_trials", Column("timed_on", String(100), nullable=False, server_default="")
    )


def _to_version_4(operations: Operations) -> None:
    operations.add_column(
        "autotune_studies", Column("fallback", String(16), nullable=False, server_default="")
    )


STEPS: list[Callable[[Operations], None]] = [
    _to_version_1,
    _to_version_2,
    _to_version_3,
    _to_version_4,
]


def upgrade(connection: sql.Connection, version: int) -> None:
    """Migrate within the caller's transaction, so that a failure leaves the database unchanged."""
    operations = Operations(MigrationContext.configure(connection))
    for number, step in enumerate(STEPS[version:], start=version + 1):
        step(operations)
        connection.execute(sql.text("DELETE FROM autotune_schema"))
        connection.execute(
            sql.text("INSERT INTO autotune_schema VALUES (:number)"), {"number": number}
        )
