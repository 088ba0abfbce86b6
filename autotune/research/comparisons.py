"""Two experiments, devices or databases side by side."""

from __future__ import annotations

import math
import os
import re
import statistics
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import sqlalchemy as sql
from scipy.special import stdtrit

from autotune.ir.errors import UsageError
from autotune.results.database import Database
from autotune.results.location import Location
from autotune.results.markup import Row, problem_of
from autotune.results.schema import studies

COLUMNS = ["kernel", "device", "old_seconds", "new_seconds", "ratio", "low", "high", "verdict"]
_MATCHED = ("kernel", "dtypes", "sizes", "objective", "device", "experiment")
_KINDS = ("db", "experiment", "device")
# A time that comes with too few samples to tell is taken to be this noisy.
_PRIOR_NOISE = 0.1


class _Side(NamedTuple):
    """The studies that one side selects, and the column that it selects them by, if any."""

    rows: list[Row]
    column: str


def compare(
    old: str | os.PathLike[str],
    new: str | os.PathLike[str],
    *,
    db: Location = None,
    threshold: float = 0.05,
) -> pd.DataFrame:
    """For each problem, the `ratio` of the new best time to the old, with its 95% interval.

    Each side is a database, or in `db` an experiment or a device. The `verdict` is "slower" or
    "faster" if the whole interval lies beyond the `threshold`, "missing" or "new" if only one side has
    the problem, and else "same".
    """
    if (
        isinstance(threshold, bool)
        or not isinstance(threshold, Real)
        or not 0 <= threshold < math.inf
    ):
        raise UsageError(f"`threshold` must be a share such as 0.05, not {threshold!r:.40}")
    sides = _side(old, db), _side(new, db)
    free = {side.column for side in sides}
    columns = [column for column in _MATCHED if column not in free]
    groups: dict[object, tuple[list[Row], list[Row]]] = {}
    for position, side in enumerate(sides):
        for row in side.rows:
            groups.setdefault(tuple(row[name] for name in columns), ([], []))[position].append(row)
    pairs = [pair for group in groups.values() for pair in _by_program(*group)]
    if not any(all(pair) for pair in pairs):
        values = {
            c: [sorted({str(row[c]) for row in side.rows}) for side in sides] for c in columns
        }
        apart = [f"{c}: {a[:5]} against {b[:5]}" for c, (a, b) in values.items() if not {*a} & {*b}]
        raise UsageError(
            f"`{old}` and `{new}` have no kernel with the same dtypes, sizes, device and experiment in "
            f"common. {'; '.join(apart)}".strip()
        )
    return pd.DataFrame([_compared(*pair, threshold) for pair in pairs], columns=COLUMNS)


def _by_program(old: list[Row], new: list[Row]) -> list[tuple[list[Row], list[Row]]]:
    """An edited kernel is compared with its former self, even if the new side has that one too."""
    before, after = ({row["fingerprint"]: None for row in rows} for rows in (old, new))
    edited = [each for each in after if each not in before]
    pairs = {each: each for each in before | after}
    if edited and before:
        # Rows come in the order in which they were stored.
        former = ([each for each in before if each not in after] or [*before])[-1]
        pairs[former] = pairs.pop(edited[-1])
    return [
        (
            [r for r in old if r["fingerprint"] == first],
            [r for r in new if r["fingerprint"] == last],
        )
        for first, last in pairs.items()
    ]


def _dtypes(row: Mapping[Any, Any]) -> str:
    """Those of the arguments, from the head of the stored program."""
    head = (row["details"] or {}).get("before", "").partition("\n")[0]
    return " ".join(dict.fromkeys(re.findall(r": (\w+)", head)))


def _tuned(db: Location) -> list[Row]:
    database = Database(db)
    database.require_existing()
    query = sql.select(studies).where(studies.c.best_seconds.is_not(None))
    with database.parsing():
        rows = database.read(query.order_by(studies.c.kernel, studies.c.id))
        return [
            {**row, "title": problem_of(row), "logs": _logs(row), "dtypes": _dtypes(row)}
            for row in rows
        ]


def _logs(row: Mapping[Any, Any]) -> list[float]:
    return [
        math.log(sample) for sample in (row["details"] or {}).get("samples") or () if sample > 0
    ]


def _side(given: str | os.PathLike[str], db: Location) -> _Side:
    text = os.fspath(given)
    kind, name = (
        text.partition("=")[::2] if text.startswith(tuple(f"{k}=" for k in _KINDS)) else ("", text)
    )
    if kind == "db" or (not kind and ("://" in name or Path(name).expanduser().is_file())):
        return _Side(_tuned(name), "")
    if not kind and not isinstance(given, str):
        raise UsageError(f"there is no database at {given}")
    rows = _tuned(db)
    exact = [row for row in rows if row["device"].lower() == name.lower()]
    found = {
        "experiment": [
            r for r in rows if r["experiment"] == name or fnmatchcase(r["experiment"], name)
        ],
        "device": exact or [r for r in rows if name and name.lower() in r["device"].lower()],
    }
    # An experiment's name is whole, and so says more than a part of a device's.
    for column, chosen in found.items():
        models = sorted({row["device"] for row in chosen})
        if chosen and kind in ("", column):
            if column == "device" and len(models) > 1:
                raise UsageError(f"`{name}` is part of several devices' names: {'; '.join(models)}")
            return _Side(chosen, column)
    experiments, devices = ("; ".join(sorted({f"`{r[c]}`" for r in rows})) or "none" for c in found)
    raise UsageError(
        f"`{text}` is no {kind or 'database file, experiment or device'}. The experiments are "
        f"{experiments}, and the devices {devices}"
    )


class _Estimate(NamedTuple):
    """The logarithm of a time, the variance of that estimate, and its degrees of freedom."""

    mean: float
    variance: float
    freedom: float


def _estimate(rows: Sequence[Row]) -> _Estimate:
    """Several studies, as of several seeds, are a sample each. One has those of its final round."""
    bests = [math.log(row["best_seconds"]) for row in rows]
    logs = bests if len(rows) > 1 else rows[0]["logs"]
    if len(logs) < 2:
        return _Estimate(bests[0], _PRIOR_NOISE**2, math.inf)
    return _Estimate(statistics.fmean(bests), statistics.variance(logs) / len(logs), len(logs) - 1)


def _compared(old: Sequence[Row], new: Sequence[Row], threshold: float) -> list[object]:
    rows = [*old, *new]
    experiments = {row["experiment"] for row in rows}
    title = rows[0]["title"] + f" [{rows[0]['experiment']}]" * (
        len(experiments) == 1 and any(experiments)
    )
    names = [title, " to ".join(dict.fromkeys(row["device"] for row in rows))]
    if not old or not new:
        seconds = [math.exp(_estimate(side).mean) if side else math.nan for side in (old, new)]
        return [*names, *seconds, *[math.nan] * 3, "missing" if old else "new"]
    before, after = _estimate(old), _estimate(new)
    # Welch's interval.
    variance, spread = (
        before.variance + after.variance,
        sum(e.variance**2 / e.freedom for e in (before, after)),
    )
    error = float(stdtrit(variance**2 / spread if spread else math.inf, 0.975)) * math.sqrt(
        variance
    )
    low, ratio, high = (math.exp(after.mean - before.mean + shift) for shift in (-error, 0, error))
    verdict = (
        "slower" if low > 1 + threshold else "faster" if high < 1 / (1 + threshold) else "same"
    )
    return [*names, math.exp(before.mean), math.exp(after.mean), ratio, low, high, verdict]
