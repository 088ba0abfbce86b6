"""The tables. Any change to them needs a new version and a migration."""

from __future__ import annotations

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)

from autotune.results.records import LONGEST_EXPERIMENT

SCHEMA_VERSION = 4

metadata = MetaData()


class Message(TypeDecorator[str]):
    """Arbitrary text, such as a compiler log. Characters that a database rejects are escaped."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


version = Table("autotune_schema", metadata, Column("version", Integer, primary_key=True))

# One experiment with one kernel at one size on one model of device.
studies = Table(
    "autotune_studies",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("fingerprint", String(64), nullable=False),
    Column("structure", String(64), nullable=False),
    Column("target", String(16), nullable=False),
    Column("device", String(255), nullable=False),
    Column("objective", String(16), nullable=False),
    Column("sizes", Text, nullable=False),
    Column("kernel", Message, nullable=False),
    Column("size_names", JSON, nullable=False),
    Column("baseline_seconds", Double),
    Column("best_schedule", Text),
    Column("best_seconds", Double),
    Column("best_moves", JSON),
    Column("details", JSON),
    Column("settled", Boolean, nullable=False, default=False),
    Column("pinned", Boolean, nullable=False, default=False),
    Column("experiment", String(LONGEST_EXPERIMENT), nullable=False, server_default=""),
    # The default schedule's time beside the best's, and the bounds of their ratio.
    Column("default_seconds", Double),
    Column("gain_low", Double),
    Column("gain_high", Double),
    Column("baseline_is_estimate", Boolean),
    # For a region of a PyTorch model, what was faster than its kernel: one of `FALLBACKS`.
    Column("fallback", String(16), nullable=False, server_default=""),
    Index("autotune_studies_by_structure", "structure"),
    UniqueConstraint(
        *("fingerprint", "target", "device", "objective", "sizes", "experiment"),
        name="autotune_studies_identity",
    ),
)

runs = Table(
    "autotune_runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("study_id", ForeignKey(studies.c.id), nullable=False),
    Column("started", DateTime(timezone=True), nullable=False),
    Column("seconds", Double, nullable=False),
    Column("provenance", JSON, nullable=False),
    Index("autotune_runs_by_study", "study_id"),
)

trials = Table(
    "autotune_trials",
    metadata,
    Column("study_id", ForeignKey(studies.c.id), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("run_id", ForeignKey(runs.c.id), nullable=False),
    Column("status", String(16), nullable=False),
    Column("seconds", Double),
    Column("schedule", Text, nullable=False),
    Column("reason", Message, nullable=False),
    Column("digest", String(64), nullable=False),
    Column("samples", JSON, nullable=False),
    Column("compile_seconds", Double, nullable=False),
    Column("knobs", JSON, nullable=False),
    Column("resources", JSON, nullable=False),
    Column("offered", JSON, nullable=False),
    Column("features", JSON(none_as_null=True)),
    Column("joules", Double),
    # Which of a run's devices timed it.
    Column("timed_on", String(100), nullable=False, server_default=""),
    Index("autotune_trials_by_code", "study_id", "digest", unique=True),
)

# The columns that each version added, with the SQL value that they have in older rows. A version is
# listed only if nothing else that a reader sees has changed, so that reading needs no migration.
ADDED_COLUMNS: dict[int, dict[Table, dict[str, str]]] = {
    2: {
        studies: {
            "experiment": "''",
            "baseline_is_estimate": "CAST(NULL AS BOOLEAN)",
            **dict.fromkeys(("default_seconds", "gain_low", "gain_high"), "CAST(NULL AS FLOAT)"),
        },
        trials: {"features": "NULL"},
    },
    3: {trials: {"joules": "CAST(NULL AS FLOAT)", "timed_on": "''"}},
    4: {studies: {"fallback": "''"}},
}
