import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import autotune
from autotune.ir.errors import DatabaseError
from autotune.results import migrations, schema
from autotune.results.database import Database
from autotune.results.lookup import records
from autotune.results.records import StudyKey, Trial
from autotune.results.studies import Study
from tests import kernels

RELEASED = Path(__file__).parents[1] / "fixtures" / "v1.db"
JOBS = '[[job]]\nBLUR\ntarget = "cpu"\ntrials = 8\nsizes = [{ N = 20 }, { N = 30 }]\n'


def assert_whole(db, studies, each):
    trials = autotune.trials(db)
    assert list(trials["number"]) == list(range(each)) * studies
    assert (
        not trials.assign(sizes=trials["sizes"].map(str))
        .duplicated(["sizes", "device", "schedule"])
        .any()
    )


def test_two_drivers_and_a_reader_share_postgres(postgres, job_file, tmp_path):
    command = [sys.executable, "-m", "autotune", "batch", job_file(JOBS), "--db", postgres.url]
    drivers = [
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        for _ in range(2)
    ]
    while any(driver.poll() is None for driver in drivers):
        assert len(autotune.trials(postgres.url)) <= 16
    for driver in drivers:
        output = driver.communicate()[0]
        assert driver.returncode == 0, output
        assert "s3cret" not in output
    assert_whole(postgres.url, 2, 8)
    (tmp_path / "records.json").write_text(autotune.export_records(postgres.url))
    assert autotune.import_records(tmp_path / "records.json")["added"] == 2
    assert "blur" in autotune.report(postgres.url)
    with pytest.raises(
        DatabaseError, match=r"tuner:\*\*\*@.*password authentication failed"
    ) as caught:
        autotune.trials(postgres.url.replace("s3cret", "wr0ng"))
    assert "wr0ng" not in str(caught.value)
    # PostgreSQL takes no NUL in a text, and no database takes half a character.
    study = Study(Database(postgres.url), StudyKey("f", "cuda", "card", "device", ()), "k", [])
    study.begin({}, 0)
    failed = study.add(Trial(0, "build_failed", autotune.Schedule(), reason="log\0\udcff"), 9)
    assert study.trials()[0].reason == r"log\x00\udcff"
    study.revise([replace(failed, reason="\0")])
    assert study.trials()[0].reason == r"\x00"


def test_a_lost_server_stops_the_batch_and_it_resumes(postgres, job_file):
    def pull_the_plug(state, stopped=[]):  # noqa: B006
        if state.jobs[0].progress.trials and not stopped:
            stopped.append(postgres.stop())

    with pytest.raises(DatabaseError, match=r"(?s)cannot use the database.*run again to resume"):
        autotune.batch(job_file(JOBS), db=postgres.url, progress=pull_the_plug)
    postgres.start()
    assert 0 < len(autotune.trials(postgres.url)) < 16
    autotune.batch(job_file(JOBS), db=postgres.url)
    assert_whole(postgres.url, 2, 8)


def test_a_full_disk_stops_the_batch_and_leaves_the_database_intact(job_file, database):
    Database(database).create()
    engine, pages = Database(database).engine, database.stat().st_size // 4096 + 3

    def limit(connection, _):
        connection.execute(f"PRAGMA max_page_count = {pages}")

    sql.event.listen(engine, "connect", limit)
    with pytest.raises(DatabaseError, match=r"disk is full.*run again to resume"):
        autotune.batch(job_file(JOBS))
    sql.event.remove(engine, "connect", limit)
    with engine.connect() as connection:
        assert connection.scalar(sql.text("PRAGMA integrity_check")) == "ok"
    autotune.batch(job_file(JOBS))
    assert_whole(database, 2, 8)


def test_the_migrations_build_the_schema(database):
    assert len(migrations.STEPS) == schema.SCHEMA_VERSION
    Database(database).create()
    with Database(database).engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def copy_released_database(url):
    """Give a server the tables and rows of the first release."""
    released = sql.MetaData()
    with (
        sql.create_engine(f"sqlite:///file:{RELEASED}?mode=ro&uri=true").connect() as source,
        Database(url).engine.begin() as connection,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(migrations, "STEPS", migrations.STEPS[:1])
        migrations.upgrade(connection, 0)
        released.reflect(source)
        for name in ("autotune_studies", "autotune_runs", "autotune_trials"):
            table = released.tables[name]
            connection.execute(table.insert(), source.execute(table.select()).mappings().all())
        for name in ("autotune_studies", "autotune_runs"):
            connection.execute(sql.select(sql.func.setval(f"{name}_id_seq", 100)))


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_released_database_is_read_as_it_is_and_upgraded_by_a_write(kind, database, request):
    def state():
        return (
            Database(db).read(sql.select(sql.func.max(schema.version.c.version).label("n")))[0][
                "n"
            ],
            autotune.export_records(db),
            autotune.trials(db).to_json(),
        )

    db = database if kind == "sqlite" else request.getfixturevalue("postgres").url
    shutil.copy(RELEASED, db) if kind == "sqlite" else copy_released_database(db)
    version, *content = state()
    assert (version, content[0]) == (1, RELEASED.with_name("v1-records.json").read_text())
    Database(db).create()
    assert state() == (schema.SCHEMA_VERSION, *content)
    with Database(db).engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []

    old = autotune.trials(db).iloc[0]
    key = StudyKey(old.fingerprint, "cpu", old.device, "host", tuple(old.sizes.values()))
    assert [t.features for t in Study(Database(db), key, "k", []).trials()] == [{}] * 4
    apart = Study(Database(db), replace(key, experiment="apart"), "k", list(old.sizes))
    apart.begin({}, 0)
    apart.add(Trial(0, "ok", autotune.Schedule(), features={"stride": 8.0}), 9)
    assert [trial.features for trial in apart.trials()] == [{"stride": 8.0}]
    assert list(autotune.trials(db)["experiment"]) == [""] * 4 + ["apart"]


def test_a_released_database_serves_lookups_though_it_is_read_only():
    db = f"sqlite:///file:{RELEASED}?mode=ro&uri=true"
    old = autotune.trials(db).iloc[0]
    key = StudyKey(old.fingerprint, "cpu", old.device, "host", tuple(old.sizes.values()))
    (record,) = records(Database(db), key, list(old.sizes))
    assert record.exact
    assert (record.gain, record.gain_interval, record.experiment) == (None, None, "")


def test_an_older_database_is_upgraded_whole_or_not_at_all(database, monkeypatch):
    def next_version(operations):
        operations.add_column("autotune_runs", sql.Column("note", sql.Text))

    def failing(operations):
        next_version(operations)
        operations.drop_table("missing")

    autotune.tune(kernels.scale, kernels.pair(), target="cpu", trials=2)
    before, steps = database.read_bytes(), migrations.STEPS
    monkeypatch.setattr(schema, "SCHEMA_VERSION", len(steps) + 1)
    monkeypatch.setattr(migrations, "STEPS", [*steps, failing])
    with pytest.raises(DatabaseError, match="missing"):
        autotune.trials()
    assert database.read_bytes() == before
    monkeypatch.setattr(migrations, "STEPS", [*steps, next_version])
    assert len(autotune.trials()) == 2
    assert b"note" in database.read_bytes()
