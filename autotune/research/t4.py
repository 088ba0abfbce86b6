"""Other tuners' results, in the T4 format of the AutoTuningAssociation."""

from __future__ import annotations

import gzip
import hashlib
import json
import math
import os
import statistics
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from autotune.ir.errors import UsageError, unknown
from autotune.measure.workload import Status
from autotune.results.tables import TRIAL_COLUMNS
from autotune.search_spaces.knobs import Option
from autotune.transformations import Schedule
from autotune.transformations.base import expect

STATUSES = {
    "correct": Status.OK,
    "constraints": Status.ILLEGAL,
    "compile": Status.BUILD_FAILED,
    "runtime": Status.CRASHED,
    "timeout": Status.TIMED_OUT,
    "correctness": Status.WRONG,
}
_SECONDS = {
    **dict.fromkeys(("s", "seconds"), 1.0),
    # Kernel Tuner writes the last spelling.
    **dict.fromkeys(("ms", "milliseconds", "miliseconds"), 1e-3),
    **dict.fromkeys(("us", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanoseconds"), 1e-9),
}


def read_t4(path: str | os.PathLike[str], *, unit: str | None = None) -> pd.DataFrame:
    """A T4 results file (`.json` or `.json.gz`) as a trial table, with `seconds` in seconds.

    A failed configuration has its `status` and no time. The first one is taken as the default.
    `unit`, such as `"ms"`, is for a file that does not say what its times are in.
    """
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"`path` must be the path of a T4 file, not {path!r:.40}")
    file = Path(path).expanduser()
    try:
        data = file.read_bytes()
        document = json.loads(gzip.decompress(data) if file.suffix.lower() == ".gz" else data)
        rows = _rows(expect(document, dict, "the file"), unit)
    except (ValueError, RecursionError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UsageError(f"cannot read {file} as T4 results: {error}") from None
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    knobs = _knobs([row["knobs"] for row in rows])
    # A file does not say what was tuned, or on what. Its place and its knobs are the best guess.
    study = {
        "kernel": file.absolute().parent.name,
        "device": file.name.partition(".json")[0].removesuffix("_T4"),
        "fingerprint": hashlib.sha256(repr(sorted(knobs)).encode()).hexdigest()[:32],
        "schedule": Schedule().to_json(),
        **dict.fromkeys(("target", "objective", "experiment", "timed_on"), ""),
    }
    for row in rows:
        row["offered"] = [knob for name, knob in knobs.items() if name in row["knobs"]]
        row |= study | {"sizes": {}, "resources": {}, "provenance": {}, "features": {}}
    return pd.DataFrame(rows, columns=[column.name for column in TRIAL_COLUMNS]).astype(
        {"seconds": "float64", "joules": "float64"}
    )


def _rows(document: Mapping[str, Any], unit: str | None) -> list[dict[str, Any]]:
    if "results" not in document and "cache" in document:
        raise UsageError("it is a Kernel Tuner cache: convert it to T4 first")
    version = str(document.get("schema_version", "1"))
    if version.partition(".")[0] != "1":
        raise UsageError(f"it has schema version {version}, and this release reads version 1")
    results = expect(document.get("results"), list, "`results`")
    if not results:
        raise UsageError("it has no results")
    unit = expect(document.get("metadata", {}), dict, "`metadata`").get("timeunit") or unit
    rows = []
    for number, result in enumerate(results):
        try:
            rows.append({"number": number, **_row(expect(result, dict, "it"), unit)})
        except UsageError as error:
            raise UsageError(f"result {number + 1}: {error}") from None
    return rows


def _row(result: Mapping[str, Any], unit: str | None) -> dict[str, Any]:
    configuration = expect(result.get("configuration"), dict, "`configuration`")
    invalidity = expect(result.get("invalidity"), str, "`invalidity`")
    if invalidity not in STATUSES:
        raise UsageError(unknown("`invalidity`", invalidity, STATUSES))
    times = expect(result.get("times", {}), dict, "`times`")
    listed = expect(result.get("measurements", []), list, "`measurements`")
    named = (each for each in listed if expect(each, dict, "a measurement").get("name") == "time")
    measured: Mapping[str, Any] = next(named, {})
    value, status = measured.get("value"), STATUSES[invalidity]
    if status is Status.OK and result.get("correctness", 1) == 0:
        status = Status.WRONG
    # Without a unit for the whole file, all times are in that of the measurement.
    unit = unit or measured.get("unit")
    row: dict[str, Any] = {
        "status": status.value,
        "knobs": {name: _option(setting) for name, setting in configuration.items()},
        "samples": [],
        "reason": "" if status is Status.OK else value if isinstance(value, str) else invalidity,
        "compile_seconds": 0.0,
    }
    compilation = times.get("compilation", times.get("compilation_time"))
    if unit and compilation:
        row["compile_seconds"] = _seconds(compilation, unit)
    if status is not Status.OK:
        return row
    runtimes = expect(times.get("runtimes", []), list, "`runtimes`")
    if not measured and not runtimes:
        raise UsageError("it is correct, but has no measurement named `time` and no `runtimes`")
    samples = [_seconds(each, unit) for each in runtimes]
    seconds = (
        _seconds(value, measured.get("unit") or unit) if measured else statistics.fmean(samples)
    )
    if not seconds:
        raise UsageError("it is correct, but its time is 0")
    energies = (each for each in listed if (each.get("name"), each.get("unit")) == ("energy", "J"))
    joules = next(
        (each["value"] for each in energies if type(each.get("value")) in (int, float)), None
    )
    return row | {"samples": samples, "seconds": seconds, "joules": joules}


def _seconds(value: Any, unit: object) -> float:
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise UsageError(f"a time must be a positive number, not {value!r:.40}")
    if not unit:
        raise UsageError('its times have no unit: give one, as in `unit="ms"`')
    if (scale := _SECONDS.get(str(unit).lower())) is None:
        raise UsageError(unknown("unit of time", unit, _SECONDS))
    return float(value * scale)


def _option(setting: object) -> Option:
    """A knob's value is a whole number, a truth value or text."""
    if isinstance(setting, float) and setting.is_integer():
        return int(setting)
    return setting if isinstance(setting, int | str) else json.dumps(setting)


def _knobs(configurations: Sequence[Mapping[str, Option]]) -> dict[str, list[Any]]:
    """Those that vary, each with its options and its default."""
    met: dict[str, dict[Option, None]] = defaultdict(dict)
    for configuration in configurations:
        for name, setting in configuration.items():
            met[name][setting] = None
    return {
        name: [name, sorted(options, key=lambda o: (isinstance(o, str), o)), next(iter(options))]
        for name, options in met.items()
        if len(options) > 1
    }
