"""T4 files as trial tables, and replays that learn from other tables."""

import gzip
import itertools
import json
import math

import pytest

import autotune

SIZES = (1, 2, 4, 8, 16, 32, 64, 128)


def result(configuration, value=2.0, invalidity="correct", **more):
    return {
        "configuration": configuration,
        "times": {"compilation": 900.0, "runtimes": [1.0, 3.0]},
        "invalidity": invalidity,
        "correctness": int(invalidity == "correct"),
        "measurements": [{"name": "time", "value": value, "unit": ""}],
        **more,
    }


def written(path, results, **more):
    document = {"metadata": {"timeunit": "miliseconds"}, "results": results, **more}
    data = json.dumps(document).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


@pytest.mark.parametrize("name", ["A1_T4.json", "A1_T4.json.gz"])
def test_a_file_becomes_a_trial_table(tmp_path, name):
    failures = ("compile", "runtime", "timeout", "correctness", "constraints")
    results = [result({"block": 64, "way": "b", "fixed": 1}, 2.5)]
    results += [
        result({"block": n, "way": "a", "fixed": 1}, "Failed", why)
        for n, why in enumerate(failures)
    ]
    table = autotune.read_t4(written(tmp_path / name, results))
    assert list(table) == list(autotune.trials())
    assert " ".join(table["status"]) == "ok build_failed crashed timed_out wrong illegal"
    assert table["seconds"][1:].isna().all()
    first = table.iloc[0]
    assert (first["seconds"], first["compile_seconds"]) == pytest.approx((0.0025, 0.9))
    assert (first["device"], first["samples"], table["reason"][1]) == (
        "A1",
        [0.001, 0.003],
        "Failed",
    )
    assert first["knobs"] == {"block": 64, "way": "b", "fixed": 1}
    assert first["offered"] == [["block", [0, 1, 2, 3, 4, 64], 64], ["way", ["a", "b"], "b"]]


@pytest.mark.parametrize(
    ("measurements", "metadata", "unit", "seconds"),
    [
        (
            [{"name": "GB/s", "value": 9}, {"name": "time", "value": 5, "unit": "us"}],
            {},
            None,
            5e-6,
        ),
        ([{"name": "time", "value": 5}], {"timeunit": "seconds"}, None, 5),
        ([{"name": "time", "value": 5}], {}, "ns", 5e-9),
        ([{"name": "GB/s", "value": 9}], {"timeunit": "milliseconds"}, None, 2e-3),
    ],
)
def test_where_a_time_and_its_unit_are_found(tmp_path, measurements, metadata, unit, seconds):
    path = written(tmp_path / "t.json", [result({}, measurements=measurements)], metadata=metadata)
    assert autotune.read_t4(path, unit=unit)["seconds"][0] == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("results", "more", "message"),
    [
        ([], {}, "no results"),
        (None, {}, "`results` must be"),
        ([result({}), 3], {}, "result 2: it must be"),
        ([result([1])], {}, "`configuration` must be"),
        ([result({}, invalidity="corect")], {}, "did you mean `correct`"),
        ([result({}, "fast")], {}, "positive number, not 'fast'"),
        ([result({}, math.nan)], {}, "positive number, not nan"),
        ([result({}, 0)], {}, "its time is 0"),
        ([result({}, measurements=[], times={})], {}, "no measurement named `time`"),
        ([result({})], {"metadata": {}}, "no unit"),
        ([result({})], {"metadata": {"timeunit": "ticks"}}, "unknown unit of time `ticks`"),
        ([result({})], {"schema_version": "2.0.0"}, "schema version 2.0.0"),
    ],
)
def test_a_wrong_document(tmp_path, results, more, message):
    with pytest.raises(autotune.AutotuneError, match=f"t.json.*{message}"):
        autotune.read_t4(written(tmp_path / "t.json", results, **more))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("t.json", None, "No such file"),
        ("t.json", b"{", "line 1"),
        ("t.json", b'{"cache": {}}', "Kernel Tuner cache"),
        ("t.json.gz", b"{}", "Not a gzipped file"),
        ("t.json.gz", gzip.compress(b"{}")[:-9], "ended before"),
    ],
    ids=["missing", "cut", "cache", "plain", "cut archive"],
)
def test_a_wrong_file(tmp_path, name, data, message):
    if data:
        (tmp_path / name).write_bytes(data)
    with pytest.raises(autotune.AutotuneError, match=message):
        autotune.read_t4(tmp_path / name)


def card(folder, best, name="card"):
    """A space with a constraint, in which each step away from the `best` sizes costs 20%."""
    results = []
    for sizes in itertools.product(SIZES, repeat=3):
        steps = sum(abs(math.log2(size / aim)) for size, aim in zip(sizes, best, strict=True))
        if sizes[0] * sizes[1] <= 1024:
            results.append(result(dict(zip("xyz", sizes, strict=True)), 1 + steps / 5))
    return autotune.read_t4(written(folder / f"{name}_T4.json", results))


def trials_needed(table, prior, length):
    steps = autotune.replay(table, seeds=range(2), length=length, prior=prior)
    return (steps["best_seconds"] > table["seconds"].min()).groupby(steps["seed"]).sum().max() + 1


def test_a_prior_shortens_a_search(tmp_path):
    table, prior = card(tmp_path, (32, 4, 16)), card(tmp_path, (32, 4, 16), "other")
    prior = prior.assign(seconds=7 * prior["seconds"]).iloc[::-1]
    assert trials_needed(table, [prior], 4) <= 4 < trials_needed(table, [], 4)


def test_a_search_recovers_from_priors_that_mislead(tmp_path):
    table = card(tmp_path, (32, 4, 16))
    upside_down = table.assign(seconds=1 / table["seconds"])
    assert trials_needed(table, [upside_down, card(tmp_path, (1, 128, 1), "other")], 40) <= 40


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda table: {"prior": table}, "must be a list"),
        (lambda table: {"prior": ["a.json"]}, "must be a table"),
        (lambda table: {"prior": [table.drop(columns="offered")]}, "lacks the column `offered`"),
        (lambda table: {"prior": [table.assign(seconds=0.0)]}, "not positive"),
        (lambda table: {"length": -1}, "`length`"),
    ],
)
def test_a_wrong_replay(tmp_path, wrong, message):
    table = autotune.read_t4(written(tmp_path / "t.json", [result({"x": 1}), result({"x": 2})]))
    with pytest.raises(autotune.AutotuneError, match=message):
        autotune.replay(table, **wrong(table))


def test_the_benchmark_of_transfer(tmp_path, capsys):
    from benchmarks import transfer

    for name in "ab":
        written(tmp_path / f"{name}_T4.json", [result({"x": x}, 9 - x) for x in range(6)])
    transfer.main([str(tmp_path), "--seeds", "1"])
    assert f"| Mean | |{' 1.000 |' * 5}" in capsys.readouterr().out
