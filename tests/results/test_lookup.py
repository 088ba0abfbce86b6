import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import autotune
from autotune.ir.errors import DatabaseError
from autotune.targets.cache import cache_folder, cached
from autotune.transformations import LoopTiling, LoopUnrolling, Normalization, Schedule
from tests import kernels
from tests.support import assert_agrees

ARGS = kernels.triple(20, 30, 40)
UNROLLED = Schedule((Normalization(), LoopUnrolling("j", 2)))


def look_up(function=kernels.multiply, args=ARGS, **options):
    return autotune.lookup(function, args, target="cpu", **options)


def pin(schedule=UNROLLED, args=ARGS, **options):
    return autotune.pin(kernels.multiply, args, schedule, target="cpu", **options)


def test_exact_then_nearest_then_similar():
    def subtract(C, A, B):
        for i in range(C.shape[0]):
            for j in range(C.shape[1]):
                for k in range(A.shape[1]):
                    C[i, j] -= 2 * A[i, k] * B[k, j]

    pin()
    pin(Schedule((Normalization(), LoopUnrolling("j", 4))), kernels.triple(90))
    assert (look_up().origin, look_up().schedule) == ("exact", UNROLLED)
    nearest = look_up(args=kernels.triple(70))
    assert (nearest.origin, nearest.schedule.steps[-1].factor) == ("nearest", 4)
    assert (look_up(subtract).origin, look_up(subtract).exact) == ("similar", False)
    assert_agrees(autotune.kernel(subtract, target="cpu"), subtract, ARGS)
    assert look_up(kernels.scale, kernels.pair()) is None


def test_another_devices_record_only_seeds_a_search(database):
    autotune.tune(kernels.scale, kernels.pair(), target="cpu", trials=1)
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute(
            "UPDATE autotune_studies SET device = 'another', best_moves = '{\"i:jam\": 2}'"
        )
    assert look_up(kernels.scale, kernels.pair()) is None
    first, second = autotune.tune(kernels.scale, kernels.pair(), target="cpu", trials=2).trials[
        "knobs"
    ]
    assert second["i:jam"] == 4 * first["i:jam"]


def test_a_pin_outlasts_tuning_until_it_is_removed():
    pin()
    assert autotune.tune(kernels.multiply, ARGS, target="cpu", trials=1).best.schedule == UNROLLED
    autotune.unpin(kernels.multiply, ARGS, target="cpu")
    assert autotune.tune(kernels.multiply, ARGS, target="cpu", trials=1).best.schedule != UNROLLED
    with pytest.raises(autotune.AutotuneError, match="unknown loop `q`"):
        pin(Schedule((LoopTiling(("q",), (4,)),)))


def test_export_and_import_merge(tmp_path):
    pin()
    file, other = tmp_path / "records.json", tmp_path / "other.db"
    document = json.loads(autotune.export_records())

    def imported(**changes):
        file.write_text(
            "\ufeff" + json.dumps(document | {"records": [document["records"][0] | changes]})
        )
        return next(word for word, count in autotune.import_records(file, other).items() if count)

    assert imported(pinned=False, seconds=2.0) == "added"
    assert imported(pinned=False, seconds=3.0) == "kept"
    assert imported(pinned=False, seconds=1.0) == "replaced"
    assert imported() == "replaced"
    assert imported(seconds=1e-12) == "kept"
    assert look_up(db=other) == look_up()
    before = other.read_bytes()
    file.write_text(
        json.dumps(document | {"records": [document["records"][0] | {"device": "new"}, {}]})
    )
    with pytest.raises(autotune.AutotuneError, match="`kernel` of record 2"):
        autotune.import_records(file, other)
    assert other.read_bytes() == before


def test_a_read_only_database_serves_lookups(database):
    pin()
    assert look_up(db=f"sqlite:///file:{database}?mode=ro&uri=true").schedule == UNROLLED


def test_a_damaged_row_is_an_error_of_the_database(database):
    pin()
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE autotune_studies SET sizes = '__import__(\"os\")'")
    with pytest.raises(DatabaseError, match="damaged record"):
        look_up()


def test_processes_compile_at_once(tmp_path):
    script = "from examples.matmul import *; C, A, B = inputs(33); matmul(C, A, B); assert np.allclose(C, A @ B)"
    environment = os.environ | {"AUTOTUNE_CACHE": str(tmp_path / "binaries")}
    callers = [subprocess.Popen([sys.executable, "-c", script], env=environment) for _ in range(4)]
    assert [caller.wait() for caller in callers] == [0] * 4


def test_the_cache_is_bounded_and_private(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_CACHE", str(tmp_path / "binaries"))
    monkeypatch.setenv("AUTOTUNE_CACHE_MB", "1")
    (cache_folder() / "notes.txt").write_text("not ours")
    files = [cached(".so", n, lambda: bytes(100_000)) for n in range(30)]
    assert sum(file.stat().st_size for file in cache_folder().iterdir()) <= 2**20
    assert {files[-1].name, "notes.txt"} <= {file.name for file in cache_folder().iterdir()}
    assert cache_folder().stat().st_mode & 0o077 == 0
    cache_folder().chmod(0o777)
    with pytest.raises(autotune.AutotuneError, match="other users can write"):
        cache_folder()
