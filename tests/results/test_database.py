import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import autotune
from autotune.ir.errors import DatabaseError
from autotune.results.database import Database
from autotune.results.records import StudyKey, Trial
from autotune.results.studies import Study
from tests import kernels
from tests.support import agrees

KEY = StudyKey("abc", "cpu", "a processor", "host", (3,))


def add_trial(db, name="kernel"):
    study = Study(Database(db), KEY, name, ["n"])
    study.begin({}, 0)
    return study.add(
        Trial(0, "wrong", autotune.Schedule(), reason=name, digest=uuid.uuid4().hex), 99
    )


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def test_reading_creates_nothing(database):
    assert autotune.lookup(kernels.scale, kernels.pair()) is None
    assert {"kernel", "number", "status", "seconds", "schedule", "reason"} <= set(
        autotune.trials().columns
    )
    assert not database.exists()


def test_odd_paths_urls_and_text(tmp_path):
    text = "'); DROP TABLE autotune_trials; -- é"
    path = tmp_path / "new földer?" / "100% #1.db"
    add_trial(path, text)
    assert autotune.trials(str(path))[["kernel", "reason"]].values.tolist() == [[text, text]]
    add_trial(f"sqlite:///{tmp_path}/by_url.db")
    assert len(autotune.trials(tmp_path / "by_url.db")) == 1


def test_writers_at_once_lose_nothing(database):
    with ThreadPoolExecutor(4) as writers:
        numbers = [trial.number for trial in writers.map(add_trial, [database] * 12)]
    assert sorted(numbers) == list(autotune.trials()["number"]) == list(range(12))


def newer(path):
    add_trial(path)
    run_sql(path, "UPDATE autotune_schema SET version = 99")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (newer, "schema version 99.*upgrade"),
        (lambda path: run_sql(path, "CREATE TABLE recipes (name)"), "another program"),
        (lambda path: path.write_text("my notes\n" * 100), "not a database"),
    ],
)
def test_a_file_that_is_not_ours_is_refused_untouched(database, spoil, message):
    spoil(database)
    before = database.read_bytes()
    for use in (
        autotune.trials,
        lambda: autotune.tune(kernels.scale, kernels.pair(), target="cpu"),
    ):
        with pytest.raises(DatabaseError, match=message):
            use()
    with pytest.warns(UserWarning, match=f"default schedule.*{message}"):
        agrees(kernels.scale, *kernels.pair())
    assert database.read_bytes() == before


def test_a_password_is_not_printed():
    with pytest.raises(DatabaseError) as caught:
        autotune.trials("nosuchdriver://me:secret@127.0.0.1/results")
    assert "me:***@" in str(caught.value)
    assert "secret" not in str(caught.value)
