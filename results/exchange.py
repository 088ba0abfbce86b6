"""Best schedules as JSON, to move them between databases."""

from __future__ import annotations

import json
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from autotune.ir.errors import UsageError, unknown
from autotune.results.database import Database
from autotune.results.location import Location
from autotune.results.records import FALLBACKS, StudyKey, require_experiment
from autotune.results.schema import studies
from autotune.results.studies import gain_columns, study_id
from autotune.transformations import Schedule
from autotune.transformations.base import expect

FORMAT_VERSION = 3
_TEXTS = {
    "kernel": 1000,
    "fingerprint": 64,
    "structure": 64,
    "target": 16,
    "device": 255,
    "objective": 16,
}
_TIMES = {"seconds": "best_seconds", "baseline_seconds": "baseline_seconds"}
_KEYS = (*_TEXTS, *_TIMES, "sizes", "pinned", "schedule")
_GAIN_KEYS = tuple(gain_columns(None))
# The version that added each of these. A record has only those that apply to it.
_LATER_KEYS = dict.fromkeys(("experiment", "baseline_is_estimate", *_GAIN_KEYS), 2) | {
    "fallback": 3
}


def export_records(db: Location = None) -> str:
    """Every best schedule, as JSON text."""
    database = Database(db)
    database.require_existing()
    query = sql.select(studies).where(studies.c.best_schedule.is_not(None)).order_by(studies.c.id)
    with database.parsing():
        found = [
            {
                **{name: row[name] for name in (*_TEXTS, "pinned")},
                **{name: row[column] for name, column in _TIMES.items()},
                "sizes": list(zip(row["size_names"], json.loads(row["sizes"]), strict=True)),
                "schedule": json.loads(row["best_schedule"]),
                **{name: row[name] for name in _LATER_KEYS if row[name]},
            }
            for row in database.read(query)
        ]
    # Earlier releases can read a file that needs nothing new.
    version = max((_LATER_KEYS.get(name, 1) for record in found for name in record), default=1)
    return json.dumps({"version": version, "records": found}, indent=1) + "\n"


def import_records(path: str | os.PathLike[str], db: Location = None) -> dict[str, int]:
    """Import a file atomically. On conflict a pinned record wins, and otherwise the faster one."""
    entries = _read(Path(path))
    outcomes = Counter(added=0, replaced=0, kept=0)
    with Database(db).changing() as connection:
        for entry in entries:
            names, sizes = ([pair[n] for pair in entry["sizes"]] for n in range(2))
            identity = [entry[name] for name in ("fingerprint", "target", "device", "objective")]
            key = StudyKey(*identity, tuple(sizes), entry["structure"])  # type: ignore[call-arg]
            key = replace(key, experiment=entry["experiment"])
            this = studies.c.id == study_id(connection, key, entry["kernel"], names)
            seconds, pinned = connection.execute(
                sql.select(studies.c.best_seconds, studies.c.pinned).where(this)
            ).one()
            if seconds is not None and (
                pinned or (seconds <= entry["seconds"] and not entry["pinned"])
            ):
                outcomes["kept"] += 1
                continue
            outcomes["added" if seconds is None else "replaced"] += 1
            values = {column: entry[name] for name, column in _TIMES.items()}
            values |= {
                "best_schedule": entry["schedule"],
                "pinned": entry["pinned"],
                "best_moves": None,
                "details": None,
                **{name: entry.get(name) for name in _LATER_KEYS},
            }
            connection.execute(studies.update().where(this).values(values))
    return dict(outcomes)


def _read(path: Path) -> list[dict[str, Any]]:
    try:
        document = expect(json.loads(path.read_bytes()), dict, "the file")
        version = expect(document.get("version"), int, "`version`")
        if not 1 <= version <= FORMAT_VERSION:
            raise UsageError(
                f"it has format version {version}, and this release reads up to {FORMAT_VERSION}: upgrade autotune"
            )
        listed = expect(document.get("records"), list, "`records`")
        return [_checked(entry, f"record {n}") for n, entry in enumerate(listed, start=1)]
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is no file of exported records: {error}") from None


def _checked(given: object, place: str) -> dict[str, Any]:
    entry = expect(given, dict, place)
    for key in sorted(entry.keys() - {*_KEYS, *_LATER_KEYS}):
        raise UsageError(unknown(f"key of {place}", key, (*_KEYS, *_LATER_KEYS)))
    entry = dict[str, Any](experiment="", baseline_is_estimate=False, fallback="") | entry
    if entry["fallback"] not in ("", *FALLBACKS):
        raise UsageError(unknown(f"`fallback` of {place}", entry["fallback"], FALLBACKS))
    require_experiment(entry["experiment"], f"`experiment` of {place}")
    expect(entry["baseline_is_estimate"], bool, f"`baseline_is_estimate` of {place}")
    for name, longest in _TEXTS.items():
        text = expect(entry.get(name), str, f"`{name}` of {place}")
        if len(text) > longest or not text.isprintable():
            raise UsageError(f"`{name}` of {place} must be up to {longest} printable characters")
    for name in (*_TIMES, *(_GAIN_KEYS if entry.keys() & _GAIN_KEYS else ())):
        if type(entry.get(name)) not in (int, float) or not 0 < entry[name] < 1e12:
            raise UsageError(f"`{name}` of {place} must be a positive number")
    for pair in expect(entry.get("sizes"), list, f"`sizes` of {place}"):
        if (
            not isinstance(pair, list)
            or list(map(type, pair)) != [str, int]
            or abs(pair[1]) >= 2**63
        ):
            raise UsageError(f"`sizes` of {place} must be pairs of a name and an integer")
    return entry | {
        "pinned": expect(entry.get("pinned", False), bool, f"`pinned` of {place}"),
        "schedule": Schedule.from_json(json.dumps(entry.get("schedule"))).to_json(),
    }
