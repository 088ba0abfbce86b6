"""Kernels across processes: pickles, caches, thread counts, and what a call says of its choice."""

import json
import os
import pickle
import sqlite3
import warnings
from contextlib import closing

import cloudpickle
import numpy as np
import pytest

import autotune
from autotune.ir.errors import DatabaseError, UsageError
from autotune.transformations import LoopUnrolling, Normalization, Schedule
from examples.matmul import matmul
from tests import kernels
from tests.support import assert_agrees, assert_same, output_of, python, random

UNROLLED = Schedule((Normalization(), LoopUnrolling("j", 2)))
SHAPES = """
import os, random, numpy as np, autotune

@autotune.kernel(target="cpu")
def blur(x):
    return x[1:] + x[:-1]

shapes = [(n, m) for n in range(20, 250, 9) for m in range(20, 250, 13)]
random.Random(os.environ["ORDER"]).shuffle(shapes)
for shape in shapes[: int(os.environ["COUNT"])]:
    x = np.random.rand(*shape)
    assert (blur(x) == x[1:] + x[:-1]).all()
"""


def test_every_kind_of_callable_pickles(tmp_path):
    (tmp_path / "f.c").write_text(
        "void f(int n, double *x) { for (int i = 0; i < n; i++) x[i] += K; }"
    )
    in_c = autotune.load_c(tmp_path / "f.c", defines={"K": 2}, target="cpu")
    args = kernels.triple(9)
    callables = [autotune.kernel(kernels.multiply, "cpu", strict_fp=True)]
    callables += [
        autotune.build(k, args, target="cpu", schedule=UNROLLED) for k in (kernels.multiply, matmul)
    ]
    for original in callables:
        original(*kernels.triple(9))
        assert_agrees(pickle.loads(pickle.dumps(original)), kernels.multiply, args)
    assert pickle.loads(pickle.dumps(callables[0])).definition.strict_fp
    assert pickle.loads(pickle.dumps(callables[1])).schedule == UNROLLED
    x = np.zeros(3)
    sent = [pickle.dumps(k) for k in (in_c, autotune.build(in_c, (3, x)))]
    (tmp_path / "f.c").unlink()
    for data in sent:
        pickle.loads(data)(3, x)
    assert x.tolist() == [4, 4, 4]


def test_a_scripts_kernel_reaches_workers_that_never_saw_the_script(tmp_path):
    sender = """
    import multiprocessing, pathlib, numpy as np, autotune
    import cloudpickle

    def twice(v):
        return 2 * v

    @autotune.kernel(target="cpu")
    def f(x):
        return twice(x) + 1

    if __name__ == "__main__":
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.apply(f, (np.ones(2),)).tolist() == [3, 3]
        pathlib.Path("sent").write_bytes(cloudpickle.dumps([f, autotune.build(f, (np.ones(2),))]))
    """
    output_of(tmp_path, sender)
    (tmp_path / "script.py").unlink()
    for received in cloudpickle.loads((tmp_path / "sent").read_bytes()):
        assert_same(received(np.arange(3.0)), np.array([1.0, 3, 5]))


def test_many_shapes_settle_on_few_binaries_in_any_order_and_damage_is_mended(tmp_path):
    cache = tmp_path / "cache"
    output_of(tmp_path, SHAPES, AUTOTUNE_CACHE=cache, ORDER=1, COUNT=500)
    files = set(cache.iterdir())
    assert sum(file.suffix == ".so" for file in files) <= 5
    output_of(tmp_path, SHAPES, AUTOTUNE_CACHE=cache, ORDER=2, COUNT=500)
    assert set(cache.iterdir()) == files
    for file in files:
        os.truncate(file, file.stat().st_size // 2)
    output_of(tmp_path, SHAPES, AUTOTUNE_CACHE=cache, ORDER=1, COUNT=6)


def test_a_call_explains_its_choice(database):
    kernel, args = autotune.kernel(kernels.multiply, target="cpu"), kernels.triple(20)
    with pytest.warns(UserWarning, match="no database at") as caught:
        assert f"the default, since there is no database at {database}" in kernel.explain(*args)
        kernel(*kernels.triple(21))
        autotune.kernel(kernels.scale, target="cpu")(*kernels.pair())
    assert len(caught) == 1
    autotune.pin(kernel, args, UNROLLED)
    assert_same(args, kernels.triple(20))
    for part in ("the exact record, pinned", "made for these sizes", str(UNROLLED)):
        assert part in kernel.explain(*args)
    for size in range(30, 35):
        assert_agrees(kernel, kernels.multiply, kernels.triple(size))
    for part in ("the nearest record", "C 20x19", "at run time", str(UNROLLED)):
        assert part in kernel.explain(*kernels.triple(50))
    assert "nothing is stored" in autotune.kernel(kernels.scale, "cpu").explain(*kernels.pair())


def test_a_new_size_sees_what_another_process_has_stored(tmp_path):
    kernel = autotune.kernel(kernels.multiply, target="cpu")
    autotune.pin(kernels.scale, kernels.pair(), Schedule(), target="cpu")
    assert "the default" in kernel.explain(*kernels.triple(8))
    autotune.pin(kernel, kernels.triple(9), UNROLLED, db=tmp_path / "other.db")
    (tmp_path / "records.json").write_text(autotune.export_records(tmp_path / "other.db"))
    assert "the default" in kernel.explain(*kernels.triple(8))
    autotune.import_records(tmp_path / "records.json")
    assert "the exact record" in kernel.explain(*kernels.triple(9))


def test_the_nearest_thread_count_serves(database):
    args = kernels.triple(20)
    model = autotune.pin(kernels.multiply, args, UNROLLED, target="cpu").device.rpartition(",")[0]
    document = json.loads(autotune.export_records())
    devices = f"{model}, 64 threads", f"{model}, 3 threads", "another, 2 threads"
    document["records"] = [document["records"][0] | {"device": device} for device in devices]
    (file := database.with_suffix(".json")).write_text(json.dumps(document))
    autotune.import_records(file, other := database.with_name("other.db"))
    record = autotune.lookup(kernels.multiply, args, target="cpu", db=other)
    assert (record.origin, record.device, record.schedule) == ("nearest", devices[1], UNROLLED)
    assert devices[1] in autotune.kernel(kernels.multiply, "cpu", other).explain(*args)


def test_a_missing_transformation_is_named(database):
    args = kernels.triple(20)
    autotune.pin(kernels.multiply, args, UNROLLED, target="cpu")
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute(
            "UPDATE autotune_studies SET best_schedule = replace(best_schedule, 'LoopUnrolling', 'Mine')"
        )
    for read in (lambda: autotune.lookup(kernels.multiply, args, target="cpu"), autotune.report):
        with pytest.raises(DatabaseError, match=r"`Mine`.*import the module") as caught:
            read()
        assert "damaged" not in str(caught.value)
    with pytest.warns(UserWarning, match="`Mine`"):
        assert_agrees(autotune.kernel(kernels.multiply, "cpu"), kernels.multiply, args)


def test_what_is_not_a_database_is_a_wrong_input(tmp_path):
    (text := tmp_path / "notes.txt").write_text("words " * 100)
    with closing(sqlite3.connect(foreign := tmp_path / "foreign.db")) as connection:
        connection.execute("CREATE TABLE theirs (n)")
    for db in (text, foreign, tmp_path):
        with pytest.raises(UsageError):
            autotune.export_records(db)
        with warnings.catch_warnings(action="ignore"):
            assert_agrees(
                autotune.kernel(kernels.scale, "cpu", db),
                kernels.scale,
                (random(2, 2), random(2, 2)),
            )
    script = "import sys; from autotune.cli import main; sys.argv[1:] = 'report', '--db', 'notes.txt'; main()"
    assert python(tmp_path, script).returncode == 2
