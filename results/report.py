"""Everything in a database as one HTML page that needs no other file and runs no script."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
import sqlalchemy as sql

from autotune.results.charts import bars, plot
from autotune.results.database import Database
from autotune.results.location import Location
from autotune.results.records import duration, gain_text, sizes_text
from autotune.results.schema import studies
from autotune.results.studies import stored_gain
from autotune.results.tables import trial_table
from autotune.transformations import Schedule

Row = Mapping[Any, Any]
_MOST_KNOBS = 8
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>autotune report</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<style>
body { font: 15px/1.45 sans-serif; color: #1e293b; max-width: 1000px; margin: 2em auto; padding: 0 1em }
svg { max-width: 100%; height: auto; vertical-align: top } summary { cursor: pointer }
pre { background: #f1f5f9; padding: .8em; overflow: auto; max-height: 40em }
table { border-collapse: collapse; margin: .8em 0 } section { border-top: 1px solid #cbd5e1; margin-top: 2em }
td, th { text-align: left; padding: .2em 1.2em .2em 0; border-bottom: 1px solid #e2e8f0; overflow-wrap: anywhere }
</style><h1>autotune report</h1>"""


def report(db: Location = None) -> str:
    """A report on every study in the database, as the text of one HTML page."""
    database = Database(db)
    database.require_existing()
    query = (
        sql.select(studies)
        .where(studies.c.best_seconds.is_not(None))
        .order_by(studies.c.kernel, studies.c.id)
    )
    with database.parsing():
        rows = [{**row, "details": row["details"] or {}} for row in database.read(query)]
        if not rows:
            return f"{_HEAD}<p>Nothing has been tuned yet.</p>"
        sections = (part for row in rows for part in _study(row, trial_table(database, row["id"])))
        return "\n".join([_HEAD, *_overview(rows), *sections])


def _title(row: Row) -> str:
    sizes = sizes_text(dict(zip(row["size_names"], json.loads(row["sizes"]), strict=True)))
    return f"{row['kernel']} ({sizes})" + f" [{row['experiment']}]" * bool(row["experiment"])


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{line(head, 'th')}{''.join(line(row, 'td') for row in rows)}</table>"


def _speedup(row: Row) -> tuple[float, float, float]:
    """The speed-up of the medians, and a low and a high estimate from both timings' quartiles."""
    ours, base = (
        np.percentile(row["details"].get(samples) or [row[median]], [25, 75])
        for samples, median in (
            ("samples", "best_seconds"),
            ("baseline_samples", "baseline_seconds"),
        )
    )
    return row["baseline_seconds"] / row["best_seconds"], base[0] / ours[1], base[1] / ours[0]


def _gain(row: Row) -> tuple[float, float, float] | None:
    gain = stored_gain(row)
    return (gain.default_seconds / row["best_seconds"], gain.low, gain.high) if gain else None


def _overview(rows: Sequence[Row]) -> Iterator[str]:
    yield "<h2>Speed-up</h2><p>Over the loops as written. Black lines span the quartiles of the timings.</p>"
    yield bars([(_title(row), *_speedup(row)) for row in rows], "speed-up")
    if gains := [(_title(row), *gain) for row in rows if (gain := _gain(row))]:
        yield "<h2>Gain</h2><p>Over the default schedule, which needs no tuning. Black lines span the 95% interval.</p>"
        yield bars(gains, "gain")
    yield _table(
        ("Kernel", "Device", "Baseline", "Default", "Best", "Speed-up", "Gain"),
        (
            (
                _title(r),
                r["device"],
                duration(r["baseline_seconds"])
                + " (an estimate)" * bool(r["baseline_is_estimate"]),
                duration(r["default_seconds"]) if r["default_seconds"] else "",
                duration(r["best_seconds"]),
                "{:.2f}x ({:.2f} to {:.2f})".format(*_speedup(r)),
                gain_text(gain[0], gain[1:]) if (gain := _gain(r)) else "",
            )
            for r in rows
        ),
    )
    for device in dict.fromkeys(row["device"] for row in rows):
        yield from _roofline(
            device, [r for r in rows if r["device"] == device and r["details"].get("operations")]
        )


def _roofline(device: str, rows: Sequence[Row]) -> Iterator[str]:
    dots: dict[str, list[tuple[float, float]]] = {}
    for row in rows:
        operations, size = row["details"]["operations"], max(row["details"]["bytes"], 1)
        dots.setdefault(row["kernel"], []).append(
            (operations / size, operations / row["best_seconds"] / 1e9)
        )
    if not dots:
        return
    lines, intensities = {}, [x for points in dots.values() for x, _ in points]
    roofs, note = {}, "Work in float32, or on data that stays in a cache, can pass the roof."
    if peaks := next((r["details"]["peaks"] for r in rows if r["details"].get("peaks")), None):
        roofs, bandwidth = {"float64": peaks["flops"] / 1e9}, peaks["bytes"] / 1e9
    elif sheet := next(
        (r["details"]["data sheet"] for r in rows if r["details"].get("data sheet")), None
    ):
        roofs, bandwidth = (
            {name: sheet[name] for name in ("float64", "float32", "tensor")},
            sheet["bytes"],
        )
        note = f"The roofs are not measured: they are from the data sheet of the {sheet['card']}."
    for name, rate in roofs.items():
        ridge = rate / bandwidth
        corners = (
            min(*intensities, ridge) / 2,
            ridge,
            max(*intensities, max(roofs.values()) / bandwidth) * 2,
        )
        lines[f"{name} roof"] = [(x, min(x, ridge) * bandwidth) for x in corners]
    yield f"<h2>Roofline of {escape(device)}</h2>"
    yield f"<p>Counts are upper bounds from the loops. {escape(note)}</p>"
    yield plot(
        lines, dots, "operations a byte of arguments", "billion operations a second", True, 720
    )


def knob_importance(trials: pd.DataFrame) -> dict[str, float]:
    """The share of the variance in log time that each knob explains by itself, beyond chance."""
    timed = trials[trials["seconds"] > 0]
    logs, knobs = np.log(timed["seconds"]), pd.DataFrame(list(timed["knobs"]), timed.index)
    shares = {}
    for name in knobs:
        groups = logs.groupby(knobs[name].map(str))
        if 1 < groups.ngroups < len(logs) and logs.var() > 0:
            within = ((logs - groups.transform("mean")) ** 2).sum() / (len(logs) - groups.ngroups)
            shares[str(name)] = max(1 - float(within / logs.var()), 0.0)
    return dict(sorted(shares.items(), key=lambda pair: -pair[1]))


def _study(row: Row, trials: pd.DataFrame) -> Iterator[str]:
    yield f"<section><h2>{escape(_title(row))}</h2>"
    yield f"<p>{len(trials)} trials on {escape(row['device'])}.{' The schedule is pinned.' * bool(row['pinned'])}</p>"
    timed = trials[trials["seconds"] > 0]
    if len(timed):
        numbers, times = list(timed["number"] + 1), list(timed["seconds"] * 1000)
        best = list(zip(numbers, accumulate(times, min), strict=True))
        yield "<h3>Convergence, and the spread of the space</h3>"
        yield plot(
            {"best so far": best}, {"trial": list(zip(numbers, times, strict=True))}, "trial", "ms"
        )
        shares = [
            (100 * n / len(times), time / min(times))
            for n, time in enumerate(sorted(times), start=1)
        ]
        yield plot({"trials": shares}, {}, "% of the trials", "time over the best")
    if important := list(knob_importance(trials).items())[:_MOST_KNOBS]:
        yield "<h3>Knob importance</h3>"
        yield bars(
            [
                (name, percent, percent, percent)
                for name, share in important
                if (percent := 100 * share) >= 0
            ],
            "% of the variance in log time",
            log=False,
        )
    failed = trials[trials["status"] != "ok"]
    if len(failed):
        causes = failed.groupby(
            ["status", failed["reason"].str.replace(r"\d+(\.\d+)?", "N", regex=True).str[:200]]
        )
        yield "<h3>Failures by cause</h3>"
        yield _table(("Status", "Cause", "Trials"), ((*key, len(group)) for key, group in causes))
    yield f"<h3>Best schedule</h3><pre>{escape(str(Schedule.from_json(row['best_schedule'])))}</pre>"
    for key, title in (("before", "IR before"), ("after", "IR after"), ("source", "Source")):
        if key in row["details"]:
            yield f"<details><summary>{title}</summary><pre>{escape(row['details'][key])}</pre></details>"
    yield "</section>"
