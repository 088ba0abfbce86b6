"""`compare`, and what the report makes of several studies. The times are made up."""

import json
import re
import subprocess
import sys

import pytest

import autotune
from autotune.ir.errors import UsageError
from autotune.results.charts import plot
from autotune.results.database import Database
from autotune.results.records import StudyKey, Trial
from autotune.results.studies import Study
from autotune.search_spaces.knobs import Knob
from autotune.transformations import KnobValues, Schedule

TILE = Knob("tile", tuple(range(9)), 0)


def store(
    db, times, kernel="blur", device="card A", experiment="", noise=0.01, joules=(), **details
):
    """A study with a trial for each tile in `times`."""
    key = StudyKey(
        details.get("before", kernel), "cuda", device, "device", (64,), experiment=experiment
    )
    study = Study(Database(db), key, kernel, ["n"])
    study.begin({"sampler": experiment.partition("-")[0]}, 0)
    for number, (tile, seconds) in enumerate(times.items()):
        schedule, facts = (
            Schedule((KnobValues.of({"tile": tile}),)),
            {"offered": [TILE.to_stored()]},
        )
        facts |= {"knobs": {"tile": tile}, "joules": joules[number] if joules else None}
        study.add(
            Trial(
                number, "ok" if seconds else "wrong", schedule, seconds, digest=str(tile), **facts
            ),
            99,
        )
    best, tile = min((seconds, tile) for tile, seconds in times.items() if seconds)
    details["samples"] = [best * (1 + noise * n) for n in range(-2, 3)]
    study.set_best(Schedule((KnobValues.of({"tile": tile}),)), {}, best, times[0], details)


def test_two_databases_and_the_exit_status(tmp_path):
    old, new = tmp_path / "old.db", tmp_path / "new.db"
    for kernel, seconds, noise in (
        ("a", 1.5, 0.01),
        ("b", 1.03, 0.001),
        ("c", 1.2, 0.3),
        ("d", 0.5, 0.01),
    ):
        store(old, {0: 1.0}, kernel, noise=noise), store(new, {0: seconds}, kernel, noise=noise)
    store(old, {0: 1.0}, "gone"), store(new, {0: 1.0}, "more")
    table = autotune.compare(old, new)
    assert list(table["verdict"]) == ["slower", "same", "same", "faster", "missing", "new"]
    assert 1.4 < table["low"][0] < table["ratio"][0] == pytest.approx(1.5)
    command = [sys.executable, "-m", "autotune", "compare", old, new]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "slower  a (n 64) on card A: 1 s to 1.5 s, 1.50x the time (1.4" in done.stdout
    done = subprocess.run(
        [*command, "--threshold", "0.6", "--json"], capture_output=True, text=True
    )
    assert (done.returncode, json.loads(done.stdout)[0]["verdict"]) == (0, "same")


def test_an_edited_kernel_meets_its_former_self_of_the_same_dtype(tmp_path):
    old, new = tmp_path / "old.db", tmp_path / "new.db"
    for dtype, seconds in (("float32", 1.0), ("float64", 2.0)):
        for db in (old, new):
            store(db, {0: seconds}, before=f"def blur(x: {dtype}[n]):\n  old")
        store(new, {0: 3 * seconds}, before=f"def blur(x: {dtype}[n]):\n  edited")
    assert list(autotune.compare(old, new)["ratio"]) == pytest.approx([3, 3])


def test_experiments_seeds_and_devices(database):
    for seed in range(4):
        store(database, {0: 4.0, 1: 2.0 + seed / 50}, experiment=f"random-{seed}")
        store(database, {0: 4.0, 1: 1.0 + seed / 50}, experiment=f"guided-{seed}")
    store(database, {0: 3.0}, device="card B", experiment="guided-0")
    assert list(autotune.compare("random-*", "guided-*")["verdict"]) == ["faster", "new"]
    assert list(autotune.compare("device=card a", "card B")["ratio"].dropna()) == [pytest.approx(3)]
    for sides, message in (
        (("card", "B"), "several devices' names"),
        (("guided-1", "typo.db"), "`typo.db` is no database file.*`guided-0`"),
        (("db=typo.db", "guided-1"), "no database at"),
    ):
        with pytest.raises(UsageError, match=message):
            autotune.compare(*sides)
    page = autotune.report()
    assert "Convergence over seeds" in page and "random (4)" in page and page.count("<polygon") == 2


def test_portability_energy_and_the_share_of_the_roof(database):
    sheet = {"card": "A", "bytes": 100, "float64": 1, "float32": 2, "tensor": 4}
    work = {"operations": 1e9, "bytes": 1e9, "arithmetic": "float32", "data sheet": sheet}
    store(database, {0: 9.0, 1: 1.0, 2: 4.0, 3: 1.25}, joules=(1.0, 3.0, 3.5, 2.0), **work)
    store(database, {0: 9.0, 1: None, 2: 2.0, 3: 2.5}, device="card <B>")
    page = autotune.report()
    rows = [re.findall("<td>(.*?)</td>", row) for row in page.split("<tr>")]
    assert ["best of card A", "100%", "fails", ""] in rows
    assert ["best of card &lt;B&gt;", "25%", "100%", "40%"] in rows
    assert ["best overall", "80%", "80%", "80%"] in rows
    assert "50% of float32" in page
    assert [row[0] for row in rows if row and row[-1].endswith("mJ")] == ["1", "3", "0"]


def test_no_two_series_look_alike():
    chart = plot({}, {f"kernel {n}": [(1 + n, 1)] for n in range(60)}, "x", "y")
    assert len(set(re.findall(r'fill="([^"]+)" opacity', chart))) == 60
    assert "and 44 more" in chart
