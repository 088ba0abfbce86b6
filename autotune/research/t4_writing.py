"""Trials as a results file in the T4 format of the AutoTuningAssociation."""

from __future__ import annotations

import gzip
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from autotune.ir.errors import UsageError
from autotune.measure.workload import Status
from autotune.research.t4 import STATUSES
from autotune.results.records import knobs_of, sizes_text
from autotune.results.tables import STUDY_COLUMNS
from autotune.transformations import Schedule

_INVALIDITY = {status.value: name for name, status in STATUSES.items()}
_MILLISECONDS = 1000


def write_t4(trials: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write one study's trials, such as `result.trials`, to a `.json` or `.json.gz` file."""
    file = Path(path).expanduser()
    data = t4_text(trials).encode()
    try:
        file.write_bytes(gzip.compress(data) if file.suffix.lower() == ".gz" else data)
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from None


def t4_text(trials: pd.DataFrame) -> str:
    if not isinstance(trials, pd.DataFrame) or not {*STUDY_COLUMNS, "knobs"} <= set(trials):
        raise UsageError("`trials` must be a table of trials, as `result.trials` is")
    studies = trials[list(STUDY_COLUMNS)].assign(sizes=trials["sizes"].map(sizes_text))
    if len(found := studies.drop_duplicates()) != 1:
        listed = "; ".join(
            f"{s.kernel} ({s.sizes}) on {s.device}" for s in found.head().itertuples()
        )
        raise UsageError(
            f"a T4 file holds one study, and these trials are of {len(found)}: {listed}"
        )
    document = {
        "schema_version": "1.0.0",
        "metadata": {"timeunit": "milliseconds", **found.iloc[0].to_dict()},
        "results": list(map(_result, trials.to_dict("records"))),
    }
    return json.dumps(document, indent=1) + "\n"


def _result(row: Mapping[Any, Any]) -> dict[str, Any]:
    is_timed = row["seconds"] > 0
    # A trial that was cut short ran right. One that was pruned unrun was ruled out.
    invalidity = (
        "correct" if is_timed else _INVALIDITY.get(row["status"], _INVALIDITY[Status.ILLEGAL])
    )
    time = _MILLISECONDS * row["seconds"] if is_timed else row["reason"] or invalidity
    measurements = [{"name": "time", "value": time, "unit": "ms"}]
    if row.get("joules", 0) > 0:
        measurements.append({"name": "energy", "value": row["joules"], "unit": "J"})
    return {
        "configuration": knobs_of(Schedule.from_json(row["schedule"])) or row["knobs"],
        "times": {
            "compilation_time": _MILLISECONDS * row["compile_seconds"],
            "runtimes": [_MILLISECONDS * sample for sample in row["samples"]],
        },
        "invalidity": invalidity,
        "correctness": int(is_timed),
        "measurements": measurements,
        "objectives": [each["name"] for each in measurements],
    }
